"""The limits layer: hard caps that hold even if the monitor stalls, and the counters behind them."""

import os
import resource
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from circle_kernel.confine.linux import read_counters
from circle_kernel.confine.tasks import HostRefusals
from circle_kernel.records import Profile
from circle_kernel.units import MIB

STACK_BYTES = 8 * MIB  # of each thread
CPU_MARGIN_S = 5  # from the limit to SIGXCPU, and from there to SIGKILL
_MOST_OPEN_FILES = 16384


@dataclass(frozen=True)
class Counters:
    cpu_s: float | None = None  # None where the back end keeps no total
    oom_kills: int = 0  # by this kernel's own cap
    host_oom_kills: int = 0  # because the host, or a cgroup above ours, ran out
    refused_forks: int = 0
    host_refused_forks: int = 0  # by a cgroup above ours


class Limiter:
    """The `rlimit` back end, and the base of the others. One instance serves one trial."""

    name = "rlimit"

    def __init__(self, profile: Profile) -> None:
        self.profile = profile
        self._host_refusals = HostRefusals()

    def descriptors(self) -> list[int]:
        """What `enter` needs to inherit."""
        return []

    def enter(self) -> None:
        """In a new kernel process, while it has one thread."""
        cpu_s = int(self.profile.cpu_s) + CPU_MARGIN_S
        lower_rlimit(resource.RLIMIT_CPU, cpu_s, cpu_s + CPU_MARGIN_S)
        lower_rlimit(resource.RLIMIT_CORE, 0)
        lower_rlimit(resource.RLIMIT_NOFILE, _MOST_OPEN_FILES)
        self._cap_memory()

    def cap_tasks(self, idle_tasks: int) -> None:
        """In the warden, once the kernel is idle. RLIMIT_NPROC is the kernel's own job."""

    def largest_allocation(self) -> int:
        """One request of this many bytes is refused and recorded. Smaller ones count once they are touched."""
        return min(_address_allowance(self.profile), host_memory_bytes())

    def counters(self) -> Counters:
        try:
            kills = read_counters("/proc/vmstat").get("oom_kill", 0)
        except OSError:
            kills = 0
        return Counters(host_oom_kills=kills, host_refused_forks=self._host_refusals.count())

    def close(self) -> None:
        """Once every process is gone."""

    def _cap_memory(self) -> None:
        # It counts untouched pages and thread stacks, so it is only a backstop, far above the limit.
        with suppress(ValueError):  # macOS refuses a cap below its own reservations
            lower_rlimit(resource.RLIMIT_DATA, data_cap_bytes(self.profile))


def data_cap_bytes(profile: Profile) -> int:
    """The most writable memory, touched or not, that one process can count on."""
    return 2 * _address_allowance(profile)


def _address_allowance(profile: Profile) -> int:
    return 2 * profile.memory_bytes + max(profile.processes, 128) * STACK_BYTES


def file_limit() -> int | None:
    """The host's limit on open files, if it is below ours."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    return hard if 0 <= hard < _MOST_OPEN_FILES else None


def short_of_files(pids: Iterable[int]) -> bool:
    """Whether one of these processes has all but reached that limit."""
    # Linux gives out the lowest free number. A refused subprocess has closed its few pipes again.
    most = file_limit()
    return most is not None and any(os.path.lexists(f"/proc/{pid}/fd/{most - 8}") for pid in pids)


def host_memory_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def lower_rlimit(kind: int, soft: int, hard: int | None = None) -> None:
    """Never above the hard limit that we were started with."""
    hard = soft if hard is None else hard
    if (ceiling := resource.getrlimit(kind)[1]) != resource.RLIM_INFINITY:
        soft, hard = min(soft, ceiling), min(hard, ceiling)
    resource.setrlimit(kind, (soft, hard))


def footprint_bytes(profile: Profile) -> int:
    """The most host memory that one trial can hold: a tmpfs quota, with its inodes, is memory too."""
    return profile.memory_bytes + profile.disk_bytes + profile.files * 1280
