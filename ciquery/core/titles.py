"""What a commit's message says of its change, without the people that it names."""

import re

_MERGE = re.compile(r"Merge pull request #(\d{1,9}) from \S+")
_OTHER_MERGE = re.compile(r"^(Merge (?:remote-tracking )?branch) .*")
_NUMBER = re.compile(r"\(#(\d{1,9})\)$|^Merged PR (\d{1,9}):")
MAX_TITLE_CHARS = 300


def commit_title(message: str | None) -> str | None:
    """The title in a commit's message.

    A merge commit names a person's fork, and has the pull request's title below that. It gets the title that a squashed
    commit would have.
    """
    first, *rest = [line.strip() for line in (message or "").splitlines() if line.strip()] or [""]
    if merge := _MERGE.match(first):
        return f"{(rest[0] if rest else 'Pull request')[:MAX_TITLE_CHARS]} (#{merge[1]})"
    return _OTHER_MERGE.sub(r"\1", first)[:MAX_TITLE_CHARS] or None


def pull_request_number(title: str | None) -> int | None:
    found = _NUMBER.search(title or "")
    return int(found[1] or found[2]) if found else None
