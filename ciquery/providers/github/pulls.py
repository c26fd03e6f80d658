"""Pull requests. A run names its own only while that is open, and never if it comes from a fork."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from ciquery.core.times import DAY, parse_ms
from ciquery.model.rows import Json
from ciquery.providers.github.listing import PER_PAGE, Listing
from ciquery.providers.github.tasks import UNAVAILABLE
from ciquery.providers.tasks import Backlog, Batch, Need, Task
from ciquery.providers.values import count, expecting, identifier, text

REFUSAL_LASTS = 3 * DAY
"""After a refusal, the list of pull requests is not asked for again for this long."""


def pull_entries(pulls: list[Json]) -> dict[str, Json]:
    """Turns pull requests into entries for the cache, by repository id and number."""
    entries = {}
    with expecting("A GitHub pull request"):
        for pull in pulls:
            head, base = pull["head"], pull["base"]
            entry: Json = {
                "source_id": identifier(base["repo"]["id"]),
                "number": count(pull["number"]),
                "base": text(base["ref"]),
                "head_sha": text(head.get("sha")),
                "head_branch": text(head.get("ref")),
                "head_repo_id": text((head.get("repo") or {}).get("id")),
                "seen_at": parse_ms(pull["updated_at"]),
                "opened_at": parse_ms(pull["created_at"]),
                "closed_at": parse_ms(pull.get("closed_at")),
            }
            entries[f"{entry['source_id']}:{entry['number']}"] = entry
    return entries


@dataclass
class Pulls(Task):
    """One page of a pass through the pull requests, the last updated first.

    Pull requests only shift to later pages, so a pass that is resumed may repeat some but never skips any. In the
    ledger's memo, `pass` holds the fields of the next task, and `from` and `until` the span that passes have covered.
    """

    need = Need.EXTRAS
    page: int
    back_to: int
    """The pass ends at a pull request that was last updated before this time."""
    began_at: int

    @classmethod
    def due(cls, remote: Listing, backlog: Backlog) -> Iterable[Self]:
        memo = remote.ledger.memo.get("pulls", {})
        if memo.get("pass"):
            return [cls(remote, *memo["pass"])]
        if remote.now - memo.get("refused_at", 0) < REFUSAL_LASTS or memo.get("until") == remote.now:
            return []
        oldest = backlog.oldest_run_without_pull_request(outside=(memo.get("from", 0), memo.get("until", 0)))
        return [cls(remote, page=1, back_to=oldest - DAY, began_at=remote.now)] if oldest else []

    def fetch(self) -> Batch:
        remote = self.remote
        params = {"state": "all", "sort": "updated", "direction": "desc", "per_page": PER_PAGE, "page": self.page}
        reply = remote.client.get(f"{remote.root}/pulls", params, allow=UNAVAILABLE)
        if reply.body is None:
            return Batch(memo={"pulls": {"refused_at": remote.now, "pass": None}})
        entries = pull_entries(reply.body)
        memo: Json = {"pass": [self.page + 1, self.back_to, self.began_at]}
        oldest_update = min((entry["seen_at"] or 0 for entry in entries.values()), default=0)
        if not reply.next_url or oldest_update < self.back_to:
            start = min(self.back_to + DAY, remote.ledger.memo.get("pulls", {}).get("from", remote.now))
            memo = {"pass": None, "from": start, "until": self.began_at}
        return Batch(meta={"pull_requests": entries}, memo={"pulls": memo})
