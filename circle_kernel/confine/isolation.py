"""The isolation layer's protocol, and the case without any."""

import os
from collections.abc import Callable

from circle_kernel.confine.channel import Channel, Message, fork
from circle_kernel.confine.parent_folders import ParentFolders
from circle_kernel.records import Profile


class Isolation:
    """`none`: a private folder and nothing else. It is also the base of the real ones."""

    name = "none"
    hard_quota = False  # whether the file system itself refuses a write past the quota

    def __init__(self, profile: Profile, scratch: str) -> None:
        self.profile = profile
        self.root = f"{scratch}/root"  # everything writable lies below it
        os.mkdir(self.root)
        self.work, self.home, self.temporary = (f"{self.root}/{name}" for name in ("data", "home", "tmp"))
        self.writable = [self.work, self.home, self.temporary]
        self.shared: str | None = None  # the folder of shared memory, which is no part of the quota
        self.parent_folders = ParentFolders((), ())

    @property
    def files_folder(self) -> str:
        """Where files are put for the code, and fetched from."""
        return self.work

    def start_init(
        self, main: Callable[[], None], channel: Channel, inner: Channel, keep: list[int]
    ) -> tuple[int, int]:
        """In the warden: start the process that will fork kernels. It holds `inner`, the far end of `channel`.

        Returns its pid, and a descriptor on the quota that outlives every kernel.
        """
        for path in self.writable:
            os.mkdir(path)
        pid = fork(main, inner, keep)
        inner.close()
        return pid, os.open(self.root, os.O_RDONLY)

    def enter(self, largest_allocation: int) -> int | None:
        """In a new kernel process, while it has one thread. Returns the seccomp listener, if there is one."""
        return None

    def observe(self, pids: list[int]) -> Message:
        """In the warden, while the sandbox's processes are frozen: the state of its fixtures, if it has any."""
        return {}

    def show_usage(self, memory_bytes: int, cpu_s: float, wall_s: float) -> None:
        """In the warden, after each sample."""
