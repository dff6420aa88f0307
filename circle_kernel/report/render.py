"""A report as terminal text, Markdown or JSON, and the list of all formats."""

import json
import re
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from itertools import zip_longest

from rich.cells import cell_len, chop_cells

from circle_kernel.report.csv_tables import to_csv
from circle_kernel.report.latex import to_latex
from circle_kernel.report.layout import fraction, grouped, one_line, own_lines, panels
from circle_kernel.tables import (
    DoubtfulShare,
    Formatted,
    Report,
    Row,
    Share,
    Table,
    Unknown,
    Value,
    exact,
    show,
)

WIDTH = 100
_WIDEST_CELL = 44
_GAP = "  "
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", re.IGNORECASE)


def to_text(report: Report) -> str:
    blocks = ["\n".join(_wrap(f"Note: {one_line(warning)}", WIDTH)) for warning in report.warnings]
    blocks = ["\n".join(blocks)] if blocks else []
    for table in report.shown:
        body = {"facts": _facts, "heat": _heat}.get(table.layout, _grid)(table)
        lines = [*_wrap(one_line(table.title), WIDTH), *body, *_wrap(one_line(table.note), WIDTH)]
        blocks.append("\n".join(line.rstrip() for line in lines))
    return "\n\n".join(blocks)


def to_markdown(report: Report) -> str:
    blocks = [f"# {_escaped(report.title)}", *(f"> **Note:** {_escaped(text)}" for text in report.warnings)]
    for table in report.shown:
        columns = table.shown
        cell = fraction if table.layout == "heat" else show
        grid = [list(columns.values()), *([cell(row.get(key)) for key in columns] for row in table.rows)]
        rules = ["---" if table.is_text(key) else "---:" for key in columns]
        if table.layout == "facts":
            grid = [list(line) for line in zip(*grid, strict=True)]
            rules = ["---"] * len(grid[0])
        split = str.splitlines if table.layout == "facts" else lambda text: [text]
        head, *body = (["<br>".join(map(_escaped, split(text))) for text in line] for line in grid)
        lines = "\n".join(f"| {' | '.join(line)} |" for line in (head, rules, *body))
        blocks += [f"## {_escaped(table.title)}", lines, _escaped(table.note)]
    return "\n\n".join(block for block in blocks if block)


def to_json(report: Report) -> str:
    tables = {
        table.key: {
            "title": table.title,
            "note": table.note,
            "columns": dict(table.columns),
            "rows": [_json_row(table, row) for row in table.rows],
        }
        for table in report.tables
    }
    whole = {"title": report.title, **report.facts, "warnings": report.warnings, "tables": tables}
    return json.dumps(whole, default=asdict, indent=2, allow_nan=False)


def _json_row(table: Table, row: Row) -> dict[str, Value]:
    unknown = {key: value for key, value in row.items() if isinstance(value, Unknown) and value.trials}
    return {key: exact(row.get(key)) for key in table.columns} | unknown


FORMATS = {"text": to_text, "markdown": to_markdown, "json": to_json, "latex": to_latex, "csv": to_csv}


def _grid(table: Table) -> Iterator[str]:
    groups, columns = grouped(table)
    left = {key for key in columns if table.is_text(key)}
    widths = {key: _width(table, key, stacked=False) for key in columns}
    if len(panels(widths, WIDTH, len(_GAP))) > 1:
        widths = {key: _width(table, key, stacked=key not in left) for key in columns}
    for number, keys in enumerate(panels(widths, WIDTH, len(_GAP))):
        panel = {key: widths[key] for key in keys}
        if number:
            yield ""
        yield from _lines(columns, panel, left, from_bottom=True)
        yield _GAP.join("─" * width for width in panel.values())
        for name, rows in groups.items():
            yield from _wrap(one_line(name), WIDTH)
            for row in rows:
                yield from _lines({key: show(row.get(key)) for key in keys}, panel, left)


def _width(table: Table, key: str, stacked: bool) -> int:
    """Headings wrap at every word. A stacked column puts each interval under its figure, but never a unit."""
    values = [row.get(key) for row in table.rows]
    stacked = stacked and not any(isinstance(value, Formatted) for value in values)
    texts = [part for value in values for part in (show(value).split(" ", 1) if stacked else [show(value)])]
    return min(_WIDEST_CELL, max(cell_len(one_line(text)) for text in (*table.columns[key].split(), *texts)))


def _lines(
    texts: Mapping[str, str], widths: Mapping[str, int], left: set[str], from_bottom: bool = False
) -> list[str]:
    order = -1 if from_bottom else 1
    cells = [_wrap(one_line(texts[key]), width)[::order] for key, width in widths.items()]
    return [
        _GAP.join(_pad(part, widths[key], key in left) for key, part in zip(widths, parts, strict=True))
        for parts in zip_longest(*cells, fillvalue="")
    ][::order]


def _facts(table: Table) -> Iterator[str]:
    (first, _), *columns = table.shown.items()
    width = max((len(heading) for _, heading in columns), default=0)
    for row in table.rows:
        yield from _wrap_own_lines(show(row.get(first)), WIDTH)
        for key, heading in columns:
            lines = _wrap_own_lines(show(row.get(key)), WIDTH - width - 2 * len(_GAP))
            for name, line in zip_longest([one_line(heading)], lines, fillvalue=""):
                yield _GAP + _pad(name, width, True) + _GAP + line


def _wrap_own_lines(text: str, width: int) -> list[str]:
    return [part for line in own_lines(text) for part in _wrap(line, width) or [""]]


def _heat(table: Table) -> Iterator[str]:
    _, (label, _), *columns = table.columns.items()
    width = min(_WIDEST_CELL, max(cell_len(one_line(show(row[label]))) for row in table.rows))
    step = 3 if width + len(_GAP) + 3 * len(columns) <= WIDTH else 1
    names = ", ".join(f"{number}={heading}" for number, (_, heading) in enumerate(columns, 1))
    yield from _wrap(one_line(f"█ all, ▒ some, · none, ? unknown, blank no trial. Columns: {names}."), WIDTH)
    numbers = "".join(f"{number:3}"[-step:] for number in range(1, len(columns) + 1))
    for name, rows in table.groups().items():
        yield from _wrap(one_line(name), WIDTH)
        yield " " * width + _GAP + numbers
        for row in rows:
            first, *more = _wrap(one_line(show(row[label])), width) or [""]
            yield (
                _pad(first, width, True)
                + _GAP
                + "".join(_shade(row.get(key)).rjust(step) for key, _ in columns)
            )
            yield from more


def _shade(value: Value) -> str:
    if not isinstance(value, Share):
        return " "
    if isinstance(value, DoubtfulShare) and not value.hits:
        return "?"
    return "█" if value.hits == value.trials else "▒" if value.hits else "·"


def _wrap(text: str, width: int) -> list[str]:
    # textwrap counts characters, and some take two columns.
    lines = textwrap.wrap(text, max(width, 1), break_on_hyphens=False)
    return [part for line in lines for part in chop_cells(line, max(width, 2))]


def _pad(text: str, width: int, left: bool) -> str:
    space = " " * (width - cell_len(text))
    return text + space if left else space + text


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", one_line(text))
