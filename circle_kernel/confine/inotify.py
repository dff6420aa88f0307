"""Whether anything below a folder was written, and how many files were made there."""

import errno
import math
import os
import select
import struct
from contextlib import suppress

from circle_kernel.confine.linux import call

_MODIFY, _MOVED_TO, _CREATE, _DELETE = 0x2, 0x80, 0x100, 0x200
_OVERFLOW, _IGNORED, _ONLY_FOLDERS, _NO_LINKS, _IS_FOLDER = 0x4000, 0x8000, 0x1000000, 0x2000000, 0x40000000
_MOST_FOLDERS = 2000  # watches come out of an allowance that all the user's programs share
_FEW_FILES = 8
_EVENT = struct.Struct("iIII")


class Changes:
    def __init__(self, folders: list[str]) -> None:
        self.made = 0
        self.blind = False  # it has missed events, so any write may have been to a file
        self.largest_bytes = 0.0  # the most that a file written since the last `drain` is known to have held
        self._sizes: dict[tuple[int, bytes], int] = {}
        self._folders: dict[int, str] = {}
        try:
            self._descriptor = call("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC)
        except (OSError, AttributeError):
            self._descriptor, self.blind = -1, True
            return
        for folder in folders:
            self._watch(folder)
        self.made = 0

    def waiting(self) -> bool:
        return self.blind or bool(select.select([self._descriptor], [], [], 0)[0])

    def drain(self) -> tuple[bool, bool]:
        """Whether a file was written, and whether anything changed, since the last call."""
        seen, modified = 0, set()
        for _ in range(16):  # bounded, since code can make events as fast as we read them
            try:
                data = os.read(self._descriptor, 2**18)
            except OSError:
                break
            offset = 0
            while offset < len(data):
                watch, mask, _, size = _EVENT.unpack_from(data, offset)
                offset += _EVENT.size + size
                seen |= mask
                self.made += bool(mask & _CREATE)
                if mask & _MODIFY:
                    modified.add((watch, data[offset - size : offset].rstrip(b"\0")))
                if mask & _IGNORED:
                    self._folders.pop(watch, None)
                elif mask & _IS_FOLDER and mask & (_CREATE | _MOVED_TO) and watch in self._folders:
                    name = os.fsdecode(data[offset - size : offset].rstrip(b"\0"))
                    self._watch(os.path.join(self._folders[watch], name))
            if len(data) < 2**16:
                break
        written = self.blind or bool(seen & (_MODIFY | _OVERFLOW) or (seen & _IS_FOLDER and seen & _CREATE))
        plain = (
            not self.blind and not seen & (_DELETE | _OVERFLOW | _IS_FOLDER) and len(modified) <= _FEW_FILES
        )
        self.largest_bytes = max(map(self._size, modified), default=0) if plain else math.inf
        return written, written or bool(seen)

    def _size(self, file: tuple[int, bytes]) -> float:
        """The largest that was seen, since a file that is written afresh may have just been emptied."""
        if len(self._sizes) > _MOST_FOLDERS:
            self._sizes.clear()
        try:
            size = os.lstat(os.path.join(self._folders[file[0]], os.fsdecode(file[1]))).st_size
        except (OSError, KeyError):
            return math.inf
        self._sizes[file] = max(size, self._sizes.get(file, 0))
        return self._sizes[file] or math.inf

    def _watch(self, top: str) -> None:
        pending = [top]
        while pending:
            if len(self._folders) >= _MOST_FOLDERS:
                self.blind = True
                return
            folder = pending.pop()
            mask = _MODIFY | _MOVED_TO | _CREATE | _DELETE | _ONLY_FOLDERS | _NO_LINKS
            try:
                watch = call("inotify_add_watch", self._descriptor, folder, mask)
                known = watch in self._folders
                self._folders[watch] = folder
                device = os.stat(folder).st_dev
                for entry in os.scandir(folder):  # what was made before the watch began
                    self.made += not known
                    # A Python installed below /tmp is mounted there, and would use up the watches.
                    with suppress(FileNotFoundError):
                        if entry.is_dir(follow_symlinks=False) and os.lstat(entry).st_dev == device:
                            pending.append(entry.path)
            except OSError as error:  # such as a path that is too long, or no watches left
                self.blind |= error.errno not in (errno.ENOENT, errno.ENOTDIR)
