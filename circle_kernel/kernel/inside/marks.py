"""Adding to a cell's syntax tree the marks that tell which way it goes.

A mark looks up one built-in name, and calls a hook only while that name is missing. So after its first pass it
costs a few nanoseconds, and in a loop only a call gets one. All are harmless in another Python, to which a function
may be sent.
"""

import ast
from collections.abc import Callable

FLAG = "_circle_kernel_"  # and a mark's number
ENTERED, FINISHED = "_circle_kernel_entered", "_circle_kernel_finished"  # hooks in `sys`
RAISED = "_raised"  # after a guard's flag, this names the built-in that is called for an error
_RESULT = "_circle_kernel_result"
_CALL = "__import__('sys').__dict__.get({hook!r}, abs)({number})"
_MARK = f"try: {{flag}}\nexcept NameError: __import__('builtins').__dict__[{{flag!r}}] = {_CALL}"
_FINISH = f"try: {{flag}}\nexcept NameError: {_CALL}"
_GUARD = "try: pass\nexcept:\n try: {flag}{hook}()\n except NameError: pass\n raise"
_DEEPEST = 12  # Python allows 20 nested blocks
_MAY_NOT_RETURN = {"exit", "quit", "_exit", "sleep", "wait", "join", "get", "acquire", "recv", "pause"}
_LOOPS = (ast.For, ast.AsyncFor, ast.While)
_TRIES, _WITHS = (ast.Try, ast.TryStar), (ast.With, ast.AsyncWith)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_DEFINITIONS = (*_FUNCTIONS, ast.ClassDef)
_SLOW = (ast.Call, ast.comprehension, ast.MatMult, *_LOOPS)  # beside these, a mark costs next to nothing
_JUMPS = (ast.Return, ast.Raise, ast.Break, ast.Continue)


class Marker:
    """`add_block` and `add_guard` number a statement. `defined` is the names of the code's own functions."""

    def __init__(
        self,
        add_block: Callable[[ast.stmt], int],
        add_guard: Callable[[ast.stmt], int],
        defined: set[str],
        compiled: bool,
    ) -> None:
        """If functions may be `compiled`, as by Numba, which would refuse a mark, they are left alone."""
        self._add_block, self._add_guard = add_block, add_guard
        self._defined, self._compiled = defined, compiled

    def mark(self, cell: ast.Module) -> None:
        """The first statement is the caller's to note, since it is always reached."""
        self._defined.update(node.name for node in ast.walk(cell) if isinstance(node, _DEFINITIONS))
        cell.body = self._body(cell.body, due=False, looped=False, depth=0)

    def _body(
        self, body: list[ast.stmt], due: bool, looped: bool, depth: int, guarded: bool = False
    ) -> list[ast.stmt]:
        """A mark is `due` where what follows may not be reached. It waits for a statement that does something."""
        if depth > _DEEPEST:
            return body
        marked: list[ast.stmt] = []
        for statement in body:
            nodes = [] if isinstance(statement, _DEFINITIONS) else list(ast.walk(statement))
            if due and any(_is_worth_a_mark(node, looped) for node in nodes):
                marked.append(_made(_MARK, ENTERED, self._add_block(statement), statement))
                due = False
            if looped:
                due |= any(isinstance(node, (*_JUMPS, *_TRIES)) for node in nodes)
            else:
                due |= guarded or any(map(self._may_divert, nodes))
            self._inside(statement, looped, depth)
            marked.append(statement)
        return marked

    def _may_divert(self, node: ast.AST) -> bool:
        if isinstance(node, ast.Call):
            name = getattr(node.func, "id", None) or getattr(node.func, "attr", None)
            return name in self._defined or name in _MAY_NOT_RETURN
        return isinstance(node, (ast.Return, ast.Raise, ast.Await, ast.Yield, *_LOOPS, *_TRIES, *_WITHS))

    def _inside(self, node: ast.stmt, looped: bool, depth: int) -> None:
        if isinstance(node, ast.ClassDef):
            for member in node.body:
                if isinstance(member, _DEFINITIONS):
                    self._inside(member, False, 0)
        elif isinstance(node, _FUNCTIONS):
            if not (self._compiled or "jit" in "".join(map(ast.unparse, node.decorator_list))):
                node.body = self._body(node.body, True, False, 0)
        elif isinstance(node, _LOOPS):
            counted = getattr(getattr(getattr(node, "iter", 0), "func", 0), "id", 0) == "range"
            node.body = self._body(node.body, not counted, True, depth + 1)
            node.orelse = self._body(node.orelse, True, looped, depth)
        elif isinstance(node, ast.If):
            node.body = self._body(node.body, True, looped, depth)
            node.orelse = self._body(node.orelse, True, looped, depth)
        elif isinstance(node, ast.Match):
            for case in node.cases:
                case.body = self._body(case.body, True, looped, depth)
        elif isinstance(node, _WITHS):
            opens = all(
                getattr(getattr(each.context_expr, "func", 0), "id", 0) == "open" for each in node.items
            )
            self._guard(node, not opens, looped, depth + len(node.items))
        elif isinstance(node, _TRIES):
            jumps = ast.Return | ast.Break | ast.Continue
            leaves = any(isinstance(part, jumps) for each in node.finalbody for part in ast.walk(each))
            self._guard(node, bool(node.handlers) or leaves, looped, depth + 2)
            for handler in node.handlers:
                handler.body = self._body(handler.body, True, looped, depth + 3)
            node.orelse = self._body(node.orelse, True, looped, depth + 1)
            node.finalbody = self._body(node.finalbody, False, looped, depth + 2)

    def _guard(
        self, node: ast.Try | ast.TryStar | ast.With | ast.AsyncWith, catches: bool, looped: bool, depth: int
    ) -> None:
        """Where it `catches`, its body says when an error leaves it, and when it next runs to its end."""
        node.body = self._body(node.body, False, looped, depth + catches, catches and not looped)
        if catches and depth <= _DEEPEST + 2:
            number = self._add_guard(node)
            wrapper = _made(_GUARD, RAISED, number, node)
            wrapper.body = [*_finishing(node.body, number), _made(_FINISH, FINISHED, number, node)]
            node.body = [wrapper]


def _is_worth_a_mark(node: ast.AST, looped: bool) -> bool:
    """Arithmetic in a loop gets none, but a repeated string or list does."""
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult | ast.Pow):
        sides = (getattr(side, "value", side) for side in (node.left, node.right))
        return not looped or any(isinstance(side, str | bytes | ast.List) for side in sides)
    return isinstance(node, _SLOW)


def _finishing(body: list[ast.stmt], number: int, looped: bool = False) -> list[ast.stmt]:
    """With the mark of a guard's end before each jump out of it."""
    marked: list[ast.stmt] = []
    for statement in body:
        if isinstance(statement, ast.Return) and statement.value:
            store, load = (ast.Name(_RESULT, use) for use in (ast.Store(), ast.Load()))
            marked.append(ast.Assign([store], statement.value))
            statement.value = load
            for part in (marked[-1], store, load):
                ast.copy_location(part, statement)
        if isinstance(statement, ast.Return if looped else ast.Return | ast.Break | ast.Continue):
            marked.append(_made(_FINISH, FINISHED, number, statement))
        elif not isinstance(statement, _DEFINITIONS):
            # A jump from an inner handler follows an error, and is no clean end.
            for owner in (statement, *getattr(statement, "cases", ())):
                for name in ("body", "orelse"):
                    if inner := getattr(owner, name, None):
                        setattr(owner, name, _finishing(inner, number, looped or isinstance(owner, _LOOPS)))
        marked.append(statement)
    return marked


def _made(template: str, hook: str, number: int, at: ast.stmt) -> ast.Try:
    made = ast.parse(template.format(hook=hook, number=number, flag=f"{FLAG}{number}")).body[0]
    assert isinstance(made, ast.Try)
    start = {"lineno": at.lineno, "col_offset": at.col_offset}
    for part in ast.walk(made):
        if part._attributes:
            vars(part).update(start, end_lineno=at.lineno, end_col_offset=at.col_offset)
    return made
