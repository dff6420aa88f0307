"""Inside the kernel: waits that the warden may cut short, and clocks that follow its jumps."""

import builtins
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import wraps
from time import monotonic, sleep
from typing import Any

from circle_kernel.kernel.clock_state import SLICE_S, ClockState
from circle_kernel.kernel.inside.clock.loops import is_fixed, is_tally
from circle_kernel.kernel.inside.clock.plain import CLOCKS

RUNTIME = "__fast_clock__"  # the built-in name of the kernel's FastClock
_SHORTEST_SLEEP_S, _LONGEST_SLEEP_S = 0.05, 1e9  # Python refuses one that is far longer
_WATCHED_S = 0.5  # a steady loop runs for this long before a jump
_LONGEST_PASS_S = 0.05  # a loop overruns its deadline by up to a pass, and a jump changes by how much
_MOST_READINGS = 50_000  # a shifted clock is slower to read: this many cost about 10 ms

Values = Callable[[], list[Any]]


class FastClock:
    """Python's own clocks stay in place until the first jump, so until then all code runs at its own speed."""

    def __init__(self, clock_state: ClockState, variables: dict[str, Any]) -> None:
        self.clock_state, self._variables = clock_state, variables
        self.in_steady_loop = False
        self._gaps: Values | None = None  # of that loop, until it has had its jump
        self._loop_started = 0.0
        self._passes = self._readings = 0
        self._shifted = False

    def install(self) -> None:
        setattr(builtins, RUNTIME, self)
        self.clock_state.until = 0.0  # an earlier kernel may have died in a wait

        @wraps(sleep)
        def skippable(seconds: Any, /) -> None:
            worth_it = type(seconds) in (int, float) and _SHORTEST_SLEEP_S <= seconds < _LONGEST_SLEEP_S
            if (
                worth_it
                and not self.clock_state.held
                and threading.current_thread() is threading.main_thread()
            ):
                self._wait(seconds, busy=False)
            else:
                sleep(seconds)

        if not self.clock_state.held:
            self._replace("sleep", skippable)
            self._follow_jumps()  # those of an earlier kernel, which would otherwise show in this one's first wait

    def hold(self) -> None:
        """Keep real time from now on. If the clock has jumped already, the trial must run again."""
        self.clock_state.held = True
        self._replace("sleep", sleep)

    @contextmanager
    def loop(self, inputs: Values, tallies: Values, gaps: Values) -> Iterator[None]:
        self.in_steady_loop = False
        with suppress(NameError):  # the loop itself will raise it, if it gets that far
            if not self.clock_state.held and all(map(is_fixed, inputs())) and all(map(is_tally, tallies())):
                self.in_steady_loop, self._gaps = True, gaps
                self._loop_started, self._passes = monotonic(), 0
        try:
            yield
        finally:
            self.in_steady_loop, self._gaps = False, None

    def passing(self) -> bool:
        """Called before each pass of a steady loop. Its last passes are real, so that it ends by itself."""
        if self._gaps and (watched_s := monotonic() - self._loop_started) > _WATCHED_S:
            gaps, self._gaps = self._gaps, None
            if watched_s < _LONGEST_PASS_S * self._passes:
                self._wait(min(gaps(), default=math.inf) - 2 * _LONGEST_PASS_S, busy=True)
        self._passes += 1
        return True

    def _wait(self, seconds: float, busy: bool) -> None:
        """For as long as the warden does not jump, this spends the time as the code would have."""
        clock_state = self.clock_state
        until = monotonic() + clock_state.skipped_s + seconds
        try:
            clock_state.busy, clock_state.until = busy, until
            while (left_s := until - clock_state.skipped_s - monotonic()) > 0:
                if not busy:
                    sleep(min(SLICE_S, left_s))
        finally:
            clock_state.until = 0.0
            self._follow_jumps()

    def _follow_jumps(self) -> None:
        if self.clock_state.skipped_s and not self._shifted:
            self._shifted = True
            for name in CLOCKS:
                self._shift(name)

    def _shift(self, name: str) -> None:
        real, clock_state, in_ns = getattr(time, name), self.clock_state, name.endswith("_ns")

        @wraps(real)
        def shifted() -> Any:
            if not self.in_steady_loop:
                self._readings += 1
                if self._readings > _MOST_READINGS:  # a loop gets less done than it would in real time
                    clock_state.held = True
            return real() + (int(clock_state.skipped_s * 1e9) if in_ns else clock_state.skipped_s)

        self._replace(name, shifted)

    def _replace(self, name: str, new: Callable[..., Any]) -> None:
        old = getattr(time, name)
        setattr(time, name, new)
        self._variables.update({key: new for key, value in self._variables.items() if value is old})
