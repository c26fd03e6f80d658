"""What got slower, and with which commit?

series.py reads the durations, and changes.py finds what changed in them. causes.py joins the changes that happened
together, moves.py tells moved work from lost time, and dating.py names the commit. rows.py writes the frame.
"""

from ciquery.metrics.slowdowns.rows import by_cause, first_detectable, series_filters, slowdowns
from ciquery.metrics.slowdowns.series import MIN_DAYS, timings

__all__ = ["MIN_DAYS", "by_cause", "first_detectable", "series_filters", "slowdowns", "timings"]
