"""Keeping this Python within reach where it is installed below a folder that code may change, such as /tmp."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress

from circle_kernel.confine.folders import MODE_ARGUMENT, mode_target
from circle_kernel.confine.seccomp import NOTIFY, Question, Rule, Test


class ParentFolders:
    """The writable folders that lead to read-only paths. Code can lock one against everything but passing through."""

    def __init__(self, writable: Iterable[str], shared: Iterable[str]) -> None:
        below = [(top, path) for top in writable for path in shared if path.startswith(f"{top}/")]
        self._folders = {top for top, _ in below}
        # The first folder on each way down. As a read-only mount, it cannot be renamed, removed or locked.
        self.entrances = sorted(
            {f"{top}/{steps[0]}" for top, path in below if len(steps := path[len(top) + 1 :].split("/")) > 1}
        )
        self._held: list[int] = []

    def rules(self) -> list[Rule]:
        calls = MODE_ARGUMENT.items() if self._folders else ()
        return [Rule(name, NOTIFY, Test(mode, "lacks", stat.S_IXUSR)) for name, mode in calls]

    def reopen(self) -> None:
        """In a new kernel, in case an earlier one locked a folder by other means than chmod."""
        for folder in self._folders:
            os.chmod(folder, stat.S_IMODE(os.stat(folder).st_mode) | stat.S_IXUSR)

    def hold(self, root: int) -> None:
        """In the warden, before any code runs, so that it never changes anything by a path that code chose."""
        self._held = [os.open(f".{folder}", os.O_PATH, dir_fd=root) for folder in self._folders]

    def is_asked(self, question: Question) -> bool:
        return question.name in MODE_ARGUMENT

    def decide(self, question: Question) -> int | None:
        """0 if we have changed the mode on the code's behalf, or None to let its call go ahead."""
        with suppress(OSError, OverflowError, ValueError):
            target = os.stat(mode_target(question))
            for descriptor in self._held:
                if os.path.samestat(target, os.fstat(descriptor)):
                    mode = question.arguments[MODE_ARGUMENT[question.name]] & 0o777
                    os.chmod(f"/proc/self/fd/{descriptor}", mode | stat.S_IXUSR)
                    return 0
        return None
