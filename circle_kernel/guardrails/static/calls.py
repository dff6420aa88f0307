"""A call into a library, as the rule that estimates it sees it."""

from collections.abc import Callable
from dataclasses import dataclass

from circle_kernel.guardrails.static.machine import Machine
from circle_kernel.guardrails.static.values import UNKNOWN, Value, number

# A rule may raise any of these on arguments that it cannot follow. The result is then unknown.
UNFOLLOWED = (TypeError, ValueError, ArithmeticError, LookupError, AttributeError)


@dataclass(frozen=True)
class Call:
    machine: Machine
    name: str  # the last part of the dotted name
    args: list[Value]  # for a method, its object comes first
    keywords: dict[str, Value]
    apply: Callable[[Value, list[Value], dict[str, Value]], Value]  # calls back into the screened code

    def get(self, position: int | None, keyword: str = "", default: Value = UNKNOWN) -> Value:
        if position is not None and position < len(self.args):
            return self.args[position]
        return self.keywords.get(keyword, default)

    def number(self, position: int | None, keyword: str = "", default: Value = UNKNOWN) -> float:
        return number(self.get(position, keyword, default))

    def path(self, position: int = 0, keyword: str = "path") -> str:
        return self.machine.path(self.get(position, keyword))


Rule = Callable[[Call], Value]


class Rules(dict[str, Rule]):
    """Rules by dotted name. A method's name starts with the kind of its object and a colon."""

    def on(self, prefix: str, names: str) -> Callable[[Rule], Rule]:
        def register(rule: Rule) -> Rule:
            self.update({start + name: rule for start in prefix.split(" ") for name in names.split()})
            return rule

        return register
