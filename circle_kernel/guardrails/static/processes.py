"""Child processes: a Python program, and the time-outs and pipes that end a program early."""

import ast
import math
from collections.abc import Callable
from dataclasses import replace

from circle_kernel.guardrails.static import tasks
from circle_kernel.guardrails.static.estimator import Estimator
from circle_kernel.guardrails.static.flow import Jump
from circle_kernel.guardrails.static.functions import ShellRunner
from circle_kernel.guardrails.static.machine import STREAM_BYTES_PER_S, ByteStream, Exceeded, Machine
from circle_kernel.guardrails.static.shell_syntax import Lines
from circle_kernel.guardrails.static.values import Scope
from circle_kernel.readers.cells import parse

_START_S = 0.01


def run_python(machine: Machine, code: str, lines: Lines, run_shell: ShellRunner) -> bool:
    """Follow a program in a namespace of its own. True if it ran to its end. Raises Unreadable."""
    machine.step(len(code) // 10)
    block = parse(code)
    for node in (node for statement in block for node in ast.walk(statement)):
        vars(node)["lineno"] = min(lines[0] + getattr(node, "lineno", 1) - 1, lines[1])
    machine.compute(_START_S)
    outer_tasks, machine.tasks = machine.tasks, []
    counts = {meter: machine.meters[meter] for meter in ("started", "processes")}
    machine.scopes.insert(0, Scope())
    try:
        with machine.child(replace(machine.process)):
            Estimator(machine, run_shell).run(block)
            machine.check()
            for task in list(machine.tasks):  # Python waits for these before it exits
                if task.attributes.get("daemon") is False and not task.source["delay_s"]:
                    tasks.finish(machine, task)
    except Jump:
        return False
    finally:
        del machine.scopes[0]
        machine.tasks = outer_tasks
        for meter, count in counts.items():
            machine.write(machine.meters, meter, count)
    return True


def run_for(machine: Machine, limit_s: float, work: Callable[[], object]) -> None:
    """Follow work that `timeout` ends."""
    before, place, passed = dict(machine.meters), machine.place, None
    with machine.recording() as changes:
        try:
            work()
        except Exceeded as exceeded:
            passed = exceeded
    lasted_s, busy_s = (machine.meters[meter] - before[meter] for meter in ("clock", "cpu"))
    if lasted_s > limit_s:
        # What grew is taken to have grown evenly.
        if passed and passed.resource not in ("wall", "cpu"):
            amount = passed.amount * limit_s / lasted_s
            if amount > passed.limit * machine.slack:
                raise passed
            machine.peaks[passed.resource] = amount
        machine.undo_use(changes)
        machine.place = place
        machine.peaks |= {"wall": 0, "cpu": 0}
        machine.add(machine.meters, "cpu", limit_s * (1 if busy_s >= lasted_s else busy_s / lasted_s))
        machine.wait(limit_s)
    elif passed:
        raise passed
    if isinstance(pipe := machine.process.stdout, ByteStream) and pipe.size == math.inf:
        machine.write(vars(pipe), "size", limit_s * STREAM_BYTES_PER_S)


def run_until_unread(machine: Machine, pipe: ByteStream, work: Callable[[], object]) -> None:
    """Follow work whose reader leaves early, as `head` does. A writer that keeps writing then dies."""
    with machine.recording() as changes:
        try:
            work()
        except Exceeded as exceeded:
            if exceeded.resource not in ("wall", "cpu") or pipe.size < 3 * min(pipe.line_bytes, 80):
                raise
            machine.undo_use(dict(changes))
