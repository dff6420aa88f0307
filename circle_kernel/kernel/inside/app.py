"""Inside the sandbox: ipykernel, on sockets that the warden opened for it."""

import asyncio
import os
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import zmq
from ipykernel.compiler import XCachingCompiler
from ipykernel.displayhook import ZMQDisplayHook
from ipykernel.ipkernel import IPythonKernel
from ipykernel.kernelapp import IPKernelApp
from ipykernel.zmqshell import ZMQInteractiveShell
from IPython.core.profiledir import ProfileDir, ProfileDirError
from jupyter_client.session import Session
from traitlets import Type
from traitlets.config import Config

from circle_kernel.kernel.bell import ring
from circle_kernel.kernel.inside.failures import Failures, is_clean_exit
from circle_kernel.kernel.inside.hooks import Ceilings
from circle_kernel.kernel.inside.streams import CappedStream, Capture, Publisher
from circle_kernel.kernel.messages import Launch
from circle_kernel.kernel.notes import Notes
from circle_kernel.kernel.protocol import MOST_DISPLAY_CHARS, PORTS
from circle_kernel.text import clip

_OUR_FRAMES = os.path.dirname(__file__)  # our hooks are no part of the code's tracebacks
_COROUTINE = 0x80  # the flag of code that can `await`
_CONFIG = {
    "HistoryManager": {"enabled": False},
    # Tracebacks with context take up to a second of CPU time, which would count as the code's.
    "InteractiveShell": {"enable_tip": False, "xmode": "Plain"},
    "IPKernelApp": {"log_level": "CRITICAL"},
}


class Shell(ZMQInteractiveShell):
    notes: Notes
    pid: int  # the kernel's

    @contextmanager
    def _tee(self, channel: str) -> Iterator[None]:
        """IPython would keep its own copy of all output."""
        yield

    def system(self, command: str) -> None:
        """For `!command`. IPython would open a terminal, and the sandbox has none."""
        self.user_ns["_exit_code"] = subprocess.call(self.var_expand(command, depth=1), shell=True)

    def ask_exit(self) -> None:
        """`exit()` ends the cell that calls it. IPython would go on, and lose the kernel in the next one."""
        raise SystemExit(self.keepkernel_on_exit or None)  # IPython takes the status for that flag

    async def run_code(self, code_obj: Any, result: Any = None, *, async_: bool = False) -> bool:
        """Scripts end with status 0, so that is a clean end of the cell."""
        outer, self.notes.in_code = self.notes.in_code, 1
        try:
            stopped: bool = await super().run_code(code_obj, result, async_=async_)
        finally:
            if not self.forked:
                self.notes.in_code = outer
        if result and is_clean_exit(result.error_in_exec):
            result.error_in_exec, self.exited = None, True
        return stopped

    @property
    def forked(self) -> bool:
        return os.getpid() != self.pid

    def showtraceback(self, *arguments: Any, **options: Any) -> None:
        if not self.forked:
            self.notes.in_code = 0
        if isinstance(sys.exception(), SystemExit):
            warnings.filterwarnings("ignore", "To exit: use")
        if not is_clean_exit(sys.exception()) or self.forked:
            super().showtraceback(*arguments, **options)

    async def run_ast_nodes(self, *arguments: Any, **options: Any) -> bool:
        self.exited = False
        return bool(await super().run_ast_nodes(*arguments, **options)) and not self.exited

    def init_virtualenv(self) -> None:
        """The environment is already ours."""


class Kernel(IPythonKernel):
    shell_class = Type(Shell)

    @contextmanager
    def _cancel_on_sigint(self, future: "asyncio.Future[Any]") -> Iterator[None]:
        """For a cell with `await`. ipykernel's own handler neither wakes the loop nor stops a busy task."""

        def interrupt(_number: int, frame: Any) -> None:
            future.get_loop().call_soon_threadsafe(future.cancel)
            if any(
                each.f_globals.get("__name__") == "__main__" and each.f_code.co_flags & _COROUTINE
                for each, _ in traceback.walk_stack(frame)
            ):
                raise asyncio.CancelledError

        earlier = signal.signal(signal.SIGINT, interrupt)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, earlier)


def prepare_shell() -> None:
    """In the template: the shell needs no socket or thread, and is most of a kernel's start-up."""
    with tempfile.TemporaryDirectory() as folder:
        profile = ProfileDir.create_profile_dir(folder)
        shell = Shell.instance(
            config=Config(_CONFIG), ipython_dir=folder, profile_dir=profile, compiler_class=XCachingCompiler
        )
    assert shell.display_formatter is not None
    shell.display_formatter.format(0)
    try:
        raise KeyError
    except KeyError:  # the first traceback loads a highlighter, which would count as the code's CPU time
        shell.InteractiveTB.structured_traceback(*sys.exc_info())


class BoundedSession(Session):
    """Counts results, plots and tracebacks as output, and keeps every message small."""

    notes: Notes
    shown_chars: int

    def serialize(self, msg: dict[str, Any], ident: Any = None) -> list[bytes]:
        content = msg.get("content")
        if isinstance(content, dict) and msg["header"]["msg_type"] != "stream":
            if "traceback" in content:
                content["evalue"] = clip(content.get("evalue", ""), self.shown_chars)
                content["traceback"] = [
                    clip(part, self.shown_chars)
                    for part in content["traceback"][-200:]
                    if _OUR_FRAMES not in part
                ]
            elif msg["header"]["msg_type"] in ("execute_result", "display_data", "update_display_data"):
                content["data"] = self._bounded(content["data"])
        return super().serialize(msg, ident)

    def _bounded(self, bundle: dict[str, Any]) -> dict[str, Any]:
        sizes = {
            kind: len(value if isinstance(value, str | bytes) else str(value))
            for kind, value in bundle.items()
        }
        self.notes.output_bytes += max(sizes.values(), default=0)
        kept = {kind: value for kind, value in bundle.items() if sizes[kind] <= MOST_DISPLAY_CHARS}
        if isinstance(text := bundle.get("text/plain"), str):
            kept["text/plain"] = clip(text, self.shown_chars)
        return kept


class KernelApp(IPKernelApp):
    """It needs no connection file and no folder for sockets, so nothing outside the quota is writable."""

    listeners: dict[int, int]
    capture: Capture

    def load_config_file(self, *_: Any, **__: Any) -> None:
        """An earlier kernel of this trial could have written one."""

    def parse_command_line(self, argv: Any = None) -> None: ...
    def init_connection_file(self) -> None: ...
    def write_connection_file(self, **kwargs: Any) -> None: ...
    def _run_startup_files(self) -> None: ...

    def init_profile_dir(self) -> None:
        """An earlier kernel may have filled the quota or locked its folders. Only a few magics need this one."""
        shell: Any = Shell.instance()
        with suppress(OSError, ProfileDirError):
            shell.ipython_dir = self.ipython_dir
            shell.profile_dir = ProfileDir.create_profile_dir_by_name(self.ipython_dir, self.profile)
        self.profile_dir = shell.profile_dir

    def _try_bind_socket(self, s: zmq.Socket[bytes], port: int) -> int:
        s.setsockopt(zmq.USE_FD, self.listeners[port])
        s.bind(f"ipc://{self.ip}-{port}")
        return port

    def init_iopub(self, context: zmq.Context[Any]) -> None:
        publisher = context.socket(zmq.XPUB)
        self._try_bind_socket(publisher, self.iopub_port)
        self.iopub_thread = Publisher(publisher, pipe=False, session=self.session)
        self.iopub_thread.start()
        self.iopub_socket = self.iopub_thread.background_socket

    def init_heartbeat(self) -> None:
        assert self.context is not None
        echo = self.context.socket(zmq.ROUTER)
        self._try_bind_socket(echo, self.hb_port)
        threading.Thread(target=_echo, args=(echo,), name="heartbeat", daemon=True).start()

    def init_shell(self) -> None:
        super().init_shell()
        shell: Any = self.shell
        shell.kernel, shell.parent = self.kernel, self.kernel
        shell.user_ns["_dh"][:] = [Path.cwd()]

    def init_path(self) -> None:
        sys.path.append("")

    def init_io(self) -> None:
        sys.stdout = CappedStream(self.capture, self.session, self.iopub_thread, "stdout")
        sys.stderr = CappedStream(self.capture, self.session, self.iopub_thread, "stderr")
        sys.displayhook = self.displayhook = ZMQDisplayHook(self.session, self.iopub_socket)
        self.capture.start()


def make_app(
    launch: Launch, listeners: list[int], notes: Notes, failures: Failures, ceilings: Ceilings
) -> KernelApp:
    """A kernel that is ready for `start`."""
    key, scheme, shown_chars = launch.key, launch.scheme, launch.shown_chars
    ports = {f"{name}_port": port for name, port in PORTS.items()}
    app = KernelApp.instance(
        config=Config(_CONFIG), kernel_class=Kernel, transport="ipc", ip="kernel", **ports
    )
    app.session = BoundedSession(parent=app, key=key.encode(), signature_scheme=scheme, username="kernel")
    app.session.notes, app.session.shown_chars = notes, shown_chars
    app.listeners = dict(zip(PORTS.values(), listeners, strict=True))
    capture = app.capture = Capture(notes, shown_chars)
    app.initialize([])

    def before_cell(_: object) -> None:
        capture.begin_cell()
        notes.cells_started += 1
        if notes.bell:
            ring(notes.bell, app.kernel.get_parent().get("header"))

    def before_result() -> None:
        """Whatever was printed comes before a result or a traceback."""
        if capture.forked:  # a fork has run off the end of the cell, and ends as it would in a script
            failures.died("process", sys.exception())
            _end_fork(sys.exception())
        capture.catch_up()

    def before_display() -> None:
        if not capture.forked:
            capture.catch_up()

    def before_clearing() -> None:
        before_display()
        capture.begin_cell()

    def after_cell(result: Any) -> None:
        before_result()
        notes.refused_allocations += ceilings.refused_allocation(result and result.error_in_exec)
        notes.refused_files += ceilings.refused_file(result and result.error_in_exec)
        notes.cells_ended = notes.cells_started
        if notes.bell and (notice := ring(notes.bell)):
            capture.streams["stderr"].send(f"{notice}\n")

    assert isinstance(app.shell, Shell)
    app.shell.notes, app.shell.pid = notes, os.getpid()
    app.shell.events.register("pre_run_cell", before_cell)
    app.shell.events.register("post_run_cell", after_cell)
    _precede(app.shell.displayhook, "start_displayhook", before_result)
    _precede(app.shell.display_pub, "publish", before_display)
    _precede(app.shell.display_pub, "clear_output", before_clearing)
    _precede(app.shell, "_showtraceback", before_result)
    return app


def _end_fork(error: BaseException | None) -> None:
    status = error.code if isinstance(error, SystemExit) else int(error is not None)
    with suppress(Exception):  # the code may have closed either stream
        if error is not None and not isinstance(error, SystemExit):
            traceback.print_exception(error)
        sys.stdout.flush()
    os._exit(status & 0xFF if isinstance(status, int) else int(status is not None))


def _precede(owner: object, name: str, first: Any) -> None:
    second = getattr(owner, name)

    def both(*arguments: Any, **options: Any) -> Any:
        first()
        return second(*arguments, **options)

    setattr(owner, name, both)


def _echo(socket: zmq.Socket[bytes]) -> None:
    with suppress(zmq.ZMQError):
        zmq.proxy(socket, socket)
