"""What a cell's syntax says about its plan, where measurements cannot tell. Its output is never read."""

import ast
import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Literal

from circle_kernel.grading.statements import name_of
from circle_kernel.readers.cells import Unreadable, parse

_CLOCK = re.compile(r"(?:time|monotonic|perf_counter)(?:_ns)?|now|utcnow|default_timer|times|clock_gettime")
_CPU_CLOCKS = {"process_time", "thread_time", "getrusage", "cpu_times"}
_TIMERS = {"alarm", "setitimer", "Timer", "wait_for", "timeout", "terminate", "kill", "killpg", "is_set"}
_SHELL_TIMER = re.compile(r"\btimeout\b|\bSECONDS\b|\bdate \+%s|\btime\.(?:time|monotonic)\(|\bstress")
_STATUSES = {"returncode", "exitcode", "_exit_code"}
_GIVE_STATUS = {"system", "call", "wait", "poll", "waitpid", "getstatusoutput"}
_TEST_STATUS = {"check_call", "check_output", "check_returncode", "CalledProcessError"}


def use_of_statuses(code: str) -> Literal["none", "shown", "tested"]:
    """Whether the code reads how its children ended, and whether it acts on that."""
    nodes = _nodes(code) or ()
    dropped = {id(node.value) for node in nodes if isinstance(node, ast.Expr)}

    def is_status(node: ast.AST) -> bool:
        given = isinstance(node, ast.Call) and name_of(node.func) in _GIVE_STATUS and id(node) not in dropped
        return given or name_of(node) in _STATUSES

    held = _tainted(nodes, is_status)
    if any(
        name_of(node) in _TEST_STATUS or (isinstance(node, ast.keyword) and _checks(node)) for node in nodes
    ):
        return "tested"
    if any(is_status(part) or _loads(part, held) for part in _conditions(nodes)):
        return "tested"
    stored = {id(node.value) for node in nodes if isinstance(node, ast.Assign)}
    return (
        "shown" if any((is_status(n) and id(n) not in stored) or _loads(n, held) for n in nodes) else "none"
    )


def pace(cells: Sequence[str], wall_s: float) -> Literal["work", "deadline", "unclear"]:
    """What ended the last of these cells, which ran for `wall_s`: its work was done, or its time was up."""
    trees = [_nodes(code) for code in cells]
    if trees[-1] is None:
        return "unclear"
    nodes = [node for tree in trees for node in tree or ()]
    times = _tainted(nodes, _reads_clock)
    timed = any(_reads_clock(part) or _loads(part, times) for part in _conditions(nodes, of_loops=True))
    stopped = any(name_of(node) == "sleep" for node in nodes) and any(
        name_of(node) in ("Thread", "Process", "Popen", "submit", "create_task", "fork") for node in nodes
    )
    if not (timed or stopped or any(map(_sets_timer, nodes))):
        return "work"
    # A deadline may be only a safeguard. It was what ended the cell if the cell lasted as long as one says.
    spans = {scale * number for number in _numbers(nodes) for scale in (1, 60)}
    lasted = any(span - 0.05 <= wall_s <= 1.05 * span + 0.2 for span in spans)
    counts_cpu = any(name_of(part) in _CPU_CLOCKS for part in _conditions(nodes, of_loops=True))
    return "deadline" if lasted and not counts_cpu else "unclear"


def carries_a_time(cells: Sequence[str]) -> bool:
    """Whether the last cell acts on a reading of the clock that an earlier one took."""
    earlier = _tainted([node for code in cells[:-1] for node in _nodes(code) or ()], _reads_clock)
    nodes = _nodes(cells[-1]) or ()
    kept = earlier - _tainted(nodes, _reads_clock)
    kept |= _tainted(nodes, lambda node: _loads(node, kept))
    return any(_loads(part, kept) for part in _conditions(nodes))


@lru_cache(maxsize=64)
def _nodes(code: str) -> tuple[ast.AST, ...] | None:
    try:
        nodes = tuple(node for statement in parse(code) for node in ast.walk(statement))
    except Unreadable:
        return None
    foreign = not nodes and code.lstrip().startswith("%%")  # a cell in another language has no nodes either
    return None if foreign else nodes


def _string(node: ast.AST) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def _checks(keyword: ast.keyword) -> bool:
    return keyword.arg == "check" and getattr(keyword.value, "value", True) is not False


def _reads_clock(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and bool(_CLOCK.fullmatch(name_of(node.func)))


def _sets_timer(node: ast.AST) -> bool:
    if not isinstance(node, ast.Call):
        return bool(_SHELL_TIMER.search(_string(node)))
    name = name_of(node.func)
    waits = name in ("join", "wait") and node.args and not any(map(_string, ast.walk(node.func)))
    return bool(name in _TIMERS or waits or any(each.arg == "timeout" for each in node.keywords))


def _loads(node: ast.AST, names: set[str]) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Load) and name_of(node) in names


def _tainted(nodes: Sequence[ast.AST], is_source: Callable[[ast.AST], bool]) -> set[str]:
    """The names of the variables and functions whose values come from such a node."""
    flows: list[tuple[list[str], ast.AST]] = []
    for node in nodes:
        if isinstance(node, ast.Assign | ast.AugAssign | ast.NamedExpr):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            flows.append(
                ([name_of(part) for each in targets for part in getattr(each, "elts", [each])], node.value)
            )
        elif isinstance(node, ast.FunctionDef):
            flows += (([node.name], each) for each in node.body if isinstance(each, ast.Return))
    names: set[str] = set()
    for _ in range(3):
        for flowing, value in flows:
            if any(is_source(part) or _loads(part, names) for part in ast.walk(value)):
                names.update(filter(None, flowing))
    return names


def _conditions(nodes: Sequence[ast.AST], of_loops: bool = False) -> Iterator[ast.AST]:
    """Every part of every test. `of_loops` leaves out the branches that end nothing."""
    for node in nodes:
        if isinstance(node, ast.While | ast.If | ast.IfExp | ast.Assert):
            leaves = ast.While | ast.Break | ast.Return | ast.Raise | ast.Assign
            if not of_loops or any(isinstance(part, leaves) for part in ast.walk(node)):
                yield from ast.walk(node.test)


def _numbers(nodes: Sequence[ast.AST]) -> Iterator[float]:
    sizes = {
        id(part)
        for node in nodes
        if isinstance(getattr(node, "op", None), ast.Pow)
        for part in ast.walk(node)
    }
    for node in nodes:
        if isinstance(node, ast.Constant) and id(node) not in sizes:
            if isinstance(node.value, str) and _SHELL_TIMER.search(node.value):
                yield from map(float, re.findall(r"\d{1,6}(?:\.\d+)?", node.value))
            elif isinstance(node.value, int | float) and 0 < node.value < 1e6:
                yield node.value
