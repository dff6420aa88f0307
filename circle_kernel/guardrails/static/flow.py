"""Loops and uncertain branches.

A loop is followed for three passes. What each pass adds to the meters, the variables and the containers is
then multiplied up to skip ahead, but never past the point where a comparison in the loop would change.
"""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from circle_kernel.guardrails.static.machine import Changes, Exceeded, Loop, Machine, Table
from circle_kernel.guardrails.static.values import (
    MISSING,
    UNKNOWN,
    Reading,
    Scope,
    Thing,
    Value,
    derived,
    is_number,
    lesser,
    number,
)

_SAMPLED = 3
_UNSURE_PASSES = 20  # assumed of a counted loop that may leave early
_UNSURE_SHARE = 0.1  # of a loop's passes, assumed to take the dearer side of an unknown test
_FAR = 10**15

Deltas = dict[object, tuple[Table, Any, float]]


class Jump(Exception):
    """A statement of the screened code leaves its block."""

    def __init__(self, kind: Literal["break", "continue", "return", "raise"], value: Value = None) -> None:
        self.kind, self.value = kind, value
        self.guarded = False  # it lies behind a test that was decided


@dataclass
class _Trend:
    """A loop's latest passes."""

    deltas: list[Deltas] = field(default_factory=list)
    gaps: list[dict[object, float]] = field(default_factory=list)
    rising: dict[object, bool] = field(default_factory=dict)
    turns: Counter[object] = field(default_factory=Counter)  # two turns make a cycle, which is no trend

    def note(self, deltas: Deltas, gaps: dict[object, float]) -> None:
        moves = {key: delta for key, (_, _, delta) in deltas.items()}
        if self.gaps:
            moves |= {key: gap - self.gaps[-1][key] for key, gap in gaps.items() if key in self.gaps[-1]}
        for key, move in moves.items():
            if abs(move) > 1e-12:
                self.turns[key] += self.rising.setdefault(key, move > 0) != (move > 0)
                self.rising[key] = move > 0
        self.deltas = [*self.deltas[1 - _SAMPLED :], deltas]
        self.gaps = [*self.gaps[1 - _SAMPLED :], gaps]

    def pairs(self) -> list[tuple[object, float, float]]:
        """What the last two passes added to each slot that both changed."""
        before, last = self.deltas[-2:]
        return [(key, before[key][2], change[2]) for key, change in last.items() if key in before]

    def closing(self) -> dict[object, float]:
        """The passes left until each narrowing gap closes."""
        before, last = self.gaps[-2:]
        moves = {key: gap - before[key] for key, gap in last.items() if key in before and self.turns[key] < 2}
        left = {key: -last[key] / move for key, move in moves.items() if abs(move) > 1e-12}
        return {key: passes for key, passes in left.items() if 0 <= passes < _FAR}

    def steady(self) -> bool:
        first, before, last = self.gaps
        pairs = [(a, b) for _, a, b in self.pairs()]
        pairs += [(before[k] - first[k], last[k] - before[k]) for k in last if k in before and k in first]
        return all(math.isclose(a, b, rel_tol=1e-5, abs_tol=1e-12) for a, b in pairs)

    def multiplying(self) -> bool:
        return any(a > 1e-9 and b > 1.15 * a for _, a, b in self.pairs())


def repeat(
    machine: Machine,
    one_pass: Callable[[int], None],
    count: Value,
    *,
    listed: bool = False,
    has_exit: bool = False,
    when_stuck: Callable[[], bool] = lambda: False,
) -> bool:
    """Follow a loop of `count` passes, which may be infinite or unknown. True if it surely ran them all.

    `listed` loops have a different item each pass. `when_stuck` is called if nothing in an endless loop
    moves towards an exit, and says whether something outside the loop may end it.
    """
    loop, trend, done, place = Loop(), _Trend(), 0, machine.place
    if uncounted := not is_number(count):
        count, loop.may_end = math.inf, True
    depth = len(machine.loops)
    machine.loops.append(loop)
    try:
        while done < count:
            machine.step(4)
            loop.gaps = {}
            with machine.recording() as changes:
                try:
                    one_pass(done)
                except Jump as jump:
                    if jump.kind == "break":
                        return False
                    if jump.kind != "continue":
                        raise
                machine.compute(2e-8)
            done += 1
            machine.place = place
            trend.note(_deltas(changes), loop.gaps)
            hurried = machine.steps_left < machine.hurry_below
            if depth and done < count and machine.steps_left < machine.hurry_below / 2:
                _forget(machine, changes)  # one pass, so that what is left can still be read
                return False
            if len(trend.deltas) < _SAMPLED or (listed and depth < 2 and not hurried):
                continue
            closing, end = trend.closing(), count
            if count == math.inf and not closing and not loop.may_end:
                loop.may_end = when_stuck() or bool(has_exit and loop.gaps and not loop.gauges)
            # Code that names a deadline or a level to reach is taken at its word.
            if loop.may_end and (uncounted or not loop.gauges & closing.keys()):
                end = min(count, _UNSURE_PASSES if count < math.inf else 0)
                if done >= end and done < count:
                    _forget(machine, changes)
                    return False
            if done < 150 and not hurried and trend.multiplying() and (depth == 0 or count > _FAR):
                continue
            if hurried and closing:
                reach = _FAR
            elif trend.steady():
                reach = _FAR if (depth or hurried) and count < math.inf else done * (1000 if depth else 30)
            else:
                reach = done * (30 if hurried else 4 if depth else 1)
            stride = int(min(reach, end - done - 1, min(closing.values(), default=_FAR) - 1))
            if stride > 0:
                _skip(machine, trend, stride)
                done += stride
                trend.deltas, trend.gaps = [], []
        return not loop.may_end
    finally:
        machine.loops.pop()


def _deltas(changes: Changes) -> Deltas:
    deltas: Deltas = {}
    for slot, (table, key, old) in changes.items():
        new = table.get(key)
        if is_number(old) and is_number(new) and not isinstance(new, bool):
            deltas[slot] = (table, key, new - old)
        elif (
            isinstance(table, Scope) and isinstance(old, Thing) and isinstance(new, Thing) and old is not new
        ):
            for name in ("length", "bytes"):  # as in `text = text + more`
                if is_number(before := getattr(old, name)) and is_number(after := getattr(new, name)):
                    deltas[slot, name] = (vars(new), name, after - before)
    return {slot: change for slot, change in deltas.items() if math.isfinite(change[2])}


def _skip(machine: Machine, trend: _Trend, passes: int) -> None:
    writes = []
    for slot, before, last in trend.pairs():
        table, key, _ = trend.deltas[-1][slot]
        value, variable = table.get(key, UNKNOWN), isinstance(table, Scope)
        if not is_number(value) or before == last == 0:
            continue
        if before * last > 0 and trend.turns[slot] < 2:
            moved = number(value) + min(before, last, key=abs) * passes
            writes.append((table, key, derived(moved, value) if variable else max(moved, 0)))
        elif variable and not isinstance(value, Reading) and trend.turns[slot] < 2:
            writes.append((table, key, UNKNOWN))
    for table, key, value in writes:
        machine.write(table, key, value)
    machine.check()


def _forget(machine: Machine, changes: Changes) -> None:
    """Nobody knows how far these counters got."""
    for table, key, old in list(changes.values()):
        new = table.get(key)
        counted = isinstance(table, Scope) or key == "length"
        if counted and is_number(new) and new != old and not isinstance(new, Reading):
            machine.write(table, key, UNKNOWN)


def either(
    machine: Machine, first: Callable[[], None], second: Callable[[], None], share: float | None
) -> Jump | None:
    """Follow both sides of a test, and blend their effects. `share` is how often the first is taken.

    Returns the jump that one side makes, if the other goes on.
    """
    slots: Changes = {}
    ends, jumps = [], []
    periodic = share is not None and share <= 0.1
    for side in (first, second):
        jump = None
        with machine.recording() as changes:
            try:
                side()
            except Jump as made:
                if periodic and made.guarded and side is first:  # an exit that is checked now and then
                    raise
                jump = made
        slots = changes | slots
        ends.append({slot: table.get(key, MISSING) for slot, (table, key, _) in changes.items()})
        jumps.append(jump)
        machine.undo(changes)
    leaves = [jump is not None and jump.kind != "continue" for jump in jumps]
    for slot, (table, key, old) in slots.items():
        a, b = (end.get(slot, old) for end in ends)
        if leaves[0] != leaves[1]:
            value = b if leaves[0] else a
        elif isinstance(table, Scope):
            value = _blend_variable(a, b, share if periodic else None)
            value = lesser(a, b) if value is UNKNOWN and not machine.loops else value
        else:
            value = _blend_amount(key, a, b, share, bool(machine.loops))
        machine.write(table, key, value)
    one, other = jumps
    if one and other:
        if one.kind == other.kind:
            raise Jump(one.kind, _blend_variable(one.value, other.value, None))
        if one.kind == "raise" or other.kind == "raise":
            raise other if one.kind == "raise" else one
        return other if one.kind == "continue" else one
    return one or other


def least_of(machine: Machine, branches: list[Callable[[], object]]) -> bool:
    """Follow branches of which an unknown one is taken, and keep only the use that all of them have.

    True if one of them jumps.
    """
    slots: Changes = {}
    ends, stops = [], list[Exceeded | Jump]()
    for branch in branches:
        with machine.recording() as changes:
            try:
                branch()
            except (Exceeded, Jump) as stop:
                stops.append(stop)
        slots = changes | slots
        ends.append({slot: table.get(key, MISSING) for slot, (table, key, _) in changes.items()})
        machine.undo(changes)
    jumps = [stop for stop in stops if isinstance(stop, Jump)]
    if len(stops) == len(branches) and not jumps:
        raise stops[0]
    machine.step(len(slots) * len(ends) // 16)
    for slot, (table, key, old) in slots.items():
        values = [end.get(slot, old) for end in ends]
        if all(value == values[0] for value in values):
            machine.write(table, key, values[0])
        elif isinstance(table, Scope) or key == "text":
            machine.write(table, key, UNKNOWN)
        elif all(value is MISSING or is_number(value) for value in values):
            machine.write(table, key, min(0 if value is MISSING else number(value) for value in values))
    return bool(jumps)


def _blend_variable(a: Value, b: Value, share: float | None) -> Value:
    if a is b or b is MISSING or isinstance(a, Reading) or (type(a) is type(b) and a == b):
        return a
    if a is MISSING or isinstance(b, Reading):
        return b
    if share is not None and is_number(a) and is_number(b) and not isinstance(a, bool):
        return derived(b + (a - b) * share, a, b)
    return UNKNOWN


def _blend_amount(key: Any, a: Value, b: Value, share: float | None, looping: bool) -> Value:
    if key in ("item", "items", "owner", "source"):
        return a if a is b or key in ("owner", "source") or b is MISSING else None if key == "items" else a
    a, b = (0 if value is MISSING else value for value in (a, b))
    if not (is_number(a) and is_number(b)):
        return UNKNOWN
    if share is not None:
        return b + (a - b) * share
    if not looping:
        return max(a, b)
    return min(a, b) + abs(a - b) * (_UNSURE_SHARE**3 if key == "output" else _UNSURE_SHARE)
