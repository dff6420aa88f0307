"""Saving a kernel's files in the user's folder: within the quota in total, and at the cost of no file there."""

import errno
import mmap
import os
import re
import stat
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from circle_kernel.interpreter.survey import ORIGINALS, signature, why_unshared
from circle_kernel.interpreter.visible import VisibleFolder, drafted
from circle_kernel.jobs.saving import MAX_SAVED_FILES, folder_below, holds, names_like
from circle_kernel.records import Profile
from circle_kernel.text import printable
from circle_kernel.units import format_size

Signature = tuple[int, ...] | None
Content = Callable[[], Iterable[bytes]]


class Saved(NamedTuple):
    name: str
    signature: Signature
    note: str | None  # for the user


class _Output(NamedTuple):
    source: str  # its name in the kernel
    signature: Signature
    size_bytes: int


class WriteBack:
    """Its methods raise OSError, and then the folder has lost nothing."""

    def __init__(self, folder: VisibleFolder, profile: Profile) -> None:
        self._folder, self._most_bytes = folder, profile.disk_bytes
        self._most_files = min(profile.files, MAX_SAVED_FILES)
        self._outputs: dict[str, _Output] = {}  # only these are replaced without a copy being kept
        self._folders: set[str] = set()  # that it has made
        self._bytes = self._files = 0  # all that it has added, whatever the code has since deleted

    def forget_deleted(self) -> None:
        """Outputs that the user has taken away make room for more."""
        for name in list(self._outputs):
            if not self._folder.status(name):
                self._bytes -= self._outputs.pop(name).size_bytes
                self._files -= 1

    def make_folder(self, name: str) -> None:
        with folder_below(self._folder.path, self._parents(f"{name}/any")):
            pass

    def save(self, name: str, content: Content, size_bytes: int, base: Signature) -> Saved:
        """`base` is the folder's version that the code had. No other is ever replaced."""
        own_name = self._plain(name)
        with folder_below(self._folder.path, self._parents(name)) as (folder, parents):
            cause = "its name cannot be shown" if own_name != name else None
            for last in names_like(own_name.rpartition("/")[2]):
                target, there = "/".join([*parents, last]), _status(folder, last)
                if not there:
                    break
                if holds(folder, last, size_bytes, content()):
                    return Saved(target, signature(there), None)
                if self._is_output(target, name, there):
                    break
                if not (objection := _objection(name, there, base) if target == name else "taken"):
                    break
                cause = cause or (objection if target == name else None)
            replaces_output = self._is_output(target, name, there)
            freed_bytes = self._outputs[target].size_bytes if replaces_output else 0
            self._check_room(folder, size_bytes, freed_bytes, not replaces_output)
            with drafted(folder, content(), there) as draft:
                if signature(_status(folder, last)) != signature(there):
                    raise OSError(errno.EBUSY, "the file there changed meanwhile")
                kept = self._keep_original(folder, target) if there and not replaces_output else None
                try:
                    _publish(folder, draft, last, replaces_output)
                except OSError as error:
                    where = f", and your version is now {kept!r:.200}" if kept else ""
                    raise OSError(error.errno, f"{error.strerror}{where}") from error
            written = signature(_status(folder, last))
        self._outputs[target] = _Output(name, written, in_pages(size_bytes))
        self._bytes += in_pages(size_bytes) - freed_bytes
        self._files += not replaces_output
        if kept:
            return Saved(
                target,
                written,
                f"The code changed {name!r:.200}. The version before is kept as {kept!r:.200}.",
            )
        if target != name and not replaces_output:
            cause = cause or "a link or a file has the name of its folder"
            return Saved(
                target, written, f"The code's {name!r:.200} is saved as {target!r:.200}, because {cause}."
            )
        return Saved(target, written, None)

    def _is_output(self, target: str, source: str, there: os.stat_result | None) -> bool:
        output = self._outputs.get(target)
        return output is not None and (output.source, output.signature) == (source, signature(there))

    def _plain(self, name: str) -> str:
        """With `_` for what a terminal would obey, or a file browser could not show."""
        return re.sub("[\t\n]", "_", "".join(char if printable(char) == char else "_" for char in name))

    def _parents(self, name: str) -> list[str]:
        """The folders above `name`. Those that are new are counted."""
        *parents, _ = self._plain(name).split("/")
        if reason := why_unshared(self._folder.path, "/".join(parents), passing_links=True):
            raise OSError(errno.EPERM, reason)
        for end in range(1, len(parents) + 1):
            status = self._folder.status(above := "/".join(parents[:end]))
            if above not in self._folders and not (status and stat.S_ISDIR(status.st_mode)):
                self._check_count()
                self._folders.add(above)
                self._files += 1
        return parents

    def _check_count(self) -> None:
        if self._files >= self._most_files:
            raise OSError(errno.EDQUOT, _beyond(f"{self._most_files:,} files"))

    def _check_room(self, folder: int, size_bytes: int, freed_bytes: int, is_new: bool) -> None:
        """A sparse file counts at its full size, and a hard link each time, since that is what gets written."""
        if is_new:
            self._check_count()
        if self._bytes - freed_bytes + in_pages(size_bytes) > self._most_bytes:
            raise OSError(errno.EDQUOT, _beyond(format_size(self._most_bytes)))
        space = os.statvfs(folder)
        if space.f_blocks and size_bytes > space.f_bavail * space.f_frsize:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def _keep_original(self, folder: int, name: str) -> str:
        """It is moved, so it takes no more room, and whoever still writes to it loses nothing."""
        *parents, last = name.split("/")
        with suppress(FileExistsError):  # private, since the file's own folder may be
            os.mkdir(f"{self._folder.path}/{ORIGINALS}", 0o700)
        with folder_below(self._folder.path, [ORIGINALS, *parents]) as (originals, parents):
            for free in names_like(last):
                with suppress(FileExistsError):
                    os.close(os.open(free, os.O_CREAT | os.O_EXCL, 0o600, dir_fd=originals))
                    break
            try:
                os.rename(last, free, src_dir_fd=folder, dst_dir_fd=originals)
            except OSError:
                os.unlink(free, dir_fd=originals)
                raise
        return "/".join([*parents, free])


def in_pages(size_bytes: int) -> int:
    """The room that a file takes."""
    return -(-size_bytes // mmap.PAGESIZE) * mmap.PAGESIZE


def _beyond(limit: str) -> str:
    return f"a kernel saves at most {limit} there in all, so delete some of its outputs there to make room"


def _objection(name: str, there: os.stat_result, base: Signature) -> str | None:
    """Why the code's version cannot take this one's place."""
    if not stat.S_ISREG(there.st_mode):
        return "a folder or a link has its name"
    if name.lower().endswith(".ipynb"):  # it may be open, and its next autosave would clash
        return "a notebook is never replaced"
    if signature(there) != base:
        return "the folder has a version that the code had not seen"
    return None if there.st_mode & stat.S_IWUSR else "yours is read-only"


def _publish(folder: int, draft: str, name: str, replace: bool) -> None:
    if not replace:
        try:
            return os.link(draft, name, src_dir_fd=folder, dst_dir_fd=folder)  # which replaces nothing
        except OSError:
            if _status(folder, name):  # or else the file system has no links
                raise
    os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)


def _status(folder: int, name: str) -> os.stat_result | None:
    try:
        return os.lstat(name, dir_fd=folder)
    except FileNotFoundError:
        return None
