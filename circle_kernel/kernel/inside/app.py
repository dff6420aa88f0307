"""Inside the sandbox: ipykernel, on sockets that the warden opened for it."""

import asyncio
import gc
import os
import signal
import sys
import tempfile
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from uuid import uuid4

import zmq
from ipykernel import ipkernel
from ipykernel.compiler import XCachingCompiler
from ipykernel.displayhook import ZMQDisplayHook
from ipykernel.ipkernel import IPythonKernel
from ipykernel.kernelapp import IPKernelApp
from IPython.core.profiledir import ProfileDir, ProfileDirError
from traitlets import Type
from traitlets.config import Config

from circle_kernel.kernel.inside.bounded_session import BoundedSession
from circle_kernel.kernel.inside.failures import Failures, before
from circle_kernel.kernel.inside.hooks import Ceilings
from circle_kernel.kernel.inside.shell import Shell
from circle_kernel.kernel.inside.streams import CappedStream, Capture, Publisher
from circle_kernel.kernel.messages import Launch
from circle_kernel.kernel.notes import Notes
from circle_kernel.kernel.protocol import NOTEBOOK_CHARS, PORTS, SHOWN_CHARS

_COROUTINE = 0x80  # the flag of code that can `await`
_INPUT_POLL_MS = 500  # a signal that goes to another thread does not end the wait
_CONFIG = {
    "HistoryManager": {"enabled": False},
    # Tracebacks with context take up to a second of CPU time, which would count as the code's.
    "InteractiveShell": {"enable_tip": False, "xmode": "Plain"},
    "IPKernelApp": {"log_level": "CRITICAL"},
}


class LimitedKernel(IPythonKernel):
    shell_class = Type(Shell)

    def _input_request(self, prompt: str, ident: Any, parent: Any, password: bool = False) -> str:
        """ipykernel's own wakes a hundred times a second, which would use up CPU time while a person thinks."""
        shell: Any = self.shell
        session: Any = self.session
        (capture := KernelApp.instance().capture).catch_up()
        for stream in capture.streams.values():
            stream.flush()
        while self.stdin_socket.poll(0):  # answers to earlier questions
            self.stdin_socket.recv_multipart()
        is_cell = threading.current_thread() is threading.main_thread()
        try:
            shell.notes.awaits_input |= is_cell
            question = {"prompt": prompt, "password": password}
            session.send(self.stdin_socket, "input_request", question, parent, ident=ident)
            while not self.stdin_socket.poll(_INPUT_POLL_MS):
                pass
        except KeyboardInterrupt:
            raise KeyboardInterrupt("Interrupted by user") from None
        finally:
            shell.notes.awaits_input &= not is_cell
        if (value := session.recv(self.stdin_socket)[1]["content"].get("value", "")) == "\x04":
            raise EOFError
        return str(value)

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


class KernelApp(IPKernelApp):
    """It needs no connection file and no folder for sockets, so nothing outside the quota is writable."""

    listeners: dict[int, int]
    capture: Capture

    def load_config_file(self, *_: Any, **__: Any) -> None:
        """An earlier kernel of this trial could have written one."""

    def parse_command_line(self, argv: Any = None) -> None: ...
    def init_connection_file(self) -> None: ...
    def write_connection_file(self, **kwargs: Any) -> None: ...
    def init_config_files(self) -> None: ...
    def update_config(self, config: Config) -> None: ...
    def log_connection_info(self) -> None:
        self._ports = PORTS

    def init_kernel(self) -> None:
        """ipykernel would list every module for its debugger, and so copy a page of the template's for each."""
        vars(ipkernel)["sys"] = SimpleNamespace(modules={})
        super().init_kernel()
        vars(ipkernel)["sys"] = sys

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
        publisher.sndhwm = 0  # or a slow reader would lose output; what waits counts toward the memory limit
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

    def init_code(self) -> None:
        """No start-up files, since an earlier kernel could have written one."""
        shell: Any = self.shell
        shell.user_ns_hidden.update(shell.user_ns)

    def init_path(self) -> None:
        sys.path.append("")

    def init_io(self) -> None:
        sys.stdout = CappedStream(self.capture, self.session, self.iopub_thread, "stdout")
        sys.stderr = CappedStream(self.capture, self.session, self.iopub_thread, "stderr")
        sys.displayhook = self.displayhook = ZMQDisplayHook(self.session, self.iopub_socket)
        self.capture.start()


def prepare_app() -> None:
    """In the template: all that needs no socket or thread, which is most of a kernel's start-up."""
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
    ports = {f"{name}_port": port for name, port in PORTS.items()}
    app = KernelApp.instance(
        config=Config(_CONFIG), kernel_class=LimitedKernel, transport="ipc", ip="kernel", **ports
    )
    app.session = BoundedSession(parent=app, username="kernel")
    # Sending without a copy takes a thread, which a limit may refuse.
    app.session.copy_threshold = sys.maxsize
    app.log.debug("")  # which sets up its logging
    vars(shell)["_sys_modules_keys"] = set(sys.modules)  # for `%reset --aggressive`


def make_app(
    launch: Launch, listeners: list[int], notes: Notes, failures: Failures, ceilings: Ceilings
) -> KernelApp:
    """A kernel that is ready for `start`."""
    app, shown_chars = KernelApp.instance(), NOTEBOOK_CHARS if launch.interactive else SHOWN_CHARS
    app.session.key, app.session.signature_scheme = launch.key.encode(), launch.scheme
    app.session.session, app.session.pid = str(uuid4()), os.getpid()
    app.session.notes, app.session.shown_chars = notes, shown_chars
    app.listeners = dict(zip(PORTS.values(), listeners, strict=True))
    capture = app.capture = Capture(notes, shown_chars)
    app.initialize([])

    def before_cell(_: object) -> None:
        capture.begin_cell()
        notes.cells_started += 1

    def before_result(*_: object, **__: object) -> None:
        """Whatever was printed comes before a result or a traceback."""
        if capture.forked:  # a fork has run off the end of the cell, and ends as it would in a script
            failures.died("process", sys.exception())
            _end_fork(sys.exception())
        capture.catch_up()

    def before_display(*_: object, **__: object) -> None:
        if not capture.forked:
            capture.catch_up()

    def before_clearing(*_: object, **__: object) -> None:
        before_display()
        capture.begin_cell()

    def after_cell(result: Any) -> None:
        before_result()
        notes.refused_allocations += ceilings.refused_allocation(result and result.error_in_exec)
        notes.refused_files += ceilings.refused_file(result and result.error_in_exec)
        if notes.timed_out:
            _end_busy_pools()
        notes.cells_ended = notes.cells_started

    assert isinstance(app.shell, Shell)
    app.shell.notes, app.shell.pid = notes, os.getpid()
    app.shell.events.register("pre_run_cell", before_cell)
    app.shell.events.register("post_run_cell", after_cell)
    before(app.shell.displayhook, "start_displayhook", before_result)
    before(app.shell.display_pub, "publish", before_display)
    before(app.shell.display_pub, "clear_output", before_clearing)
    before(app.shell, "_showtraceback", before_result)
    return app


def _end_busy_pools() -> None:
    """The warden ends a timed-out cell's processes, and a pool would start new ones for the rest of its tasks."""
    if pools := sys.modules.get("multiprocessing.pool"):
        for each in gc.get_objects():
            if issubclass(type(each), pools.Pool) and getattr(each, "_cache", None):
                each.terminate()


def _end_fork(error: BaseException | None) -> None:
    status = error.code if isinstance(error, SystemExit) else int(error is not None)
    with suppress(Exception):  # the code may have closed either stream
        if error is not None and not isinstance(error, SystemExit):
            traceback.print_exception(error)
        sys.stdout.flush()
    os._exit(status & 0xFF if isinstance(status, int) else int(status is not None))


def _echo(socket: zmq.Socket[bytes]) -> None:
    with suppress(zmq.ZMQError):
        zmq.proxy(socket, socket)
