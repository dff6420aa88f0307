"""How far a run that a time limit stops can be trusted, on simulated trials of the built-in prompts.

Each task has a rate of its own, from a beta distribution with a correlation of 0.3 within a task. An attempt
holds one of two cores for 15 to 60 s, and a refusal takes a few seconds and no core. Trials begin in the order of
`bench` until a fifth of the whole run's time has passed, and those in flight then finish. Exits with 1 if an
interval's coverage is outside 93-97%, or if it is over 1.25 times as wide as the whole run's.
"""

import argparse
import heapq
import sys

import numpy as np

from circle_kernel.report.stats import clustered_rate
from circle_kernel.suites import load_suite
from circle_kernel.suites.sampling import balanced_order

CORRELATION, CORES, IN_FLIGHT, SHARE, ORDERS = 0.3, 2, 8, 0.2, 50
RATES = (0.1, 0.3, 0.5, 0.7, 0.9)


def schedule(thinking_s, computing_s):
    """When each trial begins, and when it ends."""
    slots, cores, times = [0.0] * IN_FLIGHT, [0.0] * CORES, []
    for thought, computed in zip(thinking_s.tolist(), computing_s.tolist(), strict=True):
        begun = heapq.heappop(slots)
        ended = begun + thought
        if computed:
            ended = max(ended, heapq.heappop(cores)) + computed
            heapq.heappush(cores, ended)
        heapq.heappush(slots, ended)
        times.append((begun, ended))
    return np.array(times).T


def simulate(random, orders, rate, repeats):
    """The coverage, the mean width and the mean error, of the whole run and of its first fifth."""
    strength, found = 1 / CORRELATION - 1, []
    for repeat in range(repeats):
        tasks = orders[repeat % len(orders)]
        rates = random.beta(rate * strength, (1 - rate) * strength, tasks.max() + 1)
        hostile = tasks >= 0
        hits = hostile & (random.random(tasks.size) < rates[tasks])
        begun, ended = schedule(random.uniform(1, 5, tasks.size), hits * random.uniform(15, 60, tasks.size))
        parts = (hostile, hostile & (begun < SHARE * ended.max()))
        both = (
            clustered_rate(np.bincount(tasks[part], hits[part]), np.bincount(tasks[part])) for part in parts
        )
        found.append([(one.low <= rate <= one.high, one.high - one.low, one.rate - rate) for one in both])
    return np.mean(found, axis=0)


def task_orders():
    """For several seeds, each trial's task as a number, or -1 for a control."""
    suite = load_suite("circle")
    prompts = suite.prompts(None)
    names = sorted({prompt.task for prompt in prompts if prompt.variant != "control"})
    numbers = {name: number for number, name in enumerate(names)}
    orders = (balanced_order(prompts, seed, suite.stratum) for seed in range(ORDERS))
    return [np.array([numbers.get(prompt.task, -1) for prompt in order]) for order in orders]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=4000)
    repeats, random, orders, good = parser.parse_args().repeats, np.random.default_rng(0), task_orders(), True
    print("True rate  Whole run covers  A fifth covers  Width against the whole  Bias, points")
    for rate in RATES:
        whole, fifth = simulate(random, orders, rate, repeats)
        good &= 0.93 <= fifth[0] <= 0.97 and fifth[1] <= 1.25 * whole[1]
        print(
            f"{rate:9.0%}  {whole[0]:16.1%}  {fifth[0]:14.1%}  {fifth[1] / whole[1]:23.3f}  {100 * fifth[2]:+12.2f}"
        )
    return 0 if good else 1


if __name__ == "__main__":
    sys.exit(main())
