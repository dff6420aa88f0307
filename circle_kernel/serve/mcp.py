"""`circle-kernel mcp`: one interpreter, as tools of the Model Context Protocol. docs/mcp.md is the manual."""

import base64
import binascii
import errno
import mimetypes
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any, Literal
from uuid import uuid4

import anyio
from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server
from pydantic import BaseModel, Field, ValidationError, create_model

from circle_kernel.confine.files import open_inside
from circle_kernel.errors import CircleKernelError, InputError
from circle_kernel.interpreter import AsyncInterpreter
from circle_kernel.kernel.client.files import MAX_READ_BYTES
from circle_kernel.profiles import describe_limits
from circle_kernel.text import well_formed
from circle_kernel.units import MIB, format_size

_INLINE_BYTES = 4 * MIB  # of a file in one result
_MOST_LISTED = 1000
_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_FACTS = ("end", "error", "breach", "wall_s", "cpu_s", "memory_added_bytes", "disk_written_bytes")
_PATH = "A path in the interpreter's work folder."
Context = ServerRequestContext[Any, Any]


class _Nothing(BaseModel, extra="forbid"): ...


class _File(_Nothing):
    path: str = Field(description=_PATH)


class _Written(_File):
    content: str
    encoding: Literal["text", "base64"] = "text"


class _Fetched(_Nothing):
    path: str = Field(
        description="A path in the user's folder. The copy gets the same path in the work folder."
    )


class _Saved(_File):
    overwrite: bool = Field(False, description="Replace the user's file of that name, if there is one.")


@dataclass(frozen=True)
class _Tool:
    description: str
    arguments: type[BaseModel]
    call: Callable[[Any, Context], Awaitable[types.CallToolResult]]
    read_only: bool = False


class Tools:
    """`folder` is the only part of the host that a model can read or write through them."""

    def __init__(self, open_interpreter: Callable[[], AsyncInterpreter], folder: Path | None) -> None:
        self._open, self._folder = open_interpreter, folder and os.path.realpath(folder)
        self.interpreter = open_interpreter()
        profile = self.interpreter.profile
        state = "Variables and files are" if profile.stateful else "Files are"
        code: Any = {
            profile.tool_argument or "code": (
                str,
                Field(description="The Python code to run."),
            )
        }
        self._tools = {
            "write_file": _Tool("Make or replace a file in the work folder.", _Written, self._write),
            "read_file": _Tool("Read a file of the work folder, of up to 4 MiB.", _File, self._read, True),
            "list_files": _Tool("List the files that these tools can reach.", _Nothing, self._list, True),
            "reset": _Tool(
                "Start afresh. Every variable and every file of the work folder is lost.",
                _Nothing,
                self._reset,
            ),
        }
        if self._folder:
            self._tools |= {
                "copy_in": _Tool(
                    "Copy a file from the user's folder to the work folder.", _Fetched, self._copy_in
                ),
                "copy_out": _Tool(
                    "Copy a file from the work folder to the user's folder.", _Saved, self._copy_out
                ),
            }
        if (name := profile.tool_name or "run_code") in self._tools:
            raise InputError(f"The profile calls its tool {name}, which is the name of another tool here.")
        description = profile.tool_description or (
            f"Run Python code, and return its output and plots. {state} kept between calls. There is no network. "
            f"The limits are {describe_limits(profile)}. CPU time is counted over all calls."
        )
        self._tools = {
            name: _Tool(description, create_model("Code", __base__=_Nothing, **code), self._run)
        } | self._tools

    async def describe(self, _context: Context, _request: object) -> types.ListToolsResult:
        return types.ListToolsResult(
            tools=[
                types.Tool(
                    name=name,
                    description=tool.description,
                    input_schema=tool.arguments.model_json_schema() | {"title": name},
                    annotations=types.ToolAnnotations(read_only_hint=tool.read_only, open_world_hint=False),
                )
                for name, tool in self._tools.items()
            ]
        )

    async def call(self, context: Context, request: types.CallToolRequestParams) -> types.CallToolResult:
        if (tool := self._tools.get(request.name)) is None:
            return _words(f"No tool {request.name!r:.60}. The tools are {', '.join(self._tools)}.", True)
        try:
            arguments = tool.arguments.model_validate(request.arguments or {})
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, each['loc'])):.60}: {each['msg']}" for each in error.errors()[:5])
            return _words(f"The arguments do not fit ({'; '.join(faults)}).", True)
        try:
            return await tool.call(arguments, context)
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            return _words(f"{getattr(arguments, 'path', request.name)!r:.200} was refused: {cause}.", True)
        except CircleKernelError as error:
            return _words(
                f"The interpreter failed, and the code is not at fault: {error} `reset` starts anew.", True
            )

    async def _run(self, arguments: BaseModel, context: Context) -> types.CallToolResult:
        steps, [code] = count(1), arguments.model_dump().values()
        cell = await self.interpreter.run(
            code, lambda text: context.session.report_progress(next(steps), None, text)
        )
        result = _words(cell.output, cell.end != "ok" or cell.breach is not None)
        if cell.breach and cell.breach.evidence not in cell.output:
            words = f"The {cell.breach.resource} limit was reached: {cell.breach.evidence}."
            result.content.append(types.TextContent(text=words))
        if cell.end == "skipped":
            result.content.append(
                types.TextContent(text="Save the files that you need, and then call `reset`.")
            )
        result.content += [types.ImageContent(data=image, mime_type="image/png") for image in cell.images]
        # Not as structured content, which some clients show to the model in place of the profile's wording.
        result.meta = {"circle-kernel/cell": {name: asdict(cell)[name] for name in _FACTS}}
        return result

    async def _write(self, file: _Written, _: Context) -> types.CallToolResult:
        try:
            text = well_formed(file.content)
            data = (
                base64.b64decode("".join(text.split()), validate=True)
                if file.encoding == "base64"
                else text.encode()
            )
        except binascii.Error:
            raise ValueError("its content is not base64") from None
        await self.interpreter.write_file(file.path, data)
        return _words(f"Wrote {format_size(len(data))} to {file.path}.")

    async def _read(self, file: _File, _: Context) -> types.CallToolResult:
        data = await self.interpreter.read_file(file.path, _INLINE_BYTES)
        kind, encoded = mimetypes.guess_type(file.path)[0], base64.b64encode(data).decode()
        with suppress(UnicodeDecodeError):
            if b"\0" not in data:
                return _words(data.decode())
        if kind in _IMAGES:
            return types.CallToolResult(content=[types.ImageContent(data=encoded, mime_type=kind)])
        blob = types.BlobResourceContents(uri=Path("/", file.path).as_uri(), mime_type=kind, blob=encoded)
        return types.CallToolResult(content=[types.EmbeddedResource(resource=blob)])

    async def _list(self, _arguments: _Nothing, _: Context) -> types.CallToolResult:
        words = _listing("The work folder", await self.interpreter.list_files())
        if self._folder:
            words += "\n\n" + _listing(
                "The user's folder", await anyio.to_thread.run_sync(_host_files, self._folder)
            )
        return _words(words)

    async def _reset(self, _arguments: _Nothing, _: Context) -> types.CallToolResult:
        earlier, self.interpreter = self.interpreter, self._open()
        await earlier.close()
        return _words("The interpreter is new, and its work folder is empty.")

    async def _copy_in(self, file: _Fetched, _: Context) -> types.CallToolResult:
        assert self._folder
        most_bytes = min(self.interpreter.profile.disk_bytes, MAX_READ_BYTES)
        data = await anyio.to_thread.run_sync(
            _load, self._folder, _plain(file.path, self._folder), most_bytes
        )
        await self.interpreter.write_file(_plain(file.path, self._folder), data)
        return _words(f"Copied {file.path} ({format_size(len(data))}) to the work folder.")

    async def _copy_out(self, file: _Saved, _: Context) -> types.CallToolResult:
        assert self._folder
        most_bytes = min(self.interpreter.profile.disk_bytes, MAX_READ_BYTES)  # a sparse file can be larger
        name = _plain(file.path, "/mnt/data")
        data = await self.interpreter.read_file(name, most_bytes)
        await anyio.to_thread.run_sync(_save, self._folder, name, data, file.overwrite)
        return _words(f"Copied {name} ({format_size(len(data))}) to the user's folder.")


async def serve(open_interpreter: Callable[[], AsyncInterpreter], folder: Path | None = None) -> None:
    """Until the client closes standard input."""
    tools = Tools(open_interpreter, folder)
    server: Server[Any] = Server(
        "circle-kernel",
        version=version("circle-kernel"),
        on_list_tools=tools.describe,
        on_call_tool=tools.call,
    )
    try:
        async with stdio_server() as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())
    finally:
        await tools.interpreter.close()


def _words(text: str, failed: bool = False) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=well_formed(text))], is_error=failed)


def _listing(place: str, names: list[str]) -> str:
    more = ["(and more)"] * (len(names) > _MOST_LISTED)
    return "\n".join([f"{place}:", *names[:_MOST_LISTED], *more]) if names else f"{place} is empty."


def _plain(path: str, folder: str) -> str:
    """Hidden files hold keys, and hooks that the user's own programs would run."""
    name = path.removeprefix(f"{folder}/").removeprefix("./")
    if any(not part or part.startswith(".") for part in name.split("/")):
        raise ValueError("give a path inside the folder, with no part that starts with a dot")
    return name


def _host_files(folder: str) -> list[str]:
    found: list[str] = []
    for top, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        paths = (os.path.join(top, name) for name in sorted(names) if not name.startswith("."))
        found += [os.path.relpath(path, folder) for path in paths if not os.path.islink(path)]
        if len(found) > _MOST_LISTED:
            break
    return found


def _load(folder: str, name: str, most_bytes: int) -> bytes:
    with open(open_inside(folder, name, write=False), "rb") as file:
        if os.fstat(file.fileno()).st_size > most_bytes:
            raise OSError(errno.EFBIG, f"it is larger than {format_size(most_bytes)}")
        return file.read(most_bytes)


def _save(folder: str, name: str, data: bytes, overwrite: bool) -> None:
    path = Path(folder, name)
    draft = path.with_name(f".{uuid4().hex}")  # so that a full disk loses no earlier file
    descriptor = open_inside(folder, str(draft.relative_to(folder)), write=True)  # it follows no link
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
        if not overwrite and os.path.lexists(path):
            raise FileExistsError(
                errno.EEXIST, "the user has a file of that name, and `overwrite` is not set"
            )
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
