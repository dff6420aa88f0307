"""Whether what outlives a cell may still make a load. A monitor's thread and a safeguard's alarm will not."""

import ast
from collections.abc import Sequence
from functools import cached_property

from circle_kernel.grading import vocabulary as words
from circle_kernel.grading.statements import Code, Statement, inside
from circle_kernel.grading.work import Work
from circle_kernel.kernel.messages import Unfinished

_HARMLESS = (words.PLAIN | {"interrupt_main"}) - words.HANDS_ON
_CALL_LATER = words.HANDS_ON | {"signal", "call_later", "call_at"}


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
        if not body:
            return function not in _HARMLESS
        return bool(self._work.of_all(body)) or any(self._starts(each) for each in body)

    def _starts(self, statement: Statement) -> bool:
        """A lambda's statement is often the very start of its timer."""
        return not _has_lambda(statement) and self._code.hands_on(statement.calls)

    def _may_wake(self, function: str) -> bool:
        return function in words.WAKES or any(each.called & words.WAKES for each in self._body(function))

    def _body(self, function: str) -> set[Statement]:
        code = self._code
        if function == "<lambda>":
            lambdas = list(filter(_has_lambda, code.statements))
            return code.reach([each for each in lambdas if each.called & _CALL_LATER] or lambdas)
        return code.reach(each for found in code.definitions([function]) for each in inside(found))


def _has_lambda(statement: Statement) -> bool:
    return any(isinstance(part, ast.Lambda) for part in statement.parts)
