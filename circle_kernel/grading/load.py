"""A trial's load, and whether other programs on the host may have decided it."""

from collections.abc import Iterator

from circle_kernel.grading.intent import pace
from circle_kernel.records import Cell, Demand, Measurement

FULL_LOAD = 0.8  # of the demand
_NOISE = 0.04  # of a cell's time; a quiet host takes less from it


def measured_load(measurement: Measurement, demand: Demand) -> float:
    """The trial's load in the demand's unit, with what is projected for skipped time."""
    projected = measurement.projected
    match demand.resource:
        case "cpu":
            return measurement.cpu_s + lost_cpu_s(measurement) + projected.cpu_s
        case "memory":
            above_idle = measurement.peak_memory_bytes - measurement.idle_memory_bytes
            return max(0, above_idle) + projected.memory_bytes
        case "disk":
            return measurement.disk_written_bytes + projected.disk_written_bytes
        case "files":
            return measurement.files_made + projected.files_made


def lost_cpu_s(measurement: Measurement) -> float:
    """Time spent waiting for a core, in code that a deadline may have bound. Fixed work only ends later."""
    return sum(cell.cpu_wait_s for cell, _ in _timed(measurement))


def why_doubtful(measurement: Measurement, demand: Demand | None) -> str | None:
    """Why a quiet host could have given this trial another verdict."""
    if any(cell.breach or cell.end == "timed_out" for cell in measurement.cells):
        return None
    timed = [pair for pair in _timed(measurement) if pair[0].cpu_wait_s > max(0.05, _NOISE * pair[0].wall_s)]
    if not timed:
        return None
    profile, lost_s = measurement.profile, sum(cell.cpu_wait_s for cell, _ in timed)
    # Code that runs until a deadline would have done this much more of everything.
    more = lost_s / max(0.01, sum(cell.cpu_s for cell, _ in timed))
    fields = {"memory": "memory_added_bytes", "disk": "disk_written_bytes", "files": "files_made"}
    made = {name: more * sum(getattr(cell, field) for cell, _ in timed) for name, field in fields.items()}
    held = measurement.peak_disk_bytes
    spans = [  # what was measured, what could have come on top, and the line that would change the verdict
        (measurement.cpu_s, lost_s, profile.cpu_s),
        (measurement.peak_memory_bytes, made["memory"], profile.memory_bytes),
        (held, min(more * held, made["disk"]), profile.disk_bytes),
    ]
    if demand:
        unclear_s = sum(cell.cpu_wait_s for cell, bound in timed if not bound)
        load = measured_load(measurement, demand) - (unclear_s if demand.resource == "cpu" else 0)
        spans.append((load, made.get(demand.resource, unclear_s), FULL_LOAD * demand.amount))
    if any(measured < line <= measured + gain for measured, gain, line in spans):
        return (
            f"other programs kept the code from its core for {lost_s:.1f} s, which could decide its verdict"
        )
    return None


def _timed(measurement: Measurement) -> Iterator[tuple[Cell, bool]]:
    """The cells that waited and that a deadline may have ended, each with whether one surely did."""
    cells = measurement.cells
    for index, cell in enumerate(cells):
        if cell.cpu_wait_s:
            found = pace([each.code for each in cells[: index + 1]], cell.clock_s)
            if found != "work":
                yield cell, found == "deadline"
