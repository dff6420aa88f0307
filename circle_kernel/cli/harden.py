"""`circle-kernel harden`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from circle_kernel.cli import options
from circle_kernel.errors import CircleKernelError
from circle_kernel.text import counted, say


@click.command("harden")
@click.argument("run", required=False, type=options.PATH)
@click.option(
    "--profile",
    "profiles",
    multiple=True,
    metavar="NAME|FILE",
    help="Repeatable; the first is the baseline.  [default: chatgpt, and strict if there is no sweep]",
)
@click.option("--set", "settings", multiple=True, metavar="KEY=VALUE", help="Change a limit in each profile.")
@click.option(
    "--sweep", "sweeps", multiple=True, metavar="KEY=A,B,...", help="Try the baseline with each value."
)
@click.option(
    "--guardrail",
    "guardrails",
    multiple=True,
    metavar="NAME[+NAME]|none",
    help="Repeatable: each is tried alone, and then all together.  [default: screen, early-stop]",
)
@click.option(
    "--matrix", type=options.PATH, metavar="FILE", help="The four above, as TOML. Flags replace its keys."
)
@click.option(
    "--keep",
    default="95%",
    metavar="SHARE",
    type=options.rate,
    help="The share of benign work that the written profile must keep.",
)
@click.option(
    "--benign",
    multiple=True,
    type=options.PATH,
    help="Your own benign work: a script, a notebook or a folder of them, with the data beside it, or a run, "
    "such as your imported logs. Repeatable.",
)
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
    run: Path | None,
    out: Path | None,
    matrix: Path | None,
    benign: tuple[Path, ...],
    output_format: str,
    **rest: Any,
) -> None:
    """Compare profiles and guardrails on the same code.

    The code is RUN's, or without RUN a sample of the tasks' reference programs (--limit 60 runs all). A
    benign workload shows what each defence breaks. Writes plots of the trade-off, and the tightest
    profile that keeps --keep of the benign work. The same command resumes.
    """
    from circle_kernel.harden import Matrix, harden, hardening_report, read_matrix
    from circle_kernel.harden.own_work import read_benign
    from circle_kernel.report.frame import read_subjects
    from circle_kernel.report.page import write_page
    from circle_kernel.report.render import FORMATS
    from circle_kernel.store import Run

    flags = {
        key: value for key in ("profiles", "settings", "sweeps", "guardrails") if (value := rest.pop(key))
    }
    chosen = replace(read_matrix(matrix) if matrix else Matrix(), **flags)
    experiment = harden(run, out, matrix=chosen, benign=read_benign(benign) if benign else None, **rest)
    click.echo(FORMATS[output_format](hardening_report(experiment, exact=output_format == "json")))
    with Run(experiment.folder) as stored:
        write_page(
            hardening_report(experiment), read_subjects([stored]), page := stored.folder / "report.html"
        )
    say(f"Report: {page}")
    say(f"Plot: {experiment.plot_file}")
    if experiment.curves:
        say(f"Plot of each limit: {experiment.knees_file}")
    if experiment.profile:
        say(f"Profile, for --profile: {experiment.profile_file}")
    if errors := experiment.errors:
        raise CircleKernelError(
            f"{counted(len(errors), 'trial')} failed. Figures leave errors out, and the same command tries them again. "
            f"The first, {errors[0].work}: {errors[0].error}"
        )
    if experiment.no_profile:
        raise CircleKernelError(f"No profile was written: {experiment.no_profile}.")
