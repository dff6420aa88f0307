"""Jupyter's contents API, over the server's files."""

import asyncio
import base64
import errno
import hashlib
import json
import mimetypes
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import IO, Any

import nbformat
from jupyter_server.services.contents.filecheckpoints import AsyncGenericFileCheckpoints
from jupyter_server.services.contents.manager import AsyncContentsManager
from tornado.web import HTTPError

from circle_kernel.interpreter.visible import is_visible
from circle_kernel.serve.folder import Folder, Version
from circle_kernel.units import MIB

Model = dict[str, Any]
_STATUSES = {errno.ENOENT: 404, errno.EEXIST: 409, errno.EFBIG: 413, errno.ENOSPC: 507}


class Contents(AsyncContentsManager):
    parent: Any  # the server

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._parts: dict[str, IO[bytes]] = {}  # of uploads that come in chunks

    @property
    def _folder(self) -> Folder:
        folder: Folder = self.parent.folder
        return folder

    async def is_hidden(self, path: str) -> bool:
        return bool(name := path.strip("/")) and not is_visible(name)

    async def file_exists(self, path: str) -> bool:
        return await self._is_folder(path) is False

    async def dir_exists(self, path: str) -> bool:
        return await self._is_folder(path) is True

    async def get(
        self,
        path: str,
        content: bool = True,
        type: str | None = None,
        format: str | None = None,
        require_hash: bool = False,
    ) -> Model:
        model: Model = await self._do(self._get, path, content, type, format, require_hash)
        return model

    async def save(self, model: Model, path: str) -> Model:
        saved: Model = await self._do(self._save, path, model)
        return saved

    async def delete_file(self, path: str) -> None:
        await self._do(self._folder.delete, path)

    async def rename_file(self, old_path: str, new_path: str) -> None:
        if not is_visible(new := new_path.strip("/")):
            raise HTTPError(400, "A file cannot have that name.")
        await self._do(self._folder.rename, old_path, new)

    async def _is_folder(self, path: str) -> bool | None:
        if not path.strip("/"):
            return True
        version = None if await self.is_hidden(path) else await self._do(self._folder.newest, path)
        return version.is_folder if version else None

    async def _do(self, work: Callable[..., Any], path: str, *arguments: Any) -> Any:
        """In a thread, so that other clients are served meanwhile."""
        if await self.is_hidden(path):
            raise HTTPError(404, "Hidden files are not served.")
        try:
            return await asyncio.to_thread(work, path.strip("/"), *arguments)
        except (OSError, ValueError, RecursionError) as error:
            status = _STATUSES.get(getattr(error, "errno", 0), 400)
            raise HTTPError(status, "%r: %s.", path, getattr(error, "strerror", None) or error) from error

    def _get(self, name: str, content: bool, kind: str | None, form: str | None, hashed: bool) -> Model:
        version = self._folder.existing(name) if name else None
        model = _model(name, version)
        if kind and (kind == "directory") != (model["type"] == "directory"):
            raise ValueError(f"it is not a {kind}")
        model["type"] = kind or model["type"]
        if not version or version.is_folder:
            listing = [_model(*each) for each in self._folder.children(name).items()] if content else None
            return model | ({"content": listing, "format": "json"} if content else {})
        data = self._folder.read(name, version) if content or hashed else b""
        if hashed:
            model |= {"hash": hashlib.sha256(data).hexdigest(), "hash_algorithm": "sha256"}
        return model | (_content(data, model, form) if content else {})

    def _save(self, name: str, model: Model) -> Model:
        if model.get("type") == "directory":
            self._folder.make_folder(name)
            return _model(name, self._folder.newest(name))
        chunk, earlier = model.get("chunk"), self._parts.pop(name, None)
        if chunk not in (None, 1, -1) and not earlier:
            raise ValueError("its first chunk is missing")
        file = earlier if earlier and chunk not in (None, 1) else tempfile.TemporaryFile()  # noqa: SIM115
        file.write(_data(model))
        if chunk not in (None, -1):
            self._folder.check_uploads(name, file.tell())
            self._parts[name] = file
            return _model(name, None) | {"type": "file"}
        with file:
            size_bytes = file.tell()
            file.seek(0)
            self._folder.upload(name, iter(partial(file.read, MIB), b""), size_bytes)
        return _model(name, self._folder.newest(name))


def _model(name: str, version: Version | None) -> Model:
    is_file = version is not None and not version.is_folder
    changed = datetime.fromtimestamp(version.time_ns / 1e9, UTC) if version else datetime.now(UTC)
    return dict.fromkeys(("content", "format", "hash", "hash_algorithm")) | {
        "name": os.path.basename(name),
        "path": name,
        "type": "directory" if not is_file else "notebook" if name.endswith(".ipynb") else "file",
        "size": version.status.st_size if version and is_file else None,
        "mimetype": mimetypes.guess_type(name)[0] if is_file else None,
        "created": changed,
        "last_modified": changed,
        "writable": True,
    }


def _content(data: bytes, model: Model, form: str | None) -> Model:
    if model["type"] == "notebook":
        try:
            return {"content": nbformat.reads(data.decode(), as_version=4), "format": "json"}
        except Exception as error:
            raise ValueError("it is not a notebook") from error
    with suppress(*[UnicodeDecodeError] * (form != "text")):
        if form != "base64":
            return {"content": data.decode(), "format": "text", "mimetype": model["mimetype"] or "text/plain"}
    kind = model["mimetype"] or "application/octet-stream"
    return {"content": base64.b64encode(data).decode(), "format": "base64", "mimetype": kind}


def _data(model: Model) -> bytes:
    match model:
        case {"type": "notebook", "content": dict(notebook)}:
            return json.dumps(notebook, indent=1).encode()
        case {"format": "text", "content": str(text)}:
            return text.encode()
        case {"format": "base64", "content": str(text)}:
            return base64.b64decode(text)
    raise ValueError("a file needs `content`, in the format text or base64")


class OwnCheckpoints(AsyncGenericFileCheckpoints):
    def checkpoint_path(self, checkpoint_id: str, path: str) -> str:
        """All in `root_dir`. Jupyter's own fall back on a folder in /tmp, which all servers and users share."""
        digest = hashlib.sha256(ascii((checkpoint_id, path.strip("/"))).encode()).hexdigest()
        return f"{self.root_dir}/checkpoint-{digest}"
