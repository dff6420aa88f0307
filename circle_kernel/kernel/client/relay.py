"""Standing between a kernel and Jupyter's own clients. Each cell waits for its turn, and all else passes through."""

import json
import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import zmq
from jupyter_client.jsonutil import json_default
from jupyter_client.session import Session

from circle_kernel.kernel.client.connection import SUBSCRIBE, KernelClient, News, Turn
from circle_kernel.kernel.client.images import fit_display
from circle_kernel.kernel.client.operations import Operation
from circle_kernel.kernel.client.sandbox import Sandbox
from circle_kernel.kernel.messages import AwaitInput, State
from circle_kernel.kernel.protocol import PORTS, socket_prefix
from circle_kernel.text import clip
from circle_kernel.units import JSON_CHAR_BYTES

JupyterMessage = dict[str, Any]
_DISPLAYS = ("execute_result", "display_data", "update_display_data")
_ENVELOPE_BYTES = 2**15  # for a message's headers and metadata
_MOST_QUEUED = 2**20  # messages for a slow client, after which ZeroMQ drops them
_INPUT_POLL_S = 0.2  # a program's answer comes sooner, so its cell keeps its turn


class Relay(KernelClient):
    """Clients stay connected to it while the kernel restarts, and what they send meanwhile waits."""

    interactive = True

    def __init__(
        self, sandbox: Sandbox, signer: Session, message_bytes: int, waits_for_input: bool = True
    ) -> None:
        super().__init__(sandbox, signer)
        self._waits_for_input = waits_for_input
        self.cell: JupyterMessage = {}  # the request whose turn it is, or was last
        self.waiting: deque[JupyterMessage] = deque()  # cells, and whatever came after one on its channel
        self._held: dict[str, JupyterMessage] | None = None  # the cell's error, reply and `idle`, by kind
        self._news: deque[News] = deque()
        self._question: JupyterMessage | None = None  # the kernel's last, until it is answered
        self._newly_asked = False
        self._answers: list[list[bytes]] | None = None  # held while the cell may be without its turn
        self._most_bytes = message_bytes - _ENVELOPE_BYTES
        self._clients: dict[str, zmq.Socket[bytes]] = {}
        for channel in ("shell", "control", "stdin", "iopub"):
            socket = self._context.socket(zmq.XPUB if channel == "iopub" else zmq.ROUTER)
            socket.sndhwm = _MOST_QUEUED
            socket.bind(f"ipc://{sandbox.folder}/{channel}")
            self._clients[channel] = socket
        self._clients["iopub"].xpub_verbose = 1  # the kernel welcomes each new client

    @property
    def has_cells(self) -> bool:
        return bool(self.waiting) or self._held is not None

    @property
    def error(self) -> dict[str, Any]:
        """The content of the error in which `cell` is about to end, if there is one."""
        return dict((self._held or {}).get("error", {}).get("content", {}))

    def link_sockets(self) -> str:
        """jupyter_client's `ip`. It deletes these paths at each restart, so they are links."""
        folder = self.sandbox.folder
        for channel, port in PORTS.items():
            with suppress(FileExistsError):
                target = channel if channel in self._clients else f"{socket_prefix(folder)}-{port}"
                os.symlink(target, f"{folder}/c-{port}")
        return f"{folder}/c"

    def start(self) -> None:
        super().start()
        self._question = None
        for channel in ("control", "stdin"):
            self._connect(channel)
            while self._clients[channel].poll(0):  # such as the request that the last kernel shut down
                self._clients[channel].recv_multipart()

    def next_cell(self) -> bool:
        """Whether `cell` is now a new one. Each ends with a call of `end_cell`."""
        while self.waiting:
            request = self.waiting.popleft()
            if request["msg_type"] == "execute_request":
                self.cell, self._held = request, {}
                self.asks = self._newly_asked = False
                return True
            self._sockets["shell"].send_multipart(request["frames"])
        return False

    def execute(
        self, code: str, operation: Operation | None = None, fonts: dict[str, str] | None = None
    ) -> str:
        return self._send_cell(self.cell, fonts)

    def messages(self, wait_s: float) -> Iterator[News]:
        """Only those that end the cell. The clients have had the rest."""
        if self.pass_on(0 if self._news else wait_s) and not self._news:
            yield "output", self.cell["msg_id"], {}
        while self._news:
            yield self._news.popleft()

    def await_input(self, poll: Callable[[], State], turn: Turn) -> None:
        def needs_no_turn() -> bool:
            self.pass_on(0)
            return bool(self._news) or self._newly_asked or poll().exit is not None

        while self._newly_asked:
            self._newly_asked = False
            if not self.sandbox.ask(AwaitInput(True)):
                return
            self._answers = answers = list[list[bytes]]()
            try:
                next_poll = time.monotonic() + _INPUT_POLL_S
                while not (answers or self._news):
                    self.pass_on(max(0, next_poll - time.monotonic()))
                    if time.monotonic() >= next_poll:
                        if not poll().awaits_input:
                            break
                        turn.give_up()
                        next_poll = time.monotonic() + _INPUT_POLL_S
                turn.take(needs_no_turn)
            finally:
                self._answers = None
            self.sandbox.ask(AwaitInput(False))
            for frames in answers:
                self._forward("stdin", frames)

    def pass_on(self, wait_s: float) -> bool:
        """Move one message on each socket that has one. Returns whether the kernel sent any."""
        ready = zmq.select([*self._clients.values(), *self._sockets.values()], [], [], wait_s)[0]
        for channel, kernel in self._sockets.items():
            if self._clients[channel] in ready:
                self._to_kernel(channel, self._clients[channel].recv_multipart())
            if kernel in ready:
                self._from_kernel(channel, kernel.recv_multipart())
        return any(kernel in ready for kernel in self._sockets.values())

    def say(self, words: str) -> None:
        """Under `cell`."""
        self._send(self._answer("stream", {"name": "stderr", "text": f"{words}\n"}))

    def end_cell(self, words: str, failure: str | None = None, reply: bool = True) -> None:
        """`words` join the cell's error, since some clients keep nothing else. `failure` names one of ours.

        A cell that was never sent is aborted.
        """
        if (held := self._held) is None:
            return
        self._held, self.asks = None, False
        self._news.clear()
        if failure:
            error = {"ename": failure, "evalue": words, "traceback": [f"{failure}: {words}"]}
            if "error" in held:
                self._send(held["error"])
            held = {"error": self._answer("error", error)}
            if reply:
                held |= self._ending(error | {"status": "error"})
        else:  # code can keep its kernel from sending these, and a client would wait for ever
            held = self._ending({"status": "aborted"}) | held
        for kind in ("error", "execute_reply", "status"):
            if message := held.get(kind):
                if words and not failure and "evalue" in (content := message["content"]):
                    content["evalue"] = f"{content['evalue']}\n{words}".lstrip()
                self._send(message)

    def close(self) -> None:
        for socket in self._clients.values():
            socket.close(linger=200)
        super().close()

    def _to_kernel(self, channel: str, frames: list[bytes]) -> None:
        if channel == "iopub":
            if frames[0].startswith(SUBSCRIBE):
                self._sockets[channel].send(frames[0])
        elif request := self._read(frames):
            if request["msg_type"] == "execute_request" or (channel == "shell" and self.waiting):
                self.waiting.append(request | {"channel": channel, "frames": frames})
            elif channel == "stdin":
                self._take_answer(request["parent_header"].get("msg_id"), frames)
            else:
                self._forward(channel, frames)

    def _take_answer(self, parent: object, frames: list[bytes]) -> None:
        """The kernel would take one to an earlier question too. Not every client says what it answers."""
        asked = self._question
        if asked and (not parent or parent in (asked["msg_id"], asked["parent_header"].get("msg_id"))):
            self._question, self.asks, self._newly_asked = None, False, False
            if self._answers is None:
                self._forward("stdin", frames)
            else:
                self._answers.append(frames)

    def _forward(self, channel: str, frames: list[bytes]) -> None:
        with suppress(zmq.Again):  # a kernel that reads none of them
            self._sockets[channel].send_multipart(frames, zmq.DONTWAIT)

    def _from_kernel(self, channel: str, frames: list[bytes]) -> None:
        if not (message := self._read(frames)):
            return
        kind, content, message["channel"] = message["msg_type"], message["content"], channel
        if kind == "input_request":
            self._question = message
            self.asks = self._newly_asked = self._waits_for_input
            if self._answers:
                self._answers.clear()
        ends = kind in ("error", "execute_reply") or content.get("execution_state") == "idle"
        if ends and self._held is not None and message["parent_header"].get("msg_id") == self.cell["msg_id"]:
            if kind in self._held:
                self._send(self._held[kind])
            self._held[kind] = message | {"channel": self.cell["channel"] if channel == "shell" else channel}
            self._news.append((kind, self.cell["msg_id"], content))
        elif sum(map(len, frames)) * JSON_CHAR_BYTES < self._most_bytes:
            self._clients[channel].send_multipart(frames)
        else:
            self._send(message)

    def _answer(self, kind: str, content: dict[str, Any]) -> JupyterMessage:
        message = self._signer.msg(kind, content, parent=self.cell.get("header"))
        if kind == "execute_reply":
            return message | {"channel": self.cell["channel"], "route": self.cell["route"]}
        return message | {"channel": "iopub", "route": [kind.encode()]}

    def _ending(self, reply: dict[str, Any]) -> dict[str, JupyterMessage]:
        return {
            "execute_reply": self._answer("execute_reply", reply | {"execution_count": 0}),
            "status": self._answer("status", {"execution_state": "idle"}),
        }

    def _send(self, message: JupyterMessage) -> None:
        socket, header = self._clients[message["channel"]], message["header"]
        for content in _fitted(message["msg_type"], message["content"], self._most_bytes):
            self._signer.send(
                socket, message | {"content": content, "header": header}, ident=message["route"]
            )
            # Clients drop a signature that they have seen.
            header = self._signer.msg_header(message["msg_type"])


def _fitted(kind: str, content: dict[str, Any], most_bytes: int) -> list[dict[str, Any]]:
    """Text is split, images are scaled, and anything else is cut in the middle."""
    chars = most_bytes // JSON_CHAR_BYTES
    if kind == "stream" and isinstance(text := content.get("text"), str):
        return [content | {"text": text[start : start + chars]} for start in range(0, len(text), chars)]
    if kind in _DISPLAYS and isinstance(content.get("data"), dict):
        return [content | {"data": fit_display(content["data"], most_bytes)}]
    fitted, chars = content, most_bytes
    while len(json.dumps(fitted, default=json_default)) > most_bytes and (chars := chars // 2) > 100:
        fitted = _clipped(content, chars)
    return [fitted]


def _clipped(value: Any, chars: int) -> Any:
    if isinstance(value, dict):
        return {key: _clipped(each, chars) for key, each in value.items()}
    if isinstance(value, list):
        return [_clipped(each, chars) for each in value[-chars:]]
    return clip(value, chars) if isinstance(value, str) else value
