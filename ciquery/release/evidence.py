"""Has anything that builds or tests passed on a commit?"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property

from ciquery.core.text import WHOLE_NAME, duration, listed, plural, short_sha, shorten
from ciquery.core.titles import pull_request_number
from ciquery.metrics.lineage import RUN_COLUMNS, Landing, Lineage, with_reach
from ciquery.model.rows import Json
from ciquery.model.wants import CommitRuns, PullRequestOf, RunDetails, Want
from ciquery.query import Query
from ciquery.release.required import is_required

COMMITS_SEARCHED = 200
RECENT_COMMITS = 50
LONGEST_REVIEW = timedelta(days=90)
_RELATED = f"""
    WITH numbered AS (SELECT head_branch FROM runs WHERE event = 'pull_request' AND list_contains($numbers, pr_number))
    SELECT {RUN_COLUMNS} FROM runs WHERE repo = $repo AND created_at <= $clock
    AND (sha IN (SELECT unnest($shas)) OR (event = 'pull_request' AND head_branch IN (FROM numbered)))
    ORDER BY tried_at, run_key"""


@dataclass
class Evidence:
    kind: str | None = None
    run: Json = field(default_factory=dict)
    text: str = ""
    wants: list[Want] = field(default_factory=list)
    advice: str = ""


def _newest(runs: Iterable[Json]) -> list[Json]:
    """Each pipeline's last word."""
    return list({run["pipeline"]: run for run in runs if run["did_work"] is not False}.values())


def _has_passed(run: Json) -> bool:
    return run["tests_code"] and run["outcome"] == "success" and run["did_work"] is not False


@dataclass
class Witnesses:
    """The runs that speak of a branch's commits: its own, and those on other branches, in queues and in reviews."""

    query: Query
    lineage: Lineage
    newest: int

    @cached_property
    def _pulls(self) -> dict[str, Json]:
        """What the provider said of the pull request that brought a commit."""
        known = self.query.meta("pulls").values()
        return {entry["sha"]: entry for entry in known if entry["source"] == self.lineage.names["repo"]}

    @cached_property
    def _numbers(self) -> dict[int, int]:
        """By place. A later commit that repeats a title's number was not reviewed under it."""
        first: dict[int | None, int] = {}
        for commit in self.lineage.commits:
            first.setdefault(pull_request_number(commit.title), commit.place)
        return {place: number for number, place in first.items() if number}

    @cached_property
    def _related(self) -> dict[str, dict[object, list[Json]]]:
        commits = self.lineage.commits[: self.newest + 1][-COMMITS_SEARCHED:]
        shas = [commit.sha for commit in commits if commit.sha]
        shas += [pull["head_sha"] for sha in shas for pull in self._pulls.get(sha, {}).get("pulls", ())]
        numbers = [self._numbers[commit.place] for commit in commits if commit.place in self._numbers]
        query, ledgers = self.query.where(since=commits[0].at - LONGEST_REVIEW), self.query.ledgers
        chosen = {"repo": self.lineage.names["repo"], "shas": shas or [""], "numbers": numbers or [0]}
        by: dict[str, dict[object, list[Json]]] = {
            key: defaultdict(list) for key in ("sha", "pr_number", "head_branch")
        }
        for run in (with_reach(row, ledgers) for row in query.rows(_RELATED, clock=query.clock, **chosen)):
            for key, grouped in by.items():
                grouped[run[key]].append(run)
        return by

    def _runs(self, key: str, value: object, *events: str) -> list[Json]:
        return [run for run in self._related[key].get(value, ()) if value and run["event"] in events]

    def in_queue(self, commit: Landing) -> list[Json]:
        return self._runs("sha", commit.sha, "merge_queue")

    def _last_push(self, commit: Landing) -> str | None:
        branch = self.lineage.names["branch"]
        if commit.sha in self._pulls:
            return next((pull["head_sha"] for pull in self._pulls[commit.sha]["pulls"] if pull["base"] == branch), None)
        if any(run["branch"] == branch for run in self._runs("sha", commit.sha, "pull_request")):
            return commit.sha
        numbered = self._runs("pr_number", self._numbers.get(commit.place), "pull_request")
        last = max(numbered, key=lambda run: run["created_at"], default=None)
        if not last or last["branch"] != branch:
            return None
        # Runs lose their number when the pull request is merged, so a later one without a number may be its last push.
        namesakes = self._runs("head_branch", last["head_branch"], "pull_request")
        later = (
            run for run in namesakes if not run["pr_number"] and last["created_at"] < run["created_at"] < commit.at
        )
        return None if any(run["sha"] != last["sha"] for run in later) else last["sha"]

    def in_review(self, commit: Landing) -> list[Json]:
        runs = self._runs("sha", self._last_push(commit), "pull_request")
        return [run for run in runs if run["branch"] in (None, self.lineage.names["branch"])]

    def review_wants(self, commit: Landing) -> list[Want]:
        repo, last_push = self.lineage.names["repo"], self._last_push(commit)
        asks: list[Want] = [PullRequestOf(repo, commit.sha)] if commit.sha and commit.sha not in self._pulls else []
        return asks + ([CommitRuns(repo, last_push)] if last_push else [])

    def _from_earlier(self, commit: Landing) -> list[Json]:
        """The newest run of each pipeline that tests most of the branch's commits."""
        recent = self.lineage.commits[max(0, commit.place + 1 - RECENT_COMMITS) : commit.place + 1]
        runs = [run for one in recent if one.dropped_at > commit.place for run in self.lineage.runs_on[one.place]]
        runs = [run for run in runs if run["tests_code"] and run["is_key_lane"] and run["sha"]]
        done = (run for run in runs if run["outcome"] in ("success", "failure") and run["did_work"] is not False)
        tested = Counter(pipeline for pipeline, _ in {(run["pipeline"], run["sha"]) for run in done})
        commits = len({one.sha for one in recent})
        earlier = (run for run in self._without_outvoted(_newest(runs)) if run["place"] < commit.place)
        return [run for run in earlier if 2 * tested[run["pipeline"]] > commits]

    def _candidates(self, commit: Landing) -> Iterator[tuple[str, list[Json]]]:
        own = {run["run_key"]: run for run in self.lineage.runs_on[commit.place]}
        yield "commit", self._without_outvoted(_newest(own.values()))
        anywhere = [own.get(run["run_key"], run) for run in self._runs("sha", commit.sha, "push", "schedule", "manual")]
        yield "commit", [run for run in self._without_outvoted(_newest(anywhere)) if run["run_key"] not in own]
        yield "merge queue", _if_none_failed(_newest(self.in_queue(commit)))
        yield "pull request", _if_none_failed(_newest(self.in_review(commit)))
        yield "earlier commit", self._from_earlier(commit) if own else []

    def evidence(self, commit: Landing, is_excused: Callable[[Json], bool] = lambda run: False) -> Evidence:
        """The strongest there is. A failed run counts if all that failed in it `is_excused`."""
        own = self.lineage.runs_on[commit.place]
        if not own and any(other.is_push for other in self.lineage.commits):
            return Evidence(text="nothing has run on this commit yet")
        wants: list[Want] = []
        for kind, runs in self._candidates(commit):
            passes = [run for run in runs if _has_passed(run) or (run["tests_code"] and is_excused(run))]
            if sure := [run for run in passes if run["did_work"] or not run["is_fetchable"]]:
                return Evidence(kind, sure[-1], self._tell(kind, sure[-1], commit), wants)
            wants += [RunDetails(run["repo"], run["run_key"]) for run in passes[-1:]]
            wants += self.review_wants(commit) if kind == "pull request" and not wants else []
        return self._lack(own, wants)

    def _without_outvoted(self, runs: list[Json]) -> list[Json]:
        """A nightly that nobody requires does not vouch for a commit on which another has failed."""
        project, branch = self.query.config.project(self.lineage.names["project"]), self.lineage.names["branch"]
        if not any(run["tests_code"] and run["outcome"] == "failure" for run in runs):
            return runs
        return [
            run
            for run in runs
            if run["event"] != "schedule" or is_required(project, branch, run["pipeline"], runs_on_pushes=False)
        ]

    def _tell(self, kind: str, run: Json, commit: Landing) -> str:
        age_s = (self.query.now - run["created_at"]).total_seconds()
        where = {
            "commit": "on this commit",
            "merge queue": "on this commit in the merge queue",
            "pull request": f"on the last push of its pull request ({short_sha(run['sha'])})",
            "earlier commit": f"on {short_sha(run['sha'])}, {plural(commit.place - run.get('place', 0), 'commit')} "
            f"earlier and {duration(age_s)} ago",
        }
        result = "passed" if _has_passed(run) else "passed but for waived jobs"
        return f"{shorten(run['pipeline'], WHOLE_NAME)} {result} {where[kind]}"

    def _lack(self, own: list[Json], wants: list[Want]) -> Evidence:
        if any(isinstance(want, RunDetails) for want in wants):
            doubt = "no evidence yet that the runs which passed did not skip their work"
            return Evidence(text=doubt, wants=wants, advice="; check --fetch would settle it")
        ran = sorted({run["pipeline"] for run in own if run["outcome"] != "skipped"})
        why = "nothing that builds or tests has passed on it" + f" (only {listed(ran, 'pipeline')} ran)" * bool(ran)
        why = "some of the nightlies on it failed" if any(map(_has_passed, _newest(own))) else why
        lookup = ", or let check --fetch look for its pull request" if wants else ""
        return Evidence(text=f"no evidence, as {why}", wants=wants, advice=f"; run the tests on it{lookup}")


def _if_none_failed(runs: list[Json]) -> list[Json]:
    """These runs are required by nothing else, so one's pass must not cover for another's failure."""
    return runs if all(run["outcome"] == "success" for run in runs if run["tests_code"]) else []
