"""Inside the kernel: shifted clocks, waits that follow them, and loops that report their deadlines."""

import builtins
import math
import multiprocessing.connection
import operator
import os
import sys
import threading
import time
import timeit
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import wraps
from time import monotonic, sleep
from typing import Any

from circle_kernel.kernel.board import Board, Slot
from circle_kernel.kernel.inside.clock.rewrite import RUNTIME

_SLICE_S = 0.01  # a wait looks at the clock this often
_LEAST_PASSES, _LEAST_BURSTS = 4, 2  # before a loop's habits count as known


class _StandIn(staticmethod):  # type: ignore[type-arg]
    """Like the built-in function that it replaces, it takes no `self` in a class, and is pickled by name."""

    def __reduce__(self) -> str:
        return self.__name__


class FastClock:
    def __init__(self, board: Board) -> None:
        self.board = board
        self.bursts: defaultdict[int, int] = defaultdict(int)  # how often each counted branch has run
        self._threads = threading.local()
        self._cpu_at_start_s = board.skipped_cpu_s

    def install(self) -> None:
        board = self.board
        setattr(builtins, RUNTIME, self)
        os.register_at_fork(after_in_child=self._forked)
        for name in ("time", "monotonic", "perf_counter"):
            _shift(name, lambda: board.skipped_s)
        _shift("process_time", lambda: board.skipped_cpu_s - self._cpu_at_start_s)
        timeit.default_timer = time.perf_counter
        wait, join, select = threading.Event.wait, threading.Thread.join, multiprocessing.connection.wait

        def joined(thread: threading.Thread, timeout: float | None) -> bool:
            join(thread, timeout)
            return not thread.is_alive()

        def follow(attempt: Callable[..., Any]) -> Callable[..., Any]:
            return lambda subject, timeout=None: self._wait(lambda limit: attempt(subject, limit), timeout)

        def wait_by_clock(event: threading.Event, timeout: float | None = None) -> Any:
            # A print waits for ipykernel's own thread to send it, which is work and not a sleep.
            sending = sys._getframe(1).f_globals.get("__name__", "").startswith("ipykernel.")
            return (wait if sending else follow(wait))(event, timeout)

        def join_by_clock(thread: threading.Thread, timeout: float | None = None) -> None:
            follow(joined)(thread, timeout)

        for owner, name, waiter in (
            (time, "sleep", _StandIn(wraps(sleep)(lambda seconds: self._wait(sleep, seconds)))),
            (threading.Event, "wait", wait_by_clock),
            (threading.Thread, "join", join_by_clock),
            (multiprocessing.connection, "wait", follow(select)),
        ):
            setattr(owner, name, waiter)

    def now(self) -> float:
        return monotonic() + float(self.board.skipped_s)

    def shift(self, now: Any) -> Any:
        """Only `datetime`'s own: the code's function of the same name has read a shifted clock already."""
        if not isinstance(owner := getattr(now, "__self__", None), type) or not issubclass(owner, datetime):
            return now
        return lambda *zone, **named: now(*zone, **named) + timedelta(seconds=self.board.skipped_s)

    @contextmanager
    def loop(self, sites: int, bursts: list[int]) -> Iterator["_Loop"]:
        stack = self._stack()
        stack.append(loop := _Loop(self, sites, bursts))
        self.publish()
        try:
            yield loop
        finally:
            stack.pop()
            self.publish()

    def publish(self) -> None:
        stack, slot = self._stack(), self._slot()
        slot.loop_until = min((loop.until for loop in stack), default=0.0)
        slot.in_loop = bool(stack)

    def _wait(self, attempt: Callable[[Any], Any], timeout: Any) -> Any:
        """Repeat a short real wait until it succeeds, or the shifted clock has moved by `timeout`."""
        if not isinstance(timeout, int | float) or not _SLICE_S < timeout < threading.TIMEOUT_MAX:
            return attempt(timeout)
        for loop in self._stack():
            loop.review()
        slot, until = self._slot(), self.now() + timeout
        slot.wakeable, slot.sleep_s, slot.sleep_until = attempt is not sleep, timeout, until
        try:
            while not (result := attempt(max(0.0, min(_SLICE_S, until - self.now())))) and self.now() < until:
                pass
            return result
        finally:
            slot.sleep_until = 0.0

    def _stack(self) -> list["_Loop"]:
        stack: list[_Loop] = self._threads.__dict__.setdefault("stack", [])
        return stack

    def _slot(self) -> Slot:
        slot = self.board.slot(thread := threading.get_native_id())
        if slot.thread != thread:
            slot.in_loop, slot.sleep_until, slot.thread = 0, 0.0, thread
        return slot

    def _forked(self) -> None:
        self._cpu_at_start_s = self.board.skipped_cpu_s


@dataclass
class _Site:
    """One comparison with a deadline, and how fast its gap closes."""

    first: tuple[float, float]  # a time, and the gap then
    passes: int = 1
    real_rate: float = 0.0  # before any jump
    until: float = 0.0


def _comparison(compare: Callable[[Any, Any], Any]) -> Callable[["_Loop", int, bool, Any, Any], Any]:
    def check(loop: "_Loop", site: int, ends: bool, left: Any, right: Any) -> Any:
        result = compare(left, right)
        if loop.pulses[site] != loop.board.pulse:
            loop.measure(site, left, right, holds=bool(result) != ends)
        return result

    return check


class _Loop:
    lt, le, gt, ge = map(_comparison, (operator.lt, operator.le, operator.gt, operator.ge))

    def __init__(self, clock: FastClock, sites: int, bursts: list[int]) -> None:
        self.board, self.pulses = clock.board, [-1] * sites
        self._clock, self._sites = clock, dict[int, _Site]()
        self._bursts = {number: clock.bursts[number] + _LEAST_BURSTS for number in bursts}
        self._projected_at_start_s, self._started = self.board.projected_s, clock.now()
        self._range: tuple[Iterator[int], int] | None = None
        self.until = 0.0 if sites or bursts else math.inf

    def over(self, items: Any) -> Any:
        """A `range` ends the loop by work, unless it is too long to run out before the deadline."""
        iterator = iter(items)
        self._range = iterator, _left(iterator)
        return iterator

    def measure(self, number: int, left: Any, right: Any, holds: bool) -> None:
        self.pulses[number], now = self.board.pulse, self._clock.now()
        try:
            difference = abs(left - right)
            gap = difference.total_seconds() if isinstance(difference, timedelta) else float(difference)
        except (TypeError, ValueError, OverflowError):
            return
        site = self._sites.setdefault(number, _Site((now, gap), passes=0))
        site.passes += 1
        rate = (site.first[1] - gap) / max(now - site.first[0], 1e-9)
        if self.board.projected_s == self._projected_at_start_s:
            site.real_rate = rate
        # A gap that does not follow the jumps is being closed by work, whatever the syntax suggested.
        follows = holds and site.passes >= _LEAST_PASSES and rate > max(0.0, site.real_rate / 2)
        site.until = now + gap / max(rate, site.real_rate) if follows else 0.0
        self.review()

    def review(self) -> None:
        known = len(self._sites) == len(self.pulses) and all(
            self._clock.bursts[number] >= enough for number, enough in self._bursts.items()
        )
        self.until = min((site.until for site in self._sites.values()), default=math.inf) if known else 0.0
        if self._range and self.until:
            now, left = self._clock.now(), _left(self._range[0])
            ran_s = now - self._started - (self.board.projected_s - self._projected_at_start_s)
            if 2 * (self._range[1] - left) * (self.until - self._started) > self._range[1] * ran_s:
                self.until = 0.0
        self._clock.publish()


def _left(iterator: Any) -> int:
    return int(iterator.__length_hint__()) if hasattr(iterator, "__length_hint__") else 0


def _shift(name: str, offset: Callable[[], float]) -> None:
    seconds, nanoseconds = getattr(time, name), getattr(time, f"{name}_ns")
    setattr(time, name, _StandIn(wraps(seconds)(lambda: seconds() + offset())))
    setattr(time, f"{name}_ns", _StandIn(wraps(nanoseconds)(lambda: nanoseconds() + int(offset() * 1e9))))
