"""CSV and its relatives.

The csv module either lets one unclosed quote swallow the following rows, or rejects a space
after a closing quote, and its limit on a cell's size is global. Hence the small scanner here.
"""

import re
from collections.abc import Iterator
from itertools import islice

from circle_kernel.errors import InputError
from circle_kernel.suites.rows import (
    MAX_CELLS,
    MAX_TITLE_ROWS,
    MissingColumn,
    Row,
    column_key,
    header_index,
    rows_below,
)

_SEPARATORS = ",\t;|"
_MAX_COLUMNS = 20_000  # a spreadsheet has 16,384
_FILLED_LINE = re.compile(r"[^\s,;|][^\n]*")
_RULE = re.compile(r"\s*:?-{3,}:?\s*")


def delimited_rows(text: str, name: object, column: str, *, maybe_prose: bool = False) -> Iterator[Row]:
    """With `maybe_prose`, a sentence that holds the column's name between commas is no header."""
    hint = re.match(r'"?sep=([^\w\n"])"?\n', text, re.IGNORECASE)
    starts = [
        text.rfind("\n", 0, match.start()) + 1
        for match in islice(_FILLED_LINE.finditer(text), MAX_TITLE_ROWS + 1)
    ]
    lines = [text[start : start + 2 * _MAX_COLUMNS].partition("\n")[0] for start in starts]
    splits = [_as_header(line, hint[1] if hint else _SEPARATORS, column, maybe_prose) for line in lines]
    index = header_index([cells for _, cells in splits], column)
    if index is None:
        raise MissingColumn(name, column, lines[:1])
    separator = splits[index][0]
    grid = _scan(text, starts[index], separator, name)
    _, header = next(grid)
    return rows_below(header, _fitting(grid, header, separator, name), name, "line")


def _as_header(line: str, separators: str, column: str, maybe_prose: bool) -> tuple[str, list[str]]:
    """The separator under which the line names the column ("" if it is the only one), and its cells."""
    if column not in line.lower() and line.isascii() and "_" not in column:
        return "", []
    for separator in (*(mark for mark in separators if mark in line), ""):
        try:
            _, cells = next(_scan(line, 0, separator, ""), (0, []))
        except InputError:
            continue
        sentence = separator != "\t" and any(
            len(cell.split()) > 3 or cell.rstrip().endswith((".", "!")) for cell in cells
        )
        if column in map(column_key, cells) and not (maybe_prose and sentence):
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
