"""Inside the kernel: noting that a quota which was already full has refused the code again.

The warden knows a first refusal by the growth that comes before it. A full quota cannot grow, and Linux counts
no refusals, so only the error shows a later one. None of this costs anything until the quota is full.
"""

import errno
import os
import re
import stat
import subprocess
import sys
from contextlib import suppress
from types import FrameType
from typing import Any

from circle_kernel.kernel.inside.failures import after
from circle_kernel.kernel.inside.streams import Capture
from circle_kernel.kernel.notes import Notes

# Programs have only their words, and SQLite and NumPy give no errno.
_WORDS = re.compile(r"No space left on device|database or disk is full|\d requested and \d+ written")
_MAKES_A_FILE = frozenset({"os.mkdir", "os.symlink", "os.link", "sqlite3.connect"})
_WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT


class FullQuota:
    def __init__(self, notes: Notes) -> None:
        self._notes = notes
        self._full = (False, False)  # of bytes and of files, when a cell last began or ended
        self._audits = False

    def install(self, shell: Any, capture: Capture) -> None:
        shell.events.register("pre_run_cell", self._before_cell)
        shell.events.register("post_run_cell", self._after_cell)
        capture.on_piped = self._read
        after(subprocess.Popen, "communicate", lambda answers, *_, **__: self._read(*answers))

    def _before_cell(self, _: object) -> None:
        self._look()
        if self._full[0] and _holds_a_file():
            self._follow_errors()

    def _after_cell(self, result: Any) -> None:
        self._check(result and result.error_in_exec)
        self._stop_following()
        self._look()

    def _look(self) -> None:
        self._full = _is_full()
        if any(self._full) and not self._audits:
            self._audits = True
            sys.addaudithook(self._audit)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if (event in _MAKES_A_FILE or (event == "open" and arguments[2] & _WRITES)) and any(self._full):
            self._follow_errors()

    def _follow_errors(self) -> None:
        """Those that the code catches too. It slows this thread, so it waits until the code may write."""
        if sys.gettrace() is None:  # or a debugger has it
            frame: FrameType | None = sys._getframe()
            while frame:
                frame.f_trace, frame.f_trace_lines = self._trace, False
                frame = frame.f_back
            sys.settrace(self._trace)

    def _stop_following(self) -> None:
        if sys.gettrace() == self._trace:
            sys.settrace(None)

    def _trace(self, frame: FrameType, event: str, argument: Any) -> Any:
        frame.f_trace_lines = False
        if event == "exception" and not frame.f_code.co_filename.startswith("<frozen importlib"):
            self._check(argument[1])  # an import does well without its cache
        elif not any(self._full):
            self._stop_following()
        return self._trace

    def _check(self, error: BaseException | None) -> None:
        if isinstance(error, OSError) and error.errno == errno.ENOSPC:
            self._note(creating=error.filename is not None and error.filename2 is None)
        elif isinstance(error, Exception):
            self._read(*error.args[:1])

    def _read(self, *texts: object) -> None:
        for text in texts if any(self._full) else ():
            words = text[-(2**16) :].decode("latin-1") if isinstance(text, bytes) else text
            if isinstance(words, str) and _WORDS.search(words):
                self._note(creating=False)

    def _note(self, creating: bool) -> None:
        if any(self._full):
            of_bytes, of_files = now if any(now := _is_full()) else self._full
            if of_files and (creating or not of_bytes):
                self._notes.refused_creations += 1
            else:
                self._notes.refused_writes += 1


def _is_full() -> tuple[bool, bool]:
    room = os.statvfs("/")
    return room.f_bfree == 0, room.f_ffree == 0


def _holds_a_file() -> bool:
    """Whether an earlier cell left one of the quota's open for writing."""
    with suppress(OSError):
        for entry in os.scandir("/proc/self/fd"):
            with suppress(OSError):
                writable = entry.stat(follow_symlinks=False).st_mode & stat.S_IWUSR
                if writable and entry.is_file() and entry.stat().st_dev == os.stat("/").st_dev:
                    return True
    return False
