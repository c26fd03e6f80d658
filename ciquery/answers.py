"""The computed sentence with which each notebook opens."""

from ciquery.lab.answers import can_ship, got_slower, lasting, one_run, slowest, time_spent, verdicts, what_fails

__all__ = ["can_ship", "got_slower", "lasting", "one_run", "slowest", "time_spent", "verdicts", "what_fails"]
