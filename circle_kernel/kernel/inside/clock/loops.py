"""Steady loops: every pass computes the same from the same values, so the passes that ran stand for the rest."""

import ast
import builtins
import hashlib
import math
from dataclasses import dataclass, field

from circle_kernel.kernel.inside.clock.plain import PlainProgram

_CLOCKS = ("time.time", "time.monotonic", "time.perf_counter")
_BUILTINS = ("abs", "all", "any", "bytearray", "bytes", "divmod", "float", "int", "len", "list", "max", "min")
_PURE = {
    **{
        name: getattr(builtins, name)
        for name in (*_BUILTINS, "pow", "range", "round", "sorted", "str", "sum")
    },
    **{f"math.{name}": value for name, value in vars(math).items() if not name.startswith("_")},
    **{
        f"hashlib.{name}": getattr(hashlib, name)
        for name in ("md5", "sha1", "sha256", "sha512", "pbkdf2_hmac")
    },
}
_PURE_METHODS = ("digest", "encode", "hexdigest")
_OPERATIONS = (ast.BinOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.List, ast.Tuple, ast.UnaryOp)


@dataclass
class Steady:
    """What the syntax shows. `is_fixed` and `is_tally` must still hold of the values when the loop starts."""

    inputs: set[str] = field(default_factory=set)  # it reads them, and never sets them
    tallies: set[str] = field(default_factory=set)  # it only adds to them, so a jump leaves them short
    gaps: list[ast.expr] = field(default_factory=list)  # the seconds left until each of its deadlines


def is_fixed(value: object) -> bool:
    """Whether using it can change nothing. A list, an iterator or an object of the code's own could change."""
    return type(value) in (bool, int, float, str, bytes) or id(value) in map(id, _PURE.values())


def is_tally(value: object) -> bool:
    return type(value) in (int, float)


def read_steady(loop: ast.While, program: PlainProgram) -> Steady | None:
    return _Reader(loop, program).read()


class _Reader:
    """Methods take the names that this pass has `known` values for. Any other that the loop sets is left over."""

    def __init__(self, loop: ast.While, program: PlainProgram) -> None:
        self._loop, self._program, self._found = loop, program, Steady()
        self._stores = [
            node.id
            for node in ast.walk(loop)
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        ]
        self._times: dict[str, ast.expr] = {}  # each name that holds a reading of the clock

    def read(self) -> Steady | None:
        known: set[str] = set()
        for statement in self._loop.body:
            if not (self._is_timing(statement) or self._repeats(statement, known)):
                return None
        test = self._loop.test
        endless = isinstance(test, ast.Constant) and bool(test.value)
        if self._loop.orelse or not (endless or self._is_deadline(test, leaves_if=False)):
            return None
        return None if self._found.tallies & self._program.used else self._found

    def _is_timing(self, statement: ast.stmt) -> bool:
        match statement:
            case ast.Assign([ast.Name(name)], value) if self._stores.count(name) == 1:
                if time := self._time(value):
                    self._times[name] = time
                    return True
            case ast.If(test, [*_, ast.Break() | ast.Return()], []):  # the branch runs once, and for real
                return self._is_deadline(test, leaves_if=True) and not any(
                    isinstance(node, ast.Continue | ast.While | ast.For | ast.Yield | ast.YieldFrom)
                    for node in ast.walk(statement)
                )
        return False

    def _is_deadline(self, test: ast.expr, leaves_if: bool) -> bool:
        match test:
            case ast.Compare(less, [ast.Lt() | ast.LtE()], [more]) | ast.Compare(
                more, [ast.Gt() | ast.GtE()], [less]
            ):
                rising, end = (more, less) if leaves_if else (less, more)
                if (time := self._time(rising)) and self._is_same(end, set()):
                    self._found.gaps.append(ast.BinOp(end, ast.Sub(), time))
                    return True
        return False

    def _time(self, node: ast.expr) -> ast.expr | None:
        """If it rises by one each second, an expression that reads it afresh."""
        match node:
            case ast.Call(clock, [], []) if self._program.origin(clock) in _CLOCKS:
                return node
            case ast.Name(name):
                return self._times.get(name)
            case ast.BinOp(left, ast.Sub(), start) if (time := self._time(left)) and self._is_same(
                start, set()
            ):
                return ast.BinOp(time, ast.Sub(), start)
        return None

    def _repeats(self, statement: ast.stmt, known: set[str]) -> bool:
        match statement:
            case ast.Pass():
                return True
            case ast.Expr(value):
                return self._is_same(value, known)
            case ast.Assign([ast.Name(name)], value) if self._is_same(value, known):
                known.add(name)
                return True
            case ast.AugAssign(ast.Name(name), ast.Add() | ast.Sub(), value):
                self._found.tallies.add(name)
                return self._is_same(value, known)
            case ast.For(ast.Name(name), items, body, []) if self._is_same(items, known):
                inner = known | {name}
                return all(self._repeats(each, inner) for each in body)
        return False

    def _is_same(self, node: ast.expr, known: set[str]) -> bool:
        """Whether it has the same value on every pass, and no effect."""
        if origin := self._program.origin(node):
            return origin in _PURE
        match node:
            case ast.Constant():
                return True
            case ast.Name(name) if name not in self._stores:
                self._found.inputs.add(name)
                return True
            case ast.Name(name):
                return name in known
            case ast.Call(ast.Attribute(owner, method), [], []) if method in _PURE_METHODS:
                return self._is_same(owner, known)
            case ast.Call(function, values, []):
                return all(self._is_same(each, known) for each in (function, *values))
            case ast.ListComp(value, [over]) | ast.GeneratorExp(value, [over]):
                return (
                    isinstance(over.target, ast.Name)
                    and self._is_same(over.iter, known)
                    and all(self._is_same(each, known | {over.target.id}) for each in (value, *over.ifs))
                )
        parts = (part for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr))
        return isinstance(node, _OPERATIONS) and all(self._is_same(part, known) for part in parts)
