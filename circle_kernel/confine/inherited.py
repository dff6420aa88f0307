"""What a process inherits from the shell that starts it: ulimits, signals, a umask and a scheduler.

None of it may decide a verdict. What we can change gets a fixed value, and the rest is checked against the profile.
"""

import os
import resource
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from circle_kernel.confine import tasks
from circle_kernel.confine.limits import CPU_MARGIN_S, STACK_BYTES, data_cap_bytes, lower_rlimit
from circle_kernel.confine.linux import read_file
from circle_kernel.records import Profile
from circle_kernel.units import GIB, KIB, MIB, format_size

_LIFTED = ("CPU", "FSIZE", "DATA", "AS", "NPROC", "SIGPENDING", "RTTIME")
# For a kernel and its harness. Code that needs more than the host allows makes its trial an error.
_FEWEST_OPEN_FILES, _MOST_OPEN_FILES = 100, 65536
_IGNORED_BY_PYTHON = {signal.SIGPIPE, signal.SIGXFSZ}


class Ulimit(NamedTuple):
    name: str  # after RLIMIT_
    flag: str
    what: str
    show: Callable[[int], str]
    needed: Callable[[Profile], int]

    @property
    def hard(self) -> int | None:
        """None where there is no limit."""
        if (kind := getattr(resource, f"RLIMIT_{self.name}", None)) is None:
            return None
        hard = resource.getrlimit(kind)[1]
        return None if hard == resource.RLIM_INFINITY else hard

    def describe(self, hard: int) -> str:
        return (
            f"the hard limit on {self.what} (`ulimit {self.flag}`, RLIMIT_{self.name}) is {self.show(hard)}"
        )


# Each need lies past the profile's own limit, so that code always meets that one first.
ULIMITS = (
    Ulimit("CPU", "-t", "CPU time", "{} s".format, lambda profile: int(profile.cpu_s) + 2 * CPU_MARGIN_S),
    Ulimit("FSIZE", "-f", "a file's size", format_size, lambda profile: profile.disk_bytes + MIB),
    Ulimit("DATA", "-d", "data", format_size, data_cap_bytes),
    Ulimit("AS", "-v", "address space", format_size, lambda profile: data_cap_bytes(profile) + GIB),
    Ulimit("STACK", "-s", "the stack", format_size, lambda _: STACK_BYTES),
    Ulimit("NOFILE", "-n", "open files", str, lambda _: _FEWEST_OPEN_FILES),
    Ulimit("SIGPENDING", "-i", "pending signals", str, lambda profile: profile.processes),
)


def lift_soft_limits() -> None:
    """Raise this process's soft limits as far as the hard ones allow."""
    with suppress(OSError, IndexError):  # a umask that denies us our own files would break every start
        if (mask := int(read_file("/proc/self/status").split("Umask:")[1].split()[0], 8)) & 0o700:
            os.umask(mask & 0o077)
    for name in _LIFTED:
        with suppress(AttributeError, ValueError, OSError):  # macOS lacks some, and caps others
            kind = getattr(resource, f"RLIMIT_{name}")
            resource.setrlimit(kind, (resource.getrlimit(kind)[1],) * 2)
    if resource.getrlimit(resource.RLIMIT_NOFILE)[0] < _MOST_OPEN_FILES:
        _set_soft(resource.RLIMIT_NOFILE, _MOST_OPEN_FILES)


def start_afresh() -> None:
    """In the template, before anything else. It may start the same command again, in this process."""
    lift_soft_limits()
    stack = resource.getrlimit(resource.RLIMIT_STACK)
    _set_soft(resource.RLIMIT_STACK, STACK_BYTES)
    if resource.getrlimit(resource.RLIMIT_STACK) != stack:
        os.execv(sys.executable, sys.orig_argv)  # the C library sizes threads' stacks as a program starts
    os.umask(0o022)
    for number in signal.valid_signals() - _IGNORED_BY_PYTHON:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    lower_rlimit(resource.RLIMIT_MEMLOCK, 64 * KIB)  # the least that Linux has ever given by default
    if sys.platform == "linux":
        # Code with a higher priority than its warden could keep the warden from measuring it.
        lower_rlimit(resource.RLIMIT_NICE, 0)
        lower_rlimit(resource.RLIMIT_RTPRIO, 0)
        if os.sched_getscheduler(0) in (os.SCHED_FIFO, os.SCHED_RR):
            os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


def shortfalls(profile: Profile) -> list[str]:
    """Each hard limit that code would meet before the profile's own."""
    found = [
        f"{limit.describe(hard)}, where {limit.show(needed)} is needed"
        for limit in ULIMITS
        if (hard := limit.hard) is not None and hard < (needed := limit.needed(profile))
    ]
    needed = tasks.needed_by_trial(profile)
    return found + [
        f"{room.limit} leaves room for {room.tasks} more processes and threads, where {needed} are needed"
        for room in tasks.rooms()
        if room.tasks < needed
    ]


def _set_soft(kind: int, value: int) -> None:
    hard = resource.getrlimit(kind)[1]
    with suppress(ValueError, OSError):
        resource.setrlimit(kind, (value if hard == resource.RLIM_INFINITY else min(value, hard), hard))
