"""Chat Completions and Anthropic's Messages, which differ only in where a message keeps its calls."""

from collections.abc import Iterator

from circle_kernel.readers.agent_logs.blocks import content_events
from circle_kernel.readers.agent_logs.shape import (
    Event,
    Json,
    LoggedCall,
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
    content = list(content_events(message.get("content"), role))
    yield from content
    if isinstance(refusal := message.get("refusal"), str):
        yield LoggedWords(role, refusal, declined=True)
    given = {
        event.id for event in content if isinstance(event, LoggedCall) and event.id
    }  # LangChain has both
    calls = objects(decoded(first(message, "tool_calls", "toolCalls") or None), "tool_calls")
    yield from (call for call in map(call_in, calls) if call.id not in given)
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
