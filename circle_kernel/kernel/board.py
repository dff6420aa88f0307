"""Shared memory on which threads say what they are waiting for, and the warden moves the clock."""

import ctypes
import mmap

_SLOTS = 2048


class Slot(ctypes.Structure):
    """Times are on the shifted monotonic clock."""

    _fields_ = (
        ("thread", ctypes.c_int64),  # its id inside the sandbox
        ("in_loop", ctypes.c_int64),
        ("loop_until", ctypes.c_double),  # infinite if another thread must end the loop; 0 while unknown
        ("sleep_until", ctypes.c_double),
        ("sleep_s", ctypes.c_double),
        ("wakeable", ctypes.c_int64),  # another thread can end this sleep
    )


class Board(ctypes.Structure):
    _fields_ = (
        ("skipped_s", ctypes.c_double),
        ("skipped_cpu_s", ctypes.c_double),  # of each busy process
        ("projected_s", ctypes.c_double),  # the part of `skipped_s` in which code would have run
        ("pulse", ctypes.c_int64),  # when it changes, loops report again
        ("held", ctypes.c_int64),  # the code uses a timer that the fast clock cannot move
        ("slots", Slot * _SLOTS),
    )

    def slot(self, thread: int) -> Slot:
        """Two threads may share one. The one that it does not name then counts as working."""
        slot: Slot = self.slots[thread % _SLOTS]
        return slot


def shared_board() -> Board:
    return Board.from_buffer(mmap.mmap(-1, ctypes.sizeof(Board)))
