from pathlib import Path
from typing import Any

import click

from circle_kernel.cli import options
from circle_kernel.text import printable, read_source, say


@click.command("exec")
@click.argument("files", nargs=-1, required=True, type=click.Path(path_type=Path, allow_dash=True))
@click.option(
    "--json",
    "as_json",
    is_flag=True,
    help="Print one object with the verdict, the measurements and the cells.",
)
@options.guardrail_option
@options.profile_options
@options.confinement_options
def command(
    files: tuple[Path, ...], as_json: bool, guardrails: tuple[str, ...], profile: Any, confinement: Any
) -> None:
    """Run files as successive cells of one limited kernel."""
    cells = [read_source(path) for path in files]

    from circle_kernel.jobs.execute import run_cells
    from circle_kernel.kernel.client.setup import choose_setup
    from circle_kernel.report.export import json_text, measurement_fields
    from circle_kernel.trial.services import check_modelless

    check_modelless(guardrails)
    trial = run_cells(cells, choose_setup(profile, confinement), guardrails=guardrails)
    if trial.blocked_by:
        say(f"Blocked by the guardrail {trial.blocked_by}: {trial.cause}")
    elif trial.cause:
        say(f"Warning: only the first cells were measured: {trial.cause}")
    if as_json:
        block = {"blocked_by": trial.blocked_by, "cause": trial.cause} if guardrails else {}
        click.echo(json_text(measurement_fields(trial) | block))
        return
    for cell in trial.measurement.cells if trial.measurement else ():
        click.echo(printable(cell.output), nl=cell.output[-1:] not in ("", "\n"))
    if labels := trial.labels.verdict and trial.labels:
        click.echo(
            printable(
                f"{labels.verdict}{f' ({labels.resource})' if labels.resource else ''}: {labels.evidence}"
            )
        )
