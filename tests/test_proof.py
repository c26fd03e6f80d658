"""Three properties of the verdict, through the real client, and faults that show that each can fail.

VERDICT_SEEDS tries more seeds, and VERDICT_FAULTS spoils more of each project's requests, one at a time.
"""

import itertools
import json
import os
import random
import time

import pytest

from ciquery.inference import evidence
from ciquery.ingest import refresh
from ciquery.providers.github import branches, deciding
from tests import worlds
from tests.server import CUT_CONNECTION, CUT_JSON, answer
from tests.worlds import NOT_READY, READY, TWISTS, UNKNOWN, WAIVED, World

SEEDS, FAULTS = (int(os.environ.get(name, 1)) for name in ("VERDICT_SEEDS", "VERDICT_FAULTS"))
LATE = "late"
SPOILERS = [answer(403, {"message": "Forbidden"}), answer(401), answer(502), CUT_CONNECTION, CUT_JSON, LATE]
_caches = itertools.count()


class Trial:
    """Several projects that are judged by one command."""

    def __init__(self, home, server, twists, seed=0):
        self.home, self.server, self.chance = home, server, random.Random(seed)
        self.branch = TWISTS[twists[0]].branch
        self.worlds = [World(server, self.chance, twist) for twist in twists]
        for world in self.worlds:
            world.add_noise()
        self.spoiled = {}
        server.fault = self._fault

    def _fault(self, request):
        spoiler = self.spoiled.get(_key(request))
        if spoiler == LATE:
            time.sleep(0.05)
        elif spoiler:
            return spoiler
        return next(filter(None, (world.refusal(request) for world in self.worlds)), None)

    def judge(self, chosen, after_sync=False):
        """Each project's worst verdict and all that was said of it, from an empty cache."""
        self.home.configure(f'data = "data-{next(_caches)}"\n' + "".join(world.toml for world in chosen))
        if after_sync:
            self.home.cli("sync")
        options = ["--branch", self.branch] * (self.branch != "main") + ["--fetch"] * (not after_sync)
        answers = json.loads(self.home.cli("check", "--format", "json", *options, expect=None).stdout)
        found = {}
        for world in chosen:
            own = [one for one in answers if one["project"] == world.name]
            for one in own:
                is_met = {condition["state"] for condition in one["conditions"]} == {"met"}
                assert is_met == (one["verdict"] in (READY, WAIVED)), one
            texts = [text for one in own for text in (*(item["reason"] for item in one["conditions"]), *one["notes"])]
            verdict = max((one["verdict"] for one in own), key=[READY, WAIVED, UNKNOWN, NOT_READY].index)
            found[world] = (verdict, " | ".join(texts))
        return found

    def spoil(self, requests):
        """Judges again with one request of each project refused, failed or delayed. Returns those that turn ready."""
        self.spoiled = dict(requests.values())
        found = self.judge(list(requests))
        return [(world.name, requests[world]) for world, (verdict, _) in found.items() if verdict in (READY, WAIVED)]

    def requests_of(self, world):
        own = (request for request in self.server.log if any(f"/{repo}/" in request.path for repo in world.repos))
        return sorted({_key(request) for request in own})


def _key(request):
    return request.path, *sorted(request.query.items())


def ready_only_by_fetch(fetched, synced):
    return [
        world.name
        for world in fetched
        if fetched[world][0] in (READY, WAIVED) and synced[world][0] != fetched[world][0]
    ]


def unexpected(found):
    expected = {world: TWISTS[world.twist] for world in found}
    return {
        world.name: (verdict, text)
        for world, (verdict, text) in found.items()
        if verdict != expected[world].verdict or expected[world].words not in text
    }


@pytest.fixture(autouse=True)
def _requests_for_many_projects(monkeypatch):
    monkeypatch.setattr(refresh, "MAX_REQUESTS", 10_000)


ON_MAIN = [twist for twist, expected in TWISTS.items() if expected.branch == "main"]
GROUPS = {"some": ON_MAIN[::2], "others": ON_MAIN[1::2], "releases": [one for one in TWISTS if one not in ON_MAIN]}


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("group", GROUPS)
def test_fetch_and_sync_give_the_known_verdict_and_no_spoiled_request_makes_it_ready(home, server, group, seed):
    trial = Trial(home, server, GROUPS[group], seed)
    fetched = trial.judge(trial.worlds)
    asked = {world: trial.requests_of(world) for world in fetched if fetched[world][0] in (UNKNOWN, NOT_READY)}
    synced = trial.judge(trial.worlds, after_sync=True)
    assert not unexpected(fetched), json.dumps(unexpected(fetched), indent=1)
    assert not unexpected(synced), json.dumps(unexpected(synced), indent=1)
    assert ready_only_by_fetch(fetched, synced) == []

    for keys in asked.values():
        trial.chance.shuffle(keys)
    for turn in range(min(FAULTS, max(map(len, asked.values())))):
        chosen = {
            world: (keys[turn], trial.chance.choice(SPOILERS)) for world, keys in asked.items() if turn < len(keys)
        }
        assert trial.spoil(chosen) == []


def test_a_fetch_that_trusts_lagging_lists_is_caught(home, server, monkeypatch):
    monkeypatch.setattr(deciding, "_catch_up", lambda remote, since: None)
    trial = Trial(home, server, [worlds.the_failed_run_is_not_yet_in_the_filtered_lists])
    assert ready_only_by_fetch(trial.judge(trial.worlds), trial.judge(trial.worlds, after_sync=True))


def test_a_refusal_that_is_passed_over_is_caught(home, server, monkeypatch):
    monkeypatch.setattr(branches.BranchState, "_has_no_rulesets", lambda self, error: True)
    trial = Trial(home, server, [worlds.plain])
    (world,) = trial.worlds
    server.rules[world.repo, "main"] = {"never reported": worlds.ACTIONS}
    rules = (f"/repos/{world.repo}/rules/branches/main", ("per_page", "100"))
    assert trial.spoil({world: (rules, SPOILERS[0])})


def test_a_gate_that_always_refuses_is_caught(home, server, monkeypatch):
    monkeypatch.setattr(evidence, "job_work", lambda job: "aside")
    trial = Trial(home, server, [worlds.plain])
    assert unexpected(trial.judge(trial.worlds))
