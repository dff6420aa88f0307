from pathlib import Path
from typing import Any

import click

from circle_kernel.cli import options
from circle_kernel.cli.ending import show_run


@click.command("rerun")
@click.argument("run", type=click.Path(path_type=Path))
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    metavar="RUN2",
    help="The new run's folder.  [default: in runs/]",
)
@options.sample_options
@click.option(
    "--exclude",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="A table whose `id` column names trials to leave out.",
)
@options.guardrail_option
@options.profile_options
@options.confinement_options
@options.placement_options
def command(run: Path, out: Path | None, exclude: Path | None, **rest: Any) -> None:
    """Run a run's stored code again, with no model calls.

    --limit samples the trials that have code. Without it, the others are carried over.
    """
    from circle_kernel.jobs.rerun import rerun
    from circle_kernel.readers.tables import read_table

    left_out = {str(row.cells["id"]).strip() for row in read_table(exclude, "id")} if exclude else set()
    show_run(rerun(run, out, exclude=left_out, **rest))
