"""The `cgroup2` and `cgroup1` back ends. Cgroups are made only below the one that we start in."""

import errno
import os
import signal
import time
from contextlib import suppress

from circle_kernel.confine import scratch
from circle_kernel.confine.limits import Counters, Limiter, footprint_bytes, host_memory_bytes
from circle_kernel.confine.linux import (
    HARNESS_CGROUP,
    descendants,
    own_cgroup,
    parents,
    read_counters,
    read_file,
    write_file,
)
from circle_kernel.confine.tasks import free_in
from circle_kernel.records import Profile
from circle_kernel.units import MIB

_NEEDED = ("memory", "pids")


class _Cgroup(Limiter):
    _join_file: str

    def __init__(self, profile: Profile) -> None:
        super().__init__(profile)
        # The cap leaves the monitor room to act first, since only it can tell memory from a full tmpfs.
        self.cap_bytes = footprint_bytes(profile) + profile.memory_bytes // 8 + 64 * MIB
        self.paths: dict[str, str] = {}
        self._joins: list[int] = []
        self._refusals = {"own": 0, "host": 0}
        try:
            made: dict[str, str] = {}
            for controller, parent in self._parents().items():
                if parent not in made:
                    for path in scratch.abandoned(parent):
                        _remove(path)
                    os.mkdir(path := os.path.join(parent, scratch.own_name()))
                    made[parent] = path
                self.paths[controller] = made[parent]
            self._joins = [os.open(f"{path}/{self._join_file}", os.O_WRONLY) for path in made.values()]
            self._configure()
        except BaseException:
            self.close()
            raise

    def descriptors(self) -> list[int]:
        return self._joins

    def enter(self) -> None:
        for descriptor in self._joins:
            os.write(descriptor, b"0")
            os.close(descriptor)
        super().enter()

    def cap_tasks(self, idle_tasks: int) -> None:
        write_file(self._file("pids.max"), idle_tasks + self.profile.processes)

    def largest_allocation(self) -> int:
        return host_memory_bytes()

    def close(self) -> None:
        for descriptor in self._joins:
            os.close(descriptor)
        for path in set(self.paths.values()):
            _remove(path)

    def _cap_memory(self) -> None:
        """The cgroup has it."""

    def _file(self, name: str) -> str:
        return f"{self.paths[name.partition('.')[0]]}/{name}"

    def _refused_forks(self) -> tuple[int, int]:
        """By this trial's limit, and by the host's. On v1 and older v2, one counter holds both."""
        if new := read_counters(self._file("pids.events"))["max"] - sum(self._refusals.values()):
            self._refusals["own" if self._met_own_cap() else "host"] += new
        return self._refusals["own"], self._refusals["host"] + self._host_refusals.count()

    def _met_own_cap(self) -> bool:
        try:
            return int(read_file(self._file("pids.peak"))) >= int(read_file(self._file("pids.max")))
        except FileNotFoundError:  # before Linux 6.1: the limit with the least room is the one that refused
            return all(free_in(self.paths["pids"]) <= free_in(top) for top in self._host_refusals.limited)
        except ValueError:  # it has no cap yet
            return False

    def _write_if_present(self, name: str, value: object) -> None:
        """For the swap controls, which a Linux without swap accounting lacks."""
        with suppress(FileNotFoundError):
            write_file(self._file(name), value)

    def _parents(self) -> dict[str, str]:
        raise NotImplementedError

    def _configure(self) -> None:
        raise NotImplementedError


class Cgroup2(_Cgroup):
    name = "cgroup2"
    _join_file = "cgroup.procs"

    def counters(self) -> Counters:
        events = read_counters(self._file("memory.events"))
        own = events["oom_kill"] if events["oom"] else 0
        refused, host_refused = self._refused_forks()
        return Counters(
            cpu_s=read_counters(self._file("cpu.stat"))["usage_usec"] / 1e6,
            oom_kills=own,
            host_oom_kills=events["oom_kill"] - own,
            refused_forks=refused,
            host_refused_forks=host_refused,
        )

    def _parents(self) -> dict[str, str]:
        parent = own_cgroup(None)
        if missing := set(_NEEDED) - set(read_file(f"{parent}/cgroup.controllers").split()):
            raise OSError(f"cgroup v2 has no {' or '.join(sorted(missing))} controller here")
        if not set(_NEEDED) <= set(read_file(f"{parent}/cgroup.subtree_control").split()):
            _enable_controllers(parent)
        return dict.fromkeys((*_NEEDED, "cpu"), parent)

    def _configure(self) -> None:
        write_file(self._file("memory.max"), self.cap_bytes)
        self._write_if_present("memory.swap.max", 0)


class Cgroup1(_Cgroup):
    name = "cgroup1"
    _join_file = "tasks"  # moving one thread skips a global lock that costs milliseconds

    def counters(self) -> Counters:
        kills = read_counters(self._file("memory.oom_control")).get("oom_kill", 0)
        # v1 counts the host's kills with ours, but only ours come with a peak at the cap.
        at_cap = kills and int(read_file(self._file("memory.max_usage_in_bytes"))) >= 0.98 * self.cap_bytes
        refused, host_refused = self._refused_forks()
        return Counters(
            cpu_s=int(read_file(self._file("cpuacct.usage"))) / 1e9 if "cpuacct" in self.paths else None,
            oom_kills=kills if at_cap else 0,
            host_oom_kills=0 if at_cap else kills,
            refused_forks=refused,
            host_refused_forks=host_refused,
        )

    def _parents(self) -> dict[str, str]:
        found = {controller: own_cgroup(controller) for controller in _NEEDED}
        with suppress(OSError):  # without it the monitor adds up CPU time itself
            if os.access(path := own_cgroup("cpuacct"), os.W_OK):
                found["cpuacct"] = path
        return found

    def _configure(self) -> None:
        write_file(self._file("memory.limit_in_bytes"), self.cap_bytes)
        self._write_if_present("memory.memsw.limit_in_bytes", self.cap_bytes)
        self._write_if_present("memory.swappiness", 0)


LIMITERS: dict[str, type[Limiter]] = {limiter.name: limiter for limiter in (Cgroup2, Cgroup1, Limiter)}


def _enable_controllers(parent: str) -> None:
    request = " ".join(f"+{controller}" for controller in _NEEDED)
    for _ in range(20):  # a process of ours may fork between being listed and being moved
        try:
            return write_file(f"{parent}/cgroup.subtree_control", request)
        except OSError as error:
            if error.errno != errno.EBUSY:
                raise
        _move_to_leaf(parent)
    raise OSError("the cgroup that we started in holds processes that cannot be moved")


def _move_to_leaf(parent: str) -> None:
    """A cgroup with controllers for its children can hold no process itself."""
    members = _members(parent)
    family = (members | _members(f"{parent}/{HARNESS_CGROUP}")) - {
        1
    }  # another warden may have moved some already
    parent_of = parents()
    eldest = os.getpid()
    while parent_of.get(eldest) in family:
        eldest = parent_of[eldest]
    if members & parent_of.keys() - {eldest, *descendants(eldest, parent_of)}:
        raise OSError("the cgroup that we started in also holds other programs, so it is not ours to divide")
    os.makedirs(f"{parent}/{HARNESS_CGROUP}", exist_ok=True)
    for pid in members:
        with suppress(ProcessLookupError):
            write_file(f"{parent}/{HARNESS_CGROUP}/cgroup.procs", pid)


def _members(path: str) -> set[int]:
    """Without those of other pid namespaces, which are listed as 0."""
    try:
        return set(map(int, read_file(f"{path}/cgroup.procs").split())) - {0}
    except FileNotFoundError:
        return set()


def _remove(path: str) -> None:
    """Remove one of our cgroups, with any process still in it."""
    for _ in range(200):
        try:
            return os.rmdir(path)
        except OSError as error:
            if error.errno != errno.EBUSY:
                return None
        with suppress(OSError):
            for pid in _members(path):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.01)
    return None
