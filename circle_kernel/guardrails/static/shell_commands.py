"""A shell's simple commands: its built-ins, and the programs that run other code."""

import math
import re
from abc import abstractmethod
from dataclasses import replace

from circle_kernel.guardrails.static.flow import Jump, repeat
from circle_kernel.guardrails.static.functions import ShellRunner
from circle_kernel.guardrails.static.machine import ByteStream, Machine
from circle_kernel.guardrails.static.processes import run_for, run_python
from circle_kernel.guardrails.static.programs import PROGRAMS, Invocation, other_program, seconds
from circle_kernel.guardrails.static.shell_jobs import BackgroundJobs
from circle_kernel.guardrails.static.shell_syntax import Lines, ShellNode, ShellWord
from circle_kernel.guardrails.static.shell_words import NumberedWords, ShellWords, spelling, typed
from circle_kernel.guardrails.static.tasks import LASTING_S
from circle_kernel.guardrails.static.values import MISSING, UNKNOWN, Value
from circle_kernel.readers.cells import Unreadable

PRESUMED: Value = object()  # a program's status: `&&` goes on, but no test is decided by it

_BUILTIN_S, _PROGRAM_S = 2e-6, 6e-4
_MAX_CALL_DEPTH = 16
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*+)(\+?)=")
_PYTHON = re.compile(r"i?python[\d.]*")
_SHELLS = ("bash", "sh", "dash", "zsh")
_DECLARERS = ("export", "local", "declare", "readonly")
_TESTS = ("grep", "pgrep", "which", "type", "cmp", "diff")  # failing is one of their answers
# Programs that run the rest of their line, with their options that take a value.
_WRAPPERS = {
    "timeout": "-s -k --signal --kill-after",
    "nice": "-n",
    "env": "-u",
    "time": "-f -o",
    "sudo": "-u",
}
_WRAPPERS |= {"nohup": "", "setsid": "", "stdbuf": "", "exec": "", "xargs": "-n -P -I -L -d"}


class ShellCommands(ShellWords):
    def __init__(self, machine: Machine, run_shell: ShellRunner) -> None:
        super().__init__(machine)
        self.functions: dict[str, ShellNode] = {}
        self.jobs = BackgroundJobs(machine)
        self.doubts = 0  # how many undecided branches enclose the statement
        self._run_shell = run_shell
        self._calls: list[str] = []
        self._set_arguments(machine.process.arguments[1:])

    @abstractmethod
    def run(self, node: ShellNode) -> Value: ...

    @abstractmethod
    def read(self, script: str, lines: Lines) -> ShellNode: ...

    @abstractmethod
    def run_script(self, script: str, lines: Lines) -> None: ...

    @abstractmethod
    def new_shell(self) -> "ShellCommands": ...

    def may_leave(self) -> None:
        for loop in self.machine.loops[self.outer_loops :]:
            loop.may_end = True

    def command(self, node: ShellNode) -> Value:
        self.machine.compute(_BUILTIN_S)
        words, settings = list(node.words), {}
        declares = bool(words) and words[0].literal in _DECLARERS
        for word in words[declares:]:
            if found := word.parts[0].kind == "text" and _ASSIGNMENT.match(word.parts[0].value):
                rest = replace(word.parts[0], value=word.parts[0].value[found.end() :])
                value = self.value(ShellWord([rest, *word.parts[1:]], word.lines))
                settings[found[1]] = UNKNOWN if found[2] else typed(value)
            elif not declares:
                break
            del words[0]
        if declares or not words:
            for name, value in settings.items():
                self.assign(name, value)
            return PRESUMED
        values = [value for word in words for value in self.fields(word)]
        self.machine.place = (self.machine.place[0], node.line)
        name, args = spelling(values[0]), values[1:]
        if name in self.functions:
            return self._call(name, args)
        if (status := self._builtin(node, name, args)) is not None:
            return status
        return self._launch(values, settings)

    def _builtin(self, node: ShellNode, name: str, args: list[Value]) -> Value:
        machine, texts = self.machine, [spelling(arg) for arg in args]
        match name:
            case "true" | ":" | "false":
                return name != "false"
            case "test" | "[":
                return self.test(node, args[:-1] if name == "[" else args)
            case "break" | "continue":
                if args:
                    self.may_leave()
                raise Jump("break" if name == "break" else "continue")
            case "return" | "exit":
                raise Jump("return" if name == "return" else "raise")
            case "cd" | "pushd" | "popd":
                machine.change_folder(texts[-1] if texts and texts != ["-"] else UNKNOWN)
            case "wait":
                self.jobs.wait(texts)
            case "kill" | "pkill" | "killall":
                self.jobs.kill()
                self.may_leave()
                return UNKNOWN
            case "let":
                for word in node.words[1:]:
                    self.arithmetic(word)
            case "read" | "unset" | "getopts" | "shift" | "command":
                for variable in [*"123456789@*#"] if name == "shift" else texts:
                    self.assign(variable, UNKNOWN)
                return UNKNOWN
            case "source" | "." | "eval":
                code = " ".join(texts) if name == "eval" else machine.texts.get(machine.path(texts[0]))
                if isinstance(code, str):
                    return self.run(self.read(code, self._lines(code)))
            case _:
                return None
        return PRESUMED

    def _set_arguments(self, args: list[Value]) -> None:
        for position in range(9):
            value = typed(args[position]) if position < len(args) else MISSING
            if value is not MISSING or str(position + 1) in self.variables:
                self.machine.write(self.variables, str(position + 1), value)
        self.assign("#", len(args))
        self.assign("@", " ".join(map(spelling, args)))

    def _call(self, name: str, args: list[Value]) -> Value:
        if len(self._calls) > _MAX_CALL_DEPTH or (self.doubts and name in self._calls):
            return UNKNOWN
        outer = {key: self.variables.get(key, MISSING) for key in "123456789#@"}
        self._set_arguments(args)
        self._calls.append(name)
        try:
            self.run(self.functions[name])
        except Jump as jump:
            if jump.kind != "return":
                raise
        finally:
            self._calls.pop()
            for key, value in outer.items():
                self.machine.write(self.variables, key, value)
        return PRESUMED

    def _launch(self, values: list[Value], settings: dict[str, Value]) -> Value:
        machine, path = self.machine, spelling(values[0])
        machine.step(len(values))
        run = Invocation(machine, path.rpartition("/")[2], values[1:], machine.process.stdin)
        machine.compute(0 if run.name in ("echo", "printf") else _PROGRAM_S)
        if "/" in path and isinstance(code := machine.texts.get(machine.path(path)), str):
            first = code.partition("\n")[0]
            if first.startswith("#!") and not re.search(r"python|sh\b", first):
                return self._program(run)
            return self._script(code, values, settings, python=first.startswith("#!") and "python" in first)
        if run.name in _WRAPPERS:
            return self._wrapped(run, settings)
        if run.name in _SHELLS or _PYTHON.fullmatch(run.name):
            return self._interpreter(run, settings)
        if run.name == "uv" and run.args[:1] == ["run"] and run.args[1:]:
            return self._launch(["python"] * run.args[1].endswith(".py") + run.values[1:], settings)
        return self._program(run)

    def _program(self, run: Invocation) -> Value:
        output = ByteStream(0, UNKNOWN)  # if its arguments cannot be followed
        stored = self.machine.stored("")
        try:
            output = PROGRAMS.get(run.name, other_program)(run) or ByteStream()
        except ValueError:
            return PRESUMED
        finally:
            self.machine.send(output, self.machine.process.stdout)
        # A loop that writes until writing fails means to run until a limit stops it.
        if run.name == "sleep" or (run.name in ("dd", "fallocate") and self.machine.stored("") > stored):
            return True
        return UNKNOWN if run.name in _TESTS else PRESUMED

    def _wrapped(self, run: Invocation, settings: dict[str, Value]) -> Value:
        args, at = run.args, 0
        while at < len(args) and (args[at].startswith("-") or _ASSIGNMENT.match(args[at])):
            if found := _ASSIGNMENT.match(args[at]):
                settings = settings | {found[1]: typed(args[at][found.end() :])}
            at += 1 + (args[at] in _WRAPPERS[run.name].split())
        if not (rest := run.values[at:]):
            return PRESUMED
        if run.name == "timeout":
            run_for(self.machine, seconds(args[at]) or math.inf, lambda: self._launch(rest[1:], settings))
        elif run.name == "xargs":
            self._xargs(replace(run, values=run.values[:at]), rest, settings)
        else:
            return self._launch(rest, settings)
        return PRESUMED

    def _xargs(self, run: Invocation, command: list[Value], settings: dict[str, Value]) -> None:
        items, mark = run.stdin.text, run.option("-I")
        if not isinstance(items, NumberedWords):
            self._program(replace(run, values=command))
        elif not mark and run.option("-n") != "1":
            self._launch([*command, items], settings)
        else:
            width = min(int(run.option("-P") or 1) or items.count, items.count) or 1

            def one_round(index: int) -> None:
                item = spelling(items.at(index * width))
                filled = [spelling(value).replace(mark, item) for value in command] if mark else []
                started = self.machine.meters["clock"]
                self._launch(filled or [*command, item], settings)
                if self.machine.meters["clock"] - started > LASTING_S:
                    self.machine.check_processes(width)

            repeat(self.machine, one_round, math.ceil(items.count / width))

    def _interpreter(self, run: Invocation, settings: dict[str, Value]) -> Value:
        """`python` or `bash`, with its program in an argument, a file or its input."""
        machine, args, at, python = self.machine, run.args, 0, run.name not in _SHELLS
        while at < len(args) and re.fullmatch("-.+", args[at]):
            if re.fullmatch(
                "--version|--help|-V+|-h" if python else "--version|--help|-[a-mo-z]*+n[a-z]*", args[at]
            ):
                return PRESUMED
            if re.fullmatch("-[A-Za-z]*c", args[at]):
                arguments = ["-c"] * python + run.values[at + 2 :]
                return self._script(args[at + 1], arguments, settings, python=python)
            if python and args[at] == "-m":
                module = args[at + 1]
                args[at + 1] = module.replace(".", "/") + ".py"
                if machine.path(args[at + 1]) not in machine.texts:
                    return self._program(replace(run, name=module, values=run.values[at + 2 :]))
            at += 1 + bool(re.fullmatch("-[WX]" if python else "-[a-z]*o", args[at]))
        piped = args[at : at + 1] in ([], ["-"])
        code = run.stdin.text if piped else machine.texts.get(machine.path(args[at]))
        if not isinstance(code, str):
            return self._program(run)
        return self._script(code, run.values[at:] or [""], settings, python=python)

    def _lines(self, code: str) -> Lines:
        line = self.machine.place[1]
        return self.origins.get(code.rstrip("\n"), (line, line))

    def _script(
        self, code: str, arguments: list[Value], settings: dict[str, Value], *, python: bool
    ) -> Value:
        machine, lines = self.machine, self._lines(code)
        machine.step(len(self.variables) // 8)
        environment = None if machine.process.environment is None else self.variables | settings
        # What the child prints is not known as text.
        machine.send(ByteStream(0, UNKNOWN), machine.process.stdout)
        try:
            with machine.child(replace(machine.process, arguments=arguments, environment=environment)):
                if python:
                    return PRESUMED if run_python(machine, code, lines, self._run_shell) else UNKNOWN
                self.new_shell().run_script(code, lines)
        except Unreadable:
            machine.forget_texts()
            return UNKNOWN
        return PRESUMED
