"""Trials on this host, a thread each."""

import resource
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from circle_kernel.errors import Cancelled
from circle_kernel.kernel.setup import Confinement, Setup, choose_setup
from circle_kernel.records import Profile, Trial
from circle_kernel.trial import Events, Job, Services, run_job
from circle_kernel.trial.admission import budget
from circle_kernel.units import format_size

_TIDY_S = 10  # after an interrupt; the wardens tidy up without us if this runs out


class LocalEngine:
    def __init__(self, jobs: int | None, requests: int, say: Callable[[str], None]) -> None:
        self._services = Services(jobs, requests)
        self._jobs, self._say = jobs, say

    def choose_setup(self, profile: Profile, confinement: Confinement) -> Setup:
        setup = choose_setup(profile, confinement)
        fitting = self._services.admission.kernels_at_once(setup)
        if not fitting:
            self._say(
                f"Warning: a trial under {profile.name} can hold {format_size(budget(setup).memory_bytes)} of memory, "
                "or more disk than is free. Trials will run one at a time, and one that outgrows this host is an error."
            )
        elif self._jobs and fitting < self._jobs:
            self._say(f"This host has room for {fitting} of these kernels at once, so --jobs is {fitting}.")
        return setup

    def check(self, job: Job) -> None:
        self._services.guardrails(job)
        self._services.judge(job)
        if job.live:
            self._services.model(job)

    def run(self, jobs: Iterable[Job], events: Events, finished: Callable[[Trial], None]) -> None:
        services, pending, drawing = self._services, iter(jobs), threading.Lock()
        failures: list[BaseException] = []
        if (first := next(pending, None)) is None:
            return
        if first.live:
            services.model(first).prepare()

        def work(job: Job | None) -> None:
            try:
                while not services.stop.is_set():
                    with drawing:
                        job = job or next(pending, None)
                    if job is None:
                        return
                    finished(run_job(job, services, events))
                    job = None
            except Cancelled:
                pass
            except BaseException as error:
                failures.append(error)
                services.stop.set()

        _allow_open_files()
        asks = first.live is not None or first.judge != "offline"
        count = services.admission.capacity.kernels + (services.requests if asks else 0)
        threads = [
            threading.Thread(target=work, args=(None if n else first,), daemon=True) for n in range(count)
        ]
        try:
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
        except BaseException:
            services.cancel()
            deadline = time.monotonic() + _TIDY_S
            for thread in filter(threading.Thread.is_alive, threads):
                thread.join(max(0, deadline - time.monotonic()))
            raise
        if failures:
            raise failures[0]

    def close(self) -> None:
        self._services.close()


def _allow_open_files() -> None:
    """Each live kernel takes about a dozen descriptors, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65536)), hard))
