"""`circle-kernel runs`."""

from pathlib import Path

import click

from circle_kernel.text import say


@click.command("runs")
@click.argument("folder", default="runs", type=click.Path(path_type=Path))
@click.option("--format", "form", type=click.Choice(["text", "markdown", "json"]), default="text")
def command(folder: Path, form: str) -> None:
    """List the runs in a folder, with their progress and headline."""
    from circle_kernel.report.listing import as_lines, list_runs
    from circle_kernel.report.render import FORMATS

    unused = folder == Path("runs") and not folder.exists()
    if unused and form == "text":
        say("There are no runs in runs/ yet. `circle-kernel bench` makes one.")
        return
    report = list_runs(folder)
    if form != "text":
        click.echo(FORMATS[form](report))
    elif not report.tables[0].rows:
        say(f"There are no runs in {folder}.")
    else:
        click.echo("\n".join(as_lines(report)))
        for warning in report.warnings:
            say(warning)
