"""The parquet cache: the only code that writes under the data folder."""

from ciquery.cache.layout import Cache
from ciquery.cache.repair import repair
from ciquery.cache.writer import Writer, writing

__all__ = ["Cache", "Writer", "repair", "writing"]
