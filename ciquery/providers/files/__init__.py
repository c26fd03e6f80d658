"""Saved files and pasted pages."""
