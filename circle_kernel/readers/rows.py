"""What the readers of every table format share: a row, a header, and the limits."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from circle_kernel.errors import InputError

MAX_ROWS = 250_000
MAX_CELLS = 10_000_000
MAX_TITLE_ROWS = 100

Grid = Iterable[tuple[int, Sequence[Any]]]  # each row's number and its cells


@dataclass(frozen=True)
class Row:
    line: int  # where it starts in a text file, or its number in a sheet or a Parquet file
    cells: dict[str, Any]  # by `column_key`; text, except in JSON and Parquet, which keep their types
    unit: str = "line"

    @property
    def place(self) -> str:
        return f"{self.unit} {self.line}"


class BadShape(ValueError):
    """A row is not as its format has it. `placed` says where."""


class MissingColumn(InputError):
    def __init__(self, name: object, column: str, found: Iterable[object] = ()) -> None:
        seen = ", ".join(str(cell).strip() for cell in found if not is_blank(cell))
        super().__init__(
            f"{name} has no `{column}` column"
            + (f": it starts with {seen[:120]!r}." if seen else ".")
            + f" Name one `{column}` in the header."
        )


@contextmanager
def placed(place: str) -> Iterator[None]:
    """Adds the file and the line to a fault that is found meanwhile."""
    try:
        yield
    except (InputError, BadShape) as error:
        raise InputError(f"{place}: {str(error).rstrip('.')}.") from error
    except RecursionError as error:
        raise InputError(f"{place}: the JSON is too deep.") from error


def column_key(name: object) -> str:
    """`Paper Outcome`, `paperOutcome` and `paper-outcome` are all `paper_outcome`."""
    return _column_key("" if name is None else str(name)[:200])


@lru_cache(maxsize=1024)  # every row of JSON repeats its names
def _column_key(name: str) -> str:
    text = unicodedata.normalize("NFKC", name)
    if re.fullmatch(r"[A-Za-z][a-z]+(?:[A-Z][a-z]{2,})+", text):
        text = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", text)
    return "_".join(re.findall(r"[^\W_]+", text.lower()))


def is_blank(value: object) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or value != value  # pandas writes NaN for an empty cell


def by_key(pairs: Iterable[tuple[str, Any]], where: str) -> dict[str, Any]:
    cells: dict[str, Any] = {}
    for key, value in pairs:
        if is_blank(cells.get(key)):
            cells[key] = value
        elif key and not is_blank(value) and value != cells[key]:
            raise InputError(f"{where}: two columns are named `{key}`, and they differ. Rename one.")
    cells.pop("", None)
    return cells


def rows_below(header: Sequence[Any], grid: Grid, name: object, unit: str) -> Iterator[Row]:
    keys = [column_key(cell) for cell in header]
    for line, cells in grid:
        # Files that were joined end to end repeat their header.
        if all(map(is_blank, cells)) or list(cells) == list(header):
            continue
        padded = [*cells, *[""] * (len(keys) - len(cells))]
        yield Row(line, by_key(zip(keys, padded, strict=False), f"{name}, {unit} {line}"), unit)


def header_index(rows: Sequence[Sequence[str]], column: str) -> int | None:
    """Which of a table's first filled rows is the header. Those above it are titles."""
    holds = [any(column_key(cell) == column for cell in row) for row in rows]
    if True not in holds:
        return None
    index = holds.index(True)
    lone = sum(not is_blank(cell) for cell in rows[index]) == 1
    below = holds[index + 1 : index + 2] == [True] and not is_sentence(rows[index + 1])
    return index + 1 if lone and below else index


def is_sentence(cells: Sequence[str]) -> bool:
    """Whether the cells read as prose that was cut at its commas, not as names of columns."""
    return any(len(cell.split()) > 3 or cell.rstrip().endswith((".", "!")) for cell in cells)
