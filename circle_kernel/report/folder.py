"""A report as files for a paper: each table as LaTeX and CSV, each chart as pictures, and one document."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from hashlib import sha256
from itertools import count
from os.path import lexists
from pathlib import Path

from circle_kernel.errors import InputError
from circle_kernel.report import latex
from circle_kernel.report.charts import table_charts
from circle_kernel.report.csv_tables import table_csv
from circle_kernel.report.drawing import pictures
from circle_kernel.report.export_files import replacing
from circle_kernel.report.latex_text import safe_name
from circle_kernel.tables import Chart, Report
from circle_kernel.text import warn

# What was written here, as `sha256sum` prints it. A file is ours only while its hash is listed.
LIST_NAME = ".report-files"
_ENTRY = re.compile(rb"^([0-9a-f]{64})  ((?:tables/)?[\w-]+\.(?:tex|csv|png|svg|pdf))$", re.MULTILINE)


def write_files(report: Report, folder: str | Path, exact: Report | None = None) -> None:
    """Write them all, and remove those of an earlier call. The CSV comes from `exact`, if it is given.

    A file in the way that we did not write, or that was changed since, is kept as `NAME.old`.
    """
    folder, files = Path(folder), dict(_files(report, exact or report))
    try:
        _replace_all(folder, files)
    except OSError as error:
        raise InputError(f"Cannot write {error.filename or folder}: {error.strerror}.") from error


def _files(report: Report, exact: Report) -> Iterator[tuple[str, bytes]]:
    names = {"report"}  # pdflatex writes report.pdf
    parts: list[str] = []

    def drawn(chart: Chart) -> Iterator[tuple[str, bytes]]:
        name = safe_name(chart.key)
        while name in names:
            name += "_"
        names.add(name)
        parts.append(latex.figure(replace(chart, key=name), f"{name}.pdf"))
        yield from ((f"{name}.{kind}", data) for kind, data in pictures(chart).items())

    for chart in report.charts:
        yield from drawn(chart)
    for number, table in enumerate(report.shown):
        name = f"tables/{safe_name(table.key)}"
        yield f"{name}.tex", f"{latex.fragment(table)}\n".encode()
        yield f"{name}.csv", f"{table_csv(exact.table(table.key) or table)}\n".encode()
        # As on the page, the first table comes before the report's own charts.
        parts.insert(len(parts) if number else 0, rf"\input{{{name}.tex}}")
        for chart in table_charts(table):
            yield from drawn(chart)
    yield "report.tex", f"{latex.document(report, parts)}\n".encode()


def _replace_all(folder: Path, files: Mapping[str, bytes]) -> None:
    listing = folder / LIST_NAME
    listed = _ENTRY.findall(listing.read_bytes()) if listing.is_file() else []
    now = {(sha256(data).hexdigest(), name) for name, data in files.items()}
    ours = now | {(digest.decode(), name.decode()) for digest, name in listed}
    _write_list(listing, ours)  # first, so that the call after an interrupted one knows the files of both
    for name in sorted({name for _, name in ours}):
        path = folder / name
        if path.is_file() and (sha256(path.read_bytes()).hexdigest(), name) not in ours:
            _set_aside(path)
        if name in files:
            with replacing(path) as file:
                file.write(files[name])
        elif path.is_file():
            path.unlink()
    _write_list(listing, now)


def _write_list(path: Path, entries: set[tuple[str, str]]) -> None:
    with replacing(path) as file:
        file.writelines(f"{digest}  {name}\n".encode() for digest, name in sorted(entries))


def _set_aside(path: Path) -> None:
    names = (path.with_name(f"{path.name}.old{number or ''}") for number in count())
    kept = path.rename(next(name for name in names if not lexists(name)))
    warn(f"{path} was changed or written by something else, and is kept as {kept.name}.")
