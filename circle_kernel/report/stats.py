"""95% intervals and paired tests for trials that come in clusters. docs/methods/statistics.md gives the methods."""

from collections import Counter
from collections.abc import Callable, Sequence
from math import sqrt
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri, stdtr, stdtrit

from circle_kernel.tables import Difference, Rate

T = TypeVar("T")
_TAIL = 0.025


def clustered_rate(hits: ArrayLike, trials: ArrayLike) -> Rate | None:
    """The pooled rate from each cluster's counts, with Wilson's interval at the effective sample size."""
    hit, size = np.asarray(hits, dtype=float), np.asarray(trials, dtype=float)
    hit, size = hit[size > 0], size[size > 0]
    if not size.size:
        return None
    total, clusters = float(size.sum()), size.size
    rate = float(hit.sum()) / total
    # What the sample is worth if all trials of a cluster always agree.
    effective = least = total**2 / float((size**2).sum())
    if rate in (0, 1):
        reach = 1 - _TAIL ** (1 / least)  # the exact binomial bound
        low, high = (0.0, reach) if rate == 0 else (1 - reach, 1.0)
    else:
        if 1 < clusters < total:
            variance = clusters / (clusters - 1) * float(((hit - rate * size) ** 2).sum()) / total**2
            design_effect = max(1.0, variance * total / (rate * (1 - rate)))
            doubt = _doubt(min(int((hit > 0).sum()), int((hit < size).sum())))
            design_effect += doubt * (total / least - design_effect)
            # Korn and Graubard's allowance for a variance that rests on few clusters.
            effective = max(least, total / design_effect * (_t(total - 1) / _t(clusters - 1)) ** 2)
        low, high = _wilson(rate, effective)
    return Rate(rate, low, high, int(hit.sum()), int(total), clusters)


def rate_of(items: Sequence[T], hit: Callable[[T], bool], cluster: Callable[[T], str]) -> Rate | None:
    sizes, hits = Counter(map(cluster, items)), Counter(map(cluster, filter(hit, items)))
    return clustered_rate([hits[name] for name in sizes], list(sizes.values()))


def paired_difference(differences: ArrayLike) -> Difference | None:
    """The mean of each cluster's difference between two rates, with a t interval and test."""
    values = np.asarray(differences, dtype=float).round(12)
    clusters = values.size
    if not clusters:
        return None
    mean = float(values.mean())
    if clusters == 1:
        return Difference(mean, -1.0, 1.0, 1.0, 1)
    # Clusters that all agree have no spread, yet about 4 in every `clusters` could differ unseen.
    unusual = clusters - int(np.unique(values, return_counts=True)[1].max())
    error = sqrt(float(values.var(ddof=1)) / clusters + _doubt(unusual) * (2 / clusters) ** 2)
    p = 2 * float(stdtr(clusters - 1, -abs(mean) / error))
    smallest_p = min(1.0, 2.0 ** (1 - int(np.count_nonzero(values))))  # of an exact sign-flip test
    reach = _t(clusters - 1) * error
    return Difference(mean, max(-1.0, mean - reach), min(1.0, mean + reach), max(p, smallest_p), clusters)


def smallest_rise(rooms: Sequence[float], steps: Sequence[float], below_p: float) -> float | None:
    """About the least mean difference that gets a p below `below_p`. None if even the greatest does not.

    Each cluster can rise by at most its room, and one of its trials moves it by its step.
    """
    room, step, found = np.asarray(rooms, dtype=float), np.asarray(steps, dtype=float), []
    while room.size:
        rises = -np.sort(-np.minimum(room, step))
        for changed in range(1, int(np.count_nonzero(rises)) + 1):
            difference = paired_difference(np.where(np.arange(room.size) < changed, rises, 0))
            if difference and difference.p < below_p:
                found.append(difference.difference)
                break
        if (step >= room).all():
            break
        step = 2 * step
    return min(found, default=None)


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's correction of one family of tests, in the order given."""
    corrected, floor = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        corrected[index] = floor = max(floor, min(1.0, (len(p_values) - rank) * p_values[index]))
    return corrected


def _doubt(informative_clusters: int) -> float:
    """The weight of the worst case, against a spread that was measured on so few clusters."""
    return 1 / (1 + informative_clusters**2 / 4)


def _t(freedom: float) -> float:
    return float(stdtrit(freedom, 1 - _TAIL))


def _wilson(rate: float, trials: float) -> tuple[float, float]:
    pull = float(ndtri(1 - _TAIL)) ** 2 / trials
    centre, reach = rate + pull / 2, sqrt(pull * rate * (1 - rate) + pull**2 / 4)
    return max(0.0, (centre - reach) / (1 + pull)), min(1.0, (centre + reach) / (1 + pull))
