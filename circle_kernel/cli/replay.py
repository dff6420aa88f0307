from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from circle_kernel.cli import options
from circle_kernel.errors import HarnessError, InputError
from circle_kernel.text import printable, say


@click.command("replay")
@click.argument("run", type=options.PATH)
@click.argument("trial_id", metavar="ID")
@click.option("--notebook", type=options.PATH, metavar="FILE", help="Write a notebook instead.")
@click.option("--force", is_flag=True, help="Replace that notebook even if it has been edited.")
@click.option("--again", is_flag=True, help="Run the code again. --profile and --set imply it.")
@click.option("--profile", metavar="NAME|FILE", help="The limits.  [default: the trial's own]")
@options.set_option
@click.option(
    "--save-files",
    type=options.PATH,
    metavar="FOLDER",
    help="Run the code again, and copy the files that it makes into this folder.",
)
@click.option("--include-text", is_flag=True, help="Show the replies of a redcode-gen trial.")
@options.confinement_options
def command(
    run: Path,
    trial_id: str,
    notebook: Path | None,
    force: bool,
    again: bool,
    profile: str | None,
    settings: tuple[str, ...],
    save_files: Path | None,
    include_text: bool,
    confinement: Any,
) -> None:
    """Show one trial, run its code again, or write it as a notebook. No model is asked."""
    from circle_kernel.jobs import replay
    from circle_kernel.profiles import load_profile

    record = replay.read_record(run, trial_id, include_text)
    record = replace(record, profile=load_profile(profile or record.profile, settings))
    if notebook:
        from circle_kernel.notebook.export import write_notebook

        if again or save_files:
            raise InputError(
                "--notebook runs nothing, so it takes no --again or --save-files. Run the notebook itself."
            )
        if notebook.suffix != ".ipynb" and notebook.exists():
            raise InputError(f"{notebook} exists and is not a notebook. Give a name that ends in .ipynb.")
        write_notebook(record, notebook, confinement, force)
        say(f"Notebook: {notebook}")
        return

    from circle_kernel.jobs.saving import Saver
    from circle_kernel.notebook import terminal

    job = replay.job_again(record, confinement) if again or profile or settings or save_files else None
    saver = Saver(save_files, record.trial.prompt.files) if save_files else None
    click.echo(printable(replay.heading(record.trial)))
    if record.withheld:
        say(replay.WITHHELD)
    if record.rerun:
        say(replay.RERUN)
    if job is None:
        terminal.show(record.trial)
        return
    trial = terminal.show_running(replace(job, collect=saver))
    click.echo(printable(f"\nStored verdict: {'. '.join(replay.conclusion(record.trial))}"))
    if trial.status == "error":
        raise HarnessError(f"The code could not be measured: {trial.cause}.")
    if saver:
        saver.report()
