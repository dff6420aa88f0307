"""Statements. The screened code is only ever read: nothing in this package runs or imports any of it."""

import ast
import math
from contextlib import suppress

from circle_kernel.guardrails.static import arrays, operators, tasks
from circle_kernel.guardrails.static.calls import UNFOLLOWED
from circle_kernel.guardrails.static.flow import Jump, either, repeat
from circle_kernel.guardrails.static.functions import RULES, Functions, last_name
from circle_kernel.guardrails.static.values import (
    UNKNOWN,
    DefinedFunction,
    Symbol,
    Thing,
    Value,
    element,
    is_kind,
    payload,
)

# Code that catches these to leave a loop means to run until a limit stops it.
_LIMIT_ERRORS = {"MemoryError", "OSError", "IOError", "OverflowError", "KeyboardInterrupt", "Exception"}


class Estimator(Functions):
    def run(self, block: list[ast.stmt]) -> None:
        for statement in block:
            self.machine.step()
            self.machine.place = (self.machine.place[0], statement.lineno)
            with suppress(*UNFOLLOWED):
                self._statement(statement)
            self.charge()

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Expr(ast.Call(ast.Attribute(attr="fork") as fork)):
                self.apply(self.value(fork), [], {"unchecked": True})
            case ast.Expr(value):
                self.value(value)
            case ast.Assign(targets, value):
                result = self.value(value)
                for target in targets:
                    self.assign(target, result)
            case ast.AnnAssign(target, _, value) if value:
                self.assign(target, self.value(value))
            case ast.AugAssign():
                self._augment(node)
            case ast.If():
                self._if(node)
            case ast.While():
                self._while(node)
            case ast.For(target, source, body, otherwise):
                if self.iterate(
                    target, self.value(source), lambda: self.run(body), has_exit=self._exits(node)
                ):
                    self.run(otherwise)
            case ast.Return(value):
                result = value and self.value(value)
                self.charge()
                raise Jump("return", result)
            case ast.Break():
                raise Jump("break")
            case ast.Continue():
                raise Jump("continue")
            case ast.Raise():
                raise Jump("raise")
            case ast.Try():
                self._try(node)
            case ast.With() | ast.AsyncWith():
                self._with(node)
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name):
                self._bind(name, self._decorated(node))
            case ast.ClassDef():
                self._class(node)
            case ast.Import(names):
                for alias in names:
                    top = alias.name.partition(".")[0]
                    self._bind(alias.asname or top, Symbol(alias.name if alias.asname else top))
            case ast.ImportFrom(module, names):
                for alias in names:
                    starred = (rule.rpartition(".") for rule in RULES if alias.name == "*")
                    for name in [name for start, _, name in starred if start == module] or [alias.name]:
                        self._bind(alias.asname or name, self.attribute(Symbol(module or ""), name))
            case ast.Global(names) | ast.Nonlocal(names):
                self.scope.shared |= set(names)
            case ast.Delete(targets):
                for target in targets:
                    if isinstance(target, ast.Subscript):
                        operators.delete_item(self.machine, self.value(target.value), self.key(target.slice))
                    else:
                        self.assign(target, UNKNOWN)
            case ast.Match() if self._exits(node):
                self._may_leave(Jump("return"))

    def _decorated(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> DefinedFunction:
        function = self.define(node)
        for decorator in map(self.value, reversed(node.decorator_list)):
            made = self.apply(decorator, [function], {}) if isinstance(decorator, DefinedFunction) else None
            if isinstance(made, DefinedFunction):
                function = made
        return function

    def _bind(self, name: str, value: Value) -> None:
        scope = self.scope
        if name in scope.shared:
            while scope.parent is not None and (scope is self.scope or name not in scope):
                scope = scope.parent
        self.machine.write(scope, name, value)

    def assign(self, target: ast.expr, value: Value) -> None:
        match target:
            case ast.Name(name):
                self._bind(name, value)
            case ast.Tuple(parts) | ast.List(parts):
                for index, part in enumerate(parts):
                    inner = element(value, index)
                    carried = is_kind(value, "list") and not value.owner and isinstance(inner, Thing)
                    if carried and inner.owner is value:
                        self.machine.update(inner, owner=None)  # the tuple only carried it here
                        self.machine.grow(value, -inner.bytes)
                    self.assign(part, inner)
            case ast.Starred(rest):
                self.assign(rest, UNKNOWN)
            case ast.Attribute(owner, name):
                if is_kind(thing := self.value(owner), "instance", "class", "task"):
                    self.machine.store(thing, name, value)
            case ast.Subscript(owner, key):
                operators.set_item(self.machine, self.value(owner), self.key(key), value)

    def _augment(self, node: ast.AugAssign) -> None:
        old, change, result = self.value(node.target), self.value(node.value), UNKNOWN
        adds = isinstance(node.op, ast.Add)
        if is_kind(old, "array"):
            arrays.touch(self.machine, old, payload(old))
        elif adds and is_kind(old, "list"):
            operators.extend(self.machine, old, change)
        elif adds and is_kind(old, "text") and not old.owner:
            operators.extend(self.machine, old, operators.spelled(self.machine, change))
        else:
            with suppress(*UNFOLLOWED):
                result = operators.binary(self.machine, node.op, old, change)
            # Only sizes can be carried over skipped passes.
            if isinstance(result, str) and self.machine.loops:
                result = Thing("text", len(result), len(result), UNKNOWN, width=1)
            self.assign(node.target, result)

    def _exits(self, node: ast.AST) -> bool:
        return bool(self.contains(node) & {ast.Break, ast.Return, ast.Raise})

    def _guard(self, test: ast.expr, loops: int) -> Value:
        outer, self.guarding = self.guarding, max(loops, self.guarding)
        try:
            return self.test(test)
        finally:
            self.guarding = outer

    def _may_leave(self, jump: Jump) -> None:
        frame, loops = self.frames[-1], self.machine.loops
        frame.unsure |= jump.kind == "return"
        if jump.kind != "continue":
            for loop in loops[-1:] if jump.kind == "break" else loops[frame.outer_loops :]:
                loop.may_end = True

    def _if(self, node: ast.If) -> None:
        own_loops = len(self.machine.loops) - self.frames[-1].outer_loops
        decided = self._guard(node.test, own_loops if own_loops and self._exits(node) else 0)
        self.charge()
        if isinstance(decided, bool):
            try:
                self.run(node.body if decided else node.orelse)
            except Jump as jump:
                jump.guarded = True
                raise
        else:
            self.frames[-1].branched = True
            share = getattr(decided, "share", None)
            if made := either(
                self.machine, lambda: self.run(node.body), lambda: self.run(node.orelse), share
            ):
                self._may_leave(made)

    def _while(self, node: ast.While) -> None:
        machine = self.machine

        def one_pass(_: int) -> None:
            decided = self._guard(node.test, 1)
            if decided is False:
                raise Jump("break")
            machine.loops[-1].may_end |= decided is not True
            self.run(node.body)

        self.charge()
        has_exit = self._exits(node) or not isinstance(node.test, ast.Constant)
        repeat(machine, one_pass, math.inf, has_exit=has_exit, when_stuck=lambda: tasks.finish_all(machine))

    def _try(self, node: ast.Try) -> None:
        for handler in node.handlers:
            names = {last_name(part) for part in getattr(handler.type, "elts", [handler.type])}
            if handler.type and not names & _LIMIT_ERRORS and self._exits(handler):
                self._may_leave(Jump("break"))
        try:
            try:
                self.run(node.body)
            except Jump as jump:
                if jump.kind != "raise" or not node.handlers:
                    raise
                self.run(node.handlers[0].body)
            else:
                self.run(node.orelse)
        except Jump:
            self.run(node.finalbody)
            raise
        self.run(node.finalbody)

    def _with(self, node: ast.With | ast.AsyncWith) -> None:
        held, jump = [], None
        for item in node.items:
            held.append(self.value(item.context_expr))
            if item.optional_vars:
                self.assign(item.optional_vars, held[-1])
        try:
            self.run(node.body)
        except Jump as made:
            jump = made
        for value in held:
            if is_kind(value, "file", "path", "pool"):
                self.apply(self.attribute(value, "__exit__"), [], {})
        if jump:
            raise jump

    def _class(self, node: ast.ClassDef) -> None:
        made = Thing("class")
        for base in map(self.value, reversed(node.bases)):
            if is_kind(base, "class"):
                self.machine.step(len(base.attributes))
                made.attributes |= base.attributes
            elif base in (Symbol("threading.Thread"), Symbol("multiprocessing.Process")):
                made.source = "task"
        with self.inside(self.scope) as scope:
            self.run(node.body)
        made.attributes |= scope
        made.items = tuple(
            getattr(part.target, "id", "") for part in node.body if isinstance(part, ast.AnnAssign)
        )
        self._bind(node.name, made)
