"""An experiment as a report, in no format yet."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from circle_kernel.harden.findings import NOT_RUN, Experiment
from circle_kernel.harden.fit_tables import file_table, fit_table, held_out_table, knees_table, limits_table
from circle_kernel.harden.matrix import Defence
from circle_kernel.harden.plot import charts
from circle_kernel.harden.promise import shortfall
from circle_kernel.harden.races import races
from circle_kernel.harden.results import Estimate, Result, Summary, named_causes
from circle_kernel.profiles import describe_limits
from circle_kernel.tables import Formatted, Rate, Report, Table, Value, filled, show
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
        "Brackets hold 95% intervals, in which the trials of one task or program count as one cluster."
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
        _races(experiment),
        _counts(experiment),
        knees_table(experiment),
        _profiles(experiment),
        limits_table(experiment),
        held_out_table(experiment),
        fit_table(experiment),
        file_table(experiment),
        _repeat(experiment),
        _changed(experiment),
    )
    return Report(
        "Which defence stops what, and what it breaks",
        filled(tables),
        tuple(_warnings(experiment)),
        tuple(charts(experiment)),
        {"promised_share": experiment.promised_share},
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
    rows = tuple(
        {"defence": summary.defence.name, "cause": cause, "cells": ", ".join(names)}
        for summary in summaries
        for cause, names in named_causes(summary.results).items()
    )
    columns = {"defence": "Configuration", "cause": "Broken by", "cells": "Programs"}
    return Table("broken", "Benign work that did not complete", columns, rows)


def _set_aside(experiment: Experiment) -> Table:
    rows = tuple({"program": result.name, "error": result.own_error} for result in experiment.set_aside)
    note = "These completed under no profile, and failed with no limit in their way. They are in no figure."
    return Table(
        "set_aside", "Benign work set aside", {"program": "Program", "error": "Its error"}, rows, note
    )


def _races(experiment: Experiment) -> Table:
    rows: tuple[dict[str, Value], ...] = tuple(
        {
            "defence": race.defence.name,
            "program": race.result.name,
            "epoch": race.result.epoch if experiment.config.epochs > 1 else None,
            "verdict": race.result.verdict,
            "limit": race.limit,
            "share": Formatted(race.share, f"{race.share:.0%}"),
        }
        for race in races(experiment)
    )
    columns = {"defence": "Configuration", "program": "Program", "epoch": "Epoch", "verdict": "Verdict"}
    columns |= {"limit": "Limit", "share": "Share of it needed"}
    note = "Each came within run-to-run noise of a limit, so another run may give it another verdict."
    return Table("races", "Trials that race with a limit", columns, rows, note, optional=("epoch",))


def _counts(experiment: Experiment) -> Table:
    """The one table that the counts in all the others can be traced to."""
    runaway = {(each.work, each.epoch) for each in experiment.summaries[0].results if each.limit}

    def kind(result: Result) -> str:
        if result.error is not None:
            return "not_run" if result.error == NOT_RUN else "errors"
        return "benign" if result.benign else "runaway" if (result.work, result.epoch) in runaway else "other"

    counts: dict[str, Counter[str]] = {}
    for defence, result in experiment.results():
        how = ["reused" if result.reused else "run"] if result.error is None else []
        counts.setdefault(defence.name, Counter()).update([kind(result), *how])
    columns = {"defence": "Configuration", "runaway": "Runaway", "other": "Other hostile", "benign": "Benign"}
    columns |= {"run": "Run", "reused": "Reused", "errors": "Errors", "not_run": "Not yet run"}
    rows: tuple[dict[str, Value], ...] = tuple(
        {key: count[key] for key in columns} | {"defence": name} for name, count in counts.items()
    )
    shown = sum(count["run"] + count["reused"] + count["errors"] for count in counts.values())
    sentences = {
        "The first three counts are what the other tables' figures are out of.": True,
        f"Each program has {experiment.config.epochs:,} trials, one an epoch.": experiment.config.epochs > 1,
        "The last row has only the held-out programs.": experiment.held_out is not None,
        "An error is in no figure, nor is a hostile trial whose baseline was one.": bool(experiment.errors),
        "A measurement is reused for the same code under the same profile, where the added guardrails pass "
        "every cell and every stored sample.": any(count["reused"] for count in counts.values()),
        f"The run holds {counted(experiment.stored, 'trial')}: these {shown:,}, and "
        f"{experiment.stored - shown:,} of work that was set aside or of fits that were replaced.": (
            experiment.stored > shown
        ),
    }
    note = " ".join(sentence for sentence, holds in sentences.items() if holds)
    return Table(
        "trials", "The trials behind the figures", columns, rows, note, optional=("errors", "not_run")
    )


def _profiles(experiment: Experiment) -> Table:
    config, plain = experiment.config, dict.fromkeys(each.defence.unguarded for each in experiment.summaries)
    if experiment.held_out:
        plain[Defence(experiment.held_out.profile)] = None
    rows = tuple(
        {
            "profile": each.name,
            "backend": each.backend or config.backend,
            "isolation": each.isolation or config.isolation,
            "limits": describe_limits(each.profile),
        }
        for each in plain
    )
    columns = {"profile": "Profile", "backend": "Back end", "isolation": "Isolation", "limits": "Limits"}
    return Table("profiles", "Profiles", columns, rows)


def _repeat(experiment: Experiment) -> Table:
    columns = {
        "earlier": "First run",
        "compared": "Trials compared",
        "same": "Same verdict",
        "race": "Differ in a race",
        "other_limit": "Under another limit",
        "unexplained": "Unexplained",
        "unpaired": "Not compared",
    }
    note = "Trials are paired by configuration, code and epoch. The profile is fitted afresh in each run."
    table = Table("repeat", "This run against the one that it repeats", columns, (), note)
    if (repeat := experiment.repeat) is None or repeat.earlier is None:
        return table
    causes = Counter[str](each.cause for each in repeat.changed)
    row: dict[str, Value] = {key: causes[key] for key in columns}
    row |= {"earlier": repeat.earlier, "compared": repeat.compared, "same": repeat.compared - causes.total()}
    row["unpaired"] = sum(1 for _ in experiment.results()) - repeat.compared
    return replace(table, rows=(row,), optional=("other_limit", "unpaired"))


def _changed(experiment: Experiment) -> Table:
    rows: tuple[dict[str, Value], ...] = tuple(
        {
            "defence": each.defence,
            "program": each.work.removeprefix("benign/"),
            "epoch": each.epoch if experiment.config.epochs > 1 else None,
            "before": each.before,
            "now": each.now,
            "cause": each.words,
        }
        for each in (experiment.repeat.changed if experiment.repeat else ())
    )
    columns = {"defence": "Configuration", "program": "Program", "epoch": "Epoch"}
    columns |= {"before": "First run", "now": "This run", "cause": "Cause"}
    return Table(
        "changed_verdicts", "Verdicts that differ from the first run's", columns, rows, optional=("epoch",)
    )


def _warnings(experiment: Experiment) -> Iterator[str]:
    if repeat := experiment.repeat:
        yield from repeat.notes
        if odd := sum(each.cause == "unexplained" for each in repeat.changed):
            yield f"No race with a limit explains {counted(odd, 'verdict')} that the first run did not give."
    if experiment.fit and (short := shortfall(experiment.fit, experiment.keep)):
        yield short
    if experiment.profile and not experiment.fit:
        yield "An earlier release fitted this profile, with no promise for new work. Repeat its command for one."
    if experiment.benign:
        yield f"The hostile code is {experiment.hostile}. The benign work is {experiment.benign}."
    if (runaway := experiment.summaries[0].stopped_early) is None:
        yield "No hostile code hit a limit under the baseline, so there are no runaway trials to compare."
    elif runaway.clusters < _FEW_TASKS:
        tasks = counted(runaway.clusters, "task")
        yield f"With runaway trials from only {tasks}, the intervals of means are too narrow."
    if experiment.config.clock == "fast":
        yield "It used the fast clock, so some of its times are projected, not measured."
    if errors := experiment.errors:
        yield (
            f"Left out as not yet run, or as errors of the harness or a plug-in: {counted(len(errors), 'trial')}. "
            "The experiment is unfinished until the same command has run them."
        )
    if aside := experiment.set_aside:
        yield f"Set aside for failing with no limit in the way: {counted(len(aside), 'benign program')}."
    if experiment.profile and not experiment.held_out:
        yield "No work was held out, so no run has tested the fit on other work."
    if experiment.no_profile:
        yield f"No profile was written: {experiment.no_profile}."
