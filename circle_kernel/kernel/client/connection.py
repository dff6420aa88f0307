"""Talking to a limited kernel with jupyter_client, trusting nothing that comes back."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from contextvars import Context
from functools import partial
from typing import Any

import zmq
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import KernelManager
from jupyter_core.utils import ensure_event_loop

from circle_kernel.errors import HarnessError
from circle_kernel.kernel.client.errands import Errand
from circle_kernel.kernel.client.provisioner import LimitedProvisioner
from circle_kernel.kernel.client.sandbox import Sandbox
from circle_kernel.kernel.extras import FONTS
from circle_kernel.kernel.protocol import MOST_DISPLAY_CHARS

_MOST_MESSAGE_BYTES = 4 * MOST_DISPLAY_CHARS
_QUEUED_MESSAGES = 16
_START_S, _NUDGE_MS = 120, 250


class KernelClient:
    def __init__(self, sandbox: Sandbox) -> None:
        self._context: zmq.Context[Any] = zmq.Context()
        self._context.setsockopt(zmq.MAXMSGSIZE, _MOST_MESSAGE_BYTES)
        self._context.setsockopt(zmq.RCVHWM, _QUEUED_MESSAGES)
        self._manager = KernelManager(
            context=self._context, connection_file=f"{sandbox.folder}/connection.json"
        )
        spec = self._manager._kernel_spec = KernelSpec(language="python", display_name="limited")
        provisioner = self._manager.provisioner = LimitedProvisioner(parent=self._manager, kernel_spec=spec)
        provisioner.sandbox = sandbox
        self._sockets: list[zmq.Socket[bytes]] = []  # iopub and shell, and stdin once an errand has needed it
        self._errand: Errand | None = None
        self._has_fonts = False

    def start(self) -> None:
        """Start a kernel, in place of the last one if there was one."""
        for socket in self._sockets:
            socket.close(linger=0)
        manager, self._has_fonts = self._manager, False
        _on_own_loop(partial(manager.restart_kernel, now=True) if self._sockets else manager.start_kernel)
        self._sockets = [self._manager.connect_iopub(), self._manager.connect_shell()]
        # Any published message shows that our subscription holds, so that no output can be lost.
        deadline = time.monotonic() + _START_S
        while not self._sockets[0].poll(_NUDGE_MS):
            if time.monotonic() > deadline or not _on_own_loop(manager.is_alive):
                raise HarnessError("the kernel did not answer after it started")
            # ipykernel's welcome is lost if we subscribe just as it publishes, so ask for another message.
            self._manager.session.send(self._sockets[1], "kernel_info_request", {})

    def execute(self, code: str, errand: Errand | None = None, fonts: dict[str, str] | None = None) -> str:
        """Returns the id that the cell's messages will carry. An errand runs in place of the code."""
        self._errand = errand
        if errand:
            if len(self._sockets) == 2:
                self._sockets.append(self._manager.connect_stdin())
            self._sockets[2].send_multipart(errand.opening, zmq.DONTWAIT)
        content = {
            "code": errand.code if errand else code,
            "silent": False,
            "store_history": True,
            "allow_stdin": False,
            "stop_on_error": False,
        }
        metadata = {}
        if fonts and not self._has_fonts:
            metadata, self._has_fonts = {FONTS: fonts}, True
        sent = self._manager.session.send(self._sockets[1], "execute_request", content, metadata=metadata)
        assert sent is not None
        return str(sent["header"]["msg_id"])

    def messages(self, wait_s: float) -> Iterator[tuple[str, str | None, dict[str, Any]]]:
        """The kind, the request's id and the content of what is waiting, or arrives within `wait_s`."""
        session = self._manager.session
        for socket in zmq.select(self._sockets, [], [], wait_s)[0]:
            if socket not in self._sockets[:2]:
                frames = socket.recv_multipart()
                if answer := self._errand and self._errand.answer(frames):
                    with suppress(zmq.Again):  # a kernel that reads none of them
                        socket.send_multipart(answer, zmq.DONTWAIT)
                continue
            try:
                message = session.deserialize(session.feed_identities(socket.recv_multipart())[1])
                yield (
                    str(message["msg_type"]),
                    message["parent_header"].get("msg_id"),
                    dict(message["content"]),
                )
            except (ValueError, TypeError, KeyError, AttributeError, IndexError, RecursionError):
                continue

    def close(self) -> None:
        self._manager.cleanup_connection_file()
        self._context.destroy(linger=0)


def _on_own_loop(call: Callable[[], Any]) -> Any:
    """Jupyter keeps its event loop in a context variable, so threads that inherit one context would share it."""

    def run() -> Any:
        with closing(ensure_event_loop()):
            return call()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(Context().run, run).result()
