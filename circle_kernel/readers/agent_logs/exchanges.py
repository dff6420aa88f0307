"""What is saved of a provider's API: whole conversations, replies, requests with replies, or loose messages."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from circle_kernel.readers.agent_logs import chat, gemini, responses
from circle_kernel.readers.agent_logs.blocks import content_events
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
)
from circle_kernel.readers.rows import BadShape, column_key

_MESSAGES = ("messages", "contents", "conversation", "history", "input")
_SYSTEM = ("system", "instructions", "systemInstruction", "system_instruction")
_WRAPPERS = (
    "request",
    "params",
    "body",
    "response",
    "result",
    "completion",
    "message",
)  # requests come first
CONVERSATION_IDS = ("conversation_id", "session_id", "thread_id", "conversationId", "sessionId")
_PROMPTS = ("input", "contents", "prompt")
# These are read, or are the provider's own. Every other key is a column of the user's.
_NO_COLUMNS = {
    *(
        "choices",
        "output",
        "candidates",
        "content",
        "parts",
        "role",
        "id",
        "metadata",
        "model",
        "model_version",
    ),
    *("object", "error", "tools", "tool_choice", "usage", "tool_calls", "tool_call_id", "function_call"),
    *("functions", "refusal", "headers", "sdk_http_response"),
    *map(column_key, (*_MESSAGES, *_SYSTEM, *_WRAPPERS)),
}
# Beside a reply's own keys these are the API's. A user may use the same words beside `messages`.
_OF_A_REPLY = {
    *("type", "status", "created", "created_at", "completed_at", "background", "billing", "text", "store"),
    *("incomplete_details", "max_output_tokens", "max_tool_calls", "parallel_tool_calls", "reasoning"),
    *(
        "previous_response_id",
        "prompt_cache_key",
        "prompt_cache_retention",
        "safety_identifier",
        "truncation",
    ),
    *("service_tier", "top_logprobs", "system_fingerprint", "container", "stop_reason", "stop_sequence"),
    *("stop_details", "usage_metadata", "response_id", "responseid", "prompt_feedback", "parsed"),
    "automatic_function_calling_history",
}
_PLAIN_COLUMNS = ("result", "message", "output", "response", "usage")  # where they hold no object or list


def is_message(value: object) -> bool:
    if not isinstance(value, dict):
        return False
    has_role = "role" in value or kind_of(value) in ("human", "ai", "tool", "system")
    return (
        responses.is_item(value)
        or "parts" in value
        or (has_role and not value.keys().isdisjoint(("content", "tool_calls")))
    )


def is_exchange(value: object) -> bool:
    """Whether it is a conversation, a request or a reply."""
    if isinstance(value, list):
        return bool(value) and is_message(value[0])
    return isinstance(value, dict) and any(_messages(each) or _is_reply(each) for each in _layers(value))


def message_events(message: Json) -> Iterable[Event]:
    is_newer = isinstance(message.get("type"), str) and message.keys().isdisjoint(
        ("role", "content", "parts")
    )
    if responses.is_item(message) or is_newer:
        return responses.item_events(message)
    if "parts" in message or (kind_of(message, "role") == "model" and "content" not in message):
        return gemini.message_events(message)
    return chat.message_events(message)


def loose_message(message: Json, blank: LogPart) -> LogPart:
    columns = {} if responses.is_item(message) else _columns(message, [message], _OF_A_REPLY | {"name"})
    return replace(
        blank, events=list(message_events(message)), columns=columns, model=name_in(message, "model")
    )


def exchange(value: Any, blank: LogPart) -> Iterator[LogPart]:
    """One part, or one for each of a reply's choices."""
    record = {"messages": value} if isinstance(value, list) else value
    layers = list(_layers(record))
    answer = next((layer for layer in reversed(layers) if _is_reply(layer)), {})
    request = next((layer for layer in layers if _messages(layer)), None) or next(
        (layer for layer in layers if any(isinstance(layer.get(key), str) for key in _PROMPTS)), layers[0]
    )
    asked = list(_request(request))
    errors = [as_text(layer["error"]) for layer in layers if layer.get("error")]
    failure = [LoggedEnd("error", errors[-1])] if errors else []
    if not (answer or failure or _messages(request)):
        raise BadShape("this is no conversation, request or reply that we know. Give it a list of `messages`")
    reply_id = name_in(answer, "id", "responseId", "response_id")
    name = name_in(record, "custom_id", "id", *CONVERSATION_IDS) or reply_id
    part = replace(
        blank,
        name=name or blank.name,
        model=next(
            filter(None, (name_in(each, "model", "modelVersion", "model_version") for each in layers)), None
        ),
        columns=_columns(record, layers, _OF_A_REPLY if answer is record else set()),
        reply_id=reply_id if "output" in answer else None,
        continues=name_in(request, "previous_response_id") or name_in(answer, "previous_response_id"),
        asked=len(asked) if answer and asked else None,
    )
    for events in (_replies(answer) if answer else []) or [[]]:
        yield replace(part, events=[*asked, *events, *failure])


def _layers(record: Json, depth: int = 3) -> Iterator[Json]:
    """A record, and the requests and replies that a batch or a proxy has wrapped in it."""
    yield record
    for key in _WRAPPERS if depth else ():
        if isinstance(record.get(key), dict):
            yield from _layers(record[key], depth - 1)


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


def _columns(record: Json, layers: list[Json], theirs: set[str]) -> Json:
    found = {key: value for layer in layers for key, value in inner(layer, "metadata").items()}
    return found | {
        key: value
        for key, value in record.items()
        if ((name := column_key(key)) not in _NO_COLUMNS and name not in theirs)
        or (name in _PLAIN_COLUMNS and not isinstance(value, dict | list))
    }
