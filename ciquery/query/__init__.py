"""SQL over the cache, with today's config applied. Nothing here touches the network."""

from ciquery.query.filters import Filters
from ciquery.query.selection import Query

__all__ = ["Filters", "Query"]
