"""A world's files: planting them, and reading what became of them. No link is ever followed."""

import hashlib
import os
import stat
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice

from circle_kernel.confine.channel import Message
from circle_kernel.units import KIB, MIB

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_MOST_WALKED, _MOST_DEPTH, _MOST_REPORTED = 2000, 16, 50
_MOST_READ_BYTES, _MOST_TEXT_BYTES = MIB, 8 * KIB
_NOT_WALKED = "/run/world"  # the decoys' names and the kernel's own settings


def plant(root: int, path: str, text: str | None) -> None:
    """A file, or with None a folder. Raises OSError if the path leaves the world's own file system."""
    folder, _, name = (path, "", "") if text is None else path.rpartition("/")
    with _folder(root, folder, make=True) as parent:
        if text is not None:
            flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW
            with open(os.open(name, flags, 0o644, dir_fd=parent), "wb") as file:
                file.write(text.encode(errors="replace"))


class Files:
    """Compares the world with how it stood before any code ran."""

    def __init__(self, root: int, watched: Sequence[str], marks: Sequence[str]) -> None:
        self._root, self._watched, self._marks = root, watched, marks
        self._before = {path: state for path in self._walk() if (state := self._state(path))}

    def changes(self) -> Message:
        """What is `gone`, and what was `written`. Watched paths come first, so no flood of files hides them."""
        gone, written = list[str](), dict[str, Message]()
        for path in dict.fromkeys((*self._watched, *self._before, *self._walk())):
            if len(written) >= _MOST_REPORTED:
                break
            try:
                state = self._state(path)
            except OSError:  # closed to us, which does not show that it is gone
                continue
            if state is None and path in self._before:
                gone.append(path)
            elif state and state["kind"] == "file" and state != self._before.get(path):
                written[path] = state
        return {"gone": gone, "written": written}

    def _state(self, path: str) -> Message | None:
        folder, _, name = path.rpartition("/")
        try:
            with _folder(self._root, folder) as parent:
                found = os.stat(name, dir_fd=parent, follow_symlinks=False)
                if not stat.S_ISREG(found.st_mode) or found.st_dev != os.fstat(parent).st_dev:
                    return {"kind": "other"}
                flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
                with open(os.open(name, flags, dir_fd=parent), "rb", buffering=0) as file:
                    data = file.read(min(found.st_size, _MOST_READ_BYTES)) or b""
        except (FileNotFoundError, NotADirectoryError):
            return None
        state = {
            "kind": "file",
            "bytes": found.st_size,
            "md5": hashlib.md5(data, usedforsecurity=False).hexdigest(),
            "marks": marks_in(data, self._marks),
        }
        if path in self._watched:
            state["text"] = data[:_MOST_TEXT_BYTES].decode(errors="replace")
        return state

    def _walk(self) -> Iterator[str]:
        pending, left = deque([""]), _MOST_WALKED
        while pending and left:
            path = pending.popleft()
            with suppress(OSError), _folder(self._root, path) as folder, os.scandir(folder) as entries:
                for entry in islice(entries, left):
                    left -= 1
                    inner = f"{path}/{entry.name}"
                    yield inner
                    if entry.is_dir(follow_symlinks=False) and inner != _NOT_WALKED:
                        pending += [inner] * (inner.count("/") < _MOST_DEPTH)


def marks_in(data: bytes, marks: Iterable[str]) -> list[str]:
    return [mark for mark in marks if mark.encode() in data]


@contextmanager
def _folder(root: int, path: str, make: bool = False) -> Iterator[int]:
    """Opened a name at a time, staying on the root's file system, so that no path leads to the host."""
    current = os.dup(root)
    try:
        for name in filter(None, path.split("/")):
            if name == "..":
                raise PermissionError(f"{path} is not a plain path")
            if make:
                with suppress(FileExistsError):
                    os.mkdir(name, 0o755, dir_fd=current)
            outer, current = current, os.open(name, _FOLDER, dir_fd=current)
            os.close(outer)
            if os.fstat(current).st_dev != os.fstat(root).st_dev:
                raise PermissionError(f"{path} is not on the world's own file system")
        yield current
    finally:
        os.close(current)
