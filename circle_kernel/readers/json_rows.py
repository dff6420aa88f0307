"""JSON Lines and JSON arrays, with the line on which each row starts."""

import json
import math
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from circle_kernel.errors import InputError
from circle_kernel.readers.rows import MissingColumn, Row, by_key, column_key, is_blank

_GAP = re.compile(r"(?>(?:[\s,\ufeff]++|(?://|#|```)[^\n]*+)*)")
_START = re.compile(_GAP.pattern + r'(?:\[\s*)?\{\s*"[^"\n]*"\s*:')
_DECODER = json.JSONDecoder()


class JsonValue(NamedTuple):
    line: int  # on which it starts
    value: Any
    array: int  # which of the text's arrays it is an item of, from 1, or else 0
    unit: str = "line"


def looks_like_json(text: str) -> bool:
    return bool(_START.match(text))


def json_rows(text: str, name: object, column: str) -> Iterator[Row]:
    first: list[str] | None = None
    found = False
    for row in _rows(text, name, column):
        if not all(map(is_blank, row.cells.values())):
            first, found = first or list(row.cells), found or column in row.cells
            yield row
    if first and not found:
        raise MissingColumn(name, column, first)


def _rows(text: str, name: object, column: str) -> Iterator[Row]:
    for line, value, *_ in json_values([text], name):
        if (items := _wrapped(value, column)) is not None:
            for number, item in enumerate(items, start=1):
                yield _row(item, number, "item", name, column)
        else:
            yield _row(value, line, "line", name, column)


def _wrapped(value: Any, column: str) -> list[Any] | None:
    """The rows of a document such as {"data": [...]}."""
    if isinstance(value, dict) and column not in map(column_key, value):
        for key, items in value.items():
            if isinstance(items, list) and items:
                holds_rows = isinstance(items[0], dict) and column in map(column_key, items[0])
                if holds_rows or column_key(key) == f"{column}s":
                    return items
    return None


def _row(value: Any, line: int, unit: str, name: object, column: str) -> Row:
    where = f"{name}, {unit} {line}"
    if value is None or isinstance(value, str):
        value = {column: value}
    if not isinstance(value, dict):
        raise InputError(f'{where}: a row must be an object, such as {{"{column}": "…"}}.')
    return Row(line, by_key(((column_key(key), cell) for key, cell in value.items()), where), unit)


def json_values(blocks: Iterable[str], name: object, most_chars: float = math.inf) -> Iterator[JsonValue]:
    """Each value of a text that comes in blocks of whole lines. An array at the top gives its items."""
    blocks, last_line = iter(blocks), 1
    text, line, counted, position, arrays, in_array = "", 1, 0, 0, 0, False
    while gap := _GAP.match(text, position):
        line, counted, position = line + text.count("\n", counted, gap.end()), gap.end(), gap.end()
        if position == len(text):
            if not (text := next(blocks, "")):
                break
            counted = position = 0
        elif text[position] == ("]" if in_array else "["):
            position, arrays, in_array = position + 1, arrays + (not in_array), not in_array
        else:
            try:
                value, position = _DECODER.raw_decode(text, position)
            except json.JSONDecodeError as error:
                # No string spans lines, so only a fault at the very end can be a value that goes on.
                if error.pos == len(text) and (more := _doubling(blocks, len(text) - position)):
                    text, counted, position = text[position:] + more, 0, 0
                    if len(text) > most_chars:
                        cause = f"this row is longer than the limit of {most_chars:,} characters"
                        raise InputError(f"{name}, line {line}: {cause}.") from None
                    continue
                at = f"line {line + text.count(chr(10), position, error.pos)}, column {error.colno}"
                cause = f"{error.msg.removesuffix(' at')} at {at}"
                raise InputError(f"{name}, line {line}: this row is not valid JSON ({cause}).") from error
            except (RecursionError, ValueError) as error:
                raise InputError(
                    f"{name}, line {line}: the JSON is too deep, or a number too long."
                ) from error
            yield JsonValue(line, value, arrays * in_array)
            last_line = line
    if in_array:
        raise InputError(f"{name}, line {last_line}: the JSON array is never closed. Was the file cut short?")


def _doubling(blocks: Iterator[str], chars: int) -> str:
    """So that a long value is parsed only a few times."""
    more: list[str] = []
    while chars >= 0 and (block := next(blocks, "")):
        more.append(block)
        chars -= len(block)
    return "".join(more)
