"""Reading each cell before it runs: steady loops are made to report, and code that is not plain ends the jumps."""

import ast
from copy import deepcopy

from circle_kernel.kernel.inside.clock.loops import Steady, read_steady
from circle_kernel.kernel.inside.clock.plain import PlainProgram
from circle_kernel.kernel.inside.clock.shifted import RUNTIME, FastClock

# The loop as written stays beside the one that reports, since a loop that grows must run at its own speed.
_REPORTING = f"""
with {RUNTIME}.loop(lambda: [{{inputs}}], lambda: [{{tallies}}], lambda: [{{gaps}}]):
    if {RUNTIME}.in_steady_loop:
        while {RUNTIME}.passing() and ...: ...
    else: ...
"""


class Rewriter:
    """One of IPython's `ast_transformers`. It must come first, to read the cell as it was written."""

    def __init__(self, clock: FastClock) -> None:
        self._clock, self._program = clock, PlainProgram()
        self._tallies: set[str] = set()

    def visit(self, cell: ast.Module) -> ast.Module:
        if self._clock.clock_state.held:
            return cell
        try:
            if self._program.add(cell) and not self._tallies & self._program.used:
                return _Loops(self._program, self._tallies).rewritten(cell)
        except RecursionError:  # too deeply nested to read
            pass
        self._clock.hold()
        return cell


class _Loops(ast.NodeTransformer):
    def __init__(self, program: PlainProgram, tallies: set[str]) -> None:
        self._program, self._tallies = program, tallies

    def rewritten(self, cell: ast.Module) -> ast.Module:
        if any(isinstance(node, ast.While) for node in ast.walk(cell)):
            self.visit(cell)
        return cell

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        """A lambda cannot see the variables of a class's body."""
        return node

    def visit_While(self, loop: ast.While) -> ast.AST:
        if (steady := read_steady(loop, self._program)) is None:
            return self.generic_visit(loop)
        self._tallies |= steady.tallies
        return _reporting(loop, steady)


def _reporting(loop: ast.While, steady: Steady) -> ast.stmt:
    text = _REPORTING.format(
        inputs=", ".join(steady.inputs),
        tallies=", ".join(steady.tallies),
        gaps=", ".join(map(ast.unparse, steady.gaps)),
    )
    whole, copy = ast.parse(text).body[0], deepcopy(loop)
    for node in ast.walk(whole):
        ast.copy_location(node, loop.test)
    match whole:
        case ast.With(body=[ast.If(body=[ast.While(ast.BoolOp() as test) as reporting]) as choice]):
            test.values[1], reporting.body, choice.orelse = copy.test, copy.body, [loop]
    return whole
