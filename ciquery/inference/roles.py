"""Which jobs only sum up or wait for others, and which admit or refuse a run before any work?"""

from dataclasses import astuple, dataclass

from ciquery.core.text import amount, plural
from ciquery.inference.guess import ENOUGH_CASES, MOST, NEARLY_ALL, Guess
from ciquery.inference.words import sounds_like, sounds_like_admission

SUMS_UP = "sums up other jobs"
WAITS = "waits for other jobs"
ADMITS = "admits or refuses runs"
MAY_ADMIT = "fails runs for real"
"""The job behaves as if it refused runs, but its name does not say so. Its failures therefore count."""


@dataclass
class Behaviour:
    """What one job did in all its runs. Work is any job that is not brief."""

    runs: int
    brief_runs: int
    failures: int
    echoes: int
    """Failures that ended after another job had failed or been cancelled."""
    runs_with_work: int
    runs_after_work: int
    """Runs in which it started when all work had ended."""
    passes_before_work: int
    review_failures: int
    """Its failures in pull requests."""
    review_stops: int
    """Those failures in pull requests after which no work started, and before which nothing had failed."""

    @property
    def is_brief(self) -> bool:
        return _mostly(self.brief_runs, self.runs)


def _mostly(cases: int, of: int) -> bool:
    return cases > MOST * of


def _nearly_always(cases: int, of: int) -> bool:
    return of >= ENOUGH_CASES and cases >= NEARLY_ALL * of


def role_of(name: str, job: Behaviour) -> str | None:
    """The job's role, or None for an ordinary job.

    A quick real failure can behave just like a refusal, so a job admits runs only if its name says so too.
    """
    comes_last = job.is_brief and _mostly(job.runs_after_work, job.runs_with_work)
    fails_with_others = _mostly(job.echoes, job.failures)
    is_named_summary = fails_with_others and sounds_like("summary", name)
    if comes_last and (_nearly_always(job.echoes, job.failures) or is_named_summary):
        return SUMS_UP
    if sounds_like("wait", name) and fails_with_others:
        return WAITS
    if job.is_brief and job.passes_before_work and _mostly(job.review_stops, job.review_failures):
        if sounds_like_admission(name):
            return ADMITS
        if _nearly_always(job.review_stops, job.review_failures):
            return MAY_ADMIT
    return None


def explained(name: str, role: str, namesakes: list[Behaviour]) -> Guess:
    """One guess for all the jobs that have this name and role, which may be in several pipelines."""
    job = Behaviour(*map(sum, zip(*map(astuple, namesakes), strict=True)))
    stopped = f"{amount(job.review_stops)} of its {plural(job.review_failures, 'failure')} in pull requests"
    echoed = f"{amount(job.echoes)} of its {plural(job.failures, 'failure')} followed another job's"
    reasons = {
        SUMS_UP: f"It is brief and runs last, and {echoed}.",
        WAITS: f"Its name says so, and {echoed}.",
        ADMITS: f"Its name says so, it is brief, and {stopped} stopped the run before any work.",
        MAY_ADMIT: f"It is brief, and {stopped} stopped the run before any work, as refusals do. "
        "But its name does not say that it admits runs, so they count as failures.",
    }
    key = "admission_jobs" if role == MAY_ADMIT else "ordinary_jobs"
    return Guess("role", name, role, reasons[role], key=key, value=[name], runs=job.failures)
