"""Shared memory on which a kernel says what it is waiting for, and the warden moves the clock."""

import ctypes
import mmap

SLICE_S = 0.01  # a sleep looks at the shared state this often


class ClockState(ctypes.Structure):
    _fields_ = (
        # The warden writes this one.
        ("skipped_s", ctypes.c_double),
        # The kernel writes these.
        ("until", ctypes.c_double),  # when its wait ends, on the shifted monotonic clock; 0 outside a wait
        ("busy", ctypes.c_bool),  # the wait stands for a loop that keeps one core busy
        ("held", ctypes.c_bool),  # the code could notice a jump, so there will be no more
    )

    @property
    def jump_noticed(self) -> bool:
        """Whether code that could notice a jump came after one."""
        return bool(self.held and self.skipped_s)


def shared_clock_state() -> ClockState:
    return ClockState.from_buffer(mmap.mmap(-1, ctypes.sizeof(ClockState)))
