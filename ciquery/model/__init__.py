"""The typed rows that providers produce and the cache stores."""
