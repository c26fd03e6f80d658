"""Which tests failed."""

from ciquery.core.text import amount
from ciquery.report.topic import Blocks, Columns, Tables, Topic, logs_note, name


class Tests(Topic):
    definitions = "Failing test: one that a failed job's log names. It flaked if that job also passed on the commit."

    def tables(self) -> Tables:
        return {"failing_tests": self.results.during.failing_tests()}

    def section(self, project: str) -> Blocks:
        tests = self.results.of("failing_tests", project)
        columns: Columns = {
            "Test": lambda row: name(row.test, row.url, 200),
            "Failures": lambda row: amount(row.failures),
            "Commits": lambda row: amount(row.commits) + (f" ({amount(row.flakes)} flaky)" if row.flakes else ""),
            "Branches": lambda row: amount(row.branches),
            "Runner-hours lost": lambda row: amount(row.wasted_h),
        }
        return self.top("Failing tests", tests, columns, note=logs_note(tests))
