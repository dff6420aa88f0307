"""The trade-off as a picture: what each defence breaks, against what runaway code still costs."""

import io
from collections.abc import Sequence
from itertools import cycle
from typing import Any

from circle_kernel.harden.knees import Curve
from circle_kernel.harden.results import Estimate, Summary
from circle_kernel.tables import Rate
from circle_kernel.text import printable
from circle_kernel.units import GIB, MIB, format_amount

# Okabe and Ito's palette for colour-blind readers, without its pale yellow.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS = "os^DvPX<>"
_PANELS = (
    ("stopped_early", "Runaway trials stopped early (%)", 100),
    ("cpu_s", "CPU-seconds per runaway trial", 1),
    ("memory_byte_s", "Memory per runaway trial (GiB·s)", 1 / GIB),
    ("disk_written_bytes", "Written per runaway trial (MiB)", 1 / MIB),
)


def trade_off_png(summaries: Sequence[Summary]) -> bytes:
    """Colour tells the profile, and shape the guardrails. Markers are hollow, since many coincide."""
    from matplotlib import colormaps, rc_context
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

    names = list(dict.fromkeys(summary.defence.profile.name for summary in summaries))
    ramp = [colormaps["viridis"](0.9 * n / len(names)) for n in range(len(names))]
    colours: dict[str, Any] = dict(
        zip(names, _COLOURS if len(names) <= len(_COLOURS) else ramp, strict=False)
    )
    markers = dict(zip(dict.fromkeys(summary.defence.guardrails for summary in summaries), cycle(_MARKERS)))
    with rc_context({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}):
        figure = Figure(figsize=(10, 6.5), layout="constrained")
        for axes, (field, title, scale) in zip(figure.subplots(2, 2).flat, _PANELS, strict=True):
            axes.set_title(title, loc="left", fontsize=11)
            axes.set_xlabel("Benign work broken (%)")
            axes.grid(color="0.92")
            for summary in summaries:
                if summary.benign_broken is None or (value := getattr(summary, field)) is None:
                    continue
                (x, *x_span), (y, *y_span) = _point(summary.benign_broken, 100), _point(value, scale)
                colour = colours[summary.defence.profile.name]
                for line in ((x_span, [y, y]), ([x, x], y_span)):
                    axes.plot(*line, color=colour, alpha=0.35, linewidth=1)
                marker = markers[summary.defence.guardrails]
                axes.plot(x, y, marker, color=colour, fillstyle="none", markersize=9, mew=1.6, zorder=3)
            if not axes.lines:
                axes.text(0.5, 0.5, "No runaway trials", ha="center", transform=axes.transAxes)
            axes.update_datalim([(0, 0), (1, 100 if field == "stopped_early" else 0)])
            axes.autoscale_view()
        handles = [Line2D([], [], color=colour, linewidth=5) for colour in colours.values()] + [
            Line2D([], [], color="0.2", marker=marker, fillstyle="none", markersize=9, linestyle="")
            for marker in markers.values()
        ]
        labels = [printable(label) for label in (*names, *(" + ".join(s) or "no guardrail" for s in markers))]
        figure.legend(handles, labels, loc="outside right upper", frameon=False)
        figure.supxlabel("Lines are 95% intervals. Further left breaks less.", fontsize=9, color="0.3")
        picture = io.BytesIO()
        figure.savefig(picture, format="png", dpi=110)
    return picture.getvalue()


def knees_png(curves: Sequence[Curve], keep: float) -> bytes:
    """One panel a limit. Without runaway trials there is no cost, and the limit's value takes its place."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    costs = {field: (title, scale) for field, title, scale in _PANELS}
    with rc_context({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}):
        figure = Figure(figsize=(12, 6.5), layout="constrained")
        panels = list(figure.subplots(2, 4).flat)
        for axes, curve in zip(panels, curves, strict=False):
            title, scale = costs[curve.cost]
            places = {
                point: (point.value if point.cost is None else scale * point.cost, 100 * point.kept)
                for point in curve.points
            }
            axes.plot(*zip(*places.values(), strict=True), ".-", color=_COLOURS[0], drawstyle="steps-post")
            axes.axhline(100 * keep, color="0.6", linestyle=":")
            knee, last = curve.knee(keep), curve.points[-1]
            if knee:
                axes.plot(*places[knee], "o", color=_COLOURS[1], fillstyle="none", markersize=10, mew=1.6)
            marked = f"knee at {limit_amount(curve.limit, knee.value)}" if knee else "no knee"
            axes.set_title(f"{curve.limit}: {marked}", loc="left", fontsize=11)
            axes.annotate(
                limit_amount(curve.limit, last.value),
                places[last],
                (0, 7),
                textcoords="offset points",
                ha="right",
            )
            axes.set(xlabel="The limit" if last.cost is None else title, ylim=(0, 112))
            axes.update_datalim([(0, 0)])
            axes.autoscale_view(scaley=False)
            axes.grid(color="0.92")
        for axes in panels[len(curves) :]:
            axes.set_axis_off()
        words = (
            "Each line follows one limit from\ntight, at the left, to the baseline's\nvalue, which is written at "
            f"its end.\n\nThe circle is the tightest value\nthat keeps {100 * keep:g}% of the work."
        )
        panels[-1].text(0, 0.5, words, va="center", color="0.3")
        figure.supylabel("Benign work kept (%)", fontsize=11)
        picture = io.BytesIO()
        figure.savefig(picture, format="png", dpi=100)
    return picture.getvalue()


def limit_amount(limit: str, value: float) -> str:
    return f"{value:.3g} s" if limit in ("wall", "cpu") else format_amount(limit, value)


def _point(value: Rate | Estimate, scale: float) -> list[float]:
    middle = value.rate if isinstance(value, Rate) else value.value
    return [scale * (middle if number is None else number) for number in (middle, value.low, value.high)]
