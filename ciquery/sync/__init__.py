"""`ciquery sync`: decides what to ask the providers for, and in which order."""

from ciquery.sync.session import SyncResult, sync

__all__ = ["SyncResult", "sync"]
