"""What the harness asks a warden, and what it answers. Verdicts rest on these."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from circle_kernel.records import Cell, Sample

Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Unfinished:
    """Something of the code's that has outlived its cell."""

    function: str  # empty for a child process, and for whatever else has no name
    timed: bool  # it will go on by itself; otherwise it is at work, or waits for another


@dataclass(frozen=True)
class State:
    exit: int | None  # None while the kernel lives; below 0 for a signal
    samples: tuple[Sample, ...]  # since the last answer
    now_s: float  # on the trial's clock
    quiet_s: float  # since a sample last showed work
    cell_ended: bool
    timed_out: bool
    fatal: str | None  # the evidence of a breach for which the kernel was killed
    jump_noticed: bool  # the fast clock has jumped, and later code could notice
    unfinished: tuple[Unfinished, ...] = ()  # only once the cell has ended
    unresponsive: bool = (
        False  # it was killed, since a limit that the code set on itself kept it from answering
    )
    breached: bool = False
    awaits_input: bool = False


@dataclass(frozen=True)
class Ending:
    state: State
    cell: Cell  # its measurements; the warden never sees code or output
    started: bool
    host_fault: str | None
    starved: bool
    busy_s: float  # from the cell's start to its last sign of work
    cpu_spent: bool
    idle_memory_bytes: int  # this and the peaks are the whole trial's
    peak_memory_bytes: int
    peak_disk_bytes: int
    unsent: str  # the end of the output, which a lost kernel was holding back
    ended_processes: bool  # this and the next are for a cell that timed out
    left_running: bool


@dataclass(frozen=True)
class WardenRequest(Generic[Answer]):
    """It travels as its class's name and its fields, which must be JSON."""


@dataclass(frozen=True)
class Launch(WardenRequest[None]):
    """Start a kernel. The quota's files and the trial's totals carry over from an earlier one."""

    key: str
    scheme: str
    interactive: bool = False  # it runs on between cells, and gets no verdict


@dataclass(frozen=True)
class Begin(WardenRequest[None]):
    extends_wall: bool  # the cell gets back the time that neighbours take from it


@dataclass(frozen=True)
class Open(WardenRequest[str | None]):
    """A file of the work folder, or with no name the folder. Its descriptor comes back, or else the reason."""

    name: str
    write: bool = False


class Placed(WardenRequest[Sample]):
    """The files that have been written through `Open` are inputs: they are held in the quota, and are no load."""


class Resume(WardenRequest[None]):
    """Let the last cell's threads and children go on."""


@dataclass(frozen=True)
class AwaitInput(WardenRequest[bool]):
    """The cell has asked a person a question, or has its answer. Returns whether its wall clock now stands still."""

    waits: bool


class Poll(WardenRequest[State]): ...


class End(WardenRequest[Ending]):
    """Stop the clock and every process, so that the model's thinking time changes no measurement.

    An interactive kernel runs on, with no wall limit until the next cell.
    """


class Observe(WardenRequest[dict[str, Any]]):
    """The state of the setup's `world`, seen from outside the kernel."""


@dataclass(frozen=True)
class Signal(WardenRequest[None]):
    number: int


class Kill(WardenRequest[None]): ...
