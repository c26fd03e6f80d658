"""Every number is defined here, once: one file per question. Each function takes a `Query` and returns a DataFrame."""
