"""The defaults against exact values. `benchmarks/learning.py` has more seeds and models."""

import numpy as np
import pytest

import markovkit as mk

GAMBLER, RENTAL = mk.examples.gambler(), mk.examples.car_rental()
QUICK = [mk.QLearning(), mk.SARSA(), mk.ExpectedSARSA(), mk.DoubleQLearning()]
SLOW = [mk.DynaQ(), mk.ModelBased(), mk.Reinforce(), mk.ActorCritic()]


def title(learner):
    return type(learner).__name__


def share_closed(model, learner, seeds, steps=1_000_000):
    """Of the gap from random play to the optimum, in the median."""
    runs = mk.learn_many(model, learner, steps, seeds)
    earned = np.median([mk.evaluate(model, run.policy).start.value for run in runs])
    random, best = mk.evaluate(model, "uniform").start.value, mk.solve(model).start.value
    return (earned - random) / (best - random)


@pytest.mark.parametrize("learner", QUICK + SLOW, ids=title)
def test_luck_is_not_taken_for_merit_among_the_gamblers_stakes(learner):
    assert share_closed(GAMBLER, learner, 5 if learner in [*QUICK, mk.ModelBased()] else 3) >= 0.75


@pytest.mark.parametrize("learner", QUICK + SLOW, ids=title)
def test_rare_moves_of_cars_keep_up_as_values_grow(learner):
    steps = 200_000 if learner.remembers == "outcomes" else 1_000_000  # planning is slow here
    seeds = 5 if learner in QUICK else 1
    assert share_closed(RENTAL, learner, seeds, steps) >= 0.75


@pytest.mark.parametrize("learner", QUICK, ids=title)
@pytest.mark.parametrize(
    "name", ["forest", "lane", "machine_replacement", "queue", "stock_control", "tutor"]
)
def test_the_defaults_suit_the_smaller_examples(name, learner):
    assert share_closed(getattr(mk.examples, name)(), learner, 1) >= 0.75


def test_q_learning_believes_about_what_the_gambler_can_win():
    assert mk.learn(GAMBLER, mk.QLearning(), seed=0)[50] == pytest.approx(0.4, abs=0.08)


def test_q_learning_follows_luck_that_double_q_learning_sees_through():
    """Example 6.7 of Sutton and Barto, with a coin for the normal noise."""

    def outcomes(state, action):
        if state == "B":
            return [(0.5, "won", 0.9), (0.5, "lost", -1.1)]
        return [(1, "B" if action == 0 else "won", 0)]

    def actions(state):
        return range(10 if state == "B" else 2)

    model = mk.MDP.from_function("A", actions, outcomes, terminal=["won", "lost"], discount=1)

    def share_to_b(kind):
        runs = mk.learn_many(model, kind(step_size=0.1, exploration=0.1), 100, seeds=40)
        visits = sum(run.visits for run in runs)
        return visits[model.index("B")] / visits[model.index("A")]

    assert share_to_b(mk.QLearning) > 0.5 > share_to_b(mk.DoubleQLearning)


@pytest.mark.parametrize(("given", "paid"), [(None, -0.5), (0, 0)])
def test_double_q_learning_tries_each_action_often_unless_told_how_to_explore(given, paid):
    model = mk.MDP(np.tile([0, 1.0], (2, 2, 1)), [[-1, 0], [0, 0]], terminal=[1], discount=1)
    runs = mk.learn_many(model, mk.DoubleQLearning(exploration=given), 600, seeds=20)
    assert runs.curve["return"][9] == pytest.approx(paid, abs=0.07)  # halfway
