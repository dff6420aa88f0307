"""What one user's separate processes have claimed of the same cores, so that together they fit the host.

It is one small locked file, which exists only while some process has a claim. A process that has ended is struck out
by the next to look, and one that is suspended keeps only its memory.
"""

import atexit
import fcntl
import hashlib
import json
import logging
import os
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import psutil

from circle_kernel.confine.cores import host_cores
from circle_kernel.confine.linux import stat_fields

_LOCK_S = 1.0  # a process can be suspended while it holds the lock


class Claim(NamedTuple):
    kernels: int = 0
    cores: int = 0
    memory_bytes: int = 0
    disk_bytes: int = 0


def total(*claims: Claim) -> Claim:
    return Claim(*map(sum, zip(Claim(), *claims, strict=True)))


class _Line(NamedTuple):
    started: float  # tells the process from a later one with its id
    claim: Claim
    waiting_since: float | None


class Ledger:
    """This process's line in the file."""

    def __init__(self) -> None:
        self._forget()

    def try_to_claim(self, owner: object, need: Claim, capacity: Claim) -> bool:
        """Processes take turns in order of arrival. If nothing computes, the first goes ahead, room or not."""
        with self._others() as others:
            since = self._waiting.setdefault(owner, time.time())
            ours = [claim for each, claim in self._claims.items() if each is not owner]
            used = total(*ours, *(entry.claim for entry in others))
            fits = all(amount <= room for amount, room in zip(total(used, need), capacity, strict=True))
            passed = any(entry.waiting_since and entry.waiting_since < since for entry in others)
            if others and (passed or (used.kernels and not fits)):
                return False
            self._claims[owner] = need
            del self._waiting[owner]
            return True

    def change(self, owner: object, claim: Claim | None) -> None:
        """With None, the owner holds nothing any more."""
        if owner in self._claims or owner in self._waiting:
            with self._others():
                self._waiting.pop(owner, None)
                if claim is None:
                    self._claims.pop(owner, None)
                else:
                    self._claims[owner] = claim

    def _forget(self) -> None:
        self._lock = threading.Lock()
        self._claims: dict[object, Claim] = {}
        self._waiting: dict[object, float] = {}
        self._path: str | None = None
        self._started = 0.0

    def _leave(self) -> None:
        for owner in [*self._claims, *self._waiting]:
            self.change(owner, None)

    @contextmanager
    def _others(self) -> Iterator[list[_Line]]:
        """Our own line is written afterwards."""
        with self._lock:
            if self._path is None or not (self._claims or self._waiting):
                self._path, self._started = _path(), _started(psutil.Process())
            try:
                descriptor = _locked(self._path)
            except OSError as error:
                logging.getLogger(__name__).info("The host is not shared with other commands: %s", error)
                descriptor = None
            if descriptor is None:
                yield []
                return
            try:
                entries = _living(os.read(descriptor, os.fstat(descriptor).st_size))
                yield list(entries.values())
                if self._claims or self._waiting:
                    since = min(self._waiting.values(), default=None)
                    entries[os.getpid()] = _Line(self._started, total(*self._claims.values()), since)
                with suppress(OSError):  # a full disk leaves each process to itself
                    if entries:
                        os.ftruncate(descriptor, os.pwrite(descriptor, json.dumps(entries).encode(), 0))
                    else:
                        os.unlink(self._path)
            finally:
                fcntl.flock(descriptor, fcntl.LOCK_UN)  # a fork may hold a copy of the descriptor
                os.close(descriptor)


def _path() -> str:
    """Processes on other cores, such as a cluster's other jobs, and those of other containers have their own."""
    namespace = os.stat("/proc/self/ns/pid").st_ino if os.path.exists("/proc/self/ns/pid") else 0
    group = repr((host_cores(), namespace, os.environ.get("CIRCLE_KERNEL_BUDGET", "")))
    folder = "/dev/shm" if os.access("/dev/shm", os.W_OK) else tempfile.gettempdir()
    return f"{folder}/circle-kernel.budget.{os.geteuid()}.{hashlib.sha256(group.encode()).hexdigest()[:12]}"


def _locked(path: str) -> int:
    deadline = time.monotonic() + _LOCK_S
    while time.monotonic() < deadline:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)
        try:
            if os.fstat(descriptor).st_uid != os.geteuid():
                raise PermissionError(f"{path} belongs to another user")
            with suppress(BlockingIOError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if os.fstat(descriptor).st_nlink:  # the last to hold it may have removed it
                    return descriptor
        except BaseException:
            os.close(descriptor)
            raise
        os.close(descriptor)
        time.sleep(0.001)
    raise TimeoutError(f"{path} stays locked")


def _living(text: bytes) -> dict[int, _Line]:
    """The other processes' lines. Each process writes its own again, so a damaged file mends itself."""
    found = {}
    with suppress(ValueError, TypeError, AttributeError):
        for name, (started, amounts, since) in json.loads(text or b"{}").items():
            if int(name) == os.getpid():
                continue
            with suppress(psutil.Error):
                process, claim = psutil.Process(int(name)), Claim(*map(int, amounts))
                if (status := process.status()) == psutil.STATUS_STOPPED:
                    claim, since = claim._replace(kernels=0, cores=0), None
                if status != psutil.STATUS_ZOMBIE and _started(process) == started:
                    found[process.pid] = _Line(started, claim, since and float(since))
    return found


def _started(process: psutil.Process) -> float:
    """On Linux in ticks since boot, which no change of the clock moves."""
    try:
        return float(stat_fields(process.pid)[19])
    except OSError:
        return process.create_time()


LEDGER = Ledger()
os.register_at_fork(after_in_child=LEDGER._forget)
atexit.register(LEDGER._leave)
