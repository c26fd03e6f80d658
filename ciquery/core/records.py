"""Frames as values that JSON can hold."""

import math
from datetime import date
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from ciquery.core.text import is_missing


def plain(value: Any) -> Any:
    """The value in JSON's own types. A missing or infinite value becomes None."""
    if isinstance(value, list | tuple | np.ndarray):
        return [plain(item) for item in value]
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, np.generic):
        value = value.item()
    elif isinstance(value, Decimal):
        value = float(value)
    if is_missing(value) or value in (math.inf, -math.inf):
        return None
    if isinstance(value, date):
        return value.isoformat()
    return value if isinstance(value, str | int | float) else str(value)


def records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    columns = (plain(values.tolist()) for _, values in frame.items())
    return [dict(zip(frame.columns, row, strict=True)) for row in zip(*columns, strict=True)]
