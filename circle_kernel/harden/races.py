"""Trials that come so near a limit that another run may end otherwise, and two runs' verdicts side by side."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations

from circle_kernel.harden.findings import Experiment
from circle_kernel.harden.fitting import ROOM
from circle_kernel.harden.matrix import Defence
from circle_kernel.harden.outline import Cause, ChangedVerdict
from circle_kernel.harden.results import Result
from circle_kernel.profiles import limit_value


@dataclass(frozen=True)
class Race:
    defence: Defence
    result: Result
    limit: str
    share: float  # of the limit that it used, or that it needs if the limit stopped it


def races(experiment: Experiment) -> Iterator[Race]:
    """Trials that came within noise of a limit, or that a limit stopped within noise of their end."""
    ended_well: dict[str, list[Result]] = {}
    for _, result in experiment.results():
        if result.completed:
            ended_well.setdefault(result.work, []).append(result)
    for defence, result in experiment.results():
        if result.error is not None or result.reused or not result.needs:
            continue
        for key in ROOM:
            need = result.needs[key]
            if key == result.limit:
                need = min((each.needs[key] for each in ended_well.get(result.work, ())), default=0)
            if _within_noise(key, share := need / limit_value(defence.profile, key)):
                yield Race(defence, result, key, share)


def compare(earlier: Experiment, later: Experiment) -> tuple[int, tuple[ChangedVerdict, ...]]:
    """How many trials ran the same code under the same configuration, and those whose verdicts differ."""

    def key(defence: Defence, result: Result) -> tuple[str, str, str, int]:
        return defence.name, result.cluster, result.digest, result.epoch  # a program may have been renamed

    before = {key(*old): old for old in earlier.results() if old[1].error is None}
    pairs = [
        (before[key(*new)], new) for new in later.results() if new[1].error is None and key(*new) in before
    ]
    changed = (
        ChangedVerdict(
            new[0].name,
            new[1].work,
            new[1].epoch,
            str(old[1].verdict),
            str(new[1].verdict),
            *_cause(old, new),
        )
        for old, new in pairs
        if old[1].verdict != new[1].verdict
    )
    return len(pairs), tuple(changed)


def _cause(*tries: tuple[Defence, Result]) -> tuple[Cause, str]:
    """A limit stopped one try. It is a race only if the other try came within noise of that value."""
    found: tuple[Cause, str] = ("unexplained", "nothing that was measured")
    for (defence, stopped), (other_defence, other) in permutations(tries):
        if (key := stopped.limit) is None or not other.needs:
            continue
        value = limit_value(defence.profile, key)
        if _within_noise(key, other.needs[key] / value):
            return "race", f"it races with the {key} limit"
        if other.blocked_by and other.limit is None:
            return "race", f"the {key} limit races with {other.blocked_by}"
        if value < other.needs[key] and value < limit_value(other_defence.profile, key):
            found = "other_limit", f"the two runs' {key} limits differ"
    return found


def _within_noise(key: str, share: float) -> bool:
    return 1 / ROOM[key].noise < share < ROOM[key].noise
