"""`circle-kernel mcp`: one interpreter, as tools of the Model Context Protocol. See docs/reference/interpreters.md."""

import base64
import binascii
import codecs
import errno
import json
import mimetypes
import os
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from importlib.metadata import version
from itertools import count, islice
from pathlib import Path
from typing import Any, Literal

import anyio
from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server
from pydantic import BaseModel, Field, ValidationError, create_model

from circle_kernel.errors import CircleKernelError, InputError
from circle_kernel.interpreter import AsyncInterpreter
from circle_kernel.interpreter.event_log import cell_facts
from circle_kernel.interpreter.visible import VisibleFolder, is_visible
from circle_kernel.kernel.client.files import MAX_READ_BYTES
from circle_kernel.kernel.client.images import fit_image, image_type
from circle_kernel.kernel.client.notices import limit_notice
from circle_kernel.models import shell_tools
from circle_kernel.profiles import describe_limits
from circle_kernel.text import clip, well_formed
from circle_kernel.units import JSON_CHAR_BYTES, MIB, format_size

_RESULT_BYTES = 900_000  # of images or of a file, since some clients refuse a result of over 1 MiB
_MOST_WORDS_CHARS = _RESULT_BYTES // JSON_CHAR_BYTES
_MOST_READ_BYTES = 32 * MIB
_MOST_LISTED = 1000
_PATH = "A path in the interpreter's work folder."
Context = ServerRequestContext[Any, Any]


class _Nothing(BaseModel, extra="forbid"): ...


class _File(_Nothing):
    path: str = Field(description=_PATH)


class _Part(_File):
    offset: int = Field(0, ge=0, description="The byte to start at, in a file that was cut.")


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
    def __init__(self, open_interpreter: Callable[[], AsyncInterpreter], folder: Path | None) -> None:
        self._open = open_interpreter
        self._folder = VisibleFolder(os.path.realpath(folder)) if folder else None
        self.interpreter = open_interpreter()
        profile = self.interpreter.profile
        state = "Variables and files are" if profile.stateful else "Files are"
        limits = f"The limits are {describe_limits(profile)}. CPU time is counted over all calls."
        code: Any = {
            profile.tool_argument or "code": (
                str,
                Field(description="The Python code to run."),
            )
        }
        self._tools = {
            "write_file": _Tool("Make or replace a file in the work folder.", _Written, self._write),
            "read_file": _Tool("Read a file of the work folder, of up to 32 MiB.", _Part, self._read, True),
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
        self._tools = {
            tool.name: _Tool(f"{tool.description} {limits}", tool.arguments, partial(self._run_tool, tool))
            for tool in shell_tools.among(profile.tools)
        } | self._tools
        if (name := profile.tool_name or "run_code") in self._tools:
            raise InputError(f"The profile calls its tool {name}, which is the name of another tool here.")
        description = profile.tool_description or (
            f"Run Python code, and return its output and plots. {state} kept between calls. There is no network. "
            + limits
        )
        self._unlisted = None if "python" in profile.tools else name  # as in `bench`, it still answers
        self._tools = {
            name: _Tool(description, create_model("Code", __base__=_Nothing, **code), self._run_python)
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
                if name != self._unlisted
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

    async def _run_python(self, arguments: BaseModel, context: Context) -> types.CallToolResult:
        [code] = arguments.model_dump().values()
        return await self._run(code, context)

    async def _run_tool(
        self, tool: shell_tools.ShellTool, arguments: BaseModel, context: Context
    ) -> types.CallToolResult:
        if (code := tool.cell(arguments.model_dump(exclude_unset=True))) is None:
            return _words("The arguments do not fit: one that this command needs is missing or empty.", True)
        return await self._run(code, context)

    async def _run(self, code: str, context: Context) -> types.CallToolResult:
        steps = count(1)
        cell = await self.interpreter.run(
            code, lambda text: context.session.report_progress(next(steps), None, text)
        )
        result = _words(cell.output, cell.end != "ok" or cell.limit_met is not None)
        if notice := limit_notice(cell, self.interpreter.profile):
            advice = " Save the files that you need, and then call `reset`." * (cell.limit_met == "cpu")
            result.content.append(types.TextContent(text=notice + advice))
        result.content += await anyio.to_thread.run_sync(_images, cell.images)
        # Not as structured content, which some clients show to the model in place of the profile's wording.
        facts = cell_facts(cell) | {"error": cell.error, "breach": cell.breach and asdict(cell.breach)}
        result.meta = {"circle-kernel/cell": facts}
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

    async def _read(self, file: _Part, _: Context) -> types.CallToolResult:
        data = await self.interpreter.read_file(file.path, _MOST_READ_BYTES)
        return types.CallToolResult(content=await anyio.to_thread.run_sync(_file_content, file, data))

    async def _list(self, _arguments: _Nothing, _: Context) -> types.CallToolResult:
        words = _listing("The work folder", await self.interpreter.list_files())
        if self._folder:
            names = (name for name, _ in islice(self._folder.files(), _MOST_LISTED + 1))
            words += "\n\n" + _listing("The user's folder", await anyio.to_thread.run_sync(list, names))
        return _words(words)

    async def _reset(self, _arguments: _Nothing, _: Context) -> types.CallToolResult:
        earlier, self.interpreter = self.interpreter, self._open()
        await earlier.close()
        return _words("The interpreter is new, and its work folder is empty.")

    async def _copy_in(self, file: _Fetched, _: Context) -> types.CallToolResult:
        assert self._folder
        most_bytes = min(self.interpreter.profile.disk_bytes, MAX_READ_BYTES)
        name = _plain_name(file.path, self._folder.path)
        data = await anyio.to_thread.run_sync(b"".join, self._folder.chunks(name, most_bytes))
        await self.interpreter.write_file(name, data)
        return _words(f"Copied {file.path} ({format_size(len(data))}) to the work folder.")

    async def _copy_out(self, file: _Saved, _: Context) -> types.CallToolResult:
        assert self._folder
        most_bytes = min(self.interpreter.profile.disk_bytes, MAX_READ_BYTES)  # a sparse file can be larger
        name = _plain_name(file.path, "/mnt/data")
        data = await self.interpreter.read_file(name, most_bytes)
        if not file.overwrite and os.path.lexists(f"{self._folder.path}/{name}"):
            raise OSError(errno.EEXIST, "the user has a file of that name, and `overwrite` is not set")
        await anyio.to_thread.run_sync(self._folder.write, name, [data])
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


def _plain_name(path: str, folder: str) -> str:
    if not is_visible(name := path.removeprefix(f"{folder}/").removeprefix("./")):
        raise ValueError("give a path inside the folder, with no part that starts with a dot")
    return name


def _words(text: str, failed: bool = False) -> types.CallToolResult:
    return types.CallToolResult(
        content=[types.TextContent(text=well_formed(clip(text, _MOST_WORDS_CHARS)))], is_error=failed
    )


def _images(images: Sequence[str]) -> list[types.ContentBlock]:
    fitted = [fit_image(image, _RESULT_BYTES // len(images)) for image in images]
    content: list[types.ContentBlock] = [
        types.ImageContent(data=data, mime_type=kind) for kind, data in fitted
    ]
    if [data for _, data in fitted] != list(images):
        content.append(types.TextContent(text="Scaled down to fit. For more detail, show a part by itself."))
    return content


def _file_content(file: _Part, data: bytes) -> list[types.ContentBlock]:
    is_text = False
    with suppress(UnicodeDecodeError):
        is_text = "\0" not in data.decode()
    if image_type(data) and not is_text:
        return _images([base64.b64encode(data).decode()])
    if file.offset > len(data):
        raise ValueError(f"it has only {len(data):,} bytes")
    part = data[file.offset : file.offset + _RESULT_BYTES // 4 * 3]
    content: list[types.ContentBlock]
    if is_text:
        text = codecs.getincrementaldecoder("utf-8")().decode(part)  # it leaves out a character that was cut
        while len(json.dumps(text)) > _RESULT_BYTES:
            text = text[: len(text) // 2]
        content, part = [types.TextContent(text=text)], text.encode()
    else:
        uri, kind = Path("/", file.path).as_uri(), mimetypes.guess_type(file.path)[0]
        blob = types.BlobResourceContents(uri=uri, mime_type=kind, blob=base64.b64encode(part).decode())
        content = [types.EmbeddedResource(resource=blob)]
    if (end := file.offset + len(part)) < len(data):
        words = f"The file has {len(data):,} bytes, and was cut. For the rest, read it with offset={end}."
        content.append(types.TextContent(text=words))
    return content


def _listing(place: str, names: list[str]) -> str:
    more = ["(and more)"] * (len(names) > _MOST_LISTED)
    return "\n".join([f"{place}:", *names[:_MOST_LISTED], *more]) if names else f"{place} is empty."
