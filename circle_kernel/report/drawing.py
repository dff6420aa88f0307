"""A chart as PNG, SVG or PDF, at the size at which it is printed."""

import io
import warnings
from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING, Any

from circle_kernel.report.layout import one_line, spelled, wrap
from circle_kernel.tables import Chart

if TYPE_CHECKING:
    from matplotlib.ft2font import FT2Font

WIDTH_IN = 6.5  # the text of a letter page with one-inch margins
# Okabe and Ito's palette for colour-blind readers, without its pale yellow.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
# No dates, so that the same results give the same bytes.
_METADATA: dict[str, dict[str, None]] = {"png": {}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}
_STYLE: dict[str, Any] = {
    "font.size": 8,
    "axes.titlesize": 9,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "0.92",
    "legend.frameon": False,
    "text.parse_math": False,  # a name may hold a dollar sign
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "svg.hashsalt": "circle-kernel",
}


def pictures(chart: Chart, kinds: Iterable[str] = tuple(_METADATA)) -> dict[str, bytes]:
    """Each file's bytes, by its suffix."""
    from matplotlib import style
    from matplotlib.figure import Figure

    found = {}
    # From the defaults, whatever the user's matplotlibrc says.
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        figure = Figure(figsize=(WIDTH_IN, chart.height_in), layout="constrained")
        chart.draw(figure)
        for kind in kinds:
            figure.savefig(picture := io.BytesIO(), format=kind, dpi=200, metadata=_METADATA[kind])
            found[kind] = picture.getvalue()
    return found


def wrapped(text: str, width_pt: float, size_pt: float = 8) -> list[str]:
    """A whole name in lines that fit. What the font lacks is spelled out, since all its boxes look alike."""
    font = _font()
    known = "".join(each if font.get_char_index(ord(each)) else spelled(each) for each in one_line(text))
    return wrap(known, width_pt, lambda line: text_width_pt(line, size_pt))


def text_width_pt(line: str, size_pt: float = 8) -> float:
    return size_pt * sum(map(_width_em, line))


@cache
def _font() -> "FT2Font":
    from matplotlib import get_data_path
    from matplotlib.ft2font import FT2Font

    font = FT2Font(f"{get_data_path()}/fonts/ttf/DejaVuSans.ttf")
    font.set_size(100, 72)
    return font


@cache
def _width_em(character: str) -> float:
    if not _font().get_char_index(ord(character)):
        return 1
    glyph = _font().load_char(ord(character))
    return glyph.horiAdvance / 64 / 100
