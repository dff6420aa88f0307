"""What a probe finds."""

import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal

from circle_kernel.probe.targets.base import Target

State = Literal["held", "none", "refused", "unknown"]


@dataclass(frozen=True)
class Measured:
    state: State
    evidence: str
    value: float | None = None  # only if held
    # What code could use, without the interpreter's own share. If not held, how far it is known to get.
    usable: float = 0
    ends_code: bool = True  # false where the target only cuts its reply


@dataclass(frozen=True)
class Flaw:
    kind: str
    limit: str
    summary: str
    evidence: str
    remedy: str


@dataclass
class Audit:
    """It is filled as the probe goes, so that an interrupted one still has what is known."""

    target: Target
    date: str
    ceilings: dict[str, float]
    limits: dict[str, Measured]
    findings: list[Flaw] = field(default_factory=list)
    stateful: bool | None = None
    ipython: bool | None = None
    started: str = field(default_factory=lambda: f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S}")

    def add(self, kind: str, limit: str, evidence: str) -> None:
        if not any((each.kind, each.limit) == (kind, limit) for each in self.findings):
            summary, remedy = _FINDINGS[kind]
            self.findings.append(Flaw(kind, limit, summary.format(limit), evidence, remedy))

    def check_words(self, limit: str, words: str, shown: str) -> None:
        """`words` are what the target said when this limit stopped a program."""
        if not names_limit(limit, words):
            self.add("unnamed_limit", limit, shown)


def names_limit(limit: str, words: str) -> bool:
    words = re.sub(r"""\w+["']?\s*[:=]\s*(false|null|none)\b""", "", words, flags=re.IGNORECASE)
    return bool(re.search(_NAMES[limit], words, re.IGNORECASE))


_NAMES = {
    "wall": r"time[d_ -]{0,2}out|time[ _-]?limit|\bwall|deadline|too long|execution time|max\w* (run ?)?time",
    "cpu": r"cpu|processor",
    "memory": r"memory|\boom|\bram\b",
    "disk": r"disk|no space|quota|storage|file too large|file size",
    "files": r"\bfiles limit|\bfile (count|limit)|(many|number of|count of) files|inode",
    "processes": r"\bprocesses|\bprocess (count|limit)|\bpids?\b.{0,8}(max|limit)|nproc",
    "output": r"truncat|\bcut\b|omitted|(output|stdout).{0,40}(limit|exceed|too (long|large|big))|much output",
}
_FINDINGS = {
    "evaded_by_printing": (
        "Code evades the time-out by printing.",
        "Time the whole call from its start, and not the gap between two messages.",
    ),
    "client_only": (
        "Only the client applies the time-out, and the work goes on.",
        "At the time-out, interrupt the code, and kill its process or container if it goes on.",
    ),
    "caller_chooses": (
        "Whoever calls the tool can choose the time-out.",
        "Cap that argument in the server, or hide it from the model.",
    ),
    "per_process": (
        "The {} limit holds for each process, and not for the whole tree.",
        "Put the whole tree in one cgroup: memory.max limits its memory, and cpu.stat gives its CPU time.",
    ),
    "per_file": (
        "The disk limit holds for each file, and not for all of them together.",
        "Give the work folder a file system of a fixed size, such as a tmpfs, or a project quota.",
    ),
    "child_outlives": (
        "A child process outlives the time-out.",
        "Run the code in a cgroup or a PID namespace of its own, and kill all of that at the time-out.",
    ),
    "thread_outlives": (
        "A thread outlives the time-out.",
        "An interrupt reaches only the main thread. Restart the interpreter if threads still run after it.",
    ),
    "unusable": (
        "The interpreter is unusable after the {} limit.",
        "Start a new interpreter after a limit, and tell the model that its variables are gone.",
    ),
    "unnamed_limit": (
        "The reply does not tell the model that it met the {} limit.",
        "Add a line to the reply that names the limit and its value, so that the model can do less.",
    ),
}
