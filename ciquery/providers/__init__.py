"""The only code that knows a provider's words. It turns them into the rows of `ciquery.model`."""
