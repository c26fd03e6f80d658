"""The error and the warning that ciquery means a user to read."""


class CiqueryError(Exception):
    """A problem that the message explains in full, so no traceback is needed."""


class UsageError(CiqueryError, ValueError):
    """An argument that cannot be right, such as a date that is no date."""


class CiqueryWarning(UserWarning):
    """A query that ran, but probably not on what was meant."""


def reason(error: BaseException) -> str:
    """The cause alone, for a message that names the file itself."""
    return f"{error.strerror}." if isinstance(error, OSError) and error.strerror else str(error)
