"""Tables as CSV, with each part of a figure exact and in a column of its own."""

import csv
import io
from collections.abc import Iterable, Sequence
from dataclasses import asdict

from circle_kernel.tables import (
    Difference,
    Percent,
    PValue,
    Rate,
    Report,
    Row,
    Share,
    Table,
    Unknown,
    Value,
    exact,
    unknown_key,
)
from circle_kernel.text import printable

_Field = tuple[str, str]  # a column's key, and the part of its figure; the main part has no name
_TABLE: _Field = ("", "table")


def to_csv(report: Report) -> str:
    """All the tables as one, with each row's table in the first column."""
    return _written(report.shown, [_TABLE])


def table_csv(table: Table) -> str:
    return _written([table], [])


def _written(tables: Sequence[Table], first: Sequence[_Field]) -> str:
    from circle_kernel.report.export_files import csv_cell  # it loads polars, which plain text does not need

    rows = [{_TABLE: table.key, **_fields(table, row)} for table in tables for row in table.rows]
    parts = {key: {"": None} for table in tables for key in table.columns}
    for key, part in (field for row in rows for field in row if field != _TABLE):
        parts[key][part] = None
    fields = [*first, *((key, part) for key in parts for part in parts[key])]
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    lines: list[Sequence[object]] = [_headings(fields), *([row.get(each) for each in fields] for row in rows)]
    for cells in lines:
        writer.writerow(csv_cell(printable(cell) if isinstance(cell, str) else cell) for cell in cells)
    return text.getvalue().removesuffix("\n")


def _headings(fields: Iterable[_Field]) -> list[str]:
    """A table may have a column of its own named `table`, or `rate_low` beside `rate`."""
    names: list[str] = []
    for field in fields:
        name = "_".join(filter(None, field))
        while name in names:
            name += "_"
        names.append(name)
    return names


def _fields(table: Table, row: Row) -> dict[_Field, object]:
    found: dict[_Field, object] = {}
    for key in table.columns:
        found |= {(key, part): value for part, value in _parts(row.get(key)).items()}
        unknown = row.get(unknown_key(key))
        if isinstance(unknown, Unknown) and unknown.trials:
            found |= {(key, "unknown"): sum(unknown.trials.values()), (key, "at_most"): unknown.at_most}
    return found


def _parts(value: Value) -> dict[str, object]:
    match value:
        case Rate() | Difference() | Percent() | PValue():
            (_, main), *others = asdict(value).items()
            return {"": main, **dict(others)}
        case Share():
            return {"": value.hits / value.trials if value.trials else None, **asdict(value)}
        case Unknown():
            return {"": sum(value.trials.values()), "at_most": value.at_most}
    return {"": exact(value)}
