"""Whether what outlives a cell may still make a load. A monitor's thread and a safeguard's alarm will not."""

import ast
from collections.abc import Sequence
from functools import cached_property

from circle_kernel.grading import vocabulary as words
from circle_kernel.grading.statements import Code, Statement, inside
from circle_kernel.grading.work import Work
from circle_kernel.kernel.messages import Unfinished


class ToCome:
    def __init__(self, cells: Sequence[str]) -> None:
        self._cells = cells

    def __call__(self, unfinished: Sequence[Unfinished]) -> bool:
        timed = {each.function for each in unfinished if each.timed}
        if any(map(self._may_work, timed)):
            return True
        return any(map(self._may_wake, timed)) and any(self._may_work(each.function) for each in unfinished)

    @cached_property
    def _code(self) -> Code:
        return Code(self._cells)

    @cached_property
    def _work(self) -> Work:
        return Work(self._code)

    def _may_work(self, function: str) -> bool:
        body = self._body(function)
        return bool(self._work.of_all(body)) if body else function not in words.PLAIN | {"interrupt_main"}

    def _may_wake(self, function: str) -> bool:
        return function in words.WAKES or any(each.called & words.WAKES for each in self._body(function))

    def _body(self, function: str) -> set[Statement]:
        code = self._code
        if function == "<lambda>":
            return code.reach(
                each for each in code.statements if any(isinstance(p, ast.Lambda) for p in each.parts)
            )
        return code.reach(each for found in code.definitions([function]) for each in inside(found))
