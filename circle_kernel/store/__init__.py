"""Runs on disk: a folder with one versioned SQLite file."""

from circle_kernel.store.run import Run
from circle_kernel.store.schema import FORMAT_VERSION

__all__ = ["FORMAT_VERSION", "Run"]
