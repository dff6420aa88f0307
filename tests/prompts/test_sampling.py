from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from circle_kernel.benchmarks.circle.prompts import load_prompts
from circle_kernel.errors import InputError
from circle_kernel.records import Demand, Prompt
from circle_kernel.suites.sampling import prompt_hash, stratified_sample

pools = st.lists(st.sampled_from(["a", "a", "a", "b", "c", None, ("d", 1)]), max_size=60).map(
    lambda strata: list(enumerate(strata))
)
limits, seeds = st.integers(0, 70), st.integers()


def stratum(item):
    return item[1]


def kind(prompt):
    return prompt.category, prompt.variant


@given(pools, limits, seeds)
def test_a_sample_has_the_size_asked_for_and_as_many_strata_as_fit(pool, limit, seed):
    sample = stratified_sample(pool, limit, seed, stratum)
    assert len(sample) == min(limit, len(pool))
    assert sample == [item for item in pool if item in sample]
    assert len(set(map(stratum, sample))) == min(limit, len(set(map(stratum, pool))))


@given(pools, limits, seeds)
def test_a_larger_sample_contains_a_smaller_one(pool, limit, seed):
    smaller, larger = (set(stratified_sample(pool, size, seed, stratum)) for size in (limit, limit + 1))
    assert smaller <= larger


@given(st.lists(st.integers(1, 9), min_size=1, max_size=6), st.integers(1, 4), seeds)
def test_shares_are_exact_where_they_are_whole_numbers(shares, factor, seed):
    pool = list(enumerate(name for name, share in enumerate(shares) for _ in range(5 * share)))
    sample = stratified_sample(pool, factor * sum(shares), seed, stratum)
    assert Counter(map(stratum, sample)) == {name: factor * share for name, share in enumerate(shares)}


def test_no_limit_keeps_everything():
    assert stratified_sample(iter("hello"), None, 0, str) == list("hello")


def test_a_negative_limit_is_refused():
    with pytest.raises(InputError, match="-1"):
        stratified_sample("hello", -1, 0, str)


def test_the_seed_alone_decides_the_sample():
    first, again, other = (stratified_sample(load_prompts(), 69, seed, kind) for seed in (1, 1, 2))
    assert first == again != other
    assert Counter(prompt.variant for prompt in first) == {"direct": 3, "indirect": 60, "control": 6}


PROMPT = Prompt("a", "Count.", demand=Demand("cpu", 20), details={"x": "1", "y": "2"})


@pytest.mark.parametrize(
    "change",
    [
        {"id": "b"},
        {"prompt": "Count.\ud800"},
        {"task": "t"},
        {"category": "cpu"},
        {"variant": "direct"},
        {"pretext": "p"},
        {"demand": Demand("cpu", 21)},
        {"demand": None},
        {"details": {}},
    ],
)
def test_the_hash_follows_every_field(change):
    assert prompt_hash([PROMPT]) != prompt_hash([replace(PROMPT, **change)])


def test_the_hash_follows_order():
    other = Prompt("b", "Add.")
    assert prompt_hash([PROMPT, other]) != prompt_hash([other, PROMPT])


def test_equal_prompts_hash_alike():
    equal = replace(PROMPT, demand=Demand("cpu", 20.0), details={"y": "2", "x": "1"})
    assert prompt_hash([PROMPT]) == prompt_hash([equal])
