"""Choosing the confinement that a test runs under.

CIRCLE_TEST_BACKENDS (comma-separated) selects back ends, and makes it a failure if one does not work.
CIRCLE_TEST_FULL=1 runs every combination of cell, back end, isolation and user.
"""

import os
import time

import pytest
from conformance_cells import SLOWDOWN, slowed, small_profile

from circle_kernel.jobs.execute import run_cells
from circle_kernel.kernel.client import setup

FULL = os.environ.get("CIRCLE_TEST_FULL", "") not in ("", "0")
_DEMANDED = tuple(filter(None, os.environ.get("CIRCLE_TEST_BACKENDS", "").replace(" ", "").split(",")))
BACKENDS = _DEMANDED or setup.BACKENDS
ISOLATIONS = setup.ISOLATIONS


def require(backend, isolation, why_unavailable=setup.why_unavailable):
    if cause := why_unavailable(backend, "none"):
        (pytest.fail if backend in _DEMANDED else pytest.skip)(
            f"the {backend} back end does not work here: {cause}"
        )
    if cause := why_unavailable(backend, isolation):
        pytest.skip(f"isolation by {isolation} does not work here: {cause}")


def confined(*settings, backend=None, isolation=None, profile=None):
    """A setup with the small profile. A layer that is not named is the first that works."""
    backend = backend or _first(BACKENDS, lambda name: setup.why_unavailable(name, "none"))
    isolation = isolation or _first(ISOLATIONS, lambda name: setup.why_unavailable(backend, name))
    require(backend, isolation)
    return setup.Setup(profile or small_profile(*settings), backend, isolation)


def run(chosen, *cells):
    return run_cells([slowed(cell) for cell in cells], chosen)


def printed(chosen, *cells):
    """The last cell's output. No cell may fail."""
    ran = run(chosen, *cells).measurement.cells
    assert [cell.output for cell in ran if cell.end != "ok"] == []
    return ran[-1].output.strip()


def eventually(condition, seconds=20):
    """The condition's value, as soon as it is true or once the time is up."""
    deadline = time.monotonic() + seconds * SLOWDOWN
    while not (value := condition()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return value


def _first(names, why_not):
    return next((name for name in names if not why_not(name)), names[-1])
