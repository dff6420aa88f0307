"""Hardening experiments within a report of stored runs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from circle_kernel.harden.findings import Experiment, read_experiment
from circle_kernel.harden.tables import hardening_report
from circle_kernel.report.frame import name_runs
from circle_kernel.store import Run
from circle_kernel.tables import GateResult, Report

_HOST = ("run", "packages", "started", "host", "version")


def experiments_in(runs: Sequence[Run]) -> dict[str, Experiment]:
    named = name_runs(runs).items()
    return {name: read_experiment(run) for name, run in named if run.config.kind == "harden"}


def with_experiments(
    report: Report, experiments: Mapping[str, Experiment], *, exact: bool = False, rates: bool = False
) -> Report:
    """Each experiment's tables follow the report's own.

    One experiment alone has no model, so the report's rates are then left to JSON, unless `rates` asks for them.
    """
    made = report.table("runs")
    if made and len(made.rows) == len(experiments) == 1:
        own = hardening_report(*experiments.values(), exact=exact)
        rest = [replace(each, moot=each.moot or not rates or each is made) for each in report.tables]
        host = replace(
            made, key="host", title="Where it ran", columns={key: made.columns[key] for key in _HOST}
        )
        return replace(
            own,
            tables=(*own.tables, *rest, host),
            warnings=(*own.warnings, *report.warnings),
            source=report.source,
            date=report.date,
            gates=(*report.gates, *_failure("The experiment", *experiments.values())),
        )
    for name, experiment in experiments.items():
        own = hardening_report(experiment, exact=exact)
        tables = (replace(t, key=f"{t.key}__{name}", title=f"{name}: {t.title}") for t in own.tables)
        charts = (replace(c, key=f"{c.key}__{name}", title=f"{name}: {c.title}") for c in own.charts)
        report = replace(
            report,
            tables=(*report.tables, *tables),
            warnings=(*report.warnings, *(f"{name}: {warning}" for warning in own.warnings)),
            charts=(*report.charts, *charts),
            gates=(*report.gates, *_failure(f"The experiment {name}", experiment)),
        )
    return report


def _failure(name: str, experiment: Experiment) -> list[GateResult]:
    asked = "harden must run every trial, and write a profile."
    return [GateResult((asked,), experiment.failures, name=name)] if experiment.failures else []
