"""The host's own limits on processes and threads, which a trial shares with other programs."""

import os
import resource
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from circle_kernel.confine.linux import own_cgroup, read_counters, read_file
from circle_kernel.records import Profile

_OVERHEAD = 32  # an idle kernel's threads, its warden and init, and the harness's threads for it


class Room(NamedTuple):
    tasks: int
    limit: str  # its name and value, for a person


def needed_by_trial(profile: Profile) -> int:
    return profile.processes + _OVERHEAD


def rooms() -> list[Room]:
    """What is left now under each limit."""
    found = [
        Room(free_in(folder), f"pids.max of the cgroup {folder}, which is {most},")
        for folder, most in limited_cgroups().items()
    ]
    hard = resource.getrlimit(resource.RLIMIT_NPROC)[1]
    if hard != resource.RLIM_INFINITY:
        limit = f"the hard limit on processes (`ulimit -u`, RLIMIT_NPROC), which is {hard},"
        found.append(Room(max(0, hard - sum(_own_tasks())), limit))
    return found


def limited_cgroups() -> dict[str, int]:
    """Those that hold this process and have a `pids.max`, as a container's or a login's does."""
    found = {}
    for folder in _enclosing_cgroups():
        with suppress(OSError, ValueError):  # `max` is no limit
            found[folder] = int(read_file(f"{folder}/pids.max"))
    return found


def free_in(folder: str) -> int:
    return max(0, int(read_file(f"{folder}/pids.max")) - int(read_file(f"{folder}/pids.current")))


class HostRefusals:
    """Counts the forks that a cgroup around ours refused, whoever asked for them."""

    def __init__(self) -> None:
        self.limited = list(limited_cgroups())
        # Newer cgroup v2 counts a refusal where the limit is. Otherwise it is counted where the process is.
        self._files = [path for top in self.limited if os.path.exists(path := f"{top}/pids.events.local")]
        if self.limited and not self._files:
            self._files = list(filter(os.path.exists, [f"{_enclosing_cgroups()[0]}/pids.events"]))

    def count(self) -> int:
        return sum(read_counters(path)["max"] for path in self._files)


def _enclosing_cgroups() -> list[str]:
    """Our own first. The last few may lie above the hierarchy, and then have none of its files."""
    for controller in ("pids", None):
        with suppress(OSError):
            own = Path(own_cgroup(controller))
            return [str(folder) for folder in (own, *own.parents)]
    return []


def _own_tasks() -> Iterator[int]:
    """The threads of each of this user's processes. Linux does not count root's."""
    if os.getuid() and os.path.isdir("/proc"):
        for entry in os.scandir("/proc"):
            with suppress(OSError):
                if entry.name.isdecimal() and entry.stat().st_uid == os.getuid():
                    yield os.stat(f"{entry.path}/task").st_nlink - 2
