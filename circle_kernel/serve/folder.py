"""The Jupyter server's files. Uploads go to every kernel, and what a kernel makes is read where it lies.

So a name can have several versions: an upload, one in each running kernel, and one that an ended kernel left.
"""

import errno
import logging
import os
import stat
import threading
import time
import weakref
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from circle_kernel.confine.files import parent_inside
from circle_kernel.errors import HarnessError
from circle_kernel.interpreter.visible import TICK_S, VisibleFolder
from circle_kernel.kernel.client.placing import check_room
from circle_kernel.kernel.client.sandbox import Sandbox
from circle_kernel.kernel.messages import Placed
from circle_kernel.records import Profile
from circle_kernel.units import format_size

MOST_FILES = 10_000  # of uploads, and of the outputs that are kept


class _Work(VisibleFolder):
    """A running kernel's work folder."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox, descriptor = sandbox, sandbox.open("")
        weakref.finalize(self, os.close, descriptor)  # a request may still read when the kernel ends
        super().__init__(f"/proc/self/fd/{descriptor}/.")

    def rename(self, old: str, new: str) -> None:
        os.close(self.sandbox.open(new, write=True))  # so that any new folders are the kernel's own
        super().rename(old, new)


class Version(NamedTuple):
    time_ns: int
    status: os.stat_result
    place: VisibleFolder

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.status.st_mode)


class Folder:
    """Its methods take visible names, and raise OSError. Those that only read wait for nothing."""

    def __init__(self, root: Path, profile: Profile, most_output_bytes: int) -> None:
        self._profile, self._most_output_bytes = profile, most_output_bytes
        self._root = VisibleFolder(str(root))
        self._kept = VisibleFolder(f"{root}/.circle-kernel/kept")
        self._lost = VisibleFolder(f"{root}/.circle-kernel/lost")  # an empty file for each that did not fit
        self._kernels: dict[str, _Work] = {}
        self._changing = threading.Lock()
        self._arriving = ""  # an upload of which kernels may have only a part

    def newest(self, name: str) -> Version | None:
        return next(reversed(self._versions(name)), None)

    def children(self, folder: str) -> dict[str, Version]:
        listings = {place: place.children(folder) for place in self._places()}
        return {
            name: versions[-1]
            for name in sorted(set().union(*listings.values()))
            if (versions := self._in_order(name, {place: each.get(name) for place, each in listings.items()}))
        }

    def read(self, name: str, version: Version) -> bytes:
        is_upload, size_bytes = version.place is self._root, version.status.st_size
        if version.place is self._lost or (not is_upload and size_bytes > self._most_output_bytes):
            limits = f"{format_size(self._most_output_bytes)} and {MOST_FILES:,} files"
            raise OSError(errno.ENOSPC, f"it did not fit the {limits} that the server keeps, so delete some")
        return b"".join(version.place.chunks(name, size_bytes if is_upload else self._most_output_bytes))

    def check_uploads(self, name: str = "", size_bytes: int = 0) -> None:
        """Every upload, with this one, must fit a new kernel."""
        sizes = {each: status.st_size for each, status in self._uploads().items()}
        sizes |= {name: size_bytes} if name else {}
        if (total := sum(sizes.values())) > self._profile.disk_bytes:
            limit = format_size(self._profile.disk_bytes)
            raise OSError(
                errno.EFBIG, f"the files come to {format_size(total)}, and a kernel's disk limit is {limit}"
            )
        if len(sizes) > (most := min(self._profile.files, MOST_FILES)):
            raise OSError(errno.EFBIG, f"there are {len(sizes):,} files, and a kernel can be given {most:,}")

    def upload(self, name: str, content: Iterable[bytes], size_bytes: int) -> None:
        with self._changing:
            self._check_kind(name, is_folder=False)
            self.check_uploads(name, size_bytes)
            self._root.write(name, content)
            self._kept.remove(name)
            self._lost.remove(name)
            self._give_to_all(name)

    def make_folder(self, name: str) -> None:
        self._check_kind(name, is_folder=True)
        self._root.make_folder(name)

    def delete(self, name: str) -> None:
        """Every version goes, or an older one would take its place."""
        with self._changing:
            self.existing(name)
            for place in self._places():
                place.remove(name)

    def rename(self, old: str, new: str) -> None:
        """Each version stays where it is, so no kernel gets another's."""
        with self._changing:
            is_folder = self.existing(old).is_folder
            if self.newest(new) or new.startswith(f"{old}/"):
                raise FileExistsError(errno.EEXIST, f"the name {new} is taken")
            self._check_kind(new, is_folder)
            for name in {old} | {name for place in self._places() for name, _ in place.files(old)}:
                self._rename_file(name, new + name.removeprefix(old))
            if is_folder:
                self._root.make_folder(new)
            for place in self._places():  # hidden files that went unmoved keep their folders
                _remove_empty_folders(place, old)

    def attach(self, key: str, sandbox: Sandbox) -> None:
        with self._changing:
            work = _Work(sandbox)
            for name, status in self._uploads().items():
                self._give(work, name, status)
            sandbox.ask(Placed())
            self._kernels = self._kernels | {key: work}

    def detach(self, key: str) -> None:
        """Keep what the kernel made."""
        with self._changing:
            if not (work := self._kernels.get(key)):
                return
            try:
                self._keep(work)
            finally:
                self._kernels = {each: other for each, other in self._kernels.items() if each != key}

    def _places(self) -> list[VisibleFolder]:
        return [self._root, self._lost, self._kept, *self._kernels.values()]

    def existing(self, name: str) -> Version:
        if not (version := self.newest(name)):
            raise FileNotFoundError(errno.ENOENT, "there is no such file")
        return version

    def _versions(self, name: str) -> list[Version]:
        return self._in_order(name, {place: place.status(name) for place in self._places()})

    def _in_order(self, name: str, found: dict[VisibleFolder, os.stat_result | None]) -> list[Version]:
        """Oldest first, without copies. Code can choose a file's time of writing, but not its time of change."""
        versions = []
        for place, status in found.items():
            if isinstance(place, _Work):
                if status and name != self._arriving and not _same(status, found[self._root]):
                    versions.append(Version(status.st_ctime_ns, status, place))
            elif status and not (place is self._root and _same(status, found[self._kept])):
                time_ns = status.st_ctime_ns if place is self._root else status.st_mtime_ns
                versions.append(Version(time_ns, status, place))
        if len({version.is_folder for version in versions}) > 1:
            versions = [_dated_by_its_files(name, version) for version in versions]
        return sorted(versions, key=lambda version: version.time_ns)

    def _uploads(self) -> dict[str, os.stat_result]:
        kept = dict(self._kept.files())
        return {name: status for name, status in self._root.files() if not _same(status, kept.get(name))}

    def _check_kind(self, name: str, is_folder: bool) -> None:
        if (version := self.newest(name)) and version.is_folder != is_folder:
            raise FileExistsError(errno.EEXIST, f"{name} is a {'file' if is_folder else 'folder'}")
        if parent := os.path.dirname(name):
            self._check_kind(parent, is_folder=True)

    def _give_to_all(self, name: str) -> None:
        status, faults, self._arriving = os.lstat(f"{self._root.path}/{name}"), [], name
        for work in self._kernels.values():
            try:
                check_room(work.sandbox, self._profile, name, status.st_size)
                self._give(work, name, status)
                work.sandbox.ask(Placed())
            except (OSError, HarnessError) as error:
                faults.append(getattr(error, "strerror", None) or error)
        self._arriving = ""
        if faults:
            raise OSError(errno.ENOSPC, f"it is saved, but did not reach a kernel, because {faults[0]}")

    def _give(self, work: _Work, name: str, upload: os.stat_result) -> None:
        try:
            with open(work.sandbox.open(name, write=True), "wb") as file:
                file.writelines(self._root.chunks(name, upload.st_size))
                file.flush()
                os.utime(file.fileno(), ns=(upload.st_mtime_ns,) * 2)  # which marks it as a copy
        except OSError:
            if (left := work.status(name)) and stat.S_ISREG(left.st_mode):
                work.remove(name)  # a part would pass for a newer version
            raise

    def _rename_file(self, old: str, new: str) -> None:
        versions, shown = self._versions(old), self._root.status(old)
        for work in self._kernels.values():
            if _same(work.status(old), shown):
                work.rename(old, new)
        for version in (each for each in versions if not each.is_folder):
            if version is not versions[0]:
                time.sleep(TICK_S)  # a new name gives a new time, and the order must hold
            if version.place is self._kept:
                self._hide(old)
            version.place.rename(old, new)
            if version.place in (self._kept, self._lost):
                os.utime(f"{version.place.path}/{new}")
        if not any(version.place is self._root for version in versions):
            self._show(new)

    def _keep(self, work: _Work) -> None:
        sizes = {name: status.st_size for name, status in self._kept.files()}
        room_bytes, marks = self._most_output_bytes - sum(sizes.values()), len(list(self._lost.files()))
        for name, status in work.files():
            try:
                found = {place: place.status(name) for place in (self._root, self._lost, self._kept)}
                versions = self._in_order(name, found | {work: status})
                if not versions or versions[-1].place is not work:
                    continue
                for own in ("kept", "lost"):
                    self._root.make_folder(f".circle-kernel/{own}")
                self._hide(name)
                if name in sizes:
                    self._kept.remove(name)
                    room_bytes += sizes.pop(name)
                with suppress(OSError):  # it is too large, or a folder has its name
                    if len(sizes) < MOST_FILES:
                        self._kept.write(name, work.chunks(name, room_bytes), status.st_ctime_ns)
                        sizes[name], room_bytes = status.st_size, room_bytes - status.st_size
                        self._lost.remove(name)
                        self._show(name)
                if name not in sizes and ((marks := marks + 1) <= MOST_FILES or len(versions) > 1):
                    self._lost.write(name, [], status.st_ctime_ns)
            except OSError as error:
                logging.getLogger(__name__).warning("A kernel's file %r was not kept: %s", name, error)

    def _show(self, name: str) -> None:
        """A kept output is linked into the folder itself, unless an upload has its name."""
        with suppress(OSError):
            if self._kept.status(name):
                with parent_inside(self._root.path, name, make=True) as (parent, last):
                    os.link(f"{self._kept.path}/{name}", last, dst_dir_fd=parent)

    def _hide(self, name: str) -> None:
        if _same(self._root.status(name), self._kept.status(name)):
            self._root.remove(name)


def _same(one: os.stat_result | None, other: os.stat_result | None) -> bool:
    """Whether one file is an unchanged copy of the other."""
    if not (one and other and stat.S_ISREG(one.st_mode)):
        return False
    return (one.st_size, one.st_mtime_ns) == (other.st_size, other.st_mtime_ns)


def _dated_by_its_files(name: str, version: Version) -> Version:
    """One of the server's own folders changes when a kernel ends, which can be long after the work."""
    files = () if isinstance(version.place, _Work) else version.place.files(name)
    return version._replace(time_ns=max((status.st_mtime_ns for _, status in files), default=version.time_ns))


def _remove_empty_folders(place: VisibleFolder, name: str) -> None:
    for child in place.children(name):
        _remove_empty_folders(place, child)
    with suppress(OSError), parent_inside(place.path, name) as (parent, last):
        os.rmdir(last, dir_fd=parent)
