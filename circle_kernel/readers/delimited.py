"""CSV and its relatives. The csv module splits the cells; we find the header, and notice stray quotation marks."""

import csv
import io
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
from circle_kernel.text import warn

_SEPARATORS = ",\t;|"
_ALONE = "\0"  # the separator of a table with one column: no text holds it
_MAX_COLUMNS = 20_000  # a spreadsheet has 16,384
_MAX_PROSE_TITLES = 5  # further down a list, the column's name alone on a line is an item
_FILLED = re.compile(r"[^\s,;|]")
_RULE = re.compile(r"\s*:?-{3,}:?\s*")


def delimited_rows(text: str, name: object, column: str, *, maybe_prose: bool = False) -> Iterator[Row]:
    """With `maybe_prose`, a sentence that holds the column's name between commas is no header."""
    hint = re.match(r'"?sep=([^\w\n" ])"?\n', text, re.IGNORECASE)
    separators = hint[1] if hint else _SEPARATORS
    if max(map(text.count, separators + "\n")) > MAX_CELLS:
        raise InputError(f"{name} is past the limit of {MAX_CELLS:,} lines or separators.")
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    lines = io.StringIO(text).readlines()
    starts = list(islice((at for at, line in enumerate(lines) if _FILLED.search(line)), MAX_TITLE_ROWS + 1))
    splits = [_as_header(lines[at : at + MAX_TITLE_ROWS], separators, column, maybe_prose) for at in starts]
    index = header_index([cells for _, cells in splits], column)
    if index is None or (maybe_prose and splits[index][0] == _ALONE and index > _MAX_PROSE_TITLES):
        raise MissingColumn(name, column, [lines[at][:200] for at in starts[:1]])
    top, separator = starts[index], splits[index][0]
    if maybe_prose and index:
        warn(f"{name}: took line {top + 1} as the header, and what is above it as a title.")
    grid = _split(lines, top, separator, name)
    _, header = next(grid)
    return rows_below(header, _fitting(grid, header, separator, name), name, "line")


def _as_header(lines: list[str], separators: str, column: str, maybe_prose: bool) -> tuple[str, list[str]]:
    """The separator under which the first row names the column, and the row's cells."""
    start = [line[: 2 * _MAX_COLUMNS] for line in lines]
    for separator in (*separators, _ALONE):
        cells = next(csv.reader(start, delimiter=separator, skipinitialspace=True))
        prose = maybe_prose and separator != "\t" and is_sentence(cells)
        if (len(cells) > 1 or separator == _ALONE) and column in map(column_key, cells) and not prose:
            return separator, cells
    return _ALONE, []


def _split(lines: list[str], top: int, separator: str, name: object) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines[top:], delimiter=separator, skipinitialspace=True)
    end = top
    for cells in reader:
        start, end = end, top + reader.line_num
        taken, where = lines[start:end], f"{name}, line {start + 1}"
        if len(cells) > _MAX_COLUMNS:
            raise InputError(f"{where}: past the limit of {_MAX_COLUMNS:,} columns.")
        # Many programs write TSV without quoting, so a cell that swallows whole rows began with a stray mark.
        whole_rows = separator == "\t" and all("\t" in line.lstrip("\t") for line in taken if line.strip())
        if whole_rows and len(taken) > 1 and "\t" in "".join(cells):
            warn(f"{where}: took a stray quotation mark as part of the text.")
        elif _is_well_quoted("".join(taken), separator):
            if len(taken) > 1 and separator == _ALONE and str(name).lower().endswith((".tsv", ".tab")):
                warn(f"{where}: quotation marks join {len(taken)} lines into one cell.")
            if _FILLED.search(taken[0]):
                yield start + 1, cells
            continue
        for number, line in enumerate(taken, start + 1):
            cells = line.rstrip("\n").split(separator)
            if not whole_rows and any(
                cell.lstrip().startswith('"') and cell.count('"') % 2 for cell in cells
            ):
                raise InputError(
                    f"{name}, line {number}: a quotation mark opens a cell and is not closed at its end. "
                    'Close it, and write each " inside the cell as "".'
                )
            yield number, [re.sub(r'^ *"([^"]*)" *$', r"\1", cell) for cell in cells]


def _is_well_quoted(row: str, separator: str) -> bool:
    """The strict reader's opinion, except that blanks may follow a closing mark."""
    row = re.sub(r'" ++(?![^\s,;|])', '"', row)
    try:
        next(csv.reader([row], delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        return False
    return True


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
