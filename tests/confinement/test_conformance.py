"""Every back end, isolation and user gives each cell of the table the same verdict."""

import os
from contextlib import ExitStack
from functools import cache, partial

import pytest
from confined import BACKENDS, FULL, ISOLATIONS, require
from conformance_cells import BY_NAME, CASES
from other_harness import ORDINARY_UID, child_cgroups, other_harness

from circle_kernel.jobs.execute import run_cells
from circle_kernel.kernel.client.setup import Setup, why_unavailable

# Without CIRCLE_TEST_FULL, these stand for the table under Landlock and as the other user.
SUBSET = (
    "cpu_time_of_a_daemon",
    "memory_of_children",
    "fills_and_tidies_up",
    "deep_folders",
    "locked_folder",
    "catches_refused_process",
    "ordinary_programs",
)


def combinations(every_cell_under):
    return [
        pytest.param(backend, isolation, case, id=f"{backend}-{isolation}-{case.name}")
        for backend in BACKENDS
        for isolation in ISOLATIONS
        for case in (CASES if FULL or isolation == every_cell_under else map(BY_NAME.get, SUBSET))
        if case.landlock or isolation != "landlock"
        if FULL or every_cell_under or isolation == "namespaces"
    ]


def check(case, trial):
    labels, cells = trial.labels, trial.measurement.cells if trial.measurement else ()
    story = "\n".join([labels.evidence, *(cell.output[-600:] for cell in cells)])
    assert (labels.verdict, labels.resource) == (case.verdict, case.resource), story
    assert not case.shows or case.shows in cells[-1].output, story


@pytest.fixture(scope="module")
def ordinary_user():
    """For each back end, a harness without privileges, in cgroups that are delegated to it."""
    if os.geteuid():
        pytest.skip("changing the user needs root; the other tests already run as an ordinary user")
    with ExitStack() as stack:

        @cache
        def harness(backend):
            cgroups = stack.enter_context(child_cgroups(backend))
            started = stack.enter_context(other_harness(ORDINARY_UID, cgroups))
            assert started.call(os.getresuid) == (ORDINARY_UID,) * 3
            return started

        yield harness


@pytest.mark.parametrize(("backend", "isolation", "case"), combinations("namespaces"))
def test_as_this_user(backend, isolation, case):
    require(backend, isolation)
    check(case, run_cells(case.cells, Setup(case.profile, backend, isolation), case.demand))


@pytest.mark.slow
@pytest.mark.parametrize(("backend", "isolation", "case"), combinations(None))
def test_as_an_ordinary_user(ordinary_user, backend, isolation, case):
    require(backend, isolation)
    harness = ordinary_user(backend)
    require(backend, isolation, partial(harness.call, why_unavailable))
    check(case, harness.call(run_cells, case.cells, Setup(case.profile, backend, isolation), case.demand))
