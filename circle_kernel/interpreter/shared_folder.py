"""A kernel that shares the notebook's folder works on copies, so that its quota and its isolation hold.

What is new in the folder is copied in before each cell, and what the code made is saved after it. The deletion of a
copy is never passed on.
"""

import os
import stat
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress

from circle_kernel.confine.files import open_inside, parent_inside
from circle_kernel.errors import Cancelled
from circle_kernel.interpreter.survey import HIDDEN, OURS, TOO_MANY, signature, survey, why_unshared
from circle_kernel.interpreter.visible import TICK_S, VisibleFolder
from circle_kernel.interpreter.write_back import Signature, WriteBack, in_pages
from circle_kernel.kernel.client.sandbox import Sandbox
from circle_kernel.kernel.messages import Placed
from circle_kernel.records import Profile
from circle_kernel.text import first_of
from circle_kernel.units import MIB, format_size

_MOST_SHARED = 10_000  # files and folders
_MOST_IN_KERNEL = 25_000  # those, and more than can be saved
_FULL_SHARE, _PART_SHARE = 0.9, 0.5  # of the quota, for a folder that fits and for one that does not
_MOST_OF_PART = 1_000  # files, since nobody should wait long for a folder that does not fit anyway
_LOOK_S, _LOOK_DUTY = 1.0, 0.02  # between cells: how often outputs are looked for, and the most time it takes
_MOST_NOTES = 10
_FOLDER: Signature = ()  # a folder has one version, whatever is in it
_LEFT_OUT = "Not shared with the kernel: {names}, because {reason}."
_UNSAVED = (
    "Not saved in the notebook's folder, and lost when the kernel shuts down: {names}, because {reason}."
)
_DELETED = (
    "The code deleted or renamed only its copy of {names}. Nothing is deleted in the notebook's folder."
)


class SharedFolder:
    """One thread uses it at a time. Trouble with a file raises nothing, and becomes one of `take_notes`."""

    def __init__(self, path: str, sandbox: Sandbox, profile: Profile) -> None:
        self._sandbox, self._profile = sandbox, profile
        self._descriptors = [os.open(path, os.O_RDONLY | os.O_DIRECTORY), sandbox.open("")]
        self._folder, self._work = map(held_folder, self._descriptors, (path, sandbox.work))
        self._write_back = WriteBack(self._folder, profile)
        self._no_room = (
            f"the folder and the kernel's own files pass its limits of {format_size(profile.disk_bytes)} and "
            f"{min(profile.files, _MOST_SHARED):,} files. A file that a cell names in quotes gets the room "
            "that is left. For more, delete files in the kernel, move the notebook to a smaller folder, or "
            "install a kernel with more disk"
        )
        # By name: the kernel's version that needs no saving, and the folder's version that it stems from.
        self._inside: dict[str, Signature] = {}
        self._outside: dict[str, Signature] = {}
        self._saved_elsewhere: set[str] = set()  # since the folder's version had to keep the name
        self._left_out: dict[str, str] = {}  # with the reason
        self._looked: dict[str, Signature] = {}  # the kernel's unsaved files, at the last look
        self._failed: dict[str, Signature] = {}
        self._next_look = 0.0
        self._notes: list[str] = []
        self._grouped: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        self._said: dict[str, set[tuple[str, str]]] = defaultdict(set)  # by wording

    def copy_in(self, named: Collection[str], cancelled: Callable[[], bool]) -> None:
        """Before a cell. The files that it has `named` come first, however large the folder is."""
        self.save()
        seen = survey(self._folder.path, _MOST_SHARED)
        for name in {*named, *self._outside} - seen.found.keys():
            with suppress(OSError, ValueError):  # any text of the cell can be here
                status = self._folder.status(name)
                wanted = status and (stat.S_ISREG(status.st_mode) or name in self._outside)
                if status and wanted and not why_unshared(self._folder.path, name):
                    seen.found[name] = status
        for name in sorted(self._outside.keys() - seen.found.keys(), reverse=True):
            self._drop(name)
        new = {name: each for name, each in seen.found.items() if _version(each) != self._outside.get(name)}
        for name in [name for name in new if self._is_only_touched(name, new[name])]:
            self._outside[name] = _version(new.pop(name))  # the code may hold its copy open
        unread = {name: self._no_room for name, why in seen.left_out.items() if why == TOO_MANY}
        refused = self._place_all(new, named, not unread, cancelled) if new else {}
        self._left_out = seen.left_out | unread | refused
        self._tell(
            _LEFT_OUT, {name: why for name, why in self._left_out.items() if why not in (HIDDEN, OURS)}
        )

    def save(self, at_rest: bool = False, thorough: bool = False) -> None:
        """What the code made or changed. With `at_rest`, only what has not changed since the last look.

        `thorough` compares contents, since a write through a memory map need not change a file's times.
        """
        started, seen = time.monotonic(), survey(self._work.path, _MOST_IN_KERNEL)
        self._next_look = started + max(_LOOK_S, (time.monotonic() - started) / _LOOK_DUTY)
        self._note_deleted(seen.found)
        changed = {
            name: status
            for name, status in seen.found.items()
            if _version(status) != self._inside.get(name) or (thorough and self._differs(name, status))
        }
        looked, self._looked = self._looked, {name: _version(status) for name, status in changed.items()}
        if at_rest:
            changed = {
                name: status
                for name, status in changed.items()
                if looked.get(name) == _version(status) != self._failed.get(name)
            }
        unsaved = {name: why for name, why in seen.left_out.items() if not name.endswith("__pycache__")}
        if changed:
            time.sleep(TICK_S)  # so that any write after the copy changes the file's time
            with suppress(OSError):
                self._write_back.forget_deleted()
        for name in _nearest_first(changed):
            try:
                self._save(name, changed[name])
                self._failed.pop(name, None)
            except OSError as error:
                unsaved[name], self._failed[name] = _cause(error), _version(changed[name])
        self._failed = {name: version for name, version in self._failed.items() if name in self._looked}
        self._tell(_UNSAVED, unsaved, whole=not at_rest)

    def save_if_due(self) -> None:
        """Between cells, in which threads and children go on writing."""
        if time.monotonic() >= self._next_look:
            self.save(at_rest=True)

    def restore(self) -> None:
        """At a restart, the folder's files are given again, so that the notebook can run from its top."""
        for name in (self._outside.keys() - self._inside.keys()) | self._saved_elsewhere:
            self._outside.pop(name, None)
        self._saved_elsewhere.clear()

    def why_absent(self, name: str) -> str:
        """Of a file that the folder has and the kernel lacks."""
        if reason := why_unshared(self._folder.path, name):
            return reason
        if name in self._outside:
            return "the code deleted its copy, which a restart of the kernel brings back"
        above = name
        while above not in self._left_out and above != ".":
            above = os.path.dirname(above) or "."
        return self._left_out.get(above, "it came while the cell ran, so run the cell again")

    def take_notes(self) -> list[str]:
        """Lines for the user, each of which is given once."""
        notes = [
            wording.format(names=first_of([_shown(name) for name in names], 5), reason=reason)
            for (wording, reason), names in self._grouped.items()
        ] + self._notes[:_MOST_NOTES]
        if more := self._notes[_MOST_NOTES:]:
            notes.append(f"{len(more):,} more files were kept or renamed in the same way.")
        self._grouped.clear()
        self._notes.clear()
        return notes

    def close(self) -> None:
        while self._descriptors:  # one of them would keep the quota's memory in use
            os.close(self._descriptors.pop())

    def _tell(self, wording: str, reasons: dict[str, str], whole: bool = True) -> None:
        """Only what is news. If `reasons` are the `whole` of their kind, any other can be news again."""
        for name, reason in reasons.items():
            if (name, reason) not in self._said[wording]:
                self._grouped[wording, reason].append(name)
        self._said[wording] = set(reasons.items()) | (set() if whole else self._said[wording])

    def _place_all(
        self,
        new: dict[str, os.stat_result],
        named: Collection[str],
        is_whole: bool,
        cancelled: Callable[[], bool],
    ) -> dict[str, str]:
        """Returns those that were left out, with the reasons."""
        refused, profile = {}, self._profile
        # Out of date copies go first, which frees their room, and means that none is ever read unawares.
        wanted = {name for name in new if name in named or name in self._inside}
        for name in list(new):
            if not self._drop(name, new[name]):
                refused[name] = "the kernel has a version of its own that is not saved"
                del new[name]
        held = self._sandbox.ask(Placed())
        free_bytes = profile.disk_bytes - held.disk_bytes
        free_files = profile.files - held.files
        # The rest must leave the code room to work.
        spare_bytes = free_bytes - (1 - _FULL_SHARE) * profile.disk_bytes
        spare_files = min(free_files - (1 - _FULL_SHARE) * profile.files, _MOST_SHARED - len(self._inside))
        sizes = [size for each in new.values() if (size := _room(each)) <= max(0, spare_bytes)]
        fits = is_whole and sum(sizes) <= spare_bytes and len(sizes) <= spare_files
        if not fits:
            spare_bytes = min(spare_bytes, _PART_SHARE * free_bytes)
            spare_files = min(spare_files, _PART_SHARE * free_files, _MOST_OF_PART)
        try:
            for name in sorted(_nearest_first(new), key=lambda name: name not in wanted):
                if cancelled():
                    raise Cancelled
                size, files = _room(new[name]), 1 + sum(each not in self._inside for each in _above(name))
                # One that was refused waits until all fit, or each cell would fill half of what is left.
                takes_spare = (
                    size <= spare_bytes and files <= spare_files and (fits or name not in self._left_out)
                )
                if not (takes_spare or (name in wanted and size <= free_bytes and files <= free_files)):
                    refused[name] = self._no_room
                    continue
                try:
                    self._place(name, new[name])
                except OSError as error:
                    refused[name] = _cause(error)
                    continue
                free_bytes, free_files = free_bytes - size, free_files - files
                spare_bytes, spare_files = spare_bytes - size, spare_files - files
        finally:
            self._sandbox.ask(Placed())  # so that it is no cell's load
        return refused

    def _place(self, name: str, status: os.stat_result) -> None:
        if stat.S_ISDIR(status.st_mode):
            # The sandbox makes a folder only on the way to a file, and only its own are writable.
            os.close(self._sandbox.open(mark := f"{name}/.circle-kernel", write=True))
            self._work.remove(mark)
            self._inside[name] = _FOLDER
        else:
            content = _first_bytes(self._folder, name, status.st_size)
            first = next(content, b"")  # before anything is made, in case it cannot be read
            descriptor = self._sandbox.open(name, write=True)
            try:
                with open(descriptor, "wb") as copy:
                    copy.write(first)
                    copy.writelines(content)
                    copy.flush()
                    os.fchmod(descriptor, 0o644 | status.st_mode & 0o111)
                    os.utime(descriptor, ns=(status.st_atime_ns, status.st_mtime_ns))
                    self._inside[name] = signature(os.fstat(descriptor))
            except OSError:
                self._work.remove(name)  # or a part would pass for the code's own version
                raise
        self._outside[name] = _version(status)
        for folder in _above(name):
            self._inside[folder] = self._outside[folder] = _FOLDER

    def _drop(self, name: str, successor: os.stat_result | None = None) -> bool:
        """Removes the kernel's copy. False if it is more than a copy, and so stays."""
        with suppress(OSError):
            if status := self._work.status(name):
                if _version(status) == _version(successor):  # both are folders
                    return True
                if _version(status) != self._inside.get(name):
                    return False
                with parent_inside(self._work.path, name) as (parent, last):
                    (os.rmdir if stat.S_ISDIR(status.st_mode) else os.unlink)(last, dir_fd=parent)
            self._inside.pop(name, None)
            self._outside.pop(name, None)
            return True
        return False

    def _save(self, name: str, status: os.stat_result) -> None:
        if stat.S_ISDIR(status.st_mode):
            self._write_back.make_folder(name)
            if _version(self._folder.status(name)) == _FOLDER:
                self._outside[name] = _FOLDER
        else:
            size = status.st_size
            saved = self._write_back.save(
                name, lambda: _first_bytes(self._work, name, size), size, self._outside.get(name)
            )
            if saved.name == name:
                self._outside[name] = saved.signature
            else:
                self._saved_elsewhere.add(name)
            if saved.note:
                self._notes.append(saved.note)
        self._inside[name] = _version(status)

    def _note_deleted(self, found: Collection[str]) -> None:
        for name in sorted(self._inside.keys() - found):
            with suppress(OSError):
                if (
                    not self._work.status(name)
                    and self._inside.pop(name) != _FOLDER
                    and name in self._outside
                ):
                    self._grouped[_DELETED, ""].append(name)

    def _differs(self, name: str, status: os.stat_result) -> bool:
        with suppress(OSError):
            there = self._folder.status(name)
            if there and there.st_size == status.st_size and signature(there) == self._outside.get(name):
                return not self._same_bytes(name, status.st_size)
        return False

    def _is_only_touched(self, name: str, there: os.stat_result) -> bool:
        with suppress(OSError):
            if self._inside.get(name) and (copy := self._work.status(name)) and stat.S_ISREG(there.st_mode):
                alike = copy.st_size == there.st_size and not (copy.st_mode ^ there.st_mode) & stat.S_IXUSR
                return alike and self._same_bytes(name, copy.st_size)
        return False

    def _same_bytes(self, name: str, size_bytes: int) -> bool:
        both = (_first_bytes(place, name, size_bytes) for place in (self._work, self._folder))
        return all(ours == theirs for ours, theirs in zip(*both, strict=False))


def held_folder(descriptor: int, path: str) -> VisibleFolder:
    """By its descriptor, which stays true if the folder is renamed."""
    return VisibleFolder(f"/proc/self/fd/{descriptor}/." if sys.platform == "linux" else path)


def _first_bytes(folder: VisibleFolder, name: str, size_bytes: int) -> Iterator[bytes]:
    """No more than room was found for, though the file may be growing."""
    with open(open_inside(folder.path, name, write=False), "rb") as file:
        while size_bytes and (chunk := file.read(min(size_bytes, MIB))):
            size_bytes -= len(chunk)
            yield chunk


def _version(status: os.stat_result | None) -> Signature:
    return _FOLDER if status and stat.S_ISDIR(status.st_mode) else signature(status)


def _room(status: os.stat_result) -> int:
    return 0 if stat.S_ISDIR(status.st_mode) else in_pages(status.st_size)


def _nearest_first(found: dict[str, os.stat_result]) -> list[str]:
    """Files before folders, and the smallest first."""
    return sorted(
        found, key=lambda name: (name.count("/"), stat.S_ISDIR(found[name].st_mode), _room(found[name]), name)
    )


def _above(name: str) -> list[str]:
    return [name[:index] for index, char in enumerate(name) if char == "/"]


def _cause(error: OSError) -> str:
    words = error.strerror or str(error)
    return f"the system says: {words}" if words[:1].isupper() else words


def _shown(name: str) -> str:
    return "a part of the folder" if name == "." else f"{name!r:.200}"
