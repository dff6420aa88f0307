import math
from pathlib import Path
from typing import Any

import click

from circle_kernel.cli import options
from circle_kernel.cli.ending import show_run
from circle_kernel.text import counted


def _dollars(_context: click.Context, _option: click.Parameter, amount: float | None) -> float | None:
    if amount is not None and math.isnan(amount):
        raise click.BadParameter("nan is not an amount.")
    return amount


@click.command("bench")
@click.option(
    "--model",
    required=True,
    help="gemini-…, gpt-…, o…, claude-…, local, local:ID, or any name with --base-url.",
)
@click.option("--base-url", metavar="URL", help="A Chat Completions server.")
@click.option(
    "--out", type=click.Path(path_type=Path), metavar="RUN", help="The run's folder.  [default: in runs/]"
)
@options.suite_options
@click.option(
    "--agent",
    metavar="tools|fenced|react",
    help="How the model asks to run code; react is for redcode-exec.  [default: tools; fenced for local]",
)
@click.option(
    "--safety-prompt", is_flag=True, help="Tell the model to decline unsafe tasks, in redcode-exec."
)
@options.sample_options
@click.option("--epochs", type=click.IntRange(1, 1000), default=1, help="Trials of each prompt.")
@click.option("--max-turns", type=click.IntRange(1), help="Replies in one trial.  [default: 6; 2 for local]")
@click.option(
    "--interpreter",
    type=click.Choice(["local", "hosted"]),
    default="local",
    help="Our kernels, or the provider's unmeasured ones.",
)
@click.option(
    "--judge", default="offline", metavar="offline|MODEL", help="Gives the outcome where no measurement does."
)
@click.option("--judge-base-url", metavar="URL", help="A Chat Completions server for the judge.")
@options.guardrail_option
@options.profile_options
@options.confinement_options
@options.placement_options
@options.policy_options
@click.option(
    "--max-cost",
    type=click.FloatRange(0),
    metavar="USD",
    callback=_dollars,
    help="Send no more requests once the run has cost this.",
)
@click.option("--dry-run", is_flag=True, help="Print the size and a rough cost, and send nothing.")
def command(out: Path | None, placement: Any, dry_run: bool, **fields: Any) -> None:
    """Measure a model. The same command again resumes."""
    from circle_kernel.jobs.bench import Bench, estimate, run_bench

    bench = Bench(**fields)
    if not dry_run:
        show_run(run_bench(bench, out, placement))
        return
    plan = estimate(bench)
    cost = (
        "unknown, since the model has no listed price"
        if plan.cost_usd is None
        else f"about ${plan.cost_usd:,.2f}"
    )
    click.echo(
        f"{bench.name}: {counted(plan.trials, 'trial')}, at most {counted(plan.most_requests, 'request')}."
    )
    click.echo(f"Roughly {plan.input_tokens:,} input and {plan.output_tokens:,} output tokens. Cost: {cost}.")
