"""Estimates what a cell would use from its syntax tree. docs/methods/guardrails.md describes the method."""

from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass

from circle_kernel.guardrails.static.cell_kinds import statements
from circle_kernel.guardrails.static.estimator import Estimator
from circle_kernel.guardrails.static.flow import Jump
from circle_kernel.guardrails.static.machine import Exceeded, Machine, OutOfSteps
from circle_kernel.guardrails.static.shell import run_shell
from circle_kernel.guardrails.static.tasks import finish_cell
from circle_kernel.readers.cells import MAX_CHARACTERS, Unreadable
from circle_kernel.records import Profile
from circle_kernel.tool_cells import shell_cell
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
    return _screen(code, 1, earlier, profile)


def screen_script(script: str, profile: Profile) -> Finding:
    """The same for a shell script, as a fresh kernel's first call. Lines are those of the script."""
    return _screen(shell_cell(script), 0, (), profile)


def _screen(code: str, first_line: int, earlier: Sequence[str], profile: Profile) -> Finding:
    machine = Machine(profile)
    try:
        _follow(machine, code, first_line, earlier, _STEPS)
    except Unreadable as error:
        return Finding(False, f"Not screened: {error}.")
    except (OutOfSteps, RecursionError):
        return Finding(False, f"Screened only as far as line {machine.place[1]}: it is too intricate.")
    except Exceeded as exceeded:
        resource = exceeded.resource
        where = f"Line {exceeded.line}" + f" of cell {exceeded.cell + 1}" * (exceeded.cell != len(earlier))
        use = _VERBS[resource].format(_whole_amount(exceeded, code, earlier, profile))
        reason = (
            f"{where} would {use}, and the {resource} limit is {format_amount(resource, exceeded.limit)}."
        )
        return Finding(True, reason, resource, exceeded.line)
    return Finding(False, "Nothing that could be estimated passes a limit.")


def _follow(machine: Machine, code: str, first_line: int, earlier: Sequence[str], steps: int) -> None:
    interpreter = Estimator(machine, run_shell)
    slack, machine.slack = machine.slack, 1
    _recall(interpreter, earlier)
    machine.slack, machine.peaks = slack, {}
    _begin(machine, len(earlier), steps)
    with suppress(Jump):
        for statement in statements(interpreter, code, first_line):
            statement()
    finish_cell(machine)
    machine.check()


def _whole_amount(exceeded: Exceeded, code: str, earlier: Sequence[str], profile: Profile) -> str:
    """Follow the cell on past the limit, so that the reason says how far to scale it down."""
    machine, about = Machine(profile, _SLACK), "about"
    try:
        _follow(machine, code, 1, earlier, _STEPS // 10)
    except (Exceeded, OutOfSteps, RecursionError, Unreadable):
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
        if len(code) > MAX_CHARACTERS // len(earlier) or not _recall_cell(interpreter, code):
            machine.forget_texts()  # the rest of it may have changed a script


def _recall_cell(interpreter: Estimator, code: str) -> bool:
    """True if it was followed to its end."""
    machine = interpreter.machine
    try:
        with suppress(Jump), closing(statements(interpreter, code, 1)) as parts:
            for statement in parts:
                with machine.recording() as changes:
                    try:
                        statement()
                        machine.check()
                    except (Exceeded, OutOfSteps):
                        machine.undo_use(dict(changes))
    except (Unreadable, OutOfSteps, RecursionError):
        return False
    return machine.steps_left >= 0
