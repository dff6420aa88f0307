"""What the warden does on the code's behalf in the sandbox's folder, under Landlock."""

import ctypes
import errno
import os
import socket
import stat
from collections.abc import Callable
from contextlib import suppress

from circle_kernel.confine.linux import read_file
from circle_kernel.confine.seccomp import NOTIFY, Question, Rule, hand_over, path_of

_PATH_ARGUMENT = {"mkdir": 0, "mkdirat": 1}
RULES = [Rule(name, NOTIFY) for name in _PATH_ARGUMENT]
MODE_ARGUMENT = {"chmod": 1, "fchmod": 1, "fchmodat": 2, "fchmodat2": 2}
ACTED_ON = (*MODE_ARGUMENT, "connect")
_NO_FOLLOW = 0x100  # AT_SYMLINK_NOFOLLOW
_MAY_CHANGE = stat.S_IWUSR | stat.S_IXUSR


def is_asked(question: Question) -> bool:
    return question.name in _PATH_ARGUMENT


def make(question: Question, root: str, made: Callable[[], object]) -> int | None:
    """Makes the folder, so that it is watched before anything can be made in it.

    In any doubt the answer is None, which leaves the call to Linux and its own checks.
    """
    at = _PATH_ARGUMENT[question.name]
    with suppress(OSError, OverflowError, ValueError, IndexError):
        above, name = os.path.split(path_of(question, at).rstrip("/"))
        umask = int(read_file(f"/proc/{question.pid}/status").partition("Umask:")[2].split()[0], 8)
        parent = os.open(above, os.O_PATH | os.O_DIRECTORY)
        try:
            if not _is_inside(parent, root) or os.fstat(parent).st_mode & _MAY_CHANGE != _MAY_CHANGE:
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


def act(question: Question, root: str) -> int:
    """Changes a mode or connects a socket, which Landlock would allow for any file. Returns the errno, or 0."""
    connects = question.name == "connect"
    follows = question.name != "fchmodat2" or not question.arguments[3] & _NO_FOLLOW
    try:
        path = _socket_path(question) if connects else mode_target(question)
        file = os.open(path, os.O_PATH | (0 if follows else os.O_NOFOLLOW))
        try:
            if not _is_inside(file, root):
                return errno.EPERM
            (_connect if connects else _change_mode)(question, f"/proc/self/fd/{file}")
        finally:
            os.close(file)
    except (OSError, OverflowError, ValueError) as error:
        return getattr(error, "errno", None) or errno.EINVAL
    return 0


def find_touched(question: Question) -> int:
    """Changes no time, but says if the file is missing: only then does `Path.touch` make it."""
    try:
        os.stat(path_of(question, 1), follow_symlinks=not question.arguments[3] & _NO_FOLLOW)
    except (OSError, OverflowError, ValueError) as error:
        return getattr(error, "errno", None) or errno.EINVAL
    return 0


def mode_target(question: Question) -> str:
    """The file of a call that changes a mode, as the warden can reach it."""
    if question.name == "fchmod":
        return f"/proc/{question.pid}/fd/{ctypes.c_int(question.arguments[0]).value}"
    return path_of(question, MODE_ARGUMENT[question.name] - 1)


def _change_mode(question: Question, path: str) -> None:
    """No program becomes set-id, and the warden must still be able to measure each folder."""
    kept = stat.S_IRUSR | stat.S_IXUSR if os.path.isdir(path) else 0
    os.chmod(path, question.arguments[MODE_ARGUMENT[question.name]] & 0o1777 | kept)


def _socket_path(question: Question) -> str:
    """It follows the two bytes of the address's family."""
    return path_of(question._replace(arguments=(question.arguments[1] + 2,)), 0)


def _connect(question: Question, path: str) -> None:
    """Containers forbid taking another process's socket, so a new one takes its place."""
    number = ctypes.c_int(question.arguments[0]).value
    flags = int(read_file(f"/proc/{question.pid}/fdinfo/{number}").partition("flags:")[2].split()[0], 8)
    with socket.socket(socket.AF_UNIX) as connection:
        connection.setblocking(False)  # the warden must never wait for the code's server
        connection.connect(path)
        connection.setblocking(not flags & os.O_NONBLOCK)
        hand_over(question, connection.fileno(), flags, in_place_of=number)


def _is_inside(descriptor: int, root: str) -> bool:
    """The open file is checked, and not its path, which the code could change meanwhile."""
    return os.readlink(f"/proc/self/fd/{descriptor}").startswith(f"{os.path.realpath(root)}/")
