"""Recall, false alarms, dating and speed of the shift detector on simulated series, beside ruptures and Apache Otava.

    python -m benchmarks.slowdowns [--seed N] [--scale 0.2] [--no-rivals]

Series cover twelve weeks at six runs a day unless a row says otherwise, and take the kinds of noise in turn. A shift's
size is log-uniform in 20-100% (and 20 s or more), its age log-uniform in 5-56 days: small, young shifts are commonest.

found    a shift in the right direction was reported within a week of the true one
dated    of those found, within two days
in range of those found, earliest..latest holds the true first run
exact    series whose shifts were all found, with nothing else reported
"""

import argparse
import time
import warnings
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from itertools import pairwise
from typing import Any

import numpy as np

from benchmarks.series import KINDS, Series, log_uniform, simulate
from ciquery.metrics.stats.daily import summarise
from ciquery.metrics.stats.drifts import Drift, drifts_in
from ciquery.metrics.stats.shifts import Shift, shifts_in

HELD_OUT_SEED = 1000  # the detector's constants were chosen on seeds below 10
PENALTIES = (4, 6, 7, 8, 9, 10, 12, 15)

Levels = Callable[[np.random.Generator], Sequence[tuple[float, float]]]


def stable(rng: np.random.Generator) -> list[tuple[float, float]]:
    return []


def slower(rng: np.random.Generator) -> list[tuple[float, float]]:
    return [(log_uniform(rng, 5, 56), _size(rng))]


def slightly_slower(rng: np.random.Generator) -> list[tuple[float, float]]:
    return [(log_uniform(rng, 5, 56), rng.uniform(1.1, 1.2))]


def corner(rng: np.random.Generator) -> list[tuple[float, float]]:
    return [(5, 1.2)]


def recovered(rng: np.random.Generator) -> list[tuple[float, float]]:
    ended = rng.uniform(7, 35)
    return [(ended + rng.uniform(7, 28), _size(rng)), (ended, 1)]


def several(rng: np.random.Generator) -> list[tuple[float, float]]:
    """Three shifts 10-21 days apart: up, up, and then up again or back down one level."""
    ages = np.cumsum(rng.uniform(10, 21, 3))[::-1]
    first = _size(rng)
    second = first * _size(rng)
    return list(zip(ages, (first, second, second * _size(rng) if rng.random() < 0.5 else first), strict=True))


def _size(rng: np.random.Generator) -> float:
    return 1 + log_uniform(rng, 0.2, 1)


def shifts_and_drifts(series: Series) -> tuple[list[Shift], list[Drift]]:
    """Without the small shifts that a drift explains."""
    if not (daily := summarise(series.days, series.seconds)):
        return [], []
    shifts = shifts_in(daily, 0.10, 10)
    drifts = drifts_in(daily, shifts, 0.10, 10)
    stairs = [one for one in shifts if any(line.first < one.index < line.last for line in drifts)]
    return [one for one in shifts if one not in stairs], drifts


def ours(series: Series) -> list[Shift]:
    return shifts_and_drifts(series)[0]


def growing(rate_a_month: float, span: int) -> Levels:
    return lambda rng: [(ago, (1 + rate_a_month) ** ((span - ago) / 30.44)) for ago in range(span - 1, 0, -1)]


def ruptures_rbf(series: Series, penalty: float, min_size: int) -> list[Shift]:
    import ruptures

    search = ruptures.KernelCPD(kernel="rbf", min_size=min_size).fit(np.log1p(series.seconds))
    return _large_enough(series, search.predict(pen=penalty)[:-1])


def otava(series: Series, max_pvalue: float) -> list[Shift]:
    from otava.analysis import compute_change_points

    seconds = series.seconds.tolist()  # given an array, 0.8.0 ignores its window and often raises
    with warnings.catch_warnings(action="ignore"):  # of lost precision, on constant stretches
        points, _ = compute_change_points(seconds, max_pvalue=max_pvalue, min_magnitude=0.10)
    return _large_enough(series, [point.index for point in points])


def _large_enough(series: Series, cuts: Sequence[int]) -> list[Shift]:
    """Hold a library's change points to our minimum effect, merging the smallest first as we do."""
    cuts = sorted(cuts)
    while cuts:
        medians = [float(np.median(part)) for part in np.split(series.seconds, cuts)]
        sizes = [abs(after - before) / max(0.10 * before, 10) for before, after in pairwise(medians)]
        if min(sizes) >= 1:
            return [Shift(cut, *pair, cut, cut) for cut, pair in zip(cuts, pairwise(medians), strict=True)]
        del cuts[int(np.argmin(sizes))]
    return []


def run(detect: Callable[[Series], list[Shift]], batch: list[Series]) -> tuple[list[list[Shift]], float]:
    """The detector's answers, and its CPU milliseconds a series."""
    detect(batch[0])  # imports are not part of the time
    began = time.process_time()
    answers = [detect(series) for series in batch]
    return answers, 1000 * (time.process_time() - began) / len(batch)


def score(batch: list[Series], answers: list[list[Shift]], *, ranges: bool = True) -> str:
    planted = sum(len(series.shifts) for series in batch)
    if not planted:
        return f"flagged {sum(map(bool, answers))} of {len(batch)}"
    errors, held, widths, exact = [], 0, [], 0
    for series, answer in zip(batch, answers, strict=True):
        unmatched, missed = list(answer), False
        for index, up in series.shifts:
            when = series.days[min(index, len(series.days) - 1)]
            off = {s: abs(series.days[s.index] - when) for s in unmatched if (s.after > s.before) == up}
            match = min(off, key=off.__getitem__, default=None)
            if match is None or off[match] > 7:
                missed = True
                continue
            unmatched.remove(match)
            errors.append(off[match])
            held += match.earliest <= index <= match.latest
            widths.append(match.latest - match.earliest + 1)
        exact += not (missed or unmatched)
    if not errors:
        return f"found 0 of {planted}"
    text = f"found {len(errors) / planted:6.1%} of {planted:<4}  dated {np.mean(np.array(errors) <= 2):6.1%}"
    text += f"  exact {exact / len(batch):6.1%}"
    return text + (f"  in range {held / len(errors):6.1%} (median {np.median(widths):.0f} runs)" if ranges else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=HELD_OUT_SEED)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of series")
    parser.add_argument("--no-rivals", action="store_true")
    args = parser.parse_args()

    def draw(name: str, levels: Levels, count: int, **options: Any) -> list[Series]:
        rng = np.random.default_rng([args.seed, zlib.crc32(name.encode())])
        rounds = max(1, round(count * args.scale / len(KINDS)))
        return [simulate(rng, kind, levels(rng), **options) for kind in KINDS * rounds]

    def row(name: str, levels: Levels, count: int, *, by_kind: bool = False, **options: Any) -> None:
        batch = draw(name, levels, count, **options)
        answers, ms = run(ours, batch)
        print(f"{name:<38}{score(batch, answers)}  {ms:.2f} ms", flush=True)
        for i, kind in enumerate(KINDS if by_kind else ()):
            print(f"  {kind:<36}{score(batch[i :: len(KINDS)], answers[i :: len(KINDS)])}")

    print(f"seed {args.seed}, numpy {np.__version__}")
    row("stable", stable, 16000, by_kind=True)
    row("stable, 1 run a day", stable, 5000, runs_a_day=1)
    row("stable, 1 run a day for a year", stable, 5000, runs_a_day=1, span=365)
    row("stable, 30 runs a day", stable, 5000, runs_a_day=30)
    row("stable, three weeks", stable, 5000, span=21)
    row("stable, 30% noise", stable, 5000, noise=0.3)
    row("stable, 7% between days", stable, 5000, day_noise=0.07)
    row("stable, days correlated by 0.5", stable, 5000, day_memory=0.5)
    row("slower", slower, 4000, by_kind=True)
    row("slower, 20% noise", slower, 1000, noise=0.2)
    row("slower, 30% noise", slower, 1000, noise=0.3)
    row("slower, 7% between days", slower, 1000, day_noise=0.07)
    row("slower, 1 run a day", slower, 1000, runs_a_day=1)
    row("slower, 30 runs a day", slower, 1000, runs_a_day=30)
    row("slower by only 10-20%", slightly_slower, 1000)
    row("20%, five days ago", corner, 2000, by_kind=True)
    row("20%, five days ago, 7% between days", corner, 1000, day_noise=0.07)
    row("slow, then recovered", recovered, 1000)
    row("three shifts", several, 1000)

    def drift_row(name: str, levels: Levels, count: int, **options: Any) -> None:
        answers = list(map(shifts_and_drifts, draw(name, levels, count, **options)))
        rates = [drifts[0].rate for _, drifts in answers if drifts]
        shifted = sum(bool(shifts) for shifts, _ in answers)
        rate = f", at a median of {np.median(rates):.1%} a month" if rates else ""
        print(f"{name:<38}of {len(answers)}, {shifted} shift and {len(rates)} drift{rate}", flush=True)

    drift_row("stable", stable, 16000)
    drift_row("stable, 1 run a day for a year", stable, 5000, runs_a_day=1, span=365)
    drift_row("stable, days correlated by 0.5", stable, 5000, day_memory=0.5)
    drift_row("slower", slower, 4000)
    drift_row("10% a month", growing(0.1, 84), 1000)
    drift_row("3% a month for a year", growing(0.03, 365), 1000, runs_a_day=1, span=365)
    drift_row("the same, 3 runs a week", growing(0.03, 365), 1000, runs_a_day=3 / 7, span=365)
    if not args.no_rivals:
        compare(draw("rivals, stable", stable, 2000), draw("rivals, slower", slower, 800))


def compare(quiet: list[Series], shifted: list[Series]) -> None:
    try:
        print(f"\nruptures {version('ruptures')}, apache-otava {version('apache-otava')}, on the same series")
    except PackageNotFoundError:
        print("\nInstall ruptures and apache-otava to compare with them.")
        return
    detectors: dict[str, Callable[[Series], list[Shift]]] = {"ciquery": ours}
    for min_size in (2, 24):  # its default, and four days of runs, which helps it past bad days
        for penalty in PENALTIES:
            name = f"ruptures pen={penalty} min_size={min_size}"
            detectors[name] = partial(ruptures_rbf, penalty=penalty, min_size=min_size)
    for max_pvalue in (1e-3, 1e-5):  # its default, and a stricter one
        detectors[f"otava p={max_pvalue:g}"] = partial(otava, max_pvalue=max_pvalue)
    for name, detect in detectors.items():
        (alarms, quiet_ms), (answers, shifted_ms) = run(detect, quiet), run(detect, shifted)
        print(
            f"{name:<30}{score(quiet, alarms):<21}{score(shifted, answers, ranges=False)}"
            f"  {quiet_ms:.2f} ms stable, {shifted_ms:.2f} ms slower",
            flush=True,
        )


if __name__ == "__main__":
    main()
