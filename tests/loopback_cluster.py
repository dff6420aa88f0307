"""A real Dask scheduler and worker processes, on 127.0.0.1 only."""

import json
import os
import subprocess
from contextlib import ExitStack, contextmanager

from whole_runs import started, until

_LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


class Cluster:
    def __init__(self, folder, processes, protocol, env):
        self._folder, self._processes, self._protocol = folder, processes, protocol
        # No key reaches these processes.
        self._env = {"PATH": os.environ["PATH"], "HOME": str(folder)} | env
        path = folder / "scheduler.json"
        self.scheduler = self._start("scheduler", "--port", 0, "--scheduler-file", path)
        until(lambda: path.exists() and path.read_text().rstrip().endswith("}"))
        self.address = json.loads(path.read_text())["address"]

    def add_worker(self, name, *more):
        """With one core, and no nanny to bring it back."""
        arguments = (
            self.address,
            "--name",
            name,
            "--nthreads",
            1,
            "--no-nanny",
            "--death-timeout",
            90,
            *more,
        )
        return self._start("worker", *arguments, log=name)

    def wait_for(self, *names):
        for name in names:
            until(lambda name=name: "Registered to" in (self._folder / f"{name}.log").read_text())

    def _start(self, kind, *arguments, log="scheduler"):
        with (self._folder / f"{log}.log").open("w") as file:
            command = ("dask", kind, *_LOOPBACK, "--protocol", self._protocol, *arguments)
            options = {"env": self._env, "cwd": self._folder, "stdout": subprocess.DEVNULL, "stderr": file}
            return self._processes.enter_context(started(*command, **options))


@contextmanager
def loopback_cluster(folder, protocol="tcp", env=None):
    with ExitStack() as processes:
        yield Cluster(folder, processes, protocol, {"DASK_TEMPORARY_DIRECTORY": str(folder)} | (env or {}))
