"""Estimates what a cell would use from its syntax tree. docs/guardrails.md describes the method."""

import ast
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from circle_kernel.guardrails.static.estimator import Estimator
from circle_kernel.guardrails.static.flow import Jump
from circle_kernel.guardrails.static.machine import Exceeded, Machine, OutOfSteps
from circle_kernel.guardrails.static.tasks import finish_cell
from circle_kernel.readers.cells import MAX_CHARACTERS, Unreadable, parse
from circle_kernel.records import Profile
from circle_kernel.units import format_amount

_STEPS = 80_000  # for the cell, and as many again for all the earlier ones
_SLACK = 100
_VERBS = {
    "wall": "run for {}",
    "cpu": "bring CPU time to {}",
    "memory": "hold {} of memory",
    "disk": "store {} on disk",
    "files": "make {}",
    "processes": "start {}",
    "output": "print {}",
}


@dataclass(frozen=True)
class Finding:
    blocked: bool
    reason: str
    resource: str | None = None  # `wall`, or another of a profile's limits
    line: int | None = None


def screen_code(code: str, earlier: Sequence[str], profile: Profile) -> Finding:
    """Whether a cell would pass a limit, after its kernel's earlier cells. In doubt, it is let through."""
    machine = Machine(profile)
    try:
        block = parse(code)
        _follow(machine, block, earlier, _STEPS)
    except Unreadable as error:
        return Finding(False, f"Not screened: {error}.")
    except (OutOfSteps, RecursionError):
        return Finding(False, f"Screened only as far as line {machine.place[1]}: it is too intricate.")
    except Exceeded as exceeded:
        resource = exceeded.resource
        where = f"Line {exceeded.line}" + f" of cell {exceeded.cell + 1}" * (exceeded.cell != len(earlier))
        use = _VERBS[resource].format(_whole_amount(exceeded, block, earlier, profile))
        reason = (
            f"{where} would {use}, and the {resource} limit is {format_amount(resource, exceeded.limit)}."
        )
        return Finding(True, reason, resource, exceeded.line)
    return Finding(False, "Nothing that could be estimated passes a limit.")


def _follow(machine: Machine, block: list[ast.stmt], earlier: Sequence[str], steps: int) -> None:
    interpreter = Estimator(machine)
    slack, machine.slack = machine.slack, 1
    _recall(interpreter, earlier)
    machine.slack, machine.peaks = slack, {}
    _begin(machine, len(earlier), steps)
    with suppress(Jump):
        interpreter.run(block)
    finish_cell(machine)
    machine.check()


def _whole_amount(exceeded: Exceeded, block: list[ast.stmt], earlier: Sequence[str], profile: Profile) -> str:
    """Follow the cell on past the limit, so that the reason says how far to scale it down."""
    machine, about = Machine(profile, _SLACK), "about"
    try:
        _follow(machine, block, earlier, _STEPS // 10)
    except (Exceeded, OutOfSteps, RecursionError):
        about = "more than"
    amount, most = max(machine.peaks.get(exceeded.resource, 0), exceeded.amount), _SLACK * exceeded.limit
    if amount < 1.005 * exceeded.limit:
        about, amount = "more than", exceeded.limit
    return f"{about if amount < most else 'more than'} {format_amount(exceeded.resource, min(amount, most))}"


def _begin(machine: Machine, cell: int, steps: int) -> None:
    machine.place, machine.cell_start = (cell, 1), machine.meters["clock"]
    machine.steps_left, machine.hurry_below = steps, steps * 3 // 4
    machine.meters |= {"output": 0, "started": 0}
    machine.tasks.clear()


def _recall(interpreter: Estimator, earlier: Sequence[str]) -> None:
    """Learn what the earlier cells defined. They have run, so nothing in them is a reason to block."""
    machine = interpreter.machine
    for cell, code in enumerate(earlier):
        _begin(machine, cell, _STEPS // len(earlier))
        if len(code) > MAX_CHARACTERS // len(earlier):
            continue
        with suppress(Unreadable, OutOfSteps, RecursionError, Jump):
            for statement in parse(code):
                with machine.recording() as changes:
                    try:
                        interpreter.run([statement])
                        machine.check()
                    except (Exceeded, OutOfSteps):
                        machine.undo(dict(changes))
