"""The values of expressions."""

import ast
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from circle_kernel.guardrails.static import arrays, operators, tasks
from circle_kernel.guardrails.static.calls import UNFOLLOWED
from circle_kernel.guardrails.static.flow import either, repeat
from circle_kernel.guardrails.static.machine import Machine
from circle_kernel.guardrails.static.values import (
    MAX_ITEMS,
    MAX_TEXT,
    MISSING,
    UNKNOWN,
    Bound,
    Chance,
    DefinedFunction,
    Reading,
    Rough,
    Scope,
    Symbol,
    Thing,
    Vague,
    Value,
    derived,
    element,
    is_kind,
    is_number,
    length_of,
    lesser,
    text,
)

_NODE_S = 8e-9
_CONSTANTS = {"math.inf": math.inf, "numpy.inf": math.inf, "math.pi": math.pi, "numpy.pi": math.pi}
_CONSTANTS |= {"sys.maxsize": 2**63 - 1, "mmap.PAGESIZE": 4096}
_SIZE_NAME = re.compile("rss|mem|size|bytes|used|usage|disk", re.IGNORECASE)
_LAZY = ("any", "all", "next", "islice", "takewhile", "zip", "enumerate", "iter")
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


class Expressions(ABC):
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.scope = machine.scopes[0]
        self.guarding = 0  # how many loops the test that is being read may end
        self._nodes = 0  # read, and not yet charged

    @abstractmethod
    def apply(self, target: Value, args: list[Value], keywords: dict[str, Value]) -> Value: ...

    @abstractmethod
    def assign(self, target: ast.expr, value: Value) -> None: ...

    @abstractmethod
    def define(self, node: ast.Lambda) -> DefinedFunction: ...

    def charge(self) -> None:
        nodes, self._nodes = self._nodes, 0
        self.machine.compute(nodes * _NODE_S)

    @contextmanager
    def inside(self, parent: Scope) -> Iterator[Scope]:
        outer, self.scope = self.scope, Scope()
        self.scope.parent = parent
        self.machine.scopes.append(self.scope)
        try:
            yield self.scope
        finally:
            self.machine.scopes.pop()
            self.scope = outer

    def value(self, node: ast.expr) -> Value:
        self.machine.step()
        self._nodes += 1
        try:
            return self._value(node)
        except UNFOLLOWED:
            return UNKNOWN

    def _value(self, node: ast.expr) -> Value:
        machine = self.machine
        match node:
            case ast.Name(name):
                return self.lookup(name)
            case ast.Constant(constant):
                if isinstance(constant, str | bytes):
                    if len(constant) > MAX_TEXT:
                        return replace(text(len(constant)), source=constant)  # it may be a script
                    return constant if isinstance(constant, str) else constant.decode("latin-1")
                return constant if constant is None or constant is ... else derived(constant)
            case ast.BinOp(left, op, right):
                return operators.binary(machine, op, self.value(left), self.value(right))
            case ast.Call():
                return self._call(node)
            case ast.Attribute(owner, name):
                return self.attribute(self.value(owner), name)
            case ast.Compare():
                return self._compare(node)
            case ast.UnaryOp(ast.Not()) | ast.BoolOp():
                return self._logic(node)
            case ast.UnaryOp(op, operand):
                return operators.binary(
                    machine, ast.Mult(), self.value(operand), -1 if isinstance(op, ast.USub) else 1
                )
            case ast.Subscript(owner, key):
                return operators.get_item(machine, self.value(owner), self.key(key))
            case ast.Slice(lower, upper, step):
                return slice(*(part and self.value(part) for part in (lower, upper, step)))
            case ast.List(parts) | ast.Tuple(parts) | ast.Set(parts):
                made = machine.sequence(self._spread(parts[:MAX_ITEMS]))
                if len(parts) > MAX_ITEMS:
                    made.length, made.items = len(parts), None
                return made
            case ast.Dict(keys, values):
                made = Thing("dict", 0, 64)
                for entry, part in zip(keys[:MAX_ITEMS], values, strict=False):
                    operators.set_item(
                        machine, made, self.value(entry) if entry else UNKNOWN, self.value(part)
                    )
                return made
            case ast.JoinedStr(parts):
                return operators.joined(machine, [self.value(part) for part in parts])
            case ast.FormattedValue(inner):
                return self.value(inner)
            case ast.IfExp(test, first, second):
                decided = self.test(test)
                if isinstance(decided, bool):
                    return self.value(first if decided else second)
                plain = not machine.loops and not any(isinstance(part, ast.Call) for part in (first, second))
                return lesser(self.value(first), self.value(second)) if plain else UNKNOWN
            case ast.NamedExpr(target, inner):
                self.assign(target, result := self.value(inner))
                return result
            case ast.Lambda():
                return self.define(node)
            case ast.ListComp() | ast.SetComp() | ast.DictComp():
                return self._comprehend(node)
            case ast.Await(inner):
                return tasks.finish(machine, self.value(inner))
        return UNKNOWN

    def lookup(self, name: str) -> Value:
        scope: Scope | None = self.scope
        while scope is not None:
            if name in scope:
                return scope[name]
            scope = scope.parent
        return Symbol(name)

    def key(self, node: ast.expr) -> Value:
        key = self.value(node)
        if isinstance(node, ast.Tuple) and isinstance(key, Thing):
            key.source = "index"
        return key

    def attribute(self, owner: Value, name: str) -> Value:
        if isinstance(owner, Symbol):
            dotted = f"{owner.name}.{name}"[-200:]
            if dotted == "sys.argv" and (arguments := self.machine.process.arguments):
                return self.machine.sequence([operators.spelled(self.machine, value) for value in arguments])
            return _CONSTANTS.get(dotted, Symbol(dotted))
        if is_number(owner):
            return owner if name == "seconds" else Bound(Symbol(f"number:{name}"), (owner,))
        if isinstance(owner, str):
            return owner if name == "hex" else Bound(Symbol(f"text:{name}"), (owner,))
        if not isinstance(owner, Thing):
            return UNKNOWN
        if owner.kind != "dict" and name in owner.attributes:
            return owner.attributes[name]
        if name == "itemsize":
            return owner.width
        if owner.kind == "array" and (known := arrays.attribute(self.machine, owner, name)) is not None:
            return known
        if owner.kind == "instance":
            member = owner.source.attributes.get(name, UNKNOWN) if owner.source else UNKNOWN
            if not isinstance(member, DefinedFunction) or "staticmethod" in member.decorators:
                return member
            return (
                self.apply(member, [owner], {})
                if "property" in member.decorators
                else Bound(member, (owner,))
            )
        return Bound(Symbol(f"{owner.kind}:{name}"), (owner,))

    def test(self, node: ast.expr) -> Value:
        """True, False, a Chance or UNKNOWN."""
        return self._truth(node, self.value(node))

    def _truth(self, node: ast.expr, value: Value) -> Value:
        if isinstance(value, Chance | bool):
            return value
        if isinstance(value, Thing):
            if value.kind not in ("list", "dict", "set", "text"):
                return UNKNOWN if value.kind == "array" else True
            value = value.length
        if is_number(value) and not isinstance(value, Rough):
            if not isinstance(node, ast.Constant):
                self.machine.watch(node, value)
            return bool(value)
        return bool(value) if value is None or type(value) is str else UNKNOWN

    def _logic(self, node: ast.UnaryOp | ast.BoolOp) -> Value:
        if isinstance(node, ast.UnaryOp):
            inner = self.test(node.operand)
            if isinstance(inner, Chance):
                return Chance(1 - inner.share)
            return UNKNOWN if inner is UNKNOWN else not inner
        decisive, value = isinstance(node.op, ast.Or), UNKNOWN
        undecided: list[Value] = []
        for part in node.values:
            truth = self._truth(part, value := self.value(part))
            if truth is decisive:
                return decisive if undecided else value
            if not isinstance(truth, bool):
                undecided.append(truth)
        if len(undecided) != 1 or not isinstance(chance := undecided[0], Chance):
            return UNKNOWN if undecided else value
        # In `i % 1000 == 0 and time() > end`, the first part only delays the second.
        watched = any(node.values[-1] in loop.gauges for loop in self.machine.loops)
        return True if watched and not decisive else chance

    def _compare(self, node: ast.Compare) -> Value:
        op = node.ops[0]
        remainder = (
            node.left if isinstance(node.left, ast.BinOp) and isinstance(node.left.op, ast.Mod) else None
        )
        if self.machine.loops and remainder and isinstance(op, ast.Eq | ast.NotEq):
            period = self.value(remainder.right)
            if not is_number(period) or period < 1:
                return UNKNOWN
            return Chance(1 / period if isinstance(op, ast.Eq) else 1 - 1 / period)
        left, result = self.value(node.left), True
        for op, part in zip(node.ops, node.comparators, strict=True):
            right = self.value(part)
            result = self._relate(node if part is node.comparators[-1] else part, op, left, right)
            if result is not True:
                break
            left = right
        return result

    def _relate(self, node: ast.expr, op: ast.cmpop, left: Value, right: Value) -> Value:
        if self.guarding and UNKNOWN in (left, right):
            left, right = self._level(node, left, right), self._level(node, right, left)
        sides = (left, right)
        listed = right.items if is_kind(right, "list") else None
        if isinstance(op, ast.In | ast.NotIn) and listed and all(type(n) is int for n in (left, *listed)):
            self.machine.watch(node, left - min(listed, key=lambda n: abs(n - left)))
            return (left in listed) == isinstance(op, ast.In)
        if isinstance(op, ast.In | ast.NotIn) or any(
            side is UNKNOWN or isinstance(side, Symbol | Bound) for side in sides
        ):
            return UNKNOWN
        if isinstance(op, ast.Is | ast.IsNot):
            return (left is right) == isinstance(op, ast.Is)
        if is_kind(left, "array") or is_kind(right, "array"):
            return operators.binary(self.machine, op, left, right)
        if is_number(left) and is_number(right):
            gauged = any(isinstance(side, Reading) for side in sides)
            if not gauged and any(isinstance(side, Rough) for side in sides):
                return UNKNOWN
            loops = self.machine.loops
            for loop in loops[-max(self.guarding, 1) :]:
                loop.gaps[node] = left - right
                if gauged and self.guarding:
                    loop.gauges.add(node)
        elif not all(isinstance(side, str) and not isinstance(side, Vague) for side in sides):
            return UNKNOWN
        return operators.OPERATORS[type(op)](left, right)

    def _level(self, node: ast.expr, value: Value, bound: Value) -> Value:
        """A loop that waits for an unknown size to reach a huge one is watching what it stores."""
        if value is not UNKNOWN or not is_number(bound) or bound < 2**27 or not self.machine.loops:
            return value
        names = [str(getattr(part, "id", getattr(part, "attr", ""))) for part in ast.walk(node)]
        self.machine.step(len(names))
        if not _SIZE_NAME.search(" ".join(names)):
            return value
        self.machine.loops[-1].may_end = True
        return Reading(self.machine.resident() + self.machine.stored(""))

    def _spread(self, nodes: list[ast.expr]) -> list[Value]:
        values: list[Value] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                inner = self.value(node.value)
                values += (
                    inner.items if isinstance(inner, Thing) and inner.items is not None else [element(inner)]
                )
            else:
                values.append(self.value(node))
        return values

    def _call(self, node: ast.Call) -> Value:
        target = self.value(node.func)
        name = getattr(node.func, "id", None) or getattr(node.func, "attr", "")
        if node.args and isinstance(node.args[0], ast.GeneratorExp) and name not in _LAZY:
            args = [self._comprehend(node.args[0]), *self._spread(node.args[1:])]
        else:
            args = self._spread(node.args)
        keywords: dict[str, Value] = {}
        for keyword in node.keywords:
            value = self.value(keyword.value)
            keywords |= (
                {keyword.arg: value} if keyword.arg else value.attributes if is_kind(value, "dict") else {}
            )
        self.machine.place = (self.machine.place[0], node.lineno)
        return self.apply(target, args, keywords)

    def iterate(
        self, target: ast.expr, source: Value, body: Callable[[], None], *, has_exit: bool = False
    ) -> bool:
        def one_pass(index: int) -> None:
            self.assign(target, element(source, index))
            body()
            self.charge()

        self.charge()
        parts = source.source if is_kind(source, "zip") else (source,)
        listed = any(isinstance(part, Thing) and part.items is not None for part in parts)
        return repeat(self.machine, one_pass, length_of(source), listed=listed, has_exit=has_exit)

    def _comprehend(self, node: Comprehension) -> Thing:
        kind = {ast.DictComp: "dict", ast.GeneratorExp: "iterator"}.get(type(node), "list")
        made, machine = Thing(kind, 0, 56), self.machine
        produced: list[Value] = []

        def produce() -> None:
            if isinstance(node, ast.DictComp):
                operators.set_item(machine, made, self.value(node.key), self.value(node.value))
            else:
                produced.append(self.value(node.elt))
                machine.append(made, produced[-1])

        def keep(tests: list[ast.expr], level: int) -> None:
            if not tests:
                return clause(level + 1)
            decided = self.test(tests[0])
            if decided is True:
                keep(tests[1:], level)
            elif decided is not False:
                either(machine, lambda: keep(tests[1:], level), lambda: None, getattr(decided, "share", None))

        def clause(level: int) -> None:
            if level == len(node.generators):
                return produce()
            part = node.generators[level]
            if not self.iterate(part.target, self.value(part.iter), lambda: keep(part.ifs, level)):
                machine.update(made, length=UNKNOWN)

        with self.inside(self.scope) as scope:
            scope[MISSING] = made  # so that its memory counts as it grows
            clause(0)
        if produced and made.length == len(produced) <= MAX_ITEMS:
            made.items = tuple(produced)
        return made
