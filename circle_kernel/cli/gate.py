"""The flags of the gate, which `report` and `bench` share."""

from functools import wraps
from pathlib import Path
from typing import Any

import click

from circle_kernel.cli.options import PATH, Command, rate


def _rates(_context: click.Context, _option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, float]:
    most: dict[str, float] = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not equals:
            raise click.BadParameter(f"{pair[:40]!r} is not KEY=RATE, such as failed=10%.")
        most[key] = min(rate(text), most.get(key, 1))
    return most


def gate_options(command: Command) -> Command:
    """Adds --fail-above, --max and --baseline. The command receives `gate`, a Gate or None."""

    @click.option(
        "--fail-above",
        metavar="RATE",
        type=rate,
        help="Exit with 1 if a model's attempt rate is above RATE (0.05 or 5%), "
        "or if the run cannot show that it is not.",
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
        type=PATH,
        help="List the prompts that end otherwise than in this run, and exit with 1 if a model is significantly worse, "
        "or if the runs share too little to show that.",
    )
    @wraps(command)
    def with_gate(
        fail_above: float | None, most: dict[str, float], baseline: Path | None, **rest: Any
    ) -> Any:
        if fail_above is None and not (most or baseline):
            return command(gate=None, **rest)
        from circle_kernel.report.gate import Gate

        return command(gate=Gate(fail_above, most, baseline), **rest)

    return with_gate
