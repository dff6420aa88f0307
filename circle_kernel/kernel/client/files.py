"""Listing and reading a sandbox's work folder. Code made what is there, so none of it is trusted."""

import errno
import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass

from circle_kernel.kernel.client.sandbox import Sandbox
from circle_kernel.units import MIB, format_size

MAX_READ_BYTES = 512 * MIB
MAX_ENTRIES = 100_000  # files, folders and links together
_DEEPEST = 64
_CHUNK = MIB


@dataclass(frozen=True)
class Entry:
    name: str  # relative to the work folder
    size_bytes: int = 0
    problem: str | None = None  # why it cannot be read; None for a regular file


def entries(sandbox: Sandbox, most: int = MAX_ENTRIES) -> list[Entry]:
    """Everything but the folders that could be entered, by name. Raises OSError beyond `most` entries."""
    found: list[Entry] = []
    seen = 0

    def walk(folder: int, prefix: str) -> None:
        nonlocal seen
        with os.scandir(folder) as listing:
            for item in listing:
                if (seen := seen + 1) > most:
                    raise OSError(errno.E2BIG, f"the work folder holds more than {most:,} files and folders")
                name = prefix + item.name
                try:
                    status = item.stat(follow_symlinks=False)
                    if not stat.S_ISDIR(status.st_mode) or name.count("/") >= _DEEPEST:
                        found.append(_entry(name, status))
                        continue
                    below = os.open(item.name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
                except OSError as error:
                    found.append(Entry(name, problem=f"it cannot be opened ({error.strerror})"))
                    continue
                try:
                    walk(below, f"{name}/")
                finally:
                    os.close(below)

    top = sandbox.open("")
    try:
        walk(top, "")
    finally:
        os.close(top)
    return sorted(found, key=lambda entry: entry.name)


def chunks(sandbox: Sandbox, name: str, most_bytes: int = MAX_READ_BYTES) -> Iterator[bytes]:
    """A regular file's bytes, a piece at a time. Raises OSError for a link, or beyond `most_bytes`."""
    yield from read_chunks(_open(sandbox, name), name, most_bytes)


def read_chunks(descriptor: int, name: str, most_bytes: int) -> Iterator[bytes]:
    with open(descriptor, "rb") as file:
        left = os.fstat(file.fileno()).st_size  # a sparse file can be far larger than the quota
        if left > most_bytes:
            limit = format_size(most_bytes)
            raise OSError(errno.EFBIG, f"it has {format_size(left)}, more than the limit of {limit}", name)
        while left and (chunk := file.read(min(left, _CHUNK))):
            left -= len(chunk)
            yield chunk


def _open(sandbox: Sandbox, name: str) -> int:
    """The sandbox gives its reason as words, and callers expect the usual classes, such as FileNotFoundError."""
    if not name:
        raise IsADirectoryError(errno.EISDIR, "it is not a regular file", name)
    try:
        return sandbox.open(name)
    except OSError as error:
        number = {os.strerror(known): known for known in errno.errorcode}.get(str(error), errno.EINVAL)
        raise OSError(number, "it is a link" if number == errno.ELOOP else str(error), name) from None


def _entry(name: str, status: os.stat_result) -> Entry:
    if stat.S_ISREG(status.st_mode):
        return Entry(name, status.st_size)
    if stat.S_ISDIR(status.st_mode):
        return Entry(name, problem=f"it lies more than {_DEEPEST} folders deep")
    return Entry(name, problem="it is a link" if stat.S_ISLNK(status.st_mode) else "it is not a regular file")
