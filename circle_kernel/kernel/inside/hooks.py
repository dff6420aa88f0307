"""Inside the kernel: small changes to Python that leave notes, or keep it working under confinement."""

import ctypes
import dis
import errno
import mmap
import os
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

from circle_kernel.confine.linux import call
from circle_kernel.kernel.notes import Notes
from circle_kernel.records import Profile

_DELETIONS = frozenset({"os.remove", "os.truncate", "os.rmdir", "shutil.rmtree"})


def note_deletions(notes: Notes, hard_quota: bool) -> None:
    """Code that fills the disk, catches the error and tidies up can be quicker than any sampler.

    Called while the kernel is still in its work folder, whose parent holds the whole quota.
    """
    root = os.path.join(os.path.dirname(os.getcwd()), "")

    def note(doomed: Any, whole_tree: bool = False) -> None:
        with suppress(OSError, TypeError, ValueError):
            size, files = _held_in_all() if hard_quota else _held_by(doomed, whole_tree, root)
            notes.held_bytes, notes.held_files = max(notes.held_bytes, size), max(notes.held_files, files)

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _DELETIONS or (event == "open" and arguments[2] & os.O_TRUNC):
            note(arguments[0], event == "shutil.rmtree")

    @wraps(make := tempfile.TemporaryFile)
    def unnamed_file(*arguments: Any, **options: Any) -> Any:
        """Closing one deletes it, with no audit event."""
        file = make(*arguments, **options)
        reference = weakref.ref(file)  # a cycle would keep a dropped file in the quota

        def close() -> None:
            if (alive := reference()) is not None and not alive.closed:
                note(alive.fileno())
                type(alive).close(alive)

        file.close = close
        return file

    sys.addaudithook(audit)
    tempfile.TemporaryFile = unnamed_file


def _held_in_all() -> tuple[int, int]:
    used = os.statvfs("/")
    return (used.f_blocks - used.f_bfree) * used.f_frsize, used.f_files - used.f_ffree


def _held_by(doomed: Any, whole_tree: bool, root: str) -> tuple[int, int]:
    """Nothing for a path outside the quota: its deletion will be refused, and it was never the code's."""
    path = f"/proc/self/fd/{doomed}" if isinstance(doomed, int) else os.fsdecode(doomed)
    size = (os.fstat if isinstance(doomed, int) else os.lstat)(doomed).st_blocks * 512
    if not (size or whole_tree) or not os.path.realpath(path).startswith(root):
        return 0, 0
    if not whole_tree:
        return size, 0
    files = [os.lstat(os.path.join(top, name)) for top, _, names in os.walk(path) for name in names]
    return sum({file.st_ino: file.st_blocks for file in files}.values()) * 512, len(files)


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
