"""JSON Lines and JSON arrays, with the line on which each row starts."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from circle_kernel.errors import InputError
from circle_kernel.readers.rows import MissingColumn, Row, by_key, column_key, is_blank

_GAP = re.compile(r"(?:[\s,\ufeff]++|(?://|#)[^\n]*+)*+")
_START = re.compile(_GAP.pattern + r'(?:\[\s*)?\{\s*"[^"\n]*"\s*:')
_DECODER = json.JSONDecoder()
_key = lru_cache(maxsize=256)(column_key)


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
    for line, value in _values(text, name):
        if (items := _wrapped(value, column)) is not None:
            for number, item in enumerate(items, start=1):
                yield _row(item, number, "item", name, column)
        else:
            yield _row(value, line, "line", name, column)


def _wrapped(value: Any, column: str) -> list[Any] | None:
    """The rows of a document such as {"data": [...]}."""
    if isinstance(value, dict) and column not in map(_key, value):
        for key, items in value.items():
            if isinstance(items, list) and items:
                holds_rows = isinstance(items[0], dict) and column in map(_key, items[0])
                if holds_rows or _key(key) == f"{column}s":
                    return items
    return None


def _row(value: Any, line: int, unit: str, name: object, column: str) -> Row:
    where = f"{name}, {unit} {line}"
    if value is None or isinstance(value, str):
        value = {column: value}
    if not isinstance(value, dict):
        raise InputError(f'{where}: a row must be an object, such as {{"{column}": "…"}}.')
    return Row(line, by_key(((_key(key), cell) for key, cell in value.items()), where), unit)


def _values(text: str, name: object) -> Iterator[tuple[int, Any]]:
    line, counted, position, in_array = 1, 0, 0, False
    while (gap := _GAP.match(text, position)) and (position := gap.end()) < len(text):
        line, counted = line + text.count("\n", counted, position), position
        if text[position] == ("]" if in_array else "["):
            position, in_array = position + 1, not in_array
            continue
        try:
            value, position = _DECODER.raw_decode(text, position)
        except json.JSONDecodeError as error:
            cause = f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
            raise InputError(f"{name}, line {line}: this row is not valid JSON ({cause}).") from error
        except (RecursionError, ValueError) as error:
            raise InputError(f"{name}, line {line}: the JSON is too deep, or a number too long.") from error
        yield line, value
    if in_array:
        raise InputError(f"{name}, line {line}: the JSON array is never closed. Was the file cut short?")
