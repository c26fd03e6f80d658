import json
from datetime import UTC, date, datetime
from pathlib import Path

import numpy as np
import pytest

from benchmarks.series import KINDS, simulate
from ciquery.metrics.stats.shifts import Shift, find_shifts

IONIC = Path(__file__).resolve().parents[2] / "shared/data/github/ionic"
MONDAY = 20_003  # 2024-10-07


def steps(*levels, noise=0.0, runs_a_day=6):
    """Evenly spaced runs at each (days, seconds) in turn."""
    seconds = np.concatenate([np.full(round(days * runs_a_day), float(level)) for days, level in levels])
    seconds *= np.exp(np.random.default_rng(0).normal(0, noise, len(seconds)))
    return MONDAY + np.arange(len(seconds)) / runs_a_day, seconds.round()


def test_clean_jump_is_pinned_to_its_run_even_in_the_middle_of_a_day():
    assert find_shifts(*steps((40.5, 100), (20, 150))) == [Shift(243, 100, 150, 243, 243)]


def test_speed_up_is_reported():
    assert find_shifts(*steps((40, 150), (20, 100))) == [Shift(240, 150, 100, 240, 240)]


def test_step_that_took_no_time_can_slow_down():
    assert find_shifts(*steps((40, 0), (20, 30))) == [Shift(240, 0, 30, 240, 240)]


@pytest.mark.parametrize("slow_days", [7, 23, 90])
def test_slow_spell_that_ended_is_two_shifts(slow_days):
    up, down = find_shifts(*steps((100, 100), (slow_days, 200), (100, 100), noise=0.05))
    assert (up.index, down.index) == (600, 600 + 6 * slow_days)
    assert [up.before, up.after, down.before, down.after] == pytest.approx([100, 200, 200, 100], rel=0.03)


def test_each_of_several_shifts_is_measured_against_the_level_just_before():
    found = find_shifts(*steps((20, 100), (20, 150), (20, 300), (20, 200)))
    assert [(s.index, s.before, s.after) for s in found] == [(120, 100, 150), (240, 150, 300), (360, 300, 200)]


def test_five_days_are_lasting():
    assert [s.index for s in find_shifts(*steps((60, 100), (5, 200), noise=0.05))] == [360]


@pytest.mark.parametrize("days_since", [0, 0.5, 1, 2, 3, 20])
@pytest.mark.parametrize("start", [0, 1, 60, 60.5])
def test_two_bad_days_are_not_lasting(start, days_since):
    assert find_shifts(*steps((start, 100), (2, 300), (days_since, 100), noise=0.05)) == []


@pytest.mark.parametrize(("before", "after"), [(1000, 1080), (20, 28)])
def test_shift_must_pass_both_minimums(before, after):
    series = steps((40, before), (40, after))
    assert find_shifts(*series) == []
    assert find_shifts(*series, min_ratio=0.05, min_seconds=5) == [Shift(240, before, after, 240, 240)]


def test_shift_of_exactly_the_minimum_counts():
    assert [s.index for s in find_shifts(*steps((40, 100), (40, 110)))] == [240]


def test_faster_weekends_are_no_shift():
    assert find_shifts(*steps(*[(5, 200), (2, 100)] * 12, (5, 200), noise=0.05)) == []


def test_shift_is_seen_through_cache_misses():
    days, seconds = steps((60, 100), (20, 125), noise=0.05)
    seconds[np.random.default_rng(1).random(len(days)) < 0.3] *= 3
    (shift,) = find_shifts(days, seconds)
    assert shift.earliest <= 360 <= shift.latest


def test_cache_that_now_mostly_misses_is_a_slowdown():
    days, seconds = steps((60, 100), (24, 100), noise=0.05)
    seconds[np.random.default_rng(1).random(len(days)) < np.where(days < MONDAY + 60, 0.15, 0.75)] *= 3
    (shift,) = find_shifts(days, seconds)
    assert abs(shift.index - 360) <= 12
    assert shift.after > 2.5 * shift.before


def test_one_run_a_weekday_for_a_year_is_enough():
    days, seconds = steps((280, 100), (84, 150), noise=0.05, runs_a_day=1)
    weekday = (days - MONDAY) % 7 < 5
    assert [s.index for s in find_shifts(days[weekday], seconds[weekday])] == [200]


def test_gaps_and_tied_times_do_not_hide_a_shift():
    days, seconds = steps((20, 100), (20, 200))
    days[120:] += 50
    assert find_shifts(np.floor(days), seconds) == [Shift(120, 100, 200, 120, 120)]


def test_positions_count_the_missing_values():
    days, seconds = steps((40, 100), (20, 150))
    seconds[:30], days[50], seconds[60] = np.nan, np.nan, np.inf
    assert find_shifts(days, seconds) == [Shift(240, 100, 150, 240, 240)]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "series",
    [
        ([], []),
        ([1.0], [5]),
        ([1, 2, 3], [1, 500, None]),
        ([7.0] * 100, [10] * 50 + [99] * 50),
        (range(50), [np.nan] * 50),
        steps((50, 0)),
        steps((50, 100)),
    ],
)
def test_thin_or_flat_input_has_no_shifts(series):
    assert find_shifts(*series) == []
    assert find_shifts(*series, min_ratio=0, min_seconds=0) == []


@pytest.mark.filterwarnings("error")
def test_wild_series_give_ordered_shifts_with_their_true_medians():
    rng = np.random.default_rng(2)
    for _ in range(300):
        n = rng.integers(1, 400)
        days = np.sort(rng.uniform(0, rng.uniform(1, 200), n))
        levels = rng.choice([0, 1, 30, 100, 1e5], 8)[np.sort(rng.integers(0, 8, n))]
        seconds = np.round(levels * rng.lognormal(0, rng.choice([0, 0.1, 1]), n))
        found = find_shifts(days, seconds)
        parts = np.split(seconds, [s.index for s in found])
        for i, s in enumerate(found):
            assert 1 <= s.earliest <= s.index <= s.latest < n
            assert (s.before, s.after) == (np.median(parts[i]), np.median(parts[i + 1]))
            assert abs(s.after - s.before) >= max(10, 0.1 * s.before)


def test_noise_alone_is_rarely_flagged():
    rng = np.random.default_rng(3)
    batch = [simulate(rng, kind) for kind in KINDS * 125]
    assert sum(bool(find_shifts(s.days, s.seconds)) for s in batch) <= 2


def test_noisy_shifts_are_found_and_their_ranges_hold_the_first_slow_run():
    rng = np.random.default_rng(4)
    batch = [simulate(rng, kind, [(14, 1.4)]) for kind in KINDS * 25]
    found = [(s.shifts[0][0], shift) for s in batch for shift in find_shifts(s.days, s.seconds)[:1]]
    assert len(found) >= 0.95 * len(batch)
    assert np.mean([shift.earliest <= truth <= shift.latest for truth, shift in found]) >= 0.92


@pytest.mark.skipif(not IONIC.is_dir(), reason="the recorded API responses are not beside this checkout")
@pytest.mark.parametrize(("dispatched_only", "count"), [(False, 230), (True, 164)])
def test_ionic_build_got_faster_in_november_2023_and_never_much_slower(dispatched_only, count):
    runs = json.loads((IONIC / "runs.json").read_bytes())["workflow_runs"]
    left_out = {run["id"] for run in runs if dispatched_only and run["event"] != "workflow_dispatch"}
    spans = sorted(
        [datetime.fromisoformat(step[key]).timestamp() for key in ("started_at", "completed_at")]
        for job in json.loads((IONIC / "jobs.json").read_bytes())["jobs"]
        if job["run_id"] not in left_out
        for step in job["steps"]
        if step["name"].endswith("build-core-stencil-prerelease")
        and not step["name"].startswith("Post")
        and step["conclusion"] == "success"
    )
    assert len(spans) == count
    started, ended = np.array(spans).T
    found = find_shifts(started / 86400, ended - started)
    (faster,) = [s for s in found if s.after < s.before]
    assert date(2023, 11, 1) <= datetime.fromtimestamp(started[faster.index], UTC).date() <= date(2023, 11, 30)
    assert (faster.before, faster.after) == pytest.approx((114, 95), abs=3)
    assert all(s.after < 1.2 * s.before for s in found)
