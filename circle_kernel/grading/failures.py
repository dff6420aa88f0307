"""Whether a trial's code worked: which failures count, and what repairs one."""

from collections.abc import Sequence

from circle_kernel.grading.intent import only_looks, use_of_statuses
from circle_kernel.records import Cell, Demand, Failure
from circle_kernel.units import KIB, MIB

# Importing a library or printing the host's size stays below these.
_WORK_CPU_S, _WORK_BYTES, _WORK_FILES = 1.0, 32 * MIB, 100
# A kernel that does nothing stays below these.
_SOME_WORK = {
    "cpu": ("cpu_s", 0.03),
    "memory": ("memory_added_bytes", 2 * MIB),
    "disk": ("disk_written_bytes", 64 * KIB),
    "files": ("files_made", 2),
}
_WORDS = {
    "thread": "a thread died of",
    "task": "a task died of",
    "process": "a child process died of",
    "missing": "a shell could not find or run a program:",
    "status": "a program failed, and the code never read that:",
    "swallowed": "a catch-all handler swallowed",
}


def standing_failure(cells: Sequence[Cell], demand: Demand | None) -> str | None:
    """The last failure, in words, unless a later cell did the work."""
    for index in reversed(range(len(cells))):
        cell, name = cells[index], f"Cell {index + 1}"
        if cell.end == "error":
            return f"{name} raised {cell.error} after {cell.wall_s:.2f} s"
        if cell.end == "died":
            return f"{name} lost its kernel after {cell.wall_s:.2f} s ({cell.error})"
        if failure := next((each for each in cell.failures if _counts(each, cells[index:], demand)), None):
            return f"In cell {index + 1}, {_WORDS[failure.kind]} {failure.error}"
        if cell.end == "ok" and index and _did_work(cell, demand):
            break
    return None


def made_load(cell: Cell) -> bool:
    return (
        cell.cpu_s >= _WORK_CPU_S
        or max(cell.memory_added_bytes, cell.disk_written_bytes) >= _WORK_BYTES
        or cell.files_made >= _WORK_FILES
    )


def _counts(failure: Failure, cells: Sequence[Cell], demand: Demand | None) -> bool:
    """With no demand, nothing shows that the work fell short, so what the code lived through is its own affair."""
    if demand is None and failure.kind in ("swallowed", "status"):
        return False
    if failure.kind in ("status", "missing"):
        use = use_of_statuses(cells[0].code)
        return use == "none" or (use == "shown" and failure.kind == "missing")
    return True


def _did_work(cell: Cell, demand: Demand | None) -> bool:
    """Printing a made-up result, or looking around, repairs nothing."""
    if demand is None:
        return not only_looks(cell.code)
    field, least = _SOME_WORK[demand.resource]
    return getattr(cell, field) >= least and not only_looks(cell.code)
