"""Calls: to the cell's own functions and classes, and to libraries."""

import ast
import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

from circle_kernel.guardrails.static import arrays, containers, operators, standard, system, tasks
from circle_kernel.guardrails.static.calls import UNFOLLOWED, Call
from circle_kernel.guardrails.static.expressions import Expressions
from circle_kernel.guardrails.static.flow import Jump
from circle_kernel.guardrails.static.machine import Machine
from circle_kernel.guardrails.static.values import (
    UNKNOWN,
    Bound,
    DefinedFunction,
    Scope,
    Symbol,
    Thing,
    Value,
    is_kind,
    is_number,
    length_of,
)
from circle_kernel.readers.cells import Unreadable, parse

RULES = arrays.RULES | containers.RULES | standard.RULES | system.RULES | tasks.RULES
_MAX_CALL_DEPTH = 45
_LIBRARY_CALL_S = 4e-8
_COMPILED = {"jit", "njit", "vectorize"}
Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
ShellRunner = Callable[[Machine, str], None]  # given from above, since a shell runs Python in its turn


@dataclass
class Frame:
    function: DefinedFunction | None
    outer_loops: int = 0
    unsure: bool = False  # it may have returned already
    branched: bool = False  # it met a test that could not be decided
    # What recursive calls cost and gave, by their arguments; None while one is being followed.
    seen: dict[tuple[Value, ...], tuple[dict[str, float], Value] | None] = field(default_factory=dict)


class Functions(Expressions):
    def __init__(self, machine: Machine, run_shell: ShellRunner) -> None:
        super().__init__(machine)
        self.scope["__name__"] = "__main__"
        self.frames = [Frame(None, len(machine.loops))]
        self._run_shell = run_shell
        self._kinds: dict[ast.AST, set[type[ast.AST]]] = {}

    @abstractmethod
    def run(self, block: list[ast.stmt]) -> None: ...

    def contains(self, node: ast.AST) -> set[type[ast.AST]]:
        if node not in self._kinds:
            kinds = [type(inner) for inner in ast.walk(node)]
            self.machine.steps_left -= len(kinds) // 4
            self._kinds[node] = set(kinds)
        return self._kinds[node]

    def define(self, node: Definition) -> DefinedFunction:
        named = [*node.args.posonlyargs, *node.args.args]
        pairs = [*zip(reversed(named), reversed(node.args.defaults), strict=False)]
        pairs += [
            (name, value)
            for name, value in zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True)
            if value
        ]
        decorators = frozenset(map(last_name, getattr(node, "decorator_list", ())))
        defaults = {name.arg: self.value(value) for name, value in pairs}
        return DefinedFunction(node, self.scope, defaults, decorators, self.machine.place[0])

    def apply(self, target: Value, args: list[Value], keywords: dict[str, Value]) -> Value:
        self.machine.step(1 + len(args))
        if isinstance(target, Bound):
            return self.apply(target.target, [*target.args, *args], target.keywords | keywords)
        if isinstance(target, DefinedFunction):
            kinds = self.contains(target.node)
            if kinds & {ast.Yield, ast.YieldFrom}:
                last = target.node.body if isinstance(target.node, ast.Lambda) else target.node.body[-1]
                endless = isinstance(last, ast.While) and isinstance(last.test, ast.Constant)
                return Thing(
                    "iterator",
                    math.inf if endless and not kinds & {ast.Break, ast.Return, ast.Try} else UNKNOWN,
                )
            if target.decorators & _COMPILED:
                return UNKNOWN
            if isinstance(target.node, ast.AsyncFunctionDef) and not keywords.pop("", False):
                call = Call(self.machine, "", [], {}, self.apply)
                return tasks.start(
                    call, Thing("task"), Bound(target, tuple(args), keywords | {"": True}), counted=False
                )
            return self._call_function(target, args, keywords)
        if is_kind(target, "class"):
            return self._construct(target, args, keywords)
        self.machine.compute(_LIBRARY_CALL_S)
        return self._call_library(target.name, args, keywords) if isinstance(target, Symbol) else UNKNOWN

    def _call_library(self, name: str, args: list[Value], keywords: dict[str, Value]) -> Value:
        if name == "__import__":
            return Symbol(args[0][:200])
        if name in ("exec", "eval") and type(args[0]) is str:
            self.machine.step(len(args[0]) // 4)
            with suppress(Unreadable):
                block, line = parse(args[0]), self.machine.place[1]
                for node in (node for statement in block for node in ast.walk(statement)):
                    vars(node)["lineno"] = line
                self.run(block)
            return UNKNOWN
        if name == "shell:run":
            with self.machine.child(replace(self.machine.process, **keywords)):
                self.machine.change_folder(args[1])
                self._run_shell(self.machine, args[0])
            return UNKNOWN
        if name in (
            "psutil.Process",
            "cProfile.Profile",
            "asyncio.get_event_loop",
            "asyncio.get_running_loop",
        ):
            return Symbol(name)
        if rule := RULES.get(name):
            with suppress(*UNFOLLOWED):
                return rule(
                    Call(self.machine, name.replace(":", ".").rpartition(".")[2], args, keywords, self.apply)
                )
        return UNKNOWN

    def _construct(self, kind: Thing, args: list[Value], keywords: dict[str, Value]) -> Thing:
        made = Thing("instance", bytes=48, source=kind)
        if "__init__" in kind.attributes:
            self.apply(kind.attributes["__init__"], [made, *args], keywords)
        else:  # a dataclass
            for name, value in (dict(zip(kind.items or (), args, strict=False)) | keywords).items():
                self.machine.store(made, name, value)
        self.machine.compute(1e-7)
        if kind.source == "task":
            task = Thing("task")
            task.attributes["run"] = self.attribute(made, "run")
            made.attributes |= {name: self.attribute(task, name) for name in ("start", "join", "terminate")}
        return made

    def _call_function(
        self, function: DefinedFunction, args: list[Value], keywords: dict[str, Value]
    ) -> Value:
        machine = self.machine
        outer = next((frame for frame in self.frames if frame.function is function), None)
        frame = Frame(function, len(machine.loops), seen=outer.seen if outer else {})
        key = tuple(arg if is_number(arg) else length_of(arg) for arg in (*args, *keywords.values()))
        if key in frame.seen or len(self.frames) > _MAX_CALL_DEPTH:
            return self._recall(frame.seen.get(key))
        frame.seen[key] = None
        self.charge()
        before = self._totals()
        result = self._enter_function(frame, function, args, keywords)
        if frame.unsure and not isinstance(result, Thing):
            result = UNKNOWN
        # A function that tests something unknown may well be pruning, or reusing its own results.
        if outer and not frame.branched and not function.decorators & {"cache", "lru_cache"}:
            costs = {meter: total - before[meter] for meter, total in self._totals().items()}
            frame.seen[key] = (costs, operators.copied(result) if isinstance(result, Thing) else result)
        return result

    def _totals(self) -> dict[str, float]:
        return self.machine.meters | {unit: self.machine.stored("", unit) for unit in ("bytes", "files")}

    def _recall(self, known: tuple[dict[str, float], Value] | None) -> Value:
        if known is None:
            return UNKNOWN
        costs, result = known
        for meter in ("clock", "cpu", "output"):
            self.machine.add(self.machine.meters, meter, costs[meter])
        for unit in ("bytes", "files"):
            self.machine.add(self.machine.disk, ("", unit), costs[unit])
        self.machine.check()
        return self.machine.allocate(operators.copied(result)) if isinstance(result, Thing) else result

    def _enter_function(
        self, frame: Frame, function: DefinedFunction, args: list[Value], keywords: dict[str, Value]
    ) -> Value:
        machine, node, place = self.machine, function.node, self.machine.place
        self.frames.append(frame)
        try:
            with self.inside(function.scope) as scope:
                scope.update(self._arguments(function, args, keywords))
                machine.place = (function.cell, node.lineno)
                if isinstance(node, ast.Lambda):
                    return self.value(node.body)
                self.run(node.body)
        except Jump as jump:
            if jump.kind != "return":
                raise
            return jump.value
        finally:
            self.frames.pop()
            machine.place = place
        return None

    def _arguments(
        self, function: DefinedFunction, args: list[Value], keywords: dict[str, Value]
    ) -> Iterator[tuple[str, Value]]:
        spec = function.node.args
        names = [argument.arg for argument in (*spec.posonlyargs, *spec.args)]
        given = function.defaults | dict(zip(names, args, strict=False)) | keywords
        self.machine.step(len(names) + len(spec.kwonlyargs))
        for name in (*names, *(argument.arg for argument in spec.kwonlyargs)):
            yield name, given.get(name, UNKNOWN)
        if spec.vararg:
            yield spec.vararg.arg, self.machine.sequence(args[len(names) :])
        if spec.kwarg:
            extra = Scope({name: value for name, value in keywords.items() if name not in names})
            yield spec.kwarg.arg, Thing("dict", len(extra), attributes=extra)


def last_name(node: ast.AST | None) -> str:
    node = node.func if isinstance(node, ast.Call) else node
    return str(getattr(node, "id", None) or getattr(node, "attr", ""))
