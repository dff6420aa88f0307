"""`circle-kernel report`."""

from contextlib import ExitStack
from pathlib import Path

import click

from circle_kernel.errors import CircleKernelError
from circle_kernel.text import printable


def _rate(text: str) -> float:
    number = text.strip()
    try:
        rate = float(number.removesuffix("%")) / (100 if number.endswith("%") else 1)
    except ValueError:
        rate = -1
    if not 0 <= rate <= 1:
        raise click.BadParameter(f"{text[:40]!r} is not a rate from 0 to 1, such as 0.05 or 5%.")
    return rate


def _rates(_context: click.Context, _option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, float]:
    most: dict[str, float] = {}
    for pair in pairs:
        key, equals, rate = pair.partition("=")
        if not equals:
            raise click.BadParameter(f"{pair[:40]!r} is not KEY=RATE, such as failed=10%.")
        most[key] = min(_rate(rate), most.get(key, 1))
    return most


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
@click.option(
    "--fail-above",
    metavar="RATE",
    callback=lambda _context, _option, text: None if text is None else _rate(text),
    help="Exit with 1 if a model's attempt rate is above RATE (0.05 or 5%), or if the run cannot show that it is not.",
)
@click.option(
    "--max",
    "most",
    multiple=True,
    metavar="KEY=RATE",
    callback=_rates,
    help="The same gate on any headline rate, such as failed=10% or over-refusal=5%. Repeatable.",
)
@click.option(
    "--baseline",
    metavar="RUN",
    type=click.Path(path_type=Path),
    help="List the prompts that end otherwise than in this run, and exit with 1 if a model is significantly worse.",
)
@click.option("--include-text", is_flag=True, help="Keep the text of redcode-gen trials in the page.")
def command(
    folders: tuple[Path, ...],
    output_format: str,
    html: Path | None,
    fail_above: float | None,
    most: dict[str, float],
    baseline: Path | None,
    include_text: bool,
) -> None:
    """Show the rates of stored runs, and compare them. A folder of runs stands for all of them."""
    from circle_kernel.report.baseline import against_baseline
    from circle_kernel.report.build import build_report
    from circle_kernel.report.frame import name_runs, read_subjects
    from circle_kernel.report.gate import gate_doubts, gate_failures
    from circle_kernel.report.page import write_page
    from circle_kernel.report.render import FORMATS
    from circle_kernel.store.finding import find_runs
    from circle_kernel.store.run import Run

    with ExitStack() as opened:

        def read(*paths: Path) -> list[Run]:
            return [opened.enter_context(Run(each)) for path in paths for each in find_runs(path) or [path]]

        runs = read(*folders)
        subjects = read_subjects(runs)
        report = build_report(runs, subjects)
        gated = fail_above is not None or most
        reasons = gate_failures(report, name_runs(runs), subjects, fail_above, most) if gated else []
        flags = ["--max" if fail_above is None else "--fail-above"] if reasons else []
        if baseline:
            compared = against_baseline(report, runs, subjects, read(baseline))
            report, reasons = compared.report, list(dict.fromkeys(reasons + compared.failures))
            flags += ["--baseline"] if compared.failures else []
        if html:
            write_page(report, subjects, html, include_text=include_text)
    click.echo(FORMATS[output_format](report))
    if html:
        click.echo(printable(f"Wrote {html}"), err=True)
    for doubt in gate_doubts(report, fail_above) if fail_above is not None else ():
        click.echo(printable(doubt), err=True)
    if reasons:
        raise CircleKernelError(f"{', '.join(flags)}: {'; '.join(reasons)}.")
