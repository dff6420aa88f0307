"""Talking to a limited kernel, trusting nothing that comes back."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

import zmq
from jupyter_client.session import Session

from circle_kernel.errors import HarnessError
from circle_kernel.kernel.client.operations import Operation
from circle_kernel.kernel.client.sandbox import Sandbox
from circle_kernel.kernel.extras import FONTS
from circle_kernel.kernel.messages import Launch, Poll, State
from circle_kernel.kernel.protocol import MOST_DISPLAY_CHARS, PORTS, socket_prefix

MOST_MESSAGE_BYTES = 4 * MOST_DISPLAY_CHARS
SUBSCRIBE = b"\x01"
_QUEUED_MESSAGES = 16
_START_S, _NUDGE_MS = 120, 250
News = tuple[str, str | None, dict[str, Any]]  # a message's kind, its request's id, and its content


@dataclass(frozen=True)
class Turn:
    """A cell's place on the host, which it does not need while it waits for a person."""

    give_up: Callable[[], None] = lambda: None
    # Waits for one, unless the cell has it, or the argument says that it is no longer needed.
    take: Callable[[Callable[[], bool]], None] = lambda _: None


class KernelClient:
    """It owns the sandbox. An `interactive` one serves Jupyter's own clients, so its kernel is never frozen."""

    interactive = False
    asks = False  # the cell has put a question to a person, and has had no answer

    def __init__(self, sandbox: Sandbox, signer: Session | None = None) -> None:
        self.sandbox, self._signer = sandbox, signer or Session(key=uuid4().hex.encode())
        self._context: zmq.Context[Any] = zmq.Context()
        self._sockets: dict[str, zmq.Socket[bytes]] = {}
        self._operation: Operation | None = None
        self._has_fonts = False

    @property
    def started(self) -> bool:
        return bool(self._sockets)

    def start(self) -> None:
        """Start a kernel. The last one, if there was one, has ended."""
        while self._sockets:
            self._sockets.popitem()[1].close(linger=0)
        self._has_fonts = False
        self.sandbox.ask(Launch(self._signer.key.decode(), self._signer.signature_scheme, self.interactive))
        published, shell = self._connect("iopub"), self._connect("shell")
        published.send(SUBSCRIBE)
        # Any published message shows that our subscription holds, so that no output can be lost.
        deadline = time.monotonic() + _START_S
        while not published.poll(_NUDGE_MS):
            if time.monotonic() > deadline or self.sandbox.ask(Poll()).exit is not None:
                raise HarnessError("the kernel did not answer after it started")
            # ipykernel's welcome is lost if we subscribe just as it publishes, so ask for another message.
            self._signer.send(shell, "kernel_info_request", {})

    def execute(
        self, code: str, operation: Operation | None = None, fonts: dict[str, str] | None = None
    ) -> str:
        """Returns the id that the cell's messages will carry. An operation runs in place of the code."""
        self._operation = operation
        if operation:
            self._connect("stdin").send_multipart(operation.opening, zmq.DONTWAIT)
        content = {"code": operation.code if operation else code, "silent": False, "allow_stdin": False}
        return self._send_cell(self._signer.msg("execute_request", content), fonts)

    def messages(self, wait_s: float) -> Iterator[News]:
        """What is waiting, or arrives within `wait_s`."""
        for socket in zmq.select(list(self._sockets.values()), [], [], wait_s)[0]:
            frames = socket.recv_multipart()
            if "stdin" in self._sockets and socket is self._sockets["stdin"]:
                if answer := self._operation and self._operation.answer(frames):
                    with suppress(zmq.Again):  # a kernel that reads none of them
                        socket.send_multipart(answer, zmq.DONTWAIT)
            elif message := self._read(frames):
                yield message["msg_type"], message["parent_header"].get("msg_id"), message["content"]

    def await_input(self, poll: Callable[[], State], turn: Turn) -> None:
        """If the cell has just asked a question, return once it goes on. Only an interactive kernel can ask."""

    def close(self) -> None:
        self._context.destroy(linger=0)
        self.sandbox.close()

    def _connect(self, channel: str) -> "zmq.Socket[bytes]":
        if channel not in self._sockets:
            socket = self._sockets[channel] = self._context.socket(
                zmq.XSUB if channel == "iopub" else zmq.DEALER
            )
            socket.maxmsgsize, socket.rcvhwm = MOST_MESSAGE_BYTES, _QUEUED_MESSAGES
            # The kernel asks for input from the id that sent the cell.
            socket.routing_id = self._signer.bsession
            socket.connect(f"ipc://{socket_prefix(self.sandbox.folder)}-{PORTS[channel]}")
        return self._sockets[channel]

    def _send_cell(self, request: dict[str, Any], fonts: dict[str, str] | None) -> str:
        """The kernel has one cell at a time, so it must drop none after an error."""
        metadata = dict(request["metadata"])
        if fonts and not self._has_fonts:
            metadata[FONTS], self._has_fonts = fonts, True
        sent = request | {"content": request["content"] | {"stop_on_error": False}, "metadata": metadata}
        self._signer.send(self._sockets["shell"], sent, ident=request.get("route"))
        return str(request["header"]["msg_id"])

    def _read(self, frames: list[bytes]) -> dict[str, Any] | None:
        """None unless it is well formed and signed. Its `route` says whom it is from, or for."""
        with suppress(ValueError, TypeError, KeyError, AttributeError, IndexError, RecursionError):
            route, parts = self._signer.feed_identities(frames)
            message = self._signer.deserialize(parts)
            whole = {part: dict(message[part]) for part in ("parent_header", "metadata", "content")}
            return message | whole | {"msg_type": str(message["msg_type"]), "route": route}
        return None
