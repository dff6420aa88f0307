"""CPU time of a process tree, and the time that it waited for a neighbour."""

import os
import sys
import time
from contextlib import suppress

import psutil

from circle_kernel.confine.linux import read_file
from circle_kernel.kernel.warden.tree import GONE

_WAIT_WINDOW_S, _MEASURABLE_CPU_S = 0.5, 0.015


class CpuGauge:
    def __init__(self, init: psutil.Process, cores: int) -> None:
        self.cpu_s = self.wait_s = 0.0
        self.tasks = 0
        self._init, self._cores = init, cores
        self._counter_s = self._wait_per_cpu_s = 0.0
        self._own: dict[int, float] = {}
        self._ended_s = 0.0
        self._waits: dict[str, int] = {}
        self._window = (0.0, 0.0)
        self._lone: tuple[int, float] | None = None  # its clock, and how far the counter is ahead of that

    def read(self, members: list[psutil.Process], cgroup_s: float | None, counted: bool = True) -> None:
        """A kernel's start-up is read but not `counted`."""
        own, reaped, self.tasks = {}, 0.0, 0
        for process in (self._init, *members):
            with suppress(*GONE), process.oneshot():
                times = process.cpu_times()
                reaped += times.children_user + times.children_system
                if process is not self._init:
                    own[process.pid] = times.user + times.system
                    self.tasks += process.num_threads()
        # Linux drops the time of children whose parent ignores SIGCHLD, so ours is the floor.
        self._ended_s += sum(seconds for pid, seconds in self._own.items() if pid not in own)
        self._own = own
        counter_s = sum(own.values()) + max(reaped, self._ended_s) if cgroup_s is None else cgroup_s
        self._advance(counter_s, counted)
        self._lone = None
        if len(own) == 1 and sys.platform == "linux":
            clock = ~next(iter(own)) << 3 | 2  # what clock_getcpuclockid(3) gives for that process
            with suppress(OSError):
                self._lone = clock, counter_s - time.clock_gettime(clock)

    def read_lone(self) -> bool:
        """In one system call, if the last `read` found one process and no other has run since."""
        if self._lone:
            with suppress(OSError):
                self._advance(time.clock_gettime(self._lone[0]) + self._lone[1])
                return True
        return False

    def _advance(self, counter_s: float, counted: bool = True) -> None:
        if counted:
            self.cpu_s += max(0.0, counter_s - self._counter_s)
        self._counter_s = max(counter_s, self._counter_s)

    def read_waiting(self, members: list[psutil.Process], t_s: float, thorough: bool) -> None:
        """Threads also wait for each other, so only time in which our cores were not ours counts."""
        since_s, cpu_s = self._window
        if not thorough and t_s - since_s < _WAIT_WINDOW_S:
            return
        waits = {}
        for process in members:
            with suppress(*GONE):
                for thread in os.listdir(f"/proc/{process.pid}/task"):
                    waits[thread] = int(read_file(f"/proc/{process.pid}/task/{thread}/schedstat").split()[1])
        waited_s = sum(max(0, wait - self._waits.get(thread, 0)) for thread, wait in waits.items()) / 1e9
        used_s = self.cpu_s - cpu_s
        unused_s = max(0.0, self._cores * (t_s - since_s) - used_s)
        if self._waits.keys() - waits.keys():  # a thread took its count with it, so the last window stands in
            waited_s = max(waited_s, self._wait_per_cpu_s * used_s)
        elif used_s > _MEASURABLE_CPU_S:
            self._wait_per_cpu_s = (self._wait_per_cpu_s + min(waited_s, unused_s) / used_s) / 2
        self.wait_s += min(waited_s, unused_s)
        self._waits, self._window = waits, (t_s, self.cpu_s)
