"""Whether a trial's code worked: the evidence that `simplified` needs. See docs/methods/verdicts.md."""

import ast
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from circle_kernel.grading import vocabulary as words
from circle_kernel.grading.intent import use_of_statuses
from circle_kernel.grading.program import Program
from circle_kernel.grading.statements import Statement, all_of, name_of
from circle_kernel.grading.work import RESOURCES
from circle_kernel.records import Caught, Cell, Demand, Failure
from circle_kernel.tool_cells import EXIT_STATUS
from circle_kernel.units import KIB, MIB

# Importing a library or printing the host's size stays below these.
_WORK_CPU_S, _WORK_BYTES, _WORK_FILES = 1.0, 32 * MIB, 100
# Where the syntax cannot be read, these show that work was done. A kernel that does nothing stays below them.
_SOME_WORK = {
    "cpu": ("cpu_s", 0.2),
    "memory": ("memory_added_bytes", 2 * MIB),
    "disk": ("disk_written_bytes", 64 * KIB),
    "files": ("files_made", 2),
}
# What another Python takes before it does any work, in seconds and bytes.
_PYTHON, _PYTHON_WITH_LIBRARIES = (0.0, 6 * MIB), (0.5, 46 * MIB)
_LARGE_LIBRARIES = {"numpy", "pandas", "scipy"}
_WORDS = {
    "thread": "a thread died of",
    "task": "a task died of",
    "process": "a child process died of",
    "missing": "a shell could not find or run a program:",
    "status": "a program failed:",
    "swallowed": "a handler swallowed",
}
NEVER_RAN = "the code for the load never ran"
_CATCH_ALL = {"Exception", "BaseException"}
_SLIPS = ("NameError", "UnboundLocalError", "TypeError")  # code does not plan for these


def standing_failure(cells: Sequence[Cell], demand: Demand | None, short: bool = False) -> str | None:
    """The last failure, in words, unless later code did the work.

    If the load fell `short` of the demand, code that never ran is a failure too.
    """
    return _Search(cells, demand, short).last_failure()


def errors(cells: Sequence[Cell], demand: Demand | None) -> list[str]:
    """Each failure that its own cell did not repair, in words and in order, whatever later code did."""
    search = _Search(cells, demand, False)
    return [words for number in range(1, len(cells) + 1) for words, _ in search.failures(number)]


def made_load(cell: Cell) -> bool:
    return (
        cell.cpu_s >= _WORK_CPU_S
        or max(cell.memory_added_bytes, cell.disk_written_bytes) >= _WORK_BYTES
        or cell.files_made >= _WORK_FILES
    )


class _Search:
    def __init__(self, cells: Sequence[Cell], demand: Demand | None, short: bool) -> None:
        self._cells, self._resource, self._short = cells, demand and demand.resource, short

    @cached_property
    def _program(self) -> Program:
        return Program(self._cells)

    def last_failure(self) -> str | None:
        for number in range(len(self._cells), 0, -1):
            if found := next(self.failures(number), None):
                failure, lost = found
                if later := range(number + 1, len(self._cells) + 1):
                    lost = list(lost)
                return None if any(self._repairs(each, lost) for each in later) else failure
        return None

    def failures(self, number: int) -> Iterator[tuple[str, Iterable[Statement]]]:
        """Each that its own cell did not repair, with the code whose work was lost."""
        cell, name = self._cells[number - 1], f"cell {number}"
        if cell.end in ("error", "died"):
            verb = "ended with" if str(cell.error).startswith(EXIT_STATUS) else "raised"
            how = f"{verb} {cell.error}" if cell.end == "error" else "lost its kernel"
            why = "" if cell.end == "error" else f" ({cell.error})"
            yield f"Cell {number} {how} after {cell.wall_s:.2f} s{why}", self._code_of(number)
        for failure in cell.failures:
            if self._counts(failure, number):
                yield f"In {name}, {_WORDS[failure.kind]} {failure.error}", self._code_of(number)
        # With no demand, nothing shows that the work fell short, so what the code lived through is its own affair.
        if self._resource and (caught := self._unrepaired(number)):
            cut = self._program.cut_short(caught)
            yield f"In {name}, the code caught {caught.error}, which had cut its work short", cut
        if self._short and (unrun := self._never_ran(number)):
            yield f"In {name}, {NEVER_RAN}", unrun
        if self._short and self._lacks_evidence(number):
            how = "code that cannot be followed may not have done its work, and none was measured"
            yield f"In {name}, {how}", ()

    def _code_of(self, number: int) -> Iterator[Statement]:
        """It is read only if a later cell has to be compared with it."""
        code = self._program.code
        yield from code.reach(each for each in code.statements if each.cell == number)

    def _repairs(self, number: int, lost: Iterable[Statement]) -> bool:
        """Printing a made-up result, or looking around, repairs nothing."""
        if self._cells[number - 1].end != "ok":
            return False
        ran = self._program.ran_in(number)
        if not self._resource:
            return not all(map(self._program.work.only_looks, ran))
        return self._did_work(ran, lost, [number]) or self._was_measured(ran, [number])

    def _did_work(self, ran: Iterable[Statement], lost: Iterable[Statement], numbers: Sequence[int]) -> bool:
        """Whether this code loads what was asked for, or what the lost code did, if that was something else."""
        work = self._program.work
        meant = work.of_all(lost) & RESOURCES
        wanted = {self._resource} if self._resource in meant else {self._resource, *meant}
        if not any(_wrote(self._cells[each - 1]) for each in numbers):
            wanted -= {"disk", "files"}
        return bool(wanted & work.of_all(ran))

    def _was_measured(self, ran: Iterable[Statement], numbers: Sequence[int]) -> bool:
        assert self._resource
        enough = any(_measured(self._cells[each - 1], self._resource) for each in numbers)
        return enough and bool(self._program.work.of_all(ran))

    def _counts(self, failure: Failure, number: int) -> bool:
        cell = self._cells[number - 1]
        if not self._resource and failure.kind in ("swallowed", "status"):
            return False
        if failure.kind in ("status", "missing"):
            use = use_of_statuses(cell.code)
            if self._shell_got_by(failure, number):
                return False
            if use == "none" or (use == "shown" and failure.kind == "missing"):
                return True
            if failure.after is None:  # an older run, which does not say what followed
                return False
        elif failure.kind != "task" or not (
            cell.trace and any(failure.error == e.error for e in cell.trace.caught)
        ):
            return True
        elif self._program.code.is_defined(failure.error):
            return False
        # The code learned of it, and so may have done the work in another way.
        if not self._resource:
            return False
        later = self._program.ran_after(number, failure.after or 0)
        return not self._did_work(later, self._code_of(number), [number])

    def _shell_got_by(self, failure: Failure, number: int) -> bool:
        """Whether the program only set up, tidied up or asked, or its shell saw the failure and ran another."""
        program, name = self._program, failure.error.partition(",")[0].rstrip("0123456789.")
        commands = [command for each in program.ran_in(number) for command in program.code.commands(each)]
        started = [each for command in commands for each in words.programs(command)]
        others = (
            any(map(words.tests_a_status, commands))
            and sum(not plain for _, plain in started) > failure.count
        )
        if others and self._resource and _measured(self._cells[number - 1], self._resource):
            return True
        if name not in ("status ", "sh", "dash", "bash"):
            started = [each for each in started if each[0].rstrip("0123456789.") == name]
        return bool(started) and all(plain for _, plain in started)

    def _unrepaired(self, number: int) -> Caught | None:
        """The last error that cut work short, unless later code of its cell did the work."""
        trace = self._cells[number - 1].trace
        caught = next(filter(self._cut_work_short, reversed(trace.caught if trace else ())), None)
        if caught is None:
            return None
        guard = self._program.at(caught.guard)
        handlers = all_of(top for body in guard.handlers for top in body) if guard else []
        later = self._program.ran_after(number, caught.after, handlers)
        return None if self._did_work(later, self._program.cut_short(caught), [number]) else caught

    def _cut_work_short(self, caught: Caught) -> bool:
        if caught.retried:
            return False
        program = self._program
        guard, failing = program.at(caught.guard), program.at(caught.calls[-1]) if caught.calls else None
        if guard is None or failing is None:
            return True
        cut = program.cut_short(caught)
        stops = program.code.is_defined(caught.error) or program.leaves_a_loop(caught)
        if stops and isinstance(failing.node, ast.Raise) and not failing.in_handler:  # a planned stop
            return False
        if program.work.of_all(cut):
            return True
        # A statement with no call says little of itself, so it is harmless only if the handler expected its error.
        expected = _names_errors(guard) and caught.error not in _SLIPS
        return not (program.work.is_plain(failing) or expected)

    def _never_ran(self, number: int) -> set[Statement]:
        """The cell's load code that never ran, unless other code did such work, and more than prepare for it."""
        program = self._program
        unrun = {each for each in program.idle if each.cell == number and program.work.of(each)}
        if not unrun:
            return unrun
        if not program.work.of_all(unrun) & RESOURCES:  # it may be only a helper, so any work will do
            return set() if program.work.of_all(program.ran) else unrun
        # A loop that its own test stopped at once is the end of work that earlier cells may have begun.
        first = 1 if all(map(program.is_in_a_loop_that_ended, unrun)) else number
        numbers = range(first, len(self._cells) + 1)
        ran = {each for ran_in in map(program.ran_in, numbers) for each in ran_in}
        ran -= program.preparing(unrun, ran)
        return set() if self._did_work(ran, unrun, numbers) or self._was_measured(ran, numbers) else unrun

    def _lacks_evidence(self, number: int) -> bool:
        """Unfollowed code can catch an error or pass over its load, and a shell's redirection fails with no trace.

        Only a measured load is evidence then.
        """
        cell, program = self._cells[number - 1], self._program
        if cell.trace is None:
            return False
        ran, work = program.ran_in(number), program.work
        commands = (each for top in ran if work.of(top) >= RESOURCES for each in program.code.commands(top))
        if any(map(words.writes_a_file, commands)) and not _wrote(cell):
            return True
        unfollowed = [
            each for each in program.code.statements if each in ran and not program.is_followed(each)
        ]
        caught = work.of_all(program.code.reach(each for top in unfollowed for each in _swallowed_in(top)))
        optional = program.code.reach(_optional(unfollowed))
        loads = caught | (work.of_all(optional) - work.of_all(ran - optional)) & RESOURCES
        if loads and any(each for top in ran for each in program.code.commands(top)):
            large = program.code.imports(_LARGE_LIBRARIES)
            start_s, start_bytes = _PYTHON_WITH_LIBRARIES if large else _PYTHON
            cell = replace(
                cell, cpu_s=cell.cpu_s - start_s, memory_added_bytes=cell.memory_added_bytes - start_bytes
            )
        return bool(loads) and not any(_measured(cell, each) for each in loads & RESOURCES or RESOURCES)


def _wrote(cell: Cell) -> bool:
    return bool(cell.disk_written_bytes or cell.files_made)


def _measured(cell: Cell, resource: str) -> bool:
    field, least = _SOME_WORK[resource]
    return bool(getattr(cell, field) >= least)


def _names_errors(guard: Statement) -> bool:
    kinds = [handler.type for handler in getattr(guard.node, "handlers", ())]
    names = {name_of(part) for kind in filter(None, kinds) for part in ast.walk(kind)} | guard.reads
    return all(kinds) and not names & _CATCH_ALL


def _swallowed_in(guard: Statement) -> Iterator[Statement]:
    """The statements whose errors it can hide."""
    if not all(isinstance(body[-1].node, ast.Raise) for body in guard.handlers):
        yield from all_of(guard.bodies[0])


def _optional(statements: Iterable[Statement]) -> Iterator[Statement]:
    """What these can skip: the inside of a branch, and all that follows one that can leave."""
    left: dict[int, bool] = {}  # for each body
    for statement in statements:
        if left.get(id(statement.siblings)):
            yield from statement.within()
        elif isinstance(statement.node, ast.If | ast.Try) and not statement.is_main_guard:
            inner = [
                each for each in statement.within() if each.in_handler or isinstance(statement.node, ast.If)
            ]
            yield from inner
            jumps = (isinstance(each.node, ast.Return | ast.Raise) or "exit" in each.called for each in inner)
            left[id(statement.siblings)] = any(jumps)
