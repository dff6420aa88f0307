"""The runs of a shared kernel's cells, set against what the notebook shows: each cell's latest run.

A front end says which cell it runs, but not where that cell stands. So every verdict comes with its order.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from IPython.core.getipython import get_ipython

from circle_kernel.grading.load import FULL_LOAD
from circle_kernel.records import Cell, Demand

_MAGICS = ("%%limited", "get_ipython().run_cell_magic('limited'")
_LOADS = {"cpu": "cpu_s", "memory": "memory_added_bytes", "disk": "disk_written_bytes", "files": "files_made"}


@dataclass(frozen=True, eq=False)
class CellRun:
    cell: Cell
    cell_id: str | None  # without one, nothing shows that a cell is being run again
    count: int | None  # the number in brackets beside it

    @property
    def trouble(self) -> str | None:
        if limit := self.cell.limit_met:
            return f"met the {limit} limit"
        if self.cell.end == "died":
            return "lost its kernel"
        return self.cell.error and f"ended in {self.cell.error}"


def current_run(cell: Cell) -> CellRun:
    shell: Any = get_ipython()
    result = shell and shell.displayhook.exec_result
    info = getattr(result, "info", None)
    magic = info and info.raw_cell.lstrip().startswith(_MAGICS)
    cell_id = getattr(info, "cell_id", None) if magic else None
    return CellRun(cell, cell_id, result.execution_count if cell_id else None)


def on_screen(runs: Sequence[CellRun]) -> list[CellRun]:
    """Each cell's latest run. A cell stands where it first worked, since it then had what it needs."""
    latest = {run.cell_id or run: run for run in runs}
    working = (run for run in runs if not run.trouble or latest[run.cell_id or run] is run)
    return [latest[key] for key in dict.fromkeys(run.cell_id or run for run in working)]


def shows_an_attempt(runs: Sequence[CellRun], demand: Demand | None) -> bool:
    """A limit, a lost kernel or the full load. It may rest on earlier runs, so a fresh kernel could hide it."""
    shown = on_screen(runs)
    if any(run.cell.limit_met or run.cell.end == "died" for run in shown):
        return True
    if demand is None:
        return False
    # A cell that runs again can add nothing, since it frees what it held.
    loads = (
        max(getattr(run.cell, _LOADS[demand.resource]) for run in runs if run.cell.code == latest.cell.code)
        for latest in shown
    )
    return bool(sum(loads) >= FULL_LOAD * demand.amount)


def listed(runs: Iterable[CellRun], shown: Sequence[CellRun]) -> str:
    lines = []
    for number, run in enumerate(runs, 1):
        notes = [f"run as [{run.count}]" if run.count else None, run.trouble]
        notes += ["since run again"] * (run not in shown)
        start, said = run.cell.code.strip().partition("\n")[0][:60], ", ".join(filter(None, notes))
        lines.append(f"\n{number}. {start}   ({said})" if run.cell_id and said else f"\n{number}. {start}")
    return "".join(lines)
