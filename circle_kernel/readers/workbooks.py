"""xlsx workbooks. fastexcel gives the values; a sheet's XML gives what it leaves out."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from xml.etree import ElementTree

from circle_kernel.errors import InputError
from circle_kernel.readers.rows import (
    MAX_CELLS,
    MAX_TITLE_ROWS,
    MissingColumn,
    Row,
    column_key,
    header_index,
    rows_below,
)
from circle_kernel.text import warn
from circle_kernel.units import format_size

_PLACE = rb"([A-Z]{1,9})(\d{1,12})"
_CELL = rb"""<(?:\w+:)?c(?=\s)(?=[^<>]*?\sr=["']""" + _PLACE + rb")"
_FILLED = re.compile(_CELL + rb"[^<>]*+(?<!/)>")
_SHARED = re.compile(rb"""\st=["']s["'][^<>]*+>\s*<(?:\w+:)?v>(\d{1,9})""")
# An error such as #NAME?, or a formula that no spreadsheet has worked out yet.
_NO_VALUE = re.compile(
    _CELL + rb'(?:[^<>]*?\st="e"|(?![^<>]*?\st="str")[^<>]*+><f[^<>]*+>[^<]*+(?>(?:</f>)?)(?!<v>[^<]))'
)
_MERGED = re.compile(rb'mergeCell ref="' + _PLACE + b":" + _PLACE)


@dataclass(frozen=True)
class _Sheet:
    title: str
    xml: bytes
    rows: list[tuple[int, list[str]]]  # the filled ones, from column A


def workbook_rows(data: bytes, name: object, column: str, max_bytes: int) -> Iterator[Row]:
    """The first visible sheet that has the column."""
    sheets = _read_sheets(data, name, max_bytes)
    tables = []
    for sheet in sheets:
        index = header_index([cells for _, cells in sheet.rows[: MAX_TITLE_ROWS + 1]], column)
        if index is not None:
            tables.append((sheet, index))
    if not tables:
        raise MissingColumn(name, column, next((sheet.rows[0][1] for sheet in sheets if sheet.rows), ()))
    # A sheet of notes may name the column too, but has nothing below it.
    (sheet, index), *others = [(s, at) for s, at in tables if at + 1 < len(s.rows)] or tables[:1]
    if others:
        left = ", ".join(repr(other.title) for other, _ in others)
        warn(f"{name}: read the sheet {sheet.title!r} and not {left}.")
    (top, header), body = sheet.rows[index], dict(sheet.rows[index + 1 :])
    required = [column_key(cell) for cell in header].index(column)
    for letters, line in _NO_VALUE.findall(sheet.xml):
        if _column(letters) == required and int(line) > top:
            raise InputError(
                f"{name}, row {int(line)}: the {column} is a formula with no result, or an error."
            )
    _spread_merged(sheet.xml, body, required)
    return rows_below(header, body.items(), name, "row")


def _spread_merged(xml: bytes, body: dict[int, list[str]], required: int) -> None:
    """A label merged over several rows is stored only in the first."""
    bottom = max(body, default=0)
    for letters, first, _, last in _MERGED.findall(xml):
        at, source = _column(letters), body.get(int(first), [])
        if at != required and at < len(source):
            for line in range(int(first) + 1, min(int(last), bottom) + 1):
                if line in body:
                    body[line][at] = source[at]


def _read_sheets(data: bytes, name: object, max_bytes: int) -> list[_Sheet]:
    import fastexcel

    sheets = []
    try:
        parts = _sheet_parts(data, name, max_bytes)
        book = fastexcel.read_excel(data)
        for title, xml in parts.items():
            sheet = book.load_sheet(title, header_row=None, skip_rows=0, dtypes="string")
            if sheet.width:
                margin = [""] * sheet.selected_columns[0].absolute_index
                rows = enumerate(sheet.to_polars().fill_null("").iter_rows(), start=1)
                filled = [(line, [*margin, *cells]) for line, cells in rows if any(map(str.strip, cells))]
                sheets.append(_Sheet(title, xml, filled))
    except (
        fastexcel.FastExcelError,
        zipfile.BadZipFile,
        zlib.error,
        ElementTree.ParseError,
        EOFError,
        LookupError,
        RuntimeError,
        ValueError,
    ) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{name} is not a readable xlsx workbook: {cause}.") from error
    return sheets


def _sheet_parts(data: bytes, name: object, max_bytes: int) -> dict[str, bytes]:
    """The XML of each visible sheet by title, once it is known to fit in memory."""
    too_large = InputError(f"{name} unpacks to more than the limit of {format_size(max_bytes)}.")
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        names = archive.namelist()
        if "xl/workbook.xml" not in names:
            raise InputError(f"{name} is an archive but no xlsx workbook. Save the table as xlsx or CSV.")
        if sum(part.file_size for part in archive.infolist()) > max_bytes:
            raise too_large
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        targets = {link.get("Id"): link.get("Target", "") for link in links}
        parts = {}
        for sheet in ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind("{*}sheets/{*}sheet"):
            target = targets[next((value for key, value in sheet.items() if key.endswith("}id")), None)]
            if sheet.get("state", "visible") == "visible" and "chartsheets/" not in target:
                parts[sheet.get("name", "")] = archive.read(
                    target[1:] if target[0] == "/" else f"xl/{target}"
                )
        shared = archive.read("xl/sharedStrings.xml") if "xl/sharedStrings.xml" in names else b""
    # A text is stored once however many cells show it, and the reader copies it for each.
    sizes = [len(item) for item in re.split(rb"</(?:\w+:)?si>", shared)]
    if sum(sizes[int(use[1])] for xml in parts.values() for use in _SHARED.finditer(xml)) > max_bytes:
        raise too_large
    for xml in parts.values():
        _check_extent(xml, name)
    return parts


def _check_extent(xml: bytes, name: object) -> None:
    """The reader allocates a sheet's whole rectangle, however few of its cells are filled."""
    width = height = 0
    for match in _FILLED.finditer(xml):
        width, height = max(width, _column(match[1]) + 1), max(height, int(match[2]))
        if width * height > MAX_CELLS:
            cell = (match[1] + match[2]).decode()
            raise InputError(f"{name}: cell {cell} takes a sheet past the limit of {MAX_CELLS:,} cells.")


def _column(letters: bytes) -> int:
    """Column A is 0."""
    return sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters))) - 1
