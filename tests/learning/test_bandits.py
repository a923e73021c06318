"""Bandits: how regret grows, and figures that can be worked out by hand."""

import numba
import numpy as np
import pytest
from scipy import stats

import markovkit as mk
from markovkit.numerics.random import gamma, normal

BANDITS = [mk.BernoulliBandit([0.3, 0.5, 0.7]), mk.GaussianBandit([1, 1.5, 2])]
STRATEGIES = [
    mk.Greedy(),
    mk.EpsilonGreedy(),
    mk.OptimisticStart(3),
    mk.UCB(),
    mk.ThompsonSampling(),
]


def growth(bandit, strategy):
    """The regret of the second half of a run, as a share of that of the first."""
    mean = mk.regret(bandit, strategy, steps=10_000, runs=100, seed=0).mean
    return mean[-1] / mean[len(mean) // 2 - 1] - 1


@pytest.mark.parametrize("bandit", BANDITS)
def test_regret_grows_linearly_for_the_greedy_but_not_for_ucb_or_thompson(bandit):
    assert growth(bandit, mk.Greedy()) > 0.95
    assert growth(bandit, mk.UCB()) < 0.3
    assert growth(bandit, mk.ThompsonSampling()) < 0.3


def test_the_band_covers_the_known_regret_of_random_play_as_often_as_it_says():
    found = [
        mk.regret(BANDITS[0], mk.EpsilonGreedy(1), steps=5, runs=30, seed=seed, confidence=0.8)
        for seed in range(400)
    ]
    assert 0.73 < np.mean([one.lower[-1] <= 1 <= one.upper[-1] for one in found]) < 0.87


def test_thompsons_second_pull_follows_the_beta_posterior():
    # Whichever arm came first, its posterior now favours the good one two times in three.
    found = mk.regret(
        mk.BernoulliBandit([0, 1]), mk.ThompsonSampling(), steps=2, runs=10**5, seed=0
    )
    assert found.best_share == pytest.approx([1 / 2, 2 / 3], abs=0.005)


@pytest.mark.parametrize("gap", [1, 3, 8])
def test_thompsons_third_pull_follows_the_normal_posterior(gap):
    bandit = mk.GaussianBandit([0, gap], noise=2)
    found = mk.regret(bandit, mk.ThompsonSampling(), steps=3, runs=10**5, seed=0)
    assert found.best_share[-1] == pytest.approx(stats.norm.cdf(gap / 4), abs=0.005)


def test_ucb_and_optimism_pull_as_their_formulas_say_where_nothing_is_random():
    means, pulls = np.array([0.1, 0.45, 0.8]), np.ones(3)
    for step in range(4, 301):
        pulls[np.argmax(means + np.sqrt(np.log(step) / pulls))] += 1
    bandit = mk.GaussianBandit(means, noise=0)
    found = mk.regret(bandit, mk.UCB(1), steps=300, runs=2)
    assert (found.pulls == pulls).all()
    assert found.final == pytest.approx(pulls @ (0.8 - means))
    # (5 + n * mean) / (5 + n) first falls below 0.8 at these n.
    assert mk.regret(bandit, mk.OptimisticStart(1), runs=2).pulls[0, :2].tolist() == [2, 3]


def test_the_ten_armed_testbed_gives_sutton_and_bartos_figure_2_2():
    testbed = mk.GaussianBandit(np.random.default_rng(0).normal(size=(2000, 10)))
    shares = [mk.regret(testbed, mk.EpsilonGreedy(e), seed=0).best_share[-1] for e in (0, 0.1)]
    assert shares == pytest.approx([0.35, 0.8], abs=0.04)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_seed_fixes_each_run_whatever_the_threads_and_the_other_runs(strategy, monkeypatch):
    monkeypatch.setattr("markovkit.numerics.threads.SMALLEST_BLOCK", 1)
    one, three, few = (
        mk.regret(
            mk.examples.restaurants(), strategy, steps=100, runs=runs, seed=1, threads=threads
        )
        for runs, threads in [(50, 1), (50, 3), (7, 2)]
    )
    assert one.to_frame().equals(three.to_frame())
    assert (few.pulls == one.pulls[:7]).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mk.BernoulliBandit([0.5, 40]), "chance is 40"),
        (lambda: mk.GaussianBandit([]), "for each arm"),
        (lambda: mk.GaussianBandit([0, np.nan]), "a number within"),
        (lambda: mk.regret(BANDITS[0], mk.UCB), "not a strategy"),
        (lambda: mk.regret(BANDITS[0], mk.EpsilonGreedy(10)), "epsilon= is 10"),
        (lambda: mk.regret(mk.examples.forest(), mk.UCB()), "not a bandit"),
        (lambda: mk.regret(mk.GaussianBandit(np.eye(3)), mk.UCB(), runs=5), "each of 3 runs"),
        (lambda: mk.regret(BANDITS[0], mk.UCB(), runs=10**13), "memory"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(mk.ModelError, match=message):
        call()


@pytest.mark.parametrize("shape", [None, 1.0, 30.0])
def test_draws_have_their_distribution_far_into_the_tails(shape):
    drawn, law = sample(shape or 0.0), stats.gamma(shape) if shape else stats.norm
    cuts = np.concatenate([[0, 2e-5, 1e-4, 1e-3], np.arange(1, 50) / 100])
    cuts = np.concatenate([cuts, 1 - cuts[::-1]])
    counts, _ = np.histogram(drawn, law.ppf(cuts))
    assert stats.chisquare(counts, np.diff(cuts) * len(drawn)).pvalue > 1e-3


@numba.njit
def sample(shape):
    stream, drawn = np.uint64(1), np.empty(2_000_000)
    for at in range(len(drawn)):
        stream, drawn[at] = gamma(shape, stream) if shape else normal(stream)
    return drawn
