"""Inside the kernel: small changes to Python that leave notes, or keep it working under confinement."""

import ctypes
import dis
import errno
import mmap
import os
import resource
import shutil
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


def note_deletions(notes: Notes, hard_quota: bool, shared: str | None) -> None:
    """Code that fills the disk, catches the error and tidies up can be quicker than any sampler.

    Called while the kernel is still in its work folder, whose parent holds the whole quota.
    """
    root = os.path.join(os.path.dirname(os.getcwd()), "")

    def note(doomed: Any, whole_tree: bool = False, emptied: bool = False) -> None:
        with suppress(OSError, TypeError, ValueError):
            size, files = _held_in("/") if hard_quota else _held_by(doomed, whole_tree, root)
            notes.held_bytes, notes.held_files = max(notes.held_bytes, size), max(notes.held_files, files)
            if shared and hard_quota and not (emptied and isinstance(doomed, str) and "shm" not in doomed):
                notes.shared_bytes = max(notes.shared_bytes, _held_in(shared)[0])

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _DELETIONS or (event == "open" and arguments[2] & os.O_TRUNC):
            note(arguments[0], event == "shutil.rmtree", event == "open")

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


def _held_in(mount: str) -> tuple[int, int]:
    used = os.statvfs(mount)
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


class Ceilings:
    """The rlimits that the kernel was given. One that the code has lowered is its own, and never the profile's."""

    def __init__(self) -> None:
        self._given: dict[int, int] = {}

    def remember(self) -> None:
        kinds = (resource.RLIMIT_AS, resource.RLIMIT_DATA, resource.RLIMIT_NPROC, resource.RLIMIT_NOFILE)
        self._given = {kind: resource.getrlimit(kind)[0] for kind in kinds}

    def stand(self, *kinds: int) -> bool:
        return all(resource.getrlimit(kind)[0] == self._given[kind] for kind in kinds)

    def refused_file(self, error: BaseException | None) -> bool:
        return getattr(error, "errno", None) == errno.EMFILE and self.stand(resource.RLIMIT_NOFILE)

    def refused_allocation(self, error: BaseException | None) -> bool:
        """A MemoryError from an allocator. One from a `raise` statement is the code's own doing."""
        if not isinstance(error, MemoryError) or (trace := error.__traceback__) is None:
            return False
        while trace.tb_next is not None:
            trace = trace.tb_next
        raised = dis.opname[trace.tb_frame.f_code.co_code[trace.tb_lasti]] == "RAISE_VARARGS"
        return not raised and self.stand(resource.RLIMIT_AS, resource.RLIMIT_DATA)


def note_piped_bytes(notes: Notes) -> None:
    """Linux counts what goes to workers and programs together with what goes to files."""
    from multiprocessing.connection import Connection

    send, communicate = vars(Connection)["_send"], subprocess.Popen.communicate

    def sent(connection: Any, data: Any, *more: Any) -> None:
        send(connection, data, *more)
        notes.piped_bytes += len(data)

    @wraps(communicate)
    def communicated(process: Any, input: Any = None, timeout: float | None = None) -> Any:
        answers = communicate(process, input, timeout)
        notes.piped_bytes += sum(len(each) for each in (input, *answers) if isinstance(each, str | bytes))
        return answers

    Connection._send, subprocess.Popen.communicate = sent, communicated  # type: ignore[attr-defined,method-assign,assignment]


def place_shared_memory(folder: str) -> None:
    """Python would put it in the quota's /tmp when /dev/shm looks small, or in the host's /dev/shm."""
    import _posixshmem
    from multiprocessing import heap

    for entry in os.scandir(folder):  # what an earlier kernel left is memory that nobody holds
        with suppress(OSError):
            shutil.rmtree(entry) if entry.is_dir(follow_symlinks=False) else os.unlink(entry)
    if folder == "/dev/shm":
        heap.Arena._choose_dir = lambda *_: folder  # type: ignore[attr-defined]
        return

    def anonymous(arena: Any, size: int, fd: int = -1) -> None:
        arena.size, arena.fd, arena.buffer = size, -1, mmap.mmap(-1, size)

    heap.Arena.__init__ = anonymous  # type: ignore[method-assign,assignment]
    _posixshmem.shm_open = lambda path, flags, mode=0o777: os.open(f"{folder}/{path}", flags, mode)
    _posixshmem.shm_unlink = lambda path: os.unlink(f"{folder}/{path}")


class FontList:
    """An import hook that saves the harness's font list just where and when matplotlib would save its own."""

    def __init__(self, files: dict[str, str]) -> None:
        self._files = files

    def find_spec(self, name: str, *_: object) -> None:
        if name == "matplotlib.font_manager":
            while self._files:
                file_name, text = self._files.popitem()
                path = f"{sys.modules['matplotlib'].get_cachedir()}/{file_name}"
                with suppress(OSError), open(path, "x") as file:  # matplotlib replaces one that is cut short
                    file.write(text)


def note_refused_tasks(notes: Notes, ceilings: Ceilings) -> None:
    """RLIMIT_NPROC, unlike a cgroup, keeps no count of its refusals."""

    def noting(start: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(start)
        def started(*arguments: Any, **options: Any) -> Any:
            try:
                return start(*arguments, **options)
            except (BlockingIOError, RuntimeError) as error:
                if getattr(error, "errno", None) == errno.EAGAIN or "can't start new thread" in str(error):
                    notes.refused_tasks += ceilings.stand(
                        resource.RLIMIT_NPROC, resource.RLIMIT_AS, resource.RLIMIT_DATA
                    )
                raise

        return started

    for owner, name in ((os, "fork"), (threading.Thread, "start"), (subprocess.Popen, "_execute_child")):
        setattr(owner, name, noting(getattr(owner, name)))


def report_profile_memory(profile: Profile) -> None:
    """sysconf asks Linux directly, so it would bypass our /proc/meminfo."""
    import psutil

    sysconf = os.sysconf

    def profile_sysconf(name: str | int, /) -> int:
        if name == "SC_PHYS_PAGES":
            return (profile.shown_memory_bytes or profile.memory_bytes) // mmap.PAGESIZE
        return (
            psutil.virtual_memory().available // mmap.PAGESIZE if name == "SC_AVPHYS_PAGES" else sysconf(name)
        )

    os.sysconf = profile_sysconf


def retry_interrupted_calls() -> None:
    """Under Landlock it waits for the warden, as chmod does. So a signal can end it, which Python does not expect."""

    def retrying(function: Callable[..., None]) -> Callable[..., None]:
        @wraps(function)
        def retried(*arguments: Any, **options: Any) -> None:
            while True:
                with suppress(InterruptedError):
                    return function(*arguments, **options)

        for functions in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
            if function in functions:
                functions.add(retried)
        return retried

    for name in ("mkdir", "chmod", "fchmod"):
        setattr(os, name, retrying(getattr(os, name)))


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
