"""A table as a LaTeX fragment that needs only booktabs, and a report as a whole document.

Cells are wrapped here and not by TeX, so that every height is known and any row can be continued.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest

from circle_kernel.report import layout
from circle_kernel.report.latex_text import escaped, paragraph, safe_name, width_pt
from circle_kernel.report.layout import Group, Line, one_line, own_lines
from circle_kernel.tables import Chart, Formatted, Report, Row, Table, Value, show, show_parts

# All in points. The text of a letter page with one-inch margins is 469 by 650.
_WIDTH = 465
_HEIGHT = 620
_LINE = 10
_ROW_GAP = 2
_RULES = 24  # a tabular's three, and the space after it
_WIDEST_CELL = 150
_BOLD = 1.25  # times as wide, at most
_TYPE = rf"\fontsize{{8}}{{{_LINE}}}\selectfont"
_FLOATS_AT_ONCE = 12  # LaTeX stops with an error when too many are waiting for a page
_PREAMBLE = r"""\documentclass{article}
\usepackage[letterpaper,margin=1in]{geometry}
\usepackage{booktabs}
\usepackage{graphicx}
% With no text to float around, tables and figures stay in their order.
\makeatletter
\newcommand{\inplace}[1]{\renewenvironment{#1}[1][]%
  {\par\noindent\minipage{\linewidth}\def\@captype{#1}}{\endminipage\par\vspace{20pt}}}
\makeatother
\inplace{table}
\inplace{figure}
\setlength{\parindent}{0pt}
\raggedright
\begin{document}"""


def to_latex(report: Report) -> str:
    return document(report, [fragment(table) for table in report.shown])


def document(report: Report, parts: Sequence[str]) -> str:
    """The title and the warnings, and then these parts."""
    title = rf"{{\Large\bfseries {paragraph(report.title)}\par}}\bigskip"
    notes = [rf"\textbf{{Note:}} {paragraph(warning)}\par\medskip" for warning in report.warnings]
    return "\n\n".join([_PREAMBLE, title, *notes, *parts, r"\end{document}"])


def figure(chart: Chart, file: str) -> str:
    caption = f"{chart.title}. {chart.caption}"
    room = max(_HEIGHT + 15 - _caption_height(caption), _HEIGHT / 2)
    return "\n".join(
        [
            r"\begin{figure}[htbp]\centering",
            rf"\includegraphics[width=\linewidth,height={room:.0f}pt,keepaspectratio]{{{file}}}",
            rf"\caption{{{paragraph(caption)}}}\label{{fig:{safe_name(chart.key)}}}",
            r"\end{figure}",
        ]
    )


def fragment(table: Table) -> str:
    """One float, or several if the table is longer than a page."""
    gap = 4 if table.layout == "heat" else 8
    table = _numbered(table) if table.layout == "heat" else table
    note = rf"{{{_TYPE}\raggedright {paragraph(table.note)}\par}}" if table.note.strip() else ""
    note_height = _LINE * len(_wrap(table.note, _WIDTH))
    note_inside = note_height <= _HEIGHT / 4
    room = _HEIGHT - _caption_height(table.title) - note_height * note_inside
    floats: list[list[str]] = [[]]
    used = 0.0
    for code, height in _facts(table, room, gap) if table.layout == "facts" else _grid(table, room, gap):
        if floats[-1] and used + height > room:
            floats.append([])
            used = 0
        floats[-1].append(code)
        used += height
    lines = []
    for number, tabulars in enumerate(floats):
        if number and number % _FLOATS_AT_ONCE == 0:
            lines.append(r"\clearpage")
        caption = rf"\caption{{{paragraph(table.title)}}}\label{{tab:{safe_name(table.key)}}}"
        lines += [
            r"\begin{table}[htbp]\centering",
            r"\tablename~\thetable{} (continued)\par" if number else caption,
            rf"\smallskip{_TYPE}\setlength{{\tabcolsep}}{{{gap / 2:g}pt}}\renewcommand{{\arraystretch}}{{1}}",
            *tabulars,
            note * (note_inside and number == len(floats) - 1),
            r"\end{table}",
        ]
    return "\n".join(filter(None, [*lines, note * (not note_inside)]))


def _caption_height(text: str) -> float:
    """In type of up to 12 pt, after `Figure 10:`."""
    return 14 + 14.5 * len(_wrap(f"Figure 10: {text}", _WIDTH * 8 / 12))


def _numbered(heat: Table) -> Table:
    """A heat map has many narrow columns, so their names go into the note."""
    keys = list(heat.columns)[2:]
    numbers = {key: str(number) for number, key in enumerate(keys, 1)}
    names = ", ".join(f"{number}={heat.columns[key]}" for key, number in numbers.items())
    rows = tuple(
        {**row, **{key: Formatted(None, layout.fraction(row.get(key))) for key in keys}} for row in heat.rows
    )
    return replace(
        heat, columns={**heat.columns, **numbers}, rows=rows, note=f"{heat.note} Columns: {names}."
    )


def _grid(table: Table, room: float, gap: float) -> Iterator[tuple[str, float]]:
    groups, columns = layout.grouped(table)
    left = {key for key in columns if table.is_text(key)}
    for stacked in (False, True):
        needs = {key: _need(table, key, stacked) for key in columns}
        panels = layout.panels({key: min(need, _WIDEST_CELL) for key, need in needs.items()}, _WIDTH, gap)
        if len(panels) == 1:
            break
    for keys in panels:
        widths = _shared({key: needs[key] for key in keys}, _WIDTH - gap * (len(keys) - 1))
        cells = [_wrap(columns[key], width)[::-1] for key, width in widths.items()]
        head = list(zip_longest(*cells, fillvalue=""))[::-1]
        body = [
            (
                _heading([one_line(name)], max(sum(widths.values()), _WIDTH / 2)) if name else [],
                [_row(row, [_cell(row.get(key), widths[key], stacked) for key in keys]) for row in rows],
            )
            for name, rows in groups.items()
        ]
        yield from _tabulars("".join("l" if key in left else "r" for key in keys), head, body, room)


def _facts(table: Table, room: float, gap: float) -> Iterator[tuple[str, float]]:
    (first, _), *columns = table.shown.items()
    names = min(_WIDEST_CELL, max((width_pt(one_line(heading)) for _, heading in columns), default=0))
    body = []
    for row in table.rows:
        facts = [
            _row(
                row, [_wrap(heading, names), _wrap_each(own_lines(show(row.get(key))), _WIDTH - names - gap)]
            )
            for key, heading in columns
        ]
        body.append((_heading(own_lines(show(row.get(first))), _WIDTH), facts))
    return _tabulars("ll", [], body, room)


def _texts(value: Value, stacked: bool) -> list[str]:
    """A stacked column puts each interval under its figure."""
    figure, detail = show_parts(value)
    return [figure, f"({detail})"] if stacked and detail else [one_line(show(value))]


def _need(table: Table, key: str, stacked: bool) -> float:
    """The width at which only its heading wraps."""
    texts = [text for row in table.rows for text in _texts(row.get(key), stacked)]
    return max(map(width_pt, [*one_line(table.columns[key]).split(), *texts]), default=0)


def _shared(needs: Mapping[str, float], room: float) -> dict[str, float]:
    """The narrow columns get what they need, and the others equal shares of the rest."""
    widths = dict(needs)
    for placed, key in enumerate(sorted(needs, key=needs.__getitem__)):
        widths[key] = min(needs[key], room / (len(needs) - placed))
        room -= widths[key]
    return widths


def _wrap(text: str, width: float) -> list[str]:
    return _wrap_each([one_line(text)], width)


def _wrap_each(lines: Sequence[str], width: float) -> list[str]:
    return [part for line in lines for part in layout.wrap(line, width + 0.01, width_pt)]


def _cell(value: Value, width: float, stacked: bool) -> list[str]:
    return _wrap_each(_texts(value, stacked), width)


def _row(row: Row, cells: Sequence[Sequence[str]]) -> list[Line]:
    *lines, last = zip_longest(*cells, fillvalue="")
    return [*(Line(line, _LINE, row) for line in lines), Line(last, _LINE + _ROW_GAP * bool(lines), row)]


def _heading(name: Sequence[str], width: float) -> list[Line]:
    first, *others = _wrap_each(name, width / _BOLD)
    return [Line((first,), _LINE + _ROW_GAP), *(Line((text,), _LINE) for text in others)]


def _tabulars(
    sides: str, head: Sequence[Sequence[str]], body: Sequence[Group], room: float
) -> Iterator[tuple[str, float]]:
    """The code of each page's part, and its height."""
    around = _RULES + _LINE * len(head)
    top = [rf"\begin{{tabular}}{{@{{}}{sides}@{{}}}}", r"\toprule"]
    top += [*(_joined(cells) for cells in head), r"\midrule"] if head else []
    for page in layout.pages(body, max(room - around, _HEIGHT / 8)):
        lines = list(top)
        for line in page:
            space = [rf"\addlinespace[{_ROW_GAP}pt]"] * (line.height > _LINE)
            if line.row is None:
                name = rf"\textbf{{{escaped(line.cells[0])}}}"
                lines += [*space, rf"\multicolumn{{{len(sides)}}}{{@{{}}l@{{}}}}{{{name}}} \\"]
            else:
                lines += [_joined(line.cells), *space]
        yield "\n".join([*lines, r"\bottomrule", r"\end{tabular}\par\medskip"]), around + layout.height(page)


def _joined(cells: Sequence[str]) -> str:
    return " & ".join(map(escaped, cells)) + r" \\"
