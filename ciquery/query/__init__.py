"""SQL over the cache, with today's config applied. Nothing here writes, or touches the network."""

from ciquery.query.reader import Reader
from ciquery.query.selection import Filters, Query
from ciquery.query.views import Exact, literal

__all__ = ["Exact", "Filters", "Query", "Reader", "literal"]
