"""Fitting a table's text to a width and a height, in whatever unit a format measures."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from circle_kernel.tables import DoubtfulShare, Row, Share, Table, Value, show
from circle_kernel.text import printable

Measure = Callable[[str], float]
# Where a line may end, best first: at a blank, between the parts of a name or a path, anywhere.
_PIECES = tuple(map(re.compile, (r" *[^ ]+", r"[^/:+,@]+[/:+,@]*|.", r"[^-_=.]+[-_=.]*|.", ".")))


@dataclass(frozen=True)
class Line:
    cells: tuple[str, ...]
    height: float
    row: Row | None = None  # None in the heading of a group


Group = tuple[list[Line], list[list[Line]]]  # the lines of its heading, and those of each row


def one_line(text: str) -> str:
    return " ".join(printable(text).split())


def own_lines(text: str) -> list[str]:
    """The lines of a text that has several, with their indentation."""
    lines = printable(text).expandtabs(4).strip("\n").split("\n")
    return [re.sub(r"\s", " ", line).rstrip() for line in lines] if lines[1:] else [one_line(text)]


def spelled(character: str) -> str:
    """In place of a character that a font lacks."""
    return f"[U+{ord(character):04X}]"


def fraction(value: Value) -> str:
    if isinstance(value, Share):
        return f"{'≥' * isinstance(value, DoubtfulShare)}{value.hits}/{value.trials}"
    return show(value)


def grouped(table: Table) -> tuple[Mapping[str, Sequence[Row]], dict[str, str]]:
    """The rows under each heading, and the columns that are left. A plain table has one nameless group."""
    if table.layout == "plain":
        return {"": table.rows}, table.shown
    return table.groups(), dict(list(table.shown.items())[1:])


def wrap(text: str, width: float, measure: Measure) -> list[str]:
    """One line as several. Nothing is lost but the blanks at which it breaks."""
    lines = [""]
    for piece in _pieces(text, width, measure):
        if lines[-1] and measure(lines[-1] + piece) > width:
            lines.append(piece.lstrip(" "))
        else:
            lines[-1] += piece
    return lines


def _pieces(text: str, width: float, measure: Measure, level: int = 0) -> Iterator[str]:
    if level == len(_PIECES) or measure(text if level == 0 else text.removeprefix(" ")) <= width:
        yield text
    else:
        for piece in _PIECES[level].findall(text):
            yield from _pieces(piece, width, measure, level + 1)


def panels(widths: Mapping[str, float], room: float, gap: float) -> list[list[str]]:
    """A table that is too wide goes on below itself, with its first column again."""
    first, *others = widths
    found = [[first]]
    for key in others:
        if sum(widths[placed] + gap for placed in found[-1]) + widths[key] > room:
            found.append([first])
        found[-1].append(key)
    return found


def height(lines: Iterable[Line]) -> float:
    return sum(line.height for line in lines)


def pages(groups: Iterable[Group], room: float) -> list[list[Line]]:
    """A group or a row is split only if it is too tall, and a group's heading is then repeated."""
    found: list[list[Line]] = [[]]
    for heading, rows in groups:
        blocks = [heading + (rows[0] if rows else []), *rows[1:]]
        if sum(map(height, blocks)) <= room:
            blocks = [[line for block in blocks for line in block]]
        else:
            blocks = [
                part
                for block in blocks
                for part in ([block] if height(block) <= room / 2 else [[line] for line in block])
            ]
        for block in filter(None, blocks):
            if found[-1] and height(found[-1] + block) > room:
                again = block[0].row is not None and height(heading) <= room / 4
                found.append(list(heading) if again else [])
            found[-1] += block
    return found
