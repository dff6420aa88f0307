"""CSV and its relatives.

The csv module either lets one unclosed quote swallow the following rows, or rejects a space
after a closing quote, and its limit on a cell's size is global. Hence the small scanner here.
"""

import logging
import re
from collections.abc import Iterator
from itertools import islice

from circle_kernel.errors import InputError
from circle_kernel.readers.rows import (
    MAX_CELLS,
    MAX_TITLE_ROWS,
    MissingColumn,
    Row,
    column_key,
    header_index,
    is_sentence,
    rows_below,
)
from circle_kernel.text import printable

_log = logging.getLogger(__name__)
_SEPARATORS = ",\t;|"
_MAX_COLUMNS = 20_000  # a spreadsheet has 16,384
_MAX_PROSE_TITLES = 5  # further down a list, the column's name alone on a line is an item
_FILLED_LINE = re.compile(r"[^\s,;|][^\n]*")
_RULE = re.compile(r"\s*:?-{3,}:?\s*")


def delimited_rows(text: str, name: object, column: str, *, maybe_prose: bool = False) -> Iterator[Row]:
    """With `maybe_prose`, a sentence that holds the column's name between commas is no header."""
    hint = re.match(r'"?sep=([^\w\n"])"?\n', text, re.IGNORECASE)
    starts = [
        text.rfind("\n", 0, match.start()) + 1
        for match in islice(_FILLED_LINE.finditer(text), MAX_TITLE_ROWS + 1)
    ]
    separators = hint[1] if hint else _SEPARATORS
    splits = [
        _as_header(text[start : start + 2 * _MAX_COLUMNS], separators, column, maybe_prose)
        for start in starts
    ]
    index = header_index([cells for _, cells in splits], column)
    if index is None or (maybe_prose and not splits[index][0] and index > _MAX_PROSE_TITLES):
        raise MissingColumn(
            name, column, [text[start : start + 200].partition("\n")[0] for start in starts[:1]]
        )
    if maybe_prose and index:
        line = text.count("\n", 0, starts[index]) + 1
        _log.warning(printable(f"{name}: took line {line} as the header, and what is above it as a title."))
    separator = splits[index][0]
    grid = _scan(text, starts[index], separator, name)
    _, header = next(grid)
    return rows_below(header, _fitting(grid, header, separator, name), name, "line")


def _as_header(text: str, separators: str, column: str, maybe_prose: bool) -> tuple[str, list[str]]:
    """The separator under which the first row names the column ("" if it is alone), and the row's cells."""
    for separator in (*separators, ""):
        try:
            _, cells = next(_scan(text, 0, separator, ""), (0, []))
        except InputError:
            continue
        sentence = separator != "\t" and is_sentence(cells)
        split = len(cells) > 1 or not separator
        if split and column in map(column_key, cells) and not (maybe_prose and sentence):
            return separator, cells
    return "", []


def _scan(text: str, position: int, separator: str, name: object) -> Iterator[tuple[int, list[str]]]:
    mark = re.escape(separator)
    cell = re.compile(rf'(?: *+"((?:[^"]++|"")*+)" *+|([^{mark}\n]*+))([{mark}\n]|\Z)')
    empty_lines = re.compile(r"[\s,;|]*(?:\n|\Z)")
    line, counted, total = 1, 0, 0
    while True:
        if skipped := empty_lines.match(text, position):
            position = skipped.end()
        if position >= len(text):
            return
        line, counted = line + text.count("\n", counted, position), position
        cells: list[str] = []
        while match := cell.match(text, position):
            quoted, bare, end = match.groups()
            if bare and bare.lstrip(" ").startswith('"') and bare.count('"') % 2:
                at = line + text.count("\n", counted, position)
                raise InputError(
                    f"{name}, line {at}: a quotation mark opens a cell and is not closed at its end. "
                    'Close it, and write each " inside the cell as "".'
                )
            cells.append(bare if quoted is None else quoted.replace('""', '"'))
            position, total = match.end(), total + 1
            if len(cells) > _MAX_COLUMNS or total > MAX_CELLS:
                raise InputError(
                    f"{name}, line {line}: past the limit of {_MAX_COLUMNS:,} columns or {MAX_CELLS:,} cells."
                )
            if end in ("\n", ""):
                break
        yield line, cells


def _fitting(
    grid: Iterator[tuple[int, list[str]]], header: list[str], separator: str, name: object
) -> Iterator[tuple[int, list[str]]]:
    named = max(index for index, cell in enumerate(header, start=1) if cell.strip())
    for line, cells in grid:
        if len(cells) > len(header) and any(cell.strip() for cell in cells[named:]):
            raise InputError(
                f"{name}, line {line}: {len(cells)} cells under a header of {len(header)}. "
                f"Put quotation marks around a cell that holds {separator!r}."
            )
        # A Markdown table has a rule below its header.
        if separator != "|" or not all(_RULE.fullmatch(cell) for cell in cells if cell.strip()):
            yield line, cells
