"""Simulated step durations, with the kinds of noise that real ones have and shifts whose dates are known."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

KINDS = ("plain", "heavy tails", "two modes", "busy hours", "bad days", "short step", "weekends", "all at once")


@dataclass(frozen=True)
class Series:
    kind: str
    days: NDArray[np.float64]
    seconds: NDArray[np.float64]
    shifts: list[tuple[int, bool]]  # the first run at each new level, and whether that level is slower


def simulate(
    rng: np.random.Generator,
    kind: str,
    levels: Sequence[tuple[float, float]] = (),
    *,
    runs_a_day: float = 6,
    span: int = 84,
    noise: float = 0.10,
    day_noise: float | None = None,
    day_memory: float = 0.0,
) -> Series:
    """One series. Each of `levels` is (days ago, ratio to the first level); none makes a stable series.

    Every kind has log-normal noise between runs, noise between days (uniform in 0-7% unless given, correlated with the
    day before by `day_memory`) and whole-second rounding.
    """

    def has(trait: str) -> bool:
        return kind in (trait, "all at once")

    start = 20_000 + rng.integers(7) + rng.random()
    end = start + span
    zone = rng.uniform(-8, 8) / 24  # a team's days and weekends are not UTC's
    days = np.sort(rng.uniform(start, end, rng.poisson(runs_a_day * span * (1.3 if has("weekends") else 1))))
    if has("weekends"):  # a fifth of a weekday's runs; the factor above keeps the weekly total
        days = days[~_weekend(days + zone) | (rng.random(len(days)) < 0.2)]
    n, local = len(days), days + zone

    between_days = rng.normal(size=span + 3)
    for i in range(1, len(between_days)):
        between_days[i] = day_memory * between_days[i - 1] + np.sqrt(1 - day_memory**2) * between_days[i]
    between_days *= rng.uniform(0, 0.07) if day_noise is None else day_noise
    logs = between_days[(local - np.floor(start) + 1).astype(int)]

    if has("heavy tails"):  # Student's t with the normal's quartiles, and one run in 30 stalls
        logs += noise * 0.88 * rng.standard_t(3, n) + (rng.random(n) < 1 / 30) * rng.uniform(np.log(1.5), np.log(6), n)
    else:
        logs += noise * rng.normal(size=n)
    if has("two modes"):  # 10-90% of runs miss the cache and take 1.5-4 times as long
        logs += (rng.random(n) < rng.uniform(0.1, 0.9)) * np.log(rng.uniform(1.5, 4))
    if has("busy hours"):  # 10-30% slower from nine to five
        logs += (abs(local % 1 * 24 - 13) < 4) * np.log(rng.uniform(1.1, 1.3))
    if has("bad days"):  # one to three spells of 24 or 48 hours, a quarter of them good
        for begin in rng.uniform(start - 1, end, rng.integers(1, 4)):
            ratio = rng.uniform(1.3, 2.5) if rng.random() < 0.75 else rng.uniform(0.7, 0.85)
            logs += ((days >= begin) & (days < begin + rng.integers(1, 3))) * np.log(ratio)
    if has("weekends"):
        logs += _weekend(local) * np.log(rng.uniform(0.8, 0.95))

    base = log_uniform(rng, 0.5, 20) if kind == "short step" else log_uniform(rng, 100, 3000)
    level, shifts, previous = np.full(n, base), [], 1.0
    for ago, ratio in levels:
        first = int(np.searchsorted(days, end - ago))
        level[first:] = base + (ratio - 1) * max(base, 100)  # so that 20% is 20 s or more, for a short step too
        shifts.append((first, ratio > previous))
        previous = ratio
    return Series(kind, days, np.round(level * np.exp(logs)), shifts)


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _weekend(days: NDArray[np.float64]) -> NDArray[np.bool_]:
    return (days + 3) % 7 >= 5  # the epoch was a Thursday
