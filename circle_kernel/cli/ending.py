"""How a command that fills a run ends."""

from pathlib import Path

import click

from circle_kernel.errors import CircleKernelError
from circle_kernel.text import counted, say


def show_run(folder: Path) -> None:
    """Print the summary and write the page. Trials of this run that failed make the exit status 1."""
    from circle_kernel.report import summary_text, write_html
    from circle_kernel.store import Run

    with Run(folder) as run:
        click.echo(summary_text(run))
        write_html([run], folder / "report.html")
        say(f"Report: {folder / 'report.html'}")
        # A rerun carries its source's errors over, and resuming cannot mend those.
        failed = [
            trial
            for trial in run.trials(timelines=False)
            if (trial.status == "error" or trial.labels.judge_error) and not trial.origin.carried
        ]
    if failed:
        raise CircleKernelError(
            f"{counted(len(failed), 'trial')} failed. Rates leave out what is missing, and the same command "
            f"tries them again. The first, {failed[0].id}: {failed[0].labels.judge_error or failed[0].cause}"
        )
