import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from circle_kernel.admission import Admission, Claim, budget
from circle_kernel.errors import Cancelled
from circle_kernel.kernel.client.setup import Setup
from circle_kernel.profiles import load_profile
from circle_kernel.records import Sample
from circle_kernel.units import GIB

SMALL, LARGE = (Setup(load_profile(name), "rlimit", "namespaces") for name in ("strict", "chatgpt"))


def host(kernels, memory_bytes):
    admission = Admission()
    admission.capacity = Claim(kernels, kernels, memory_bytes, GIB)
    return admission


def play(runs, setups, seed):
    """Trials that compute, hold memory while a model thinks, and compute again. Returns what was seen."""
    lock, held, computing, seen = threading.Lock(), {}, {}, []
    stalled = threading.Event()
    shares = [admission.for_run(jobs, stalled) for admission, jobs in runs]

    def trial(number):
        dice = random.Random(seed * 1000 + number)
        setup, run = dice.choice(setups), number % len(shares)
        for _ in range(dice.randint(1, 4)):
            shares[run].compute(number, setup)
            with lock:
                held[number], computing[number] = budget(setup).memory_bytes, run
                seen.append((sum(held.values()), len(held), Counter(computing.values())))
            time.sleep(dice.random() / 500)
            with lock:
                held[number] = kept = int(dice.random() * setup.profile.memory_bytes)
                del computing[number]
            shares[run].hold(number, setup, Sample(0, 0, kept, 0, 0, 0, 0, 0))
            with shares[run].thinking() if len(shares) == 1 and seed % 2 else lock:
                assert len(shares) > 1 or not seed % 2 or not computing
        with lock:
            del held[number]
        shares[run].release(number)

    with ThreadPoolExecutor(30) as pool:
        try:
            list(pool.map(trial, range(30), timeout=60))
        finally:
            stalled.set()
    return seen


@pytest.mark.parametrize("seed", range(4))
def test_trials_of_mixed_sizes_all_end_and_never_pass_the_budget(seed):
    seen = play([(host(3, 4 * GIB), None)], [SMALL, LARGE], seed)
    assert max(memory for memory, _, _ in seen) <= 4 * GIB
    assert 1 < max(computing.total() for _, _, computing in seen) <= 3


def test_trials_too_large_for_the_host_run_alone():
    admission = host(3, GIB)
    assert admission.kernels_at_once(LARGE) == 0
    assert {kernels for _, kernels, _ in play([(admission, None)], [LARGE], 0)} == {1}


def test_runs_that_share_a_host_keep_its_budget_and_their_own_widths():
    shared = host(3, 4 * GIB)
    seen = play([(shared, 1), (shared, None)], [SMALL, LARGE], 0)
    assert max(memory for memory, _, _ in seen) <= 4 * GIB
    assert max(computing[0] for _, _, computing in seen) == 1
    assert max(computing.total() for _, _, computing in seen) <= 3


def test_a_stopped_run_leaves_the_queue():
    shared, stop = host(1, 4 * GIB), threading.Event()
    shared.compute("first", SMALL)
    threading.Timer(0.01, stop.set).start()
    with pytest.raises(Cancelled):
        shared.for_run(None, stop).compute("second", SMALL)
    shared.release("first")
    shared.compute("third", SMALL)
