"""What is saved of a provider's API: whole conversations, replies, requests with replies, or loose messages."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

from circle_kernel.readers.agent_logs import chat, gemini, responses
from circle_kernel.readers.agent_logs.beside import columns_of
from circle_kernel.readers.agent_logs.blocks import content_events
from circle_kernel.readers.agent_logs.misplaced import misplaced_calls
from circle_kernel.readers.agent_logs.shape import (
    Event,
    Json,
    LoggedEnd,
    LoggedWords,
    LogPart,
    as_text,
    decoded,
    first,
    inner,
    kind_of,
    name_in,
    objects,
    seconds,
)
from circle_kernel.readers.rows import BadShape

_MESSAGES = ("messages", "contents", "conversation", "history", "input")
_SYSTEM = ("system", "instructions", "systemInstruction", "system_instruction")
_REQUESTS = ("request", "params", "body", "input", "inputs")
_ANSWERS = ("response", "result", "completion", "output", "outputs", "message")
_PROMPTS = ("input", "contents", "prompt")
# Gemini's SDK can call tools by itself, and then has the calls only here.
_CALLED_BY_SDK = ("automatic_function_calling_history", "automaticFunctionCallingHistory")
CONVERSATION_IDS = ("conversation_id", "session_id", "thread_id", "conversationId", "sessionId")


def is_message(value: object) -> bool:
    if not isinstance(value, dict):
        return False
    has_role = "role" in value or kind_of(value) in ("human", "ai", "tool", "system")
    return (
        responses.is_item(value)
        or "parts" in value
        or (has_role and not value.keys().isdisjoint(("content", "tool_calls", "toolCalls")))
    )


def is_exchange(value: object) -> bool:
    """Whether it is a conversation, a request or a reply."""
    if isinstance(value, list):
        return bool(value) and is_message(value[0])
    return isinstance(value, dict) and any(_messages(each) or _is_reply(each) for each in _layers(value))


def message_events(message: Json) -> Iterable[Event]:
    if "role" not in message:  # LangChain keeps all but the type below `data`
        message = inner(message, "data") | message
    is_newer = isinstance(message.get("type"), str) and message.keys().isdisjoint(
        ("role", "content", "parts")
    )
    if responses.is_item(message) or is_newer:
        return responses.item_events(message)
    if "parts" in message or (kind_of(message, "role") == "model" and "content" not in message):
        return gemini.message_events(message)
    return chat.message_events(message)


def loose_message(message: Json, blank: LogPart) -> LogPart:
    events = list(message_events(message))
    columns = {} if responses.is_item(message) else columns_of(message, [message], is_reply=True)
    events += misplaced_calls(message, events)
    return replace(blank, events=events, columns=columns, model=name_in(message, "model"))


def exchange(value: Any, blank: LogPart) -> Iterator[LogPart]:
    """One part, or one for each of a reply's choices."""
    record = {"messages": value} if isinstance(value, list) else value
    layers = list(_layers(record))
    answer = next((layer for layer in reversed(layers) if _is_reply(layer)), {})
    request = max(layers, key=_fullness)
    if history := first(answer, *_CALLED_BY_SDK):
        request = request | {"messages": history}
    asked = list(_request(request))
    replies = (_replies(answer) if answer else []) or [_plain_answer(record, asked)]
    errors = [as_text(layer["error"]) for layer in layers if layer.get("error")]
    if not (answer or errors or _messages(request) or (asked and replies[0])):
        raise BadShape("this is no conversation, request or reply that we know. Give it a list of `messages`")
    after: list[Event] = [*misplaced_calls(record, chain(asked, *replies))]
    after += (LoggedEnd("error", error) for error in errors[-1:])
    reply_id = name_in(answer, "id", "responseId", "response_id")
    # OpenAI keeps such a conversation, so each request holds only its new turn.
    kept = _first_name(
        ({"id": each.get("conversation")} | inner(each, "conversation") for each in layers), "id"
    )
    kept = kept if "output" in answer else None
    part = replace(
        blank,
        name=kept or name_in(record, "custom_id", "id", *CONVERSATION_IDS) or reply_id or blank.name,
        model=_first_name(layers, "model", "modelVersion", "model_version"),
        columns=columns_of(record, layers, answer is record),
        key=kept and f"conversation {kept}",
        order=seconds(name_in(answer, "created_at")) if kept else 0.0,
        reply_id=reply_id if "output" in answer and not kept else None,
        continues=_first_name(layers, "previous_response_id"),
        conversation=_first_name([record, inner(record, "metadata")], *CONVERSATION_IDS),
        asked=len(asked) if answer and asked else None,
    )
    return (replace(part, events=[*asked, *events, *after]) for events in replies)


def _layers(record: Json, depth: int = 3) -> Iterator[Json]:
    """A record, and the requests and replies that a batch, a proxy or a tracer has wrapped in it."""
    yield record
    for key in (*_REQUESTS, *_ANSWERS) if depth else ():
        if isinstance(found := decoded(record.get(key)), dict):
            yield from _layers(found, depth - 1)
        elif isinstance(found, list) and key in _ANSWERS and found and all(map(is_message, found)):
            yield from [{"output": found}] * (record.get("output") is not found)


def _first_name(layers: Iterable[Json], *keys: str) -> str | None:
    return next(filter(None, (name_in(layer, *keys) for layer in layers)), None)


def _fullness(layer: Json) -> float:
    """Which layer has the most of the conversation."""
    if found := _messages(layer):
        return 1 + len(found[1])
    return 0.5 * isinstance(first(layer, *_PROMPTS), str)


def _plain_answer(record: Json, asked: list[Event]) -> list[Event]:
    """A reply of which only the words were kept, unless the messages end on it."""
    words = first(record, "response", "completion", "output")
    said = LoggedWords("assistant", words) if isinstance(words, str) else None
    return [said] if said and said not in asked[-1:] else []


def _messages(layer: Json) -> tuple[str, Any] | None:
    for key in _MESSAGES:
        found = decoded(layer.get(key))  # a table holds the list as text
        if isinstance(found, list) and (key == "messages" or any(map(is_message, found))):
            return key, found
    return None


def _is_reply(layer: Json) -> bool:
    output, choices = layer.get("output"), layer.get("choices")
    return (
        (isinstance(choices, list) and any(isinstance(each, dict) for each in choices))
        or isinstance(layer.get("candidates"), list)
        or bool(inner(first(layer, "promptFeedback", "prompt_feedback")))
        or (isinstance(output, list) and (layer.get("object") == "response" or any(map(is_message, output))))
        or (kind_of(layer, "role") == "assistant" and is_message(layer))
    )


def _request(layer: Json) -> Iterator[Event]:
    system = first(layer, *_SYSTEM) or first(inner(layer, "config"), *_SYSTEM)
    yield from gemini.message_events({"parts": system["parts"]}, "system") if "parts" in inner(system) else ()
    yield from content_events(system, "system") if isinstance(system, str | list) else ()
    if found := _messages(layer):
        for message in found[1]:
            if found[0] == "contents" and isinstance(message, str):
                message = {"parts": message}
            yield from message_events(objects([message], found[0])[0])
    elif "messages" in layer and layer["messages"] is not None:
        raise BadShape("`messages` must be a list of objects")
    elif isinstance(text := first(layer, *_PROMPTS), str):
        yield LoggedWords("user", text)


def _replies(layer: Json) -> list[list[Event]]:
    if layer.get("choices") and isinstance(layer["choices"], list):
        return chat.replies(layer)
    if isinstance(layer.get("output"), list):
        items = objects(layer["output"], "output")
        return [[*(event for item in items for event in message_events(item)), *responses.end_of(layer)]]
    return [list(message_events(layer))] if kind_of(layer, "role") == "assistant" else gemini.replies(layer)
