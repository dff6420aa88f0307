"""Telling a log's format by its shape, and reading it a piece at a time."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from circle_kernel.errors import InputError
from circle_kernel.readers.agent_logs import claude_code, exchanges, inspect_logs, spans
from circle_kernel.readers.agent_logs.misplaced import misplaced_calls
from circle_kernel.readers.agent_logs.shape import LoggedWords, LogPart, decoded, kind_of, name_in
from circle_kernel.readers.json_rows import JsonValue, json_values
from circle_kernel.readers.rows import BadShape, column_key, placed
from circle_kernel.readers.tables import MAX_TABLE_BYTES, read_table
from circle_kernel.text import read_blocks, well_formed

_HEAD = 100  # values, among which one must show the format
# A spreadsheet may have changed their case.
_KEYS = ("messages", "contents", "choices", "candidates", "output")


def read_agent_log(path: Path) -> Iterator[LogPart] | None:
    """None if the file is no agent's log. A fault is an InputError with its line, raised as it is met."""
    if not path.is_file():  # a pipe can be read only once
        return None
    if path.suffix.lower() == ".eval":
        return inspect_logs.parts_of(path)
    head: list[JsonValue] = []
    with suppress(InputError):  # it is raised again below, or by the reader of tables
        head.extend(islice(_values(path), _HEAD))
    shown = [each.value for each in head]
    if any(map(inspect_logs.is_log, shown[:1])):
        return inspect_logs.parts_of(path)
    if any(map(_is_answer_row, shown)):
        return None
    if _any(spans.is_spans, shown):
        return _each(path, _values(path), lambda each, blank: spans.parts_of(each.value, blank))
    if _any(claude_code.is_line, shown):
        return _transcript(path)
    if _any(exchanges.is_exchange, shown) or _any(exchanges.is_message, shown):
        return _exchanges(path, _values(path), any(map(_is_loose, head)))
    return None


def check_json(path: Path) -> None:
    """Raises the InputError that `read_agent_log` has passed over, if any."""
    deque(islice(_values(path), _HEAD) if path.is_file() else (), 0)


def read_conversation_table(path: Path) -> Iterator[LogPart]:
    """A CSV, xlsx or Parquet file with a column of `messages`. Raises MissingColumn for another."""
    rows = read_table(path, "messages")
    return _exchanges(path, (JsonValue(row.line, row.cells, 0, row.unit) for row in rows), False)


def _any(is_known: Callable[[object], bool], values: Iterable[object]) -> bool:
    with suppress(BadShape):
        return any(map(is_known, values))
    return False


def _values(path: Path) -> Iterator[JsonValue]:
    for each in json_values(read_blocks(path, MAX_TABLE_BYTES), path, MAX_TABLE_BYTES):
        if isinstance(value := each.value, dict):
            value = {
                (plain if (plain := key.strip().lower()) in _KEYS else key): item
                for key, item in value.items()
            }
        if listed := _listed(value):
            yield from (JsonValue(number, item, 0, "item") for number, item in enumerate(listed, start=1))
        elif value not in (None, {}, []):
            yield each._replace(value=value)


def _listed(value: Any) -> list[Any] | None:
    """The conversations or spans of a document such as {"data": [...]}."""
    if not isinstance(value, dict) or not value.keys().isdisjoint(("type", "attributes", "eval")):
        return None
    if _any(exchanges.is_exchange, [value]):
        return None
    lists = (items for items in value.values() if isinstance(items, list) and items)
    known = (exchanges.is_exchange, spans.is_spans)
    return next((items for items in lists if any(_any(each, items[:1]) for each in known)), None)


def _is_answer_row(value: object) -> bool:
    """Our own format and the paper's, whose rows may have a column of any other name."""
    if not isinstance(value, dict):
        return False
    cells = {column_key(key): item for key, item in value.items()}
    steps = decoded(cells.get("steps"))
    return (isinstance(steps, list) or "<CODE>" in str(cells.get("response"))) and not misplaced_calls(
        value, ()
    )


def _role(value: object) -> object:
    return kind_of(value, "role") if isinstance(value, dict) else None


def _is_loose(each: JsonValue) -> bool:
    """Whether it shows that the file's messages are turns of one conversation, and not replies to many."""
    return exchanges.is_message(each.value) and _role(each.value) not in ("assistant", "model")


def _each(
    path: Path, values: Iterable[JsonValue], read: Callable[[JsonValue, LogPart], Iterable[LogPart]]
) -> Iterator[LogPart]:
    stem, key = well_formed(path.stem), f"file {path.resolve()}"
    for number, each in enumerate(values, start=1):
        # An array on one line has nothing but the number to tell its items apart.
        place = well_formed(f"{path}, {each.unit} {each.line}") + f", item {number}" * bool(
            each.array and each.line == 1
        )
        with placed(place):
            parts = list(read(each, LogPart(place, path, f"{stem}/{number:04}", key=key)))
        yield from parts


def _transcript(path: Path) -> Iterator[LogPart]:
    latest = 0.0

    def read(each: JsonValue, blank: LogPart) -> Iterator[LogPart]:
        nonlocal latest
        if not isinstance(each.value, dict):
            raise BadShape("a line of a Claude Code transcript must be an object")
        if part := claude_code.part_of(each.value, replace(blank, order=latest)):
            latest = part.order
            yield part

    return _each(path, _values(path), read)


def _exchanges(path: Path, values: Iterable[JsonValue], loose: bool) -> Iterator[LogPart]:
    """Loose messages are one conversation for each array, file or id. A later system message begins another."""
    begun, answered = Counter[str](), set[str]()

    def read(each: JsonValue, blank: LogPart) -> Iterator[LogPart]:
        value = each.value
        if not isinstance(value, dict) and not exchanges.is_exchange(value):
            raise BadShape('a conversation must be an object, such as {"messages": […]}')
        is_message = exchanges.is_message(value) and "messages" not in value
        parts: Iterable[LogPart] = (
            [exchanges.loose_message(value, blank)]
            if is_message and _role(value) != "assistant"
            else exchanges.exchange(value, blank)
        )
        own_id = name_in(value, *exchanges.CONVERSATION_IDS) if isinstance(value, dict) else None
        group = f"conversation {own_id}" if own_id else f"{blank.key} array {each.array}"
        for part in parts:
            roles = [event.role if isinstance(event, LoggedWords) else "assistant" for event in part.events]
            is_turn = (is_message or not {"user", "system"} & set(roles)) and (loose or bool(own_id))
            if not is_turn:
                yield replace(part, key=None) if is_message else part
                continue
            if "system" in roles and group in answered and not own_id:
                begun[group] += 1
                answered.discard(group)
            answered.update([group] * ("assistant" in roles))
            yield replace(
                part, name=own_id or blank.name, key=f"{group} {begun[group]}", reply_id=None, continues=None
            )

    return _each(path, values, read)
