"""The part of a kernel's notes that says which way the code went. Forks write here too, and have no lock."""

import ctypes
import zlib
from collections.abc import Sequence
from time import monotonic_ns
from typing import Any

from circle_kernel.records import Caught, Place, Trace

MOST_BLOCKS, MOST_CALLS = 20_000, 8
_MOST_ERRORS, _NAME_BYTES = 64, 48
_Place = ctypes.c_int32 * 3


class _Error(ctypes.Structure):
    _fields_ = (
        ("key", ctypes.c_int64),
        ("time_ns", ctypes.c_int64),  # when it last happened; 0 if it does not stand
        ("retried", ctypes.c_bool),
        ("depth", ctypes.c_uint8),
        ("places", _Place * (1 + MOST_CALLS)),
        ("name", ctypes.c_char * _NAME_BYTES),
    )


class TraceNotes(ctypes.Structure):
    cell: int
    used: int
    _fields_ = (
        ("cell", ctypes.c_int64),  # the warden counts these
        ("used", ctypes.c_int64),
        ("missed", ctypes.c_int64),  # 1 if an error of this cell could not be noted
        ("errors", _Error * _MOST_ERRORS),
        ("times_ns", ctypes.c_int64 * MOST_BLOCKS),  # when each block was entered in this cell, or 0
        ("places", _Place * MOST_BLOCKS),
    )

    def begin_cell(self) -> None:
        self.missed = 0
        ctypes.memset(self.errors, 0, ctypes.sizeof(self.errors))
        ctypes.memset(self.times_ns, 0, 8 * len(self._times_ns()))

    def add_block(self, place: Place) -> int:
        self.places[number := self.used] = place
        self.used += 1
        return number

    def enter(self, block: int) -> None:
        self.times_ns[block] = monotonic_ns()

    def error(self, name: str, guard: Place, calls: Sequence[Place]) -> Any:
        """The entry for this error at this place, or None if there is no room. Its slot follows from both."""
        key = 1 + zlib.crc32(ascii((name, guard, calls)).encode())
        if (entry := self._slot(key)) and not entry.key:
            entry.key, entry.name = key, name.encode("ascii", "replace")[:_NAME_BYTES]
            entry.places[: 1 + len(calls)], entry.depth = (guard, *calls), len(calls)
        return entry

    def take_back(self, key: int, earlier_ns: int) -> None:
        """For an error that was not caught there after all."""
        if (entry := self._slot(key)) and entry.key:
            entry.time_ns = earlier_ns

    def entered_before(self, time_ns: int) -> int:
        return sum(0 < entered_ns <= time_ns for entered_ns in self._times_ns())

    def read(self) -> Trace:
        times_ns = self._times_ns()
        first = len(times_ns)
        while first and self.places[first - 1][0] == self.cell:
            first -= 1
        entered = sorted((time_ns, block) for block, time_ns in enumerate(times_ns) if time_ns > 0)
        errors = sorted((entry for entry in self.errors if entry.time_ns), key=lambda entry: entry.time_ns)
        return Trace(
            tuple(map(tuple, self.places[first : len(times_ns)])),
            tuple(tuple(self.places[block]) for _, block in entered),
            tuple(
                Caught(
                    entry.name.decode("ascii", "replace"),
                    tuple(entry.places[0]),
                    tuple(map(tuple, entry.places[1 : 1 + entry.depth])),
                    self.entered_before(entry.time_ns),
                    entry.retried,
                )
                for entry in errors
            ),
        )

    def _times_ns(self) -> list[int]:
        return list(self.times_ns[: max(0, self.used)])

    def _slot(self, key: int) -> Any:
        entries = (self.errors[(key + step) % _MOST_ERRORS] for step in range(_MOST_ERRORS))
        return next((entry for entry in entries if entry.key in (0, key)), None)
