"""The config's waivers that hold for one branch today."""

from dataclasses import dataclass, replace
from datetime import timedelta

from ciquery.core.text import WHOLE_NAME, matches, shorten
from ciquery.metrics.branch_runs import BranchRun
from ciquery.release.conditions import Result
from ciquery.release.required import Requirements


@dataclass
class Waivers:
    required: Requirements

    def covering(self, pipeline: str | None, job: str | None, members: list[list[str]] | None = None) -> str | None:
        """Words for the waiver that covers this failure, if one does.

        It may name a group of shards, or each of the failed `members` by either of its names. Only `*` covers a job
        that is not known.
        """
        required, query = self.required, self.required.query
        today = (query.now - timedelta(seconds=1)).astimezone(query.config.timezone).date()
        for waiver in required.project.waivers:
            fits = matches(required.branch, [waiver.branch]) and required.names(pipeline or "", [waiver.pipeline])
            names_all = members and all(any(matches(name, [waiver.job]) for name in names) for names in members)
            covers = waiver.job == "*" or (job and (names_all or matches(job, [waiver.job])))
            if fits and covers and today <= waiver.expires:
                return f"{shorten(job, WHOLE_NAME) + ' ' if job else ''}waived until {waiver.expires} ({waiver.reason})"
        return None

    def applied_to(self, result: Result) -> Result:
        """The result as it stands, or met if a waiver covers all of it."""
        if result.state == "met" or not (waiver := self.covering(result.pipeline, result.job)):
            return result
        waived = replace(result, state="met", reason=f"{result.reason}; {waiver}", advice="", blockers=[])
        return replace(waived, is_waived=True, is_unfinished=False, is_unread=False)

    def excuse(self, run: BranchRun) -> bool:
        """Whether the run failed in waived jobs only, and other work in it passed."""
        all_waived = all(self.covering(run.pipeline, failure.job, failure.names) for failure in run.failures)
        return bool(run.failures and all_waived and run.outcome == "failure" and run.has_details and run.work_passed)
