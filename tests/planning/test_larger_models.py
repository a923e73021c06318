import decimal
import multiprocessing
import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from exact import assert_inside, exact_rows, optimal_values
from grids import slippery_box
from scipy.sparse.linalg import spsolve

import markovkit as mk


def backup(model, values, discount):
    q = model.reward().of_pair + discount * (model.pairs.matrix() @ values)
    return np.maximum.reduceat(q, model.pairs.first_pair[:-1])


@pytest.mark.parametrize("ending", ["terminal", "restart", None])
@pytest.mark.parametrize("slip", [0, 0.2, 0.98])
@pytest.mark.parametrize("shape", [(2000,), (60, 60), (12, 12, 12)])
def test_the_policy_earns_its_bounds_and_cannot_be_improved_beyond_them(shape, slip, ending):
    model = slippery_box(shape, slip, ending, discount=0.9995)
    solution = mk.solve(model, rtol=0, atol=1e-5)
    chosen = solution.policy.pair_weights.pairs
    matrix = sp.eye_array(len(chosen)) - 0.9995 * model.pairs.matrix()[chosen]
    earned = spsolve(matrix.tocsc(), model.reward().of_pair[chosen])
    assert (solution.lower - 1e-8 <= earned).all()
    assert (earned <= solution.upper + 1e-8).all()
    assert (backup(model, solution.upper, 0.9995) <= solution.upper + 1e-9).all()


def test_the_number_of_threads_changes_nothing():
    model = slippery_box((150, 150), 0.5, "restart", discount=0.95)
    one, three = (mk.solve(model, threads=threads) for threads in (1, 3))
    assert np.array_equal(one.values, three.values)
    assert np.array_equal(one.policy.to_array(), three.policy.to_array())


def test_a_long_horizon_keeps_few_of_its_steps_yet_knows_them_all():
    states, steps = 2000, 2500
    ring = [sp.eye_array(states, k=k) + sp.eye_array(states, k=k - states) for k in (1, 2)]
    rewards = np.random.default_rng(0).random((states, 2))
    model = mk.MDP.from_action_matrices(ring, rewards)
    mk.solve(model, mk.Horizon(20))  # compiled before memory is counted
    tracemalloc.start()
    solution = mk.solve(model, mk.Horizon(steps))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < states * steps * 8 / 10
    values = np.zeros(states)
    for step in reversed(range(steps)):
        q = rewards + np.column_stack([np.roll(values, -1), np.roll(values, -2)])
        values = q.max(axis=1)
        if step % 313 == 0:
            assert solution.at(step).values == pytest.approx(values, rel=1e-12)
            assert np.array_equal(solution.policy.at(step).to_array(), q.argmax(axis=1))
            assert solution.at(step).q == pytest.approx(q, rel=1e-12)


def test_a_billion_steps_follow_from_the_first_few():
    model = mk.MRP([[0.75, 0.25], [0.25, 0.75]], [1, 2])
    solution = mk.solve(model, mk.Horizon(10**9))
    assert solution.lower[0] <= 1.5e9 - 1 <= solution.upper[0]
    assert solution.at(10**9 - 2).values == pytest.approx([2.25, 3.75])


@pytest.mark.parametrize(("leak", "sign"), [(2.0**-8, 1), (2.0**-8, -1), (2.0**-18, 1)])
def test_a_long_horizon_is_worth_the_total_only_if_the_process_ends_in_time(leak, sign):
    """Staying earns 1 a step, and leaving 10, which is best done in the last step alone."""
    moves, steps = [[[1 - leak, leak], [0, 1]], [[0, 1], [0, 1]]], 10**6
    model = mk.MDP(moves, sign * np.array([[1, 10], [0, 0]]), terminal=[1], costs=sign < 0)
    solution = mk.solve(model, mk.Horizon(steps))
    assert (solution.rounds < 100) == (leak > 1e-3)
    for left in (steps, 12_000, 5000, 300, 2, 1):
        with decimal.localcontext(prec=60):
            stays = decimal.Decimal(1 - leak) ** (left - 1)
            truth = sign * ((1 - stays) / decimal.Decimal(leak) + 10 * stays)
        later = solution.at(steps - left)
        assert later.converged
        assert later.lower[0] <= truth <= later.upper[0]
        assert solution.policy.at(steps - left)[0] == (left == 1)
    staying = mk.evaluate(model, [0, 0], mk.Horizon(steps))
    assert staying.values[0] == pytest.approx(sign * (1 - (1 - leak) ** steps) / leak)


@pytest.mark.parametrize("objective", [mk.Discounted(0.9), mk.Horizon(30)])
def test_a_solution_survives_pickling(objective):
    solution = mk.solve(slippery_box((5, 5), 0.2, "terminal"), objective, progress=lambda _: None)
    copy = pickle.loads(pickle.dumps(solution))
    assert np.array_equal(copy.at(3).q, solution.at(3).q)


def start_value(discount):
    return mk.solve(slippery_box((150, 150), 0.5, None), mk.Discounted(discount), threads=2).start


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_can_still_use_threads():
    expected = start_value(0.5)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(start_value, [0.5]).get(timeout=60) == expected


@pytest.mark.parametrize(
    ("transitions", "rewards", "objective", "truth"),
    [
        ([[0, 1], [1, 0]], [1, -1], mk.Horizon(2000), [0, 0]),
        ([[0.875, 0.125], [0, 1]], [1, 0], mk.Horizon(10**6), [8, 0]),
        ([[0.5, 0.5], [0, 1]], [0, 0], mk.Horizon(100, final=[1, 0]), [2.0**-100, 0]),
        ([[0.5, 0.5], [0.5, 0.5]], [0, 0], mk.Horizon(1, final=[1, -1]), [0, 0]),
    ],
)
def test_rounding_over_a_horizon_does_not_swamp_small_values(
    transitions, rewards, objective, truth
):
    assert_inside(mk.solve(mk.MRP(transitions, rewards), objective), truth)


def test_a_value_that_underflows_is_not_called_zero():
    solution = mk.solve(mk.MRP([[0.3, 0.7], [0.3, 0.7]], [1e-310, 0]), mk.Discounted(1e-300))
    assert solution.upper[1] > 0


def test_two_traps_that_almost_tie_do_not_stall_the_sweeps():
    model = mk.MRP([[1, 0, 0], [0, 1, 0], [1, 0, 0]], [1, 1 + 2e-7, 0.5], discount=1 - 1e-7)
    assert_inside(mk.solve(model), optimal_values(exact_rows(model), model.discount))


def test_the_first_step_of_a_plan_does_not_pass_for_all_of_it():
    rover, horizon = mk.examples.mars_rover(), mk.Horizon(12)
    with pytest.raises(mk.ModelError, match="steps 0 to 0"):
        mk.evaluate(rover, mk.solve(rover, horizon).to_frame(), horizon)


def test_a_warm_start_saves_rounds_and_a_wild_one_changes_no_answer():
    model = slippery_box((40, 40), 0.9, "restart", discount=0.999)
    cold = mk.solve(model)
    assert mk.solve(model, warm_start=cold).rounds <= 2 < cold.rounds
    wild = mk.solve(model, warm_start=np.random.default_rng(0).normal(size=1600) * 1e9)
    assert (np.maximum(cold.lower, wild.lower) <= np.minimum(cold.upper, wild.upper)).all()
