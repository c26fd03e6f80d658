"""The release verdict: whether a commit can ship, and what blocks it."""
