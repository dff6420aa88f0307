"""What code and clients may reach of a folder: regular files, by no link and under no hidden name."""

import errno
import os
import re
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from uuid import uuid4

from circle_kernel.confine.files import open_inside, parent_inside
from circle_kernel.kernel.client.files import read_chunks

TICK_S = 0.011  # files that change further apart than this get different times
_VISIBLE_PART = re.compile(r"[^.\0\ud800-\udfff][^\0\ud800-\udfff]*")
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)


def is_visible(name: str) -> bool:
    """Hidden files hold keys, and hooks that the user's own programs would run."""
    return all(map(_VISIBLE_PART.fullmatch, name.split("/")))


class VisibleFolder:
    """Its methods take visible names, and raise OSError."""

    def __init__(self, path: str) -> None:
        self.path = path

    def status(self, name: str) -> os.stat_result | None:
        """None unless a file or a folder has this name."""
        try:
            with parent_inside(self.path, name) as (parent, last):
                status = os.lstat(last, dir_fd=parent)
        except OSError as error:
            if error.errno in _ABSENT:
                return None
            raise
        return status if _is_plain(status) else None

    def children(self, folder: str) -> dict[str, os.stat_result]:
        """By their whole names. A folder that cannot be read has none."""
        found, prefix = {}, f"{folder}/".lstrip("/")
        with suppress(OSError), parent_inside(self.path, f"{prefix}any") as (parent, _):
            for name in sorted(filter(is_visible, os.listdir(parent))):
                with suppress(OSError):
                    if _is_plain(status := os.lstat(name, dir_fd=parent)):
                        found[prefix + name] = status
        return found

    def files(self, below: str = "") -> Iterator[tuple[str, os.stat_result]]:
        folders = [below]
        for folder in folders:
            for name, status in self.children(folder).items():
                if stat.S_ISREG(status.st_mode):
                    yield name, status
                elif name.count("/") < 64:
                    folders.append(name)

    def chunks(self, name: str, most_bytes: int) -> Iterator[bytes]:
        yield from read_chunks(open_inside(self.path, name, write=False), name, most_bytes)

    def write(self, name: str, content: Iterable[bytes], time_ns: int | None = None) -> None:
        """By way of a draft, so that a full disk loses no earlier file."""
        earlier = self.status(name)
        with (
            parent_inside(self.path, name, make=True) as (parent, last),
            drafted(parent, content, earlier) as draft,
        ):
            if time_ns:
                os.utime(draft, ns=(time_ns, time_ns), dir_fd=parent)
            os.rename(draft, last, src_dir_fd=parent, dst_dir_fd=parent)

    def make_folder(self, name: str) -> None:
        with parent_inside(self.path, f"{name}/any", make=True):
            pass

    def rename(self, old: str, new: str) -> None:
        with (
            parent_inside(self.path, old) as (source, old_last),
            parent_inside(self.path, new, make=True) as (target, new_last),
        ):
            os.rename(old_last, new_last, src_dir_fd=source, dst_dir_fd=target)

    def remove(self, name: str) -> None:
        if status := self.status(name):
            with parent_inside(self.path, name) as (parent, last):
                (os.unlink if stat.S_ISREG(status.st_mode) else shutil.rmtree)(last, dir_fd=parent)


@contextmanager
def drafted(folder: int, content: Iterable[bytes], earlier: os.stat_result | None) -> Iterator[str]:
    """The hidden name of a whole new file in `folder`, with the rights of `earlier`. The name then goes."""
    draft = f".{uuid4().hex}"
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT, 0o644, dir_fd=folder), "wb") as file:
            if earlier:  # before the data, which may be private
                with suppress(OSError):
                    os.fchown(file.fileno(), earlier.st_uid, earlier.st_gid)
                os.fchmod(file.fileno(), earlier.st_mode & 0o777)
            file.writelines(content)
        yield draft
    finally:
        with suppress(OSError):
            os.unlink(draft, dir_fd=folder)


def _is_plain(status: os.stat_result) -> bool:
    return stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)
