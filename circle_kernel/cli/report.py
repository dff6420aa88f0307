"""`circle-kernel report`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from circle_kernel.cli import options
from circle_kernel.cli.gate import gate_options
from circle_kernel.errors import InputError
from circle_kernel.text import printable

if TYPE_CHECKING:
    from circle_kernel.report.gate import Gate
    from circle_kernel.tables import Report


@click.command("report")
@click.argument("folders", metavar="RUN...", nargs=-1, required=True, type=options.PATH)
@options.format_option
@click.option("--table", "keys", multiple=True, metavar="KEY", help="Print only this table. Repeatable.")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="FOLDER",
    help="Also write each table as LaTeX and CSV, each chart as PNG, SVG and PDF, and report.tex.",
)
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
    keys: tuple[str, ...],
    out: Path | None,
    html: Path | None,
    by: tuple[str, ...],
    gate: "Gate | None",
    include_text: bool,
) -> None:
    """Show the rates of stored runs, and compare them. A folder of runs stands for all of them."""
    from circle_kernel.report.build import build_report
    from circle_kernel.report.folder import write_files
    from circle_kernel.report.frame import read_subjects
    from circle_kernel.report.page import write_page
    from circle_kernel.store.finding import open_runs

    with open_runs(*folders) as runs:
        subjects = read_subjects(runs)
        report = build_report(runs, subjects, by)
        report, failure = gate.apply(report, runs, subjects) if gate else (report, None)
        exact = report
        if any(run.config.kind == "harden" for run in runs):  # no other report should wait for this import
            from circle_kernel.harden.reports import experiments_in, with_experiments

            found, rates = experiments_in(runs), bool(gate or by)
            report, exact = (with_experiments(report, found, exact=e, rates=rates) for e in (False, True))
        printed = exact if output_format in options.EXACT else report
        printed = _only(printed, keys) if keys else printed
        if html:
            write_page(report, subjects, html, include_text=include_text)
    if out:
        write_files(report, out, exact)
    options.print_report(printed, output_format)
    for path in filter(None, (html, out)):
        click.echo(printable(f"Wrote {path}"), err=True)
    if failure:
        raise failure


def _only(report: "Report", keys: tuple[str, ...]) -> "Report":
    """A table that is asked for is shown, even one that otherwise only JSON holds."""
    tables = {table.key: table for table in report.tables}
    if unknown := [key for key in keys if key not in tables]:
        raise InputError(f"This report has no table {unknown[0]!r:.60}. It has: {', '.join(tables)}.")
    return replace(report, tables=tuple(replace(tables[key], moot=False) for key in dict.fromkeys(keys)))
