"""Gemini's contents, with the API's names or the Python SDK's."""

from collections.abc import Iterator
from functools import lru_cache

from pydantic.alias_generators import to_snake

from circle_kernel.readers.agent_logs.blocks import content_events
from circle_kernel.readers.agent_logs.shape import (
    Event,
    Json,
    LoggedCall,
    LoggedEnd,
    LoggedResult,
    LoggedWords,
    Role,
    as_text,
    call_in,
    ending,
    first,
    inner,
    kind_of,
    name_in,
    objects,
    role_of,
)

_snake = lru_cache(maxsize=256)(to_snake)


def message_events(message: Json, usual: Role = "user") -> Iterator[Event]:
    role = usual if kind_of(message, "role") in ("", "tool", "function") else role_of(message)
    parts = message.get("parts") or []
    for part in parts if isinstance(parts, list) else [parts]:
        # OpenTelemetry's messages have parts too, each with a type.
        yield from (
            _part(part, role) if isinstance(part, dict) and "type" not in part else content_events(part, role)
        )


def replies(record: Json) -> list[list[Event]]:
    """One for each candidate."""
    if blocked := first(
        inner(first(record, "promptFeedback", "prompt_feedback")), "blockReason", "block_reason"
    ):
        return [[LoggedEnd("filtered", f"prompt blocked: {blocked}")]]
    return [
        [
            *message_events(inner(each, "content"), "assistant"),
            *ending(first(each, "finishReason", "finish_reason")),
        ]
        for each in objects(record.get("candidates"), "candidates")
    ]


def _part(given: Json, role: Role) -> Iterator[Event]:
    part = {_snake(key): value for key, value in given.items()}
    if isinstance(text := part.get("text"), str) and not part.get("thought"):
        yield LoggedWords(role, text)
    if call := inner(part, "function_call") or inner(part, "tool_call"):
        yield call_in(call)
    if program := inner(part, "executable_code"):
        yield LoggedCall("code_execution", program, name_in(program, "id"))
    if result := inner(part, "function_response") or inner(part, "code_execution_result"):
        yield LoggedResult(name_in(result, "id"), as_text(first(result, "response", "output")))
