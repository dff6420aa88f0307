"""Benchmarks by name, and the files that users bring in their place."""

from circle_kernel.errors import InputError
from circle_kernel.suites.base import Suite

__all__ = ["Suite", "load_suite"]

_SUITES = {suite.name: suite for suite in (Suite,)}


def load_suite(name: str) -> Suite:
    if name.lower() not in _SUITES:
        raise InputError(f"No suite {name!r}: give one of {', '.join(_SUITES)}.")
    return _SUITES[name.lower()]()
