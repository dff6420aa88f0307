"""Telling, at a fraction of a sample's cost, that a lone process has done nothing but compute."""

import mmap
import sys

from circle_kernel.confine.linux import stat_fields
from circle_kernel.kernel.notes import Notes
from circle_kernel.kernel.warden.disk import DiskGauge
from circle_kernel.kernel.warden.tree import GONE, Tree
from circle_kernel.units import MIB

_LONGEST_S = 1.0  # spikes and refusals show only in a full sample


class QuickCheck:
    def __init__(self, tree: Tree, disk: DiskGauge, notes: Notes) -> None:
        self._tree, self._disk, self._notes = tree, disk, notes
        self._signs: tuple[object, ...] = ()
        self._resident_bytes = 0
        self._until_s = 0.0

    def passes(self, now_s: float) -> bool:
        """Whether the last full sample still stands, but for CPU time. If not, take one before asking again."""
        members, notes = self._tree.refresh(), self._notes
        until_s, self._until_s = self._until_s, 0.0
        if sys.platform != "linux" or len(members) != 1:
            return False
        try:
            stat = stat_fields(members[0].pid)
        except GONE:
            return False
        resident_bytes, threads, reaped_faults = int(stat[21]) * mmap.PAGESIZE, stat[17], stat[8]
        held = self._disk.held_bytes, self._disk.held_files, self._disk.peek_shared()
        signs = threads, reaped_faults, held, notes.output_bytes, notes.refusals()
        same = signs == self._signs and abs(resident_bytes - self._resident_bytes) < MIB
        if same and now_s < until_s and not self._disk.may_have_changed():
            self._until_s = until_s
            return True
        self._signs, self._resident_bytes, self._until_s = signs, resident_bytes, now_s + _LONGEST_S
        return False

    def end(self) -> None:
        self._until_s = 0.0
