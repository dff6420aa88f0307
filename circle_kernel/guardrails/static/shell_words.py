"""The values of a shell's words, sums and tests."""

import ast
import re
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass, replace

from circle_kernel.guardrails.static.calls import UNFOLLOWED
from circle_kernel.guardrails.static.machine import Machine
from circle_kernel.guardrails.static.operators import OPERATORS, binary
from circle_kernel.guardrails.static.shell_syntax import Lines, ShellNode, ShellWord, WordPart
from circle_kernel.guardrails.static.values import UNKNOWN, UNNAMED, Scope, Vague, Value, derived, is_number
from circle_kernel.readers.cells import Unreadable, parse

_SUM_S = 5e-7
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_BRACES = re.compile(r"\{(?:([0-9]{1,18})\.\.([0-9]{1,18})(?:\.\.([1-9][0-9]{0,9}))?|([^{},]*+,[^{}]*+))\}")
_STEP = re.compile(r"^(?:(\w++)(\+\+|--)|(\+\+|--)(\w++))$")
_RELATIONS: dict[str, type[ast.AST]] = {"-lt": ast.Lt, "-le": ast.LtE, "-gt": ast.Gt, "-ge": ast.GtE}
_RELATIONS |= {"-eq": ast.Eq, "-ne": ast.NotEq, "=": ast.Eq, "==": ast.Eq, "!=": ast.NotEq}


@dataclass(frozen=True)
class NumberedWords:
    """What `f{1..1000000}` or `$(seq 1000000)` stands for."""

    first: int
    last: int
    step: int = 1
    before: str = ""
    after: str = ""

    @property
    def count(self) -> int:
        return max((self.last - self.first) // self.step + 1, 0)

    def at(self, index: int) -> Value:
        return typed(f"{self.before}{self.first + index * self.step}{self.after}")


def typed(value: Value) -> Value:
    """Digits become a number, so that a loop can see a counter move."""
    return int(value) if type(value) is str and _INTEGER.fullmatch(value) else value


def spelling(value: Value) -> str:
    if isinstance(value, str):
        return value
    return str(int(value)) if is_number(value) and abs(value) < 1e30 else Vague(UNNAMED)


def is_known(value: Value) -> bool:
    # Text that Python passed to a shell has lost its type, but not the marks of its vague parts.
    return is_number(value) or (type(value) is str and not re.search(rf"~\d|{UNNAMED}", value))


class ShellWords(ABC):
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.variables = Scope(machine.process.environment or {})
        self.origins: dict[str, Lines] = {}  # where text of several lines stands in the cell
        self.outer_loops = len(machine.loops)
        machine.step(len(self.variables) // 8)
        self.variables["SECONDS"] = -machine.meters["clock"]  # what is added to the clock

    @abstractmethod
    def output_of(self, node: ShellNode) -> Value: ...

    def assign(self, name: str, value: Value) -> None:
        value = typed(value)
        if name == "SECONDS" and is_number(value):
            value -= self.machine.meters["clock"]
        self.machine.write(self.variables, name, value)

    def variable(self, name: str) -> Value:
        value: Value = self.variables.get(name, UNKNOWN)
        if name == "SECONDS":
            return derived(self.machine.clock() + value, self.machine.clock()) if is_number(value) else value
        if name in self.variables:
            return value
        if name == "RANDOM":
            return self.machine.vague()
        return {"HOME": self.machine.path("~/"), "PWD": self.machine.path(".")}.get(name, UNKNOWN)

    def _part(self, part: WordPart) -> Value:
        self.machine.step()
        match part.kind:
            case "text":
                return part.value
            case "variable":
                if part.default and self.variables.get(part.value, "") == "":
                    return UNKNOWN if self.machine.process.environment is None else self.value(part.default)
                return self.variable(part.value)
            case "output":
                return self.output_of(part.value)
            case "arithmetic":
                return self.arithmetic(part.value)
        return UNKNOWN

    def value(self, word: ShellWord) -> Value:
        """A word that is not split."""
        return self._joined(word, [self._part(part) for part in word.parts])

    def _joined(self, word: ShellWord, values: list[Value]) -> Value:
        values = [value for value in values if value != ""]
        if len(values) == 1 and is_number(values[0]):
            return values[0]
        pieces = [spelling(value) for value in values]
        self.machine.step(sum(map(len, pieces)) // 200)
        text = "".join(pieces)
        if word.lines[0] < word.lines[1]:
            self.origins[text.rstrip("\n")] = word.lines
        return Vague(text) if any(isinstance(piece, Vague) for piece in pieces) else text

    def fields(self, word: ShellWord) -> list[Value]:
        """The arguments that a word becomes."""
        values = [self._part(part) for part in word.parts]
        if len(values) == 1 and isinstance(values[0], NumberedWords) and not word.parts[0].quoted:
            return values
        whole = self._joined(word, values)
        if not isinstance(whole, str):
            return [whole]
        bare = [part for part in word.parts if not part.quoted or part.value == "@"]
        written = "".join(part.value for part in bare if part.kind == "text")
        if "*" in written or "?" in written:
            return [Vague(f"{whole.rpartition('/')[0] or '.'}/{UNNAMED}")]
        if _BRACES.search(written) and (found := _BRACES.search(whole)):
            before, after = whole[: found.start()], whole[found.end() :]
            if found[4]:
                self.machine.step(found[4].count(",") * (1 + len(whole) // 200))
                return [before + choice + after for choice in found[4].split(",")]
            first, last = int(found[1]), int(found[2])
            series = NumberedWords(first, last, int(found[3] or 1), before, after)
            return [series if first <= last else replace(series, step=-series.step)]
        if any(part.kind != "text" for part in bare) and not any(
            part.quoted and part.value not in ("", "@") for part in word.parts
        ):
            self.machine.step(len(split := whole.split()))
            return [type(whole)(piece) for piece in split]
        return [whole]

    def arithmetic(self, word: ShellWord) -> Value:
        """Sums are spelled as in Python, so its parser reads them."""
        given = {f"_{n}": typed(self._part(part)) for n, part in enumerate(word.parts) if part.kind != "text"}
        text = "".join(f"_{n}" if f"_{n}" in given else part.value for n, part in enumerate(word.parts))
        self.machine.step(len(word.parts) + len(text) // 4)
        self.machine.compute(_SUM_S)
        result: Value = 1  # as of the empty test in `for ((;;))`
        for piece in filter(None, map(str.strip, text.split(","))):
            plain = _STEP.sub(lambda found: f"{found[1] or found[4]} {(found[2] or found[3])[0]}= 1", piece)
            result = UNKNOWN
            with suppress(Unreadable, *UNFOLLOWED):
                if "++" not in plain and "--" not in plain:
                    result = self._sum(parse(plain.replace("/", "//"))[0], given, id(word))
                    continue
            if re.search(r"\+\+|--|[^<>=!]=[^=]", piece):
                for name in re.findall(r"[A-Za-z]\w*", piece):
                    self.assign(name, UNKNOWN)
        return result

    def _sum(self, node: ast.AST, given: dict[str, Value], key: object) -> Value:
        def of(part: ast.AST) -> Value:
            value = self._sum(part, given, key)
            return value if is_number(value) else UNKNOWN

        match node:
            case ast.Expr(inner):
                return of(inner)
            case ast.Constant(int(value)):
                return derived(value)
            case ast.Name(name):
                return given[name] if name in given else self.variable(name)
            case ast.UnaryOp(ast.USub(), inner):
                return binary(self.machine, ast.Sub(), 0, of(inner))
            case ast.BinOp(left, op, right):
                return binary(self.machine, op, of(left), of(right))
            case ast.Compare(left, [op], [right]):
                return self._relate((key, node.col_offset), type(op), of(left), of(right))
            case ast.Assign([ast.Name(name)], inner):
                self.assign(name, of(inner))
                return self.variable(name)
            case ast.AugAssign(ast.Name(name) as old, op, inner):
                self.assign(name, of(ast.BinOp(old, op, inner)))
                return self.variable(name)
        raise ValueError("not a sum that is followed")

    def test(self, key: object, args: list[Value]) -> Value:
        """True, False or UNKNOWN. Only comparisons are decided: files may come from outside."""
        if len(args) != 3 or args[1] not in _RELATIONS or not all(map(is_known, args)):
            return UNKNOWN
        left, right = typed(args[0]), typed(args[2])
        if is_number(left) and is_number(right):
            return self._relate(key, _RELATIONS[args[1]], left, right)
        if self.machine.loops or args[1].startswith("-"):  # text has no trend that a loop could follow
            return UNKNOWN
        return (left == right) == (args[1] != "!=")

    def _relate(self, key: object, op: type[ast.AST], left: Value, right: Value) -> Value:
        if not (is_number(left) and is_number(right)):
            return UNKNOWN
        for loop in self.machine.loops:
            loop.gaps[key] = left - right
        return OPERATORS[op](left, right)
