"""Putting a file into a sandbox's work folder, where it counts toward the quota and is no load."""

import errno
import mmap
import os
from collections.abc import Iterable

from circle_kernel.kernel.client.sandbox import Sandbox
from circle_kernel.kernel.messages import Placed
from circle_kernel.records import Profile, Sample
from circle_kernel.units import format_size


def check_room(sandbox: Sandbox, profile: Profile, name: str, size_bytes: int) -> None:
    """Raises OSError if `place` would pass the quota, and so lose an earlier file of that name."""
    held = sandbox.ask(Placed())
    try:
        with open(sandbox.open(name), "rb") as earlier:
            freed_bytes, more_files = os.fstat(earlier.fileno()).st_blocks * 512, 0
    except OSError:
        freed_bytes, more_files = 0, 1 + name.count("/")
    room_bytes = max(0, profile.disk_bytes - held.disk_bytes + freed_bytes) // mmap.PAGESIZE * mmap.PAGESIZE
    if size_bytes > room_bytes:
        sizes = f"it has {format_size(size_bytes)}, and the disk limit leaves {format_size(room_bytes)}"
        raise OSError(errno.ENOSPC, sizes, name)
    if more_files and held.files + more_files > profile.files:
        raise OSError(errno.ENOSPC, f"the limit of {profile.files:,} files is reached", name)


def place(sandbox: Sandbox, name: str, content: Iterable[bytes | memoryview]) -> Sample:
    """What the sandbox then holds. A kernel must have been launched in it. Raises OSError."""
    try:
        with open(sandbox.open(name, write=True), "wb") as file:
            file.writelines(content)
    finally:
        held = sandbox.ask(Placed())
    return held
