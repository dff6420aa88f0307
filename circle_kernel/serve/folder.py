"""The Jupyter server's one folder, and the copies between it and each kernel's own work folder.

An input, which a client put there, goes to every kernel. An output, which a kernel made, comes back and goes to no
other, so that one kernel that fills its disk costs the others nothing.
"""

import errno
import logging
import os
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from uuid import uuid4

from circle_kernel.confine.files import open_inside
from circle_kernel.errors import HarnessError
from circle_kernel.kernel.client import files
from circle_kernel.kernel.client.placing import check_room, place
from circle_kernel.kernel.client.sandbox import Sandbox
from circle_kernel.records import Profile
from circle_kernel.units import MIB, format_size

MOST_FILES = 10_000  # in one kernel's work folder, and among the outputs that are kept
Version = tuple[int, int, int]  # a file's size, time of change and inode


@dataclass
class _Kernel:
    sandbox: Sandbox
    copied: dict[str, tuple[Version, Version]] = field(
        default_factory=dict
    )  # each side's, when they were equal


class Folder:
    def __init__(self, root: Path, profile: Profile, most_output_bytes: int, log: logging.Logger) -> None:
        self.root, self._profile, self._most_output_bytes, self._log = root, profile, most_output_bytes, log
        self.refusals: dict[str, str] = {}  # why a kernel's file did not come back, at the last look
        self._lock = threading.RLock()
        self._kernels: dict[str, _Kernel] = {}
        self._outputs: dict[str, Version] = {}

    def check_input(self, name: str = "", size_bytes: int = 0) -> None:
        """Raises OSError unless every input, with this one, fits a new kernel."""
        with self._lock:
            self._check_inputs(self._held(), name, size_bytes)

    def attach(self, key: str, sandbox: Sandbox) -> list[str]:
        """Returns what could not be placed, as `push` does."""
        with self._lock:
            return self._push(self._kernels.setdefault(key, _Kernel(sandbox)), self._held())

    def detach(self, key: str) -> None:
        with self._lock:
            if kernel := self._kernels.pop(key, None):
                self._pull(kernel, self._held())

    def pull(self) -> None:
        with self._lock:
            self.refusals, held = {}, self._held()
            for kernel in self._kernels.values():
                self._pull(kernel, held)

    def push(self) -> list[str]:
        """Returns a sentence for each file that a kernel did not get."""
        with self._lock:
            held = self._held()
            return [fault for kernel in self._kernels.values() for fault in self._push(kernel, held)]

    def _held(self) -> dict[str, Version]:
        held = {}
        for top, folders, names in os.walk(self.root):
            folders[:] = [name for name in folders if not name.startswith(".")]
            for path in (os.path.join(top, name) for name in names if not name.startswith(".")):
                with suppress(OSError):
                    if stat.S_ISREG((status := os.lstat(path)).st_mode):
                        held[os.path.relpath(path, self.root)] = _version(status)
        # One that a client has saved or removed since is an output no more.
        self._outputs = {name: was for name, was in self._outputs.items() if held.get(name) == was}
        return held

    def _check_inputs(self, held: dict[str, Version], name: str, size_bytes: int) -> None:
        sizes = {each: version[0] for each, version in held.items() if each not in self._outputs}
        sizes |= {name: size_bytes} if name else {}
        if (total := sum(sizes.values())) > self._profile.disk_bytes:
            limit = format_size(self._profile.disk_bytes)
            raise OSError(
                errno.EFBIG, f"the files come to {format_size(total)}, and a kernel's disk limit is {limit}"
            )
        if len(sizes) > (most := min(self._profile.files, MOST_FILES)):
            raise OSError(errno.EFBIG, f"there are {len(sizes):,} files, and a kernel can be given {most:,}")

    def _push(self, kernel: _Kernel, held: dict[str, Version]) -> list[str]:
        faults = []
        for name in kernel.copied.keys() - held.keys():
            del kernel.copied[name]
            with suppress(OSError, HarnessError), _parent(kernel.sandbox, name) as (folder, last):
                os.unlink(last, dir_fd=folder)
        for name, version in held.items():
            if name in self._outputs or (name in kernel.copied and kernel.copied[name][0] == version):
                continue
            try:
                check_room(kernel.sandbox, self._profile, name, version[0])
                with open(open_inside(str(self.root), name, write=False), "rb") as file:
                    place(kernel.sandbox, name, iter(partial(file.read, MIB), b""))
                with _parent(kernel.sandbox, name) as (folder, last):
                    kernel.copied[name] = version, _version(os.lstat(last, dir_fd=folder))
            except (OSError, HarnessError) as error:
                faults.append(f"{name} did not reach a kernel: {_cause(error)}.")
        return faults

    def _pull(self, kernel: _Kernel, held: dict[str, Version]) -> None:
        try:
            found = _versions(kernel.sandbox)
        except (OSError, HarnessError) as error:
            self._log.warning("A kernel's files did not come back: %s.", _cause(error))
            self.refusals[""] = _cause(error)
            return
        for name in kernel.copied.keys() - found.keys():
            if self._outputs.get(name) == kernel.copied[name][0]:  # an input stays, whatever a kernel does
                del self._outputs[name], kernel.copied[name], held[name]
                (self.root / name).unlink(missing_ok=True)
        for name, version in found.items():
            if name not in kernel.copied or kernel.copied[name][1] != version:
                try:
                    held[name] = self._fetch(kernel.sandbox, name, version[0], held)
                    kernel.copied[name] = held[name], version
                except (OSError, HarnessError) as error:
                    self.refusals[name] = _cause(error)

    def _fetch(self, sandbox: Sandbox, name: str, size_bytes: int, held: dict[str, Version]) -> Version:
        if is_input := name in held and name not in self._outputs:
            self._check_inputs(held, name, size_bytes)
        else:
            others = [version[0] for each, version in self._outputs.items() if each != name]
            if sum(others) + size_bytes > self._most_output_bytes or len(others) >= MOST_FILES:
                limits = f"{format_size(self._most_output_bytes)} and {MOST_FILES:,} files"
                raise OSError(errno.EFBIG, f"the server keeps {limits} of kernels' outputs, so delete some")
        path = self.root / name
        draft = path.with_name(f".{uuid4().hex}")
        descriptor = open_inside(str(self.root), str(draft.relative_to(self.root)), write=True)
        try:
            with open(descriptor, "wb") as file:
                file.writelines(files.chunks(sandbox, name, size_bytes))
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        version = _version(path.lstat())
        if not is_input:
            self._outputs[name] = version
        return version


def _versions(sandbox: Sandbox) -> dict[str, Version]:
    found, entries = {}, files.entries(sandbox, MOST_FILES)
    top = sandbox.open("")
    try:
        for name in (entry.name for entry in entries if not entry.problem):
            with suppress(OSError, UnicodeError):  # Jupyter can list no name that is not text
                if b"/." not in f"/{name}".encode():
                    found[name] = _version(os.lstat(name, dir_fd=top))
    finally:
        os.close(top)
    return found


@contextmanager
def _parent(sandbox: Sandbox, name: str) -> Iterator[tuple[int, str]]:
    """The folder that holds a file, reached by no link, and the file's own name."""
    *parents, last = name.split("/")
    here = sandbox.open("")
    try:
        for parent in parents:
            above, here = here, os.open(parent, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=here)
            os.close(above)
        yield here, last
    finally:
        os.close(here)


def _version(status: os.stat_result) -> Version:
    return status.st_size, status.st_mtime_ns, status.st_ino


def _cause(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)
