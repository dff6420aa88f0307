"""For each limit alone: how much honest work each value keeps, and what runaway code spends before it acts.

Both are worked out from trials that were measured under looser limits, so nothing runs again.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from circle_kernel.harden.fitting import Programs
from circle_kernel.profiles import LIMITS, limit_value
from circle_kernel.records import Measurement, Profile

# Each limit's field of a Sample, and the cost that it is there to cut.
_LIMITS = {
    "wall": ("t_s", "cpu_s"),
    "cpu": ("cpu_s", "cpu_s"),
    "memory": ("memory_bytes", "memory_byte_s"),
    "disk": ("disk_bytes", "disk_written_bytes"),
    "files": ("files", "disk_written_bytes"),
    "processes": ("processes", "cpu_s"),
    "output": ("output_bytes", "cpu_s"),
}


@dataclass(frozen=True)
class Point:
    value: float  # of the limit
    kept: float  # the share of honest work
    cost: float | None  # the mean over runaway trials; None without any


@dataclass(frozen=True)
class Curve:
    limit: str
    cost: str  # a field of Result
    points: tuple[Point, ...]  # from the tightest value to the baseline's

    def knee(self, keep: float) -> Point | None:
        """The tightest value that keeps that share."""
        return next((point for point in self.points if point.kept >= keep - 1e-9), None)


def curves(programs: Programs, runaway: Sequence[Measurement], baseline: Profile) -> tuple[Curve, ...]:
    found, completed = [], [needs for needs in programs.values() if needs]
    for key, (field, cost) in _LIMITS.items() if completed else ():
        needs = np.array([each[key] for each in completed])
        least, most = LIMITS[key].least, limit_value(baseline, key)
        between = np.geomspace(least, most, 48)
        between = between if isinstance(least, float) else between.round()
        values = np.unique(np.clip([*needs, *between], least, most))
        spent = [_spent(measured, field, cost, values) for measured in runaway if measured.timeline]
        kept = [int((needs <= value).sum()) / len(programs) for value in values]
        costs = [float(np.mean(each)) for each in zip(*spent, strict=True)] if spent else [None] * len(values)
        points = map(Point, values.tolist(), kept, costs)
        found.append(Curve(key, cost, tuple(points)))
    return tuple(found)


def _spent(measured: Measurement, field: str, cost: str, values: np.ndarray) -> np.ndarray:
    """The cost up to the moment at which each value is passed, taking growth between two samples as steady."""

    def column(name: str) -> np.ndarray:
        return np.array([0, *(getattr(sample, name) for sample in measured.timeline)], dtype=float)

    times, memory = column("t_s"), column("memory_bytes")
    steps = (
        np.diff(times) * (memory[1:] + memory[:-1]) / 2 if cost == "memory_byte_s" else np.diff(column(cost))
    )
    if field == "t_s":  # the wall limit ends one cell, and the next has a clock of its own
        starts = np.array([0.0, *(cell.started_s for cell in measured.cells)])
        # One that ran on past that limit was given back the time that neighbours took.
        paces = np.array([1.0, *(max(1, cell.clock_s / measured.profile.wall_s) for cell in measured.cells)])
        cell = np.searchsorted(starts, times[:-1], side="right") - 1
        before, after = ((ends - starts[cell]) / paces[cell] for ends in (times[:-1], times[1:]))
    else:
        peaks = np.maximum.accumulate(column(field))
        before, after = peaks[:-1], peaks[1:]
    limits = values[:, None]
    shares = np.where(after <= limits, 1, np.clip((limits - before) / np.maximum(after - before, 1e-9), 0, 1))
    spent: np.ndarray = shares @ steps
    return spent
