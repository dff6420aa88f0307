"""Calls in a part of a record that no adapter reads. Frameworks invent such places, and no call may go unseen."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace

from circle_kernel.readers.agent_logs.shape import Event, Json, LoggedCall, call_in, kind_of
from circle_kernel.readers.rows import column_key

_HOLD_CALLS = {
    "tool_calls",
    "tool_call",
    "invalid_tool_calls",
    "function_call",
    "tool_use",
    "executable_code",
}
# These declare tools, or are a call's own arguments.
_HOLD_NONE = {"tools", "functions", "tool_choice", "tool_config", "arguments", "args", "text"}


def misplaced_calls(record: Json, read: Iterable[Event]) -> list[LoggedCall]:
    """Those that are not among the events that were `read` from it."""
    seen = {mark for event in read if isinstance(event, LoggedCall) for mark in _marks(event)}
    found = []
    for call in _calls(record):
        if seen.isdisjoint(_marks(call)):
            seen.update(_marks(call))
            found.append(replace(call, misplaced=True))
    return found


def _marks(call: LoggedCall) -> list[str]:
    return [json.dumps(call.arguments, sort_keys=True, default=str), *[f"id {call.id}"] * bool(call.id)]


def _calls(value: object, is_call: bool = False) -> Iterator[LoggedCall]:
    if isinstance(value, list):
        for item in value:
            yield from _calls(item, is_call)
    elif isinstance(value, dict):
        named = is_call or kind_of(value).endswith(("tool_use", "tool_call", "function_call"))
        if named and not value.keys().isdisjoint(
            ("function", "custom", "arguments", "args", "input", "code")
        ):
            call = call_in(value)
            yield call if call.arguments is not None else replace(call, arguments=value)
            return
        for key, item in value.items():
            if isinstance(item, list | dict) and (name := column_key(key)) not in _HOLD_NONE:
                yield from _calls(item, name in _HOLD_CALLS)
