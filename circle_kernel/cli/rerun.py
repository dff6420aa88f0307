from pathlib import Path
from typing import Any

import click

from circle_kernel.cli import options
from circle_kernel.cli.ending import show_runs


def _listed(path: str) -> list[str]:
    from circle_kernel.readers.tables import read_table

    return [str(row.cells["id"]).strip() for row in read_table(Path(path), "id")]


id_options = options.together(
    click.option(
        "--ids",
        type=_listed,
        metavar="FILE",
        help="A table whose `id` column names the trials to run, in order. --limit takes the first N.",
    ),
    click.option(
        "--exclude", type=_listed, metavar="FILE", help="A table whose `id` column names trials to leave out."
    ),
)


@click.command("rerun")
@click.argument("run", type=options.PATH)
@click.option("--out", type=options.PATH, metavar="RUN2", help="The new run's folder.  [default: in runs/]")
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

    show_runs([rerun(run, out, **rest)])
