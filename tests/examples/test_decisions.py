"""The point, or the published figure, of the tutor, restaurants, gambler, car rental and cliff."""

from itertools import product

import gymnasium
import numpy as np
import pytest
from scipy.stats import poisson

import markovkit as mk


@pytest.mark.parametrize("size", [2, 5, 20])
def test_a_tutor_teaches_only_when_paid_for_progress(size):
    def mastery(paid_for):
        model = mk.examples.tutor(size, paid_for=paid_for)
        return mk.evaluate(model, mk.solve(model).policy, mk.Reach("mastery")).start.value

    assert (mastery("answers"), mastery("progress")) == (0, 1)


def test_a_diner_who_only_exploits_mostly_misses_the_best_restaurant():
    greedy, explorer = (
        mk.regret(mk.examples.restaurants(), diner, runs=200, seed=0).best_share[-1]
        for diner in (mk.Greedy(), mk.ThompsonSampling())
    )
    assert greedy < 0.25
    assert explorer > 0.9


def test_the_gambler_is_bold_against_the_odds_and_timid_with_them():
    bold = mk.solve(mk.examples.gambler())
    assert bold.values[[25, 50, 75]] == pytest.approx([0.4 * 0.4, 0.4, 0.4 + 0.6 * 0.4])
    assert bold.policy[50] == 50
    ruin = (0.45 / 0.55) ** np.arange(20)
    timid = mk.solve(mk.examples.gambler(20, heads=0.55))
    assert timid.values[:20] == pytest.approx((1 - ruin) / (1 - (0.45 / 0.55) ** 20), rel=1e-5)


def test_the_car_rental_has_the_policy_of_sutton_and_bartos_figure_4_2():
    policy = mk.solve(mk.examples.car_rental()).policy
    assert [policy[cars] for cars in [(20, 0), (0, 20), (0, 0), (20, 20)]] == [5, -4, 0, 0]


def test_a_small_car_rental_agrees_with_counting_every_day():
    def site(cars, requests, returns):
        days = np.zeros((2, 3))
        asked, back = poisson.pmf(np.arange(30), [[requests], [returns]])
        for a, b in product(range(30), repeat=2):
            days[:, min(max(cars - a, 0) + b, 2)] += (
                asked[a] * back[b] * np.array([1, min(a, cars)])
            )
        return days[0], days[1].sum()

    def outcomes(cars, moved):
        first, rented_1 = site(min(cars[0] - moved, 2), 3, 3)
        second, rented_2 = site(min(cars[1] + moved, 2), 4, 2)
        for i, j in product(range(3), repeat=2):
            yield first[i] * second[j], (i, j), 10 * (rented_1 + rented_2) - 2 * abs(moved)

    counted = mk.MDP.from_function((0, 0), lambda c: range(-c[1], c[0] + 1), outcomes, discount=0.9)
    model, expected = mk.examples.car_rental(2), mk.solve(counted)
    values = [expected[state].value for state in model.states]
    assert mk.solve(model).values == pytest.approx(values, rel=1e-5)


def test_the_cliff_is_gymnasiums():
    theirs = mk.MDP.from_gymnasium(gymnasium.make("CliffWalking-v1"), discount=1)
    assert mk.solve(mk.examples.cliff()).start.value == pytest.approx(-13)
    assert mk.evaluate(mk.examples.cliff(), "uniform").values == pytest.approx(
        mk.evaluate(theirs, "uniform").values, rel=1e-5
    )
