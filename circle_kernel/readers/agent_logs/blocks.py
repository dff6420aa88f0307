"""The content of a message: words, and Anthropic's blocks for calls and results, which others have copied."""

from collections.abc import Iterator

from circle_kernel.readers.agent_logs.shape import (
    Event,
    Json,
    LoggedResult,
    LoggedWords,
    Role,
    as_text,
    call_in,
    first,
    inner,
    kind_of,
    name_in,
)
from circle_kernel.readers.rows import BadShape

_SERVER_TOOLS = ("web_search", "web_fetch", "tool_search", "advisor")


def content_events(content: object, role: Role) -> Iterator[Event]:
    for block in content if isinstance(content, list) else [content]:
        if isinstance(block, str):
            yield LoggedWords(role, block)
        elif isinstance(block, dict):
            yield from _block(block, role)
        elif block is not None:
            raise BadShape("the `content` of a message must be text, or a list of objects")


def _block(block: Json, role: Role) -> Iterator[Event]:
    """Thinking, images and documents are left out."""
    for key in block.keys() & {"toolUse", "toolResult"}:  # Bedrock's name for a block is its one key
        block = inner(block, key) | {"type": key}
    kind = kind_of(block) or "text"
    if kind.endswith(("tool_use", "_call")):
        served = kind == "server_tool_use" and str(block.get("name")).startswith(_SERVER_TOOLS)
        yield call_in(block, runs_no_code=served, keeps_folder=kind.endswith("tool_use"))
    elif kind.endswith(("tool_result", "tool_call_response")):
        text = as_text(first(block, "content", "response", "output", "result"))
        yield LoggedResult(
            name_in(block, "tool_use_id", "toolCallId", "toolUseId", "id"),
            text,
            block.get("is_error") is True,
        )
    elif kind in ("text", "input_text", "output_text", "refusal"):
        yield LoggedWords(role, as_text(first(block, "text", "refusal", "content")), kind == "refusal")
    elif not block.keys().isdisjoint(("name", "code", "command", "arguments")) and role == "assistant":
        yield call_in({"arguments": block} | block)  # of a kind that is newer than we are
    elif isinstance(block.get("text"), str) and "reason" not in kind and "think" not in kind:
        yield LoggedWords(role, block["text"])
