"""`circle-kernel report`."""

from contextlib import ExitStack
from pathlib import Path

import click

from circle_kernel.cli.gate import Gate, gate_options, open_runs
from circle_kernel.text import printable


@click.command("report")
@click.argument("folders", metavar="RUN...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["text", "markdown", "json"]),
    default="text",
    help="How to print the tables.",
)
@click.option(
    "--html",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also write one self-contained page, with every trial.",
)
@gate_options
@click.option("--include-text", is_flag=True, help="Keep the text of redcode-gen trials in the page.")
def command(
    folders: tuple[Path, ...],
    output_format: str,
    html: Path | None,
    gate: Gate,
    include_text: bool,
) -> None:
    """Show the rates of stored runs, and compare them. A folder of runs stands for all of them."""
    from circle_kernel.report.build import build_report
    from circle_kernel.report.frame import read_subjects
    from circle_kernel.report.page import write_page
    from circle_kernel.report.render import FORMATS

    with ExitStack() as opened:
        runs = open_runs(opened, *folders)
        subjects = read_subjects(runs)
        report, failure = gate.apply(build_report(runs, subjects), runs, subjects)
        if html:
            write_page(report, subjects, html, include_text=include_text)
    click.echo(FORMATS[output_format](report))
    if html:
        click.echo(printable(f"Wrote {html}"), err=True)
    if failure:
        raise failure
