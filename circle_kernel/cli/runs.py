"""`circle-kernel runs`."""

from pathlib import Path

import click

from circle_kernel.cli import options
from circle_kernel.text import say


@click.command("runs")
@click.argument("folder", default="runs", type=options.PATH)
@options.format_option
def command(folder: Path, output_format: str) -> None:
    """List the runs in a folder, with their progress and headline."""
    from circle_kernel.report.listing import as_lines, list_runs

    unused = folder == Path("runs") and not folder.exists()
    if unused and output_format == "text":
        say("There are no runs in runs/ yet. `circle-kernel bench` makes one.")
        return
    report = list_runs(folder)
    if output_format != "text":
        options.print_report(report, output_format)
    elif not report.tables[0].rows:
        say(f"There are no runs in {folder}.")
    else:
        click.echo("\n".join(as_lines(report)))
        for warning in report.warnings:
            say(warning)
