"""Inside the kernel: noting the errors that end a thread, a task or a child.

None of them ends the cell, so without these notes broken code would look like code that held back.
"""

import asyncio
import concurrent.futures
import contextlib
import multiprocessing.pool
import multiprocessing.process
import os
import queue
import re
import shutil
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from functools import wraps
from typing import Any

from circle_kernel.kernel.notes import Notes
from circle_kernel.records import FailureKind

# These say that time is up or that there is no more to do.
_SIGNALS = (TimeoutError, subprocess.TimeoutExpired, multiprocessing.TimeoutError, StopIteration, queue.Empty)
_SIGNALS_TOO = (StopAsyncIteration, concurrent.futures.CancelledError, queue.Full, asyncio.QueueEmpty)
_NO_MORE = ("pop from ", "popitem()", "Ran out of input")
_ALARMS = (signal.SIGALRM, signal.SIGVTALRM, signal.SIGPROF, signal.SIGXCPU)
OUR_TASKS = ("ipykernel", "IPython", "tornado", "zmq")
_UNREAD_SHELL = re.compile(r"<<|[(){}`\\]|\b(?:if|case|while|until|alias|source|PATH|exit|exec)\b")
_SHELL_WORDS = re.compile(
    r"bg|break|cd|command|continue|do|done|eval|export|fg|for|getopts|hash|jobs|local|read|readonly|return|set"
    r"|shift|time|times|trap|type|ulimit|umask|unset|wait|kill|echo|printf|pwd|test|true|false"
)


class Failures:
    def __init__(self, notes: Notes) -> None:
        self._notes = notes

    def install(self, statuses: bool) -> None:
        """With `statuses`, no warden sees processes exit, so those that are waited for are noted here."""
        self._watch_threads_and_tasks()
        self._watch_processes(statuses)

    def died(self, kind: FailureKind, error: object) -> None:
        if isinstance(error, Exception) and not is_planned(error) and not _is_the_kernels(error):
            self._notes.add_failure(kind, type(error).__name__)

    def _watch_threads_and_tasks(self) -> None:
        make_hook = vars(threading)["_make_invoke_excepthook"]  # code may replace `threading.excepthook`

        def noting_hook() -> Callable[[threading.Thread], None]:
            show = make_hook()

            def invoke(thread: threading.Thread) -> None:
                self.died("thread", sys.exception())
                show(thread)

            return invoke

        def created(task: Any, _loop: object, coroutine: Any = None, **_: object) -> None:
            frame = getattr(coroutine, "cr_frame", None)
            if not (frame and frame.f_globals.get("__name__", "").startswith(OUR_TASKS)):
                task.add_done_callback(lambda done: self.died("task", done._exception))

        def before_result(job: Any, _index: int, result: tuple[bool, Any]) -> None:
            if not result[0]:
                self.died("task", result[1])

        def unraisable(event: Any) -> None:
            if "in thread started by" in (event.err_msg or ""):  # one that `threading` did not make
                self.died("thread", event.exc_value)

        vars(threading)["_make_invoke_excepthook"] = noting_hook
        before(sys, "unraisablehook", unraisable)
        after(asyncio.BaseEventLoop, "create_task", created)
        before(concurrent.futures.Future, "set_exception", lambda _, error: self.died("task", error))
        for name in ("ApplyResult", "MapResult", "IMapIterator", "IMapUnorderedIterator"):
            before(getattr(multiprocessing.pool, name), "_set", before_result)

    def _watch_processes(self, statuses: bool) -> None:
        def ended(status: int) -> None:
            if os.WIFSIGNALED(status):
                self._notes.add_death(-os.WTERMSIG(status))
            elif statuses and os.WIFEXITED(status) and (code := os.WEXITSTATUS(status)):
                self._notes.add_failure("missing" if code == 127 else "status", f"status {code}")

        def noting_run(process: Any, *_: object, **__: object) -> None:
            run = process.run

            def noted() -> None:
                try:
                    run()
                except Exception as error:
                    self.died("process", error)
                    raise

            process.run = noted

        def audit(event: str, arguments: tuple[Any, ...]) -> None:
            if event == "os.system":
                self._note_missing(os.fsdecode(arguments[0]))
            elif event == "subprocess.Popen" and arguments[1][:2] == ["/bin/sh", "-c"] and not arguments[3]:
                self._note_missing(os.fsdecode(arguments[1][2]))

        before(multiprocessing.process.BaseProcess, "_bootstrap", noting_run)
        before(subprocess.Popen, "_handle_exitstatus", lambda _, status, *__: ended(status))
        after(os, "system", lambda status, *_, **__: ended(status))
        for name in ("wait", "waitpid"):
            after(os, name, lambda result, *_: ended(result[1]))
        sys.addaudithook(audit)

    def _note_missing(self, script: str) -> None:
        """dash starts no process for a program that it cannot find, and goes on to the next command."""
        script = re.sub(r"""'[^']*'|"[^"]*"|(?<!\S)#.*""", "''", script)
        if not _UNREAD_SHELL.search(script):
            for command in re.split(r"[;\n]", script.strip())[:-1]:
                name = re.match(r"\s*([A-Za-z][\w.+-]*)(?:\s|$)", command)
                if (
                    name
                    and "||" not in command
                    and not (_SHELL_WORDS.fullmatch(name[1]) or shutil.which(name[1]))
                ):
                    self._notes.add_failure("missing", name[1])


def _is_the_kernels(error: Exception) -> bool:
    """ipykernel has tasks of its own, and without a debugger one dies as it starts, perhaps during the first cell."""
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    return bool(modules) and all(module.startswith(OUR_TASKS) for module in modules)


def is_clean_exit(error: BaseException | None) -> bool:
    return isinstance(error, SystemExit) and error.code in (0, None)


def is_planned(error: BaseException) -> bool:
    """Whether it is how code ends its work, and no sign that something went wrong."""
    if not isinstance(error, Exception):
        return not isinstance(error, SystemExit) or is_clean_exit(error)
    if isinstance(error, _SIGNALS + _SIGNALS_TOO):
        return True
    if type(error) in (IndexError, KeyError, EOFError) and str(error).lstrip("'").startswith(_NO_MORE):
        return True
    handlers = (signal.getsignal(number) for number in _ALARMS)
    own = {getattr(handler, "__code__", None) for handler in handlers} - {None}
    return bool(own) and any(frame.f_code in own for frame, _ in traceback.walk_tb(error.__traceback__))


def before(owner: object, name: str, first: Callable[..., object]) -> None:
    @wraps(original := getattr(owner, name))
    def both(*arguments: Any, **options: Any) -> Any:
        with contextlib.suppress(TypeError):  # the call itself says what is wrong with its arguments
            first(*arguments, **options)
        return original(*arguments, **options)

    setattr(owner, name, both)


def after(owner: object, name: str, then: Callable[..., object]) -> None:
    @wraps(original := getattr(owner, name))
    def both(*arguments: Any, **options: Any) -> Any:
        result = original(*arguments, **options)
        then(result, *arguments, **options)
        return result

    setattr(owner, name, both)
