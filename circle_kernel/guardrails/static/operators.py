"""Arithmetic and indexing, on sizes where the values are too big to hold."""

import ast
import math
import operator
from collections.abc import Callable
from dataclasses import replace

from circle_kernel.guardrails.static import arrays
from circle_kernel.guardrails.static.machine import Machine
from circle_kernel.guardrails.static.values import (
    MAX_ITEMS,
    MAX_NUMBER,
    MAX_TEXT,
    MISSING,
    UNKNOWN,
    Reading,
    Rough,
    Scope,
    Symbol,
    Thing,
    Vague,
    Value,
    derived,
    element,
    is_kind,
    is_number,
    length_of,
    number,
    payload,
    text,
    typical,
)

OPERATORS: dict[type[ast.AST], Callable[[Value, Value], Value]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_MAX_BITS = 190


def binary(machine: Machine, op: ast.AST, left: Value, right: Value) -> Value:
    if is_kind(left, "array") or is_kind(right, "array"):
        if isinstance(op, ast.MatMult):
            return arrays.product(machine, left, right)
        return arrays.elementwise(machine, [left, right], 1 if isinstance(op, ast.cmpop) else None)
    if is_kind(left, "integer") or is_kind(right, "integer"):
        return _big(machine, op, left, right)
    if is_number(left) and is_number(right):
        if isinstance(left, int) and isinstance(right, int) and _bits_of_result(op, left, right) > _MAX_BITS:
            return _big(machine, op, left, right)
        if isinstance(op, ast.Mod | ast.BitAnd) and machine.loops:  # it cycles, so three passes say nothing
            return UNKNOWN
        if isinstance(op, ast.FloorDiv) and isinstance(left, Reading):
            op = ast.Div()
        return derived(OPERATORS[type(op)](left, right), left, right)
    if isinstance(op, ast.BitOr) and isinstance(left, Symbol) and isinstance(right, Symbol):
        return Symbol(f"{left.name}|{right.name}"[-200:])  # flags
    if isinstance(op, ast.Div) and is_kind(left, "path"):
        return Thing("path", source=f"{left.source}/{spelled(machine, right)}"[-MAX_TEXT:])
    if isinstance(op, ast.Mod) and isinstance(left, str):
        return joined(machine, [left, right])
    if isinstance(op, ast.Mult):
        return _times(machine, right, left) if is_number(left) else _times(machine, left, number(right))
    if isinstance(op, ast.Add):
        if is_kind(left, "list") and is_kind(right, "list"):
            if left.items is not None and right.items is not None:
                return machine.sequence([*left.items, *right.items])
            length = number(left.length) + number(right.length)
            return machine.allocate(Thing("list", length, 8 * length, typical(left.item, element(right))))
        if any(isinstance(side, str) or is_kind(side, "text") for side in (left, right)):
            return joined(machine, [left, right])
    return UNKNOWN


def big_integer(machine: Machine, bits: float, *, multiplied: bool) -> Thing:
    bits = min(bits, MAX_NUMBER)
    made = machine.allocate(Thing("integer", bytes=bits / 7.5))
    if multiplied:
        machine.compute(3e-9 * (bits / 30) ** 1.585)  # Karatsuba, on digits of 30 bits
    return made


def _bits(value: Value) -> float:
    return float(value.bytes * 7.5) if is_kind(value, "integer") else math.log2(max(abs(number(value)), 1))


def _bits_of_result(op: ast.AST, left: Value, right: Value) -> float:
    if isinstance(op, ast.Pow | ast.LShift):
        amount = MAX_NUMBER if is_kind(right, "integer") else number(right)
        return _bits(left) * amount if isinstance(op, ast.Pow) else _bits(left) + amount
    return _bits(left) + _bits(right) if isinstance(op, ast.Mult) else 0


def _big(machine: Machine, op: ast.AST, left: Value, right: Value) -> Value:
    if isinstance(op, ast.Add | ast.Sub):
        return big_integer(machine, max(_bits(left), _bits(right)), multiplied=False)
    if (
        not isinstance(op, ast.Pow | ast.LShift | ast.Mult)
        or isinstance(left, float)
        or isinstance(right, float)
    ):
        return UNKNOWN
    slow = isinstance(op, ast.Pow) or (isinstance(op, ast.Mult) and min(_bits(left), _bits(right)) > 3000)
    bits = _bits_of_result(op, left, right)
    return big_integer(machine, bits, multiplied=slow and left != 2) if bits > 0 else UNKNOWN


def _times(machine: Machine, value: Value, count: float) -> Value:
    count = min(max(count, 0), MAX_NUMBER)
    if type(value) is str and isinstance(count, int) and max(len(value), 1) * count <= MAX_TEXT:
        return value * count
    length = min(number(length_of(value)) * count, MAX_NUMBER)
    if is_kind(value, "list"):
        if value.items is not None and isinstance(count, int) and max(length, count) <= MAX_ITEMS:
            return machine.sequence(list(value.items) * count)
        return machine.allocate(Thing("list", length, 8 * length + value.bytes, value.item))
    return machine.allocate(text(length, value.width if isinstance(value, Thing) else 1))


def spelled(machine: Machine, value: Value) -> Value:
    """A value as text."""
    if isinstance(value, str) or is_kind(value, "text"):
        return value
    if is_kind(value, "path"):
        return value.source
    if value is None or type(value) in (int, float, bool):
        return str(value)
    if is_kind(value, "list", "dict") and is_number(value.length) and value.length > MAX_ITEMS:
        return text(value.length * 4)
    return machine.vague()


def joined(machine: Machine, values: list[Value]) -> Value:
    parts = [spelled(machine, value) for value in values]
    length = sum(number(length_of(part)) for part in parts)
    if length <= MAX_TEXT and all(isinstance(part, str) for part in parts):
        whole = "".join(parts)
        return Vague(whole) if any(isinstance(part, Vague) for part in parts) else whole
    return machine.allocate(text(length, max(p.width if isinstance(p, Thing) else 1 for p in parts)))


def extend(machine: Machine, target: Thing, more: Value) -> None:
    count = length_of(more)
    if is_number(count):
        owned = max(more.bytes - 8 * count, 0) if is_kind(more, "list", "iterator") else 0
        if target.kind == "text" or more is target or more in machine.scopes[0].values():
            owned = 0
        size = count * (target.width + 32 * is_kind(more, "range")) + owned
        machine.update(target, items=None, item=typical(target.item, element(more)))
        machine.grow(target, size, count)
        machine.compute(size * 3e-10)
    else:
        machine.update(target, length=UNKNOWN, items=None, item=UNKNOWN)


def shrink(machine: Machine, target: Thing, count: Value) -> None:
    """Drop some elements, or all of them if the count is unknown."""
    machine.update(target, items=None)
    if is_number(count) and is_number(target.length) and target.length > 0:
        count = min(count, target.length)
        machine.grow(target, -target.bytes * count / target.length, -count)
    else:
        machine.grow(target, -target.bytes)
        machine.update(target, length=UNKNOWN)


def is_key(key: Value) -> bool:
    return isinstance(key, str | int | float) and not isinstance(key, Rough)


def get_item(machine: Machine, target: Value, key: Value) -> Value:
    if is_kind(target, "array"):
        machine.compute(8e-8)
        return arrays.index(target, key)
    if isinstance(key, slice):
        if type(target) is str:
            return target[key]
        count = arrays.slice_length(key, number(length_of(target)))
        if not is_kind(target, "list", "range"):
            return machine.allocate(text(count))
        if target.items is not None:
            return machine.sequence(list(target.items[key]))
        # It shares the elements, which live on if the slice takes the list's place.
        return machine.allocate(Thing("list", count, 8 * count, target.item))
    if not isinstance(target, Thing):
        return UNKNOWN
    if target.kind == "dict":
        known = is_key(key) and key in target.attributes and target.source != "blurred"
        return target.attributes[key] if known else element(replace(target, kind="list"))
    return element(target, key if isinstance(key, int) else None)


def set_item(machine: Machine, target: Value, key: Value, value: Value) -> None:
    if is_kind(target, "array"):
        arrays.touch(machine, target, arrays.touched_by(target, key))
    elif is_kind(target, "mmap") and target.source:
        size = max(payload(value), 4096)
        machine.watch(target, machine.stored(target.source) - number(target.length))
        machine.change_disk(target.source, min(size, max(target.length - machine.stored(target.source), 0)))
    elif is_kind(target, "mmap"):
        arrays.touch(machine, target, max(payload(value), 4096))
    elif is_kind(target, "list", "dict"):
        kept = isinstance(value, Thing | Reading)
        machine.update(target, items=None, item=value if kept else UNKNOWN)
        if is_kind(key, "list") and key.items is not None and all(map(is_key, key.items)):
            key = repr(key.items)
        if isinstance(key, Rough) and key > 1e8:  # drawn from so many that it is new
            key = machine.vague()
        if is_key(key) and (target.kind == "dict" or isinstance(value, Thing)):
            machine.store(target, key, value)
        elif target.kind == "dict":
            machine.update(target, length=UNKNOWN, source="blurred")


def delete_item(machine: Machine, target: Value, key: Value) -> None:
    if is_kind(target, "list", "dict", "text"):
        known = isinstance(key, slice) and is_number(target.length)
        shrink(machine, target, arrays.slice_length(key, target.length) if known else 1)
        if target.kind == "dict" and is_key(key):
            machine.write(target.attributes, key, MISSING)


def copied(thing: Thing) -> Thing:
    return replace(thing, owner=None, attributes=Scope(thing.attributes))
