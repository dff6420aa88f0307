"""Tables as people save them: CSV, TSV, xlsx, Parquet, JSON Lines and JSON arrays."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from circle_kernel.errors import InputError
from circle_kernel.readers.delimited import delimited_rows
from circle_kernel.readers.json_rows import json_rows, looks_like_json
from circle_kernel.readers.parquet import parquet_rows
from circle_kernel.readers.rows import MAX_ROWS, MissingColumn, Row
from circle_kernel.readers.workbooks import workbook_rows
from circle_kernel.text import decode, read_bytes
from circle_kernel.units import MIB

__all__ = ["MAX_TABLE_BYTES", "MissingColumn", "Row", "read_table"]

MAX_TABLE_BYTES = 256 * MIB
_JSON = (".json", ".jsonl", ".ndjson")
_TABLES = (".csv", ".tsv", ".tab", ".xlsx", ".parquet", *_JSON)
_FOREIGN = {
    b"\xd0\xcf\x11\xe0": "an xls or password-protected workbook. Save it as plain xlsx or CSV",
    b"\x1f\x8b": "compressed. Unpack it first",
    b"%PDF-": "a PDF. Save the table as CSV",
    b"{\\rtf": "rich text. Save it as plain text",
    b"version https://git-lfs": "a Git LFS pointer, not the data. Run `git lfs pull`",
}


def read_table(
    path: str | Path, required_column: str, *, max_bytes: int = MAX_TABLE_BYTES, plain_lines: bool = False
) -> list[Row]:
    """The filled rows of a table that has the column, whose name is given in lower case.

    The content decides the format before the extension does. With `plain_lines`, a text file
    that is no table gives that one column, a line a row. Raises InputError with the line and cause.
    """
    path = Path(path)
    rows = list(islice(_rows(path, required_column, max_bytes, plain_lines), MAX_ROWS + 1))
    if len(rows) > MAX_ROWS:
        raise InputError(f"{path} has more than the limit of {MAX_ROWS:,} rows.")
    return rows


def _rows(path: Path, column: str, max_bytes: int, plain_lines: bool) -> Iterator[Row]:
    data, suffix = read_bytes(path, max_bytes), path.suffix.lower()
    if data.startswith(b"PK\x03\x04"):
        return workbook_rows(data, path, column, max_bytes)
    if data.startswith(b"PAR1") and (suffix == ".parquet" or data.endswith(b"PAR1")):
        return parquet_rows(data, path, column, max_bytes)
    for mark, advice in _FOREIGN.items():
        if data.startswith(mark):
            raise InputError(f"{path} is {advice}.")
    text = _unfenced(decode(data, str(path)).replace("\r\n", "\n").replace("\r", "\n"))
    if not text or text.isspace():
        raise InputError(f"{path} is empty.")
    if suffix in _JSON or looks_like_json(text):
        return json_rows(text, path, column)
    maybe_prose = plain_lines and suffix not in _TABLES
    try:
        return delimited_rows(text, path, column, maybe_prose=maybe_prose)
    except MissingColumn:
        if not maybe_prose:
            raise
    lines = enumerate(map(str.lstrip, text.split("\n")), start=1)
    return (Row(number, {column: line}) for number, line in lines if line)


def _unfenced(text: str) -> str:
    """Without the code fence that comes along from a chat or a README. Line numbers stay."""
    opening = re.match(r"(\s*+)```\w* *(?=\n)", text)
    if opening and text.rstrip().endswith("\n```"):
        return opening[1] + text[opening.end() :].rstrip().removesuffix("```")
    return text
