"""Writing a run's rows as JSON Lines, CSV or Parquet."""

import csv
import io
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from circle_kernel.errors import CircleKernelError, InputError
from circle_kernel.report.export import columns_of, frame, json_text, own_columns, rows
from circle_kernel.store.run import FILE_NAME, Run
from circle_kernel.text import printable

_FORMATS = {
    **dict.fromkeys(("", ".jsonl", ".ndjson", ".json"), "jsonl"),
    ".csv": "csv",
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
}
# Spreadsheets skip leading blanks, and some take the full-width signs too.
_FORMULA = re.compile(r"[\t\r]|[\s\x00-\x1f\u200b\ufeff]*+[=+\-@＝＋－＠]")


def export_run(run: Run, path: str | Path, format: str | None = None, **which: bool) -> int:
    """Write the whole file or leave it as it was, and return the number of rows. `which` is for `write_rows`."""
    path = Path(path)
    format = format or _FORMATS.get(path.suffix.lower())
    if format is None:
        raise InputError(f"Cannot tell a format from {path.name}. Give --format jsonl, csv or parquet.")
    name = os.path.basename(os.path.realpath(path))
    if re.fullmatch(re.escape(FILE_NAME) + r"(-journal|-wal|-shm|\.new)?", name, re.IGNORECASE):
        raise InputError(f"{path} is a run's own file. Give another --out.")
    if os.path.exists(path) and not os.access(path, os.W_OK):
        raise InputError(f"Cannot write {path}: Permission denied.")
    with replacing(path) as file:
        return write_rows(run, file, format, **which)


def write_rows(
    run: Run, stream: BinaryIO, format: str = "jsonl", *, timeline: bool = False, include_text: bool = False
) -> int:
    """Write to an open stream, and return the number of rows. Only Parquet is held in memory."""
    count = 0
    if format == "parquet":
        if stream.isatty():
            raise InputError("Parquet is not text. Give --out FILE, or redirect the output.")
        table, packed = frame(run, timeline=timeline, include_text=include_text), io.BytesIO()
        table.write_parquet(packed)
        stream.write(packed.getbuffer())
        count = table.height
    elif format == "csv":
        terminal, own = stream.isatty(), own_columns(run, timeline)
        values = (row.values() for row in rows(run, timeline=timeline, include_text=include_text, own=own))
        for count, cells in enumerate(chain([columns_of(run, timeline, own)], values)):  # noqa: B007
            line = io.StringIO()
            csv.writer(line).writerow(map(csv_cell, cells))
            stream.write((printable(line.getvalue()) if terminal else line.getvalue()).encode())
    else:
        for row in rows(run, timeline=timeline, include_text=include_text):
            stream.write(json_text(row).encode() + b"\n")
            count += 1
    stream.flush()
    return count


def csv_cell(value: object) -> object:
    if isinstance(value, str):
        return "'" + value if _FORMULA.match(value) else value
    return json_text(value) if isinstance(value, list | dict | bool) else value


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Written aside and renamed, so that a failure keeps the earlier file."""
    target = Path(os.path.realpath(path))
    # A pipe or a device cannot be replaced, only written to.
    direct = os.path.exists(path) and not os.path.isfile(path)
    draft = path if direct else target.with_name(f".draft-{secrets.token_hex(6)}")
    try:
        if not os.path.exists(draft.parent):
            draft.parent.mkdir(parents=True, exist_ok=True)
        file = draft.open("wb" if direct else "xb")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error
    try:
        with file:
            yield file
        if not direct:
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise CircleKernelError(f"Cannot write {path}: {error.strerror}.") from error
    finally:
        if not direct:
            draft.unlink(missing_ok=True)
