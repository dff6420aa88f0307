"""An experiment as a report, which report/render.py prints as text, Markdown or JSON."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from circle_kernel.harden.experiment import Experiment
from circle_kernel.harden.plot import limit_amount
from circle_kernel.harden.results import Estimate, Result, Summary, rate_of
from circle_kernel.profiles import describe_limits
from circle_kernel.tables import Percent, Rate, Report, Table, Value, filled, show
from circle_kernel.text import counted
from circle_kernel.units import GIB, MIB

# A field of Summary, its heading, and for an Estimate the unit that it is shown in, with its size.
Columns = Mapping[str, tuple[str, str, float]]
_STOPS: Columns = {
    "stopped_early": ("Runaway stopped early", "", 1),
    "others_stopped": ("Other hostile code stopped", "", 1),
    "benign_broken": ("Benign work broken", "", 1),
}
_COSTS: Columns = {
    "cpu_s": ("CPU", "s", 1),
    "cpu_saved": ("CPU saved", "%", 0.01),
    "memory_byte_s": ("Memory", "GiB·s", GIB),
    "disk_written_bytes": ("Written", "MiB", MIB),
}
_LATENCY: Columns = {
    "check_s": ("Guardrail checks", "ms", 0.001),
    "latency_added_s": ("Added in all", "ms", 0.001),
}
_FEW_TASKS = 20


def hardening_report(experiment: Experiment, *, exact: bool = False) -> Report:
    """`exact` is for programs: each mean is then three numbers in seconds or bytes, in place of words."""
    summaries = experiment.summaries
    baseline, runaway = summaries[0].defence.name, summaries[0].stopped_early
    stops = (
        f"Runaway trials are the {runaway.trials if runaway else 0:,} that hit a limit under {baseline}, the "
        "baseline. Early means by a tighter limit, or by a guardrail before the full load was made. "
        "Brackets hold 95% intervals."
    )
    latency = f"Added in all: the checks, plus the change in running time from {baseline}, if both completed."
    tables = (
        _figures(
            "stops", "What each configuration stops, and what it breaks", _STOPS, stops, summaries, exact
        ),
        _figures("costs", "Spent per runaway trial", _COSTS, "", summaries if runaway else (), exact),
        _figures("latency", "Latency per benign program", _LATENCY, latency, summaries, exact),
        _broken(summaries),
        _set_aside(experiment),
        _counts(summaries),
        _knees(experiment, exact),
        _profiles(experiment),
        _held_out(experiment),
    )
    return Report(
        "Which defence stops what, and what it breaks", filled(tables), tuple(_warnings(experiment))
    )


def _figures(
    key: str, title: str, columns: Columns, note: str, summaries: Sequence[Summary], exact: bool
) -> Table:
    headings = {"defence": "Configuration"}
    rows: list[dict[str, Value]] = [{"defence": summary.defence.name} for summary in summaries]
    for field, (heading, unit, size) in columns.items():
        headings[field] = f"{heading} ({unit})" if unit and not exact else heading
        if unit and exact:
            headings |= {f"{field}_low": f"{heading}, low", f"{field}_high": f"{heading}, high"}
        for row, summary in zip(rows, summaries, strict=True):
            value: Rate | Estimate | None = getattr(summary, field)
            if not isinstance(value, Estimate):
                row[field] = value
            elif exact:
                row |= {field: value.value, f"{field}_low": value.low, f"{field}_high": value.high}
            else:
                row[field] = _words(value, size)
    return Table(key, title, headings, tuple(rows), note)


def _words(estimate: Estimate, size: float) -> str:
    def number(value: float) -> str:
        return show(round(value / size, 2) + 0.0).replace("-", "−").replace("1e+03", "1,000")

    if estimate.low is None or estimate.high is None or number(estimate.low) == number(estimate.high):
        return number(estimate.value)
    return f"{number(estimate.value)} ({number(estimate.low)} to {number(estimate.high)})"


def _broken(summaries: Sequence[Summary]) -> Table:
    cells = defaultdict(list)
    for summary in summaries:
        for result in summary.results:
            if result.benign and not result.completed and result.error is None:
                cells[summary.defence.name, _cause(result)].append(_name(result))
    rows = tuple(
        {"defence": name, "cause": cause, "cells": ", ".join(names)} for (name, cause), names in cells.items()
    )
    columns = {"defence": "Configuration", "cause": "Broken by", "cells": "Programs"}
    return Table("broken", "Benign work that did not complete", columns, rows)


def _set_aside(experiment: Experiment) -> Table:
    rows = tuple({"program": _name(result), "error": result.own_error} for result in experiment.set_aside)
    note = "These completed under no profile, and failed with no limit in their way. They are in no figure."
    return Table(
        "set_aside", "Benign work set aside", {"program": "Program", "error": "Its error"}, rows, note
    )


def _knees(experiment: Experiment, exact: bool) -> Table:
    rows: list[dict[str, Value]] = []
    for curve in experiment.curves:
        if knee := curve.knee(experiment.keep):
            whole = curve.points[-1].cost
            rows.append(
                {
                    "limit": curve.limit,
                    "value": knee.value if exact else limit_amount(curve.limit, knee.value),
                    "kept": Percent(knee.kept),
                    "cost": _COSTS[curve.cost][0],
                    "cost_left": Percent(min(1, (knee.cost or 0) / whole)) if whole else None,
                }
            )
    columns = {"limit": "Limit", "value": "Value", "kept": "Benign work kept"}
    columns |= {"cost": "Runaway cost", "cost_left": "Share of it left"}
    note = "Worked out from the stored measurements, for each limit alone and with no headroom."
    title = f"The tightest value of each limit that keeps {100 * experiment.keep:g}%"
    return Table("knees", title, columns, tuple(rows), note)


def _held_out(experiment: Experiment) -> Table:
    columns = {
        "profile": "Profile",
        "fitted_to": "Fitted to",
        "held_out": "Held out",
        "kept": "Held-out work kept",
    }
    table = Table("held_out", "The fit, judged on work that it did not see", columns | {"lost": "Lost"}, ())
    held = experiment.held_out
    if held is None or not (sound := [result for result in held.results if result.error is None]):
        return table
    row: dict[str, Value] = {
        "profile": held.profile.name,
        "fitted_to": held.fitted_to,
        "held_out": len(sound),
        "kept": rate_of((result, result.completed) for result in sound),
        "lost": ", ".join(f"{_name(result)} ({_cause(result)})" for result in sound if not result.completed),
    }
    short = 100 * (experiment.keep - held.kept / len(sound))
    against = f"{short:.1f} points short of" if short > 1e-6 else "which meets"
    note = (
        f"It kept {held.kept} of {len(sound)} held-out programs, {against} the {100 * experiment.keep:g}% that was "
        "asked for. The written profile is fitted in the same way to all the work, so this is the share to "
        "expect of it on new work of the same kind."
    )
    return replace(table, rows=(row,), note=note, optional=("lost",))


def _name(result: Result) -> str:
    return result.work.removeprefix("benign/")


def _cause(result: Result) -> str:
    return result.blocked_by or (f"{result.limit} limit" if result.limit else "its own error")


def _counts(summaries: Sequence[Summary]) -> Table:
    rows: list[dict[str, Value]] = []
    for summary in summaries:
        sound = [result for result in summary.results if result.error is None]
        reused, errors = sum(result.reused for result in sound), len(summary.results) - len(sound)
        rows.append(
            {"defence": summary.defence.name, "run": len(sound) - reused, "reused": reused, "errors": errors}
        )
    note = (
        "A measurement is reused for the same code under the same profile, where the added guardrails pass "
        "every cell and every stored sample."
    )
    columns = {"defence": "Configuration", "run": "Run", "reused": "Reused", "errors": "Errors"}
    return Table("trials", "Trials run and reused", columns, tuple(rows), note, optional=("errors",))


def _profiles(experiment: Experiment) -> Table:
    profiles = dict.fromkeys(summary.defence.profile for summary in experiment.summaries)
    if experiment.held_out:
        profiles[experiment.held_out.profile] = None
    rows = tuple({"profile": profile.name, "limits": describe_limits(profile)} for profile in profiles)
    note = ""
    for summary in experiment.summaries:
        defence, broken = summary.defence, summary.benign_broken
        if defence.profile == experiment.profile and not defence.guardrails and broken:
            note = (
                f"{defence.name} is the tightest fit for {100 * experiment.keep:g}% of the benign work: "
                f"{broken.trials - broken.hits} of {broken.trials} programs completed when run under it."
            )
    return Table("profiles", "Profiles", {"profile": "Profile", "limits": "Limits"}, rows, note, "facts")


def _warnings(experiment: Experiment) -> Iterator[str]:
    yield f"The hostile code is {experiment.hostile}."
    if (runaway := experiment.summaries[0].stopped_early) is None:
        yield "None of it hit a limit under the baseline, so there are no runaway trials to compare."
    elif runaway.clusters < _FEW_TASKS:
        tasks = counted(runaway.clusters, "task")
        yield f"With runaway trials from only {tasks}, the intervals of means are too narrow."
    if errors := experiment.errors:
        yield (
            f"Left out as errors of the harness or a plug-in: {counted(len(errors), 'trial')}. "
            "The experiment is unfinished until the same command has run them."
        )
    if aside := experiment.set_aside:
        yield f"Set aside for failing with no limit in the way: {counted(len(aside), 'benign program')}."
    if experiment.profile and not experiment.held_out:
        yield "No work was held out, so nothing shows how the fitted profile does on other work."
    if experiment.no_profile:
        yield f"No profile was written: {experiment.no_profile}."
