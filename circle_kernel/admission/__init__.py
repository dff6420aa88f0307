"""Letting kernels compute only while the host has the cores, memory and disk for their whole budget."""

import os
import resource
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import psutil

from circle_kernel.admission.ledger import LEDGER, Claim, total
from circle_kernel.confine import tasks
from circle_kernel.confine.cores import host_cores
from circle_kernel.confine.inherited import lift_soft_limits
from circle_kernel.confine.limits import footprint_bytes
from circle_kernel.confine.linux import own_cgroup, read_file
from circle_kernel.confine.scratch import scratch_parent
from circle_kernel.errors import Cancelled, HarnessError
from circle_kernel.kernel.client.setup import Setup
from circle_kernel.records import Sample
from circle_kernel.units import MIB

_TURN_S = 0.02  # between looks at what other processes have claimed
_SHARE = 0.85  # of what is free; the rest is for the harness and the host
_SANDBOX_BYTES = 32 * MIB  # its warden and init
_SPARE_FILES = 24  # descriptors for the store, the template and imports
_KERNEL_FILES = 20  # that the harness holds for one kernel, while it starts
_REQUEST_FILES, _REQUEST_TASKS = (
    2,
    2,
)  # a connection each to a model and a judge; a trial's thread and its own


class NoRoom(HarnessError):
    """Open interpreters hold all that the host has."""


@dataclass(frozen=True)
class Caller:
    """A program that brings one cell at a time. Nothing says when it will bring the next, or let its kernel go."""

    cancelled: Callable[[], bool]
    wait_for_room_s: float | None = 60.0  # while nothing computes, so that only a `close` could make room


class Admission:
    """A computing kernel claims its profile's whole budget. A frozen one claims only what it holds.

    A `shared` one also takes turns with this user's other processes.
    """

    def __init__(
        self, jobs: int | None = None, cancel: threading.Event | None = None, shared: bool = False
    ) -> None:
        self._shared = shared
        lift_soft_limits()
        self.capacity = host_capacity()
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[0] - psutil.Process().num_fds() - _SPARE_FILES
        free_tasks = min((room.tasks for room in tasks.rooms()), default=2**22)
        # Requests get up to a third of the descriptors and threads, and kernels the rest.
        self.most_requests = max(1, min(files // _REQUEST_FILES, free_tasks // _REQUEST_TASKS) // 3)
        self._files, self._tasks = files * 2 // 3, free_tasks * 2 // 3
        self._jobs = jobs
        self._cancel = cancel or threading.Event()
        self._changed = threading.Condition()
        self._claims: dict[object, Claim] = {}
        self._waiting: dict[object, Claim] = {}  # in order of arrival
        self._runs: dict[object, Admission] = {}  # whose trial each owner is
        self._most_alive: dict[object, int] = {}  # under each owner's profile
        self._open_ended: set[object] = set()  # the owners that a Caller keeps
        self._thinking = 0

    def for_run(self, jobs: int | None, cancel: threading.Event) -> Self:
        """The same room and the same queue, for a run with its own width and its own end."""
        shared = copy(self)
        shared._jobs, shared._cancel = jobs, cancel
        return shared

    @property
    def kernels(self) -> int:
        """The most that this run computes at once, under the smallest profile."""
        return min(self._jobs or self.capacity.kernels, self.capacity.kernels)

    def kernels_at_once(self, setup: Setup) -> int:
        """0 if even one trial could outgrow this host. Such trials run alone."""
        needs = zip(self.capacity, budget(setup), strict=True)
        return min(self.kernels, self.most_alive(setup), *(room // need for room, need in needs if need))

    def most_alive(self, setup: Setup) -> int:
        """A frozen kernel keeps its descriptors and its processes, and the host limits both."""
        return max(1, min(self._files // _KERNEL_FILES, self._tasks // tasks.needed_by_trial(setup.profile)))

    def compute(self, owner: object, setup: Setup, caller: Caller | None = None) -> None:
        def cancelled() -> bool:
            return self._cancel.is_set() or (caller is not None and caller.cancelled())

        need, timeout_s = budget(setup), caller.wait_for_room_s if caller else None
        with self._changed:
            self._waiting[owner], self._runs[owner] = need, self
            self._most_alive[owner] = self.most_alive(setup)
            held, moved = self._claims.get(owner), time.monotonic()
            try:
                while not cancelled():
                    if self._changed.wait_for(lambda: not self._thinking and self._next() is owner, 0.1):
                        break
                    if self._computing():
                        moved = time.monotonic()
                    elif timeout_s is not None and time.monotonic() - moved > timeout_s:
                        raise NoRoom(
                            f"This host has no room for a kernel beside the {len(self._claims):,} that are open. "
                            "Close some, or raise its limits on memory, processes and open files."
                        )
                else:
                    raise Cancelled
                self._claims[owner] = need
                if caller:
                    self._open_ended.add(owner)
            finally:
                del self._waiting[owner]
                self._changed.notify_all()
        try:
            while self._shared and not LEDGER.try_to_claim(owner, need, self.capacity):
                if cancelled():
                    raise Cancelled
                time.sleep(_TURN_S)
        except BaseException:
            self._keep(owner, held) if held else self.release(owner)
            raise

    def idle_cores(self) -> int:
        with self._changed:
            return (
                0
                if self._waiting or self._thinking
                else self.capacity.cores - total(*self._claims.values()).cores
            )

    def hold(self, owner: object, setup: Setup, latest: Sample) -> None:
        whole = budget(
            replace(
                setup,
                profile=replace(
                    setup.profile,
                    memory_bytes=latest.memory_bytes,
                    disk_bytes=latest.disk_bytes,
                    files=latest.files,
                ),
            )
        )
        self._keep(owner, whole._replace(kernels=0, cores=0))

    def release(self, owner: object) -> None:
        LEDGER.change(owner, None)
        with self._changed:
            self._open_ended.discard(owner)
            self._claims.pop(owner, None)
            self._runs.pop(owner, None)
            self._most_alive.pop(owner, None)
            self._changed.notify_all()

    @contextmanager
    def thinking(self) -> Iterator[None]:
        """A model on this host takes turns with the kernels, so that it never starves one."""
        with self._changed:
            self._wait_until(lambda: bool(self._thinking) or not (self._computing() or self._next()))
            self._thinking += 1
        try:
            yield
        finally:
            with self._changed:
                self._thinking -= 1
                self._changed.notify_all()

    def _keep(self, owner: object, claim: Claim) -> None:
        LEDGER.change(owner, claim)
        with self._changed:
            self._claims[owner] = claim
            self._changed.notify_all()

    def _wait_until(self, ready: Callable[[], bool]) -> None:
        while not self._cancel.is_set():
            if self._changed.wait_for(ready, 0.2):
                return
        raise Cancelled

    def _computing(self) -> int:
        return sum(claim.kernels for claim in self._claims.values())

    def _next(self) -> object:
        """Trials that have a kernel go first, since finishing them frees what they hold."""
        if not self._waiting or self._computing() >= self.capacity.kernels:
            return None
        used = total(*self._claims.values())
        computing = [self._runs[owner] for owner, claim in self._claims.items() if claim.kernels]
        for owner in sorted(self._waiting, key=lambda owner: owner not in self._claims):
            if computing.count(self._runs[owner]) >= self._runs[owner].kernels:
                continue
            if owner not in self._claims and len(self._claims) >= self._most_alive[owner]:
                continue
            columns = zip(
                used, self._claims.get(owner, Claim()), self._waiting[owner], self.capacity, strict=True
            )
            if all(claimed - own + need <= room for claimed, own, need, room in columns):
                return owner
            # Too large for what is left: it goes alone, so that the run cannot stall.
            if not self._computing() and self._may_go_alone(owner, used):
                return owner
        return None

    def _may_go_alone(self, owner: object, used: Claim) -> bool:
        """Trials end and free what they hold, so they are waited for. An open interpreter may never."""
        trials = self._claims.keys() - self._open_ended
        if owner in self._claims:
            return trials <= self._waiting.keys()
        return not self._claims or (not trials and used.memory_bytes < self.capacity.memory_bytes)


def process_admission() -> Admission:
    """One budget for all of a process's interpreters and served kernels."""
    return _admission_of(os.getpid())


@cache
def _admission_of(_pid: int) -> Admission:
    return Admission(shared=True)


def budget(setup: Setup) -> Claim:
    profile = setup.profile
    if setup.isolation == "namespaces":
        return Claim(1, profile.cores, footprint_bytes(profile) + _SANDBOX_BYTES)
    return Claim(1, profile.cores, profile.memory_bytes + _SANDBOX_BYTES, profile.disk_bytes)


def host_capacity(most_cores: int | None = None) -> Claim:
    """What is free now. Part of the cores comes with the same part of the memory and the disk."""
    every = usable_cores()
    cores = min(most_cores or every, every)
    share = _SHARE * cores / every
    return Claim(
        cores, cores, int(share * _free_memory()), int(share * shutil.disk_usage(scratch_parent()).free)
    )


def usable_cores() -> int:
    """The host's cores, or fewer if our own cgroup has a CPU quota."""
    cores = len(host_cores())
    for controller, names in ((None, ["cpu.max"]), ("cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"])):
        with suppress(OSError, ValueError):
            quota, period = map(
                int, " ".join(read_file(f"{own_cgroup(controller)}/{name}") for name in names).split()
            )
            cores = min(cores, max(1, quota // period)) if quota > 0 else cores
    return cores


def _free_memory() -> int:
    free = psutil.virtual_memory().available
    for controller, name in ((None, "memory.max"), ("memory", "memory.limit_in_bytes")):
        with suppress(OSError, ValueError):
            folder = own_cgroup(controller)
            free = min(free, int(read_file(f"{folder}/{name}")) - psutil.Process().memory_info().rss)
    return max(0, free)
