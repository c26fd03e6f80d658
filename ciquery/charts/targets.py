"""How each figure stands against its target."""

import pandas as pd
from matplotlib.axes import Axes

from ciquery.charts import style


def targets(found: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """From `targets()`. Each trend is drawn as a share of its target, so that all share one line."""
    shown = style.first(found[found["target"] > 0], len(style.SERIES))
    ax = style.canvas(ax, shown, "Figures as a share of their targets", "below the line: met")
    if shown.empty:
        return ax
    colors = dict(zip(style.joined(shown[["project", "name"]], 60), style.SERIES, strict=False))
    for row, color in zip(shown.itertuples(), colors.values(), strict=False):
        ax.plot(pd.Series(row.trend, dtype=float) / row.target, marker="o", markersize=3, color=color)
    periods = shown["periods"].iloc[0]
    ax.set_xticks(range(len(periods)), [style.label(period, 30) for period in periods], **style.text_style(8))
    ax.set_ylim(bottom=0)
    ax.yaxis.set_major_formatter(lambda share, _: f"{share:.0%}")
    style.legend(ax, colors, columns=2)
    return style.mark_target(ax, 1)
