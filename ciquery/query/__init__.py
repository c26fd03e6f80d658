"""SQL over the cache, with today's config applied. Nothing here touches the network."""

from ciquery.query.selection import Filters, Query

__all__ = ["Filters", "Query"]
