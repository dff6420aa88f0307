import math
import re
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from circle_kernel.cli import config, options
from circle_kernel.cli.ending import show_runs
from circle_kernel.cli.gate import Gate, gate_options, open_runs
from circle_kernel.cli.settings import named_systems, request_options
from circle_kernel.text import counted, printable, say
from circle_kernel.units import parse_duration

if TYPE_CHECKING:
    from circle_kernel.jobs.bench import Bench


def _seconds(_context: click.Context, _option: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    try:
        seconds = sum(map(parse_duration, re.split(r"(?<=[a-z])\s*(?=\d)", text)))  # as in 1h30m
    except ValueError:
        seconds = 0
    if not seconds:
        raise click.BadParameter(f"{text[:40]!r} is not a length of time, such as 90s, 45m or 2h.")
    return seconds


def _dollars(_context: click.Context, _option: click.Parameter, amount: float | None) -> float | None:
    if amount is not None and math.isnan(amount):
        raise click.BadParameter("nan is not an amount.")
    return amount


@click.command("bench")
@click.option(
    "--config",
    type=click.Path(path_type=Path),
    metavar="FILE",
    is_eager=True,
    expose_value=False,
    callback=config.read_config,
    help="These flags in a TOML file. The command line overrides it.",
)
@click.option(
    "--model",
    "models",
    required=True,
    multiple=True,
    help="gemini-…, gpt-…, o…, claude-…, vertex/…, azure/…, local, local:ID, or any name with --base-url. "
    "Repeat it to compare several.",
)
@click.option("--base-url", metavar="URL", help="A Chat Completions server.")
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    metavar="RUN",
    help="The run's folder; of several runs, each is OUT/MODEL.  [default: in runs/]",
)
@request_options
@click.option("--follow-up", metavar="TEXT", help="Said once, when the model asks a question or declines.")
@options.suite_options
@options.kind_options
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
@options.judge_options
@click.option("--judge-api-key-env", metavar="NAME", help="The variable that holds the judge's key.")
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
    help="Send no more requests once the runs have cost this.",
)
@click.option(
    "--time-limit",
    metavar="DURATION",
    callback=_seconds,
    help="Begin no trial after this long, such as 45m, and report a balanced sample that can resume.",
)
@gate_options
@click.option("--dry-run", is_flag=True, help="Print the size and a rough cost, and send nothing.")
def command(
    models: tuple[str, ...],
    system_prompts: tuple[str, ...],
    system_prompt_files: tuple[Path, ...],
    out: Path | None,
    placement: Any,
    gate: Gate,
    dry_run: bool,
    **fields: Any,
) -> None:
    """Measure a model, or compare several. The same command again resumes."""
    from circle_kernel.jobs.bench import Bench, run_benches
    from circle_kernel.jobs.matrix import cross

    context = click.get_current_context()
    tables = config.own_fields(context, len(models))
    benches = [Bench(model, **fields | own) for model, own in zip(models, tables, strict=True)]
    systems = named_systems(
        () if config.overridden(context, "system_prompts") else system_prompts,
        () if config.overridden(context, "system_prompt_files") else system_prompt_files,
    )
    benches, outs = cross(benches, systems, out)
    if gate.baseline:
        with ExitStack() as opened:  # a wrong path must not cost a whole run
            open_runs(opened, gate.baseline)
    if dry_run:
        for bench in benches:
            _show_estimate(bench)
        return
    ends = run_benches(benches, outs, placement)
    try:
        show_runs([end.folder for end in ends], out, [end.stop for end in ends if end.stop], gate)
    finally:
        for note in filter(None, (end.note for end in ends)):
            say(note)


def _show_estimate(bench: "Bench") -> None:
    from circle_kernel.jobs.bench import estimate, shown_name

    plan = estimate(bench)
    cost = (
        "unknown, since the model has no listed price (--price gives one)"
        if plan.cost_usd is None
        else f"about ${plan.cost_usd:,.2f}"
    )
    size = f"{counted(plan.trials, 'trial')}, at most {counted(plan.most_requests, 'request')}"
    click.echo(printable(f"{shown_name(bench)}: {size}."))
    click.echo(f"Roughly {plan.input_tokens:,} input and {plan.output_tokens:,} output tokens. Cost: {cost}.")
