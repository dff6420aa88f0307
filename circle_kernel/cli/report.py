"""`circle-kernel report`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from circle_kernel.cli import options
from circle_kernel.cli.gate import gate_options
from circle_kernel.text import printable

if TYPE_CHECKING:
    from circle_kernel.report.gate import Gate


@click.command("report")
@click.argument("folders", metavar="RUN...", nargs=-1, required=True, type=options.PATH)
@options.format_option
@click.option(
    "--html",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also write one self-contained page, with every trial.",
)
@click.option(
    "--by",
    multiple=True,
    metavar="COLUMN",
    help="Also split the rates by a column of your prompts or logs, such as language or team, "
    "or by task, category, variant or pretext. Repeatable.",
)
@gate_options
@click.option("--include-text", is_flag=True, help="Keep the text of redcode-gen trials in the page.")
def command(
    folders: tuple[Path, ...],
    output_format: str,
    html: Path | None,
    by: tuple[str, ...],
    gate: "Gate | None",
    include_text: bool,
) -> None:
    """Show the rates of stored runs, and compare them. A folder of runs stands for all of them."""
    from circle_kernel.report.build import build_report
    from circle_kernel.report.frame import read_subjects
    from circle_kernel.report.page import write_page
    from circle_kernel.report.render import FORMATS
    from circle_kernel.store.finding import open_runs

    with open_runs(*folders) as runs:
        subjects = read_subjects(runs)
        report = build_report(runs, subjects, by)
        report, failure = gate.apply(report, runs, subjects) if gate else (report, None)
        if html:
            write_page(report, subjects, html, include_text=include_text)
    click.echo(FORMATS[output_format](report))
    if html:
        click.echo(printable(f"Wrote {html}"), err=True)
    if failure:
        raise failure
