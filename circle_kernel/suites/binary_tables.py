"""Workbooks and Parquet files. Both are compressed, so their real size is checked before it is unpacked."""

import io
import logging
import re
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any

from circle_kernel.errors import InputError
from circle_kernel.suites.rows import (
    MAX_CELLS,
    MAX_ROWS,
    MAX_TITLE_ROWS,
    MissingColumn,
    Row,
    column_key,
    header_index,
    is_blank,
    rows_below,
)
from circle_kernel.text import printable
from circle_kernel.units import format_size

_log = logging.getLogger(__name__)
_FILLED_CELL = re.compile(rb"""<(?:\w+:)?c\s[^<>]*?\br=["']([A-Za-z]{1,9})(\d{1,12})["'][^<>]*+(?<!/)>""")


def workbook_rows(data: bytes, name: object, column: str, max_bytes: int) -> Iterator[Row]:
    """The first visible sheet that has the column."""
    tables, first = [], []
    for title, grid in _sheets(data, name, max_bytes):
        first = first or (grid[0][1] if grid else [])
        index = header_index([cells for _, cells in grid[: MAX_TITLE_ROWS + 1]], column)
        if index is not None:
            tables.append((title, grid[index][1], grid[index + 1 :]))
    if not tables:
        raise MissingColumn(name, column, first)
    # A sheet of notes may name the column too, but has nothing below it.
    (title, header, body), *others = [table for table in tables if table[2]] or tables[:1]
    if others:
        left = ", ".join(repr(other[0]) for other in others)
        _log.warning(printable(f"{name}: read the sheet {title!r} and not {left}."))
    return rows_below(header, body, name, "row")


def _sheets(data: bytes, name: object, max_bytes: int) -> Iterator[tuple[str, list[tuple[int, list[Any]]]]]:
    import fastexcel

    try:
        _check_workbook(data, name, max_bytes)
        book = fastexcel.read_excel(data)
        for title in book.sheet_names:
            sheet = book.load_sheet(title, header_row=None, skip_rows=0, dtypes="string")
            if sheet.visible == "visible" and sheet.width:
                rows = enumerate(sheet.to_polars().fill_null("").iter_rows(), start=1)
                yield title, [(line, list(cells)) for line, cells in rows if not all(map(is_blank, cells))]
    except (fastexcel.FastExcelError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{name} is not a readable xlsx workbook: {cause}.") from error


def _check_workbook(data: bytes, name: object, max_bytes: int) -> None:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            raise InputError(f"{name} is an archive but no xlsx workbook. Save the table as xlsx or CSV.")
        if sum(part.file_size for part in archive.infolist()) > max_bytes:
            raise InputError(f"{name} unpacks to more than the limit of {format_size(max_bytes)}.")
        for part in archive.infolist():
            # The reader allocates a sheet's whole rectangle, however few of its cells are filled.
            width = height = 0
            for match in _FILLED_CELL.finditer(archive.read(part)):
                width, height = max(width, _column_number(match[1])), max(height, int(match[2]))
                if width * height > MAX_CELLS:
                    cell = (match[1] + match[2]).decode()
                    raise InputError(
                        f"{name}: cell {cell} takes a sheet past the limit of {MAX_CELLS:,} cells."
                    )


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters.upper())))


def parquet_rows(data: bytes, name: object, column: str, max_bytes: int) -> Iterator[Row]:
    import polars as pl

    try:
        scan = pl.scan_parquet(io.BytesIO(data))
        header = scan.collect_schema().names()
        if column not in map(column_key, header):
            raise MissingColumn(name, column, header)
        height = scan.select(pl.len()).collect().item()
        if height > MAX_ROWS or height * len(header) > MAX_CELLS:
            raise InputError(f"{name} is past the limit of {MAX_ROWS:,} rows or {MAX_CELLS:,} cells.")
        table = scan.collect()
        if table.estimated_size() > max_bytes:
            raise InputError(f"{name} unpacks to more than the limit of {format_size(max_bytes)}.")
        rows = table.rows()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{name} is not a readable Parquet file: {cause}.") from error
    return rows_below(header, enumerate(rows, start=1), name, "row")
