"""The fit's promise, on made-up needs whose true distribution is known."""

import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from manual import ROOT

from circle_kernel.harden import fitting
from circle_kernel.harden.benign import BenignCell
from circle_kernel.harden.own_work import read_benign
from circle_kernel.harden.promise import at_least, judgement, shortfall
from circle_kernel.harden.results import Result, programs_of, rate_of
from circle_kernel.harden.workloads import benign_work, cluster_of, sampled, split
from circle_kernel.jobs.execute import cells_as_trial
from circle_kernel.profiles import LIMITS, load_profile
from circle_kernel.records import Prompt, RunConfig
from circle_kernel.store import Run
from circle_kernel.units import MIB

KEYS = list(fitting.ROOM)
FLOORS = np.array([room.floor for room in fitting.ROOM.values()])
CHATGPT = load_profile("chatgpt")
ENDLESS = replace(CHATGPT, **{LIMITS[key].field: 10**30 for key in KEYS})
IDLE = dict.fromkeys(KEYS, 0) | {"memory": 70 * MIB}
# Each gives multiples of the floors. All lie above them, so that no floor helps the promise.
KINDS = {
    "independent": lambda chance, n: 1 + chance.pareto(1, (n, 7)),
    "one-resource-each": lambda chance, n: (
        1 + np.eye(7)[chance.integers(7, size=n)] * chance.pareto(1, (n, 1))
    ),
    "together": lambda chance, n: (1 + chance.pareto(1, (n, 1))) * chance.uniform(1, 2, (n, 7)),
}


def limits(profile):
    return np.array([getattr(profile, LIMITS[key].field) for key in KEYS], dtype=float)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("count", "keep", "too_large"), [(3, 0.95, 0), (20, 0.7, 0), (60, 0.9, 0), (20, 0.9, 0.15)]
)
def test_the_mean_share_kept_is_the_promise_even_with_no_room_to_spare(
    kind, count, keep, too_large, monkeypatch
):
    for key, room in fitting.ROOM.items():
        monkeypatch.setitem(fitting.ROOM, key, fitting.Allowance(1, room.floor, room.floor / 10**6))
    chance, gaps, misses = np.random.default_rng(0), [], 0
    new = FLOORS * KINDS[kind](chance, 4000)
    for _ in range(400):
        needs = [dict(zip(KEYS, row, strict=True)) for row in FLOORS * KINDS[kind](chance, count)]
        programs = {str(n): None if chance.random() < too_large else each for n, each in enumerate(needs)}
        fit = fitting.fit(programs, keep, ENDLESS)
        kept = (1 - too_large) * (new <= limits(fit.profile)).all(axis=1).mean()
        gaps.append(kept - fit.promised_share)
        misses += kept < fit.least_share
    error = np.std(gaps) / len(gaps) ** 0.5 + 0.005  # and that of the 4,000 new programs
    assert -2 * error < np.mean(gaps) < 0.05
    assert misses / len(gaps) < 0.09


_NEEDS = st.fixed_dictionaries({key: st.floats(0, 20 * room.floor) for key, room in fitting.ROOM.items()})


@given(st.lists(_NEEDS, min_size=1, max_size=12), st.floats(0.01, 1))
def test_a_fit_keeps_its_share_of_the_sample_and_never_promises_all(needs, keep):
    programs = {str(n): each for n, each in enumerate(needs)}
    fit = fitting.fit(programs, keep, ENDLESS)
    assert sum(fitting.keeps(fit.profile, each) for each in needs) >= keep * len(needs) - 1e-6
    assert fit.least_share < fit.promised_share <= len(needs) / (len(needs) + 1)
    assert (limits(fit.profile) >= FLOORS).all()
    assert fit == fitting.fit(dict(reversed(programs.items())), keep, ENDLESS)
    assert (limits(fitting.fit(programs, keep, CHATGPT).profile) <= limits(CHATGPT)).all()


@pytest.mark.parametrize(("keep", "needed"), [(0.5, 1), (0.8, 4), (0.9, 9), (0.95, 19), (0.99, 99)])
@pytest.mark.parametrize("too_large", [0, 2])
def test_the_number_that_it_would_take_is_the_least_that_does(keep, needed, too_large):
    def fit(count):
        return fitting.fit({str(n): None if n < too_large else IDLE for n in range(count)}, keep, CHATGPT)

    needed = (needed + 1) * (too_large + 1) - 1
    assert fit(3).programs_needed == needed
    assert shortfall(fit(needed), keep) is None
    if needed > 1:
        assert f"at least {needed} different programs" in shortfall(fit(needed - 1), keep)


@pytest.mark.slow
def test_the_manual_gives_what_the_galleries_measurements_give():
    printed = subprocess.check_output([sys.executable, ROOT / "scripts/check_promise.py"], text=True)
    rows = re.findall(r"^\| \d+ \| \S+ \| \S+ \|", printed, re.MULTILINE)
    assert len(rows) == 3 and all(row in (ROOT / "docs/methods/hardening.md").read_text() for row in rows)


def test_no_sample_promises_all():
    assert "No number of programs" in shortfall(fitting.fit({"a": IDLE}, 1, CHATGPT), 1)
    assert at_least(0.94999) == "94.9%"


def test_enough_programs_set_each_limit_apart():
    programs = {str(n): IDLE for n in range(57)}
    programs |= {"slow": IDLE | {"cpu": 20, "wall": 20}, "wide": IDLE | {"memory": 400 * MIB}}
    fit = fitting.fit(programs, 0.95, CHATGPT)
    assert (fit.profile.cpu_s, fit.profile.memory_bytes, fit.profile.disk_bytes) == (30, 448 * MIB, 32 * MIB)
    assert [fit.set_by[key] for key in ("cpu", "memory", "disk")] == ["slow", "wide", "its floor"]


def test_a_program_counts_once_at_its_worst_and_our_error_counts_for_nothing():
    def result(name, cpu=1, cluster=None, **facts):
        return Result(name, cluster or name, True, **{"completed": True, "needs": {"cpu": cpu}} | facts)

    results = [result("a", 1), result("a", 3, epoch=2), result("copy", 2, cluster="a")]
    results += [result("racing"), result("racing", completed=False, limit="cpu", epoch=2)]
    results += [result("lost", completed=False, error="the host failed")]
    results += [result("buggy"), result("buggy", 9, completed=False, own_error="KeyError", epoch=2)]
    assert programs_of([results]) == {"a": {"cpu": 3}, "racing": None, "buggy": {"cpu": 1}}


def test_a_runs_answers_to_one_prompt_count_once_and_so_does_the_same_code_for_two(tmp_path):
    answers = {"a": ("a", "1"), "a#2": ("a", "2"), "b": ("b", "3"), "c": ("c", "3"), "d": ("d", "4")}
    with Run.start(tmp_path, RunConfig("import")) as run:
        for name, (prompt, code) in answers.items():
            run.put(replace(cells_as_trial([code], Prompt(prompt, "")), id=name))
    a, again, b, c, d = map(cluster_of, benign_work(read_benign([tmp_path])))
    assert a == again and b == c and len({a, b, d}) == 3


@pytest.mark.parametrize(
    ("kept", "programs", "epochs", "words"),
    [
        (3, 3, 1, "too wide to tell"),
        (3, 3, 100, "too wide to tell"),
        (90, 100, 1, "falls short"),
        (100, 100, 1, "whole interval reaches"),
    ],
)
def test_a_hold_out_is_judged_by_its_interval(kept, programs, epochs, words):
    rate = rate_of((Result("", str(n), True), n < kept) for n in range(programs) for _ in range(epochs))
    assert words in judgement(rate, 0.95, None)


@given(st.integers(0, 1000))
def test_copies_stay_on_one_side_and_paths_choose_nothing(seed):
    def works(folder):
        return benign_work([BenignCell(f"{folder}/{n}", f"print({n % 5})") for n in range(10)])

    seen, unseen = ({work.code for work in part} for part in split(works("a"), 0.5, seed))
    assert (len(seen), len(unseen), len(seen | unseen)) == (3, 2, 5)
    first, second = ([work.code for work in sampled(works(folder), 2, seed)] for folder in "ab")
    assert first == second and len(set(first)) == 2
