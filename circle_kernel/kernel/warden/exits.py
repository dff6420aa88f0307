"""Which of the sandbox's processes end in failure, as seen from outside."""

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
        self._answered: set[int] = set()  # shells that may pass such an answer on
        self._zombies: set[int] = set()

    def note(self, thread: int, status: int) -> None:
        """A process is about to exit with a status other than 0."""
        with suppress(*GONE):
            ids, kernel = read_counters(f"/proc/{thread}/status"), self._tree.refresh()[0].pid
            pid, parent, name = ids["Tgid"], ids["PPid"], read_file(f"/proc/{thread}/comm").strip()
            forked = read_file(f"/proc/{pid}/cmdline") == read_file(f"/proc/{kernel}/cmdline")
            if pid == kernel or status in (0, _TIME_IS_UP) or (forked and status == _NO_EXEC):
                return  # the cell's own end, the code's own deadline, or an error that `subprocess` raises
            if status == 1 and (name in _ANSWERS or pid in self._answered):
                self._answered.add(parent)
            elif status in (_NOT_EXECUTABLE, _NOT_FOUND) and not forked:
                self._notes.add_failure("missing", f"status {status}")
            elif _BY_SIGNAL < status < _BY_SIGNAL + 32 and name in _SHELLS | {"timeout"}:
                self._notes.add_death(_BY_SIGNAL - status)
            # Deeper down, programs probe and fail as a matter of course, and a writer ends when its reader does.
            elif parent in (kernel, self._tree.init.pid) or forked or name.startswith("python"):
                self._notes.add_failure("status", f"{'python' if forked else name}, status {status}")

    def note_zombies(self) -> None:
        """A child that crashed, and that the code has not waited for."""
        for pid in self._tree.members.keys() - self._zombies:
            with suppress(*GONE):
                if (stat := stat_fields(pid))[0] == "Z":
                    self._zombies.add(pid)
                    self._notes.add_death(-(int(stat[49]) & 0x7F))
