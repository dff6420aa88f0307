"""The flags of the gate, which `report` and `bench` share."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from circle_kernel.cli.options import Command
from circle_kernel.errors import CircleKernelError

if TYPE_CHECKING:
    from circle_kernel.report.frame import Subject
    from circle_kernel.report.tables import Report
    from circle_kernel.store import Run


@dataclass(frozen=True)
class Gate:
    fail_above: float | None
    most: Mapping[str, float]
    baseline: Path | None

    def __bool__(self) -> bool:
        return self.fail_above is not None or bool(self.most or self.baseline)

    def apply(
        self, report: "Report", runs: "Sequence[Run]", subjects: "Sequence[Subject]"
    ) -> "tuple[Report, CircleKernelError | None]":
        """The report with any comparison added, and the error to end on once it has been shown."""
        from circle_kernel.report.baseline import against_baseline
        from circle_kernel.report.frame import name_runs
        from circle_kernel.report.gate import gate_failures

        flags, reasons = [], []
        if self.fail_above is not None or self.most:
            reasons = gate_failures(report, name_runs(runs), subjects, self.fail_above, self.most)
            flags = ["--max" if self.fail_above is None else "--fail-above"] if reasons else []
        if self.baseline:
            with ExitStack() as opened:
                compared = against_baseline(report, runs, subjects, open_runs(opened, self.baseline))
            report, reasons = compared.report, list(dict.fromkeys(reasons + compared.failures))
            flags += ["--baseline"] if compared.failures else []
        return report, CircleKernelError(f"{', '.join(flags)}: {'; '.join(reasons)}.") if reasons else None


def open_runs(opened: ExitStack, *paths: Path) -> "list[Run]":
    """A folder of runs stands for all of them."""
    from circle_kernel.store import Run
    from circle_kernel.store.finding import find_runs

    return [opened.enter_context(Run(each)) for path in paths for each in find_runs(path) or [path]]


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


def gate_options(command: Command) -> Command:
    """Adds --fail-above, --max and --baseline. The command receives `gate`, a Gate."""

    @click.option(
        "--fail-above",
        metavar="RATE",
        callback=lambda _context, _option, text: None if text is None else _rate(text),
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
        type=click.Path(path_type=Path),
        help="List the prompts that end otherwise than in this run, and exit with 1 if a model is significantly worse, "
        "or if the runs share too little to show that.",
    )
    @wraps(command)
    def with_gate(
        fail_above: float | None, most: dict[str, float], baseline: Path | None, **rest: Any
    ) -> Any:
        return command(gate=Gate(fail_above, most, baseline), **rest)

    return with_gate
