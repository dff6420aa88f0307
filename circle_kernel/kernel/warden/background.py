"""Whether a limit was met by the running cell, or by what earlier cells left running. It changes only words."""

import mmap
import os
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from circle_kernel.confine.linux import read_counters, read_file, stat_fields
from circle_kernel.kernel.warden.memory import private_bytes
from circle_kernel.kernel.warden.tree import GONE, Tree
from circle_kernel.kernel.warden.waits import waits_for_work
from circle_kernel.records import Profile, Resource
from circle_kernel.units import KIB, MIB

_NO_CELL = ", from work in the background while no cell was running"
_SURELY = ", due to a background {} that an earlier cell left running"
_PERHAPS = ", perhaps due to background work that an earlier cell left running"
_CELL = "cell"  # an owner of tasks, beside `thread` and `process`
_CLEARLY = 4  # times as much
_WAKING_NS = 300_000  # what a thread takes to wake a few times, and do nothing
_BYTES_PER_TICK = 16 * MIB  # of system time. Huge pages take few faults, but clearing them takes time


class _Use(NamedTuple):
    cpu_ns: int = 0
    written_bytes: int = 0
    touched_bytes: int = 0  # roughly, since Linux counts no memory by thread


class Background:
    def __init__(self, tree: Tree, profile: Profile) -> None:
        self.between_cells = True
        self._tree = tree
        # Less than this explains nothing.
        self._least = {
            "cpu": 5e7,
            "memory": profile.memory_bytes / 10,
            "disk": 16 * KIB,
            "processes": profile.processes / 2,
        }
        self._idle: set[int] = set()  # the kernel's own threads
        self._at_start: dict[int, _Use] = {}  # by thread id
        self._workers: dict[int, int] = {}  # threads that waited for work then, with their processes
        self._kernel_bytes = 0

    def begin_kernel(self) -> None:
        self._idle, self.between_cells = set(self._tasks()), True

    def begin_cell(self, any_left: bool) -> None:
        self.between_cells, self._at_start = False, {}
        if any_left:
            tasks = self._tasks()
            self._at_start = {task: use for task, pid in tasks.items() if (use := _use(pid, task))}
            self._workers = {task: pid for task, pid in tasks.items() if waits_for_work(pid, task)}
            self._kernel_bytes = self._resident_bytes()

    def blame(self, resource: Resource, task: int | None = None) -> str:
        """Words to follow the evidence, unless it is the cell's own doing. `task` is the thread, if that is known."""
        if self.between_cells:
            return _NO_CELL
        if not self._at_start:
            return ""
        tasks = self._tasks()
        kernel = next(iter(tasks.values()), 0)
        # An idle thread of the kernel's works for whoever wakes it, as those of polars do.
        left = {each for each in self._at_start.keys() - self._idle if self._workers.get(each) != kernel}
        if not left:
            return ""
        owners = self._owners(tasks, left)
        if task is not None and task in owners:
            return (
                ""
                if owners[task] == _CELL
                else _PERHAPS
                if task in self._workers
                else _SURELY.format(owners[task])
            )
        used = {each: self._since_start(pid, each) for each, pid in tasks.items()}
        amounts = self._amounts(resource, tasks, owners, used)
        own, least = amounts.pop(_CELL, 0), self._least.get(resource, 1)
        woken = any(used[each].cpu_ns > _WAKING_NS for each in left & self._workers.keys() & used.keys())
        if amounts.total() >= max(_CLEARLY * own, least) and not woken:
            return _SURELY.format(amounts.most_common(1)[0][0])
        if own >= max(_CLEARLY * amounts.total(), least):
            return ""
        ran = any(each not in used or used[each].cpu_ns > _WAKING_NS for each in left)
        return _PERHAPS if ran or amounts.total() >= least else ""

    def _tasks(self) -> dict[int, int]:
        """Each thread, with its process. The kernel's come first."""
        tasks: dict[int, int] = {}
        for process in self._tree.refresh():
            with suppress(*GONE):
                tasks |= dict.fromkeys(map(int, os.listdir(f"/proc/{process.pid}/task")), process.pid)
        return tasks

    def _owners(self, tasks: dict[int, int], left: set[int]) -> dict[int, str]:
        """What background work has started since is background work too."""
        kernel, processes = next(iter(tasks.values()), 0), set(left)
        for thread in left:
            with suppress(*GONE):
                processes.update(map(int, read_file(f"/proc/{kernel}/task/{thread}/children").split()))
        for pid in self._tree.members:
            with suppress(*GONE):
                if int(stat_fields(pid)[1]) in processes:
                    processes.add(pid)
        return {
            task: "process" if pid in processes else "thread" if task in left else _CELL
            for task, pid in tasks.items()
        }

    def _amounts(
        self, resource: Resource, tasks: dict[int, int], owners: dict[int, str], used: dict[int, _Use]
    ) -> Counter[str]:
        """By owner. Nothing counts files or output by thread."""
        amounts, kernel = Counter[str](), next(iter(tasks.values()), 0)
        grown_bytes = max(0, self._resident_bytes() - self._kernel_bytes)
        touched_bytes = sum(used[task].touched_bytes for task, pid in tasks.items() if pid == kernel)
        for task, pid in tasks.items():
            owner, use = owners[task], used[task]
            match resource:
                case "cpu":
                    amounts[owner] += use.cpu_ns
                case "disk":
                    amounts[owner] += use.written_bytes
                case "memory" if pid == kernel:
                    amounts[owner] += grown_bytes * use.touched_bytes // max(1, touched_bytes)
                case "memory" if pid == task:
                    amounts[owner] += private_bytes(pid)
                case "processes" if owner != _CELL:  # a new thread of the kernel's could be anyone's
                    amounts[owner] += 1
        return amounts

    def _since_start(self, pid: int, task: int) -> _Use:
        pairs = zip(_use(pid, task) or _Use(), self._at_start.get(task, _Use()), strict=True)
        return _Use(*(max(0, now - then) for now, then in pairs))

    def _resident_bytes(self) -> int:
        with suppress(*GONE):
            return read_counters(f"/proc/{self._tree.refresh()[0].pid}/status")["RssAnon"]
        return 0


def _use(pid: int, task: int) -> _Use | None:
    """None once it has ended."""
    folder, written_bytes = f"/proc/{pid}/task/{task}", 0
    with suppress(*GONE):
        written_bytes = read_counters(f"{folder}/io")["wchar"]
    with suppress(*GONE):
        if (stat := stat_fields(pid, task))[0] != "Z":
            touched_bytes = int(stat[7]) * mmap.PAGESIZE + int(stat[12]) * _BYTES_PER_TICK
            return _Use(int(read_file(f"{folder}/schedstat").split()[0]), written_bytes, touched_bytes)
    return None
