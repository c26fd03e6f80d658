"""One problem: its subject, its course, the runs that show it, and its cost."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ciquery.core.inline import Inline, Text, plain_text
from ciquery.core.text import Exact, is_missing, plural, shorten
from ciquery.model.rows import Json
from ciquery.problems.course import Course
from ciquery.problems.tries import Tries
from ciquery.query import Filters

HOURS_PER_FAILED_RUN = 3
"""For ranking: somebody has to look at a failed run, and to start another."""
MAX_SUBJECT = 200
FAILING, WAITING, SLOW, ANY = "failing", "waiting", "slow", "any"


class Picture(NamedTuple):
    tries: Tries
    title: str
    bad: str | None = None
    """With a name for the bad tries, it counts them by day. Without, it shows each try's seconds."""


@dataclass(eq=False)
class Problem:
    kind: str
    family: str
    """Only problems of one family can be symptoms of each other. One of ANY can be a symptom of any other."""
    project: str
    subject: str
    predicate: Inline
    """The rest of the sentence, without its full stop."""
    course: Course
    run_keys: set[int]
    picture: Picture
    runner_h: float | None = None
    waited_h: float | None = None
    pipelines: list[str] = field(default_factory=list)
    jobs: list[str] = field(default_factory=list)
    """Empty if it is about whole runs."""
    leading_jobs: list[str] = field(default_factory=list)
    """Of a problem of whole runs, the jobs that are most to blame."""
    repo: str | None = None
    pools: list[str] = field(default_factory=list)
    tests: list[str] = field(default_factory=list)
    filters: Filters = field(default_factory=Filters)
    """They select its subject's runs."""
    blocks: int = 0
    """2 if it blocks a release, and 1 if it holds up everybody's work."""
    other_losses: int = 0
    """Corrects its failed runs for the ranking: it may have cost others too, or some would have failed anyway."""
    aside: str = ""
    """What it adds to the sentence of a problem of which it is a symptom."""
    remedy: str = "A fix"
    """What would have saved its cost. Empty if it is nothing to fix."""
    predict_gain: Callable[[], str | None] = lambda: None
    """A sentence on what mending it would gain, where its kind knows more than its cost."""

    # listing.py fills in the rest.
    state: str = ""
    runs: list[Json] = field(default_factory=list)
    """The newest first."""
    symptoms: list["Problem"] = field(default_factory=list)
    owner: str | None = None

    @property
    def url(self) -> str | None:
        return next((run["url"] for run in self.runs if run["url"]), None)

    @property
    def pool(self) -> str | None:
        return self.pools[0] if len(self.pools) == 1 else None

    @property
    def runs_failed(self) -> int:
        return sum(run["outcome"] == "failure" for run in self.runs) if self.family == FAILING else 0

    @property
    def cost_h(self) -> float | None:
        known = [hours for hours in (self.runner_h, self.waited_h) if hours is not None]
        return float(sum(known)) if known else None

    @property
    def weight(self) -> float:
        """What problems are ranked by. A speed-up has a negative cost."""
        return abs(self.cost_h or 0) + HOURS_PER_FAILED_RUN * (self.runs_failed + self.other_losses)

    @property
    def is_new(self) -> bool:
        """The report of the period before could not have said it."""
        return self.state != "ongoing"

    @property
    def siblings(self) -> list["Problem"]:
        """Other jobs of its pipeline that fail in the same way, and in the same runs."""
        return [one for one in self.symptoms if one.kind == self.kind and one.jobs and one.subject != self.subject]

    def link(self, anchor: str | None = None) -> Text:
        return Text(shorten(self.subject, MAX_SUBJECT), self.url, anchor=anchor)

    def sentence(self, anchor: str | None = None) -> Inline:
        # What has ended needs no more words, and whole runs are only worth adding to a sentence on something narrower.
        is_narrow = self.state != "ended" and (self.jobs or self.family == WAITING)
        asides = [one.aside for one in self.symptoms if one.aside and is_narrow]
        count = len({one.subject for one in self.siblings})
        company = f"; likewise {plural(count, 'other job')}" if count else ""
        return [self.link(anchor), " ", self.predicate, company, *asides[:1]]

    @property
    def clause(self) -> Inline:
        return self.sentence()

    @property
    def text(self) -> str:
        return f"{plain_text(self.clause)}."


def filters_of(row: Any, *keys: str) -> Filters:
    found: Any = {key: Exact(getattr(row, key)) for key in ("project", *keys) if not is_missing(getattr(row, key))}
    return found


def known(number: Any) -> float | None:
    return None if is_missing(number) else float(number)


def bad_runs(tries: Tries) -> set[int]:
    return set(tries.run_key[tries.bad].tolist())


def bad_hours(tries: Tries) -> float | None:
    return float(tries.seconds[tries.bad].sum()) / 3600 or None
