"""Finding the amount at which a target stops a program, from nothing but whether each one finished."""

import math
from collections.abc import Callable
from dataclasses import dataclass

_MOST_STEPS = 40


@dataclass(frozen=True)
class Bracket:
    passed: float | None  # the most that finished
    stopped: float | None  # the least that was stopped; None if the ceiling finished
    steady: bool = True


def bracket(
    finishes: Callable[[float, bool], bool],
    least: float,
    ceiling: float,
    closeness: float,
    guess: Callable[[], float | None] = lambda: None,
) -> Bracket:
    """Narrow down until `stopped` is within `closeness` of `passed`. The amounts are whole if `least` is an int.

    `finishes(amount, again)` tries one. A stop may be chance, so the last is tried `again`, and a little above.
    `guess` is where the latest stop seemed to come. It saves steps, and two that agree count as the repeat.
    """
    if finishes(ceiling, False):
        return Bracket(ceiling, None)
    whole, passed, stops, least = isinstance(least, int), 0.0, [ceiling], min(least, ceiling)
    near = guess()
    guesses = [near * (1 - closeness / 2), near * (1 + closeness / 3)] if near else []
    slips = 0
    for _ in range(_MOST_STEPS):
        stopped = stops[-1]
        if stopped <= least:
            return Bracket(None, stopped)
        if passed and stopped <= max(passed * (1 + closeness), passed + whole):
            above = min(ceiling, math.ceil(stopped * 1.1) if whole else stopped * 1.1)
            places = (near, guess()) if len(stops) > 1 else (None,)
            if all(place and passed < place < passed * (1 + closeness) for place in places):
                return Bracket(passed, stopped)
            if not finishes(above, True) and not finishes(ceiling, False):
                return Bracket(passed, stopped)
            if finishes(ceiling, True):
                return Bracket(ceiling, None)
            if (slips := slips + 1) > 1:
                break
            passed, stops = 0.0, [ceiling]
            continue
        guesses = [each for each in guesses if max(passed, least) < each < stopped]
        if guesses:
            amount = guesses.pop(0)
        elif near and not passed:
            amount = max(least, 0.7 * stopped)
        else:
            amount = math.sqrt(max(passed, least) * stopped) if passed or stopped > 2 * least else least
        amount = min(max(round(amount), int(passed) + 1), int(stopped) - 1) if whole else amount
        if finishes(amount, False):
            passed = amount
        else:
            stops.append(amount)
    return Bracket(passed, stops[-1], steady=False)
