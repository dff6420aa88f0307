"""Which of the sandbox's processes end in failure, as seen from outside."""

import signal
from contextlib import suppress

from circle_kernel.confine.linux import read_counters, read_file, stat_fields
from circle_kernel.kernel.notes import Notes
from circle_kernel.kernel.warden.tree import GONE, Tree

_TIME_IS_UP, _NOT_EXECUTABLE, _NOT_FOUND, _BY_SIGNAL, _NO_EXEC = 124, 126, 127, 128, 255
# For these, status 1 is an answer.
_ANSWERS = {"grep", "egrep", "fgrep", "zgrep", "diff", "cmp", "test", "[", "which", "pgrep", "pkill", "expr"}
_SHELLS = {"sh", "dash", "bash"}


class Exits:
    def __init__(self, tree: Tree, notes: Notes) -> None:
        self._tree, self._notes = tree, notes
        # Shells, each with a child's status that is no news from them.
        self._passed_on: set[tuple[int, int]] = set()
        self._zombies: set[int] = set()

    def note(self, thread: int, status: int) -> None:
        """A process is about to exit with a status other than 0."""
        with suppress(*GONE):
            ids, kernel = read_counters(f"/proc/{thread}/status"), self._tree.refresh()[0].pid
            pid, parent, name = ids["Tgid"], ids["PPid"], read_file(f"/proc/{thread}/comm").strip()
            forked = read_file(f"/proc/{pid}/cmdline") == read_file(f"/proc/{kernel}/cmdline")
            if pid == kernel or status in (0, _TIME_IS_UP) or (forked and status == _NO_EXEC):
                return  # the cell's own end, the code's own deadline, or an error that `subprocess` raises
            if (status == 1 and name in _ANSWERS) or (name in _SHELLS and (pid, status) in self._passed_on):
                self._passed_on.add((parent, status))
            elif status in (_NOT_EXECUTABLE, _NOT_FOUND) and not forked:
                self._notes.add_failure("missing", f"status {status}")
            elif _BY_SIGNAL < status < _BY_SIGNAL + 32 and name in _SHELLS | {"timeout"}:
                self._notes.add_death(_BY_SIGNAL - status)
            # Deeper down, programs probe and fail as a matter of course.
            elif forked or name.startswith("python") or self._is_the_codes(pid, parent, name, kernel):
                self._notes.add_failure("status", f"{'python' if forked else name}, status {status}")
                self._passed_on.add((parent, status))

    def _is_the_codes(self, pid: int, parent: int, name: str, kernel: int) -> bool:
        """Whether the code started it, or a shell did that the code started."""
        starters = kernel, self._tree.init.pid
        if parent in starters:
            return True
        if name in _SHELLS or _may_have_lost_its_reader(pid, parent):
            return False
        while parent not in starters and read_file(f"/proc/{parent}/comm").strip() in _SHELLS | {"timeout"}:
            parent = int(stat_fields(parent)[1])
        return parent in starters

    def note_zombies(self) -> None:
        """A child that crashed, and that the code has not waited for."""
        for pid in self._tree.members.keys() - self._zombies:
            with suppress(*GONE):
                if (stat := stat_fields(pid))[0] == "Z":
                    self._zombies.add(pid)
                    self._notes.add_death(-(int(stat[49]) & 0x7F))


def _may_have_lost_its_reader(pid: int, shell: int) -> bool:
    """`os.system` passes on Python's ignoring of SIGPIPE, so a writer in a pipeline then ends with a status."""
    ignored = int(stat_fields(pid)[30]) >> (signal.SIGPIPE - 1) & 1
    command = read_file(f"/proc/{shell}/cmdline")
    return bool(ignored) and ("\0-c\0" not in command or "|" in command.replace("||", ""))
