"""What the page draws in a table, as charts for print: intervals, stacked bars and heat maps."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from importlib.resources import files
from itertools import groupby
from typing import TYPE_CHECKING

from circle_kernel.report import layout
from circle_kernel.report.drawing import WIDTH_IN, text_width_pt, wrapped
from circle_kernel.report.layout import Line
from circle_kernel.tables import Chart, Difference, DoubtfulShare, Rate, Row, Share, Table, show

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_SHEETS = 6  # of one chart; the table has the rest
# All in points.
_WIDTH = 72 * WIDTH_IN
_HEIGHT = 605
_MARGIN = 4
_WIDEST_LABEL = 165
_AXIS = 30  # its ticks and its label
_LEGEND_ROW = 13
_HEAT_SIZE = 7
_HEAT_COLUMNS = 32
_HEAT_LEVELS = ("none", "up to a third", "up to two thirds", "more", "all")

_Placed = Sequence[tuple[Row, float, float]]  # each row, with the middle and the height of its band


@dataclass(frozen=True)
class _Drawing:
    """Rows from top to bottom with their names on the left, and what `marks` draws beside them."""

    marks: Callable[["Axes", _Placed], None]
    caption: str
    legend: Mapping[str, str]  # each entry's colour
    above: float = _MARGIN
    below: float = _AXIS
    right: float = 16
    size: float = 8
    row_gap: float = 4

    @property
    def legend_columns(self) -> int:
        widest = max((text_width_pt(name, self.size) for name in self.legend), default=0)
        most = max(1, int(_WIDTH // (widest + 3 * self.size)))
        return math.ceil(len(self.legend) / math.ceil(len(self.legend) / most)) if self.legend else 1

    @property
    def top(self) -> float:
        return self.above + _LEGEND_ROW * math.ceil(len(self.legend) / self.legend_columns)


def table_charts(table: Table) -> Iterator[Chart]:
    """A chart that is taller than a page goes on as `KEY-2`. Bars beside intervals are `KEY-parts`."""
    if table.layout == "facts" or not table.rows:
        return
    if table.layout == "heat":
        keys = list(table.columns)[2:]
        starts = range(0, len(keys), _HEAT_COLUMNS)
        yield from _sheets(table, table.key, [_heat(table, keys[at : at + _HEAT_COLUMNS]) for at in starts])
        return
    plotted = table.plot and any(isinstance(row.get(table.plot), Rate | Difference) for row in table.rows)
    if table.plot and plotted:
        yield from _sheets(table, table.key, [_intervals(table, table.plot)])
    if any(segments(table, row) for row in table.rows):
        yield from _sheets(table, table.key + "-parts" * bool(plotted), [_bars(table)])


def segments(table: Table, row: Row) -> list[tuple[str, float, float]]:
    """Each part's key, start and width, in percent of its row."""
    counts = {key: count for key in table.parts if isinstance(count := row.get(key), int) and count}
    total, start, found = sum(counts.values()), 0.0, []
    for key, count in counts.items():
        found.append((key, round(start, 2), round(100 * count / total, 2)))
        start += 100 * count / total
    return found


@cache
def _page_colours() -> dict[str, str]:
    """By class, from the page's own style, so that the two cannot drift apart."""
    style = files("circle_kernel.report").joinpath("assets", "page.css").read_text(encoding="utf-8")
    rules = re.findall(r"([^{}\n]+)\{ (?:--part|background): (#\w+); \}", style)
    return {name: colour for names, colour in rules for name in re.findall(r"\.([\w-]+)", names)}


def _intervals(table: Table, key: str) -> _Drawing:
    values = [row.get(key) for row in table.rows]
    signed = any(isinstance(value, Difference) for value in values)
    colour = _page_colours()["heat-4"]

    def marks(axes: "Axes", placed: _Placed) -> None:
        for row, y, _ in placed:
            value = row.get(key)
            beside = _name(show(value), _WIDEST_LABEL)
            axes.text(1.03, y, beside, va="center", transform=axes.get_yaxis_transform())
            if isinstance(value, Rate | Difference):
                point = value.rate if isinstance(value, Rate) else value.difference
                marker, face = (">", "white") if isinstance(value, Rate) and value.at_least else ("o", colour)
                axes.plot([100 * value.low, 100 * value.high], [y, y], color=colour, clip_on=False)
                axes.plot(100 * point, y, marker, color=colour, mfc=face, ms=5, clip_on=False, zorder=3)
        _scale(axes, table.columns[key], signed)

    caption = "Points with their 95% intervals."
    if any(isinstance(value, Rate) and value.at_least for value in values):
        caption += " An open triangle, marked ≥, is a lower bound: some trials are unknown."
    widest = min(_WIDEST_LABEL, max(text_width_pt(show(value)) for value in values))
    heading_lines = _name(table.columns[key], _WIDEST_LABEL).count("\n")
    return _Drawing(marks, caption, {}, below=_AXIS + 10 * heading_lines, right=widest + 18)


def _bars(table: Table) -> _Drawing:
    page = _page_colours()
    colours = {key: page.get(f"is-{key}", page[f"part-{at % 8}"]) for at, key in enumerate(table.parts)}

    def marks(axes: "Axes", placed: _Placed) -> None:
        for row, y, _ in placed:
            parts = segments(table, row)
            spans, faces = [(start, width) for _, start, width in parts], [colours[key] for key, *_ in parts]
            axes.broken_barh(spans, (y - 4.5, 9), facecolors=faces, edgecolor="0.3", lw=0.3, clip_on=False)
            total = sum(count for key, *_ in parts if isinstance(count := row[key], int))
            axes.text(1.02, y, f"n = {total:,}", va="center", transform=axes.get_yaxis_transform())
        _scale(axes, "Share of the row", signed=False)

    used = {key for row in table.rows for key, *_ in segments(table, row)}
    legend = {_name(table.columns[key], _WIDTH): colour for key, colour in colours.items() if key in used}
    return _Drawing(marks, "Each bar divides the n of its row.", legend, above=10, right=62)


def _heat(table: Table, keys: Sequence[str]) -> _Drawing:
    colours = [_page_colours()[f"heat-{level}"] for level in range(len(_HEAT_LEVELS))]
    # A name takes as many lines as its column has room for, and the length that this leaves.
    lines = max(1, int((_WIDTH - _WIDEST_LABEL - 16) / len(keys) / (1.25 * _HEAT_SIZE)))
    lengths = range(60, _HEIGHT // 2, 20)
    names = []
    for key in keys:
        tries = (wrapped(table.columns[key], length, _HEAT_SIZE) for length in lengths)
        fitting = next((found for found in tries if len(found) <= lines), None)
        names.append(fitting or wrapped(table.columns[key], lengths[-1], _HEAT_SIZE))

    def marks(axes: "Axes", placed: _Placed) -> None:
        for row, y, tall in placed:
            cells = {x: cell for x, key in enumerate(keys) if isinstance(cell := row.get(key), Share)}
            cells = {
                x: cell
                for x, cell in cells.items()
                if cell.hits or (cell.trials and not isinstance(cell, DoubtfulShare))
            }
            faces = [colours[heat_level(cell)] for cell in cells.values()]
            axes.broken_barh([(x, 1) for x in cells], (y - tall / 2, tall), facecolors=faces, ec="w", lw=0.6)
        axes.set_xlim(0, len(keys))
        axes.set_xticks([x + 0.5 for x in range(len(keys))], map("\n".join, names), rotation=90)
        axes.tick_params(length=0, labelsize=_HEAT_SIZE, labeltop=True, labelbottom=False)
        axes.spines["bottom"].set_visible(False)

    levels = dict(zip(_HEAT_LEVELS, colours, strict=True))
    legend = levels if is_repeated(table) else {"no": colours[0], "yes": colours[4]}
    above = 12 + max(text_width_pt(line, _HEAT_SIZE) for name in names for line in name)
    legend |= {"unknown or no trial": "white"}
    return _Drawing(marks, "", legend, above, below=_MARGIN, right=_MARGIN, size=_HEAT_SIZE, row_gap=0)


def is_repeated(table: Table) -> bool:
    """Whether a cell of a heat map has several trials, and so levels between no and yes."""
    return any(isinstance(cell, Share) and cell.trials > 1 for row in table.rows for cell in row.values())


def heat_level(cell: Share) -> int:
    return 4 if cell.hits == cell.trials else math.ceil(3 * cell.hits / cell.trials)


def _scale(axes: "Axes", label: str, signed: bool) -> None:
    ticks = range(-100, 101, 50) if signed else range(0, 101, 25)
    axes.set_xticks(
        ticks, [f"{tick:+}".replace("-", "−").replace("+0", "0") if signed else f"{tick}%" for tick in ticks]
    )
    axes.set(xlim=(ticks[0], ticks[-1]), xlabel=_name(label, _WIDEST_LABEL))
    axes.grid(axis="x")
    if signed:
        axes.axvline(0, color="0.4", lw=0.8, zorder=1)


def _name(text: str, width: float) -> str:
    return "\n".join(wrapped(text, width))


def _groups(table: Table, drawing: _Drawing) -> Iterator[layout.Group]:
    groups, columns = layout.grouped(table)
    first, *others = columns
    pitch = drawing.size + (2 if drawing.row_gap else 0.8)

    def lines(texts: Sequence[str], gap: float, row: Row | None) -> list[Line]:
        return [Line((text,), pitch + gap / len(texts), row) for text in texts]

    for name, rows in groups.items():
        # Rows that share their first cell are told apart by their other words.
        alike = len({show(row.get(first)) for row in rows}) < len(rows)
        keys = [first, *(key for key in others if alike and table.is_text(key))]
        names = [", ".join(show(row.get(key)) for key in keys) for row in rows]
        labels = [wrapped(text, _WIDEST_LABEL, drawing.size) for text in names]
        yield (
            lines(wrapped(name, _WIDTH / 1.25, drawing.size), 5, None) if name else [],  # bold is wider
            [lines(label, drawing.row_gap, row) for label, row in zip(labels, rows, strict=True)],
        )


def _sheets(table: Table, key: str, drawings: Sequence[_Drawing]) -> Iterator[Chart]:
    sheets = [
        (drawing, page)
        for drawing in drawings
        for page in layout.pages(_groups(table, drawing), _HEIGHT - drawing.top - drawing.below - _LEGEND_ROW)
    ]
    for number, (drawing, page) in enumerate(sheets[:MOST_SHEETS], 1):
        # It is said in the picture too, which may travel without its caption.
        part = f"Part {number} of {len(sheets)}." if sheets[1:] else ""
        part += f" Only {MOST_SHEETS} are drawn; the table has every row." * (len(sheets) > MOST_SHEETS)
        tall = drawing.top + layout.height(page) + drawing.below + _LEGEND_ROW * bool(part)
        name, caption = f"{key}-{number}" if number > 1 else key, f"{drawing.caption} {part}".strip()
        yield Chart(name, table.title, caption, tall / 72, partial(_draw, drawing, page, part))


def _draw(drawing: _Drawing, page: Sequence[Line], part: str, figure: "Figure") -> None:
    from matplotlib.patches import Patch
    from matplotlib.transforms import blended_transform_factory

    figure.set_layout_engine("none")
    whole, tall = 72 * figure.get_figheight(), layout.height(page)
    widths = [text_width_pt(line.cells[0], drawing.size) for line in page if line.row is not None]
    left = max(widths, default=0) + 4 * _MARGIN
    width, bottom = _WIDTH - left - drawing.right, whole - drawing.top - tall
    axes = figure.add_axes((left / _WIDTH, bottom / whole, width / _WIDTH, tall / whole))
    across = blended_transform_factory(figure.transFigure, axes.transData)
    placed, y = [], 0.0
    for _, run in groupby(page, lambda line: id(line.row)):
        lines = list(run)
        band, row = layout.height(lines), lines[0].row
        text = "\n".join(line.cells[0] for line in lines)
        label = axes.text(_MARGIN / _WIDTH, y + band / 2, text, va="center", transform=across)
        label.set(size=drawing.size, linespacing=1.2)
        if row is None:
            label.set(weight="bold", bbox={"facecolor": "white", "linewidth": 0, "pad": 1})
        else:
            placed.append((row, y + band / 2, band))
        y += band
    drawing.marks(axes, placed)
    axes.set(ylim=(tall, 0), yticks=[])
    axes.spines["left"].set_visible(False)
    if drawing.legend:
        figure.legend(
            [Patch(facecolor=colour, edgecolor="0.3", lw=0.3) for colour in drawing.legend.values()],
            list(drawing.legend),
            loc="upper center",
            ncols=drawing.legend_columns,
            fontsize=drawing.size,
            handlelength=1,
            handletextpad=0.5,
            columnspacing=1.2,
            borderaxespad=0.1,
        )
    figure.text(_MARGIN / _WIDTH, _MARGIN / whole, part, size=drawing.size, color="0.3")
