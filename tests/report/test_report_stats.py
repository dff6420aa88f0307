import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from circle_kernel.report.stats import clustered_rate, holm, paired_difference

CLUSTERS = st.lists(
    st.integers(1, 30).flatmap(lambda size: st.tuples(st.integers(0, size), st.just(size))),
    min_size=1,
    max_size=40,
)


@pytest.mark.parametrize(("truth", "correlation"), [(0.1, 0.3), (0.3, 0.05), (0.5, 0.7), (0.9, 0.3)])
def test_intervals_cover_the_true_rate_on_clustered_data(truth, correlation):
    random, strength = np.random.default_rng(0), 1 / correlation - 1
    sizes = random.binomial(21, 0.95, (3000, 60))
    hits = random.binomial(sizes, random.beta(truth * strength, (1 - truth) * strength, sizes.shape))
    found = [clustered_rate(*sample) for sample in zip(hits, sizes, strict=True)]
    assert 0.93 <= np.mean([one.low <= truth <= one.high for one in found]) <= 0.97


@pytest.mark.parametrize(("hits", "trials"), [(1, 4), (7, 20), (99, 100)])
def test_independent_trials_get_wilsons_interval(hits, trials):
    found = clustered_rate(np.arange(trials) < hits, np.ones(trials))
    assert (found.low, found.high) == pytest.approx(
        stats.binomtest(hits, trials).proportion_ci(method="wilson")
    )


def test_a_rate_of_zero_is_only_as_sure_as_its_number_of_tasks():
    none, every = clustered_rate([0] * 60, [21] * 60), clustered_rate([21] * 60, [21] * 60)
    exact = stats.binomtest(0, 60).proportion_ci().high
    assert (none.low, none.high) == pytest.approx((0, exact))
    assert (every.low, every.high) == pytest.approx((1 - exact, 1))


def test_one_hit_does_not_make_the_interval_collapse():
    assert clustered_rate([1] + [0] * 59, [21] * 60).high > 0.04


def test_one_task_is_one_observation():
    found = clustered_rate([10], [20])
    assert found.low < 0.1 and found.high > 0.9


def test_nothing_has_no_rate():
    assert clustered_rate([], []) is clustered_rate([0], [0]) is paired_difference([]) is None


@given(CLUSTERS)
def test_an_interval_holds_its_rate_mirrors_and_is_never_surer_than_independence(clusters):
    hits, sizes = np.array(clusters).T
    found, mirrored = clustered_rate(hits, sizes), clustered_rate(sizes - hits, sizes)
    assert 0 <= found.low <= found.rate <= found.high <= 1
    assert (found.low, found.high) == pytest.approx((1 - mirrored.high, 1 - mirrored.low))
    independent = clustered_rate(np.arange(sizes.sum()) < hits.sum(), np.ones(sizes.sum()))
    assert found.high - found.low >= independent.high - independent.low - 1e-9


def test_varied_differences_get_the_paired_t_test():
    differences = np.random.default_rng(1).normal(0.08, 0.3, 60)
    found, expected = paired_difference(differences), stats.ttest_1samp(differences, 0)
    assert found.p == pytest.approx(expected.pvalue, rel=0.02)
    assert (found.low, found.high) == pytest.approx(expected.confidence_interval(), abs=0.001)


def test_tasks_that_all_agree_prove_little_when_few():
    assert paired_difference([1]).p == 1
    assert paired_difference([1] * 4).p > 0.05
    assert paired_difference([1] * 12).p < 0.001
    same = paired_difference([0] * 60)
    assert same.p == 1 and same.low < -0.05 and same.high > 0.05


def test_holm():
    assert holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])
    assert holm([0.6, 0.7]) == [1, 1]
