"""Choosing part of a prompt set, and telling one set from another."""

import hashlib
import json
import random
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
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


def paired_sample(
    prompts: Sequence[Prompt], limit: int | None, seed: int, stratum: Callable[[Prompt], Hashable]
) -> list[Prompt]:
    """As many whole tasks as fit in `limit`, or the first prompts of one if none does.

    They come task by task, so a run that a time limit stops is paired too.
    """
    tasks = _by_task(prompts)
    if limit is not None and limit < 0:
        raise InputError(f"A sample cannot have {limit} items.")
    most = None if limit is None or limit >= len(prompts) else max(1, limit // max(map(len, tasks)))
    chosen = stratified_sample(tasks, most, seed, lambda members: stratum(members[0]))
    by_first = {members[0].id: members for members in chosen}
    firsts = balanced_order([members[0] for members in chosen], seed, stratum)
    return [prompt for first in firsts for prompt in by_first[first.id]][:limit]


def _by_task(prompts: Iterable[Prompt]) -> list[list[Prompt]]:
    tasks: dict[tuple[bool, str], list[Prompt]] = defaultdict(list)
    for prompt in prompts:
        tasks[bool(prompt.task), prompt.task or prompt.id].append(prompt)
    return list(tasks.values())


def balanced_order(
    prompts: Sequence[Prompt], seed: int, stratum: Callable[[Prompt], Hashable]
) -> list[Prompt]:
    """An order in which every prefix is a fair sample: it holds the same share of each task, to within one prompt.

    Tasks of one size take turns, with their strata interleaved. Each starts at another of its wordings, so a
    prefix is balanced over those too. A prompt with no task is a task of its own.
    """
    generator = random.Random(seed)
    by_size: dict[int, dict[Hashable, list[list[Prompt]]]] = defaultdict(lambda: defaultdict(list))
    for members in sorted(_by_task(prompts), key=lambda _: generator.random()):
        by_size[len(members)][stratum(members[0])].append(members)
    places: list[tuple[float, Prompt]] = []
    for size, strata in by_size.items():
        wordings = sorted(range(size), key=lambda _: generator.random())
        spread = [
            ((rank + generator.random()) / len(group), members)
            for group in strata.values()
            for rank, members in enumerate(group)
        ]
        for turn, (_, members) in enumerate(sorted(spread, key=lambda pair: pair[0])):
            offset = (turn + 0.5) / len(spread)
            places += (
                ((rank + offset) / size, members[wordings[(rank + turn) % size]]) for rank in range(size)
            )
    return [prompt for _, prompt in sorted(places, key=lambda pair: pair[0])]


def chosen_kinds(
    prompts: Sequence[Prompt], categories: Sequence[str], variants: Sequence[str]
) -> list[Prompt]:
    """The prompts of these categories and variants. Naming none keeps all."""
    kept = list(prompts)
    for name, wanted in (("category", categories), ("variant", variants)):
        if wanted and not (kept := [prompt for prompt in kept if getattr(prompt, name) in wanted]):
            raise InputError(f"No prompt is left with --{name} {', '.join(wanted)}.")
    return kept


def prompt_hash(prompts: Iterable[Prompt]) -> str:
    """A fingerprint of every prompt. Order counts, because it decides what is sampled."""
    digest = hashlib.sha256()
    for prompt in prompts:
        fields = identity(prompt)
        if prompt.demand:
            fields["demand"]["amount"] = float(prompt.demand.amount)
        digest.update(json.dumps(fields, sort_keys=True).encode())
    return digest.hexdigest()[:16]
