"""What the quota holds, and how much has been written to it."""

import errno
import os
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress

import psutil

from circle_kernel.confine import folders
from circle_kernel.confine.inodes import Inodes
from circle_kernel.confine.inotify import Changes
from circle_kernel.confine.isolation import Isolation
from circle_kernel.confine.linux import read_file, stat_fields
from circle_kernel.confine.seccomp import Question
from circle_kernel.kernel.notes import Notes
from circle_kernel.kernel.warden.tree import GONE, Tree
from circle_kernel.units import KIB, MIB

_DUTY = 0.25  # the share of time that may go to walking a folder without a hard quota
_FULL_HOST_BYTES = 8 * MIB
_MAY_ENTER = stat.S_IRUSR | stat.S_IXUSR
_LONG_PATH = 2048  # Linux takes no path of 4096 bytes, but folders can nest without end


class DiskGauge:
    def __init__(self, isolation: Isolation, quota: int, tree: Tree, notes: Notes) -> None:
        self._isolation, self._quota, self._tree, self._notes = isolation, quota, tree, notes
        self._device = os.fstat(quota).st_dev
        writable = [path for path in isolation.writable if path != isolation.shared]
        inside = [f"/proc/self/fd/{quota}{path}" for path in writable]
        self._inodes = Inodes(quota, writable)
        self.files_made = 0  # as of `count_files`
        self._file_counts = (0, 0, 0)
        self._changes = Changes(inside if isolation.hard_quota else [isolation.root])
        self._next_walk, self._unwalked = 0.0, False
        self.mapped_bytes = 0  # of the quota's files, by calls that the warden was asked about
        self.shared_bytes = self._calls = self._unseen_bytes = self._shared_written = 0
        self._idle = self._used = self._seen = self._measure()
        self._wanted_bytes = 0  # the most that the code held or asked for, since `host_is_full` last looked
        self._writes: dict[int, tuple[int, str]] = {}
        self._straddling = (False, False, 0.0)
        self._all_writes = self._piped = self._to_files = self._grown_bytes = self._grown_files = 0

    @property
    def held_bytes(self) -> int:
        return max(0, self._used[0] - self._idle[0])

    @property
    def held_files(self) -> int:
        return max(0, self._used[1] - self._idle[1])

    @property
    def written_bytes(self) -> int:
        """Writes to files, or the quota's growth where that is more: fallocate and mmap write nothing."""
        return max(self._to_files, self._grown_bytes)

    def begin_cell(self) -> None:
        """Or what one count missed in an earlier cell would hide what only that count sees in this one."""
        self._to_files = self._grown_bytes = self.written_bytes
        self.count_files(counted=False)

    def count_files(self, counted: bool = True) -> None:
        """Each count misses some: inotify those in a folder that it does not yet watch, and the tmpfs hard links."""
        if self._isolation.hard_quota:
            self._inodes.read()
        before, self._file_counts = (
            self._file_counts,
            (self._changes.made, self._grown_files, self._inodes.made),
        )
        if counted:
            self.files_made += max(now - then for now, then in zip(self._file_counts, before, strict=True))

    def make_folder(self, question: Question) -> int | None:
        """Only where no tmpfs counts the files."""
        if self._changes.blind:
            return None
        return folders.make(question, self._isolation.root, self._catch_up)

    def read_held(self, thorough: bool = False) -> tuple[int, int]:
        """The most bytes and files held since the last call. With a hard quota it takes microseconds."""
        notes, before = self._notes, self._used
        noted = (notes.held_bytes, notes.held_files)
        notes.held_bytes = notes.held_files = 0
        self._unseen_bytes = max(self._unseen_bytes, noted[0] - self._idle[0])
        if self._isolation.hard_quota or (
            self._unwalked and (thorough or time.monotonic() > self._next_walk)
        ):
            self._used = self._measure()
        most = max(self._used[0], noted[0], self._seen[0]), max(self._used[1], noted[1], self._seen[1])
        self._seen = (0, 0)
        self._wanted_bytes = max(self._wanted_bytes, most[0])
        self._grown_bytes += max(0, self._used[0] - before[0])
        self._grown_files += max(0, self._used[1] - before[1])
        return most[0] - self._idle[0], most[1] - self._idle[1]

    def peek_shared(self) -> int:
        if (shared := self._isolation.shared) and self._isolation.hard_quota:
            return _used(f"/proc/self/fd/{self._quota}{shared}")[0]
        return 512 * sum(file.st_blocks for file in _walk(shared)) if shared else 0

    def read_shared(self) -> int:
        """The most that the folder of shared memory held since the last call."""
        before, noted, self._notes.shared_bytes = self.shared_bytes, self._notes.shared_bytes, 0
        self.shared_bytes = self.peek_shared()
        self._shared_written += max(0, noted - before, self.shared_bytes - before)
        return max(noted, self.shared_bytes)

    def excuse(self) -> None:
        """What the harness has just put there is held, but it is not the code's load."""
        load = self._grown_bytes
        self._changes.drain()
        self._unwalked = True
        self.read_held(thorough=True)
        self._grown_bytes = load
        self.count_files(counted=False)

    def holds(self, pid: int, descriptor: int) -> bool:
        """Whether that open file is in the quota, and not in shared memory or among the host's libraries."""
        with suppress(OSError):
            path = f"/proc/{pid}/fd/{descriptor}"
            if self._isolation.hard_quota:
                return os.stat(path).st_dev == self._device
            return os.readlink(path).startswith(f"{os.path.realpath(self._isolation.root)}/")
        return False

    def forget_mappings(self, members: list[psutil.Process]) -> None:
        """Once no process has one left."""
        device = f" {os.major(self._device):02x}:{os.minor(self._device):02x} "
        mark = device if self._isolation.hard_quota else self._isolation.root
        with suppress(*GONE):
            if self.mapped_bytes and not any(mark in read_file(f"/proc/{each.pid}/maps") for each in members):
                self.mapped_bytes = 0

    def glance(self, file_bytes: int, thorough: bool = False) -> None:
        """Read it while the code waits in a call on a file of this size. The next `read_held` reports it."""
        size, files = self.read_held(thorough)
        self._seen = max(size, file_bytes) + self._idle[0], files + self._idle[1]

    def read_writes(self, members: list[psutil.Process]) -> None:
        """Linux counts a process's writes wherever they go, so those to pipes and devices are taken out."""
        total = elsewhere = calls = 0
        writes, seen = {}, [self._straddling, self._drain()]
        for process in (self._tree.init, *members):
            with suppress(*GONE, AttributeError):
                counters, reaped = process.io_counters(), stat_fields(process.pid)[8]
                written, calls = counters.write_chars, calls + counters.write_count
                total += written  # it includes the children that it has reaped
                writes[process.pid] = written, reaped
                earlier, reaped_earlier = self._writes.get(process.pid, (0, "0"))
                if (
                    written - earlier > 64 * KIB
                    and reaped == reaped_earlier
                    and self._only_streams(process, members)
                ):
                    elsewhere += written - earlier
        # A write made while the counters were read may show only in the next reading, so it stands for both.
        self._straddling = self._drain()
        to_files, changed, largest_bytes = map(max, zip(*seen, self._straddling, strict=True))
        piped = self._notes.piped_bytes
        if to_files:
            new = total - self._all_writes - max(elsewhere, piped - self._piped) - self._shared_written
            # No call can write more to a file than the file then holds.
            most = max(1, calls - self._calls) * max(
                largest_bytes, self._unseen_bytes, self._notes.held_bytes - self._idle[0]
            )
            self._to_files += int(max(0, min(new, most)))
        self._calls, self._unseen_bytes, self._shared_written = calls, 0, 0
        self._all_writes, self._piped, self._writes = max(total, self._all_writes), piped, writes
        # A mapped or deleted file changes unseen.
        self._unwalked |= bool(changed) or self._used[0] > self._idle[0]

    def may_have_changed(self) -> bool:
        """Since `read_writes`, in a way that the bytes and files held do not show."""
        unwalked = self._unwalked and not self._isolation.hard_quota
        return self._straddling[0] or self._changes.waiting() or unwalked

    def reserve(self, size: int) -> None:
        """The code is about to ask the host for this much at once."""
        self._wanted_bytes = max(self._wanted_bytes, self._used[0] + size)

    def host_is_full(self) -> bool:
        """Now, or when the code held the most: it may have met the error and tidied up."""
        if self._isolation.hard_quota:
            return False
        space = os.statvfs(self._quota)
        given_back, self._wanted_bytes = max(0, self._wanted_bytes - self._used[0]), 0
        return space.f_bavail * space.f_frsize - given_back < _FULL_HOST_BYTES or (
            space.f_files > 0 and space.f_favail == 0
        )

    def _catch_up(self) -> None:
        """The next `read_writes` learns of these changes as of those that straddled the last."""
        before, now = self._straddling, self._drain()
        self._straddling = before[0] or now[0], before[1] or now[1], max(before[2], now[2])

    def _drain(self) -> tuple[bool, bool, float]:
        return *self._changes.drain(), self._changes.largest_bytes

    def _only_streams(self, process: psutil.Process, members: list[psutil.Process]) -> bool:
        modes = dict(_open_files(process.pid, writable=True))
        if any(stat.S_ISREG(file.st_mode) for file in modes.values()):
            return False
        # The kernel always holds pipes, and may open and close a file between samples.
        return process is not members[0] or any(
            stat.S_ISCHR(file.st_mode) for n, file in modes.items() if n > 2
        )

    def _measure(self) -> tuple[int, int]:
        if self._isolation.hard_quota:
            size, files = _used(self._quota)
            shared = self._isolation.shared
            return size, files + (_used(f"/proc/self/fd/{self._quota}{shared}")[1] if shared else 0)
        started = time.monotonic()
        blocks, files = {}, 0
        for file in _walk(self._isolation.root):
            files += 1
            if not stat.S_ISDIR(file.st_mode):
                blocks[file.st_ino] = file.st_blocks
        for pid in self._tree.members:
            for _, file in _open_files(pid):
                if file.st_dev == self._device and stat.S_ISREG(file.st_mode) and not file.st_nlink:
                    blocks[file.st_ino] = file.st_blocks
        self._next_walk, self._unwalked = started + (time.monotonic() - started) / _DUTY, False
        return sum(blocks.values()) * 512, files


def _used(mount: int | str) -> tuple[int, int]:
    used = os.statvfs(mount)
    return (used.f_blocks - used.f_bfree) * used.f_frsize, used.f_files - used.f_ffree


def _open_files(pid: int, writable: bool = False) -> Iterator[tuple[int, os.stat_result]]:
    with suppress(OSError):
        for entry in os.scandir(f"/proc/{pid}/fd"):
            with suppress(OSError):
                if not writable or entry.stat(follow_symlinks=False).st_mode & stat.S_IWUSR:
                    yield int(entry.name), entry.stat()


def _walk(root: str) -> Iterator[os.stat_result]:
    """Never follows a link. Raises if a folder cannot be measured, since it could hide anything."""
    pending = [root]
    with ExitStack() as anchors:
        while pending:
            try:
                if len(os.fsencode(folder := pending.pop())) > _LONG_PATH:
                    folder = _anchor(folder, anchors)
                for entry in os.scandir(folder):
                    with suppress(FileNotFoundError):
                        file = entry.stat(follow_symlinks=False)
                        if stat.S_ISDIR(file.st_mode):
                            _keep_readable(entry.path, file.st_mode)
                            pending.append(entry.path)
                        yield file
            except OSError as error:
                if error.errno not in (errno.ENOENT, errno.ENOTDIR):
                    raise OSError(
                        f"the code made a folder whose size cannot be measured ({error.strerror})"
                    ) from error


def _keep_readable(folder: str, mode: int) -> None:
    """A slip such as `mkdir(path, 777)` makes a folder that its owner cannot enter."""
    if mode & _MAY_ENTER != _MAY_ENTER:
        with ExitStack() as stack:
            os.chmod(_anchor(folder, stack), stat.S_IMODE(mode) | _MAY_ENTER)


def _anchor(folder: str, stack: ExitStack) -> str:
    """A short path to this very folder, whatever is put in its place."""
    if sys.platform != "linux":
        return folder
    descriptor = os.open(folder, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW)
    stack.callback(os.close, descriptor)
    return f"/proc/self/fd/{descriptor}"
