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
        required = self.required
        query = required.query
        # A period ends at midnight, and that moment still belongs to its last day.
        today = (query.now - timedelta(seconds=1)).astimezone(query.config.timezone).date()
        for waiver in required.project.waivers:
            fits = matches(required.branch, [waiver.branch]) and required.names(pipeline or "", [waiver.pipeline])
            names_all = members and all(any(matches(name, [waiver.job]) for name in names) for names in members)
            covers = waiver.job == "*" or (job and (names_all or matches(job, [waiver.job])))
            if fits and covers and today <= waiver.expires:
                text = f"waived until {waiver.expires} ({waiver.reason})"
                return f"{shorten(job, WHOLE_NAME)} {text}" if job else text
        return None

    def applied_to(self, result: Result) -> Result:
        """The result as it stands, or met if a waiver covers all of it."""
        waiver = None if result.state == "met" else self.covering(result.pipeline, result.job)
        if not waiver:
            return result
        return replace(
            result,
            state="met",
            reason=f"{result.reason}; {waiver}",
            advice="",
            blockers=[],
            is_waived=True,
            is_unfinished=False,
            is_unread=False,
        )

    def excuse(self, run: BranchRun) -> bool:
        """Whether the run failed in waived jobs only, and other work in it passed."""
        all_waived = all(self.covering(run.pipeline, failure.job, failure.names) for failure in run.failures)
        has_known_failures = run.outcome == "failure" and run.has_details and run.failures
        return bool(has_known_failures and all_waived and run.work_passed)
