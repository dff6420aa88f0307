"""In the warden: moving the clock to the end of the kernel's wait, and never past a limit."""

import math
import time

from circle_kernel.kernel.clock_state import SLICE_S, ClockState
from circle_kernel.kernel.warden.monitor import Monitor
from circle_kernel.records import Projection

_TICK_S = 0.01
# The end of a wait is real. A sleep would otherwise see the jump late, and many late sleeps add up.
_REAL_END_S = 1.5 * SLICE_S


def skip_ahead(clock_state: ClockState, monitor: Monitor, left_s: float) -> float:
    """Jump if the kernel is waiting, by at most `left_s`. Returns the seconds until the next look."""
    if clock_state.held:
        return math.inf
    if _room_s(clock_state, monitor) > _TICK_S:
        wall_limit_s = monitor.now_s + left_s
        monitor.sample()  # with a sample at each end, the timeline shows what was held in between
        busy, step_s = clock_state.busy, min(_room_s(clock_state, monitor), wall_limit_s - monitor.now_s)
        if step_s > 0 and not monitor.cell.fatal:
            clock_state.skipped_s += step_s
            monitor.skip(Projection(step_s, step_s if busy else 0.0))
            monitor.sample()
            return 0.0
    return _TICK_S


def _room_s(clock_state: ClockState, monitor: Monitor) -> float:
    ahead_s = float(clock_state.until - clock_state.skipped_s) - time.monotonic() - _REAL_END_S
    return min(ahead_s, monitor.profile.cpu_s - monitor.cpu_s) if clock_state.busy else ahead_s
