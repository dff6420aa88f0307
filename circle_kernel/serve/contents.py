"""Jupyter's contents API, over the folder that is copied to and from the kernels."""

import asyncio
import json
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from jupyter_server.files.handlers import FilesHandler
from jupyter_server.services.contents.largefilemanager import AsyncLargeFileManager
from tornado.web import HTTPError
from traitlets import default

from circle_kernel.serve.folder import Folder


class Contents(AsyncLargeFileManager):
    """Each request first fetches what kernels have written, and each change is then passed on to them."""

    parent: Any  # the server

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._turn = asyncio.Lock()
        self._in_turn: object = None  # the task that holds it, since Jupyter's methods call each other

    @default("files_handler_class")
    def _files_through_get(self) -> type:
        return FilesHandler

    @default("files_handler_params")
    def _files_root(self) -> dict[str, str]:
        return {"path": self.root_dir}

    @property
    def _folder(self) -> Folder:
        folder: Folder = self.parent.folder
        return folder

    async def get(self, path: str, *arguments: Any, **options: Any) -> Any:
        async with self._fetched():
            if not self.exists(path) and (cause := self._refusal(path.strip("/"))):
                raise HTTPError(507, f"{path} did not come back from its kernel: {cause}.")
            return await super().get(path, *arguments, **options)

    async def save(self, model: dict[str, Any], path: str = "") -> Any:
        async with self._fetched():
            try:
                if model.get("type") != "directory":
                    await asyncio.to_thread(
                        self._folder.check_input, path.strip("/"), self._size(model, path)
                    )
            except OSError as error:
                raise HTTPError(413, f"{path} was refused: {error.strerror}.") from error
            saved = await super().save(model, path)
            if model.get("chunk") in (None, -1):
                await self._pass_on()
            return saved

    async def delete_file(self, path: str) -> None:
        async with self._fetched():
            await super().delete_file(path)
            await self._pass_on()

    async def rename_file(self, old_path: str, new_path: str) -> None:
        async with self._fetched():
            await super().rename_file(old_path, new_path)
            await self._pass_on()

    async def restore_checkpoint(self, checkpoint_id: str, path: str) -> None:
        async with self._fetched():
            await super().restore_checkpoint(checkpoint_id, path)
            await self._pass_on()

    @asynccontextmanager
    async def _fetched(self) -> AsyncIterator[None]:
        if self._in_turn is asyncio.current_task():
            yield
            return
        async with self._turn:
            self._in_turn = asyncio.current_task()
            try:
                await asyncio.to_thread(self._folder.pull)
                yield
            finally:
                self._in_turn = None

    async def _pass_on(self) -> None:
        if faults := await asyncio.to_thread(self._folder.push):
            raise HTTPError(507, f"The change is saved, but {faults[0]}")

    def _refusal(self, name: str) -> str | None:
        return self._folder.refusals.get(name) or self._folder.refusals.get("")

    def _size(self, model: dict[str, Any], path: str) -> int:
        content = model.get("content", "")
        size = len(content.encode(errors="replace") if isinstance(content, str) else json.dumps(content))
        size = size * 3 // 4 if model.get("format") == "base64" else size
        if model.get("chunk") not in (None, 1):
            size += os.path.getsize(self._get_os_path(path))
        return size
