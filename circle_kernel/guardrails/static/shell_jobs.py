"""A shell's background jobs.

Each is followed when it starts, so that a loop multiplies what it writes. The clocks are then put back until
something waits for it.
"""

import math
from collections.abc import Callable

from circle_kernel.guardrails.static.machine import Exceeded, Machine, Table
from circle_kernel.guardrails.static.tasks import LASTING_S

_CLOCKS = ("clock", "cpu")


class BackgroundJobs:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self._alive: Table = {"count": 0}
        self._most_alive, self._place = 0.0, machine.place  # as of the last job that was counted
        self._ends: dict[str, tuple[float, float]] = {}  # by job, what the two clocks will read
        self._busy: Exceeded | None = None  # from a job that computes until a limit

    def start(self, work: Callable[[], object], *, may_be_killed: bool) -> str:
        """Returns the job's name."""
        machine, passed = self.machine, None
        before, place, peaks = dict(machine.meters), machine.place, dict(machine.peaks)
        with machine.recording() as changes:
            try:
                work()
            except Exceeded as exceeded:
                timed = exceeded.resource in ("wall", "cpu")
                if exceeded.resource == "processes" or not (timed or may_be_killed):
                    raise
                passed = exceeded
        clock, cpu = (machine.meters[meter] for meter in _CLOCKS)
        lasted_s = clock - before["clock"]
        if passed:
            machine.undo_use(changes)
            machine.peaks = peaks
            if not may_be_killed and cpu - before["cpu"] >= lasted_s / 2:
                self._busy = passed
        for meter in _CLOCKS:
            machine.write(machine.meters, meter, before[meter])
        machine.place = place
        machine.compute(3e-4)
        if lasted_s > LASTING_S:
            self._count(lasted_s)
        name = machine.vague()
        self._ends[name] = (clock, cpu)
        return name

    def _count(self, lasted_s: float) -> None:
        """Jobs that are started at this pace overlap only so far."""
        machine = self.machine
        # Kept in the table, so that it moves on with the clock when a loop skips passes.
        pause_s = machine.meters["clock"] - self._alive.get("started", -math.inf)
        most = lasted_s / pause_s if 0 < pause_s < math.inf else 0
        machine.write(self._alive, "count", min(self._alive["count"], most) + 1)
        machine.write(self._alive, "started", machine.meters["clock"])
        self._most_alive, self._place = most + 1, machine.place
        self._check_count()

    def _check_count(self) -> None:
        """A loop's last passes may have been skipped, so this is also asked when the jobs end."""
        place, self.machine.place = self.machine.place, self._place
        self.machine.check_processes(min(self._alive["count"], self._most_alive))
        self.machine.place = place

    def wait(self, names: list[str]) -> None:
        """For the named jobs, or for all."""
        machine = self.machine
        self._check_count()
        machine.step(len(self._ends) // 8)
        for name in names or list(self._ends):
            for meter, end in zip(_CLOCKS, self._ends.pop(name, (0, 0)), strict=True):
                machine.write(machine.meters, meter, max(machine.meters[meter], end))
        machine.write(self._alive, "count", 0)
        machine.check()

    def kill(self) -> None:
        """Which jobs a signal reaches is not followed, so it ends them all."""
        self._check_count()
        self._ends.clear()
        self.machine.write(self._alive, "count", 0)

    def leave(self) -> None:
        """The script ends. A cell is watched until its processes rest, so a busy job holds it up."""
        self._check_count()
        if self._busy:
            raise self._busy
