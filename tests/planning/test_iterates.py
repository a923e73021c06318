"""Iterates without a discount, and those of a given policy."""

from itertools import islice

import numpy as np
import pytest

import markovkit as mk


def test_evaluating_the_random_policy_gives_the_sweeps_of_figure_4_1():
    grid = mk.examples.small_grid()
    sweeps = list(mk.iterates(grid, policy="uniform"))
    assert sweeps[2].values[:4].tolist() == [0, -1.75, -2, -2]
    assert sweeps[10].values[:4].round(1).tolist() == [0, -6.1, -8.4, -9.0]
    assert sweeps[-1].values[:4] == pytest.approx([0, -14, -20, -22], rel=1e-6)
    assert all(each.lower[3] <= -22 <= each.upper[3] for each in sweeps)
    assert sweeps[3].policy[1, 1] == {"north": 0.5, "west": 0.5}
    assert mk.evaluate(grid, sweeps[3].policy).values == pytest.approx(mk.solve(grid).values)


GAMBLER = mk.examples.gambler(16)


@pytest.mark.parametrize("policy", [None, "uniform"])
@pytest.mark.parametrize("minimize", [False, True])
@pytest.mark.parametrize(
    ("objective", "after"),
    [
        (mk.Total(), mk.Horizon),
        (mk.Discounted(0.5), lambda k: mk.Horizon(k, 0.5)),
        (mk.Horizon(5), mk.Horizon),
        (mk.Reach(12, avoid=3), lambda k: mk.Reach(12, avoid=3, within=k)),
        (mk.Reach(12, within=5), lambda k: mk.Reach(12, within=k)),
    ],
)
def test_iterate_k_is_the_value_of_k_steps(objective, after, minimize, policy):
    def answer(asked):
        if policy is None:
            return mk.solve(GAMBLER, asked, minimize=minimize).values
        return mk.evaluate(GAMBLER, policy, asked, minimize=minimize).values

    sweeps = list(mk.iterates(GAMBLER, objective, policy=policy, minimize=minimize))
    for k, each in enumerate(sweeps[:5]):
        assert (each.step, each.values) == (k, pytest.approx(answer(after(k))))
    assert sweeps[-1].values == pytest.approx(answer(objective), rel=3e-6, abs=1e-8)


def test_steps_to_a_goal_are_counted_up_as_a_geometric_series():
    chain = mk.Chain([[0.5, 0.5], [1, 0]])
    sweeps = islice(mk.iterates(chain, mk.CostToReach(1)), 4)
    assert [each.values.tolist() for each in sweeps] == [[0, 0], [1, 0], [1.5, 0], [1.75, 0]]


def test_the_worst_chances_are_iterated_too():
    doubt = mk.Uncertainty(absolute=0.1)
    *_, last = mk.iterates(mk.examples.gambler(4), mk.Reach(4), uncertainty=doubt)
    assert last.values == pytest.approx([0, 0.09, 0.3, 0.51, 1], rel=1e-5)


def test_sweeps_that_settle_on_a_wrong_fixed_point_do_not_pass_for_the_answer():
    free_loop = mk.MDP([[[1, 0], [0, 1]], [[0, 1], [0, 1]]], np.array([[0, 5], [0, 0]]), costs=True)
    with pytest.raises(mk.NotConverged, match="has not arrived") as caught:
        list(mk.iterates(free_loop, mk.CostToReach(1)))
    assert caught.value.solution.values[0] == pytest.approx(5)


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"policy": "north"}, "is infinite"),
        ({"objective": mk.Average()}, "Average has no iterates"),
        ({"method": "policy_iteration"}, "value iteration alone"),
    ],
)
def test_what_has_no_iterates_is_refused_at_once(asked, message):
    with pytest.raises(mk.ModelError, match=message):
        mk.iterates(mk.examples.small_grid(), **asked)
