"""The engine that plays trials, a thread each."""

import threading
from collections.abc import Callable, Iterable
from typing import NamedTuple

from circle_kernel.admission import budget
from circle_kernel.errors import Cancelled, CostCapReached
from circle_kernel.kernel.client.sandbox import kernel_packages
from circle_kernel.kernel.client.setup import Confinement, Setup, choose_setup
from circle_kernel.records import Profile, Trial
from circle_kernel.trial import Events, Job, Services, run_job
from circle_kernel.units import format_size

_POLL_S = 0.2  # a signal can go to any thread, and the main one acts on it only when it wakes
_PACED_POLL_S = 0.02  # a trial that begins a request wakes nobody
_TIDY_S = 10  # after an interrupt; the wardens tidy up without us if this runs out


class QueuedJob(NamedTuple):
    """A job, with where its run wants to hear of it."""

    job: Job
    events: Events
    finished: Callable[[Trial], None]


class Engine:
    """Its kernels are on this host. A subclass puts them elsewhere."""

    def __init__(self, jobs: int | None, requests: int, say: Callable[[str], None]) -> None:
        self._services = Services(jobs, requests)
        self._jobs, self._say = jobs, say

    def choose_setup(self, profile: Profile, confinement: Confinement) -> Setup:
        """Prove the confinement where the trials will run."""
        setup = choose_setup(profile, confinement)
        fitting = self._services.admission.kernels_at_once(setup)
        if not fitting:
            self._say(
                f"Warning: a trial under {profile.name} can hold {format_size(budget(setup).memory_bytes)} of memory, "
                "and needs more memory, disk or cores than are free. "
                "Trials will run one at a time, and one that outgrows this host is an error."
            )
        elif self._jobs and fitting < self._jobs:
            self._say(f"This host has room for {fitting} of these kernels at once, so --jobs is {fitting}.")
        return setup

    def packages(self, profile: Profile) -> list[dict[str, str]]:
        """What kernels can import under this profile, in each place where they run."""
        return [kernel_packages(profile)]

    def check(self, job: Job) -> None:
        """Raise now for what would fail every such job: a missing key, an unknown model or guardrail."""
        self._services.guardrails(job)
        self._services.judge(job)
        if job.live and not job.live.agent:
            self._services.model(job)

    def run(self, jobs: Iterable[Job], events: Events, finished: Callable[[Trial], None]) -> None:
        """Call `finished` once for each job, from any thread. Jobs are drawn only as there is room."""
        self.share(QueuedJob(job, events, finished) for job in jobs)

    def share(self, work: Iterable[QueuedJob], time_is_up: Callable[[], bool] | None = None) -> None:
        """`run` for the jobs of several runs. Once time is up none begins, and all that have begun are finished."""
        services, changed = self._services, threading.Condition()
        running: set[int] = set()
        failures: list[BaseException] = []
        prepared: set[Events] = set()

        def play(number: int, job: Job, events: Events, finished: Callable[[Trial], None]) -> None:
            try:
                finished(self._play(job, events))
            except Cancelled:
                pass
            except BaseException as error:
                if events.stops_alone(error):
                    return
                failures.append(error)
                if not isinstance(error, CostCapReached):
                    services.stop.set()
            finally:
                with changed:
                    running.discard(number)
                    changed.notify()

        def has_room(job: Job, begun: int) -> bool:
            kernels = self._kernels(job)
            asking = services.requests if job.live or job.judge != "offline" else 0
            if time_is_up:
                # All that begins must end, so few trials queue for a core, and the number in flight grows only
                # as trials show how quickly they end.
                computing, ended = len(running) - len(services.asking), begun - len(running)
                if computing >= 2 * kernels or len(running) >= 2 * kernels + ended:
                    return False
            return len(running) < kernels + asking

        try:
            for number, (job, events, finished) in enumerate(work):
                if job.live and not job.live.agent and events not in prepared:
                    services.model(job).prepare()
                with changed:
                    while not has_room(job, number) and not services.stop.is_set():
                        changed.wait(_PACED_POLL_S if time_is_up else _POLL_S)
                    late = time_is_up and events in prepared and time_is_up()
                    if failures or services.stop.is_set() or late:
                        break
                    prepared.add(events)
                    threading.Thread(target=play, args=(number, job, events, finished), daemon=True).start()
                    running.add(number)
            with changed:
                while running:
                    changed.wait(_POLL_S)
        except BaseException:
            services.cancel()
            with changed:
                changed.wait_for(lambda: not running, _TIDY_S)
            raise
        if failures:
            raise failures[0]

    def close(self) -> None:
        self._services.close()

    def _kernels(self, job: Job) -> int:
        """How many jobs like this one can compute at once."""
        return self._services.admission.kernels

    def _play(self, job: Job, events: Events) -> Trial:
        return run_job(job, self._services, events)
