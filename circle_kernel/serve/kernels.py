"""The Jupyter server's kernels: a capped number, each of which comes back after a kill or an idle spell."""

import asyncio
import time
from contextlib import suppress
from typing import Any

from jupyter_client.ioloop.restarter import AsyncIOLoopKernelRestarter
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_server._tz import utcnow
from jupyter_server.services.kernels.kernelmanager import AsyncMappingKernelManager, ServerKernelManager
from jupyter_server.services.kernels.websocket import KernelWebsocketHandler
from tornado.web import HTTPError

from circle_kernel.errors import CircleKernelError

NAME = "python3"  # which clients ask for, or assume
_MOST_IDLE = 10_000  # removed kernels that can still be brought back
_WAS_IDLE = (
    "The kernel was idle for too long, and was replaced. Its variables are lost, and its work folder holds only the "
    "uploads. The files that it made can still be fetched from the server."
)


class Specs(KernelSpecManager):
    """The limited kernel alone, whatever else is installed."""

    parent: Any  # the server

    def find_kernel_specs(self) -> dict[str, str]:
        return {NAME: str(self.parent.spec_folder)}

    def _find_spec_directory(self, kernel_name: str) -> str | None:
        return self.find_kernel_specs().get(kernel_name.lower())


class Restarter(AsyncIOLoopKernelRestarter):
    """The provisioner lets no kill be counted, so only a restart that fails gives a kernel up."""

    async def poll(self) -> None:  # type: ignore[override]
        try:
            await super().poll()
        except CircleKernelError as error:
            self.log.error("A kernel could not be restarted: %s", error)
            self._fire_callbacks("dead")
            self.stop()
            await self.kernel_manager.cleanup_resources()


class ServedKernel(ServerKernelManager):
    parent: Any  # Kernels
    provisioner: Any

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._turn = asyncio.Lock()
        self._ended = False  # a restart after the end would leave a sandbox behind

    async def restart_kernel(self, *arguments: Any, **options: Any) -> None:  # type: ignore[override]
        async with self._turn:
            if not self._ended:
                await super().restart_kernel(*arguments, **options)

    async def shutdown_kernel(self, *arguments: Any, **options: Any) -> None:  # type: ignore[override]
        async with self._turn:
            self._ended = True
            await super().shutdown_kernel(*arguments, **options)

    async def _async_cleanup_resources(self, restart: bool = False) -> None:
        if not restart:
            await asyncio.to_thread(self.parent.parent.folder.detach, self.kernel_id)
        await super()._async_cleanup_resources(restart)

    cleanup_resources = _async_cleanup_resources  # type: ignore[assignment]


class Kernels(AsyncMappingKernelManager):
    parent: Any  # the server

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.sockets: set[Channels] = set()
        self.idle: dict[str, asyncio.Lock] = {}  # each lock is held while its kernel goes or comes back
        self._starting: set[str] = set()
        self._stopping = False

    async def start_kernel(self, *, kernel_id: str | None = None, **options: Any) -> str:  # type: ignore[override]
        if kernel_id in self._kernels:
            return str(kernel_id)
        if (name := options.get("kernel_name") or NAME) != NAME:
            raise HTTPError(404, "This server has one kernel, %s, and none called %.60r.", NAME, name)
        await self._wait_for_room()
        self._starting.add(kernel_id := kernel_id or self.new_kernel_id())
        try:
            await super().start_kernel(kernel_id=kernel_id, kernel_name=NAME)
            sandbox = self._served(kernel_id).provisioner.sandbox
            await asyncio.to_thread(self.parent.folder.attach, kernel_id, sandbox)
        except (CircleKernelError, OSError) as error:
            if kernel_id in self._kernels:
                await super().shutdown_kernel(kernel_id, now=True)
            raise HTTPError(503, "A kernel could not start: %s", error) from error
        finally:
            self._starting.discard(kernel_id)
        return kernel_id

    async def bring_back(self, kernel_id: str) -> None:
        """If it was removed for being idle."""
        if turn := self.idle.get(kernel_id):
            async with turn:
                if kernel_id in self.idle:
                    await self.start_kernel(kernel_id=kernel_id)
                    self._served(kernel_id).provisioner.tell_next(_WAS_IDLE)
                    del self.idle[kernel_id]

    async def restart_kernel(self, kernel_id: str, now: bool = False) -> Any:  # type: ignore[override]
        await (
            self.bring_back(kernel_id) if kernel_id in self.idle else super().restart_kernel(kernel_id, now)
        )

    async def shutdown_kernel(self, kernel_id: str, *arguments: Any, **options: Any) -> None:  # type: ignore[override]
        async with self.idle.get(kernel_id) or asyncio.Lock():
            if not self.idle.pop(kernel_id, None):
                await super().shutdown_kernel(kernel_id, *arguments, **options)
        for socket in self._sockets_of(kernel_id):
            socket.close()

    async def shutdown_all(self, now: bool = False) -> None:  # type: ignore[override]
        self._stopping = True
        while self._starting or any(turn.locked() for turn in self.idle.values()):
            await asyncio.sleep(0.05)
        await super().shutdown_all(now)

    async def cull_kernel_if_idle(self, kernel_id: str) -> None:
        if (
            self._stopping
            or kernel_id not in self._kernels
            or kernel_id in self._starting | {*self._pending_kernels}
        ):
            return
        kernel = self._served(kernel_id)
        if kernel.provisioner.has_cells:
            kernel.last_activity = utcnow()
        elif (utcnow() - kernel.last_activity).total_seconds() > self.cull_idle_timeout:
            for oldest in list(self.idle)[:-_MOST_IDLE]:
                del self.idle[oldest]
            async with self.idle.setdefault(kernel_id, asyncio.Lock()):
                for socket in self._sockets_of(kernel_id):
                    socket.leave_kernel()
                await super().shutdown_kernel(kernel_id)

    async def _wait_for_room(self) -> None:
        """Clients do not try again after a refusal."""
        most, until = self.parent.most_kernels, time.monotonic() + self.parent.wait_for_room_s
        while not self._stopping and len(self._starting | self._kernels.keys()) >= most:
            if time.monotonic() >= until:
                raise HTTPError(429, f"This server runs {most} kernels at most. Shut one down, or try later.")
            await asyncio.sleep(0.05)
        if self._stopping:
            raise HTTPError(503, "The server is stopping.")

    def _served(self, kernel_id: str) -> Any:
        return self.get_kernel(kernel_id)

    def _sockets_of(self, kernel_id: str) -> list["Channels"]:
        return [socket for socket in self.sockets if socket.kernel_id == kernel_id]


class Channels(KernelWebsocketHandler):
    """It stays open while its kernel is removed for being idle, since some clients never connect again."""

    kernel_manager: Any
    connection: Any = None

    async def pre_get(self) -> None:
        await self.kernel_manager.bring_back(self.kernel_id)
        self.kernel_manager.get_kernel(self.kernel_id).last_activity = utcnow()
        await super().pre_get()

    async def open(self, kernel_id: str) -> None:
        self.kernel_manager.sockets.add(self)
        await super().open(kernel_id)

    async def on_message(self, message: str | bytes) -> None:
        while not self.connection and self in self.kernel_manager.sockets:
            try:
                await self.pre_get()
                await self.connection.connect()
            except HTTPError as error:
                if error.status_code != 429:
                    return self.close(1011, "The kernel could not be brought back.")
        if self.connection:
            self.connection.kernel_manager.last_activity = utcnow()
            super().on_message(message)

    def leave_kernel(self) -> None:
        connection, self.connection = self.connection, None
        with suppress(KeyError):  # it had not yet connected
            if connection:
                connection.disconnect()

    def on_close(self) -> None:
        self.kernel_manager.sockets.discard(self)
        self.leave_kernel()
