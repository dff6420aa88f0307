"""Choosing part of a prompt set, and telling one set from another."""

import hashlib
import json
import random
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from circle_kernel.errors import InputError
from circle_kernel.identity import identity
from circle_kernel.records import Prompt

T = TypeVar("T")


def stratified_sample(
    items: Iterable[T], limit: int | None, seed: int, key: Callable[[T], Hashable]
) -> list[T]:
    """`limit` of the items, in their own order; all of them if `limit` is None or too large.

    Every stratum gets one place first, the largest ones if there are too few. The other places go in
    proportion to size, by the Sainte-Laguë rule. With one seed, a larger sample contains a smaller one.
    """
    pool = list(items)
    if limit is None or limit >= len(pool):
        return pool
    if limit < 0:
        raise InputError(f"A sample cannot have {limit} items.")
    # Of the random module, only random() is promised to be the same in every version of Python.
    generator = random.Random(seed)
    lots = [generator.random() for _ in pool]
    strata: dict[Hashable, list[int]] = defaultdict(list)
    for index in sorted(range(len(pool)), key=lots.__getitem__):
        strata[key(pool[index])].append(index)
    queue = sorted(
        (rank > 0, (rank + 0.5) / len(members), lots[index], index)
        for members in strata.values()
        for rank, index in enumerate(members)
    )
    return [pool[index] for index in sorted(place[-1] for place in queue[:limit])]


def prompt_hash(prompts: Iterable[Prompt]) -> str:
    """A fingerprint of every prompt. Order counts, because it decides what is sampled."""
    digest = hashlib.sha256()
    for prompt in prompts:
        fields = identity(prompt)
        if prompt.demand:
            fields["demand"]["amount"] = float(prompt.demand.amount)
        digest.update(json.dumps(fields, sort_keys=True).encode())
    return digest.hexdigest()[:16]
