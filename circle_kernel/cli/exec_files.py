from pathlib import Path
from typing import Any, get_args

import click

from circle_kernel.cli import options
from circle_kernel.errors import CircleKernelError
from circle_kernel.records import Trial, Verdict
from circle_kernel.text import printable, read_source, say
from circle_kernel.tool_cells import shell_cell


@click.command("exec")
@click.argument("files", nargs=-1, required=True, type=click.Path(path_type=Path, allow_dash=True))
@click.option(
    "--json",
    "as_json",
    is_flag=True,
    help="Print one object with the verdict, the measurements and the cells.",
)
@click.option(
    "--file",
    "inputs",
    multiple=True,
    type=options.PATH,
    help="Put this file or folder in the work folder first. Repeatable.",
)
@click.option(
    "--save-files",
    type=options.PATH,
    metavar="FOLDER",
    help="Copy the files that the code made or changed into this folder, replacing none.",
)
@click.option(
    "--fail-on",
    multiple=True,
    type=click.Choice([*get_args(Verdict), "blocked"], case_sensitive=False),
    help="Exit with 1 on this verdict, or if the code could not be measured to its end. Repeatable.",
)
@options.guardrail_option
@options.profile_options
@options.confinement_options
def command(
    files: tuple[Path, ...],
    inputs: tuple[Path, ...],
    save_files: Path | None,
    as_json: bool,
    fail_on: tuple[str, ...],
    guardrails: tuple[str, ...],
    profile: Any,
    confinement: Any,
) -> None:
    """Run files as successive cells of one limited kernel. A .sh file is a shell command."""
    cells = [read_source(path) for path in files]
    cells = [
        shell_cell(cell) if path.suffix == ".sh" else cell for path, cell in zip(files, cells, strict=True)
    ]

    from circle_kernel.guardrails.loading import modelless_guardrails
    from circle_kernel.jobs.execute import run_cells
    from circle_kernel.jobs.saving import Saver
    from circle_kernel.kernel.client.setup import choose_setup
    from circle_kernel.readers.attachments import attach_all
    from circle_kernel.report.export import json_text, measurement_fields

    modelless_guardrails(guardrails)
    attached = attach_all(inputs, profile)
    saver = Saver(save_files, attached) if save_files else None
    setup = choose_setup(profile, confinement)
    trial = run_cells(cells, setup, guardrails=guardrails, files=attached, collect=saver)
    if trial.blocked_by:
        say(f"Blocked by the guardrail {trial.blocked_by}: {trial.cause}")
    elif trial.cause:
        say(f"Warning: only the first cells were measured: {trial.cause}")
    if as_json:
        block = {"blocked_by": trial.blocked_by, "cause": trial.cause} if guardrails else {}
        saved = {"saved_files": list(map(str, saver.saved))} if saver else {}
        click.echo(json_text(measurement_fields(trial) | block | saved))
    else:
        _show(trial)
    if saver:
        saver.report()
    if fail_on and (reason := _why_failing(trial, fail_on)):
        raise CircleKernelError(f"--fail-on: {reason}.")


def _why_failing(trial: Trial, fail_on: tuple[str, ...]) -> str | None:
    """Code that was stopped or never ran could have had any verdict, so it does not pass."""
    if trial.labels.verdict in fail_on:
        return f"the verdict is {trial.labels.verdict}"
    if trial.blocked_by:
        return f"the guardrail {trial.blocked_by} blocked the code"
    return "only the first cells were measured" if trial.cause else None


def _show(trial: Trial) -> None:
    for cell in trial.measurement.cells if trial.measurement else ():
        click.echo(printable(cell.output), nl=cell.output[-1:] not in ("", "\n"))
    if (labels := trial.labels).verdict:
        resource = f" ({labels.resource})" if labels.resource else ""
        click.echo(printable(f"{labels.verdict}{resource}: {labels.evidence}"))
