"""System call filters: what is refused outright, and what the warden is asked about."""

import ctypes
import errno
import fcntl
import mmap
import os
import struct
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from typing import Literal, NamedTuple

from circle_kernel.confine.linux import call
from circle_kernel.confine.syscalls import ARCHITECTURES, NUMBERS
from circle_kernel.units import MIB

NOTIFY, _ALLOW = 0x7FC00000, 0x7FFF0000
SIGNAL_CALLS = ("kill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo")
LISTENER_TAKEN = "another program's seccomp listener watches this process, and Linux allows only one"
_LOAD, _IF_EQUAL, _IF_ABOVE, _IF_AT_LEAST, _IF_BITS, _RETURN = 0x20, 0x15, 0x25, 0x35, 0x45, 0x06
_X32_CALLS, _NEW_USER_NAMESPACE, _MAP_NORESERVE = 0x40000000, 0x10000000, 0x4000
_MAP_DENYWRITE = 0x0800  # it marks the loader's mappings of libraries
_SET_FILTER, _NEW_LISTENER, _UNINTERRUPTED = 1, 8, 32
_RECEIVE, _SEND, _CONTINUE = 0xC0502100, 0xC0182101, 1
_ADD_DESCRIPTOR, _IN_PLACE, _AS_ANSWER = 0x40182103, 1, 2
# TIOCSTI and TIOCLINUX, which type into a terminal, and TIOCSETD, which loads a driver.
_TERMINAL_REQUESTS = (0x5412, 0x541C, 0x5423)
_AT_FDCWD, _LONGEST_PATH = -100, 4096
# Memory outside any process or quota, ways around the filter, and Linux's riskiest surfaces.
_ABSENT = (
    "memfd_create memfd_secret shmget msgget semget mq_open clone3 io_uring_setup userfaultfd bpf "
    "perf_event_open add_key request_key keyctl"
)


_Instruction = tuple[int, int, int, int]
_MISS = -1  # a jump to the next rule, resolved once this rule's length is known


class Test(NamedTuple):
    """A condition on one argument. Only `>=` looks at all 64 bits."""

    argument: int
    operator: Literal["==", "!=", "has", "lacks", ">="]
    value: int


class Rule:
    """The first rule whose call and tests all match decides."""

    def __init__(self, name: str, action: int, *tests: Test) -> None:
        self.name, self.action, self.tests = name, action, tests


class Question(NamedTuple):
    """A call that waits for the warden's answer."""

    id: int
    pid: int
    name: str
    arguments: tuple[int, ...]
    listener: int = -1


def refuse(code: int) -> int:
    """The action that fails with this errno. With 0, the call does nothing and reports success."""
    return 0x00050000 | code


def common_rules(largest_allocation: int) -> list[Rule]:
    denied = refuse(errno.EPERM)
    return [
        # Linux would refuse these without a trace, and code that catches the error would look harmless.
        Rule(
            "mmap",
            NOTIFY,
            Test(1, ">=", largest_allocation),
            Test(2, "has", mmap.PROT_WRITE),
            Test(3, "has", mmap.MAP_ANONYMOUS),
            Test(3, "lacks", _MAP_NORESERVE),
        ),
        # A mapped file's pages look like memory, and a full disk kills whoever writes to them.
        Rule(
            "mmap",
            NOTIFY,
            Test(3, "lacks", mmap.MAP_ANONYMOUS),
            Test(3, "has", mmap.MAP_SHARED),
            Test(1, ">=", MIB // 16),
        ),
        Rule("mmap", NOTIFY, Test(3, "lacks", mmap.MAP_ANONYMOUS | _MAP_DENYWRITE), Test(1, ">=", 4 * MIB)),
        Rule("exit_group", NOTIFY, Test(0, "!=", 0)),
        Rule("mremap", NOTIFY, Test(2, ">=", largest_allocation)),
        Rule("fallocate", NOTIFY, Test(3, ">=", MIB // 16)),
        Rule("ftruncate", NOTIFY),  # SQLite gives back a full disk faster than any sampler looks
        Rule("sched_setaffinity", refuse(0)),  # the warden chooses the cores
        Rule("clone", denied, Test(0, "has", _NEW_USER_NAMESPACE)),
        *(Rule("ioctl", denied, Test(1, "==", request)) for request in _TERMINAL_REQUESTS),
        *(Rule(name, denied) for name in ("unshare", "setns", "mount", "ptrace", "syslog")),
        *(Rule(name, refuse(errno.ENOSYS)) for name in _ABSENT.split()),
    ]


@cache
def number(name: str) -> int | None:
    return NUMBERS[name][_architecture()[0]]


def install(rules: Iterable[Rule], uninterrupted: bool = False) -> int:
    """Filter this thread and all that it starts. Returns the descriptor on which questions arrive.

    If calls are `uninterrupted`, which needs Linux 5.19, no signal ends one that the warden has taken up.
    """
    flags = _NEW_LISTENER | (_UNINTERRUPTED if uninterrupted else 0)
    foreign = (_RETURN, 0, 0, refuse(errno.ENOSYS))
    program = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, _architecture()[1]), foreign]
    program += [(_LOAD, 0, 0, 0), (_IF_AT_LEAST, 0, 1, _X32_CALLS), foreign]
    for rule in rules:
        program += _compile(rule)
    program.append((_RETURN, 0, 0, _ALLOW))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    try:
        return call("syscall", number("seccomp"), _SET_FILTER, flags, header, label="seccomp")
    except OSError as error:
        # Without a listener, code could pass a limit and leave no trace, so there is no fallback.
        raise OSError(LISTENER_TAKEN) if error.errno == errno.EBUSY else error from None


def receive(listener: int) -> Question | None:
    """None if the caller died meanwhile."""
    data = bytearray(80)
    try:
        fcntl.ioctl(listener, _RECEIVE, data)
    except OSError:
        return None
    question_id, pid, _, call_number, _, _, *arguments = struct.unpack("QIIiIQ6Q", data)
    name = next(name for name in NUMBERS if number(name) == call_number)
    return Question(question_id, pid, name, tuple(arguments), listener)


def path_of(question: Question, argument: int) -> str:
    """The path in that argument, as the warden can reach it. A folder's descriptor comes first, if it is second."""
    process = f"/proc/{question.pid}"
    folder = ctypes.c_int(question.arguments[0]).value if argument else _AT_FDCWD
    with open(f"{process}/mem", "rb", buffering=0) as memory:
        text, ended, _ = os.pread(memory.fileno(), _LONGEST_PATH, question.arguments[argument]).partition(
            b"\0"
        )
    if not ended:
        raise ValueError("the path is too long")
    path = os.fsdecode(text)
    if path.startswith("/proc/self/"):  # as in the C library's lchmod
        return process + path.removeprefix("/proc/self")
    start = "root" if path.startswith("/") else "cwd/" if folder == _AT_FDCWD else f"fd/{folder}/"
    return f"{process}/{start}{path}"


def answer(listener: int, question: Question, code: int | None) -> None:
    """Fail the call with this errno. With 0 it only reports success, and with None it goes ahead."""
    with suppress(OSError):  # the caller died meanwhile
        fcntl.ioctl(
            listener,
            _SEND,
            struct.pack("QqiI", question.id, 0, -(code or 0), _CONTINUE if code is None else 0),
        )


def hand_over(question: Question, descriptor: int, flags: int, in_place_of: int | None = None) -> None:
    """The caller gets a copy in place of one of its own.

    Or else its call returns the copy, and any later answer is ignored. That needs Linux 5.14.
    """
    how = _AS_ANSWER if in_place_of is None else _IN_PLACE
    request = struct.pack("Q4I", question.id, how, descriptor, in_place_of or 0, flags & os.O_CLOEXEC)
    fcntl.ioctl(question.listener, _ADD_DESCRIPTOR, request)


def _architecture() -> tuple[int, int]:
    if (machine := os.uname().machine) not in ARCHITECTURES:
        raise OSError(f"there is no system call table for {machine}")
    return ARCHITECTURES[machine]


def _compile(rule: Rule) -> list[_Instruction]:
    if (call_number := number(rule.name)) is None:
        return []
    steps = [(_LOAD, 0, 0, 0), (_IF_EQUAL, 0, _MISS, call_number)]
    for argument, operator, value in rule.tests:
        low = 16 + 8 * argument
        if operator == ">=":
            steps += [
                (_LOAD, 0, 0, low + 4),
                (_IF_ABOVE, 3, 0, value >> 32),
                (_IF_EQUAL, 0, _MISS, value >> 32),
            ]
            steps += [(_LOAD, 0, 0, low), (_IF_AT_LEAST, 0, _MISS, value & 0xFFFFFFFF)]
        else:
            jumps = (0, _MISS) if operator in ("==", "has") else (_MISS, 0)
            steps += [
                (_LOAD, 0, 0, low),
                (_IF_EQUAL if operator in ("==", "!=") else _IF_BITS, *jumps, value),
            ]
    steps.append((_RETURN, 0, 0, rule.action))
    return [
        (code, rest if yes == _MISS else yes, rest if no == _MISS else no, value)
        for rest, (code, yes, no, value) in zip(range(len(steps) - 1, -1, -1), steps, strict=True)
    ]
