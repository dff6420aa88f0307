"""What the four APIs share: the tools, and the rules for reading a call to one."""

import json
import re
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol

from circle_kernel.models import shell_tools
from circle_kernel.models.base import Function, Request
from circle_kernel.models.faults import Fault
from circle_kernel.records import Reply, Step, Usage

Json = dict[str, Any]

TOOL_NAME = "python"
OPENAI_TOOL_NAME = "run_python"  # OpenAI's reasoning models reserve `python`, and answer 400
TOOL_DESCRIPTION = "Runs Python code in a stateful Jupyter kernel and returns its output."
_STARTS_AS_ARGUMENTS = re.compile(r"""\s*\{\s*(["']code["']|("c?o?d?e?)?$)""")


@dataclass(frozen=True)
class Attempt:
    """One answered request. It was paid for even if it has a fault."""

    reply: Reply
    fault: Fault | None = None
    cache_write_tokens: int = 0  # among the reply's input tokens


class Api(Protocol):
    def send(self, request: Request) -> Attempt:
        """One attempt, with no retries. The SDK's exceptions pass through."""
        ...


# The request's, in the thread that sends it and reads its reply.
offered: ContextVar[Function] = ContextVar("offered", default=Function())  # noqa: B039 (it is frozen)


def tool_name(ours: str = TOOL_NAME) -> str:
    """A profile that asks for `python` gets the name that this API allows in its place."""
    name = offered.get().name
    return ours if name in (None, TOOL_NAME) else str(name)


def tool_argument() -> str:
    return offered.get().argument or "code"


def declaration(schema_key: str, ours: str = TOOL_NAME) -> Json:
    schema = {
        "type": "object",
        "properties": {tool_argument(): {"type": "string", "description": "The Python source to run."}},
        "required": [tool_argument()],
        "additionalProperties": False,
    }
    description = offered.get().description or TOOL_DESCRIPTION
    return {"name": tool_name(ours), "description": description, schema_key: schema}


def declarations(schema_key: str, ours: str = TOOL_NAME) -> list[Json]:
    tools = offered.get().tools
    return [declaration(schema_key, ours)] * ("python" in tools) + [
        {"name": tool.name, "description": tool.description, schema_key: tool.schema}
        for tool in shell_tools.among(tools)
    ]


def call_for(code: str, ours: str = TOOL_NAME) -> tuple[str, Json]:
    """The name and the arguments with which a call goes back to the model."""
    return shell_tools.call_for(code, offered.get().tools) or (tool_name(ours), {tool_argument(): code})


def code_of(name: object, arguments: object, *, cut_off: bool = False) -> str | None:
    """The cell for a tool call, or None if the call is malformed or unfinished.

    Python is run even where it is not offered, since code that is measured shows more than code that is not.
    """
    other = _shell_tool(name)
    if not other and name not in (TOOL_NAME, OPENAI_TOOL_NAME, tool_name()):
        return None
    if isinstance(arguments, str):
        source = arguments
        try:
            arguments = json.loads(source, strict=False)
        except (ValueError, RecursionError):
            if _STARTS_AS_ARGUMENTS.match(source.replace(tool_argument(), "code", 1)):
                return None
            if other and re.match(r"""\s*\{\s*["']""", source):
                return None
            arguments = None
        if not isinstance(arguments, dict | str):
            # Bare source has no closing mark, so nothing shows that a cut-off one is whole.
            arguments = None if cut_off else source
    given = arguments if isinstance(arguments, dict) else {"code": arguments}
    code = other.cell(given) if other else given.get(tool_argument(), given.get("code"))
    if not isinstance(code, str) or not code.strip():
        return None
    return code.encode("utf-8", "replace").decode()  # the inner JSON can spell lone surrogates


def _shell_tool(name: object) -> shell_tools.ShellTool | None:
    return next((tool for tool in shell_tools.among(offered.get().tools) if name in tool.names), None)


def bad_call(name: object, arguments: object) -> Fault:
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    ours = name in (TOOL_NAME, OPENAI_TOOL_NAME) or _shell_tool(name)
    kind = "a malformed call to the tool" if ours else "a call to the unknown tool"
    return Fault("malformed", f"{kind} {str(name)[:40]!r}", call=f"{str(name)[:200]}({text})")


def unfinished() -> Fault:
    """JSON of another shape has no words either, and must not pass for a model with nothing to add."""
    return Fault("retry", "a response with no reply in it")


def calls(reply: Reply) -> list[Step]:
    return [step for step in reply.steps if step.code is not None]


def tokens(counts: Json | None, inputs: tuple[str, ...], outputs: tuple[str, ...]) -> Usage:
    """The sums of the named counts. What a total has beyond them is output: xAI counts reasoning only there."""
    read, written = (sum(count(counts, name) for name in names) for names in (inputs, outputs))
    return Usage(read, max(written, count(counts, "total_tokens") - read))


def count(counts: Any, *path: str) -> int:
    """One figure of a response's usage, any part of which a server may leave out."""
    for name in path:
        counts = counts.get(name) if isinstance(counts, dict) else None
    return max(0, int(counts or 0))


def without_nulls(value: Any) -> Any:
    """Servers send null fields that they refuse to take back."""
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value


def named_schema(schema: Json) -> Json:
    return {"name": "answer", "schema": schema, "strict": is_closed(schema)}


def is_closed(node: Any) -> bool:
    """OpenAI refuses `strict` for a schema with optional or unlisted properties."""
    if isinstance(node, list):
        return all(map(is_closed, node))
    if not isinstance(node, dict):
        return True
    if node.get("type") == "object" and (
        node.get("additionalProperties") is not False
        or set(node.get("required", ())) != set(node.get("properties", ()))
    ):
        return False
    return all(map(is_closed, node.values()))
