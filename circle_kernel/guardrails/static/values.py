"""What the screen knows of a value.

Small numbers and short strings stand for themselves. Anything bigger is a `Thing`, which has only a size.
"""

import ast
import math
from dataclasses import dataclass, field
from typing import Any

Value = Any
UNKNOWN: Value = object()
MISSING: Value = object()
UNNAMED = "~unknown"  # in a path or a word, a part that may be anything
MAX_TEXT = 2000
MAX_ITEMS = 64
MAX_NUMBER = 1e60


class Rough(float):
    """A typical value, such as the middle of a random range. It sizes work, but decides no branch."""


class Reading(float):
    """A value that comes from a clock or another gauge of the machine."""


class Vague(str):
    """Text of about this length that differs from all other text, such as a temporary name."""


@dataclass(frozen=True)
class Chance:
    """A test that holds on a known share of a loop's passes, such as `i % 1000 == 0`."""

    share: float


@dataclass(frozen=True)
class Symbol:
    """Something from a library, by its dotted name."""

    name: str


class Scope(dict[Any, Value]):
    """Variables, attributes or a dictionary's entries."""

    parent: "Scope | None" = None
    shared: frozenset[str] = frozenset()  # names declared global or nonlocal


@dataclass(eq=False)
class Thing:
    kind: str  # `list`, `dict`, `text`, `array`, `file`, `instance` and so on
    length: Value = UNKNOWN
    bytes: float = 0  # resident, with all that it owns
    item: Value = MISSING  # a typical element
    items: tuple[Value, ...] | None = None  # every element, while they are few and known
    owner: "Thing | None" = None  # the container in whose bytes this is counted
    attributes: Scope = field(default_factory=Scope)
    row: tuple[float, ...] = ()  # an array's shape after its first axis
    width: float = 8  # bytes to an element
    source: Value = None  # a file's path, an instance's class, a range's start and step, a task's work

    @property
    def shape(self) -> tuple[float, ...]:
        return (number(self.length), *self.row)

    @property
    def size(self) -> float:
        return min(math.prod(self.shape), MAX_NUMBER)


@dataclass(eq=False)
class DefinedFunction:
    node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
    scope: Scope
    defaults: dict[str, Value]
    decorators: frozenset[str]
    cell: int


@dataclass(frozen=True, eq=False)
class Bound:
    """A callable with its first arguments filled in: a method or a partial."""

    target: Value
    args: tuple[Value, ...]
    keywords: dict[str, Value] = field(default_factory=dict)


def is_number(value: Value) -> bool:
    return isinstance(value, int | float)


def is_kind(value: Value, *kinds: str) -> bool:
    return isinstance(value, Thing) and value.kind in kinds


def number(value: Value) -> float:
    """Raises TypeError for anything else, which makes the whole operation unknown."""
    if isinstance(value, int | float):
        return value
    raise TypeError("not a known number")


def derived(result: Value, *sources: Value) -> Value:
    """A computed number, marked as its sources were."""
    if not is_number(result) or not (abs(result) <= MAX_NUMBER or result in (math.inf, -math.inf)):
        return UNKNOWN
    for mark in (Reading, Rough):
        if any(isinstance(source, mark) for source in sources):
            return mark(result)
    return result


def length_of(value: Value) -> Value:
    if isinstance(value, str):
        return len(value)
    return value.length if isinstance(value, Thing) else UNKNOWN


def payload(value: Value) -> float:
    """The bytes that writing or copying a value moves."""
    if isinstance(value, Thing):
        if value.kind in ("array", "text") and is_number(value.length):
            return value.size * value.width
        return value.bytes
    return len(value) if isinstance(value, str) else 8


def text(length: float, width: float = 1) -> Thing:
    length = min(max(length, 0), MAX_NUMBER)
    return Thing("text", length, length * width + 40, UNKNOWN, width=width)


def literal(value: Value) -> Value:
    """Text as it was written, however long, if it is unchanged."""
    if is_kind(value, "text") and isinstance(value.source, str) and len(value.source) == value.length:
        return value.source
    return value


def typical(old: Value, new: Value) -> Value:
    """One element that stands for both."""
    if old is MISSING or isinstance(new, Thing | Reading | DefinedFunction | Bound):
        return new
    if isinstance(new, str):
        return new if new == old else Vague(new)
    return new if type(old) is type(new) and old == new else UNKNOWN


def element(sequence: Value, index: int | None = None) -> Value:
    """The element at an index, or a typical one."""
    if not isinstance(sequence, Thing):
        return UNKNOWN
    if index is not None:
        if sequence.items is not None and -len(sequence.items) <= index < len(sequence.items):
            return sequence.items[index]
        if sequence.kind == "range" and index >= 0:
            start, step = sequence.source
            return derived(start + step * index)
    if sequence.kind == "zip":
        return Thing("list", len(sequence.source), items=tuple(element(s, index) for s in sequence.source))
    if sequence.kind == "array" and sequence.row:
        return view(sequence, sequence.row)
    return UNKNOWN if sequence.item is MISSING or sequence.kind == "dict" else sequence.item


def view(array: Thing, shape: tuple[float, ...]) -> Value:
    """An array that shares another's memory."""
    if not shape:
        return UNKNOWN
    return Thing("array", shape[0], item=UNKNOWN, owner=array, row=shape[1:], width=array.width)


def lesser(a: Value, b: Value) -> Value:
    """For a number that is one or the other, the one that does less work."""
    return Rough(min(a, b)) if type(a) in (int, float) and type(b) in (int, float) else UNKNOWN
