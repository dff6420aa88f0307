"""The Jupyter server's kernels: a capped number, each of which comes back after any number of kills."""

import asyncio
import json
from contextlib import suppress
from typing import Any

from jupyter_client.ioloop.restarter import AsyncIOLoopKernelRestarter
from jupyter_client.jsonutil import json_default
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_server._tz import utcnow
from jupyter_server.services.kernels.connection.base import (
    deserialize_binary_message,
    deserialize_msg_from_ws_v1,
    serialize_msg_to_ws_v1,
)
from jupyter_server.services.kernels.connection.channels import ZMQChannelsWebsocketConnection
from jupyter_server.services.kernels.kernelmanager import AsyncMappingKernelManager, ServerKernelManager
from tornado.web import HTTPError
from tornado.websocket import WebSocketClosedError

from circle_kernel.errors import CircleKernelError
from circle_kernel.kernel.messages import Poll

NAME = "python3"  # which clients ask for, or assume
_BINARY = "v1.kernel.websocket.jupyter.org"


class Specs(KernelSpecManager):
    """The limited kernel alone, whatever else is installed."""

    parent: Any  # the server

    def find_kernel_specs(self) -> dict[str, str]:
        return {NAME: str(self.parent.spec_folder)}

    def _find_spec_directory(self, kernel_name: str) -> str | None:
        return self.find_kernel_specs().get(kernel_name.lower())


class Restarter(AsyncIOLoopKernelRestarter):
    """A kill is a limit at work, so none is counted. Only a restart that fails gives a kernel up."""

    async def poll(self) -> None:  # type: ignore[override]
        self._restart_count = 0
        try:
            await super().poll()
        except CircleKernelError as error:
            self.log.error("A kernel could not be restarted: %s", error)
            self._fire_callbacks("dead")
            self.stop()


class Kernel(ServerKernelManager):
    parent: Any  # Kernels

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.connections: set[Connection] = set()

    async def restart_kernel(self, *arguments: Any, **options: Any) -> None:  # type: ignore[override]
        for connection in list(self.connections):
            connection.pause(self._why_ended())
        try:
            await super().restart_kernel(*arguments, **options)
        finally:
            self.execution_state, self.last_activity = "idle", utcnow()
        for connection in list(self.connections):
            connection.resume_soon()

    async def _async_cleanup_resources(self, restart: bool = False) -> None:
        if not restart:
            for connection in list(self.connections):
                connection.pause("it was shut down")
                connection.websocket_handler.close()
            await asyncio.to_thread(self.parent.parent.folder.detach, self.kernel_id)
        await super()._async_cleanup_resources(restart)

    def _why_ended(self) -> str:
        provisioner: Any = self.provisioner
        with suppress(CircleKernelError):
            if (state := provisioner.sandbox.ask(Poll())).exit is None:
                return "it was restarted"
            if state.timed_out and not state.fatal:
                return "it did not stop at the wall limit"
            return str(state.fatal or f"it ended with status {state.exit}")
        return "its sandbox was lost"


class Kernels(AsyncMappingKernelManager):
    parent: Any  # the server
    _starting: frozenset[str] = frozenset()

    async def start_kernel(self, *, kernel_id: str | None = None, **options: Any) -> str:  # type: ignore[override]
        if kernel_id in self._kernels:
            return str(kernel_id)
        if (name := options.get("kernel_name") or NAME) != NAME:
            raise HTTPError(404, f"This server has one kernel, {NAME}, and none called {name!r:.60}.")
        if len(self._starting | self._kernels.keys()) >= (most := self.parent.most_kernels):
            raise HTTPError(429, f"This server runs {most} kernels at most. Shut one down, or try later.")
        kernel_id, options["kernel_name"] = kernel_id or self.new_kernel_id(), NAME
        self._starting |= {kernel_id}
        try:
            started: str = await super().start_kernel(kernel_id=kernel_id, **options)
        except CircleKernelError as error:
            raise HTTPError(503, f"A kernel could not start: {error}") from error
        finally:
            self._starting -= {kernel_id}
        provisioner: Any = self.get_kernel(started).provisioner
        if faults := await asyncio.to_thread(self.parent.folder.attach, started, provisioner.sandbox):
            await self.shutdown_kernel(started, now=True)
            raise HTTPError(507, faults[0])
        return started


class Connection(ZMQChannelsWebsocketConnection):
    """Clients wait for ever on a cell whose kernel is gone, and send the next before a new one listens."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._cells: dict[str, tuple[dict[str, Any], set[str]]] = {}  # each header, and what is still to come
        self._held: list[Any] | None = None
        self._resuming: asyncio.Task[None] | None = None

    def connect(self) -> Any:
        self.kernel_manager.connections.add(self)
        return super().connect()

    def disconnect(self) -> Any:
        self.kernel_manager.connections.discard(self)
        super().disconnect()

    def handle_incoming_message(self, incoming_msg: Any) -> None:
        if self._held is not None:
            self._held.append(incoming_msg)
            return
        super().handle_incoming_message(incoming_msg)
        with suppress(ValueError, LookupError, TypeError):
            if (header := self._header(incoming_msg))["msg_type"] == "execute_request":
                self._cells[header["msg_id"]] = header, {"execute_reply", "status"}

    def pause(self, cause: str) -> None:
        """End every cell that is under way or queued, as an error."""
        self._held = self._held or []
        for stream in self.channels.values():
            if not stream.closed():
                stream.flush()
        words = f"The kernel was lost, with its variables, because {cause}."
        error = {"ename": "KernelLost", "evalue": words, "traceback": [f"KernelLost: {words}"]}
        for header, awaited in self._cells.values():
            if "execute_reply" in awaited:
                self._send("iopub", "error", error, header)
                self._send(
                    "shell", "execute_reply", error | {"status": "error", "execution_count": 0}, header
                )
            if "status" in awaited:
                self._send("iopub", "status", {"execution_state": "idle"}, header)
        self._cells.clear()
        for stream in self.channels.values():  # what waits in them must not reach the next kernel
            stream.close(linger=0)
        self.channels = {}

    def resume_soon(self) -> None:
        self._resuming = asyncio.create_task(self._resume())

    def _on_zmq_reply(self, stream: Any, msg_list: Any) -> None:
        with suppress(ValueError, LookupError, TypeError):
            whole = isinstance(msg_list, dict)
            header, parent = (
                (msg_list["header"], msg_list["parent_header"]) if whole else map(json.loads, msg_list[:2])
            )
            kind, awaited = header["msg_type"], self._cells[parent["msg_id"]][1]
            if (
                kind != "status"
                or (msg_list["content"] if whole else json.loads(msg_list[3]))["execution_state"] == "idle"
            ):
                awaited.discard(kind)
            if not awaited:
                del self._cells[parent["msg_id"]]
        super()._on_zmq_reply(stream, msg_list)

    async def _resume(self) -> None:
        if self._held is None or self not in self.kernel_manager.connections:
            return
        self.create_stream()
        channels = self.channels
        with suppress(TimeoutError):
            await self.nudge()
        if self.channels is channels and self in self.kernel_manager.connections:
            for stream in channels.values():
                stream.on_recv_stream(self.handle_outgoing_message)
            held, self._held = self._held or [], None
            for message in held:
                self.handle_incoming_message(message)

    def _header(self, message: Any) -> Any:
        if self.subprotocol == _BINARY:
            return json.loads(deserialize_msg_from_ws_v1(message)[1][0])
        return (deserialize_binary_message(message) if isinstance(message, bytes) else json.loads(message))[
            "header"
        ]

    def _send(self, channel: str, kind: str, content: dict[str, Any], parent: dict[str, Any]) -> None:
        message = self.session.msg(kind, content, parent=parent)
        with suppress(WebSocketClosedError):
            if self.subprotocol == _BINARY:
                self.write_message(serialize_msg_to_ws_v1(message, channel, self.session.pack), binary=True)
            else:
                self.write_message(
                    json.dumps(message | {"channel": channel, "buffers": []}, default=json_default)
                )
