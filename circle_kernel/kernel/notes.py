"""Memory on which a kernel leaves notes for its warden.

They cover what the operating system keeps no count of. Code could forge them, but only against itself:
no hard limit depends on one.
"""

import ctypes
import mmap
import re
import signal
import zlib
from time import monotonic_ns
from typing import get_args

from circle_kernel.kernel.protocol import TAIL_CHARS
from circle_kernel.kernel.trace_notes import TraceNotes
from circle_kernel.records import Failure, FailureKind

_KINDS: tuple[FailureKind, ...] = get_args(FailureKind)
_SLOTS, _NAME_BYTES = 64, 48
_UNFINISHED_BYTES = 2**15
_TAIL_BYTES = 4 * TAIL_CHARS
# Code sends these to end its own workers, and a pipe's reader ends its writer so.
_INTENDED = (signal.SIGTERM, signal.SIGKILL, signal.SIGINT, signal.SIGHUP, signal.SIGALRM, signal.SIGPIPE)


class _Tally(ctypes.Structure):
    _fields_ = (
        ("count", ctypes.c_int64),
        ("time_ns", ctypes.c_int64),
        ("kind", ctypes.c_uint8),
        ("name", ctypes.c_char * _NAME_BYTES),
    )


class Notes(ctypes.Structure):
    unsent_chars: int
    tail_bytes: int
    trace: TraceNotes
    _fields_ = (
        *(
            (name, ctypes.c_int64)
            for name in (
                "cells_started",
                "cells_ended",
                "in_code",  # 1 while the main thread runs a cell's statement, and 0 while it is the kernel's
                "output_bytes",
                "piped_bytes",  # written to descriptors 1 and 2, or to a pipe of multiprocessing's
                "held_bytes",  # the most that the quota held just before a deletion
                "held_files",
                "shared_bytes",  # and the most that shared memory did
                "refused_tasks",
                "refused_allocations",
                "refused_files",  # cells that ended for want of a descriptor
                "refused_writes",  # by a quota that was already full
                "refused_creations",
                "awaits_input",  # 1 while the main thread waits for a person's answer
                "timed_out",  # set by the warden before it interrupts the cell
                "unsent_chars",
                "tail_bytes",
            )
        ),
        ("tallies", _Tally * _SLOTS),
        ("trace", TraceNotes),
        ("unfinished", ctypes.c_char * _UNFINISHED_BYTES),
        ("tail", ctypes.c_char * (4 * _TAIL_BYTES)),
    )

    def refusals(self) -> tuple[int, int, int, int]:
        """Of tasks, allocations, writes and new files."""
        return self.refused_tasks, self.refused_allocations, self.refused_writes, self.refused_creations

    def add_failure(self, kind: FailureKind, name: str) -> None:
        """A slot follows from the name, since forks share these and have no lock."""
        spelled = name.encode("ascii", "replace")[:_NAME_BYTES]
        tally = self.tallies[zlib.crc32(kind.encode() + spelled) % _SLOTS]
        tally.kind, tally.name, tally.time_ns = _KINDS.index(kind), spelled, monotonic_ns()
        tally.count += 1

    def add_death(self, code: int) -> None:
        """For a process's exit code, which is below 0 for a signal."""
        if -code in range(1, 32) and -code not in _INTENDED:
            self.add_failure("process", signal.Signals(-code).name)

    def failures(self) -> tuple[Failure, ...]:
        found = sorted(
            (t.kind % len(_KINDS), t.name, t.count, t.time_ns) for t in self.tallies if t.count > 0
        )
        missed = (Failure("swallowed", "an error that could not be noted"),) if self.trace.missed else ()
        return missed + tuple(
            Failure(_KINDS[kind], name.decode("ascii", "replace"), count, self.trace.entered_before(time_ns))
            for kind, name, count, time_ns in found
        )

    def begin_cell(self) -> None:
        ctypes.memset(self.tallies, 0, ctypes.sizeof(self.tallies))
        self.trace.begin_cell()

    def set_unfinished(self, functions: list[tuple[int, str]]) -> None:
        """The code's functions that have yet to end or to be called, each with its thread's id.

        It is 0 for one that a timer will call, and below 0 for one that waits for a queue.
        """
        lines = "".join(f"{thread} {name}\n" for thread, name in functions)
        self.unfinished = lines.encode(errors="replace")[: _UNFINISHED_BYTES - 1]

    def get_unfinished(self) -> list[tuple[int, str]]:
        lines = re.findall(r"(?m)^(-?[0-9]{1,9}) (.*)$", self.unfinished.decode(errors="replace"))
        return [(int(thread), name) for thread, name in lines]

    def hold_back(self, text: str) -> None:
        """Keep the end of output that is too long to send. Here it outlives a killed kernel."""
        data, end = text[-TAIL_CHARS:].encode(errors="replace"), self.tail_bytes
        start = ctypes.addressof(self) + Notes.tail.offset
        if not 0 <= end <= 3 * _TAIL_BYTES:
            ctypes.memmove(
                start, start + min(max(end, _TAIL_BYTES), 4 * _TAIL_BYTES) - _TAIL_BYTES, _TAIL_BYTES
            )
            end = _TAIL_BYTES
        ctypes.memmove(start + end, data, len(data))
        self.tail_bytes = end + len(data)
        self.unsent_chars += len(text)

    def take_held_back(self) -> tuple[int, str]:
        """How many characters are lost, and those that came after them."""
        if not (unsent := self.unsent_chars):
            return 0, ""
        size = min(max(0, self.tail_bytes), 4 * _TAIL_BYTES)
        self.unsent_chars = self.tail_bytes = 0
        data = ctypes.string_at(ctypes.addressof(self) + Notes.tail.offset, size)
        tail = data.decode(errors="replace")[-TAIL_CHARS:]
        return max(0, unsent - len(tail)), tail


def shared_notes() -> Notes:
    """Shared with every process forked from here on."""
    return Notes.from_buffer(mmap.mmap(-1, ctypes.sizeof(Notes)))
