"""How much of what fails is the infrastructure, and how much is the code?"""

import pandas as pd

from ciquery.core.config import Config
from ciquery.metrics.causes import category_of, failures, has_known_cause, logs_read
from ciquery.metrics.common import frame_of
from ciquery.metrics.machines import bad_pairs
from ciquery.metrics.periods import check_frequency, with_periods
from ciquery.model.rows import Json
from ciquery.query import Query

ORIGINS = ("infrastructure", "code", "unknown")


def origin_of(failure: Json, config: Config) -> str:
    """Which of ORIGINS is to blame for a failure.

    A step's name alone does not blame the code: a test step also fails when the network does. A timeout can be the
    fault of either.
    """
    category = category_of(failure, config)
    if category == "infrastructure":
        return category
    return "code" if category in ("build", "test") and has_known_cause(failure) else "unknown"


def failure_split(query: Query, freq: str | None) -> pd.DataFrame:
    check_frequency(freq)
    groups: dict[tuple[str, str, object], dict[str, list[Json]]] = {}
    on_bad_machines = bad_pairs(query)["bad_pairs"]
    for failure in failures(query, freq) if freq else query.shared(failures):
        origins = groups.setdefault((failure["project"], failure["lane"], failure["period"]), {})
        is_the_machine = [failure[key] for key in ("project", "pipeline", "stable_job", "runner")] in on_bad_machines
        origins.setdefault("infrastructure" if is_the_machine else origin_of(failure, query.config), []).append(failure)
    is_estimate = {row["project"]: row["estimate"] for row in query.shared(logs_read)}
    rows = []
    for (project, lane, period), origins in groups.items():
        hours = {name: sum(row["duration_s"] or 0 for row in of_origin) / 3600 for name, of_origin in origins.items()}
        count = sum(map(len, origins.values()))
        total_h = sum(hours.values())
        for origin in ORIGINS:
            of_origin = origins.get(origin, [])
            rows.append(
                {
                    "project": project,
                    "lane": lane,
                    "origin": origin,
                    "period": period,
                    "failures": len(of_origin),
                    "share": len(of_origin) / count,
                    "wasted_h": hours.get(origin, 0),
                    "wasted_share": hours.get(origin, 0) / total_h if total_h else None,
                    "estimate": is_estimate.get(project, False),
                    "url": of_origin[-1]["url"] if of_origin else None,
                }
            )
    columns = "project lane origin period failures share wasted_h wasted_share estimate url"
    kinds = {"datetime64[us]": "period", "int64": "failures", "float64": "share wasted_h wasted_share"}
    frame = frame_of(rows, columns, bool="estimate", **kinds).sort_values(["project", "lane", "period"], kind="stable")
    return with_periods(query, frame.reset_index(drop=True), freq)
