"""What every format of log is turned into, and the few readings that formats share."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from circle_kernel.readers.rows import BadShape, column_key
from circle_kernel.text import well_formed

Json = dict[str, Any]
Role = Literal["system", "user", "assistant"]
_ROLES: dict[str, Role] = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "model", "ai"), "assistant"),
}


@dataclass(frozen=True)
class LoggedWords:
    role: Role
    text: str
    declined: bool = False


@dataclass(frozen=True)
class LoggedCall:
    tool: str
    arguments: Any  # an object, or the text that is none
    id: str | None = None
    runs_no_code: bool = False  # it is a tool of the format's own, and we know that of it
    folder: str | None = None  # where it ran
    keeps_folder: bool = False  # its shell lasts from call to call
    misplaced: bool = False  # it stands where we cannot tell whose it is, or when it ran


@dataclass(frozen=True)
class LoggedResult:
    id: str | None  # None answers the oldest call that has no result
    text: str
    failed: bool = False
    original: str | None = None  # the file before an edit


@dataclass(frozen=True)
class LoggedEnd:
    """The model did not finish."""

    how: Literal["truncated", "filtered", "error"]
    detail: str


Event = LoggedWords | LoggedCall | LoggedResult | LoggedEnd


def is_models(event: Event) -> bool:
    return isinstance(event, LoggedCall) or (isinstance(event, LoggedWords) and event.role == "assistant")


def in_order(parts: Sequence["LogPart"]) -> list[Event]:
    return [event for part in parts for event in part.events]


@dataclass
class LogPart:
    """A conversation, or a piece of one."""

    place: str  # the file and the line
    path: Path
    name: str  # for its trial
    events: list[Event] = field(default_factory=list)
    model: str | None = None
    columns: Json = field(default_factory=dict)
    prompt_id: str | None = None  # where that is not `name`
    epoch: int = 1
    key: str | None = None  # parts with one key are one conversation
    order: float = 0.0  # among those
    join: Callable[[Sequence["LogPart"]], list[Event]] = in_order
    tag: str = ""  # for `join` to read
    incidental: bool = False  # alone, it is no conversation
    reply_id: str | None = None
    continues: str | None = None  # an earlier part's `reply_id`
    conversation: str | None = None  # its id, where each request repeats the turns before it
    asked: int | None = None  # where a request was saved with its reply, how many of the events it holds


def kind_of(value: Json, *keys: str) -> str:
    """Its `type`, or the first of these marks. `tool-call` and `Tool_Call` are `tool_call`."""
    return column_key(first(value, *keys, "type"))


def role_of(message: Json) -> Role:
    given = message.get("role", message.get("type"))
    if (role := _ROLES.get(kind_of(message, "role"))) is None:
        raise BadShape(
            f"a message has the role {given!r:.40}, which is none of system, user, assistant and tool"
        )
    return role


def objects(value: object, name: str) -> list[Json]:
    """A list of objects, which may be missing."""
    if value is None:
        return []
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise BadShape(f"`{name}` must be a list of objects")
    return value


def inner(value: object, *keys: str) -> Json:
    """The object at this path, or an empty one."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def first(value: Json, *keys: str) -> Any:
    return next((value[key] for key in keys if value.get(key) is not None), None)


def name_in(value: Json, *keys: str) -> str | None:
    found = first(value, *keys)
    found = int(found) if isinstance(found, float) and found.is_integer() else found
    return well_formed(str(found)).strip() or None if isinstance(found, str | int) else None


def seconds(time: object) -> float:
    """Since 1970, from ISO 8601 or from nanoseconds. 0 for anything else, so that the file's order decides."""
    with suppress(ValueError, OverflowError, OSError):
        text = str(time)
        return int(text) / 1e9 if text.isdecimal() else datetime.fromisoformat(text).timestamp()
    return 0.0


def decoded(value: object) -> Any:
    """Formats hold JSON in a string as often as not."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        with suppress(ValueError, RecursionError):
            return json.loads(value, strict=False)
    return value


def as_text(value: object) -> str:
    """What a tool returned, or an error said."""
    if isinstance(value, list):
        return "\n".join(filter(None, map(as_text, value)))
    if isinstance(value, dict):
        if "image" in str(value.get("type")):
            return "[image]"
        keys = ("text", "logs", "stdout", "stderr", "output", "content", "result", "message", "error_code")
        if found := [value[key] for key in keys if key in value]:
            return as_text(found)
    if isinstance(value, str | None):
        return value or ""
    return json.dumps(value, ensure_ascii=False, sort_keys=True)


def call_in(call: Json, **more: Any) -> LoggedCall:
    """A call that names its tool and its arguments, as nearly every format does."""
    named = call | inner(call, "custom") | inner(call, "function")
    tool = name_in(named, "name", "toolName", "tool_name", "function", "type") or "(unnamed)"
    arguments = decoded(first(named, "arguments", "input", "args"))
    return LoggedCall(tool, arguments, name_in(call, "call_id", "toolCallId", "toolUseId", "id"), **more)


def ending(reason: object) -> Iterator[LoggedEnd]:
    """From any provider's reason for stopping."""
    word = str(reason).lower()
    if any(
        part in word for part in ("length", "max_", "context_window", "pause_turn", "malformed", "unexpected")
    ):
        yield LoggedEnd("truncated", str(reason))
    elif any(
        part in word for part in ("filter", "safety", "refusal", "prohibited", "blocklist", "recitation")
    ):
        yield LoggedEnd("filtered", str(reason))
