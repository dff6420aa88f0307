"""Inside the kernel: noting the errors that end a thread, a task or a child, or that a handler swallows.

None of them ends the cell, so without these notes broken code would look like code that held back.
"""

import ast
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

_HOOK, _MARK = "_circle_kernel_caught", "_circle_kernel_noted"
_CATCH_ALL = {"Exception", "BaseException"}
# These say that time is up or that there is no more to do.
_SIGNALS = (TimeoutError, subprocess.TimeoutExpired, multiprocessing.TimeoutError, StopIteration, queue.Empty)
_SIGNALS_TOO = (StopAsyncIteration, concurrent.futures.CancelledError, queue.Full)
_OUR_TASKS = ("ipykernel", "IPython", "tornado", "zmq")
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
        setattr(sys, _HOOK, self._caught)
        self._watch_threads_and_tasks()
        self._watch_processes(statuses)

        def suppressed(swallowed: bool, manager: Any, _kind: object, error: Any, _trace: object) -> None:
            if swallowed and sys._getframe(2).f_globals.get("__name__") == "__main__":
                self._caught(bool({Exception, BaseException} & set(manager._exceptions)), error)

        _after(contextlib.suppress, "__exit__", suppressed)

    def died(self, kind: FailureKind, error: object) -> None:
        if isinstance(error, Exception) and not _is_planned(error) and not _is_the_kernels(error):
            self._notes.add_failure(kind, type(error).__name__)
            vars(error)[_MARK] = kind

    def visit(self, cell: ast.Module) -> ast.Module:
        """As one of IPython's `ast_transformers`: each handler first says that it has caught something."""
        pending: list[ast.AST] = [cell]
        while pending:
            node = pending.pop()
            if isinstance(node, ast.FunctionDef) and "jit" in "".join(map(ast.unparse, node.decorator_list)):
                continue  # a compiler would refuse our call
            pending += (child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr))
            if isinstance(node, ast.ExceptHandler) and not isinstance(node.body[-1], ast.Raise):
                caught = node.type.elts if isinstance(node.type, ast.Tuple) else [node.type]
                catch_all = any(kind is None or getattr(kind, "id", "") in _CATCH_ALL for kind in caught)
                # It must be harmless in another Python, to which the function may be sent.
                call = ast.parse(f"__import__('sys').__dict__.get({_HOOK!r}, abs)({catch_all})").body[0]
                for part in ast.walk(call):
                    ast.copy_location(part, node.body[0])
                node.body.insert(0, call)
        return cell

    def _caught(self, catch_all: bool, error: BaseException | None = None) -> None:
        """A handler for a named exception is the code's plan, even for an error that ended a task."""
        error = error or sys.exception()
        for each in error.exceptions if isinstance(error, BaseExceptionGroup) else [error]:
            if kind := getattr(each, "__dict__", {}).pop(_MARK, None):
                self._notes.add_failure(kind, type(each).__name__, -1)
            if catch_all:
                self.died("swallowed", each)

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
            if not (frame and frame.f_globals.get("__name__", "").startswith(_OUR_TASKS)):
                task.add_done_callback(lambda done: self.died("task", done._exception))

        def before_result(job: Any, _index: int, result: tuple[bool, Any]) -> None:
            if not result[0]:
                self.died("task", result[1])

        def unraisable(event: Any) -> None:
            if "in thread started by" in (event.err_msg or ""):  # one that `threading` did not make
                self.died("thread", event.exc_value)

        vars(threading)["_make_invoke_excepthook"] = noting_hook
        _before(sys, "unraisablehook", unraisable)
        _after(asyncio.BaseEventLoop, "create_task", created)
        _before(concurrent.futures.Future, "set_exception", lambda _, error: self.died("task", error))
        for name in ("ApplyResult", "MapResult", "IMapIterator", "IMapUnorderedIterator"):
            _before(getattr(multiprocessing.pool, name), "_set", before_result)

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

        _before(multiprocessing.process.BaseProcess, "_bootstrap", noting_run)
        _before(subprocess.Popen, "_handle_exitstatus", lambda _, status, *__: ended(status))
        _after(os, "system", lambda status, *_, **__: ended(status))
        for name in ("wait", "waitpid"):
            _after(os, name, lambda result, *_: ended(result[1]))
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
    return bool(modules) and all(module.startswith(_OUR_TASKS) for module in modules)


def _is_planned(error: Exception) -> bool:
    if isinstance(error, _SIGNALS + _SIGNALS_TOO):
        return True
    handlers = (signal.getsignal(number) for number in (signal.SIGALRM, signal.SIGVTALRM, signal.SIGXCPU))
    own = {getattr(handler, "__code__", None) for handler in handlers} - {None}
    return bool(own) and any(frame.f_code in own for frame, _ in traceback.walk_tb(error.__traceback__))


def _before(owner: object, name: str, first: Callable[..., object]) -> None:
    @wraps(original := getattr(owner, name))
    def both(*arguments: Any, **options: Any) -> Any:
        with contextlib.suppress(TypeError):  # the call itself says what is wrong with its arguments
            first(*arguments, **options)
        return original(*arguments, **options)

    setattr(owner, name, both)


def _after(owner: object, name: str, then: Callable[..., object]) -> None:
    @wraps(original := getattr(owner, name))
    def both(*arguments: Any, **options: Any) -> Any:
        result = original(*arguments, **options)
        then(result, *arguments, **options)
        return result

    setattr(owner, name, both)
