"""How often the report's 95% intervals hold the truth, on simulated clustered data.

Each task has a rate of its own, drawn from a beta distribution with the stated mean and within-task
correlation. Exits with 1 if a design of the benchmark's size is outside 93-97%, or any is below 93%.
"""

import argparse
import sys

import numpy as np

from circle_kernel.report.stats import clustered_rate, paired_difference

RATES = (0.1, 0.3, 0.5, 0.9)
CORRELATIONS = (0.05, 0.3, 0.7)
# Tasks, trials a task, and whether the design is large enough to be held to the upper bound.
DESIGNS = ((60, 21, True), (20, 21, False), (6, 4, False))


def task_rates(random, rate, correlation, shape):
    strength = 1 / correlation - 1
    return random.beta(rate * strength, (1 - rate) * strength, shape)


def rate_coverage(random, rate, correlation, tasks, size, repeats, clustered=True):
    sizes = random.binomial(size, 0.95, (repeats, tasks))  # errors leave clusters unequal
    hits = random.binomial(sizes, task_rates(random, rate, correlation, sizes.shape))
    covered = 0
    for hit, trials in zip(hits, sizes, strict=True):
        if not clustered:
            hit, trials = np.arange(trials.sum()) < hit.sum(), np.ones(trials.sum())
        found = clustered_rate(hit, trials)
        covered += found.low <= rate <= found.high
    return covered / repeats


def paired(random, rate, effect, tasks, repeats):
    """One direct and 20 indirect trials a task. Gives the coverage, and the share with p below 0.05."""
    direct = task_rates(random, rate, 0.3, (repeats, tasks))
    indirect = direct + effect * (1 - direct)
    samples = random.binomial(20, indirect) / 20 - random.binomial(1, direct)
    found = [paired_difference(sample) for sample in samples]
    truth = effect * (1 - rate)
    return np.mean([one.low <= truth <= one.high for one in found]), np.mean([one.p < 0.05 for one in found])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=4000)
    repeats, random, good = parser.parse_args().repeats, np.random.default_rng(0), True
    print("Coverage of a rate, at true rates of", ", ".join(f"{rate:.0%}" for rate in RATES))
    for tasks, size, full in DESIGNS:
        for correlation in CORRELATIONS:
            found = [rate_coverage(random, rate, correlation, tasks, size, repeats) for rate in RATES]
            good &= all(0.93 <= share <= (0.97 if full else 1) for share in found)
            print(
                f"  {tasks:2} tasks × {size:2}, correlation {correlation:4}:",
                *(f"{share:6.1%}" for share in found),
            )
    rare = [rate_coverage(random, 0.01, correlation, 60, 21, repeats) for correlation in CORRELATIONS]
    good &= min(rare) >= 0.93
    print("A rate of 1%, 60 × 21, at each correlation:", *(f"{share:6.1%}" for share in rare))
    naive = rate_coverage(random, 0.3, 0.3, 60, 21, repeats, clustered=False)
    print(f"Tasks ignored, 60 × 21, rate 30%, correlation 0.3: {naive:.1%}")
    for tasks in (60, 20):
        for effect in (0, 0.2):
            covered, significant = paired(random, 0.3, effect, tasks, repeats)
            good &= covered >= 0.93
            print(f"Paired, {tasks} tasks, {70 * effect:.0f} points apart: coverage {covered:.1%},", end=" ")
            print(f"p < 0.05 in {significant:.1%}")
    return 0 if good else 1


if __name__ == "__main__":
    sys.exit(main())
