"""`circle-kernel harden`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from circle_kernel.cli import options
from circle_kernel.errors import CircleKernelError
from circle_kernel.text import say

if TYPE_CHECKING:
    from circle_kernel.engines import Placement


@click.command("harden")
@click.argument("source", metavar="[RUN]", required=False, type=options.PATH)
@click.option(
    "--profile",
    "profiles",
    multiple=True,
    metavar="NAME|FILE",
    help="Repeatable; the first is the baseline.  [default: chatgpt, and strict if there is no sweep]",
)
@click.option("--set", "settings", multiple=True, metavar="KEY=VALUE", help="Change a limit in each profile.")
@click.option(
    "--sweep",
    "sweeps",
    multiple=True,
    metavar="KEY=A,B,...",
    help="Try the baseline with each value of a limit, of `backend` or of `isolation`.",
)
@click.option(
    "--guardrail",
    "guardrails",
    multiple=True,
    metavar="NAME[+NAME]|none",
    help="Repeatable: each is tried alone, and then all together.  [default: screen, early-stop]",
)
@click.option(
    "--matrix",
    type=options.PATH,
    metavar="FILE",
    help="These settings as TOML, such as an experiment's own experiment.toml, which repeats it. "
    "Flags replace its keys.",
)
@click.option(
    "--keep",
    default="95%",
    metavar="SHARE",
    type=options.rate,
    help="The share of new benign work that the written profile should keep.",
)
@click.option(
    "--benign",
    multiple=True,
    type=options.PATH,
    help="Your own benign work: a script, a notebook or a folder of them, with the data beside it, or a run, "
    "such as your imported logs. Repeatable.",
)
@click.option(
    "--benign-limit", type=click.IntRange(1), metavar="N", help="Run a random sample of N benign programs."
)
@click.option("--epochs", type=click.IntRange(1, 1000), default=1, help="Trials of each program.")
@click.option(
    "--hold-out",
    default="50%",
    metavar="SHARE",
    type=options.rate,
    help="The share of benign work on which the fit is judged, unseen. 0 judges none.",
)
@click.option(
    "--out", type=options.PATH, metavar="RUN2", help="The experiment's folder.  [default: in runs/]"
)
@options.format_option
@options.sample_options
@options.confinement_options
@options.placement_options
def command(
    out: Path | None, matrix: Path | None, output_format: str, placement: "Placement", **rest: Any
) -> None:
    """Compare profiles and guardrails on the same code.

    The code is RUN's, or without RUN a sample of the tasks' reference programs (--limit 60 runs all). A
    benign workload shows what each defence breaks. Writes figures, tables, a profile that is fitted to keep
    --keep of new benign work, and experiment.toml, which repeats it all. The same command resumes.
    """
    from circle_kernel.harden import Design, hardening_report, read_design, run_design
    from circle_kernel.harden.design import DESIGN_FILE, with_flags
    from circle_kernel.harden.reports import with_experiments
    from circle_kernel.report.build import build_report
    from circle_kernel.report.frame import read_subjects
    from circle_kernel.report.page import write_page
    from circle_kernel.store import Run

    context, values = click.get_current_context(), vars(rest.pop("confinement")) | rest
    flags = {
        key: value
        for key, value in values.items()
        if context.get_parameter_source(key) is not click.core.ParameterSource.DEFAULT
    }
    experiment = run_design(with_flags(read_design(matrix) if matrix else Design(), **flags), out, placement)
    options.print_report(hardening_report(experiment, exact=output_format in options.EXACT), output_format)
    with Run(experiment.folder) as run:
        subjects, page = read_subjects([run]), run.folder / "report.html"
        write_page(with_experiments(build_report([run], subjects), {"": experiment}), subjects, page)
    say(f"Report: {page}")
    say(f"Plot, also as SVG and PDF: {experiment.plot_file}")
    if experiment.curves:
        say(f"Plot of each limit: {experiment.knees_file}")
    say(f"Tables, as LaTeX and CSV: {experiment.folder / 'tables'}")
    say(f"To repeat it, for --matrix: {experiment.folder / DESIGN_FILE}")
    if experiment.profile:
        say(f"Profile, for --profile: {experiment.profile_file}")
    if experiment.failures:
        raise CircleKernelError(experiment.failures[0])
