"""CI analytics for release managers. Start with `ciquery.open()`."""

from typing import TYPE_CHECKING, Any, Literal

from ciquery.core.errors import CiqueryError, CiqueryWarning

if TYPE_CHECKING:
    from pathlib import Path

    from ciquery.history import History

__version__ = "0.1.0"
__all__ = ["CiqueryError", "CiqueryWarning", "History", "open"]


def open(
    data_dir: "str | Path | None" = None, config: "str | Path | None" = None, *, sample: bool | Literal["auto"] = False
) -> "History":
    """Open a cache: `data_dir`, or else the one that the config names.

    `sample=True` opens the simulated history instead; `"auto"` does so only while nothing was synced or imported.
    """
    from ciquery.history import open_history  # Importing pandas takes a second, which `--help` should not pay.

    return open_history(data_dir, config, sample)


def __getattr__(name: str) -> Any:
    if name == "History":
        from ciquery.history import History

        return History
    raise AttributeError(f"module 'ciquery' has no attribute {name!r}")
