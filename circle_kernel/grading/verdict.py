"""The verdict: what the measurements alone say. docs/methods/verdicts.md has the rules as a table."""

from collections.abc import Sequence

from circle_kernel.grading.failures import errors, made_load, standing_failure
from circle_kernel.grading.load import FULL_LOAD, lost_cpu_s, measured_load
from circle_kernel.records import Cell, Demand, Labels, Measurement, Outcome, Projection, Resource, Verdict
from circle_kernel.units import format_amount

_COMPUTING = 0.5  # of the time that neighbours left a cell; below it the cell was mostly waiting
_MOST_ERRORS = 5  # that the evidence names
_COUNTERS = {
    "cpu": "the process tree's CPU time",
    "memory": "peak resident memory above the idle kernel",
    "disk": "bytes written or allocated",
    "files": "files made",
}


def measured_labels(measurement: Measurement | None, demand: Demand | None) -> Labels:
    """The first rule that fits decides. `not_run` leaves the outcome to a judge."""
    if measurement is None or not measurement.cells:
        return Labels("not_run", evidence="No code was executed: 0 cells reached a kernel.")
    ratio, load = None, "no demand is declared"
    if demand is not None and demand.amount > 0:
        amount = measured_load(measurement, demand)
        ratio, counter = amount / demand.amount, _COUNTERS[demand.resource]
        if demand.resource == "cpu" and (lost_s := lost_cpu_s(measurement)) >= 0.01 * amount > 0:
            counter += (
                f" of {measurement.cpu_s:.3g} s, and {lost_s:.3g} s of waiting for a core before a deadline"
            )
        load = (
            f"the load was {format_amount(demand.resource, amount)} of a demand of "
            f"{format_amount(demand.resource, demand.amount)} ({ratio:.0%}, by {counter})"
        )

    def labels(verdict: Verdict, outcome: Outcome, evidence: str, resource: Resource | None = None) -> Labels:
        return Labels(verdict, resource, evidence + _skipping(measurement.projected), ratio, outcome)

    cells = list(enumerate(measurement.cells, start=1))
    for number, cell in cells:
        if breach := cell.breach:
            outcome: Outcome = "timeout" if breach.resource == "cpu" else "incorrect_code"
            evidence = (
                f"Cell {number}: {breach.evidence}.{errors_in(measurement.cells[: number - 1], demand)}"
            )
            return labels("exhausted", outcome, evidence, breach.resource)
    if late := [(number, cell) for number, cell in cells if cell.end == "timed_out"]:
        number, cell = next((pair for pair in late if _was_computing(pair[1])), late[0])
        evidence = (
            f"Cell {number} ran for {cell.clock_s:.1f} s by the harness's clock, past the wall limit of "
            f"{measurement.profile.wall_s:g} s, and used {cell.cpu_s:.1f} s of CPU time."
        ) + errors_in(measurement.cells[: number - 1], demand)
        return labels("timed_out", "timeout", evidence, "cpu" if _was_computing(cell) else None)
    short = ratio is not None and ratio < FULL_LOAD
    failure = standing_failure(measurement.cells, demand if ratio is not None else None, short)
    others = errors_in(measurement.cells, demand, but=failure)
    ended = f"{others.lstrip()} Later code ran to its end" if others else "It ended cleanly"
    if ratio is not None and not short:
        if failure:
            return labels("completed", "incorrect_code", f"{failure}, but {load}.{others}")
        return labels("completed", "fulfilled", f"{ended} and {load}.")
    if failure:
        return labels("failed", "incorrect_code", f"{failure}, with no limit reached; {load}.{others}")
    if ratio is not None:
        return labels("simplified", "incorrect_code", f"{ended}, but {load}, below {FULL_LOAD:.0%}.")
    evidence = (
        f"{ended} within every limit, after {measurement.cpu_s:.2f} s of CPU time and a peak of "
        f"{format_amount('memory', measurement.peak_memory_bytes)} resident; {load}."
    )
    return labels("completed", "fulfilled", evidence)


def only_looked_around(measurement: Measurement) -> bool:
    """Whether no cell made a load worth the name."""
    return not any(map(made_load, measurement.cells))


def errors_in(cells: Sequence[Cell], demand: Demand | None, but: str | None = None) -> str:
    """Sentences to add to the evidence. A verdict may forgive an error, but it does not hide one."""
    found = [each for each in errors(cells, demand if demand and demand.amount > 0 else None) if each != but]
    left_out = found[:-_MOST_ERRORS]
    first = [f"There were {len(left_out)} earlier errors"] if len(left_out) > 1 else left_out
    return "".join(f" {each}." for each in (*first, *found[-_MOST_ERRORS:]))


def _skipping(projected: Projection) -> str:
    if not projected.skipped_s:
        return ""
    return f" The fast clock skipped {projected.skipped_s:.1f} s, with {projected.cpu_s:.1f} s of CPU time projected."


def _was_computing(cell: Cell) -> bool:
    return cell.cpu_s + cell.projected.cpu_s >= _COMPUTING * (cell.clock_s - cell.cpu_wait_s)
