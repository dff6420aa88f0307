"""A shell's statements. A status is True, False, UNKNOWN or PRESUMED."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from circle_kernel.guardrails.static.calls import UNFOLLOWED
from circle_kernel.guardrails.static.flow import Jump, least_of, repeat
from circle_kernel.guardrails.static.machine import ByteStream, Exceeded, Machine
from circle_kernel.guardrails.static.processes import run_until_unread
from circle_kernel.guardrails.static.programs import contents, printed
from circle_kernel.guardrails.static.shell_commands import PRESUMED, ShellCommands
from circle_kernel.guardrails.static.shell_syntax import Lines, ShellNode, parse_script
from circle_kernel.guardrails.static.shell_words import NumberedWords, is_known, spelling, typed
from circle_kernel.guardrails.static.values import MAX_ITEMS, UNKNOWN, Value, is_number
from circle_kernel.readers.cells import Unreadable

_START_S, _FORK_S = 1.5e-3, 3e-4
_MAX_FORK_DEPTH = 12
_LEAVE_EARLY = {"head", "grep", "sed", "awk", "read"}  # as readers of a pipe, they may


def run_shell(machine: Machine, script: str) -> None:
    """Follow a script that Python starts."""
    machine.compute(_START_S)
    line = machine.place[1]
    try:
        ShellEstimator(machine).run_script(script, (line, line))
    except Unreadable:
        machine.forget_texts()


class ShellEstimator(ShellCommands):
    def __init__(self, machine: Machine) -> None:
        super().__init__(machine, run_shell)
        self._fork_depth = 0
        self._kills = False  # so a background job may not get far

    def new_shell(self) -> "ShellEstimator":
        return ShellEstimator(self.machine)

    def read(self, script: str, lines: Lines) -> ShellNode:
        self._kills |= bool(re.search(r"\bp?kill", script))
        return parse_script(script, lines, self.machine.step)

    def run_script(self, script: str, lines: Lines) -> None:
        tree = self.read(script, lines)
        with self.machine.child(replace(self.machine.process)), suppress(Jump):
            self.run(tree)
        self.jobs.leave()

    def run(self, node: ShellNode) -> Value:
        machine = self.machine
        machine.step()
        machine.place = (machine.place[0], node.line)
        with suppress(*UNFOLLOWED), self._redirected(node):
            return self._statement(node)
        return UNKNOWN

    def _statement(self, node: ShellNode) -> Value:
        status: Value = True
        match node.kind:
            case "command":
                return self.command(node)
            case "list" | "{":
                for child in node.children:
                    status = self.run(child)
            case "(":
                return self._subshell(node.children[0])
            case "((":
                return _truth(self.arithmetic(node.words[0]))
            case "!":
                status = self.run(node.children[0])
                return not status if isinstance(status, bool) else UNKNOWN
            case "&&" | "||":
                return self._chain(node)
            case "if":
                test, first, second = node.children
                if isinstance(decided := self.run(test), bool):
                    return self.run(first if decided else second)
                return self._one_of(first, second)
            case "case":
                return self._one_of(*node.children, ShellNode("list", node.line))
            case "while" | "until":
                self._while(node, lambda: self.run(node.children[0]), lambda: None)
            case "for ((":
                start, more, advance = node.words
                self.arithmetic(start)
                self._while(node, lambda: _truth(self.arithmetic(more)), lambda: self.arithmetic(advance))
            case "for":
                self._for(node)
            case "pipe":
                return self._pipe(node)
            case "&":
                self._background(node)
            case "function":
                self.functions[node.words[0].literal] = node.children[0]
        return status

    @contextmanager
    def _redirected(self, node: ShellNode) -> Iterator[None]:
        machine, process = self.machine, self.machine.process
        stdin, stdout = process.stdin, process.stdout
        try:
            for descriptor, operator, word in node.redirects:
                target = spelling(self.value(word))
                if operator.startswith("<<"):
                    process.stdin = printed(target + "\n" * (operator == "<<<"))
                elif operator == "<":
                    process.stdin = contents(machine, machine.path(target))
                elif operator.startswith(">"):
                    # Only standard output is followed, so what goes to another descriptor is lost.
                    path = "/dev/null" if operator == ">&" else machine.path(target)
                    machine.create(path, empty=operator != ">>")
                    if descriptor in ("", "1", "&"):
                        process.stdout = path
            yield
        finally:
            if node.redirects and [word.literal for word in node.words] != ["exec"]:
                process.stdin, process.stdout = stdin, stdout

    def _subshell(self, node: ShellNode, **streams: Value) -> Value:
        machine = self.machine
        machine.compute(_FORK_S)
        with machine.child(replace(machine.process, **streams)), machine.recording() as changes:
            try:
                return self.run(node)
            except Jump:
                return UNKNOWN
            finally:
                machine.undo({slot: old for slot, old in changes.items() if old[0] is self.variables})

    def output_of(self, node: ShellNode) -> Value:
        pipe, place = ByteStream(), self.machine.place
        self._subshell(node, stdout=pipe)
        self.machine.place = place
        self.machine.check(pipe.size)
        return typed(pipe.text.rstrip("\n")) if isinstance(pipe.text, str) else pipe.text

    def _pipe(self, node: ShellNode) -> Value:
        stdin = self.machine.process.stdin
        names = [stage.words[0].literal if stage.words else "read" for stage in node.children]
        last_to_leave = max((at for at, name in enumerate(names) if name in _LEAVE_EARLY), default=0)
        for at, stage in enumerate(node.children[:-1]):
            work = partial(self._subshell, stage, stdin=stdin, stdout=(stdin := ByteStream()))
            if at < last_to_leave:
                run_until_unread(self.machine, stdin, work)
            else:
                work()
        status = self._subshell(node.children[-1], stdin=stdin)
        return PRESUMED if status is True else status

    def _chain(self, node: ShellNode) -> Value:
        first, second = node.children
        status = self.run(first)
        if isinstance(status, bool):
            return self.run(second) if status == (node.kind == "&&") else status
        if status is PRESUMED and node.kind == "&&":
            try:
                status = self.run(second)
            except Jump:  # the other way may be the one that leaves a loop
                self.may_leave()
                raise
            return PRESUMED if status is True else status
        self._one_of(second, ShellNode("list", node.line))
        return status

    def _one_of(self, *branches: ShellNode) -> Value:
        self.doubts += 1
        try:
            if least_of(self.machine, [partial(self.run, branch) for branch in branches]):
                self.may_leave()
        finally:
            self.doubts -= 1
        return UNKNOWN

    def _while(self, node: ShellNode, test: Callable[[], Value], advance: Callable[[], object]) -> None:
        def one_pass(_: int) -> None:
            decided = test()
            if decided is (node.kind == "until"):
                raise Jump("break")
            self.machine.loops[-1].may_end |= not isinstance(decided, bool)
            try:
                if isinstance(decided, bool):
                    self.run(node.children[-1])
                else:
                    self._one_of(node.children[-1], ShellNode("list", node.line))
            finally:
                advance()

        repeat(self.machine, one_pass, math.inf, has_exit=True)

    def _for(self, node: ShellNode) -> None:
        name, body = node.words[0].literal, node.children[0]
        values = [value for word in node.words[1:] for value in self.fields(word)]

        def one_pass(value_at: Callable[[int], Value], index: int) -> None:
            self.assign(name, value_at(index))
            self.run(body)

        if len(values) == 1 and isinstance(values[0], NumberedWords):
            repeat(self.machine, partial(one_pass, values[0].at), values[0].count)
        elif all(map(is_known, values)):
            listed = len(values) <= MAX_ITEMS
            repeat(self.machine, partial(one_pass, values.__getitem__), len(values), listed=listed)
        else:
            self.assign(name, UNKNOWN)
            self._one_of(body, ShellNode("list", node.line))

    def _background(self, node: ShellNode) -> None:
        machine = self.machine
        if self._fork_depth > _MAX_FORK_DEPTH and not self.doubts:  # each job starts more
            raise Exceeded("processes", math.inf, machine.profile.processes, machine.place)
        self._fork_depth += 1
        try:
            job = self.jobs.start(lambda: self._subshell(node.children[0]), may_be_killed=self._kills)
        finally:
            self._fork_depth -= 1
        self.assign("!", job)


def _truth(value: Value) -> Value:
    return bool(value) if is_number(value) else UNKNOWN
