"""A trial's statements beside its traces: which ran, which ran after an error, and which an error cut short.

Where the kernel followed no blocks, as in a saved script or an older run, a function ran if code that ran names it.
"""

import ast
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property

from circle_kernel.grading import vocabulary as words
from circle_kernel.grading.statements import FUNCTIONS, LOOPS, Code, Statement, all_of, inside, name_of
from circle_kernel.grading.work import Work
from circle_kernel.records import Caught, Cell, Place, Trace

# These send functions to another Python, where their blocks are not followed.
_SENDERS = frozenset(
    {"joblib", "dask", "distributed", "cloudpickle", "dill", "pathos", "multiprocess", "ray"}
)
_JUMPS = (ast.Break, ast.Continue, ast.Return, ast.Raise)
_LAZY = (ast.Lambda, ast.GeneratorExp)


class Program:
    def __init__(self, cells: Sequence[Cell]) -> None:
        self.code = Code([cell.code for cell in cells])
        self.work = Work(self.code)
        self._traces = [cell.trace or Trace() for cell in cells]
        self._sends_functions = self.code.imports(_SENDERS)
        self.ran_in = cache(lambda cell: self._ran_from([cell]))
        self._own: dict[int, list[Statement]] = {}
        for statement in self.code.statements:
            if statement.source == "cell":
                self._own.setdefault(statement.cell, []).append(statement)
        for own in self._own.values():
            own.sort(key=_position)

    def at(self, place: Place) -> Statement | None:
        """The last statement to start at or before it."""
        cell, line, column = place
        if not (own := self._own.get(cell)):
            return None
        return own[max(0, bisect_right(own, (own[0].node.lineno + line, column), key=_position) - 1)]

    def _at_all(self, places: Iterable[Place]) -> set[Statement]:
        return set(filter(None, map(self.at, places)))

    def is_followed(self, statement: Statement) -> bool:
        """Whether the kernel saw its function, or else its cell, at work."""
        return statement.source == "cell" and (statement.function or statement.cell) in self._followed

    @cached_property
    def _followed(self) -> set[Statement | int]:
        return {each.function or each.cell for each in self._entered}

    @cached_property
    def _entered(self) -> set[Statement]:
        return self._at_all(place for trace in self._traces for place in trace.entered)

    @cached_property
    def ran(self) -> set[Statement]:
        return self._ran_from(range(1, len(self._traces) + 1))

    @cached_property
    def idle(self) -> list[Statement]:
        """What never ran. A handler that was not needed is not among it."""
        return [each for each in self.code.statements if each not in self.ran and not each.in_handler]

    def preparing(self, unrun: set[Statement], ran: set[Statement]) -> set[Statement]:
        """What ran only to build the input of code that did not."""
        functions = {each.function for each in unrun}
        callers = (each for each in self.idle if not functions.isdisjoint(self.code.named_by(each)))
        own = {function: _locals(function) for function in {each.function for each in self.idle}}
        needed = {name for each in unrun.union(callers) for name in each.reads - own[each.function]}
        builders = {each for each in ran if not each.function and self.work.only_builds(each)}
        needed -= {name for each in ran - builders if self.work.of(each) for name in each.reads}
        return {each for each in builders if any(inner.sets & needed for inner in each.within())}

    def is_in_a_loop_that_ended(self, statement: Statement) -> bool:
        """Whether a loop around it was reached, and so ran to its end even if it made no pass."""
        loops = (each for each in (statement, *statement.above()) if isinstance(each.node, LOOPS))
        return any(self._block_of[loop] in self._entered for loop in loops)

    def ran_after(self, cell: int, entered: int, also: Iterable[Statement] = ()) -> set[Statement]:
        """What ran in a cell after that many of its blocks, or of `also`, with the functions that these called."""
        later, ran = self._at_all(self._traces[cell - 1].entered[entered:]), self.ran_in(cell)
        first = {each for each in ran if self._block_of[each] in later} | ran.intersection(also)
        return self.code.reach(first) & ran

    def cut_short(self, caught: Caught) -> set[Statement]:
        """The statements in which the error arose, and all that would have followed up to its guard's end."""
        guard, cut = self.at(caught.guard), set[Statement]()
        failing = list(filter(None, map(self.at, caught.calls)))
        for statement in failing:
            for each in (statement, *statement.above()):
                if each is guard or isinstance(each.node, FUNCTIONS):
                    break
                following = each.siblings[each.siblings.index(each) + 1 :]
                if (
                    each.parent
                    and isinstance(each.parent.node, ast.Try)
                    and each.siblings is each.parent.bodies[0]
                ):
                    following += each.parent.bodies[1]
                if isinstance(each.node, LOOPS) or (each is statement and each.bodies):
                    following.append(each)
                cut.update(all_of(following))
        # The outer calls had begun, so only the rest of them is lost.
        return self.code.reach(cut.union(failing[-1:])).union(failing)

    def leaves_a_loop(self, caught: Caught) -> bool:
        inside_of = {above for each in self._at_all(caught.calls) for above in each.above()}
        return any(isinstance(each.node, LOOPS) for each in inside_of & self.cut_short(caught))

    @cached_property
    def _block_of(self) -> dict[Statement, Statement | None]:
        """The statement that starts each one's block."""
        starts = self._at_all(place for trace in self._traces for place in trace.blocks)
        blocks: dict[Statement, Statement | None] = {}
        latest: dict[int, Statement | None] = {}  # in each body
        for each in self.code.statements:
            above = each.parent and not isinstance(each.parent.node, FUNCTIONS) and blocks[each.parent]
            blocks[each] = each if each in starts else latest.get(id(each.siblings), above or None)
            latest[id(each.siblings)] = blocks[each]
        return blocks

    def _ran_from(self, cells: Sequence[int]) -> set[Statement]:
        entered = self._at_all(place for number in cells for place in self._traces[number - 1].entered)
        pending = [each for each in self.code.statements if self._block_of[each] in entered]
        own = (each for number in cells for each in self._own.get(number, ()))
        pending += (each for each in own if self._is_assumed(each) and not each.function)
        ran, opened = set[Statement](), set[Statement]()
        while pending:
            statement = pending.pop()
            if statement in ran or self._is_put_off(statement):
                continue
            ran.add(statement)
            for function in set(self.code.named_by(statement)) - opened:
                opened.add(function)
                sent = self._sends_functions and function not in self._followed
                pending += (
                    each
                    for each in inside(function)
                    if self._is_assumed(each) or (sent and not each.in_handler)
                )
            if self._launches(statement):
                pending += self._texts(
                    statement.cell, isinstance(statement.node, ast.Import | ast.ImportFrom)
                )
        return ran - {each for each in ran if isinstance(each.node, LOOPS) and self._made_no_pass(each, ran)}

    def _made_no_pass(self, loop: Statement, ran: set[Statement]) -> bool:
        """Whether it never got to the load on its main path, or only said that it would not work."""
        leaves = [each for each in loop.within() if not (each.bodies or each.in_handler)]
        done = ran.intersection(leaves)
        main = [each for each in loop.bodies[0] if not isinstance(each.node, ast.If)]
        loads = [each for each in all_of(main) if self.work.of(each) and not each.in_handler]
        says = (each for each in leaves if each.called & words.PRINTS or isinstance(each.node, _JUMPS))
        return (bool(loads) and ran.isdisjoint(loads)) or (len(done) < len(leaves) and done.issubset(says))

    def _is_assumed(self, statement: Statement) -> bool:
        return not (self._block_of[statement] or statement.in_handler)

    def _texts(self, cell: int, imported: bool) -> Iterator[Statement]:
        for each in self.code.statements:
            shut = imported and any(above.is_main_guard for above in each.above())
            if each.source == "text" and each.cell <= cell and not (each.function or each.in_handler or shut):
                yield each

    def _launches(self, statement: Statement) -> bool:
        """Whether it may run a program that the code holds as text."""
        if isinstance(statement.node, ast.Import | ast.ImportFrom):
            module = getattr(statement.node, "module", None) or statement.node.names[0].name
            return module in self.code.saved_modules
        commands = list(self.code.commands(statement))
        handed_on = not commands and any(
            name_of(part) in words.LAUNCHES and self.code.dotted(part).startswith(("os.", "subprocess."))
            for part in statement.parts
        )
        runs = any(not plain for command in commands for _, plain in words.programs(command))
        return runs or handed_on or bool(statement.called & words.EVALUATES)

    def _is_put_off(self, statement: Statement) -> bool:
        """A thread where none is started, or a lambda or a generator under a name that nothing reads."""
        if not self._starts and self.code.hands_on(statement.calls, words.WRAPPERS):
            return True
        value = statement.node.value if isinstance(statement.node, ast.Assign) else None
        lazy = isinstance(value, _LAZY) or (
            isinstance(value, ast.Call) and getattr(value.func, "id", "") == "map"
        )
        return lazy and bool(statement.sets) and not statement.sets & self._read

    @cached_property
    def _starts(self) -> bool:
        parts = (part for each in self.code.statements if each.source != "comment" for part in each.parts)
        methods = (part for part in parts if isinstance(part, ast.Attribute) and not self.code.dotted(part))
        return any(method.attr in ("start", "run") for method in methods)

    @cached_property
    def _read(self) -> set[str]:
        return {name for each in self.code.statements if each.source != "comment" for name in each.reads}


def _locals(function: Statement | None) -> set[str]:
    if function is None:
        return set()
    stored = (part for each in inside(function) for part in each.parts if isinstance(part, ast.Name))
    arguments = {part.arg for part in ast.walk(function.node) if isinstance(part, ast.arg)}
    return arguments | {part.id for part in stored if isinstance(part.ctx, ast.Store)}


def _position(statement: Statement) -> tuple[int, int]:
    return statement.node.lineno, statement.node.col_offset
