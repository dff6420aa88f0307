"""Limits and isolation, on the standard library alone."""
