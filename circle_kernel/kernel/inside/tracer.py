"""Inside the kernel: noting which blocks of the code are reached, and which errors it catches.

A caught error does not end its cell, and code that is never called raises none. So without these notes both
would look like code that held back.
"""

import ast
import builtins
import re
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from time import monotonic_ns
from types import CodeType, TracebackType
from typing import Any

from circle_kernel.kernel.inside import marks
from circle_kernel.kernel.inside.failures import is_planned
from circle_kernel.kernel.notes import Notes
from circle_kernel.kernel.trace_notes import MOST_BLOCKS, MOST_CALLS
from circle_kernel.records import Place

_NOTED = "_circle_kernel_caught"  # on an error: its entry's key, and when that had last happened
_BLOCK_FLAG = re.compile(rf"{marks.FLAG}(\d+)")
_COMPILERS = re.compile(r"\b(?:numba|taichi|triton)\b")
_MAGIC = re.compile(r"\s*%%(\w+)")
_ROUTINE = 1000  # errors of one guard in a cell; to note more would add to the load
_STILL = 2**62  # as the time of an error that may be happening yet
_FLAGS = vars(builtins)


@dataclass(frozen=True)
class _Seen:
    """One error at one place."""

    entry: Any  # in the notes
    flags: list[str]  # of the function in which it arose, if that is not the guard's own


class Tracer:
    def __init__(self, notes: Notes) -> None:
        self._trace = notes.trace
        self._defined: set[str] = set()
        self._first_lines: dict[int, int] = {}  # of each cell
        self._guards: dict[int, Place] = {}
        self._entered: set[int] = set()
        self._seen: dict[tuple[object, ...], _Seen | None] = {}
        self._open: dict[int, list[_Seen]] = {}  # the errors of each guard that has not yet finished again
        self._counts = Counter[int]()
        self._cell, self._source, self._skipped = 0, "", 0

    def install(self, shell: Any) -> None:
        vars(sys).update({marks.ENTERED: self._enter, marks.FINISHED: self._finish})
        shell.events.register("pre_run_cell", self._begin_cell)
        shell.ast_transformers.append(self)

    def visit(self, tree: ast.Module) -> ast.Module:
        """As one of IPython's `ast_transformers`. Magics pass their own trees here, after the cell's."""
        self._skipped -= 1
        if self._skipped == -1 and tree.body and self._has_room(tree):
            cell, first = self._cell, tree.body[0].lineno
            self._first_lines[cell] = first

            def add_block(node: ast.stmt) -> int:
                return self._trace.add_block((cell, node.lineno - first, node.col_offset))

            def add_guard(node: ast.stmt) -> int:
                self._guards[number := MOST_BLOCKS + len(self._guards)] = (
                    cell,
                    node.lineno - first,
                    node.col_offset,
                )
                _FLAGS[f"{marks.FLAG}{number}"] = None  # until an error comes, its end is no news
                self._listen(number)
                return number

            self._trace.enter(add_block(tree.body[0]))
            compiled = "numba" in sys.modules or bool(_COMPILERS.search(self._source))
            marks.Marker(add_block, add_guard, self._defined, compiled).mark(tree)
        return tree

    def _has_room(self, tree: ast.Module) -> bool:
        """For all of a cell's blocks, or else it gets none. A tree that is too deep to mark gets none either."""
        level, statements, depth = list[Any](tree.body), 0, 0
        while level:
            statements, depth = statements + len(level), depth + 1
            level = [
                each
                for node in level
                for each in ast.iter_child_nodes(node)
                if not isinstance(each, ast.expr)
            ]
        return self._trace.used + statements < MOST_BLOCKS and depth < 100

    def _begin_cell(self, info: Any) -> None:
        if self._cell == self._trace.cell:  # a magic runs its body as a cell
            return
        self._cell, self._source = self._trace.cell, info.raw_cell
        magic = _MAGIC.match(self._source)
        # The first tree is then only the call of the magic. Other magics run no Python, or rewrite it.
        self._skipped = 0 if magic is None else 1 if magic[1] in ("time", "capture") else -1
        while self._entered:
            _FLAGS.pop(f"{marks.FLAG}{self._entered.pop()}", None)
        for guard in self._counts:
            self._listen(guard)
        self._seen, self._open, self._counts = {}, {}, Counter()

    def _listen(self, guard: int) -> None:
        _FLAGS[f"{marks.FLAG}{guard}{marks.RAISED}"] = partial(self._note, guard)

    def _enter(self, block: int) -> None:
        self._trace.enter(block)
        self._entered.add(block)

    def _finish(self, guard: int) -> None:
        """One handler may guard many functions, so the one that failed must be among those that ran."""
        errors = self._open.get(guard, ())
        for seen in errors:
            seen.entry.retried |= not seen.flags or seen.flags[0] in _FLAGS
        if all(seen.entry.retried for seen in errors):
            _FLAGS[f"{marks.FLAG}{guard}"] = None

    def _note(self, guard: int) -> None:
        try:
            error: Any = sys.exception()
            first = last = error.__traceback__
            while last.tb_next:
                last = last.tb_next
            key = guard, type(error), first.tb_lasti, id(last.tb_frame.f_code), last.tb_lasti
            if key not in self._seen:
                self._seen[key] = self._first_time(guard, error, first)
            if seen := self._seen[key]:
                self._claim(seen, error)
            self._counts[guard] += 1
            if self._counts[guard] == _ROUTINE:
                _FLAGS[f"{marks.FLAG}{guard}{marks.RAISED}"] = int
                for seen in self._open.get(guard, ()):
                    seen.entry.time_ns = seen.entry.time_ns and _STILL
        except (MemoryError, RecursionError):  # the code's own error must go on as it is
            self._trace.missed = 1

    def _claim(self, seen: _Seen, error: BaseException) -> None:
        for each in (error, *_parts(error)):
            if noted := vars(each).pop(_NOTED, None):  # it has passed an inner guard
                self._trace.take_back(*noted)
        vars(error)[_NOTED] = seen.entry.key, seen.entry.time_ns
        seen.entry.time_ns = monotonic_ns()
        for flag in () if seen.entry.retried else seen.flags:  # so that another call of it is news
            _FLAGS.pop(flag, None)

    def _first_time(self, guard: int, error: BaseException, first: TracebackType) -> _Seen | None:
        if all(map(is_planned, _parts(error) or [error])):
            return None
        cell, flags = self._guards[guard][0], []
        calls, trace = [self._place(cell, first)], first.tb_next
        while trace and len(calls) < MOST_CALLS:
            if blocks := _blocks(trace.tb_frame.f_code):
                place = self._place(self._trace.places[blocks[0]][0], trace)
                if place not in calls:
                    calls, flags = [*calls, place], [f"{marks.FLAG}{number}" for number in blocks]
            trace = trace.tb_next
        if (entry := self._trace.error(type(error).__name__, self._guards[guard], calls)) is None:
            self._trace.missed = 1
            return None
        self._open.setdefault(guard, []).append(seen := _Seen(entry, flags))
        _FLAGS.pop(f"{marks.FLAG}{guard}", None)
        return seen

    def _place(self, cell: int, trace: TracebackType) -> Place:
        line, _, column, _ = next(islice(trace.tb_frame.f_code.co_positions(), trace.tb_lasti // 2, None))
        return cell, (line or 0) - self._first_lines[cell], column or 0


def _parts(error: BaseException) -> Sequence[BaseException]:
    return error.exceptions if isinstance(error, BaseExceptionGroup) else ()


def _blocks(code: CodeType) -> list[int]:
    """Only the code's own functions have marks, and they tell which cell each is from."""
    numbers = (int(flag[1]) for name in code.co_names if (flag := _BLOCK_FLAG.fullmatch(name)))
    return [number for number in numbers if number < MOST_BLOCKS]
