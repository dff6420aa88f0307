"""Running cells and commands from a process that was started as another host or installation would start it."""

import json
import os
import subprocess
import sys
from dataclasses import asdict

import pytest
from conformance_cells import small_profile

from circle_kernel.errors import CircleKernelError
from circle_kernel.jobs.execute import run_cells
from circle_kernel.kernel.client.setup import Confinement, Setup, choose_setup, why_unavailable


def needs(isolation, backend="rlimit"):
    if cause := why_unavailable(backend, isolation):
        pytest.skip(f"{backend} with isolation by {isolation} does not work here: {cause}")


def after(shell, *command, **variables):
    """Run the command from a shell that has run `shell` first."""
    return subprocess.run(
        ["bash", "-ec", f'{shell}\nexec "$@"', "bash", *map(str, command)],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=200,
    )


def trials(*requests, shell="", python=(sys.executable,), **variables):
    """Each request has `cells`, and may name an `isolation` and a `backend`.

    Each answer has the `verdict` and the `outputs`, or the harness's `error`.
    """
    tests = os.path.dirname(os.path.dirname(__file__))
    done = after(shell, *python, __file__, json.dumps(requests), PYTHONPATH=tests, **variables)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def run_trial(cells, isolation="auto", backend="auto", checked=True):
    try:
        profile = small_profile("memory=384MiB", "disk=32MiB", "processes=32")
        chosen = choose_setup(profile, Confinement(backend, isolation)) if checked else None
        trial = run_cells(cells, chosen or Setup(profile, backend, "namespaces"))
    except CircleKernelError as error:
        return {"error": str(error)}
    return asdict(trial.labels) | {"outputs": [cell.output.strip() for cell in trial.measurement.cells]}


if __name__ == "__main__":
    print(json.dumps([run_trial(**request) for request in json.loads(sys.argv[1])]))
