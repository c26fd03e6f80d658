"""One problem: its subject, its course, the runs that show it, and its cost."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from ciquery.core.inline import Inline, Text, plain_text
from ciquery.core.text import Exact, is_missing, plural, shorten
from ciquery.inference.guess import NEARLY_ALL
from ciquery.problems.course import Course
from ciquery.problems.tries import Tries
from ciquery.query import Filters

HOURS_PER_FAILED_RUN = 3
"""What a failed run counts for in the ranking: somebody has to look at it, and to start another."""
MAX_SUBJECT = 200
FAILING = "failing"
"""The family of problems that fail runs. Only they have `runs_failed`, and a gain in runs that would have passed."""
WAITING = "waiting"
"""The family of problems in which jobs wait for runners."""
SLOW = "slow"
"""The family of changes in duration."""
ANY = "any"
"""For a problem that may be a symptom of one of any family."""


class Picture(NamedTuple):
    """What the report draws of a problem."""

    tries: Tries
    title: str
    bad: str | None = None
    """What the bad tries are called. With it, they are counted by day. Without it, each try's seconds are shown."""


class ShownRun(NamedTuple):
    """A run that shows a problem."""

    run_key: int
    run_id: str
    url: str | None
    created_at: datetime
    outcome: str
    pipeline: str


@dataclass(eq=False, kw_only=True)
class Problem:
    kind: str
    family: str
    """Only problems of one family can be symptoms of each other. A word of its own keeps a kind apart from all."""
    project: str
    subject: str
    predicate: Inline
    """The rest of the sentence that begins with the subject, without its full stop."""
    course: Course
    run_keys: set[int]
    """The runs that show it."""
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
    """The filters that select its subject's runs."""
    blocks_release: bool = False
    hits_everybody: bool = False
    """It holds up everybody's work, and so comes first among the news."""
    is_minor: bool = False
    """It is listed, but too small for the first screen."""
    is_fixable: bool = True
    """False for what somebody meant to do, and for a mere figure."""
    extra_failed_runs: int = 0
    """Added to its failed runs for the ranking. It is negative if some of them would have failed anyway."""
    incident: Hashable = None
    """Problems of one kind that have the same incident are told together, even if they share no run."""
    aside: str = ""
    """A sentence that it adds to that of a problem of which it is a symptom."""
    cost_note: str = ""
    """A sentence on its cost, which is left out where the gain of a fix says the same."""
    worsens_cause: bool = False
    """As a symptom, it makes news of a problem that has otherwise only gone on."""
    predict_gain: Callable[[], str | None] = lambda: None
    """Gives a sentence on what mending it would gain, where its kind knows more than its cost."""

    # listing.py fills in the rest.
    state: str = ""
    runs: list[ShownRun] = field(default_factory=list)
    """The newest first."""
    symptoms: list["Problem"] = field(default_factory=list)
    owner: str | None = None

    @property
    def url(self) -> str | None:
        """The newest run of the pipeline that its subject names, or else of any."""
        linked = [run for run in self.runs if run.url]
        of_subject = [run for run in linked if run.pipeline in self.pipelines[:1]]
        return next((run.url for run in of_subject or linked), None)

    @property
    def pool(self) -> str | None:
        return self.pools[0] if len(self.pools) == 1 else None

    @property
    def runs_failed(self) -> int:
        return sum(run.outcome == "failure" for run in self.runs) if self.family == FAILING else 0

    @property
    def cost_h(self) -> float | None:
        known_hours = [hours for hours in (self.runner_h, self.waited_h) if hours is not None]
        return float(sum(known_hours)) if known_hours else None

    @property
    def weight(self) -> float:
        """What problems are ranked by, with their siblings. A speed-up's cost is negative, and counts by its size."""
        together = self, *self.siblings
        failed = {run for one in together for run in one.runs if run.outcome == "failure" and one.family == FAILING}
        hours = sum(abs(one.cost_h or 0) for one in together)
        return hours + HOURS_PER_FAILED_RUN * (len(failed) + self.extra_failed_runs)

    @property
    def is_new(self) -> bool:
        """Whether it is news: it began, got worse or ended in this period."""
        return self.state != "ongoing"

    @property
    def has_ended(self) -> bool:
        return self.state == "ended"

    @property
    def siblings(self) -> list["Problem"]:
        """The problems of other jobs that fail or wait in the same way, at the same times."""
        of_its_kind = (one for one in self.symptoms if one.kind == self.kind and one.subject != self.subject)
        return [one for one in of_its_kind if one.jobs or one.incident]

    def share_in(self, other: "Problem") -> float:
        """Of the runs that show this problem, the share that also show the other."""
        if self.family not in (other.family, ANY):
            return 0
        return len(self.run_keys & other.run_keys) / max(len(self.run_keys), 1)

    def link(self, anchor: str | None = None) -> Text:
        return Text(shorten(self.subject, MAX_SUBJECT), self.url, anchor=anchor)

    def sentence(self, anchor: str | None = None, with_cost: bool = True) -> Inline:
        """Its subject and predicate, and what its symptoms add. The figures are those of its own subject alone."""
        more = [self.cost_note] if with_cost else []
        if not (self.has_ended or self.blocks_release):
            more += self._on_symptoms()
        return [self.link(anchor), " ", self.predicate, *(f". {text}" for text in more if text)]

    def _on_symptoms(self) -> list[str]:
        sentences = []
        if count := len({one.subject for one in self.siblings}):
            verb = "waited long too" if self.family == WAITING else "failed with it"
            sentences.append(f"At least {plural(count, 'other job')} {verb}")
        # A symptom in the same failed runs says nothing new.
        news = (one for one in self.symptoms if self.family == WAITING or one.share_in(self) < NEARLY_ALL)
        return sentences + [one.aside for one in news if one.aside][:1]

    @property
    def clause(self) -> Inline:
        return self.sentence()

    @property
    def text(self) -> str:
        return f"{plain_text(self.clause)}."


def filters_of(row: Any, *keys: str) -> Filters:
    """The filters that select the row's project, and its values of these keys."""
    filters: Any = {key: Exact(getattr(row, key)) for key in ("project", *keys) if not is_missing(getattr(row, key))}
    return filters


def float_or_none(number: Any) -> float | None:
    return None if is_missing(number) else float(number)


def bad_runs(tries: Tries) -> set[int]:
    """The keys of the runs with a bad try."""
    return set(tries.run_key[tries.bad].tolist())


def bad_hours(tries: Tries) -> float | None:
    """The runner-hours of the bad tries, or None if no time is known."""
    return float(tries.seconds[tries.bad].sum()) / 3600 or None
