"""`/azp run` comments, with which maintainers start Azure pipelines on a GitHub pull request."""

import re

from ciquery.core.times import parse_ms
from ciquery.model.rows import Json
from ciquery.providers.github.rows import locate
from ciquery.providers.values import expecting, identifier, text

COMMAND = re.compile(r"/(?:azp|AzurePipelines) +run(?:[ \t]+(.*))?$", re.IGNORECASE)


def requested_pipelines(line: str) -> list[str] | None:
    """The pipelines that a command names: an empty list if it starts all, and None if the line is no command."""
    match = COMMAND.match(line.strip())
    if not match:
        return None
    return list(dict.fromkeys(filter(None, (name.strip(" \t\"'") for name in (match[1] or "").split(",")))))


def request_entries(comments: list[Json], default_server: str = "github.com") -> dict[str, Json]:
    """Turns the comments that are commands into entries for the cache, by server and comment id."""
    entries = {}
    with expecting("A GitHub comment"):
        for comment in comments:
            names = requested_pipelines((text(comment.get("body")) or "").strip().partition("\n")[0])
            link = text(comment.get("html_url") or comment.get("issue_url")) or ""
            number = re.search(r"/(?:pull|issues)/(\d{1,12})", link)
            if names is not None and number:
                server, source = locate(comment, default_server)
                updated = comment.get("updated_at")
                entry: Json = {"source": source, "pr_number": int(number[1]), "pipelines": names, "url": link}
                entry |= {"requested_at": parse_ms(comment["created_at"]), "seen_at": parse_ms(updated)}
                entries[f"{server}:{identifier(comment['id'])}"] = entry
    return entries
