"""A chart as PNG, SVG or PDF, at the size at which it is printed."""

import io
from collections.abc import Iterable
from typing import Any

from circle_kernel.tables import Chart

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
    with style.context(["default", _STYLE]):  # whatever the user's matplotlibrc says
        figure = Figure(figsize=(WIDTH_IN, chart.height_in), layout="constrained")
        chart.draw(figure)
        for kind in kinds:
            figure.savefig(picture := io.BytesIO(), format=kind, dpi=200, metadata=_METADATA[kind])
            found[kind] = picture.getvalue()
    return found
