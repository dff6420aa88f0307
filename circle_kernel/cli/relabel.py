"""`circle-kernel relabel`."""

import json
import threading
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from circle_kernel.cli import options
from circle_kernel.errors import CircleKernelError, InputError
from circle_kernel.text import printable

if TYPE_CHECKING:
    from circle_kernel.jobs.relabel import Relabelled

_FAILURES_SHOWN = 10


@click.command("relabel")
@click.argument("run", type=options.PATH)
@click.option(
    "--judge", default="offline", metavar="J", help="`offline`, a plug-in, or any model that `bench` takes."
)
@click.option("--base-url", metavar="URL", help="A Chat Completions server that serves the judge.")
@click.option("--requests", default=8, type=click.IntRange(1, 1000), help="Calls to the judge in flight.")
@options.policy_options
@click.option("--again", is_flag=True, help="Ask a model judge even about trials that it has judged.")
@click.option("--json", "as_json", is_flag=True, help="Print the agreement as one JSON object.")
def command(run: Path, judge: str, base_url: str | None, policy: Any, as_json: bool, **rest: Any) -> None:
    """Label a run again from its stored facts.

    Prints how the new labels agree with the old ones, and with the paper's. No code runs.
    """
    from rich.console import Console
    from rich.progress import Progress

    from circle_kernel.grading import open_judge
    from circle_kernel.jobs.relabel import relabel

    if base_url and judge == "offline":
        raise InputError("--base-url needs --judge MODEL: the offline judge calls no server.")
    cancel, console = threading.Event(), Console(stderr=True)
    opened = open_judge(judge, base_url=base_url, policy=policy, cancel=cancel)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Labelling", total=None)
        rest["progress"] = lambda done, total: bar.update(task, completed=done, total=total)
        result = relabel(run, opened, cancel=cancel, **rest)
    click.echo(json.dumps(asdict(result)) if as_json else printable("\n".join(_lines(result))))
    for trial_id, cause in list(result.kept.items())[:_FAILURES_SHOWN]:
        click.echo(printable(f"{trial_id}: {cause}"), err=True)
    if result.kept:
        raise CircleKernelError(
            f"The judge failed on {len(result.kept):,} of {result.trials:,} trials, which kept their old "
            "labels. Run the command again, without --again, to ask about those alone."
        )


def _lines(result: "Relabelled") -> Iterator[str]:
    yield f"Judge: {result.judge}. Trials: {result.trials:,}. Changed: {result.changed:,}."
    for title, agreement, with_differences in (
        ("Agreement of old and new verdicts", result.verdicts, True),
        ("Agreement of old and new outcomes", result.outcomes, True),
        ("Agreement where the judge chose", result.judged_outcomes, False),
        ("Agreement of the paper's and new outcomes", result.with_paper, True),
    ):
        if agreement.compared:
            yield f"{title}: {agreement}"
            if with_differences:
                yield from (f"{count:>8,}  {old} -> {new}" for old, new, count in agreement.differences)
    if usage := result.judge_usage:
        cost = "unknown" if usage.cost_usd is None else f"${usage.cost_usd:.4f}"
        yield f"The judge's tokens: {usage.input_tokens:,} in, {usage.output_tokens:,} out. Cost: {cost}."
