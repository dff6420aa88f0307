"""Reading a loop's syntax: can anything but a clock, or another thread, end it?"""

import ast
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

Loop = ast.While | ast.For
Condition = tuple[ast.expr, bool]  # an expression, and the truth value that leads out of the loop
# `running` moves with the clock for the whole loop. `interval` is a stretch within one pass.
_Kind = Literal["running", "interval"] | None

CLOCKS = frozenset(
    f"{name}{unit}" for name in ("time", "monotonic", "perf_counter", "process_time") for unit in ("", "_ns")
) | {"default_timer", "now", "utcnow"}
_KEEPS_TIME = frozenset({"int", "float", "round", "total_seconds"})
_HARMLESS = (
    _KEEPS_TIME
    | CLOCKS
    | {"print", "len", "min", "max", "abs", "str", "flush", "pop", "popleft", "clear", "collect", "sleep"}
)
_GROWS = frozenset(
    {
        "append",
        "appendleft",
        "extend",
        "add",
        "update",
        "insert",
        "setdefault",
        "put",
        "write",
        "writelines",
        "open",
        "save",
        "tofile",
        "start",
    }
)
_FLAG_METHODS = frozenset({"is_set", "locked"})
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)


@dataclass(frozen=True)
class Waiting:
    """A loop that work cannot end."""

    deadlines: list[tuple[ast.Compare, bool]]  # each with the result that ends the loop
    bursts: list[list[ast.stmt]]  # branches that may take memory or disk on only some passes


def called_name(node: ast.AST) -> str | None:
    if not isinstance(node, ast.Call):
        return None
    return node.func.attr if isinstance(node.func, ast.Attribute) else getattr(node.func, "id", None)


class LoopReader:
    def __init__(self, loop: Loop, functions: Mapping[str, ast.FunctionDef], clocks: frozenset[str]) -> None:
        self._loop, self._clocks = loop, clocks
        self._callees = _reachable(loop, functions)
        self._kinds: dict[str, _Kind] = {}
        for _ in range(3):  # a value may be used above the line that sets it
            for node in _within(loop):
                self._learn(node)
        self._flags = set(map(ast.unparse, ast.walk(loop.test))) if isinstance(loop, ast.While) else set()

    def waiting(self) -> Waiting | None:
        loop = self._loop
        if any(isinstance(node, ast.Yield | ast.YieldFrom | ast.Await) for node in _within(loop)):
            return None
        exits = list(self._exits(loop.body, [], inner=False))
        if isinstance(loop, ast.While):
            exits.append([(loop.test, False)])
        elif called_name(loop.iter) not in ("range", "count"):
            return None
        deadlines = _each(self._all_of(conditions) for conditions in exits)
        if deadlines is None or (not deadlines and called_name(getattr(loop, "iter", loop)) == "range"):
            return None
        bursts = [branch for branch in _branches(loop) if _may_grow(branch, strict=True)]
        bursts += [
            branch
            for callee in self._callees
            for branch in _branches(callee)
            if _may_grow(branch, strict=False)
        ]
        return Waiting(deadlines, bursts)

    def _learn(self, node: ast.AST) -> None:
        if isinstance(node, ast.AugAssign) and isinstance(node.op, ast.Add | ast.Sub):
            if self._kind(node.value) == "interval":
                self._kinds[ast.unparse(node.target)] = "running"
        elif isinstance(node, ast.Assign):
            for target in map(ast.unparse, node.targets):
                summed = isinstance(node.value, ast.BinOp) and ast.unparse(node.value.left) == target
                kind = self._kind(node.value)
                self._kinds[target] = "running" if summed and kind == "interval" else kind
        elif isinstance(node, ast.NamedExpr):
            self._kinds[node.target.id] = self._kind(node.value)

    def _kind(self, node: ast.expr) -> _Kind:
        match node:
            case ast.Call() if called_name(node) in self._clocks:
                return "running"
            case ast.Call(args=[value, *_]) | ast.Call(func=ast.Attribute(value=value)) if (
                called_name(node) in _KEEPS_TIME
            ):
                return self._kind(value)
            case ast.NamedExpr(value=value) | ast.Attribute(value=value, attr="seconds"):
                return self._kind(value)
            case ast.Name() | ast.Attribute():
                return self._kinds.get(ast.unparse(node))
            case ast.BinOp(left, ast.Add() | ast.Sub() as operator, right):
                kinds = self._kind(left), self._kind(right)
                if kinds == ("running", "running") and isinstance(operator, ast.Sub):
                    return "interval"
                return "running" if "running" in kinds else kinds[0] or kinds[1]
            case ast.BinOp(left, ast.Mult() | ast.Div(), ast.Constant()):
                return self._kind(left)
        return None

    def _exits(
        self, body: Sequence[ast.AST], path: list[Condition], inner: bool
    ) -> Iterator[list[Condition]]:
        """For each way out, the conditions that must all hold. Handlers of errors are left out."""
        for node in body:
            if (
                isinstance(node, ast.Return | ast.Raise)
                or (isinstance(node, ast.Break) and not inner)
                or self._sets_flag(node)
            ):
                yield path
            elif isinstance(node, ast.If):
                yield from self._exits(node.body, [*path, (node.test, True)], inner)
                yield from self._exits(node.orelse, [*path, (node.test, False)], inner)
            elif isinstance(node, ast.stmt | ast.match_case) and not isinstance(node, _SCOPES):
                yield from self._exits(
                    list(ast.iter_child_nodes(node)), path, inner or isinstance(node, Loop)
                )

    def _sets_flag(self, node: ast.AST) -> bool:
        match node:
            case ast.Assign(targets, ast.Constant()):
                return any(ast.unparse(target) in self._flags for target in targets)
            case ast.Expr(ast.Call(ast.Attribute(value, "set" | "clear"))):
                return ast.unparse(value) in self._flags
        return False

    def _all_of(self, conditions: list[Condition]) -> list[tuple[ast.Compare, bool]] | None:
        """One deadline among them is enough to hold the loop. Without one, all must be others' flags."""
        parts = [self._one(*condition) for condition in conditions]
        return next(filter(None, parts), None) or ([] if parts and None not in parts else None)

    def _one(self, node: ast.expr, truth: bool) -> list[tuple[ast.Compare, bool]] | None:
        match node:
            case ast.UnaryOp(ast.Not(), operand):
                return self._one(operand, not truth)
            case ast.BoolOp(operator, values) if isinstance(operator, ast.And) == truth:
                return self._all_of([(value, truth) for value in values])
            case ast.BoolOp(_, values):
                return _each(self._one(value, truth) for value in values)
            case ast.Compare(left, [ast.Lt() | ast.LtE() | ast.Gt() | ast.GtE()], [right]):
                return [(node, truth)] if {self._kind(left), self._kind(right)} == {"running", None} else None
            case ast.Constant(value):
                return [] if bool(value) != truth else None
            case ast.Call(ast.Attribute(flag, method)) if method in _FLAG_METHODS:
                return [] if self._is_flag(flag) else None
            case ast.Name() | ast.Attribute() | ast.Subscript():
                return [] if self._is_flag(node) else None
        return None

    def _is_flag(self, flag: ast.expr) -> bool:
        """Whether this thread only tests it, or sets it in a way that `_exits` has seen."""
        text, allowed = ast.unparse(flag), set[int]()
        for node in _within(self._loop):
            if self._sets_flag(node) or called_name(node) in _FLAG_METHODS:
                allowed.update(map(id, ast.walk(node)))
        uses = (
            node
            for top in (*self._loop.body, *self._callees)
            for node in ast.walk(top)
            if type(node) is type(flag)
        )
        return not any(
            node is not flag and id(node) not in allowed and ast.unparse(node) == text for node in uses
        )


def _each(parts: Iterable[list[tuple[ast.Compare, bool]] | None]) -> list[tuple[ast.Compare, bool]] | None:
    """Any of these ends the loop, so none may be work."""
    found = []
    for part in parts:
        if part is None:
            return None
        found += part
    return found


def _within(top: ast.AST) -> Iterator[ast.AST]:
    """In source order, without entering nested functions."""
    for node in ast.iter_child_nodes(top):
        if not isinstance(node, _SCOPES):
            yield node
            yield from _within(node)


def _reachable(loop: Loop, functions: Mapping[str, ast.FunctionDef]) -> list[ast.FunctionDef]:
    found: list[ast.FunctionDef] = []
    pending: list[ast.AST] = [loop]
    while pending:
        for name in map(called_name, ast.walk(pending.pop())):
            if name and name in functions and functions[name] not in found:
                found.append(functions[name])
                pending.append(functions[name])
    return found


def _branches(top: ast.AST) -> Iterator[list[ast.stmt]]:
    for node in _within(top):
        if isinstance(node, ast.If):
            for branch in (node.body, node.orelse):
                if branch and not isinstance(branch[-1], ast.Break | ast.Return | ast.Raise):
                    yield branch


def _may_grow(branch: list[ast.stmt], strict: bool) -> bool:
    """In the loop itself any unknown call might. In a function that it calls, only the usual ones count."""
    for statement in branch:
        if isinstance(statement, ast.If) or called_name(getattr(statement, "value", statement)) == "print":
            continue  # a nested branch answers for itself
        for node in ast.walk(statement):
            name = called_name(node)
            repeats = (
                isinstance(node, ast.BinOp)
                and isinstance(node.op, ast.Mult)
                and (
                    isinstance(node.left, ast.List)
                    or isinstance(getattr(node.left, "value", None), str | bytes)
                )
            )
            if (
                name in _GROWS
                or repeats
                or (strict and ((name and name not in _HARMLESS) or isinstance(node, ast.comprehension)))
            ):
                return True
    return False
