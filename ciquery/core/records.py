"""Frames as values that JSON can hold."""

import math
from datetime import date
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from ciquery.core.text import is_missing


def plain(value: Any) -> Any:
    """A value that JSON can hold."""
    if isinstance(value, list | tuple | np.ndarray):
        return [plain(item) for item in value]
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if is_missing(value):
        return None
    if isinstance(value, np.generic):
        return plain(value.item())
    if isinstance(value, Decimal):
        return float(value)
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, str | int) else str(value)


def records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    return [dict(zip(frame.columns, plain(row), strict=True)) for row in frame.itertuples(index=False, name=None)]
