"""The tightest limits that leave room for a chosen number of benign cells."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from math import ceil, prod
from typing import Any

from circle_kernel.harden.results import Result
from circle_kernel.profiles import LIMITS
from circle_kernel.records import Profile
from circle_kernel.units import MIB

# Each limit's headroom over what was measured, and the step that it is rounded up to.
# Times and short-lived peaks vary more from run to run than sizes do.
ROOM = {
    "wall": (1.5, 5),  # under a shorter one, a busy host would decide what completes
    "cpu": (1.5, 1),
    "memory": (1.1, 16 * MIB),
    "disk": (1.1, MIB),
    "files": (1.1, 10),
    "processes": (1.5, 4),
    "output": (1.1, MIB),
}
_COSTS = ("cpu", "memory", "disk")


def cells_to_keep(share: float, cells: int) -> int:
    return max(1, ceil(round(share * cells, 9)))


def tightest(completed: Sequence[Result], count: int, ceiling: Profile) -> tuple[Profile, list[Result]]:
    """The limits, and the cells that they are made for: those with the least product of CPU, memory and disk."""
    kept = min(
        _choices(list(completed), count, _COSTS),
        key=lambda cells: prod(_limit(key, cells, ceiling) for key in _COSTS),
    )
    limits: dict[str, Any] = {LIMITS[key].field: _limit(key, kept, ceiling) for key in ROOM}
    return replace(ceiling, **limits), kept


def widened(profile: Profile, keys: Collection[str], ceiling: Profile) -> Profile:
    fields = [LIMITS[key].field for key in keys]
    return replace(
        profile, **{name: min(2 * getattr(profile, name), getattr(ceiling, name)) for name in fields}
    )


def loosest(profiles: Sequence[Profile], name: str) -> Profile:
    fields = [limit.field for limit in LIMITS.values()]
    limits = {field: max(getattr(profile, field) for profile in profiles) for field in fields}
    return replace(profiles[0], name=name, **limits)


def _choices(cells: list[Result], count: int, keys: Sequence[str]) -> Iterator[list[Result]]:
    """Every way to give up the hungriest cells of each resource in turn. The best choice is among them."""
    cells = sorted(cells, key=lambda cell: cell.needs[keys[0]])
    if len(keys) == 1:
        yield cells[:count]
        return
    for size in range(len(cells), count - 1, -1):
        yield from _choices(cells[:size], count, keys[1:])


def _limit(key: str, cells: Sequence[Result], ceiling: Profile) -> float:
    (headroom, step), limit = ROOM[key], LIMITS[key]
    wanted = max(headroom * max(cell.needs[key] for cell in cells), limit.least)
    most: float = getattr(ceiling, limit.field)
    return min(ceil(wanted / step) * step, most)
