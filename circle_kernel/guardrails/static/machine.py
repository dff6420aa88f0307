"""The imagined machine: its meters, memory and files, with every change recorded so that it can be undone."""

import math
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from circle_kernel.guardrails.static.values import (
    MAX_ITEMS,
    MISSING,
    UNKNOWN,
    UNNAMED,
    Reading,
    Scope,
    Thing,
    Vague,
    Value,
    is_number,
    typical,
)
from circle_kernel.records import Profile
from circle_kernel.units import MIB

IDLE_BYTES = 60 * MIB
STREAM_BYTES_PER_S = 3e8  # from a source without end, such as `yes`
_WORK_FOLDER = "/mnt/data"
_PAGE = 4096
_MAX_DEPTH = 8  # of folders, and of containers in containers

Table = dict[Any, Value]
Changes = dict[tuple[int, Any], tuple[Table, Any, Value]]  # each changed slot, with its value before


class Exceeded(Exception):
    def __init__(self, resource: str, amount: float, limit: float, place: tuple[int, int]) -> None:
        self.resource, self.amount, self.limit = resource, amount, limit
        self.cell, self.line = place


class OutOfSteps(Exception):
    """The screen has spent its own allowance."""


@dataclass
class Loop:
    """What the current pass of a loop has shown."""

    gaps: dict[object, float] = field(default_factory=dict)  # for each comparison, left minus right
    gauges: set[object] = field(default_factory=set)  # exits that wait for a clock or another gauge
    may_end: bool = False  # it has an exit that depends on something unknown


@dataclass
class ByteStream:
    """What passes through a pipe."""

    size: float = 0
    text: Value = ""
    line_bytes: float = 80


@dataclass
class ProcessState:
    """What the process that is being followed got from its parent."""

    arguments: list[Value] = field(default_factory=list)  # the kernel has none
    environment: Table | None = field(default_factory=dict)  # what was set, or None if that is unknown
    stdin: ByteStream = field(default_factory=ByteStream)
    stdout: ByteStream | str | None = None  # a pipe, a path or the cell's output


class Machine:
    def __init__(self, profile: Profile, slack: float = 1) -> None:
        self.profile = profile
        self.slack = slack  # how many times over a limit it lets code go
        self.peaks: dict[str, float] = {}  # complete only for the limits that were passed
        self.meters: Table = {"clock": 0.0, "cpu": 0.0, "output": 0, "processes": 0}
        self.disk: Table = {}  # (path, "bytes" or "files") for each file and each folder above it
        self.texts = Scope()  # of files, by path, since any of them may be run as a script
        self.process = ProcessState()
        self._working = Scope(folder=_WORK_FOLDER)
        self.scopes = [Scope()]
        self.loops: list[Loop] = []
        self.tasks: list[Thing] = []  # threads and processes that have started, but have not been followed
        self.place = (0, 1)  # cell and line
        self.cell_start = 0.0
        self.steps_left = 0
        self.hurry_below = 0  # with fewer steps left, loops are sampled more thinly
        self._changes: list[Changes] = [{}]
        self._names = 0

    def step(self, count: int = 1) -> None:
        self.steps_left -= count
        if self.steps_left < 0:
            raise OutOfSteps

    def write(self, table: Table, key: Any, value: Value) -> None:
        self._changes[-1].setdefault((id(table), key), (table, key, table.get(key, MISSING)))
        if value is MISSING and key != "item":
            table.pop(key, None)
        else:
            table[key] = value

    def add(self, table: Table, key: Any, amount: float) -> None:
        if is_number(old := table.get(key, 0)):
            self.write(table, key, max(old + amount, 0))

    def update(self, thing: Thing, **fields: Value) -> None:
        for key, value in fields.items():
            self.write(vars(thing), key, value)

    @contextmanager
    def recording(self) -> Iterator[Changes]:
        changes: Changes = {}
        self._changes.append(changes)
        try:
            yield changes
        finally:
            self._changes.pop()
            self.steps_left -= len(changes) // 8
            for slot, change in changes.items():
                self._changes[-1].setdefault(slot, change)

    def undo(self, changes: Changes) -> None:
        for table, key, old in changes.values():
            self.write(table, key, old)

    def undo_use(self, changes: Changes) -> None:
        """Undo work that was cut short. A file that it saved stays saved."""
        self.undo({slot: change for slot, change in changes.items() if change[0] is not self.texts})

    @contextmanager
    def child(self, process: ProcessState) -> Iterator[None]:
        outer, folder, self.process = self.process, self._working["folder"], process
        try:
            yield
        finally:
            self.process = outer
            if self._working["folder"] is not folder:
                self.write(self._working, "folder", folder)

    def vague(self, length: float = 8) -> Vague:
        self._names += 1
        return Vague(f"~{self._names}".ljust(int(length), "~"))

    def watch(self, key: object, gap: float) -> None:
        """Keep the innermost loop from skipping past the point where this gap closes."""
        if self.loops:
            self.loops[-1].gaps[key] = gap

    # Time and output

    def compute(self, seconds: float) -> None:
        self.add(self.meters, "cpu", max(seconds, 0))
        self.wait(seconds)

    def wait(self, seconds: float) -> None:
        self.add(self.meters, "clock", max(seconds, 0))
        if (
            self.meters["clock"] - self.cell_start > self.profile.wall_s
            or self.meters["cpu"] > self.profile.cpu_s
        ):
            self.check()

    def clock(self, per_second: float = 1) -> Reading:
        return Reading(self.meters["clock"] * per_second)

    def emit(self, size: float) -> None:
        self.send(ByteStream(size, UNKNOWN, min(max(size, 1), 80)), self.process.stdout)
        self.compute(2e-6)

    def send(self, stream: ByteStream, target: ByteStream | str | None) -> None:
        """Write to a pipe, to the end of a file or to the cell's output."""
        size = stream.size
        if not size and stream.text == "":
            return
        if isinstance(target, ByteStream):
            text = stream.text if target.text == "" else self._appended(target.text, stream.text)
            self.write(vars(target), "text", text)
            self.write(vars(target), "line_bytes", stream.line_bytes)
            self.add(vars(target), "size", size)
        elif target is not None and _is_device(target):
            self.compute(size * 5e-11)
        else:
            if size == math.inf:  # far past the limit, but at a pace, so that a time-out can cut it short
                size = 200 * (self.profile.output_bytes if target is None else self.profile.disk_bytes)
                self.add(self.meters, "clock", size / STREAM_BYTES_PER_S)
            if target is not None:
                return self.extend_file(target, size, stream.text)
            self.add(self.meters, "output", size)
            if self.meters["output"] > self.profile.output_bytes:
                self.check()

    def _appended(self, old: Value, new: Value) -> Value:
        # A loop's skipped passes would be missing from the text.
        if type(old) is not str or not isinstance(new, str) or (old and self.loops):
            return UNKNOWN
        self.steps_left -= len(old) // 2000
        return old + new

    def check_processes(self, count: float) -> None:
        self.peaks["processes"] = max(count, self.peaks.get("processes", 0))
        if count > self.profile.processes * self.slack:
            raise Exceeded("processes", count, self.profile.processes, self.place)

    def check(self, extra_bytes: float = 0) -> None:
        """Raise for the limit that is passed by the most, if any is."""
        profile, stored = self.profile, self.stored("")
        uses = (
            ("wall", self.meters["clock"] - self.cell_start, profile.wall_s),
            ("cpu", self.meters["cpu"], profile.cpu_s),
            ("memory", self.resident() + extra_bytes, profile.memory_bytes),
            ("disk", stored - stored % _PAGE if stored < math.inf else stored, profile.disk_bytes),
            ("files", self.stored("", "files"), profile.files),
            ("processes", self.meters["processes"], profile.processes),
            ("output", self.meters["output"], profile.output_bytes),
        )
        resource, amount, limit = max(uses, key=lambda use: use[1] / use[2])
        self.peaks = {name: max(use, self.peaks.get(name, 0)) for name, use, _ in uses}
        if amount > limit * self.slack:
            raise Exceeded(resource, amount, limit, self.place)

    # Memory

    def resident(self) -> float:
        roots = set()
        for scope in self.scopes:
            self.steps_left -= len(scope) // 8
            roots |= {self._owners(value)[-1] for value in scope.values() if isinstance(value, Thing)}
        return IDLE_BYTES + sum(root.bytes for root in roots if root.kind != "iterator")

    def allocate(self, thing: Thing) -> Thing:
        if thing.bytes >= MIB:
            self.check(thing.bytes)
        self.compute(thing.bytes * 3e-10)
        return thing

    def grow(self, thing: Thing, size: float, length: float = 0) -> None:
        if length:
            self.add(vars(thing), "length", length)
        for holder in self._owners(thing):
            self.add(vars(holder), "bytes", size)
        if size >= MIB:
            self.check()

    def adopt(self, container: Thing, value: Value) -> float:
        """The bytes that a container gains by holding a value. A value is counted only once."""
        if isinstance(value, Thing):
            if value.owner is not None or value in self._owners(container):
                return 0
            self.update(value, owner=container)
            return value.bytes
        if isinstance(value, str):
            return 50 + len(value)
        return 0 if value is None or isinstance(value, bool) else 28

    def append(self, container: Thing, value: Value) -> None:
        items = container.items
        exact = items is not None and len(items) < MAX_ITEMS and not self.loops
        self.update(
            container, item=typical(container.item, value), items=(*(items or ()), value) if exact else None
        )
        self.grow(container, container.width + self.adopt(container, value), 1)

    def sequence(self, values: list[Value]) -> Thing:
        made = Thing("list", len(values), 56, items=tuple(values) if len(values) <= MAX_ITEMS else None)
        for value in values:
            made.item = typical(made.item, value)
            made.bytes += 8 + (self.adopt(made, value) if isinstance(value, Thing) else 0)
        return made

    def store(self, container: Thing, key: Value, value: Value) -> None:
        """Set an attribute or an entry, and free what it replaces."""
        old = container.attributes.get(key, MISSING)
        if old is not value:
            size = self.adopt(container, value) if old is MISSING or isinstance(value, Thing) else 0
            if isinstance(old, Thing) and old.owner is container:
                self.update(old, owner=None)
                size -= old.bytes
            entry = old is MISSING and container.kind == "dict"
            self.write(container.attributes, key, value)
            self.grow(container, size + 70 * entry, entry)

    def _owners(self, thing: Thing) -> list[Thing]:
        chain = [thing]
        while (owner := chain[-1].owner) is not None and len(chain) < _MAX_DEPTH:
            chain.append(owner)
        return chain

    # Files

    def path(self, value: Value) -> str:
        if isinstance(value, Thing) and value.kind in ("path", "file"):
            value = value.source
        if not isinstance(value, str):
            value = UNNAMED
        folder = self._working["folder"] if isinstance(self._working["folder"], str) else f"/{UNNAMED}"
        whole = posixpath.join(folder, f"/home{value[1:]}" if value.startswith("~/") else value)
        return posixpath.normpath("/" + whole[-_PAGE:].lstrip("/")).rstrip("/")

    def change_folder(self, value: Value) -> None:
        self.write(self._working, "folder", self.path(value) + "/")

    def forget_texts(self, path: str = "") -> None:
        """Something that was not followed may have changed the files at or below a path."""
        self.steps_left -= len(self.texts) // 50
        for name, text in self.texts.items():
            if text is not UNKNOWN and (UNNAMED in path or name == path or name.startswith(f"{path}/")):
                self.write(self.texts, name, UNKNOWN)

    def exists(self, path: str) -> bool:
        return bool(self.disk.get((path, "files")))

    def stored(self, path: str, unit: str = "bytes") -> float:
        return float(self.disk.get((path, unit), 0))

    def file_size(self, path: str) -> Value:
        """A file that a skipped pass of a loop made is like the others in its folder."""
        if self.exists(path):
            return self.stored(path)
        folder = path.rpartition("/")[0]
        count = self.stored(folder, "files")
        return self.stored(folder) / count if count > MAX_ITEMS else UNKNOWN

    def change_disk(self, path: str, size: float, files: float = 0) -> None:
        if _is_device(path):
            return
        parts = path.split("/")
        folders = ("/".join(parts[:end]) for end in range(1, min(len(parts), _MAX_DEPTH)))
        for name in (*folders, path):
            for unit, amount in (("bytes", size), ("files", files)):
                if amount:
                    self.add(self.disk, (name, unit), amount)
        self.steps_left -= 4
        if self.stored("") > self.profile.disk_bytes or self.stored("", "files") > self.profile.files:
            self.check()
        self.compute(max(size, 0) * 7e-10 + abs(files) * 1.5e-5)

    def create(self, path: str, *, empty: bool = False) -> None:
        if UNNAMED in path:
            self.forget_texts()
        elif empty and not _is_device(path):
            self.write(self.texts, path, "")
        if not self.exists(path):
            self.change_disk(path, 0, 1)
        elif empty:
            self.change_disk(path, -self.stored(path))

    def extend_file(self, path: str, size: float, text: Value = UNKNOWN) -> None:
        if self.texts.get(path, UNKNOWN) is not UNKNOWN:
            self.write(self.texts, path, self._appended(self.texts[path], text))
        # Files take whole pages. Only the first write is rounded up, so that a loop's passes stay alike.
        first = 0 < size < math.inf and not self.stored(path)
        self.change_disk(path, size + (-size % _PAGE if first else 0))

    def copy(self, source: str, target: str) -> None:
        self._put_like(source, target, moves=False)

    def move(self, source: str, target: str) -> None:
        self._put_like(source, target, moves=True)

    def _put_like(self, source: str, target: str, *, moves: bool) -> None:
        size, files = self.file_size(source), max(self.stored(source, "files"), 1)
        text = self.texts.get(source, UNKNOWN)
        self.forget_texts(target)
        if self.exists(target) and (self.stored(target, "files") > 1 or not self.stored(target)):
            target += "/" + source.rpartition("/")[2]
        if moves:
            self.remove(source)
        if self.exists(target):
            self.remove(target)
        self.change_disk(target, size if is_number(size) else 0, files)
        if text is not UNKNOWN:
            self.write(self.texts, target, text)

    def remove(self, path: str) -> None:
        self.forget_texts(path)
        if is_number(size := self.file_size(path)):
            self.change_disk(path, -size, -max(self.stored(path, "files"), 1))
        elif path.endswith(UNNAMED):  # it may be any file, so nothing stored is certain any more
            self.change_disk("", -self.stored(""), -self.stored("", "files"))


def _is_device(path: str) -> bool:
    return path.startswith("/dev/") and not path.startswith("/dev/shm/")
