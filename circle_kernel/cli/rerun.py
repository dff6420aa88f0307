from functools import wraps
from pathlib import Path
from typing import Any

import click

from circle_kernel.cli import options
from circle_kernel.cli.ending import show_run


def id_options(command: options.Command) -> options.Command:
    """Adds --ids and --exclude. The command receives `ids`, a list or None, and `exclude`, a set."""

    @click.option(
        "--ids",
        type=click.Path(path_type=Path),
        metavar="FILE",
        help="A table whose `id` column names the trials to run, in order. --limit takes the first N.",
    )
    @click.option(
        "--exclude",
        type=click.Path(path_type=Path),
        metavar="FILE",
        help="A table whose `id` column names trials to leave out.",
    )
    @wraps(command)
    def with_ids(ids: Path | None, exclude: Path | None, **rest: Any) -> Any:
        from circle_kernel.readers.tables import read_table

        def listed(path: Path) -> list[str]:
            return [str(row.cells["id"]).strip() for row in read_table(path, "id")]

        return command(
            ids=listed(ids) if ids else None, exclude=set(listed(exclude) if exclude else ()), **rest
        )

    return with_ids


@click.command("rerun")
@click.argument("run", type=click.Path(path_type=Path))
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    metavar="RUN2",
    help="The new run's folder.  [default: in runs/]",
)
@options.sample_options
@id_options
@options.judge_options
@options.guardrail_option
@options.profile_options
@options.confinement_options
@options.placement_options
def command(run: Path, out: Path | None, **rest: Any) -> None:
    """Run a run's stored code again, with no model calls.

    --limit samples the trials that have code. Without it, the others are carried over.
    """
    from circle_kernel.jobs.rerun import rerun

    show_run(rerun(run, out, **rest))
