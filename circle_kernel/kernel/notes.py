"""A page of memory on which a kernel leaves notes for its warden.

They cover what the operating system keeps no count of. Code could forge them, but only against itself:
no hard limit depends on one.
"""

import ctypes
import mmap


class Notes(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_int64)
        for name in (
            "cells_started",
            "cells_ended",
            "output_bytes",
            "piped_bytes",  # the part of the output that came through descriptors 1 and 2
            "held_bytes",  # the most that the quota held just before a deletion
            "held_files",
            "refused_tasks",
            "refused_allocations",
        )
    )


def shared_notes() -> Notes:
    """Shared with every process forked from here on."""
    return Notes.from_buffer(mmap.mmap(-1, mmap.PAGESIZE))
