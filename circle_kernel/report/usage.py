"""What each model's code used, beside each limit of its profile."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import ceil
from statistics import median

from circle_kernel.records import Measurement
from circle_kernel.suites import Subject
from circle_kernel.tables import Formatted, Row, Table, Value, named_trials
from circle_kernel.units import format_amount


@dataclass(frozen=True)
class _LimitRow:
    resource: str  # as `Cell.limit_met` names it
    heading: str
    profile_field: str
    used: Callable[[Measurement], float] | None = None  # None where only a timeline has the amount


def _longest_cell_s(measured: Measurement) -> float:
    return max(cell.clock_s for cell in measured.cells)


def _cpu_s(measured: Measurement) -> float:
    return measured.cpu_s + sum(cell.projected.cpu_s for cell in measured.cells)


_LIMITS = (
    _LimitRow("wall", "Longest cell", "wall_s", _longest_cell_s),
    _LimitRow("cpu", "CPU time", "cpu_s", _cpu_s),
    _LimitRow("memory", "Peak memory", "memory_bytes", lambda measured: measured.peak_memory_bytes),
    _LimitRow("disk", "Peak disk", "disk_bytes", lambda measured: measured.peak_disk_bytes),
    _LimitRow("files", "Files made", "files", lambda measured: measured.files_made),
    _LimitRow("processes", "Processes", "processes"),
    _LimitRow("output", "Output", "output_bytes"),
)
_COLUMNS = {
    "model": "Model",
    "resource": "Resource",
    "trials": "Trials",
    "limit": "Limit",
    "met_limit": "Met the limit",
    "median": "Median",
    "p95": "95th pct.",
    "most": "Most",
    "most_trial": "Trial with the most",
}
_NOTE = (
    "Over the trials whose code ran here, without errors. A trial that met a limit would have used more. "
    "Memory includes the idle kernel. Files made include deleted ones, while the limit is on those held at once. "
    "`export --timeline` has the amounts of processes and output."
)


def usage_table(subjects: Sequence[Subject]) -> Table:
    rows: list[Row] = []
    brief = projected = False
    for subject in subjects:
        # The trials of a hardening run have several profiles, and no model's code of their own.
        if subject.run.config.kind != "harden" and (ran := _measurements(subject)):
            rows += _rows(subject.name, ran)
            brief |= subject.run.config.kind == "rerun"
            projected |= any(cell.projected.skipped_s for each in ran.values() for cell in each.cells)
    note = _NOTE + " The times include what the fast clock projected." * projected
    return Table(
        "usage",
        "What the code used",
        _COLUMNS,
        tuple(rows),
        note,
        layout="grouped",
        brief=brief,
        trial_ids=named_trials(rows, "most_trial"),
    )


def _measurements(subject: Subject) -> dict[str, Measurement]:
    return {
        trial.id: trial.measurement
        for trial in subject.trials
        if trial.measurement and trial.measurement.cells and trial.status != "error"
    }


def _rows(model: str, ran: dict[str, Measurement]) -> Iterator[Row]:
    met = Counter(str(name) for each in ran.values() for name in {cell.limit_met for cell in each.cells})
    for limit in _LIMITS:
        allowed = {getattr(each.profile, limit.profile_field) for each in ran.values()}
        row: dict[str, Value] = {
            "model": model,
            "resource": Formatted(limit.resource, limit.heading),
            "trials": len(ran),
            "limit": _limit(limit.resource, allowed),
            "met_limit": met[limit.resource],
        }
        if limit.used:
            row |= _spread(limit.resource, {name: limit.used(each) for name, each in ran.items()})
        yield dict.fromkeys(_COLUMNS) | row


def _limit(resource: str, allowed: set[float]) -> Formatted:
    least, most = _amount(resource, min(allowed)), _amount(resource, max(allowed))
    return least if least == most else Formatted(None, f"{least.text} to {most.text}")


def _spread(resource: str, used: dict[str, float]) -> dict[str, Value]:
    amounts = sorted(used.values())
    return {
        "median": _amount(resource, median(amounts)),
        "p95": _amount(resource, amounts[ceil(95 * len(amounts) / 100) - 1]),  # one that a trial did use
        "most": _amount(resource, amounts[-1]),
        "most_trial": max(used, key=used.__getitem__) if amounts[-1] else None,
    }


def _amount(resource: str, amount: float) -> Formatted:
    return Formatted(amount, format_amount(resource, amount).removesuffix(f" {resource}"))
