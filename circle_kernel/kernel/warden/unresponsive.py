"""Telling a kernel that the code's own rlimit has left unable to answer from code that is still at work."""

from contextlib import suppress

from circle_kernel.confine.linux import read_file
from circle_kernel.kernel.notes import Notes
from circle_kernel.kernel.warden.monitor import Monitor
from circle_kernel.kernel.warden.tree import GONE, Tree
from circle_kernel.records import Sample

_ANSWER_S = 1.5  # a healthy kernel needs milliseconds, before and after a cell's statements


class Unresponsive:
    def __init__(self, tree: Tree, notes: Notes) -> None:
        self.found = False
        self._tree, self._notes = tree, notes
        self._given = ""
        self._busy: Sample | None = None
        self._since_s: float | None = None

    def begin_kernel(self) -> None:
        self._given, self._notes.in_code = self._limits(), 0

    def begin_cell(self) -> None:
        self.found, self._since_s = False, None

    def check(self, monitor: Monitor, left_s: float) -> bool:
        """While a cell's answer is awaited, with `left_s` to its wall limit."""
        own_s = monitor.now_s - monitor.cell_wait_s
        # The kernel may be drawing the cell's plots, so it must be at rest.
        working = monitor.cell.busy is not self._busy
        self._busy = monitor.cell.busy
        if self._notes.in_code or working or self._since_s is None:
            self._since_s = own_s
        elif own_s - self._since_s > (_ANSWER_S if left_s else _ANSWER_S / 5):
            self.found = self._limits() != self._given
        return self.found

    def _limits(self) -> str:
        with suppress(*GONE):
            return read_file(f"/proc/{self._tree.refresh()[0].pid}/limits")
        return self._given
