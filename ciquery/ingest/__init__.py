"""`ciquery sync` and `ciquery import`: from providers and files into the cache."""
