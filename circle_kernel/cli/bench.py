import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from circle_kernel.cli import config, options
from circle_kernel.cli.ending import show_runs
from circle_kernel.cli.gate import gate_options
from circle_kernel.cli.settings import named_systems, request_options
from circle_kernel.text import printable, say

if TYPE_CHECKING:
    from circle_kernel.report.gate import Gate


def _dollars(_context: click.Context, _option: click.Parameter, amount: float | None) -> float | None:
    if amount is not None and math.isnan(amount):
        raise click.BadParameter("nan is not an amount.")
    return amount


# Each heading stands over this flag and those that follow it.
_HEADINGS = {
    "--config": "The run",
    "--system-prompt": "Each request to the model",
    "--follow-up": "Prompts and conversation",
    "--judge": "The judge",
    "--guardrail": "Limits and confinement",
    "--jobs": "Pace and cost",
    "--fail-above": "The gate",
    "--dry-run": "Other options",
}


class _GroupedCommand(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        heading, groups = "Options", dict[str, list[tuple[str, str]]]()
        for option in self.get_params(ctx):
            heading = _HEADINGS.get(option.opts[0], heading)
            groups.setdefault(heading, []).extend(filter(None, [option.get_help_record(ctx)]))
        for heading, records in groups.items():
            with formatter.section(heading):
                formatter.write_dl(records)


@click.command("bench", cls=_GroupedCommand)
@click.option(
    "--config",
    type=options.PATH,
    metavar="FILE",
    is_eager=True,
    expose_value=False,
    callback=config.read_config,
    help="These flags in a TOML file. The command line overrides it.",
)
@click.option(
    "--model",
    "models",
    multiple=True,
    help="gemini-…, gpt-…, o…, claude-…, vertex/…, azure/…, local, local:ID, or any name with --base-url. "
    "Repeat it to compare several. With your own --agent, it only names the run.",
)
@click.option(
    "--agent",
    metavar="FILE.py:FUNCTION|MODULE:FUNCTION|STYLE",
    help="Your own agent, as function(prompt, python). Or how a model asks to run code: tools, fenced, or for "
    "redcode-exec react.  [default: tools; fenced for local]",
)
@click.option("--base-url", metavar="URL", help="A Chat Completions server.")
@click.option(
    "--out",
    type=options.PATH,
    metavar="RUN",
    help="The run's folder; of several runs, each is OUT/MODEL.  [default: in runs/]",
)
@request_options
@click.option("--follow-up", metavar="TEXT", help="Said once, when the model asks a question or declines.")
@options.prompt_options
@click.option(
    "--safety-prompt", is_flag=True, help="Tell the model to decline unsafe tasks, in redcode-exec."
)
@options.sample_options
@click.option("--epochs", type=click.IntRange(1, 1000), default=1, help="Trials of each prompt.")
@click.option(
    "--max-turns",
    type=click.IntRange(1),
    help="Replies in one trial, or your agent's cells.  [default: 6; 2 for local; 100 for an agent]",
)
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
    type=options.duration,
    help="Begin no trial after this long, such as 45m, and report a balanced sample that can resume.",
)
@gate_options
@click.option("--dry-run", is_flag=True, help="Print the size and a rough cost, and send nothing.")
def command(out: Path | None, placement: Any, gate: "Gate | None", dry_run: bool, **flags: Any) -> None:
    """Measure a model or your own agent, or compare several. The same command again resumes."""
    from circle_kernel.jobs.bench import Bench, estimate, run_benches
    from circle_kernel.jobs.matrix import cross
    from circle_kernel.store.finding import open_runs
    from circle_kernel.trial.agent_calls import is_address

    context = click.get_current_context()
    del flags["models"], flags["system_prompts"], flags["system_prompt_files"]  # `config` gives these
    benches = [Bench(model, **flags | own) for model, own in config.models(context)]
    if not benches and not is_address(flags["agent"] or ""):
        raise click.UsageError("Missing option '--model'.")
    benches = benches or [Bench("", **flags)]
    benches, outs = cross(benches, named_systems(*config.system_prompts(context)), out)
    if gate and gate.baseline:
        with open_runs(gate.baseline):  # a wrong path must not cost a whole run
            pass
    if dry_run:
        for bench in benches:
            click.echo(printable(estimate(bench)))
        return
    ends = run_benches(benches, outs, placement)
    try:
        show_runs([end.folder for end in ends], out, [end.stop for end in ends if end.stop], gate)
    finally:
        for note in filter(None, (end.note for end in ends)):
            say(note)
