"""The resource plot, in the report's colours. The limit is dashed, so colour carries nothing alone."""

import base64
import io
from collections.abc import Mapping
from typing import Any

from circle_kernel.jobs.replay import series
from circle_kernel.records import Measurement
from circle_kernel.report.transcript import breaches
from circle_kernel.units import GIB, KIB, MIB

INK, SOFT, RULE, LINE, AREA, WARM = "#1b2430", "#56606d", "#d9dde3", "#0b5d9b", "#d4e8f5", "#a8430a"
_PANEL_PX, _STACKED_PANEL_PX, _SHARPNESS = (280, 180), (440, 135), 1.5


def plot(
    measured: Measurement | None,
    until_s: float = 0.0,
    stacked: bool = False,
    tops: Mapping[str, float] | None = None,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """A display's data and metadata, both empty if nothing was measured. `tops` is what each axis must hold."""
    if measured is None or not (panels := series(measured)):
        return {}, {}
    # Not pyplot, which would show the figure again and depends on the user's back end.
    from matplotlib import style
    from matplotlib.figure import Figure

    rows, columns = (len(panels), 1) if stacked else (1, len(panels))
    across, down = _STACKED_PANEL_PX if stacked else _PANEL_PX
    width, height, image = across * columns, down * rows, io.BytesIO()
    with style.context(["default", {"font.size": 8.5, "axes.edgecolor": RULE, "text.color": INK}]):
        figure = Figure(figsize=(width / 100, height / 100), dpi=100 * _SHARPNESS)
        figure.subplots_adjust(50 / width, 38 / height, 1 - 12 / width, 1 - 24 / height, 0.26, 0.8)
        for axes, panel in zip(figure.subplots(rows, columns), panels, strict=True):
            top = (tops or {}).get(panel.resource) or max(panel.limit, panel.peak / 1.12)
            unit, scale = _unit(panel.resource, top)
            values, limit = [value / scale for value in panel.values], panel.limit / scale
            axes.fill_between(panel.times, values, color=AREA, linewidth=0)
            axes.plot(panel.times, values, color=LINE, linewidth=1.6, clip_on=False)
            axes.axhline(limit, color=WARM, linestyle=(0, (5, 3)), linewidth=1.1)
            axes.text(0.02, limit, "limit", color=WARM, va="bottom", transform=axes.get_yaxis_transform())
            axes.set_xlim(0, max(panel.times[-1], until_s, 0.1))
            axes.set_ylim(0, 1.18 * top / scale)
            if mark := breaches(measured).get(panel.resource):
                axes.plot(min(mark[0], panel.times[-1]), limit, "x", color=WARM, mew=2, ms=8, clip_on=False)
            axes.set_title(f"{panel.title}: {panel.summary}", loc="left", fontsize=9, y=1)
            axes.set_xlabel("seconds", color=SOFT, labelpad=2)
            axes.set_ylabel(unit, color=SOFT, labelpad=2)
            axes.locator_params(nbins=4)
            axes.tick_params(length=0, labelcolor=SOFT)
            axes.spines[["top", "right"]].set_visible(False)
        figure.savefig(image, format="png")
    words = "; ".join(f"{panel.title}: {panel.summary}" for panel in panels)
    data = {"image/png": base64.b64encode(image.getvalue()).decode(), "text/plain": words}
    return data, {"image/png": {"width": width}}


def _unit(resource: str, limit: float) -> tuple[str, int]:
    if resource in ("memory", "disk", "output"):
        return ("GiB", GIB) if limit >= GIB else ("MiB", MIB) if limit >= MIB else ("KiB", KIB)
    return ("s", 1) if resource == "cpu" else ("thousands", 1000) if limit >= 10_000 else ("", 1)
