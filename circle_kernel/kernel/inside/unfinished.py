"""Inside the kernel: which of the code's functions are still to act, once a cell has ended.

From outside, a thread that waits to start the load looks like a library's, and an alarm or a task is not seen at all.
"""

import asyncio
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from functools import partial
from multiprocessing.managers import Server
from types import FrameType
from typing import Any

from circle_kernel.confine.linux import PR_SET_NAME, call
from circle_kernel.kernel.inside.failures import OUR_TASKS, before
from circle_kernel.kernel.notes import Notes
from circle_kernel.kernel.protocol import SERVER_NAME

_AGAIN_S = 0.1
_TIMERS = {
    signal.ITIMER_REAL: signal.SIGALRM,
    signal.ITIMER_VIRTUAL: signal.SIGVTALRM,
    signal.ITIMER_PROF: signal.SIGPROF,
}
_SCHEDULERS = ("sched", "asyncio.base_events")  # in a thread, these hold functions that no stack shows
_AWAITS_ANOTHER = ("asyncio.queues", "asyncio.locks")


class UnfinishedWork:
    def __init__(self, notes: Notes, work: str) -> None:
        self._notes, self._work = notes, work
        self._next: asyncio.TimerHandle | None = None

    def install(self, shell: Any) -> None:
        self._variables = shell.user_ns
        self._notes.set_unfinished([])
        shell.events.register("post_run_cell", lambda _: None if shell.forked else self._note())
        if sys.platform == "linux":
            before(Server, "serve_forever", lambda _: call("prctl", PR_SET_NAME, SERVER_NAME, 0, 0, 0))

    def _note(self) -> None:
        """Again and again while there are any, since the warden goes on watching."""
        loop: Any = asyncio.get_running_loop()
        functions = [*self._in_threads(), *((0, name) for name in (*_on_alarms(), *self._on_loop(loop)))]
        self._notes.set_unfinished(functions)
        if self._next:
            self._next.cancel()
        self._next = loop.call_later(_AGAIN_S, self._note) if functions else None

    def _in_threads(self) -> Iterator[tuple[int, str]]:
        frames = sys._current_frames()
        for thread in threading.enumerate():
            if thread is threading.main_thread() or not (top := frames.get(thread.ident or 0)):
                continue
            stack = [frame for frame, _ in traceback.walk_stack(top)]
            own = [frame.f_code.co_name for frame in stack if self._is_own(frame)]
            if isinstance(thread, threading.Timer) and not own and not thread.finished.is_set():
                yield 0, _name(thread.function)
            elif own:
                yield -1 if "queue" in map(_module, stack[:2]) else thread.native_id or 0, own[-1]
            elif any(_module(frame) in _SCHEDULERS for frame in stack) and not any(
                _module(frame).startswith(OUR_TASKS) for frame in stack
            ):
                yield thread.native_id or 0, ""

    def _on_loop(self, loop: Any) -> Iterator[str]:
        for task in asyncio.all_tasks(loop):
            frames: list[FrameType] = []
            awaited: object = task.get_coro()
            while frame := getattr(awaited, "cr_frame", None):
                frames, awaited = [*frames, frame], getattr(awaited, "cr_await", None)
            own = [frame.f_code.co_name for frame in frames if self._is_own(frame)]
            if own and _module(frames[-1]) not in _AWAITS_ANOTHER:
                yield own[0]
        for handle in (*loop._scheduled, *loop._ready):
            callback = _unwrapped(handle._callback)
            if getattr(callback, "__globals__", None) is self._variables:
                yield _name(callback)

    def _is_own(self, frame: FrameType) -> bool:
        return frame.f_globals is self._variables or frame.f_code.co_filename.startswith(f"{self._work}/")


def _on_alarms() -> Iterator[str]:
    for timer, number in _TIMERS.items():
        if signal.getitimer(timer)[0] and callable(handler := signal.getsignal(number)):
            yield _name(handler)


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _unwrapped(function: object) -> object:
    return function.func if isinstance(function, partial) else function


def _name(function: object) -> str:
    return str(getattr(_unwrapped(function), "__name__", ""))
