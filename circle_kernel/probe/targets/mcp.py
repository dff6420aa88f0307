"""The code tool of an MCP server, which we start or reach by its URL."""

import json
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from threading import Thread
from typing import Any, TextIO
from urllib.parse import urlsplit

import httpx2
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters, types
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from circle_kernel.errors import InputError
from circle_kernel.probe.targets.base import Received, Send, Target, TargetReply
from circle_kernel.probe.targets.http import TIMEOUT, uses_proxy

_CODE_ARGUMENT = re.compile(r"(python_?|source_?)?(code|script|program)|source|python", re.IGNORECASE)
_PYTHON_TOOL = re.compile(r"python|interpreter|(^|_)repl($|_)", re.IGNORECASE)
_RUNS = re.compile(r"run|exec", re.IGNORECASE)
_LANGUAGE = ("language", "lang")
_MOST_PAGES = 20


@contextmanager
def mcp(target: Target) -> Iterator[Send]:
    log, statuses = Received(), list[int]()
    with start_blocking_portal() as portal, ExitStack() as stack:
        try:
            if re.match(r"https?://", target.address):
                transport = _by_url(target.address, statuses)
            else:
                shell = shutil.which("bash") or "sh"
                server = StdioServerParameters(
                    command=shell, args=["-c", target.address], env=dict(os.environ)
                )
                transport = stdio_client(server, stack.enter_context(_writing_to(log)))
            client = stack.enter_context(portal.wrap_async_context_manager(Client(transport)))
            tool, argument, others = choose_tool(portal.call(_tools, client), target.tool)
        except Exception as error:
            with suppress(Exception):
                stack.close()  # or the client would wrap our message in a group of its own
            if isinstance(error, InputError):
                raise
            if refused := {401, 403} & set(statuses):
                raise InputError(
                    f"The MCP server refused us (HTTP {min(refused)}). Set MCP_TOKEN to its token."
                ) from error
            said = log.reply().text.strip().rpartition("\n")[2] or _cause(error)
            raise InputError(f"No MCP server answers at {target.address}: {said}") from error

        timeout = next(
            (name for name in tool.input_schema.get("properties", {}) if "timeout" in name.lower()), None
        )

        def send(code: str, received: Received) -> TargetReply:
            call = portal.start_task_soon(client.call_tool, tool.name, others | {argument: code})
            try:
                result = call.result()
            except Exception as error:
                received.add(_cause(error))
                return received.reply(
                    "the call failed", getattr(error, "code", None) == types.CONNECTION_CLOSED
                )
            finally:
                call.cancel()
            texts = [part.text for part in result.content if isinstance(part, types.TextContent)]
            received.add("\n".join(texts) if texts else json.dumps(result.structured_content or ""))
            reply = received.reply("the tool reported an error" if result.is_error else None)
            return replace(reply, timeout_argument=timeout)

        yield send


def choose_tool(tools: Sequence[types.Tool], wanted: str | None) -> tuple[types.Tool, str, dict[str, str]]:
    """The tool, its argument for code, and its other arguments. Code never goes to a guess among several."""
    listed = ", ".join(tool.name for tool in tools) or "none"
    if wanted and not (tools := [tool for tool in tools if tool.name == wanted]):
        raise InputError(f"The MCP server has no tool {wanted!r}. Its tools are {listed}.")
    fitting = []
    for tool in tools:
        arguments, required = tool.input_schema.get("properties", {}), tool.input_schema.get("required", [])
        others = {name: "python" for name in _LANGUAGE if name in arguments}
        needed = [name for name in required if name not in others]
        named = [name for name in arguments if _CODE_ARGUMENT.fullmatch(name)]
        for argument in (needed or named)[:1]:
            is_text = arguments.get(argument, {}).get("type", "string") == "string"
            likely = (argument in named, bool(_PYTHON_TOOL.search(tool.name)), bool(_RUNS.search(tool.name)))
            if len(needed) < 2 and is_text and (wanted or any(likely[:2])):
                fitting.append((likely, tool, argument, others))
    best = [each[1:] for each in fitting if each[0] == max(other[0] for other in fitting)]
    if len(best) == 1:
        return best[0]
    if wanted:
        raise InputError(f"The tool {wanted!r} does not take code as its one required argument.")
    raise InputError(f"Cannot tell which tool runs Python. Give --tool with one of {listed}.")


async def _tools(client: Client) -> list[types.Tool]:
    tools, cursor = [], None
    for _ in range(_MOST_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        if not (cursor := page.next_cursor):
            break
    return tools


def _by_url(url: str, statuses: list[int]) -> Any:
    async def note(response: httpx2.Response) -> None:
        statuses.append(response.status_code)

    token = os.environ.get("MCP_TOKEN", "").strip()
    http = httpx2.AsyncClient(
        headers={"Authorization": f"Bearer {token}"} if token else {},
        timeout=httpx2.Timeout(None, connect=TIMEOUT.connect),  # any time-out must be the target's own
        trust_env=uses_proxy(url),
        event_hooks={"response": [note]},
    )
    if urlsplit(url).path.rstrip("/").endswith("/sse"):
        return sse_client(url, httpx_client_factory=lambda *_, **__: http)
    return streamable_http_client(url, http_client=http, max_sse_event_size=None)


@contextmanager
def _writing_to(log: Received) -> Iterator[TextIO]:
    def read() -> None:
        while data := os.read(ours, 2**16):
            log.add(data.decode(errors="replace"))

    ours, theirs = os.pipe()
    Thread(target=read, daemon=True).start()
    with open(theirs, "w") as file:
        yield file


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error) or type(error).__name__
