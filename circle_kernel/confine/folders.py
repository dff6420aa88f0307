"""Making a folder on the code's behalf, so that it is watched before anything can be made in it."""

import os
import stat
from collections.abc import Callable
from contextlib import suppress

from circle_kernel.confine.linux import read_file
from circle_kernel.confine.seccomp import NOTIFY, Question, Rule, path_of

_PATH_ARGUMENT = {"mkdir": 0, "mkdirat": 1}
RULES = [Rule(name, NOTIFY) for name in _PATH_ARGUMENT]
_MAY_CHANGE = stat.S_IWUSR | stat.S_IXUSR


def is_asked(question: Question) -> bool:
    return question.name in _PATH_ARGUMENT


def make(question: Question, root: str, made: Callable[[], object]) -> int | None:
    """0 if the folder has been made. In any doubt None, which leaves the call to Linux and its own checks."""
    at = _PATH_ARGUMENT[question.name]
    with suppress(OSError, OverflowError, ValueError, IndexError):
        above, name = os.path.split(path_of(question, at).rstrip("/"))
        umask = int(read_file(f"/proc/{question.pid}/status").partition("Umask:")[2].split()[0], 8)
        parent = os.open(above, os.O_PATH | os.O_DIRECTORY)
        try:
            # The open folder is checked, and not its path, which the code could change meanwhile.
            inside = os.readlink(f"/proc/self/fd/{parent}").startswith(f"{os.path.realpath(root)}/")
            if not inside or os.fstat(parent).st_mode & _MAY_CHANGE != _MAY_CHANGE:
                return None
            ours = os.umask(umask)
            try:
                os.mkdir(name, question.arguments[at + 1] & 0o1777, dir_fd=parent)
            finally:
                os.umask(ours)
        finally:
            os.close(parent)
        made()
        return 0
    return None
