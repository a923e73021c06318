"""Numbers at the edge of what doubles hold, and rewards that cancel."""

import ctypes
import platform
import sys
from contextlib import contextmanager, suppress
from fractions import Fraction

import numpy as np
import pytest
from exact import assert_inside, exact_rows
from hunt import fault_in
from hunt.truth import Question, best_value

import markovkit as mk
from markovkit.numerics.double_double import flushes


@contextmanager
def flushing_to_zero():
    """As after loading a library that was built with -ffast-math."""
    if (sys.platform, platform.machine(), platform.libc_ver()[0]) != ("linux", "x86_64", "glibc"):
        pytest.skip("the place of the processor's flags is known only for glibc on x86-64")
    libm, saved = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()
    libm.fegetenv(saved)
    libm.fesetenv((ctypes.c_uint32 * 8)(*saved[:7], saved[7] | 0x8040))
    try:
        assert flushes()
        yield
    finally:
        libm.fesetenv(saved)


@pytest.mark.slow
def test_bounds_hold_where_tiny_numbers_are_flushed_to_zero(monkeypatch):
    class Refused(BaseException):
        pass

    def flushed(call):
        def ask(*question, **options):
            try:
                with flushing_to_zero():
                    solution = call(*question, **options)
                    _ = solution.start
            except mk.ModelError as error:
                raise (Refused if "takes for 0" in str(error) else error) from None
            return solution

        return ask

    monkeypatch.setattr(mk, "solve", flushed(mk.solve))
    monkeypatch.setattr(mk, "evaluate", flushed(mk.evaluate))
    found = []
    for number in [130141, *range(1000, 1300)]:
        with suppress(Refused):
            found.append(fault_in("small", number))
    assert len(found) > 280
    assert [fault for fault in found if fault and not fault.startswith("not_converged")] == []


def test_a_reward_whose_mean_underflows_still_adds_up_without_end():
    solution = mk.solve(mk.MRP([[1, 1e-200], [1, 0]], [[0, 1e-200], [0, 0]]), mk.Total())
    assert solution.lower.tolist() == [np.inf, np.inf]


@pytest.mark.parametrize("p", [1e-6, 1e-15, 1e-100])
def test_rewards_that_cancel_for_ages_leave_their_difference(p):
    model = mk.MRP([[0, 1 - p, p], [1, 0, 0], [0, 0, 1]], [2, -2, 0], terminal=2)
    assert mk.solve(model, mk.Total()).values == pytest.approx([2, 0, 0], abs=1e-8)


def test_a_loop_that_is_all_but_free_is_left_for_the_prize():
    moves = [[[0, 1, 0], [0, 1, 0]], [[1, 0, 0], [0, 0, 1]], [[0, 0, 1]] * 2]
    model = mk.MDP(moves, [[-1e-30, -1e-30], [-1e-30, 1], [0, 0]], terminal=2)
    solution = mk.solve(model, mk.Total())
    assert solution.values == pytest.approx([1, 1, 0])
    assert solution.policy[1] == 1


@pytest.mark.parametrize("kind", ["cost", "reach", "average"])
def test_choices_among_states_that_are_left_once_in_1e20_steps(kind):
    moves = np.array(
        [[[0, 1, 1e-20, 0], [0, 1, 0, 2e-20]], [[1, 0, 0, 3e-20], [1, 0, 1e-20, 1e-20]]]
    )
    moves = np.append(moves, np.eye(4)[2:, None].repeat(2, 1), axis=0)
    model = mk.MDP(moves, [[1, 2], [3, 1], [5, 5], [4, 4]])
    q = Question(kind, 1, goal=frozenset({"cost": [2, 3], "reach": [2], "average": []}[kind]))
    solution = mk.solve(model, q.objective(n=4), minimize=False)
    assert_inside(solution, best_value([list(row.values()) for row in exact_rows(model)], q))


def test_the_largest_discount_below_one_is_solved():
    solution = mk.solve(mk.MRP([[0, 1], [1, 0]], [1, 0]), mk.Discounted(1 - 2**-53))
    discount = 1 - Fraction(1, 2**53)
    assert_inside(solution, [1 / (1 - discount**2), discount / (1 - discount**2)])


def test_a_value_past_the_range_of_doubles_is_said_to_be():
    model = mk.MRP([[1, 1e-300], [0, 1]], [1e100, 0], terminal=1)
    with pytest.raises(mk.NotConverged, match="too large for floating point"):
        mk.solve(model, mk.Total())


def test_bounds_that_stay_wide_name_a_state_that_misses_the_tolerance():
    steps = [[1, 0, 0], [0.5, 0, 0.5], [0, 0, 1]]
    model = mk.MRP(steps, [1, 1, 0], states=["rich", "either", "poor"])
    doubt = mk.Uncertainty(relative=0.1)
    with pytest.raises(mk.NotConverged, match="state 'poor' lies between"):
        mk.solve(model, mk.Discounted(1 - 1e-7), uncertainty=doubt)


def test_rewards_that_cancel_exactly_within_a_horizon_are_worth_zero():
    steps = [[[1, 0], [1 / 3, 2 / 3]], [[0, 1], [0, 1]]]
    model = mk.MDP(steps, [[[0, 0], [0.4, -0.2]], [[0, 0], [0, 0]]], terminal=[1], costs=True)
    assert Fraction(1 / 3) * Fraction(0.4) == Fraction(2 / 3) * Fraction(0.2)
    horizon = mk.Horizon(5, 0.999999999, final=np.array([0, 0.375]))
    assert mk.solve(model, horizon)[0] == (0, 0, 0)
    assert mk.evaluate(model, "uniform", horizon, atol=1e-40).at(2)[0] == (0, 0, 0)


def test_the_linear_program_takes_a_penalty_that_dwarfs_the_values():
    model = mk.MDP(np.ones((1, 2, 1)), [[1e-300, -1e200]], discount=0.5)
    assert mk.solve(model, method="linear_program", atol=1e-306).values == pytest.approx(
        2e-300, abs=0
    )
