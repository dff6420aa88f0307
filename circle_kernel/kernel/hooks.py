"""Inside the kernel: small changes to Python that leave notes, or keep it working under confinement."""

import ctypes
import dis
import errno
import mmap
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

from circle_kernel.confine.linux import call
from circle_kernel.kernel.notes import Notes
from circle_kernel.records import Profile

_DELETIONS = frozenset({"os.remove", "os.truncate", "os.rmdir", "shutil.rmtree"})


def note_deletions(notes: Notes, hard_quota: bool) -> None:
    """Code that fills the disk, catches the error and tidies up can be quicker than any sampler."""

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _DELETIONS:
            return
        with suppress(OSError, TypeError, ValueError):
            if hard_quota:
                used = os.statvfs("/")
                size, files = (used.f_blocks - used.f_bfree) * used.f_frsize, used.f_files - used.f_ffree
            elif event == "shutil.rmtree":
                paths = [os.path.join(top, name) for top, _, names in os.walk(arguments[0]) for name in names]
                size, files = sum(os.lstat(path).st_blocks for path in paths) * 512, len(paths)
            else:
                size, files = os.lstat(arguments[0]).st_blocks * 512, 0
            notes.held_bytes, notes.held_files = max(notes.held_bytes, size), max(notes.held_files, files)

    sys.addaudithook(audit)


def note_refused_tasks(notes: Notes) -> None:
    """RLIMIT_NPROC, unlike a cgroup, keeps no count of its refusals."""

    def noting(start: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(start)
        def started(*arguments: Any, **options: Any) -> Any:
            try:
                return start(*arguments, **options)
            except (BlockingIOError, RuntimeError) as error:
                if getattr(error, "errno", None) == errno.EAGAIN or "can't start new thread" in str(error):
                    notes.refused_tasks += 1
                raise

        return started

    for owner, name in ((os, "fork"), (threading.Thread, "start"), (subprocess.Popen, "_execute_child")):
        setattr(owner, name, noting(getattr(owner, name)))


def is_refused_allocation(error: BaseException | None) -> bool:
    """A MemoryError from an allocator. One from a `raise` statement is the code's own doing."""
    if not isinstance(error, MemoryError) or (trace := error.__traceback__) is None:
        return False
    while trace.tb_next is not None:
        trace = trace.tb_next
    return dis.opname[trace.tb_frame.f_code.co_code[trace.tb_lasti]] != "RAISE_VARARGS"


def report_profile_memory(profile: Profile) -> None:
    """sysconf asks Linux directly, so it would bypass our /proc/meminfo."""
    import psutil

    sysconf = os.sysconf

    def profile_sysconf(name: str | int, /) -> int:
        if name == "SC_PHYS_PAGES":
            return profile.memory_bytes // mmap.PAGESIZE
        return (
            psutil.virtual_memory().available // mmap.PAGESIZE if name == "SC_AVPHYS_PAGES" else sysconf(name)
        )

    os.sysconf = profile_sysconf


def use_unnamed_semaphores() -> None:
    """Without a /dev/shm of its own, multiprocessing can make no locks. Forks can share unnamed ones."""
    import _multiprocessing

    pages = []  # a child may use a lock for longer than its parent does

    class SemLock(_multiprocessing.SemLock):  # type: ignore[misc]
        def __new__(cls, kind: int, value: int, maxvalue: int, name: str, unlink: bool) -> Any:
            pages.append(page := mmap.mmap(-1, mmap.PAGESIZE))
            address = ctypes.addressof(ctypes.c_char.from_buffer(page))
            call("sem_init", address, 1, value)
            return cls._rebuild(address, kind, maxvalue, None)

    _multiprocessing.SemLock = SemLock
