"""Limits from measured programs, with a promise about new ones. docs/methods/hardening.md gives the method.

The promise is that of Tukey's statistically equivalent blocks. Each cut takes the most demanding program that is
left, by a measure that depends only on the programs cut before it. A new program lies beyond m such cuts with a
chance of at most m / (n + 1), however the needs are distributed and however they depend on one another.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from math import ceil, floor, inf
from typing import Any, NamedTuple

from scipy.special import betaincinv

from circle_kernel.profiles import LIMITS, limit_value
from circle_kernel.records import Profile
from circle_kernel.units import MIB

# The most that each program used of each limit, by its name. None for one that no profile kept.
Programs = Mapping[str, Mapping[str, float] | None]


class Allowance(NamedTuple):
    noise: float  # the factor by which a program's use may differ in another run
    floor: float  # what ordinary work may need, though the sample did not
    step: float  # a limit is rounded up to a multiple of it


ROOM = {
    "wall": Allowance(1.5, 10, 5),  # twice the CPU limit, so that the two do not race
    "cpu": Allowance(1.5, 5, 1),
    "memory": Allowance(1.1, 256 * MIB, 16 * MIB),  # a kernel that has imported pandas and drawn a plot
    "disk": Allowance(1.1, 32 * MIB, MIB),
    "files": Allowance(1.1, 500, 10),
    "processes": Allowance(1.5, 16, 4),
    "output": Allowance(1.1, MIB, MIB),
}
_TOGETHER = 0.4  # a program that needs this much of a limit keeps it in step with the one that it sets


@dataclass(frozen=True)
class Fit:
    profile: Profile
    programs: int
    too_large: int  # those of them that no profile kept
    promised_share: float  # of new programs of the same kind, as a mean over samples
    least_share: float  # what this very profile keeps, with 95% confidence
    programs_needed: int | None  # to promise the share that was asked for; None if no number could
    set_by: Mapping[str, str]  # for each limit, in words


@dataclass(frozen=True)
class _Group:
    """Limits that stand at one multiple of their floors."""

    keys: tuple[str, ...]
    multiple: float = inf
    program: str = ""  # the one that set it, by its need of `leader`
    leader: str = ""


def fit(programs: Programs, keep: float, ceiling: Profile) -> Fit:
    """At least one program must have been kept. No limit goes above the ceiling's."""
    count = len(programs)
    ratios = {
        name: {key: room.noise * needs[key] / room.floor for key, room in ROOM.items()}
        for name, needs in programs.items()
        if needs is not None
    }
    too_large = count - len(ratios)
    cuts = min(count, max(1, floor(round((1 - keep) * (count + 1), 9))))
    limits: dict[str, Any] = {}
    set_by = {}
    for group in _cut(ratios, max(1, cuts - too_large)):
        for key in group.keys:
            limits[LIMITS[key].field], set_by[key] = _limit(key, group, ceiling)
    if too_large >= cuts:
        # One cut sets the limits, and one more pays for letting the sample choose the number.
        cuts = too_large + 2
    kept = count + 1 - cuts
    return Fit(
        replace(ceiling, **limits),
        count,
        too_large,
        promised_share=kept / (count + 1),
        least_share=float(betaincinv(kept, cuts, 0.05)) if kept else 0.0,
        programs_needed=ceil(round((too_large + 1) / (1 - keep), 9)) - 1 if keep < 1 else None,
        set_by={key: set_by[key] for key in ROOM},
    )


def keeps(profile: Profile, needs: Mapping[str, float] | None) -> bool:
    return needs is not None and all(needs[key] <= limit_value(profile, key) for key in ROOM)


def programs_to_keep(share: float, programs: int) -> int:
    return max(1, ceil(round(share * programs, 9)))


def widened(fitted: Fit, keys: Collection[str], ceiling: Profile) -> Fit:
    """Looser limits keep all that the tighter ones did, so the promise stands."""
    limits: dict[str, Any] = {}
    set_by = dict(fitted.set_by)
    for key in keys:
        name = LIMITS[key].field
        limits[name] = min(2 * getattr(fitted.profile, name), getattr(ceiling, name))
        if limits[name] != getattr(fitted.profile, name):
            set_by[key] = "doubling, after it broke work that should have fitted"
    return replace(fitted, profile=replace(fitted.profile, **limits), set_by=set_by)


def loosest(profiles: Sequence[Profile], name: str) -> Profile:
    fields = [limit.field for limit in LIMITS.values()]
    limits = {field: max(getattr(profile, field) for profile in profiles) for field in fields}
    return replace(profiles[0], name=name, **limits)


def _cut(ratios: Mapping[str, Mapping[str, float]], cuts: int) -> list[_Group]:
    """First the limits that no program has called for come down, and then those furthest above their floors."""
    left, groups = dict(ratios), [_Group(tuple(ROOM))]
    for _ in range(cuts):
        group = max(groups, key=lambda each: (each.multiple > 1, each.leader not in each.keys, each.multiple))
        if group.multiple <= 1:
            break
        multiple, name, leader = max(
            (own[key], name, key) for name, own in left.items() for key in group.keys
        )
        own = left.pop(name)
        needed = tuple(key for key in group.keys if own[key] >= _TOGETHER * multiple)
        others = tuple(key for key in group.keys if key not in needed)
        groups.remove(group)
        groups += [_Group(keys, multiple, name, leader) for keys in (needed, others) if keys]
    return groups


def _limit(key: str, group: _Group, ceiling: Profile) -> tuple[float, str]:
    room, most = ROOM[key], limit_value(ceiling, key)
    value = ceil(round(max(1, group.multiple) * room.floor / room.step, 9)) * room.step
    if value >= most:
        return most, "the loosest profile"
    if group.multiple <= 1:
        return value, "its floor"
    return value, group.program if key == group.leader else f"keeping in step with {group.leader}"
