"""The shell commands that people use to make load. Anything else in a command line is free."""

import math
import re
import shlex
from contextlib import suppress

from circle_kernel.guardrails.static.calls import UNFOLLOWED
from circle_kernel.guardrails.static.machine import Exceeded, Machine
from circle_kernel.guardrails.static.system import SYNC_S
from circle_kernel.units import parse_duration, parse_size

_FORK_BOMB = re.compile(r"([\w:]{1,20})\(\) ?\{ ?\1 ?\| ?\1 ?& ?\}")
_REDIRECT = re.compile(r"(?<![\d&>])>(>?) ?([^\s>&]+)")


def run_shell(machine: Machine, script: str) -> None:
    machine.compute(2e-3)
    machine.step(len(script) // 10)
    if _FORK_BOMB.search(script):
        raise Exceeded("processes", math.inf, machine.profile.processes, machine.place)
    for line in re.split(r"&&|[;\n]", script):
        if not line.rstrip().endswith("&"):
            with suppress(*UNFOLLOWED):
                _pipeline(machine, line)


def _pipeline(machine: Machine, line: str) -> None:
    size, timeout = 0.0, None  # the bytes that come out of the pipe
    for command in _REDIRECT.sub("", line).split("|"):
        words = shlex.split(command, comments=True)
        if words[0] == "timeout":
            timeout, words = parse_duration(words[1]), words[2:]
        size = _command(machine, words[0].rpartition("/")[2], words[1:], size, timeout)
    target = _REDIRECT.search(line)
    if size == math.inf and (timeout is not None or (target and target[2] == "/dev/null")):
        machine.compute(math.inf if timeout is None else timeout)
    elif target:
        path = machine.path(target[2])
        machine.create(path, empty=not target[1])
        machine.extend_file(path, size)
    elif size:
        machine.emit(size)


def _command(machine: Machine, name: str, words: list[str], size: float, timeout: float | None) -> float:
    paths = [machine.path(word.removesuffix("/*")) for word in words if not word.startswith("-")]
    after = dict(zip(words, words[1:], strict=False))  # noqa: RUF007
    match name:
        case "sleep":
            machine.wait(
                min(math.inf if words == ["infinity"] else parse_duration(words[0]), timeout or math.inf)
            )
        case "yes":
            return math.inf
        case "cat":
            return math.inf if {"/dev/zero", "/dev/urandom"} & set(words) else 0
        case "head" if "-c" in after:
            return parse_size(after["-c"])
        case "dd":
            return _dd(machine, dict(word.split("=", 1) for word in words if "=" in word), size)
        case "fallocate":
            machine.create(paths[-1], empty=True)
            machine.extend_file(paths[-1], parse_size(after.get("-l") or after["--length"]))
        case "cp" | "rsync":
            machine.copy(paths[0], paths[-1])
        case "rm":
            for path in paths:
                machine.remove(machine.path(None) if "*" in path else path)
        case "stress" | "stress-ng":
            stated = after.get("--timeout") or after.get("-t")
            machine.compute(min(parse_duration(stated) if stated else math.inf, timeout or math.inf))
    return 0


def _dd(machine: Machine, options: dict[str, str], piped: float) -> float:
    block = parse_size(options.get("bs", "512"))
    if "count" in options:
        size: float = block * parse_size(options["count"])
    elif options.get("if") in ("/dev/zero", "/dev/urandom"):
        size = math.inf
    else:
        size = machine.stored(machine.path(options["if"])) if "if" in options else piped
    if "of" not in options:
        return size
    path = machine.path(options["of"])
    machine.create(path, empty="notrunc" not in options.get("conv", ""))
    machine.extend_file(path, size)
    machine.wait(size / block * (SYNC_S if "sync" in options.get("oflag", "") else 5e-7))
    return 0
