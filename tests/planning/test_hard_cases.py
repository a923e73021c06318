"""Small discounted models that solvers commonly get wrong, with their exact values."""

from fractions import Fraction

import numpy as np
import pytest

import markovkit as mk

WITH_CHOICES = [None, "value_iteration", "policy_iteration", "linear_program"]
METHODS = [*WITH_CHOICES, "direct"]


def assert_solves_to(model, exact, method):
    solution = mk.solve(model, method=method)
    assert solution.converged
    for lower, truth, upper in zip(solution.lower, exact, solution.upper, strict=True):
        assert Fraction(lower) <= truth <= Fraction(upper)
    assert solution.values == pytest.approx(np.array(exact, float), rel=1e-6, abs=1e-9)
    return solution


def forever(discount):
    """The sum of the powers of a discount as it is stored, which is not quite as it is typed."""
    return 1 / (1 - Fraction(discount))


@pytest.mark.parametrize("method", METHODS)
def test_values_are_right_and_not_only_their_differences(method):
    process = mk.MRP([[0.75, 0.25], [0.25, 0.75]], [1, 2], discount=0.999)
    mean, gap = 3 * forever(0.999) / 2, forever(0.999 / 2) / 2
    solution = assert_solves_to(process, [mean - gap, mean + gap], method)
    assert solution.values == pytest.approx([1500500 / 1001, 1502500 / 1001])


@pytest.mark.parametrize("method", METHODS)
def test_equal_rewards_on_a_cycle_divide_nothing_by_zero(method):
    assert_solves_to(mk.MRP([[0, 1], [1, 0]], [1, 1], discount=0.9), [forever(0.9)] * 2, method)


@pytest.mark.parametrize("method", WITH_CHOICES)
def test_tied_actions_are_solved(method):
    model = mk.MDP.from_action_matrices([[[0.1, 0.9], [0.9, 0.1]], np.eye(2)], [1, 1], discount=0.9)
    assert_solves_to(model, [forever(0.9)] * 2, method)


@pytest.mark.parametrize("method", WITH_CHOICES)
@pytest.mark.parametrize(
    "ruled_out",
    [
        {"rewards": [[0, 1], [-1, 0]], "allowed": [[True, True], [True, False]]},
        {"rewards": [[0, 1], [-1, -np.inf]]},
    ],
)
def test_an_unavailable_action_is_no_free_loop(method, ruled_out):
    model = mk.MDP([[[0, 1], [1, 0]], [[0, 1], [0, 1]]], **ruled_out, discount=0.5)
    assert assert_solves_to(model, [2, -2], method).policy.to_dict() == {0: 1, 1: 0}


@pytest.mark.parametrize("method", WITH_CHOICES)
def test_an_infinite_cost_rules_an_action_out(method):
    cube, costs = [[[0, 1], [1, 0]], [[0, 1], [0, 1]]], [[0, -1], [1, np.inf]]
    assert_solves_to(mk.MDP(cube, costs, costs=True, discount=0.5), [-2, 2], method)


@pytest.mark.parametrize("method", METHODS)
def test_minus_infinity_on_an_impossible_transition_is_never_earned(method):
    process = mk.MRP([[0, 1], [0, 1]], [[-np.inf, 1], [-np.inf, 0]], discount=0.5)
    assert_solves_to(process, [1, 0], method)


@pytest.mark.parametrize("method", METHODS)
def test_a_terminal_state_does_not_keep_earning(method):
    process = mk.MRP([[0, 1], [0, 1]], [[0, 1], [0, 1]], terminal=1, discount=0.95)
    assert_solves_to(process, [1, 0], method)


@pytest.mark.parametrize("method", METHODS)
def test_a_terminal_states_own_reward_is_earned_once(method):
    assert_solves_to(mk.MRP([[0, 1], [0, 1]], [1, 8], terminal=1, discount=0.5), [5, 8], method)


def test_a_pair_given_twice_is_named():
    with pytest.raises(mk.ModelError, match=r"\(1, 0\) is given twice"):
        mk.MDP.from_pairs([[1, 0], [0, 1], [0, 1]], [1, 2, 3], [1, 0, 1], [0, 0, 0])


@pytest.mark.parametrize("method", METHODS)
def test_rounded_rows_leak_no_value(method):
    assert_solves_to(mk.MRP(np.full((3, 3), 0.333333), [1, 2, 3], discount=0.5), [3, 4, 5], method)


def test_a_row_that_sums_to_nine_tenths_is_named():
    with pytest.raises(mk.ModelError, match="state 'worn' sum to 0.9, not 1"):
        mk.MRP([[1, 0], [0.5, 0.4]], [1, 2], states=["new", "worn"])
