"""In the warden: deciding when the clock may jump, and by how much."""

import math
import os
import time
from typing import NamedTuple

from circle_kernel.confine.linux import read_file
from circle_kernel.kernel.board import Board, Slot
from circle_kernel.kernel.notes import Notes
from circle_kernel.kernel.warden.monitor import Monitor
from circle_kernel.kernel.warden.tree import GONE, Tree
from circle_kernel.records import Projection

_TICK_S, _IDLE_TICK_S = 0.01, 0.05
_OBSERVED_S = 2.0  # a loop runs for real this long before its trend is trusted
_STEP_S = 1.0  # many small jumps land all over a pass, as time would, so summed stretches grow in proportion
_SHORT_SLEEP_S = 0.5  # within a loop, a sleep up to this long is part of the loop's trend
_QUIET_SHARE = 0.05
_RATE_MARGIN, _LIMIT_SHARE = 2.0, 0.9


class _Reading(NamedTuple):
    observed_s: float  # the clock, without the jumps that were projected
    busy_s: float
    written: float
    made: float
    # What each limit holds.
    memory: float
    disk: float
    files: float
    processes: float
    output: float


def _is_runnable(path: str) -> bool:
    return read_file(f"{path}/stat").rpartition(")")[2].split()[0] in "RD"


class Skipper:
    def __init__(self, board: Board, monitor: Monitor, tree: Tree, notes: Notes) -> None:
        self._board, self._monitor, self._tree, self._notes = board, monitor, tree, notes
        # The kernel is idle now. Its threads, all but the one that runs cells, are no part of the code.
        pid = tree.refresh()[0].pid
        self._kernel_threads = set(os.listdir(f"/proc/{pid}/task")) - {str(pid)}
        self._command = read_file(f"/proc/{pid}/cmdline")
        board.held = 0
        self._inner_ids: dict[str, int] = {}
        self._ran_ns: dict[str, int] = {}
        self._paths: dict[int, str] = {}  # in /proc, of each waiting thread
        self._looked = self._next_look = self._sampled_s = self._projected_at_first_s = 0.0
        self._readings: list[_Reading] = []  # since all the work became waiting

    def begin_cell(self) -> None:
        self._readings.clear()

    def tick(self, left_s: float) -> float:
        """Jump if that is safe, by at most `left_s`. Returns the seconds until the next look."""
        if (wait_s := self._next_look - time.monotonic()) > 0:
            return wait_s
        self._board.pulse += 1
        slots = None if self._board.held else self._waiting_threads()
        if not slots:
            self._readings.clear()
        else:
            self._jump(slots, left_s)
        self._next_look = time.monotonic() + (_TICK_S if slots else _IDLE_TICK_S)
        return max(0.0, self._next_look - time.monotonic())

    def _waiting_threads(self) -> list[Slot] | None:
        """The threads that wait for the clock, or None if any other is at work."""
        slots, ran_ns, working = [], {}, False
        now, before = time.monotonic(), self._looked
        self._looked, self._paths = now, {}
        try:
            for process in self._tree.refresh():
                if read_file(f"/proc/{process.pid}/cmdline") not in (self._command, ""):
                    return None  # another program, which keeps real time
                for thread in set(os.listdir(f"/proc/{process.pid}/task")) - self._kernel_threads:
                    path = f"/proc/{process.pid}/task/{thread}"
                    ran_ns[thread] = int(read_file(f"{path}/schedstat").split()[0])
                    slot = self._board.slot(inner := self._inner_id(path))
                    if slot.thread == inner and (slot.in_loop or slot.sleep_until):
                        slots.append(Slot.from_buffer_copy(slot))
                        self._paths[inner] = path
                    else:
                        ran_s = (ran_ns[thread] - self._ran_ns.get(thread, 0)) / 1e9
                        working |= _is_runnable(path) or ran_s > _QUIET_SHARE * (now - before)
        except GONE:
            return None
        self._ran_ns = ran_ns
        return None if working else slots

    def _inner_id(self, path: str) -> int:
        if path not in self._inner_ids:
            ids = next(line for line in read_file(f"{path}/status").splitlines() if line.startswith("NSpid"))
            self._inner_ids[path] = int(ids.split()[-1])
        return self._inner_ids[path]

    def _jump(self, slots: list[Slot], left_s: float) -> None:
        now = time.monotonic() + self._board.skipped_s
        if not self._readings or self._monitor.latest.t_s != self._sampled_s:
            self._read()
        # A long sleep ends a jump, since what follows it has not been seen often enough.
        ends = [slot.loop_until for slot in slots if slot.in_loop]
        ends += [
            slot.sleep_until
            for slot in slots
            if slot.sleep_until and (not slot.in_loop or slot.sleep_s > _SHORT_SLEEP_S)
        ]
        ahead_s = min(ends, default=math.inf) - now
        runs = any(
            slot.in_loop and not (slot.sleep_until and slot.sleep_s > _SHORT_SLEEP_S) for slot in slots
        )
        if runs and math.isfinite(ahead_s) and self._project(min(ahead_s, left_s), len(slots)):
            return
        if self._in_cell() and all(map(self._is_asleep, slots)):  # nothing runs, so nothing is lost
            self._skip(Projection(min(left_s, *(slot.sleep_until - now for slot in slots))))

    def _in_cell(self) -> bool:
        """Outside a cell, threads that only sleep are at rest, and nobody is waiting for them."""
        return bool(self._notes.cells_started > self._notes.cells_ended)

    def _is_asleep(self, seen: Slot) -> bool:
        """A thread that another has just woken shows its time-out until it gets to run."""
        try:
            woken = seen.wakeable and _is_runnable(self._paths[seen.thread])
        except GONE:
            return False
        return not woken and bool(0 < seen.sleep_until == self._board.slot(seen.thread).sleep_until)

    def _project(self, ahead_s: float, threads: int) -> bool:
        monitor, readings = self._monitor, self._readings
        if ahead_s < 2 * _TICK_S or readings[-1].observed_s - readings[0].observed_s < _OBSERVED_S:
            return False
        if self._rates(ahead_s) is None:
            return False
        monitor.sample()  # a burst may have come since the last one
        self._read()
        if monitor.cell.breach or (rates := self._rates(ahead_s)) is None:
            return False
        cores = min(rates.busy_s, monitor.profile.cores)
        if cores < _QUIET_SHARE and not self._in_cell():
            return False
        step_s = min(_STEP_S, ahead_s - _TICK_S)
        if cores > 0:  # it stops just past the CPU limit, as the code would
            step_s = min(step_s, (monitor.profile.cpu_s - monitor.cpu_s) / cores + _TICK_S)
        grown = (round(rate * step_s) for rate in (rates.memory, rates.written, rates.made))
        self._skip(Projection(step_s, cores * step_s, *grown))
        self._board.projected_s += step_s
        self._board.skipped_cpu_s += cores * step_s / max(1, min(threads, len(self._tree.members) - 1))
        return True

    def _rates(self, ahead_s: float) -> _Reading | None:
        """Growth a second, from the peak of the older half to that of the newer. None if a limit is in reach."""
        readings, limits = self._readings, self._monitor.profile
        middle_s = (readings[0].observed_s + readings[-1].observed_s) / 2
        older = _Reading(*map(max, zip(*(r for r in readings if r.observed_s <= middle_s), strict=True)))
        newer = _Reading(*map(max, zip(*(r for r in readings if r.observed_s > middle_s), strict=True)))
        span_s = newer.observed_s - older.observed_s
        rates = _Reading(*(max(0.0, new - old) / span_s for old, new in zip(older, newer, strict=True)))
        ahead_s += self._board.projected_s - self._projected_at_first_s  # growth that earlier jumps left out
        for name, limit in (
            ("memory", limits.memory_bytes),
            ("disk", limits.disk_bytes),
            ("files", limits.files),
            ("processes", limits.processes),
            ("output", limits.output_bytes),
        ):
            rate, held = getattr(rates, name), getattr(newer, name)
            if _RATE_MARGIN * rate * ahead_s > _LIMIT_SHARE * (limit - held):
                return None
        return rates

    def _read(self) -> None:
        monitor, sample = self._monitor, self._monitor.latest
        if not self._readings:
            self._projected_at_first_s = self._board.projected_s
            monitor.sample()
            sample = monitor.latest
        self._sampled_s = sample.t_s
        self._readings.append(
            _Reading(
                sample.t_s - self._board.projected_s,
                sample.cpu_s + monitor.cpu.wait_s,
                sample.disk_written_bytes,
                monitor.disk.files_made,
                sample.memory_bytes,
                sample.disk_bytes,
                sample.files,
                sample.processes,
                sample.output_bytes,
            )
        )

    def _skip(self, projection: Projection) -> None:
        if projection.skipped_s > 0:
            self._board.skipped_s += projection.skipped_s
            self._monitor.skip(projection)
