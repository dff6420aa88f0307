"""Counting every file that is made in a tmpfs, which numbers them in order."""

import os
import stat
from contextlib import suppress

from circle_kernel.confine.linux import call


class Inodes:
    def __init__(self, quota: int, folders: list[str]) -> None:
        """`folders` are the writable ones, by their paths in the tmpfs `quota`."""
        self.made = 0
        self._quota, self._folders = quota, folders
        self._last: int | None = None

    def read(self) -> None:
        """A full quota gives no number, and then none is counted."""
        last, self._last = self._last, self._next_number()
        if last is not None and self._last is not None:
            self.made += max(0, self._last - last - 1)

    def _next_number(self) -> int | None:
        """That of a file with no name. Only an id of the sandbox's own can make one, so root takes that id."""
        owner = os.fstat(self._quota)
        earlier = call("setfsuid", owner.st_uid), call("setfsgid", owner.st_gid)
        try:
            for folder in self._folders:
                with suppress(OSError):  # the code may have locked it
                    flags = os.O_TMPFILE | os.O_WRONLY | os.O_NOFOLLOW
                    descriptor = os.open(f".{folder}", flags, stat.S_IWUSR, dir_fd=self._quota)
                    file = os.fstat(descriptor)
                    os.close(descriptor)
                    if file.st_dev == owner.st_dev:
                        return file.st_ino
            return None
        finally:
            call("setfsuid", earlier[0])
            call("setfsgid", earlier[1])
