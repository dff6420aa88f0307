"""Opening terminals on the code's behalf, since Landlock could allow only all of the user's, or none."""

import errno
import fcntl
import os
import sys

from circle_kernel.confine.seccomp import NOTIFY, Question, Rule, Test, hand_over, path_of

MOST_TERMINALS = 32  # Linux has a few thousand for the whole host
_GET_NUMBER = 0x80045430  # TIOCGPTN
_PATH_ARGUMENT = {"open": 0, "openat": 1}
# A filter cannot read paths. C libraries open terminals with these flags, and little else does.
RULES = [
    Rule(name, NOTIFY, *tests)
    for name, at in _PATH_ARGUMENT.items()
    for tests in (
        [Test(at + 1, "==", os.O_RDWR)],
        [Test(at + 1, "has", os.O_RDWR), Test(at + 1, "has", os.O_NOCTTY)],
    )
]


class Terminals:
    """Those of one sandbox, in its warden."""

    def __init__(self) -> None:
        # Each descriptor stays with the terminal that was made, even once its number has gone to another.
        self._made: dict[str, int] = {}

    def is_asked(self, question: Question) -> bool:
        return question.name in _PATH_ARGUMENT

    def decide(self, question: Question) -> int | None:
        """Any other path is left to Landlock."""
        at = _PATH_ARGUMENT[question.name]
        try:
            path = path_of(question, at).removeprefix(f"/proc/{question.pid}/root")
        except (OSError, OverflowError, ValueError):
            return None
        if path != "/dev/ptmx" and path not in self._made:
            return None
        asked = question.arguments[at + 1]
        source = f"/proc/self/fd/{self._made[path]}" if path in self._made else path
        try:
            flags = os.O_RDWR | os.O_NOCTTY | asked & os.O_NONBLOCK
            with open(os.open(source, flags), "rb", buffering=0) as terminal:
                if path == "/dev/ptmx":
                    self._remember(terminal.fileno())
                hand_over(question, terminal.fileno(), asked)
        except OSError as error:
            return error.errno
        return 0

    def _remember(self, master: int) -> None:
        """Linux gives the lowest free number, so a bound on the numbers is one on the terminals in use."""
        path = f"/dev/pts/{int.from_bytes(fcntl.ioctl(master, _GET_NUMBER, bytes(4)), sys.byteorder)}"
        if path in self._made:
            os.close(self._made.pop(path))
        if len(self._made) >= MOST_TERMINALS:
            raise OSError(errno.ENOSPC, "too many terminals")
        self._made[path] = os.open(path, os.O_PATH)
