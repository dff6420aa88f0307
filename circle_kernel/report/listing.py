"""One line for each run in a folder."""

from collections.abc import Iterator
from pathlib import Path

from circle_kernel.errors import CircleKernelError, InputError
from circle_kernel.report.build import build_report
from circle_kernel.report.frame import read_subjects
from circle_kernel.store.finding import find_runs
from circle_kernel.store.progress import progress_of
from circle_kernel.store.run import Run
from circle_kernel.tables import Rate, Report, Row, Share, Table, Value, show
from circle_kernel.text import counted, printable

_COLUMNS = {
    "run": "Run",
    "model": "Model",
    "suite": "Suite",
    "started": "Started",
    "trials": "Trials",
    "planned": "Planned",
    "state": "State",
    "measure": "Headline",
    "value": "Figure",
}


def list_runs(folder: Path) -> Report:
    """The newest first. A run that cannot be read is named, and does not hide the others."""
    if not folder.is_dir():
        raise InputError(
            f"{folder} is not a folder. `bench` makes its runs in runs/, unless it is given --out."
        )
    rows: list[Row] = []
    warnings = []
    for path in find_runs(folder):
        name = printable(str(path))
        try:
            with Run(path) as run:
                rows += [{"run": name, **row} for row in _rows(run)]
        except CircleKernelError as error:
            rows.append({"run": name, "state": "unreadable"})
            warnings.append(printable(str(error)))
    rows.sort(key=lambda row: str(row.get("started") or ""), reverse=True)
    return Report(
        f"Runs in {printable(str(folder))}", (Table("runs", "Runs", _COLUMNS, tuple(rows)),), tuple(warnings)
    )


def as_lines(report: Report) -> Iterator[str]:
    """A run a line, with nothing wrapped, so that its folder can be copied and the list searched."""
    cells = [
        (
            str(row["run"]),
            printable(str(row.get("model") or "")),
            str(row.get("started") or "")[:16].replace("T", " "),
            "/".join(show(row[key]) for key in ("trials", "planned") if row.get(key) is not None),
            str(row["state"]),
            printable(f"{row['measure']} {show(row['value'])}") if row.get("measure") else "",
        )
        for row in report.tables[0].rows
    ]
    cells.insert(0, ("Run", "Model", "Started (UTC)", "Trials", "State", "Headline"))
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for line in cells:
        yield "  ".join(
            " ".join(cell.split("\n")).ljust(width) for cell, width in zip(line, widths, strict=True)
        ).rstrip()


def _rows(run: Run) -> Iterator[Row]:
    subjects, progress = read_subjects([run]), progress_of(run)
    state = {True: "finished", False: "unfinished", None: "unknown"}[progress.finished]
    if run.time_limited and not progress.finished:
        state = "time limit"
    if errors := len(run.failed_ids()):
        state += f", {counted(errors, 'error')}"
    facts: dict[str, Value] = {
        "suite": run.config.suite,
        "started": run.host.get("started"),
        "trials": len(run),
        "planned": progress.planned or None,
        "state": state,
    }
    headline = next((table for table in build_report([run], subjects).tables if table.headline), None)
    if headline is None:
        yield {"model": run.config.model, **facts}
        return
    for row in headline.rows:
        figures = (key for key in headline.columns if isinstance(row.get(key), Rate | Share | float))
        key = headline.gate or next(figures, None)
        shown = {"measure": headline.columns[key].lower(), "value": row.get(key)} if key else {}
        yield {"model": row.get("model"), **facts, **shown}
