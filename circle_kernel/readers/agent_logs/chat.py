"""Chat Completions and Anthropic's Messages, which differ only in where a message keeps its calls."""

from collections.abc import Iterator

from circle_kernel.readers.agent_logs.blocks import content_events
from circle_kernel.readers.agent_logs.shape import (
    Event,
    Json,
    LoggedResult,
    LoggedWords,
    as_text,
    call_in,
    decoded,
    ending,
    first,
    inner,
    kind_of,
    name_in,
    objects,
    role_of,
)
from circle_kernel.readers.rows import BadShape


def message_events(message: Json) -> Iterator[Event]:
    if kind_of(message, "role") in ("tool", "function", "ipython"):
        yield LoggedResult(name_in(message, "tool_call_id"), as_text(message.get("content")))
        return
    role = role_of(message)
    yield from content_events(message.get("content"), role)
    if isinstance(refusal := message.get("refusal"), str):
        yield LoggedWords(role, refusal, declined=True)
    yield from map(call_in, objects(decoded(message.get("tool_calls") or None), "tool_calls"))
    if older := inner(message, "function_call"):
        yield call_in(older)
    yield from ending(first(message, "stop_reason", "finish_reason"))


def replies(record: Json) -> list[list[Event]]:
    """One for each choice."""
    found = []
    for choice in objects(record["choices"], "choices"):
        if not (message := inner(choice, "message")):
            streamed = " Save whole replies, and not the pieces of a stream" * ("delta" in choice)
            raise BadShape(f"a choice has no `message`{'.' * bool(streamed)}{streamed}")
        found.append([*message_events({"role": "assistant"} | message), *ending(choice.get("finish_reason"))])
    return found
