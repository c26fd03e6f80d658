"""Which names are one job, and which jobs are shards of one another."""

import pytest

from ciquery.inference.job_names import stable_names
from ciquery.inference.renames import JobHistory
from ciquery.inference.shards import shard_groups
from tests.builders import FAIL, GITHUB_CONFIG, PASS, commit, rows
from tests.payloads import DAY, HOUR, MONDAY, WEEK, azure_job, build, job, run, timeline


def lineups(*runs):
    """Each argument is the job names of one run, in time order."""
    return {name: {index for index, own in enumerate(runs) if name in own} for names in runs for name in names}


@pytest.mark.parametrize(
    ("old", "new", "stable"),
    [
        ("test (1a2b3c4)", "test (9f8e7d6)", "test (<sha>)"),
        ("test (v0.9.1)", "test (v0.10.0rc2)", "test (<version>)"),
        ("Nightly 2026-03-01 / wheel", "Nightly 2026-03-02 / wheel", "Nightly <date> / wheel"),
        ("preview #41", "preview #42", "preview #<id>"),
        ("lint (node 20)", "lint (node 22)", "lint (node <n>)"),
    ],
)
def test_a_value_that_replaces_its_predecessor_is_the_same_job(old, new, stable):
    assert stable_names(lineups(*[[old]] * 10, *[[new]] * 10)) == {old: stable, new: stable}


@pytest.mark.parametrize(
    "names", [("test (3.11)", "test (3.12)"), ("build (ubuntu-22.04)", "build (ubuntu-24.04)"), ("2-gpu", "4-gpu")]
)
def test_values_that_run_side_by_side_stay_apart(names):
    assert stable_names(lineups(*[names] * 10)) == {name: name for name in names}


def test_values_that_take_turns_stay_apart():
    assert len(set(stable_names(lineups(*[["test (3.11)"], ["test (3.12)"]] * 20)).values())) == 2


def test_each_of_two_parallel_jobs_keeps_its_own_line_while_a_sha_changes():
    runs = [[f"test ({python}, {number:03}abcd)" for python in ("3.11", "3.12")] for number in range(10)]
    assert set(stable_names(lineups(*runs)).values()) == {"test (3.11, <sha>)", "test (3.12, <sha>)"}


def test_one_trial_of_the_next_version_does_not_split_a_job():
    runs = [*[["e2e (v1.0)"]] * 30, ["e2e (v1.0)", "e2e (v1.1)"], *[["e2e (v1.1)"]] * 30]
    assert set(stable_names(lineups(*runs)).values()) == {"e2e (<version>)"}


@pytest.mark.parametrize(
    ("pattern", "first", "group"),
    [
        ("e2e ({})", 0, "e2e"),
        ("test (linux, {}/3)", 1, "test (linux)"),
        ("Tests shard {} of 3", 1, "Tests"),
        ("jammy / test (default, {}, 3, big)", 1, "jammy / test (default, big)"),
        ("unit-part{}", 0, "unit"),
        ("python 3.1{}", 0, None),
        ("stage {}", 1, None),
        ("test (numpy {})", 1, None),
        ("node ({})", 20, None),
        ("{}-gpu", 1, None),
    ],
)
def test_shards_count_up_from_the_start(pattern, first, group):
    names = [pattern.format(first + index) for index in range(3)]
    jobs = {name: JobHistory({1, 2}) for name in names}
    assert shard_groups(jobs, lambda name: {}) == (dict.fromkeys(names, group) if group else {})


def test_tables_keep_the_providers_name_while_aggregates_and_filters_use_either(home):
    ci = home.load(
        *(item for n in range(1, 5) for item in commit(n, jobs={f"test ({n}abcdef0)": FAIL if n < 4 else PASS}))
    )
    assert rows(ci.jobs(), "job stable_job shard_group")[0] == ("test (1abcdef0)", "test (<sha>)", None)
    assert set(ci.steps()["stable_job"]) == {"test (<sha>)"}
    assert rows(ci.failure_rates(by="job"), "job stable_job failed passed") == [("test (<sha>)", "test (<sha>)", 3, 1)]
    assert (len(ci.jobs(job="test (<sha>)")), len(ci.jobs(job="test (2abcdef0)"))) == (4, 1)


def test_azure_jobs_get_stable_names_too(home):
    builds = [
        (build(n, MONDAY + n * DAY), timeline(n, azure_job("j", f"Pack 1.{n}.0", at=MONDAY + n * DAY))) for n in (1, 2)
    ]
    assert rows(home.load(*builds[0], *builds[1]).job_durations(), "job n") == [("Pack <version>", 2)]


@pytest.mark.parametrize(
    ("before", "after", "told"),
    [
        ({"test (v1.0)": FAIL}, {"test (v1.1)": FAIL}, "test (<version>)"),
        ({"e2e (1/2)": FAIL, "e2e (2/2)": PASS}, {"e2e (1/2)": PASS, "e2e (2/2)": FAIL}, "e2e"),
    ],
)
def test_a_failure_that_is_renamed_or_moves_between_shards_is_neither_new_nor_fixed(home, before, after, told):
    ci = home.load(*commit(1, at=MONDAY + 6 * DAY, jobs=before), *commit(2, at=MONDAY + WEEK + HOUR, jobs=after))
    assert rows(ci.failure_changes("2026-W11"), "job status") == [(told, "ongoing")]


def test_the_config_joins_parts_and_groups_what_the_rules_cannot(home):
    home.load(
        *commit(1, jobs=dict.fromkeys(["unit", "sdk 1.0", "ui-a", "ui-b", "zone (1)", "zone (2)"], PASS)),
        *commit(2, jobs=dict.fromkeys(["Unit tests", "sdk 2.0"], PASS)),
    )
    home.configure(
        GITHUB_CONFIG
        + 'job_aliases = { unit = "Unit tests", "sdk 1.0" = "sdk 1.0", "sdk 2.0" = "sdk 2.0" }\n'
        + 'shard_groups = { "ui-*" = "ui", "zone*" = "" }'
    )
    assert {name: rest for name, *rest in rows(home.open().jobs(), "job stable_job shard_group")} == {
        "unit": ["Unit tests", None],
        "Unit tests": ["Unit tests", None],
        "sdk 1.0": ["sdk 1.0", None],
        "sdk 2.0": ["sdk 2.0", None],
        "ui-a": ["ui-a", "ui"],
        "ui-b": ["ui-b", "ui"],
        "zone (1)": ["zone (1)", None],
        "zone (2)": ["zone (2)", None],
    }


@pytest.mark.parametrize(
    ("waived", "verdict"),
    [("gpu (v1.1)", "ready with waivers"), ("gpu (<version>)", "ready with waivers"), ("gpu (v1.0)", "not ready")],
)
def test_a_waiver_matches_either_name(home, waived, verdict):
    home.configure(GITHUB_CONFIG + f'waivers = [{{ job = "{waived}", reason = "driver", expires = 2099-01-01 }}]')
    ci = home.load(
        *commit(1, jobs={"gpu (v1.0)": PASS, "test": PASS}), *commit(2, jobs={"gpu (v1.1)": FAIL, "test": PASS})
    )
    assert list(ci.readiness()["verdict"]) == [verdict]


def daily(minutes, **fields):
    """Four weeks of three runs a day. `minutes` gives each job's length on a day, or its steps' lengths."""
    for index in range(84):
        made = run(index + 1, MONDAY + index * 8 * HOUR, **fields)
        steps = {name: own if isinstance(own, dict) else {"Test": own} for name, own in minutes(index // 3).items()}
        yield (
            made,
            *(
                job(made, name, steps=[(step, 60 * length + index % 3) for step, length in own.items()])
                for name, own in steps.items()
            ),
        )


def test_time_that_moves_between_shards_is_no_change(home):
    ci = home.load_runs(*daily(lambda day: {"e2e (0)": 20 if day < 14 else 50, "e2e (1)": 60 if day < 14 else 30}))
    changes = ci.slowdowns(speedups=True, level="job")
    assert (len(changes), changes.attrs["checked"]) == (0, 1)


def test_shards_are_summed_also_where_only_pull_requests_run_them(home):
    runs = daily(lambda day: {"e2e (0)": 20, "e2e (1)": 30 if day < 14 else 60}, event="pull_request", branch="fix")
    changes = home.load_runs(*runs).slowdowns(level="job")
    assert rows(changes, "level job before_s after_s compare_url") == [("job", "e2e", 3002, 4802, None)]
    assert changes["changed_at"][0].timestamp() == MONDAY + 14 * DAY


def test_one_cause_is_told_once_at_the_deepest_level_that_explains_it(home):
    ci = home.load_runs(*daily(lambda day: {"linux": {"Clone": 2, "Compile": 10 if day < 14 else 20}}))
    assert [len(ci.slowdowns(level=level)) for level in ("step", "job", "pipeline")] == [1, 1, 1]
    assert rows(ci.slowdowns(level="any"), "level step before_s after_s") == [("step", "Compile", 601, 1201)]


def test_a_job_that_gained_a_step_is_told_as_the_job(home):
    ci = home.load_runs(*daily(lambda day: {"linux": {"Compile": 10} | ({"Scan": 5} if day >= 14 else {})}))
    assert rows(ci.slowdowns(level="any"), "level job step") == [("job", "linux", None)]


def test_series_with_too_little_history_are_counted_apart(home):
    changes = home.load_runs(*daily(lambda day: {"old": 9} | ({"young": 9} if day > 24 else {}))).slowdowns(level="job")
    assert (changes.attrs["checked"], changes.attrs["too_thin"]) == (1, 1)


def test_thousands_of_numbered_jobs_that_overlap_in_time_stay_apart():
    lineups = {f"Job {number}": {(number + 60 * turn) % 300 for turn in range(5)} for number in range(2000)}
    assert stable_names(lineups) == {name: name for name in lineups}
