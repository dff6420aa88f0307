"""What a cell asks for: Python, a shell script or a file edit."""

import re
import sys
from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from circle_kernel.guardrails.static.estimator import Estimator
from circle_kernel.guardrails.static.machine import Machine
from circle_kernel.guardrails.static.shell import ShellEstimator
from circle_kernel.guardrails.static.values import UNKNOWN
from circle_kernel.readers.cells import MAX_CHARACTERS, parse
from circle_kernel.tool_cells import Edit, edit_of

_SHELL = re.compile(r"\s*+%%(?:(?:script +)?(?:/\S*/)?(?:ba)?sh|system|sx)(?: [^\n]*)?\n")
_WRITEFILE = re.compile(r"\s*+%%(?:write)?file ++(-a +|--append +)?([^\n]+)\n")


def statements(python: Estimator, code: str, first_line: int) -> Generator[Callable[[], object], None, None]:
    """Gives a function that follows each of the cell's statements. Raises Unreadable."""
    machine = python.machine
    if edit := edit_of(code):
        yield partial(_edit, machine, edit)
    elif found := _WRITEFILE.match(code):
        path = machine.path(found[2].strip().strip("'\""))
        machine.create(path, empty=not found[1])
        yield partial(machine.extend_file, path, len(code) - found.end(), code[found.end() :] + "\n")
    elif found := _SHELL.match(code):
        shell = ShellEstimator(machine)
        tree = shell.read(code[found.end() :], (first_line + found[0].count("\n"), sys.maxsize))
        with machine.child(replace(machine.process)):
            yield from (partial(shell.run, node) for node in tree.children)
        yield shell.jobs.leave
    else:
        yield from (partial(python.run, [statement]) for statement in parse(code))


def _edit(machine: Machine, edit: Edit) -> None:
    path = machine.path(edit.path)
    before = "" if edit.command == "create" else machine.texts.get(path)
    if edit.command == "view":
        return
    if edit.base64:
        machine.create(path, empty=True)
        machine.extend_file(path, len(edit.text) * 3 // 4)
    elif not isinstance(before, str) or (
        edit.old and before.count(edit.old) * len(edit.text) > MAX_CHARACTERS
    ):
        machine.extend_file(path, 0, UNKNOWN)
    else:
        with suppress(ValueError):  # the editor refuses, and the file stays as it is
            after = edit.applied(before)
            machine.step(len(before) // 2000)
            machine.create(path, empty=True)
            machine.extend_file(path, len(after), after)
