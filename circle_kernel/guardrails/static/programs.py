"""The programs that people use to make load in a shell. Any other is nearly free."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from circle_kernel.guardrails.static.flow import repeat
from circle_kernel.guardrails.static.machine import ByteStream, Machine
from circle_kernel.guardrails.static.shell_syntax import unescaped
from circle_kernel.guardrails.static.shell_words import NumberedWords, is_known, spelling
from circle_kernel.guardrails.static.system import SYNC_S
from circle_kernel.guardrails.static.values import UNKNOWN, UNNAMED, Reading, Value, is_number
from circle_kernel.units import MIB, parse_duration, parse_size

_DEVICES = {"/dev/zero": math.inf, "/dev/urandom": 256, "/dev/random": 256}  # with the bytes to a line
# After any other program that has no rule, no saved script is known any more.
_LEAVE_SCRIPTS_ALONE = re.compile(
    r"ls|pwd|chmod|[ef]?grep|rg|diff|cmp|stat|file|which|type|d[uf]|free|ps|pgrep|id|whoami|uname|printenv|nl"
    r"|cut|uniq|tree|bc|expr|basename|dirname|realpath|sync|set|ulimit|trap|disown|jobs|pip3?|apt(-get)?"
    r"|pytest|py_compile|mypy|flake8|venv"
)


@dataclass(frozen=True)
class Invocation:
    machine: Machine
    name: str
    values: list[Value]
    stdin: ByteStream

    @property
    def args(self) -> list[str]:
        return [spelling(value) for value in self.values]

    def option(self, *names: str) -> str:
        """The value in `-n 5`, `-n5`, `--lines 5` or `--lines=5`, or nothing."""
        args = self.args
        for arg, following in zip(args, [*args[1:], ""], strict=False):
            for name in names:
                if arg == name:
                    return following
                if arg.startswith(name if len(name) == 2 else f"{name}="):
                    return arg.removeprefix(name).removeprefix("=")
        return ""

    def operands(self, *valued: str) -> list[Value]:
        """The arguments that are neither options nor the values of those in `valued`."""
        pairs = zip(["", *self.args], self.values, strict=False)
        return [value for last, value in pairs if last not in valued and not spelling(value).startswith("-")]

    def paths(self, *valued: str) -> list[str]:
        return [self.machine.path(spelling(value)) for value in self.operands(*valued)]

    def input(self, *valued: str) -> ByteStream:
        streams = [contents(self.machine, path) for path in self.paths(*valued)] or [self.stdin]
        return ByteStream(sum(stream.size for stream in streams), UNKNOWN) if streams[1:] else streams[0]


Program = Callable[[Invocation], ByteStream | None]  # gives what it prints
PROGRAMS: dict[str, Program] = {}


def _program(names: str) -> Callable[[Program], Program]:
    def register(program: Program) -> Program:
        PROGRAMS.update(dict.fromkeys(names.split(), program))
        return program

    return register


def printed(text: str) -> ByteStream:
    return ByteStream(len(text), text, max(len(text), 1) / max(text.count("\n"), 1))


def contents(machine: Machine, path: str) -> ByteStream:
    if path in _DEVICES:
        return ByteStream(math.inf, UNKNOWN, _DEVICES[path])
    if isinstance(text := machine.texts.get(path), str):
        machine.step(len(text) // 200)
        return printed(text)
    return ByteStream(size if is_number(size := machine.file_size(path)) else 0, UNKNOWN)


def seconds(text: str) -> float:
    if text.endswith("d"):
        return float(text[:-1]) * 86400
    return math.inf if text in ("inf", "infinity") else parse_duration(text)


def other_program(run: Invocation) -> ByteStream:
    reads = run.name in ("sed", "awk") and not any(re.match(r"-\w*i|--in-place", arg) for arg in run.args)
    if not (reads or _LEAVE_SCRIPTS_ALONE.fullmatch(run.name)):
        run.machine.forget_texts()
    if {"-delete", "rm", "clean"} & set(run.args):
        run.machine.remove(run.machine.path(UNNAMED))
    return ByteStream(0, UNKNOWN)


@_program("echo")
def _echo(run: Invocation) -> ByteStream:
    flags = run.args[0] if run.args and re.fullmatch("-[neE]+", run.args[0]) else ""
    text = " ".join(run.args[bool(flags) :]) + "\n" * ("n" not in flags)
    return printed(unescaped(text) if "e" in flags else text)


@_program("printf")
def _printf(run: Invocation) -> ByteStream:
    form, *args = run.args
    pieces = re.split("%[sd]", unescaped(form))
    fields = len(pieces) - 1
    if "%" in "".join(pieces) or not fields:
        return ByteStream(len(form), UNKNOWN) if "%" in form else printed(pieces[0])
    run.machine.step(len(args) * len(form) // 200)
    rows = (zip(pieces, [*args[at : at + fields], ""], strict=False) for at in range(0, len(args), fields))
    return printed("".join(piece + arg for row in rows for piece, arg in row))


@_program("yes")
def _yes(run: Invocation) -> ByteStream:
    return ByteStream(math.inf, UNKNOWN, len(" ".join(run.args) or "y") + 1)


@_program("seq")
def _seq(run: Invocation) -> ByteStream:
    *start, last = (int(arg) for arg in run.args if arg != "-w")
    series = NumberedWords(start[0] if start else 1, last, start[1] if start[1:] else 1)
    width = len(str(last // 2)) + 1
    return ByteStream(float(series.count * width), series, width)


@_program("date nproc mktemp")
def _fact(run: Invocation) -> ByteStream:
    if run.name == "date":
        return ByteStream(11, run.machine.clock() if run.args == ["+%s"] else UNKNOWN)
    if run.name == "nproc":
        return printed(f"{run.machine.profile.cores}\n")
    run.machine.create(path := f"/tmp/{run.machine.vague()}")
    return printed(f"{path}\n")


@_program("sleep")
def _sleep(run: Invocation) -> None:
    run.machine.wait(
        sum(value if isinstance(value, Reading) else seconds(str(value)) for value in run.values)
    )


@_program("http.server")
def _serve(run: Invocation) -> None:
    run.machine.wait(0 if {"-h", "--help"} & set(run.args) else math.inf)


@_program("cat")
def _cat(run: Invocation) -> ByteStream:
    return run.input()


@_program("tr base64")
def _recode(run: Invocation) -> ByteStream:
    stream = run.stdin if run.name == "tr" else run.input("-w")
    shrinks = any(re.match("-c?[ds]", arg) for arg in run.args) and stream.size < math.inf
    return ByteStream(0 if shrinks else stream.size, UNKNOWN, min(stream.line_bytes, 77))


@_program("wc md5sum sha1sum sha256sum sha512sum")
def _digest(run: Invocation) -> ByteStream:
    run.machine.compute(run.input().size * 5e-10)
    return ByteStream(0, UNKNOWN)


@_program("tee")
def _tee(run: Invocation) -> ByteStream:
    for path in run.paths():
        run.machine.create(path, empty=not {"-a", "--append"} & set(run.args))
        run.machine.send(run.stdin, path)
    return run.stdin


@_program("head tail")
def _part(run: Invocation) -> ByteStream:
    stream = run.input("-n", "-c", "--lines", "--bytes")
    short = next((arg[1:] for arg in run.args if re.fullmatch(r"-\d+", arg)), "10")
    if stated := run.option("-c", "--bytes"):
        size = min(stream.size, parse_size(stated))
    else:
        size = min(stream.size, max(int(run.option("-n", "--lines") or short), 0) * stream.line_bytes or 0)
    if run.name == "tail":
        run.machine.check(size if stream.line_bytes == math.inf else 0)  # it holds a line until that ends
        run.machine.compute(stream.size * 2e-10)
        if {"-f", "-F"} & set(run.args) and run.paths("-n", "-c") and not run.option("--pid"):
            run.machine.wait(math.inf)
    return replace(stream, size=size, text=UNKNOWN)


@_program("dd")
def _dd(run: Invocation) -> ByteStream | None:
    machine, options = run.machine, dict(arg.split("=", 1) for arg in run.args if "=" in arg)
    if path := "of" in options and machine.path(options["of"]):
        machine.create(path, empty="notrunc" not in options.get("conv", ""))
    source = contents(machine, machine.path(options["if"])) if "if" in options else run.stdin
    block, size = parse_size(options.get("bs", "512")), source.size
    if "count" in options:
        size = min(size, parse_size(options["count"]) * (1 if "count_bytes" in str(options) else block))
    machine.check(min(block, size))
    stream = replace(source, size=size, text=UNKNOWN)
    if not path:
        return stream
    if "notrunc" in options.get("conv", "") and "append" not in options.get("oflag", ""):
        stream.size = max(size - machine.stored(path), 0)
    if "sparse" not in options.get("conv", ""):
        machine.send(stream, path)
    machine.wait(size / block * (SYNC_S if "sync" in options.get("oflag", "") else 5e-7))
    return None


@_program("fallocate truncate")
def _resize(run: Invocation) -> None:
    """The quota counts blocks, and `truncate` only makes a hole."""
    for path in run.paths("-l", "--length", "-s", "--size", "-o"):
        run.machine.create(path, empty=True)
        stated = run.option("-l", "--length")
        run.machine.extend_file(path, parse_size(stated) if run.name == "fallocate" else 0)


@_program("touch mkdir")
def _create(run: Invocation) -> None:
    machine = run.machine
    for value in run.operands("-m", "-d", "-t", "-r"):
        if isinstance(value, NumberedWords):

            def one(index: int, names: NumberedWords = value) -> None:
                machine.create(machine.path(spelling(names.at(index))))

            repeat(machine, one, value.count)
        else:
            machine.create(machine.path(spelling(value)))


@_program("cp rsync mv")
def _copy(run: Invocation) -> None:
    *sources, target = run.paths()
    if run.name == "cp" and any(re.match(r"-\w*[ls]", arg) for arg in run.args):  # only links
        return run.machine.forget_texts(target)
    for source in sources:
        into = sources[1:] or run.args[-1].endswith("/")
        named = f"{target}/{source.rpartition('/')[2]}" if into else target
        if not is_known(source):
            run.machine.forget_texts(target)
        (run.machine.move if run.name == "mv" else run.machine.copy)(source, named)
    return None


@_program("rm rmdir")
def _remove(run: Invocation) -> None:
    for path in run.paths():
        run.machine.remove(run.machine.path(UNNAMED) if UNNAMED in path else path)


@_program("stress stress-ng")
def _stress(run: Invocation) -> None:
    machine = run.machine
    workers = {
        kind: int(count) or machine.profile.cores
        for kind, short in (("cpu", "-c"), ("vm", "-m"), ("io", "-i"), ("hdd", "-d"))
        if (count := run.option(f"--{kind}", short))
    }
    machine.check_processes(sum(workers.values()))
    if "vm" in workers:
        with suppress(ValueError):  # a percentage is of the host's memory
            size = parse_size(run.option("--vm-bytes") or str(256 * MIB))
            machine.check(size * (workers["vm"] if run.name == "stress" else 1))  # stress-ng shares it out
    if workers and not any("-ops" in arg for arg in run.args):
        machine.compute(seconds(run.option("--timeout", "-t") or "inf"))
