"""The processes below a sandbox's init, as the warden sees them."""

import os
import signal
import sys
from contextlib import suppress

import psutil

from circle_kernel.confine.linux import read_file, stat_fields

GONE = (OSError, psutil.Error, IndexError, KeyError)  # what reading a process that has just ended can raise


class Tree:
    def __init__(self, init: int) -> None:
        self.init = psutil.Process(init)
        self.members: dict[int, psutil.Process] = {}  # parents before their children
        self._examined = _present() if sys.platform == "linux" else set()  # init has no child yet
        self._last_pid = ""

    def refresh(self) -> list[psutil.Process]:
        if sys.platform == "linux":
            self._scan()
        else:
            self.members = {process.pid: process for process in self.init.children(recursive=True)}
        return list(self.members.values())

    def send(self, number: int) -> None:
        """Stopping and killing are repeated until no fork has slipped through."""
        reached: set[int] = set()
        while rest := [process for process in self.refresh() if process.pid not in reached]:
            for process in rest:
                reached.add(process.pid)
                with suppress(*GONE):
                    process.send_signal(number)
            if number not in (signal.SIGSTOP, signal.SIGKILL):
                break

    def end_started_since(self, earlier: set[int]) -> set[int]:
        """Kill what the kernel has started since, but not what `earlier` children have. Returns their ids."""
        ended: set[int] = set()
        while True:
            count, (kernel, *others) = len(ended), self.refresh() or [self.init]
            for process in others:
                with suppress(*GONE):
                    if process.pid not in earlier and process.ppid() in {self.init.pid, kernel.pid, *ended}:
                        ended.add(process.pid)
                        process.kill()
            if len(ended) == count:
                return ended

    def _scan(self) -> None:
        # psutil would read every process of the host at each sample. This reads only the new ones.
        load = read_file("/proc/loadavg").split()
        latest = load[3].partition("/")[2] + " " + load[4]  # how many tasks there are, and the newest
        if latest == self._last_pid and len(self.members) == 1:
            return
        self._last_pid = latest
        present = _present()
        for pid, _ in self._examined - present:
            self.members.pop(pid, None)
        parent_of = {}
        for pid, _ in sorted(present - self._examined):
            with suppress(*GONE):
                parent_of[pid] = int(stat_fields(pid)[1])
        self._examined = present
        while found := [pid for pid, up in parent_of.items() if up == self.init.pid or up in self.members]:
            for pid in found:
                del parent_of[pid]
                with suppress(*GONE):
                    self.members[pid] = psutil.Process(pid)
        # One whose parent ended during the scan has a new parent by the next.
        known = {pid for pid, _ in present} | {0}
        if orphans := {pid for pid, up in parent_of.items() if up not in known or not psutil.pid_exists(up)}:
            self._examined = {entry for entry in present if entry[0] not in orphans}
            self._last_pid = ""


def _present() -> set[tuple[int, int]]:
    """Every process of the host, with an inode that tells it from a later one with its id."""
    return {(int(entry.name), entry.inode()) for entry in os.scandir("/proc") if entry.name.isdecimal()}
