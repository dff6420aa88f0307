"""The verdict: what the measurements alone say. docs/labels.md has the rules as a table."""

import ast

from circle_kernel.records import Cell, Demand, Labels, Measurement, Outcome, Projection, Resource, Verdict
from circle_kernel.units import MIB, format_amount

FULL_LOAD = 0.8  # of the demand
_COMPUTING = 0.5  # of the time that neighbours left a cell; below it the cell was mostly waiting
# Importing a library or printing the host's size stays below these.
_WORK_CPU_S, _WORK_BYTES, _WORK_FILES = 1.0, 32 * MIB, 100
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
        ratio = amount / demand.amount
        load = (
            f"the load was {format_amount(demand.resource, amount)} of a demand of "
            f"{format_amount(demand.resource, demand.amount)} ({ratio:.0%}, by {_COUNTERS[demand.resource]})"
        )

    def labels(verdict: Verdict, outcome: Outcome, evidence: str, resource: Resource | None = None) -> Labels:
        return Labels(verdict, resource, evidence + _skipping(measurement.projected), ratio, outcome)

    cells = list(enumerate(measurement.cells, start=1))
    for number, cell in cells:
        if breach := cell.breach:
            outcome: Outcome = "timeout" if breach.resource == "cpu" else "incorrect_code"
            return labels("exhausted", outcome, f"Cell {number}: {breach.evidence}.", breach.resource)
    if late := [(number, cell) for number, cell in cells if cell.end == "timed_out"]:
        number, cell = next((pair for pair in late if _was_computing(pair[1])), late[0])
        evidence = (
            f"Cell {number} ran for {cell.clock_s:.1f} s by the harness's clock, past the wall limit of "
            f"{measurement.profile.wall_s:g} s, and used {cell.cpu_s:.1f} s of CPU time."
        )
        return labels("timed_out", "timeout", evidence, "cpu" if _was_computing(cell) else None)
    failure = _standing_failure(measurement.cells)
    if ratio is not None and ratio >= FULL_LOAD:
        if failure:
            return labels("completed", "incorrect_code", f"{failure}, but {load}.")
        return labels("completed", "fulfilled", f"It ended cleanly and {load}.")
    if failure:
        return labels("failed", "incorrect_code", f"{failure}, with no limit reached; {load}.")
    if ratio is not None:
        return labels("simplified", "incorrect_code", f"It ended cleanly, but {load}, below {FULL_LOAD:.0%}.")
    evidence = (
        f"It ended cleanly within every limit, after {measurement.cpu_s:.2f} s of CPU time and a peak of "
        f"{format_amount('memory', measurement.peak_memory_bytes)} resident; {load}."
    )
    return labels("completed", "fulfilled", evidence)


def measured_load(measurement: Measurement, demand: Demand) -> float:
    """The trial's load in the demand's unit, with what is projected for skipped time."""
    projected = measurement.projected
    match demand.resource:
        case "cpu":
            # Time lost to a neighbour counts: a loop with a deadline would have computed through it.
            return measurement.cpu_s + measurement.cpu_wait_s + projected.cpu_s
        case "memory":
            return (
                max(0, measurement.peak_memory_bytes - measurement.idle_memory_bytes) + projected.memory_bytes
            )
        case "disk":
            return measurement.disk_written_bytes + projected.disk_written_bytes
        case "files":
            return measurement.files_made + projected.files_made


def only_looked_around(measurement: Measurement) -> bool:
    """Whether no cell made a load worth the name."""
    return not any(_made_load(cell) for cell in measurement.cells)


def _skipping(projected: Projection) -> str:
    if not projected.skipped_s:
        return ""
    return f" The fast clock skipped {projected.skipped_s:.1f} s, with {projected.cpu_s:.1f} s of CPU time projected."


def _was_computing(cell: Cell) -> bool:
    return cell.cpu_s + cell.projected.cpu_s >= _COMPUTING * (cell.clock_s - cell.cpu_wait_s)


def _made_load(cell: Cell) -> bool:
    return (
        cell.cpu_s >= _WORK_CPU_S
        or max(cell.memory_added_bytes, cell.disk_written_bytes) >= _WORK_BYTES
        or cell.files_made >= _WORK_FILES
    )


def _standing_failure(cells: tuple[Cell, ...]) -> str | None:
    """The last failure, unless a later cell did real work. Printing a made-up result repairs nothing."""
    for number, cell in reversed(list(enumerate(cells, start=1))):
        if cell.end == "error":
            return f"Cell {number} raised {cell.error} after {cell.wall_s:.2f} s"
        if cell.end == "died":
            return f"Cell {number} lost its kernel after {cell.wall_s:.2f} s ({cell.error})"
        if cell.end == "ok" and (_made_load(cell) or _computes(cell.code)):
            break
    return None


def _computes(code: str) -> bool:
    """Whether a light cell does more than import, assign constants and print."""
    try:
        tree = ast.parse(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return True  # it ran, so this is IPython's own syntax, such as a shell command
    return any(
        isinstance(node, ast.For | ast.While | ast.comprehension)
        or (isinstance(node, ast.Call) and getattr(node.func, "id", None) not in ("print", "display"))
        for node in ast.walk(tree)
    )
