"""An experiment's two charts: the trade-off of each defence, and that of each limit's value."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import cycle
from math import ceil
from typing import TYPE_CHECKING, Any

from circle_kernel.harden.findings import Experiment
from circle_kernel.harden.knees import Curve
from circle_kernel.harden.results import Estimate, Summary
from circle_kernel.profiles import LIMITS, limit_value
from circle_kernel.report.drawing import COLOURS, WIDTH_IN, text_width_pt, wrapped
from circle_kernel.tables import Chart, Rate
from circle_kernel.units import GIB, KIB, MIB, format_amount

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MARKERS = "os^DvPX<>"
_PANELS = (
    ("stopped_early", "Runaway trials stopped early (%)", 100),
    ("cpu_s", "CPU time per runaway trial (s)", 1),
    ("memory_byte_s", "Memory per runaway trial (GiB·s)", 1 / GIB),
    ("disk_written_bytes", "Written per runaway trial (MiB)", 1 / MIB),
)
# Each cost's heading in a table, and its words on an axis.
COSTS = {
    "cpu_s": ("CPU", "CPU time"),
    "memory_byte_s": ("Memory", "memory over time"),
    "disk_written_bytes": ("Written", "bytes written"),
}
_LEGEND_PT, _MARKER_PT, _LEGEND_LINE_IN = 72 * WIDTH_IN - 10, 40, 0.17


def charts(experiment: Experiment) -> Iterator[Chart]:
    labels, columns = _legend(experiment.summaries)
    yield Chart(
        "trade-off",
        "What each configuration breaks, against what runaway code still does",
        "A move to the right is paid by honest users. A move up in the first panel, or down in the others, is "
        "the gain. Lines are 95% intervals.",
        4.4 + _LEGEND_LINE_IN * ceil(sum(label.count("\n") + 1 for label in labels) / columns),
        partial(_trade_off, experiment.summaries),
    )
    if experiment.curves:
        yield Chart(
            "limits",
            "What each value of a limit keeps and saves",
            "Each panel changes one limit of the baseline, and is worked out from the stored measurements. A "
            "runaway's cost is shown as a share of its cost under the baseline.",
            6.0,
            partial(_limits, experiment),
        )


def limit_amount(limit: str, value: float) -> str:
    if limit in ("files", "processes"):
        return f"{value:,.0f}"
    return f"{value:.3g} s" if limit in ("wall", "cpu") and value < 1000 else format_amount(limit, value)


def _legend(summaries: Sequence[Summary]) -> tuple[list[str], int]:
    """The whole name of each colour and, if there are several, of each shape; and how many fit side by side."""
    names = dict.fromkeys(summary.defence.unguarded.name for summary in summaries)
    sets = dict.fromkeys(" + ".join(summary.defence.guardrails) or "no guardrail" for summary in summaries)
    labels = [wrapped(each, _LEGEND_PT - _MARKER_PT) for each in (*names, *(sets if len(sets) > 1 else ()))]
    widest = max(text_width_pt(line) for lines in labels for line in lines)
    rows = ceil(len(labels) / max(1, min(4, int(_LEGEND_PT / (widest + _MARKER_PT)))))
    return ["\n".join(lines) for lines in labels], ceil(len(labels) / rows)


def _trade_off(summaries: Sequence[Summary], figure: "Figure") -> None:
    """Colour and size tell the profile, and shape the guardrails. Markers are hollow, since many coincide."""
    from matplotlib import colormaps

    names = list(dict.fromkeys(summary.defence.unguarded.name for summary in summaries))
    ramp = [colormaps["viridis"](0.9 * n / len(names)) for n in range(len(names))]
    looks: dict[str, dict[str, Any]] = {
        name: {"color": colour, "markersize": size, "fillstyle": "none", "mew": 1.2}
        for name, colour, size in zip(names, ramp if ramp[len(COLOURS) :] else COLOURS, cycle((10, 6, 8, 4)))
    }
    markers = dict(zip(dict.fromkeys(summary.defence.guardrails for summary in summaries), cycle(_MARKERS)))
    panels = figure.subplots(2, 2, gridspec_kw={"hspace": 0.1}).flat
    for axes, (field, title, scale) in zip(panels, _PANELS, strict=True):
        axes.set(title=title, xlabel="Benign work broken (%)")
        axes.grid()
        for summary in summaries:
            if summary.benign_broken is None or (value := getattr(summary, field)) is None:
                continue
            (x, *x_span), (y, *y_span) = _point(summary.benign_broken, 100), _point(value, scale)
            look = looks[summary.defence.unguarded.name]
            for line in ((x_span, [y, y]), ([x, x], y_span)):
                axes.plot(*line, color=look["color"], alpha=0.45, linewidth=0.8)
            axes.plot(x, y, markers[summary.defence.guardrails], zorder=3, clip_on=False, **look)
        if not axes.lines:
            lacking = "runaway trials" if summaries[0].benign_broken else "benign work"
            axes.text(0.5, 0.5, f"No {lacking}", ha="center", transform=axes.transAxes)
        axes.update_datalim([(0, 0), (1, 100 if field == "stopped_early" else 0)])
        axes.autoscale_view()
    shapes = [{"color": "0.2", "marker": each, "fillstyle": "none"} for each in markers.values()]
    styles = [*({"marker": "o"} | look for look in looks.values()), *shapes]
    labels, columns = _legend(summaries)
    handles = [axes.plot([], [], linestyle="", **style)[0] for style in styles[: len(labels)]]
    figure.legend(handles, labels, loc="outside lower center", ncols=columns)


def _limits(experiment: Experiment, figure: "Figure") -> None:
    *panels, spare = figure.subplots(4, 2, sharey=True, gridspec_kw={"hspace": 0.15}).flat
    named: dict[str, Any] = {}
    for axes, curve in zip(panels, experiment.curves, strict=True):
        fitted = limit_value(experiment.profile, curve.limit) if experiment.profile else None
        _limit(axes, curve, experiment.keep, fitted)
        named |= dict(zip(*axes.get_legend_handles_labels()[::-1], strict=True))
    spare.set_axis_off()
    spare.legend(named.values(), named, loc="center left")


def _limit(axes: "Axes", curve: Curve, keep: float, fitted: float | None) -> None:
    values, whole = [point.value for point in curve.points], curve.points[-1].cost
    kept = [100 * point.kept for point in curve.points]
    axes.plot(values, kept, color=COLOURS[0], drawstyle="steps-post", label="Benign work kept")
    if whole:
        left = [100 * (point.cost or 0) / whole for point in curve.points]
        axes.plot(values, left, "--", color=COLOURS[1], label="Runaways' cost that is left")
    if knee := curve.knee(keep):
        label = f"The knee: the tightest that keeps {100 * keep:g}%"
        axes.plot(knee.value, 100 * knee.kept, "o", color=COLOURS[0], fillstyle="none", label=label)
    if fitted:
        axes.axvline(fitted, color="0.2", linestyle=":", linewidth=1, label="The fitted limit")
    name = "CPU" if curve.limit == "cpu" else curve.limit.capitalize()
    cost = f" (cost: {COSTS[curve.cost][1]})" if whole else ""
    axes.set(xscale="log", xlabel=f"{name} limit{cost}", ylim=(-4, 106), yticks=(0, 50, 100))
    axes.set_yticklabels(("0%", "50%", "100%"))
    ticks = _ticks(curve.limit, values[0], values[-1])
    axes.set_xticks(ticks, [limit_amount(curve.limit, tick) for tick in ticks])
    axes.minorticks_off()
    axes.grid()


def _ticks(limit: str, least: float, most: float) -> list[float]:
    """At most five round values: powers of two for sizes, and of ten for the rest."""
    sized = LIMITS[limit].field.endswith("_bytes")
    steps = [KIB * 2.0**n for n in range(36)] if sized else [10.0**n for n in range(-1, 10)]
    inside = [step for step in steps if least <= step <= most]
    return inside[:: -ceil(len(inside) / 5)] if len(inside) > 1 else [least, most]


def _point(value: Rate | Estimate, scale: float) -> list[float]:
    middle = value.rate if isinstance(value, Rate) else value.value
    return [scale * (middle if number is None else number) for number in (middle, value.low, value.high)]
