"""Random histories, judged by ciquery and by a plain oracle that knows the truth and shares no code with it."""

import os
import random
from dataclasses import dataclass

import pytest

import ciquery
from tests.builders import NOW, rows, sha
from tests.payloads import HOUR, job, repository, run

SEEDS = int(os.environ.get("VERDICT_SEEDS", 1))
BRANCHES = 24
PIPELINES = {"Tests": ("unit", "gpu"), "Build": ("linux", "windows"), "Labeler": ("label",)}
RARE = {"Tests": 0.15, "Build": 0.4, "Labeler": 0}


@dataclass
class Truth:
    """A run as it really ended."""

    commit: int
    pipeline: str
    event: str
    results: dict
    """Each job's result in the last attempt that did not skip it."""
    outcome: str

    @property
    def tests_something(self):
        return self.outcome == "success" and "success" in self.results.values() and self.pipeline != "Labeler"


def may_be_ready(on_branch, truths):
    """`on_branch` is the branch's git history, and `truths` are in the order in which they happened."""
    pushes = [truth for truth in truths if truth.event == "push" and truth.commit in on_branch]
    newest = {}
    for truth in sorted(pushes, key=lambda truth: on_branch.index(truth.commit)):
        newest |= {(truth.pipeline, name): to for name, to in truth.results.items() if to in ("success", "failure")}
    if "failure" in newest.values():
        return False
    if any(one.tests_something and one.commit == on_branch[-1] and one.event != "pull_request" for one in truths):
        return True
    for pipeline in PIPELINES:
        own = [truth for truth in pushes if truth.pipeline == pipeline]
        tested = {truth.commit for truth in own if set(truth.results.values()) != {"skipped"}}
        if any(truth.tests_something for truth in own) and 2 * len(tested) > len(on_branch):
            return True
    return False


class Story:
    """One branch's history, told to a server."""

    def __init__(self, server, chance, branch):
        self.server, self.chance, self.branch = server, chance, branch
        self.truths, self.on_branch, self.clock, self.version = [], [], NOW - 20 * HOUR, 1
        self.failing = chance.choice([0.03, 0.1, 0.25])

    def _results(self, pipeline):
        if pipeline == "Labeler":
            return {"label": "success"}
        outcomes = self.chance.choices(["success", "failure", "skipped"], [0.7, self.failing, 0.25], k=2)
        return dict(zip(PIPELINES[pipeline], outcomes, strict=True))

    def _jobs(self, made, results, attempt, at):
        def steps(name, outcome):
            return () if outcome == "skipped" else [("Label", 3) if name == "label" else ("Compile", 100)]

        jobs = [
            job(made, f"{name} (v1.{self.version})", outcome, steps(name, outcome), at=at, attempt=attempt)
            for name, outcome in results.items()
        ]
        return [*jobs, job(made, "changes", steps=[("Filter", 3)], at=at, attempt=attempt)]

    def start(self, commit, pipeline, event, results=None, **fields):
        last = results or self._results(pipeline)
        attempts = [self._results(pipeline)] * (self.chance.random() < 0.15) + [last]
        outcome = "cancelled" if self.chance.random() < 0.04 else "failure" if "failure" in last.values() else "success"
        standing = {name: attempts[0][name] if result == "skipped" else result for name, result in last.items()}
        truth = Truth(commit, pipeline, event, standing, outcome)
        fields = {"branch": self.branch, "attempt": len(attempts), "updated": self.clock + 200} | fields
        made = run(
            len(self.server.runs) + 1, self.clock, outcome, name=pipeline, event=event, sha=sha(commit), **fields
        )
        jobs = [one for n, own in enumerate(attempts, 1) for one in self._jobs(made, own, n, self.clock + n * 110)]
        self.server.add(made, jobs)
        self.truths.append(truth)
        self.clock += 2

    def push(self, commit):
        for pipeline in (name for name in PIPELINES if self.chance.random() >= RARE[name]):
            self.start(commit, pipeline, "push")
        self.server.heads[self.branch] = sha(commit)

    def tell(self, first_commit):
        chance, green = self.chance, dict.fromkeys(PIPELINES["Tests"], "success")
        for commit in range(first_commit, first_commit + chance.randint(1, 6)):
            self.clock += 600
            self.version += chance.random() < 0.1
            if chance.random() < 0.2:
                queue = f"gh-readonly-queue/{self.branch}/pr-{commit}-{sha(0)}"
                self.start(commit + 50 * chance.randint(0, 1), "Tests", "merge_group", branch=queue)
            self.on_branch.append(commit)
            self.push(commit)
            self.clock += 300
            if chance.random() < 0.3:  # A fork's branch of the same name, even at the same commit.
                self.start(commit, "Tests", "pull_request", green, head_repository=repository("fork/widget"))
            if chance.random() < 0.2 and len(self.on_branch) > 1:
                del self.on_branch[chance.randint(1, len(self.on_branch) - 1) :]
                self.push(self.on_branch[-1])
        return may_be_ready(self.on_branch, self.truths)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_no_history_is_ready_where_the_oracle_sees_a_failure_or_no_evidence(home, server, seed):
    chance = random.Random(seed)
    stories = {f"rel/{n}": Story(server, chance, f"rel/{n}") for n in range(BRANCHES)}
    allowed = {branch for n, (branch, story) in enumerate(stories.items(), 1) if story.tell(100 * n)}
    home.configure('[projects.widget]\ngithub = "acme/widget"\nrelease_branches = "rel/*"')

    status = 3
    while status == 3:
        status = home.cli("sync", "--max-requests", chance.randint(120, 250), expect=None).exit_code
        ready = dict(rows(ciquery.open().readiness().query("verdict == 'ready'"), "branch reason"))
        for branch in ready.keys() - allowed:
            pytest.fail("\n".join(map(str, [ready[branch], stories[branch].on_branch, *stories[branch].truths])))
    assert status == 0
    assert 5 <= len(allowed) <= BRANCHES - 5
    assert len(ready) >= 0.6 * len(allowed), "A verdict that is never ready would pass too."
