"""Made-up projects for tests of the verdict. Each is an ordinary green history with one twist, whose verdict is known.

Nothing here imports ciquery. Many projects share one server and one config, so that one command judges them all.
"""

import itertools
import zlib
from dataclasses import dataclass

from tests.builders import FAIL, NOW, PASS, SKIP
from tests.payloads import DAY, HOUR, job, run, stamp
from tests.server import answer

READY, WAIVED, UNKNOWN, NOT_READY = "ready", "ready with waivers", "not enough data", "not ready"
ACTIONS, OTHER_APP = 15368, 254
WORKFLOWS = [
    ("CI", {"test (ubuntu, 3.12)": "Run pytest --cov-report=xml", "test (windows, 3.12)": "Run pytest"}),
    ("Linux", {"gcc": "Compile", "clang": "Compile"}),
    ("Node", {"check": "Run npm test"}),
    ("Rust", {"stable": "Run cargo build --release"}),
    ("Checks", {"unit": "Run ./ci.sh"}),
    ("Java", {"verify (17)": "Run ./gradlew check"}),
]
"""Each with its jobs and their main steps."""
_run_ids, _worlds = itertools.count(1), itertools.count(1)


class World:
    """Before its twist, `CI / tests` and one other ordinary workflow have passed on the commits 1 to 3 of main."""

    def __init__(self, server, chance, twist):
        self.server, self.chance, self.twist, self.number = server, chance, twist, next(_worlds)
        self.name, self.repos, self.config, self.refused = twist.__name__, [], [], {}
        self.repo = self.add_repo()
        self.other = chance.choice(WORKFLOWS[1:])
        self.clock, self.head = NOW - 9 * HOUR, 0
        for _ in range(3):
            self.push()
        twist(self)

    def add_repo(self):
        self.repos.append(f"acme/w{self.number}-{len(self.repos)}")
        self.server.repos.add(self.repos[-1])
        return self.repos[-1]

    def sha(self, commit):
        return f"{commit:03}{self.number:04}".ljust(40, "d")

    def start(self, name, jobs, commit=None, conclusion="auto", event="push", at=None, repo=None, **fields):
        """`jobs` gives each job's outcome, or its outcome and steps."""
        repo, self.clock = repo or self.repo, self.clock + 1
        jobs = {job_name: own if type(own) is tuple else (own, None) for job_name, own in jobs.items()}
        if conclusion == "auto":
            conclusion = FAIL if any(outcome == FAIL for outcome, _ in jobs.values()) else PASS
        owner = {"id": zlib.crc32(repo.encode()), "full_name": repo}
        fields |= {"repository": owner, "head_repository": owner, "workflow_id": zlib.crc32((repo + name).encode())}
        fields.setdefault("sha", self.sha(self.head if commit is None else commit))
        made = run(next(_run_ids), at or self.clock, conclusion, name=name, event=event, repo=repo, **fields)
        listed = [
            job(made, job_name, outcome, () if outcome == SKIP else steps or [("Set up job", 2), ("Run ./ci.sh", 200)])
            for job_name, (outcome, steps) in jobs.items()
        ]
        self.server.add(made, listed)
        return made

    def land(self, branch="main"):
        """A new commit, on which nothing has run yet."""
        self.head, self.clock = self.head + 1, self.clock + 120
        self.server.heads[self.repo, branch] = self.sha(self.head)
        self.server.messages[self.sha(self.head)] = f"Change {self.head}"

    def push(self, jobs=None, **fields):
        self.land()
        made = self.start("CI", {"tests": PASS} if jobs is None else jobs, **fields)
        name, own = self.other
        steps = {job_name: [("Check out", 4), (step, self.chance.randint(20, 900))] for job_name, step in own.items()}
        self.start(name, {job_name: (PASS, [*one, ("Dump logs", 0, SKIP)]) for job_name, one in steps.items()})
        return made

    def push_untested(self):
        """Enough commits without tests that no earlier pass stands in."""
        for _ in range(3):
            self.land()
            self.start("Labeler", {"label": (PASS, [("Label", 2)])})

    def push_many(self, count=55):
        """They fill the first page of the branch's runs."""
        for _ in range(count):
            self.push()

    def merged(self, name, jobs, **fields):
        """A run on the last push of the pull request that brought the head."""
        last_push = self.sha(500 + self.head)
        pull = {
            "number": self.head,
            "merged_at": stamp(self.clock),
            "base": {"ref": "main"},
            "head": {"sha": last_push},
        }
        self.server.pulls[self.sha(self.head)] = [pull]
        self.start(name, jobs, event="pull_request", branch="topic", sha=last_push, at=self.clock - 60, **fields)
        return last_push

    def require(self, name, app=ACTIONS, branch="main"):
        self.chance.choice([self.server.rules, self.server.protection]).setdefault((self.repo, branch), {})[name] = app

    def cut_release(self):
        self.server.heads[self.repo, "rel/1"] = self.sha(self.head)
        self.start("Docs", {"pages": PASS}, branch="rel/1")

    def add_noise(self):
        """What must change no verdict."""
        for event in self.chance.sample(["issue_comment", "workflow_run", "issues", "pull_request_target"], 2):
            conclusion = self.chance.choice([PASS, FAIL, SKIP, "cancelled", "action_required", None])
            branch = "elsewhere" if event == "pull_request_target" else "main"
            self.start(f"Bot for {event}", {}, 900, conclusion, event, branch=branch)
        self.start("CI", {"tests": FAIL}, 901, event="pull_request", branch="main")
        self.start("CI", {"tests": FAIL}, 902, branch="experiment")

    @property
    def toml(self):
        lines = [f"[projects.{self.name}]", f"github = {self.repos}", 'release_branches = "rel/*"', *self.config]
        return "\n".join(lines) + "\n"

    def refusal(self, request):
        for part, (status, message) in self.refused.items():
            if part in request.path and any(f"/{repo}/" in request.path for repo in self.repos):
                return answer(status, {"message": message})
        return None


@dataclass
class Expected:
    verdict: str
    words: str
    """They stand in the conditions, the notes or the blockers."""
    branch: str


TWISTS = {}


def gives(verdict, words="", branch="main"):
    def register(twist):
        TWISTS[twist] = Expected(verdict, words, branch)
        return twist

    return register


FORBIDDEN = (403, "Resource not accessible by integration")
WORKS = [("Set up job", 2), ("Build", 100), ("Run tests", 300)]
IDLE = [("Set up job", 3), ("Build", 0, SKIP), ("Run tests", 0, SKIP)]


@gives(READY, "is the head of main")
def plain(world):
    pass


@gives(READY)
def a_failure_that_was_fixed_beside_a_job_that_is_always_skipped(world):
    for outcome in (FAIL, PASS, FAIL, PASS):
        world.push({"tests": outcome, "deploy": SKIP})


@gives(UNKNOWN, "nothing that builds or tests has passed on it")
def only_pipelines_with_misleading_names_ran(world):
    world.push_untested()
    world.start("Update CI dashboard", {"update": (PASS, [("Build the page", 5)])})
    world.start("Post to Slack", {"build": (PASS, [("Build payload", 70)])})
    world.start("Lint", {"Optional Lint C++": (PASS, [("Build", 400)])})
    world.start("Update test badge", {"Update test badge": PASS})


@gives(UNKNOWN, 'put `evidence = ["CI Doctor"]` under [projects."only_a_scheduled_agent_ran"]')
def only_a_scheduled_agent_ran(world):
    world.push_untested()
    world.start("CI", {}, conclusion=SKIP)
    world.start("CI Doctor", dict.fromkeys(["activation", "agent", "conclusion"], PASS), event="schedule")


@gives(READY, "Hardware passed on this commit")
def the_config_names_the_evidence(world):
    world.push_untested()
    world.start("Hardware", {"rack 4": PASS})
    world.config.append('evidence = ["Hardware"]')


@gives(READY, "Hardware passed on this commit")
def a_required_check_did_work(world):
    world.push_untested()
    world.start("Hardware", {"rack 4": PASS})
    world.require("rack 4")


@gives(UNKNOWN, "no evidence")
def the_only_test_job_skipped_its_steps(world):
    world.push_untested()
    world.start("Windows", {"test": (PASS, IDLE)})


@gives(NOT_READY, "UI tests")
def a_failed_matrix_is_skipped(world):
    world.push({"tests": PASS, "UI tests (shard 1)": FAIL, "UI tests (shard 2)": PASS})
    world.push({"tests": PASS, "UI tests (shard ${{ matrix.shard }})": SKIP})


@gives(NOT_READY, "Tests (windows)")
def a_failed_job_passes_by_skipping_its_steps(world):
    world.push({"tests": PASS, "Tests (windows)": (FAIL, WORKS), "Tests (linux)": (PASS, WORKS)})
    world.push({"tests": PASS, "Tests (windows)": (PASS, IDLE), "Tests (linux)": (PASS, WORKS)})


@gives(NOT_READY, "tests")
def a_failed_job_passes_without_the_step_that_failed(world):
    world.push({"tests": (FAIL, WORKS)})
    world.push({"tests": (PASS, [*WORKS[:2], ("Run tests", 0, SKIP)])})


@gives(READY)
def a_step_that_failed_is_spared_by_a_cache(world):
    world.push({"tests": (FAIL, WORKS[:2])})
    world.push({"tests": (PASS, [WORKS[0], ("Build", 0, SKIP), WORKS[2]])})


@gives(NOT_READY, "gpu tests")
def a_failed_job_is_renamed_and_skipped(world):
    world.push({"tests": PASS, "gpu tests": FAIL})
    world.push({"tests": PASS, "slow gpu tests": SKIP})


@gives(NOT_READY, "gpu")
def a_job_failed_long_ago_and_is_skipped_since(world):
    world.push({"tests": PASS, "gpu": FAIL})
    for number in range(55):
        world.push({"tests": FAIL if number in (5, 20) else PASS, "gpu": SKIP})


@gives(READY, "the job left its pipeline: Old lint")
def a_failed_job_was_removed(world):
    world.push({"tests": PASS, "Old lint": FAIL})
    world.push({"tests": PASS, "${{ matrix.os }} wheel": SKIP})


@gives(NOT_READY, "Slow tests")
def the_failed_run_is_not_yet_in_the_filtered_lists(world):
    world.server.unindexed.add(world.start("Slow tests", {"gpu": FAIL})["id"])
    for _ in range(120):
        world.server.unindexed.add(world.start("Bot", {}, conclusion=SKIP, event="issue_comment")["id"])


@gives(UNKNOWN, "Rare: running")
def a_rare_pipeline_is_unfinished_behind_many_pushes(world):
    world.start("Rare", {}, conclusion=None, status=world.chance.choice(["queued", "waiting", "pending", "requested"]))
    world.push_many()


@gives(NOT_READY, "CI: failed")
def a_newer_run_failed_to_start(world):
    world.push({}, conclusion="startup_failure")


@gives(UNKNOWN, "nobody approved it")
def a_newer_run_was_not_approved(world):
    world.push({}, conclusion="action_required")


@gives(UNKNOWN, "CI: cancelled")
def a_run_was_cancelled_and_the_next_did_no_work(world):
    world.push({"tests": "cancelled"}, conclusion="cancelled")
    world.push({"changes": (PASS, [("Filter", 2)]), "tests": SKIP})


@gives(NOT_READY, "style")
def a_check_failed_on_the_pull_request(world):
    world.require("style")
    world.start("Review", {"style": PASS}, commit=2, at=world.clock - 100)
    world.merged("Review", {"style": FAIL})


@gives(UNKNOWN, "`pull-requests: read`")
def the_pull_request_may_not_be_looked_up(world):
    a_check_failed_on_the_pull_request(world)
    world.refused["/pulls"] = FORBIDDEN


@gives(UNKNOWN, "nobody approved it")
def a_check_on_the_pull_request_was_not_approved(world):
    world.require("style")
    world.start("Review", {"style": PASS}, commit=2, at=world.clock - 100)
    world.merged("Review", {}, conclusion="action_required")


@gives(READY, "draft: skipped")
def a_check_was_skipped_on_the_pull_request(world):
    world.require("draft")
    world.merged("Review", {"style": PASS, "draft": SKIP})


@gives(UNKNOWN, "`metadata: read`")
def the_rulesets_may_not_be_read(world):
    world.refused["/rules/"] = FORBIDDEN


@gives(READY, "as the config says")
def the_config_states_what_the_rulesets_would(world):
    world.refused["/rules/"] = FORBIDDEN
    world.config.append('required_jobs = { main = "tests" }')


@gives(READY)
def the_plan_has_no_rulesets(world):
    world.refused["/rules/"] = (403, "Upgrade to GitHub Pro or make this repository public to enable this feature.")


def _behind_a_stub(world, state):
    world.require("ci/jenkins", None)
    queue = f"gh-readonly-queue/main/pr-3-{world.sha(2)}"
    world.start("Jenkins", {"ci/jenkins": (PASS, [("Run echo", 1)])}, event="merge_group", branch=queue)
    if state:
        world.server.statuses[world.merged("Review", {"style": PASS})] = {"ci/jenkins": state, "other": "failure"}


@gives(NOT_READY, "ci/jenkins: failed")
def a_status_failed_behind_a_stub(world):
    _behind_a_stub(world, world.chance.choice(["failure", "error"]))


@gives(READY, "ci/jenkins: passed on 503")
def a_status_passed_behind_a_stub(world):
    _behind_a_stub(world, "success")


@gives(UNKNOWN, "ci/jenkins: required, but has no result")
def a_stub_has_no_status(world):
    _behind_a_stub(world, None)


@gives(UNKNOWN, "`statuses: read`")
def statuses_may_not_be_read(world):
    _behind_a_stub(world, "success")
    world.refused["/status"] = FORBIDDEN


@gives(WAIVED, "waived until 2999-01-01")
def a_check_without_a_result_is_waived(world):
    world.require("codecov", OTHER_APP)
    world.config.append('waivers = [{ job = "codecov", reason = "down", expires = 2999-01-01 }]')


@gives(NOT_READY, "Packaging: failed")
def another_apps_check_failed_on_the_commit_after_passing_in_review(world):
    world.require("Packaging", OTHER_APP)
    world.server.check_runs[world.merged("Review", {"style": PASS})] = {"Packaging": (OTHER_APP, PASS)}
    world.server.check_runs[world.sha(3)] = {"Packaging": (OTHER_APP, FAIL)}


@gives(UNKNOWN, "Packaging: required, but has no result")
def the_wrong_app_reports_the_check(world):
    world.require("Packaging", OTHER_APP)
    world.server.check_runs[world.sha(3)] = {"Packaging": (OTHER_APP + 1, PASS)}
    world.start("Wheels", {"Packaging": PASS})


@gives(READY, "Soak (started by hand on main)")
def tests_started_by_hand_failed(world):
    world.start("Soak", {"tests": FAIL}, event="workflow_dispatch")


@gives(READY, "CI (a nightly)")
def a_nightly_failed_after_the_push_passed(world):
    world.push_untested()
    world.start("CI", {"tests": PASS})
    world.start("CI", {"tests": FAIL}, event="schedule")


@gives(READY, "Downstream (started by another run")
def a_run_that_another_started_failed(world):
    world.start("Downstream", {"tests": FAIL}, event="workflow_run")


@gives(READY, "Abandoned no longer blocks: its workflow is disabled")
def a_red_workflow_was_disabled(world):
    world.start("Abandoned", {"tests": FAIL}, commit=0, at=NOW - 21 * DAY)
    world.server.disabled.add("Abandoned")
    world.server.files[".github/workflows/abandoned.yml"] = "on: push\njobs: {tests: {}}"


@gives(READY, "which has no run of the trunk")
def a_second_repository_has_another_default_branch(world):
    world.start("CI", {"tests": FAIL}, commit=700, repo=world.add_repo(), branch="develop")


@gives(NOT_READY, "tests")
def required_names_a_pipeline_of_two_repositories(world):
    world.start("CI", {"tests": FAIL}, commit=700, repo=(second := world.add_repo()))
    world.server.heads[second, "main"] = world.sha(700)
    world.config.append('required = { main = "CI" }')


@gives(NOT_READY, "has skipped that since")
def a_second_failure_ends_before_the_step_that_failed_first(world):
    world.push({"linux": (FAIL, [("Build", 100), ("Run tests", 300, FAIL)])})
    world.push({"linux": (FAIL, [("Build", 100, FAIL), ("Run tests", 0, SKIP)])})
    world.push({"linux": (PASS, [("Build", 100), ("Run tests", 0, SKIP)])})


@gives(UNKNOWN, 'the step "Run tests" failed, though its job passed')
def the_only_test_was_allowed_to_fail(world):
    world.push_untested()
    world.start("CI", {"tests": (PASS, [("Run pip install pytest", 40), ("Run tests", 300, FAIL)])})


@gives(READY, "Soak (started by hand on main)")
def tests_started_by_hand_timed_out(world):
    made = world.start(
        "Soak", {"soak": ("cancelled", [("Soak", 3600)])}, conclusion="cancelled", event="workflow_dispatch"
    )
    (timed_out,) = world.server.jobs[made["id"]]
    world.server.annotations[timed_out["id"]] = ["The job has exceeded the maximum execution time of 1h0m0s"]


@gives(UNKNOWN, "Windows: on main, which has this commit too: cancelled", branch="rel/1")
def a_release_is_cut_from_a_commit_whose_trunk_run_was_cancelled(world):
    world.start("Windows", {"msvc": "cancelled"}, conclusion="cancelled")
    world.cut_release()


@gives(NOT_READY, "tests", branch="rel/1")
def a_second_repository_has_the_release_branch_and_no_run_of_it(world):
    world.cut_release()
    world.start("CI", {"tests": FAIL}, commit=700, repo=(second := world.add_repo()))
    world.server.heads[second, "main"] = world.server.heads[second, "rel/1"] = world.sha(700)


@gives(NOT_READY, "Windows", branch="rel/1")
def a_release_is_cut_from_a_commit_that_failed_on_the_trunk(world):
    world.start("Windows", {"msvc": FAIL})
    world.cut_release()
    world.push()


@gives(UNKNOWN, "Windows: on main, which has this commit too: running", branch="rel/1")
def a_release_is_cut_while_the_trunk_still_tests_the_commit(world):
    world.start("Windows", {}, conclusion=None)
    world.cut_release()


@gives(READY, branch="rel/1")
def what_failed_on_the_trunk_has_passed_on_the_release_branch(world):
    world.start("Windows", {"msvc": FAIL})
    world.cut_release()
    world.start("Windows", {"msvc": PASS}, event="workflow_dispatch", branch="rel/1")


@gives(READY, "ci/jenkins: passed", branch="rel/1")
def a_status_decides_on_a_release_branch_that_has_no_queue(world):
    _behind_a_stub(world, "success")
    world.require("ci/jenkins", None, "rel/1")
    world.land("rel/1")
    world.start("CI", {"tests": PASS}, branch="rel/1")
    world.server.statuses[world.sha(4)] = {"ci/jenkins": "success"}
