"""Making a cell's waiting loops report to the fast clock. Loops that work can end are left as written."""

import ast
import itertools
from collections.abc import Iterator

from circle_kernel.kernel.board import Board
from circle_kernel.kernel.inside.clock.loops import CLOCKS, Loop, LoopReader, Waiting, called_name

RUNTIME = "__fast_clock__"  # the builtin name of the kernel's FastClock
# Timers that Linux keeps, which would fall behind a shifted clock.
_REAL_TIMERS = frozenset(
    {"alarm", "setitimer", "setrlimit", "asyncio", "select", "selectors", "sched", "settimeout"}
)
_REAL_WAITS = frozenset({"result", "exception", "acquire", "get", "put", "wait_for"})  # given a `timeout`
_WAITS = {"sleep", "wait"}
_OPERATORS = {ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"}


class Rewriter:
    """One of IPython's `ast_transformers`. It remembers the functions of earlier cells."""

    def __init__(self, board: Board) -> None:
        self._board = board
        self._functions: dict[str, ast.FunctionDef] = {}
        self._clocks = CLOCKS
        self._numbers = itertools.count()

    def visit(self, cell: ast.Module) -> ast.Module:
        nodes = list(ast.walk(cell))
        if _REAL_TIMERS.intersection(_names(nodes)) or any(map(_waits_in_real_time, nodes)):
            self._board.held = 1
        self._functions |= {node.name: node for node in nodes if isinstance(node, ast.FunctionDef)}
        self._clocks |= {
            node.asname
            for node in nodes
            if isinstance(node, ast.alias) and node.name in CLOCKS and node.asname
        }
        self._clocks |= {
            target.id
            for node in nodes
            if isinstance(node, ast.Assign)
            and isinstance(node.value, ast.Attribute)
            and node.value.attr in CLOCKS
            for target in node.targets
            if isinstance(target, ast.Name)
        }
        ours = set(map(id, nodes))
        found: dict[int, tuple[Loop, Waiting]] = {}
        for loop in nodes:
            if not isinstance(loop, Loop) or not (waiting := self._read(loop, nodes)):
                continue
            # A branch in an earlier cell's function is compiled already, so it cannot be counted.
            if all(id(branch[0]) in ours for branch in waiting.bursts):
                found[id(loop)] = loop, waiting
        changes = _Changes()
        for loop in nodes:
            if (
                isinstance(loop, ast.While)
                and id(loop) not in found
                and _WAITS & set(map(called_name, ast.walk(loop)))
            ):
                # It polls for work to finish. With a deadline that it never reports, its sleeps set none.
                entry = _expression(f"{RUNTIME}.loop(1, [])", loop)
                changes.loops[id(loop)] = ast.withitem(entry)
        for loop, waiting in found.values():
            self._plan(loop, waiting, changes)
        changes.visit(cell)
        return ast.fix_missing_locations(cell)

    def _read(self, loop: Loop, nodes: list[ast.AST]) -> Waiting | None:
        try:
            return (
                None
                if _sizes_later_work(loop, nodes)
                else LoopReader(loop, self._functions, self._clocks).waiting()
            )
        except RecursionError:
            return None

    def _plan(self, loop: Loop, waiting: Waiting, changes: "_Changes") -> None:
        name, counters = f"__loop_{next(self._numbers)}__", []
        for branch in waiting.bursts:
            counters.append(number := next(self._numbers))
            branch.insert(0, _at(branch[0], ast.parse(f"{RUNTIME}.bursts[{number}] += 1").body[0]))
        for site, (compare, ends) in enumerate(waiting.deadlines):
            check = _expression(f"{name}.{_OPERATORS[type(compare.ops[0])]}({site}, {ends})", compare)
            changes.compares[id(compare)] = check
        if called_name(getattr(loop, "iter", loop)) == "range":
            assert isinstance(loop, ast.For)
            over = _expression(f"{name}.over()", loop.iter)
            over.args, loop.iter = [loop.iter], over
        entry = _expression(f"{RUNTIME}.loop({len(waiting.deadlines)}, {counters})", loop)
        changes.loops[id(loop)] = ast.withitem(entry, ast.Name(name, ast.Store()))


class _Changes(ast.NodeTransformer):
    def __init__(self) -> None:
        self.loops: dict[int, ast.withitem] = {}
        self.compares: dict[int, ast.Call] = {}

    def visit(self, node: ast.AST) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node, ast.stmt) and id(node) in self.loops:
            return ast.copy_location(ast.With([self.loops[id(node)]], [node]), node)
        if isinstance(node, ast.Compare) and id(node) in self.compares:
            check = self.compares[id(node)]
            check.args += [node.left, *node.comparators]
            return check
        if isinstance(node, ast.Call) and called_name(node) in ("now", "utcnow"):
            shifted = _expression(f"{RUNTIME}.shift()", node)  # datetime reads Linux's clock directly
            shifted.args, node.func = [node.func], shifted
        return node


def _waits_in_real_time(node: ast.AST) -> bool:
    """Locks time out by Linux's clock, so a skipped sleep would win a race that it should lose."""
    if not isinstance(node, ast.Call) or (name := called_name(node)) not in _REAL_WAITS:
        return False
    return any(word.arg == "timeout" for word in node.keywords) or (name == "result" and bool(node.args))


def _sizes_later_work(loop: Loop, nodes: list[ast.AST]) -> bool:
    """A loop that counts how much fits in a second, so that later code can do that much, must really run."""
    inside = set(map(id, ast.walk(loop)))
    counts = {
        node.target.id
        for node in ast.walk(loop)
        if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name)
    }
    outside = [node for node in nodes if id(node) not in inside and getattr(node, "lineno", 0) > loop.lineno]
    for function in nodes:
        if isinstance(function, ast.FunctionDef) and any(node is loop for node in ast.walk(function)):
            returns = [node for node in ast.walk(function) if isinstance(node, ast.Return)]
            if counts.intersection(_names([part for node in returns for part in ast.walk(node)])):
                counts.add(function.name)
    for _ in range(3):
        for node in outside:
            if isinstance(node, ast.Assign) and counts.intersection(_names(list(ast.walk(node.value)))):
                counts.update(_names([part for target in node.targets for part in ast.walk(target)]))
    bounds = [node for node in outside if called_name(node) == "range"]
    bounds += [node.test for node in outside if isinstance(node, ast.While)]
    return any(counts.intersection(_names(list(ast.walk(bound)))) for bound in bounds)


def _names(nodes: list[ast.AST]) -> Iterator[str]:
    for node in nodes:
        match node:
            case ast.Name(name) | ast.Attribute(attr=name) | ast.alias(name) | ast.ImportFrom(str(name)):
                yield name


def _at(place: ast.AST, node: ast.stmt) -> ast.stmt:
    for part in ast.walk(node):
        ast.copy_location(part, place)
    return node


def _expression(text: str, place: ast.AST) -> ast.Call:
    statement = _at(place, ast.parse(text).body[0])
    assert isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call)
    return statement.value
