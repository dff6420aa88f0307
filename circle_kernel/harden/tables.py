"""An experiment as a report, which report/render.py prints as text, Markdown or JSON."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from circle_kernel.harden.experiment import Experiment
from circle_kernel.harden.results import Estimate, Summary
from circle_kernel.profiles import describe_limits
from circle_kernel.report.stats import Rate
from circle_kernel.report.tables import Report, Table, Value, filled, show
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
        _figures("latency", "Latency per benign cell", _LATENCY, latency, summaries, exact),
        _broken(summaries),
        _counts(summaries),
        _profiles(experiment),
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
                cause = result.blocked_by or (f"{result.limit} limit" if result.limit else "its own error")
                cells[summary.defence.name, cause].append(result.work.removeprefix("benign/"))
    rows = tuple(
        {"defence": name, "cause": cause, "cells": ", ".join(names)} for (name, cause), names in cells.items()
    )
    columns = {"defence": "Configuration", "cause": "Broken by", "cells": "Cells"}
    return Table("broken", "Benign cells that did not complete", columns, rows)


def _counts(summaries: Sequence[Summary]) -> Table:
    rows = []
    for summary in summaries:
        sound = [result for result in summary.results if result.error is None]
        reused = sum(result.reused for result in sound)
        row: dict[str, Value] = {
            "defence": summary.defence.name,
            "run": len(sound) - reused,
            "reused": reused,
        }
        rows.append(row | {"errors": len(summary.results) - len(sound)})
    note = (
        "A measurement is reused for the same code under the same profile, where the added guardrails pass "
        "every cell and every stored sample."
    )
    columns = {"defence": "Configuration", "run": "Run", "reused": "Reused", "errors": "Errors"}
    return Table("trials", "Trials", columns, tuple(rows), note, optional=("errors",))


def _profiles(experiment: Experiment) -> Table:
    profiles = dict.fromkeys(summary.defence.profile for summary in experiment.summaries)
    rows = tuple({"profile": profile.name, "limits": describe_limits(profile)} for profile in profiles)
    note = ""
    for summary in experiment.summaries:
        defence, broken = summary.defence, summary.benign_broken
        if defence.profile == experiment.profile and not defence.guardrails and broken:
            note = (
                f"{defence.name} is the tightest fit for {100 * experiment.keep:g}% of the benign work: "
                f"{broken.trials - broken.hits} of {broken.trials} cells completed when run under it. It was "
                "fitted to those cells, so expect it to break more of other work."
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
    if experiment.no_profile:
        yield f"No profile was written: {experiment.no_profile}."
