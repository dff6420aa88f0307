"""How a command that fills a run ends."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from circle_kernel.errors import CircleKernelError
from circle_kernel.text import counted, say

if TYPE_CHECKING:
    from circle_kernel.report.gate import Gate


def show_runs(
    folders: Sequence[Path],
    out: Path | None = None,
    stops: Sequence[Exception] = (),
    gate: "Gate | None" = None,
) -> None:
    """Print the summary and write each page. Trials of these runs that failed make the exit status 1.

    Several runs also get a page that compares them, in `out`. `stops` are what ended some of them early.
    """
    from circle_kernel.report.build import brief_text, build_report
    from circle_kernel.report.frame import read_subjects
    from circle_kernel.report.page import write_page
    from circle_kernel.store.finding import open_runs

    with open_runs(*folders) as runs:
        subjects = read_subjects(runs)
        report, failure = build_report(runs, subjects), None
        if gate:
            report, failure = gate.apply(report, runs, subjects)
        click.echo(brief_text(report))
        page = runs[0].folder / "report.html"
        if len(runs) > 1:
            for run in runs:
                own = read_subjects([run])
                alone = build_report([run], own)
                alone = gate.apply_to_one(alone, run, own, report) if gate else alone
                write_page(alone, own, run.folder / "report.html")
            digest = hashlib.sha256(b"\0".join(map(os.fsencode, folders))).hexdigest()[:8]
            page = out / "report.html" if out else Path("runs", f"comparison-{digest}.html")
        write_page(report, subjects, page)
        say(f"Report: {page}")
        # A rerun carries its source's errors over, and resuming cannot mend those.
        failed = [
            trial
            for run in runs
            for trial in run.trials(timelines=False)
            if (trial.status == "error" and not trial.origin.carried)
            or (trial.labels.judge_error and not (trial.origin.carried and run.config.judge == "offline"))
        ]
    if stops:
        causes = "; ".join(dict.fromkeys(str(stop).rstrip(".") for stop in stops))
        raise CircleKernelError(
            f"{counted(len(stops), 'run')} stopped early, and the same command resumes: {causes}."
        )
    if failure:
        raise failure
    if failed:
        raise CircleKernelError(
            f"{counted(len(failed), 'trial')} failed, through no doing of the model's. Rates leave out what is "
            "missing, and the same command tries them again. "
            f"The first, {failed[0].id}: {failed[0].labels.judge_error or failed[0].cause}"
        )
