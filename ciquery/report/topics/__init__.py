"""One file per topic, with its results, its findings and its section. This is their order in the report."""

from ciquery.report.topics import (
    causes,
    coverage,
    failures,
    flakes,
    hours,
    queues,
    rates,
    slowdowns,
    timeouts,
    verdicts,
)

TOPICS = (
    coverage.Coverage,
    verdicts.Verdicts,
    failures.Failures,
    rates.Rates,
    slowdowns.Slowdowns,
    flakes.Flakes,
    causes.Causes,
    hours.Hours,
    queues.Queues,
    timeouts.Timeouts,
)
