"""Undiscounted models with known answers, among them those that other tools get wrong."""

import math
from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sp
from exact import assert_inside, solve_linear
from grids import slippery_box
from scipy.optimize import linprog
from scipy.sparse.linalg import spsolve

import markovkit as mk
from markovkit.bounds import rational
from markovkit.bounds.quotient import lump
from markovkit.bounds.residuals import Perturbation, is_lower_bound


def model_of(table, **options):
    """From {state: {action: (reward, {next state: probability})}}; other states are terminal."""
    return mk.MDP.from_function(
        list(table),
        lambda state: list(table[state]),
        lambda s, a: [(p, target, table[s][a][0]) for target, p in table[s][a][1].items()],
        terminal=lambda state: state not in table,
        **options,
    )


def stay_or_leave(staying, leaving):
    return model_of({"here": {"stay": (staying, {"here": 1}), "leave": (leaving, {"end": 1})}})


@pytest.mark.parametrize("method", [None, "value_iteration", "policy_iteration", "direct"])
def test_a_slow_exit_is_waited_for(method):
    model = mk.MRP([[1 - 1e-6, 1e-6], [0, 1]], [1e-6, 0], discount=1)
    assert mk.solve(model, method=method).values == pytest.approx([1, 0], rel=1e-12, abs=0)


def test_a_policy_that_never_ends_is_worth_minus_infinity():
    model = stay_or_leave(-1, -1)
    solution, staying = mk.solve(model, mk.Total()), mk.evaluate(model, "stay", mk.Total())
    assert (solution.policy["here"], solution["here"].value) == ("leave", pytest.approx(-1))
    assert staying["here"] == (-math.inf,) * 3
    assert "state 'here' is -inf" in staying.notes[0]


def test_a_free_loop_is_never_preferred_to_the_exit():
    solution = mk.solve(stay_or_leave(0, 1), mk.Total())
    assert (solution.policy["here"], solution["here"].value) == ("leave", pytest.approx(1))


def test_rewards_may_be_negative():
    model = mk.MRP([[0, 0.5, 0.5], [0.5, 0, 0.5], [0, 0, 1]], [-1, -1, 0])
    assert_inside(mk.solve(model, mk.Total()), [-2, -2, 0])


@pytest.mark.parametrize("objective", [mk.Total(), mk.CostToReach("goal")])
def test_a_free_move_into_a_costly_trap_is_not_taken(objective):
    table = {
        "start": {"free": (0, {"trap": 1}), "pay": (1, {"goal": 1})},
        "trap": {"stay": (1, {"trap": 1})},
    }
    solution = mk.solve(model_of(table, costs=True), objective)
    assert (solution.policy["start"], solution["start"].value) == ("pay", pytest.approx(1))
    assert solution["trap"].lower == math.inf
    assert solution.q_of("start") == {"free": math.inf, "pay": pytest.approx(1)}


def test_a_deadline_needs_a_policy_that_changes():
    table = {"s": {"A": (0, {"goal": 0.5, "fail": 0.5}), "B": (0, {"goal": 0.4, "s": 0.6})}}
    solution = mk.solve(model_of(table), mk.Reach("goal", within=2))
    assert solution["s"].value == pytest.approx(0.7)
    assert [solution.at(step).policy["s"] for step in (0, 1)] == ["B", "A"]


def test_periodic_and_multichain_averages():
    periodic = mk.solve(mk.MRP([[0, 1], [1, 0]], [0, 2]), mk.Average())
    assert_inside(periodic, [1, 1])
    assert periodic.bias == pytest.approx([-0.5, 0.5])
    assert mk.solve(mk.MRP(np.eye(2), [1, 3]), mk.Average()).values.tolist() == [1, 3]


@pytest.mark.parametrize("rate", [1e-8, 1e-13, 1e-17, 1e-100])
def test_an_average_survives_rates_that_vanish_beside_one(rate):
    model = mk.MRP([[1 - rate, rate], [3 * rate, 1 - 3 * rate]], [1, 0])
    assert mk.solve(model, mk.Average()).values == pytest.approx([0.75, 0.75], rel=1e-6)


@pytest.mark.parametrize("rewards", [[1, -1, 0], [0.1, 0.2, -0.3]])
def test_a_cycle_that_balances_has_no_total(rewards):
    model = mk.MRP(np.roll(np.eye(3), 1, axis=1), rewards, states=["a", "b", "c"])
    with pytest.raises(mk.ModelError, match="states 'a', 'b', 'c' can be toured"):
        mk.solve(model, mk.Total())


def test_a_gamble_between_infinities_has_no_total():
    model = mk.MRP([[0, 0.5, 0.5], [0, 1, 0], [0, 0, 1]], [0, 1, -1])
    with pytest.raises(mk.ModelError, match="undefined from state 0"):
        mk.solve(model, mk.Total())


def test_a_cycle_that_lowers_the_cost_without_end_is_named():
    with pytest.raises(mk.ModelError, match="cycle through state 'here'"):
        mk.solve(stay_or_leave(-1, 1), mk.CostToReach("end"))


def test_without_rewards_each_step_costs_one():
    chain = mk.Chain([[0.75, 0.25], [0, 1]])
    assert_inside(mk.solve(chain, mk.CostToReach(1)), [4, 0])


def walk(size, up, lazy_choice=False):
    """A gambler's ruin, in which one may also choose to wait."""
    moves = sp.diags_array([1 - up, up], offsets=[-1, 1], shape=(size + 1, size + 1))
    matrices = [moves, sp.eye_array(size + 1)] if lazy_choice else [moves]
    return mk.MDP.from_action_matrices(matrices, terminal=[0, size])


@pytest.mark.parametrize("lazy_choice", [False, True])
@pytest.mark.parametrize("size", [300, 3000])
def test_tiny_probabilities_keep_their_digits(size, lazy_choice):
    solution = mk.solve(walk(size, 0.46875, lazy_choice), mk.Reach(size))
    odds = Fraction(17, 15)
    for state in (1, size // 2, size - 1):
        truth = (odds**state - 1) / (odds**size - 1)
        assert float(solution.lower[state]) <= truth <= float(solution.upper[state])
        assert solution.values[state] == pytest.approx(float(truth), rel=1e-6, abs=0)


def test_a_long_fair_walk_takes_the_product_of_its_distances():
    solution = mk.solve(walk(100_000, 0.5), mk.CostToReach([0, 100_000]))
    states = np.arange(100_001)
    assert (solution.lower <= states * (100_000 - states)).all()
    assert (states * (100_000 - states) <= solution.upper).all()


@pytest.mark.parametrize("slip", [0, 0.2, 0.98])
@pytest.mark.parametrize("shape", [(2000,), (60, 60), (12, 12, 12)])
def test_the_way_through_a_large_box_earns_its_bounds_and_cannot_be_improved(shape, slip):
    model = slippery_box(shape, slip, "terminal")
    solution, matrix, rewards = (
        mk.solve(model, mk.Total()),
        model.pairs.matrix(),
        model.reward().of_pair,
    )
    chosen = solution.policy.pair_weights.pairs
    earned = spsolve((sp.eye_array(len(chosen)) - matrix[chosen]).tocsc(), rewards[chosen])
    assert solution.values == pytest.approx(earned, rel=1e-6)
    best = np.maximum.reduceat(rewards + matrix @ solution.upper, model.pairs.first_pair[:-1])
    assert (best <= solution.upper * (1 - 1e-14)).all()


@pytest.mark.parametrize("ending", ["restart", None])
@pytest.mark.parametrize("slip", [0, 0.2, 0.98])
def test_the_best_average_in_a_box_is_that_of_the_linear_programme(slip, ending):
    model = slippery_box((20, 20), slip, ending)
    own_state = sp.eye_array(400, format="csr")[model.pairs.state_of_pair()]
    balance = sp.vstack([(own_state - model.pairs.matrix()).T, np.ones((1, 1600))])
    result = linprog(-model.reward().of_pair, A_eq=balance, b_eq=np.eye(401)[-1])
    assert mk.solve(model, mk.Average()).values == pytest.approx(-result.fun, rel=1e-5)


def test_the_cliff_is_thirteen_steps_long():
    assert mk.solve(mk.read("gym:CliffWalking-v1"), mk.Total()).start.value == pytest.approx(-13)


def test_frozen_lake_is_harder_within_its_time_limit():
    lake = mk.read("gym:FrozenLake-v1")
    assert mk.solve(lake, mk.Reach(15)).start.value == pytest.approx(14 / 17)
    assert mk.solve(lake, mk.Reach(15, within=100)).start.value == pytest.approx(0.7442, abs=5e-5)


def test_a_cycle_of_negligible_costs_does_not_hide_the_value():
    table = {
        "a": {"on": (-1e-20, {"b": 1}), "out": (-2, {"end": 1})},
        "b": {"round": (-2e-20, {"c": 1}), "back": (-2e-20, {"a": 6 / 7, "b": 1 / 7})},
        "c": {"on": (-2, {"b": 1})},
    }
    solution = mk.solve(model_of(table), mk.Total())
    assert [solution[state].value for state in "abc"] == pytest.approx([-2, -2, -4])


def test_overflow_is_not_taken_for_an_infinite_value():
    model = mk.MRP([[1, 1e-310], [0, 1]], [1e-20, 0])
    assert mk.solve(model, mk.Total()).values[0] == pytest.approx(1e290)
    with pytest.raises(mk.NotConverged) as caught:
        mk.solve(mk.MRP([[1, 1e-200], [0, 1]], [1e120, 0]), mk.Total())
    assert caught.value.solution.lower[0] < math.inf


def test_a_state_may_choose_among_very_many_loops():
    loops = np.arange(1, 50_001)
    rows = sp.eye_array(len(loops) + 1, format="csr")[np.tile(loops, 2)]
    model = mk.MDP.from_pairs(rows, np.append(0 * loops, loops), np.append(0 * loops, loops))
    assert mk.solve(model, mk.Average()).values[0] == pytest.approx(len(loops))


@pytest.mark.parametrize("rate", [1e-6, 1e-12, 1e-15])
def test_the_bias_survives_rare_moves(rate):
    model = mk.MRP([[1 - rate, rate], [3 * rate, 1 - 3 * rate]], [1, 0])
    assert mk.solve(model, mk.Average()).bias * 16 * rate == pytest.approx([1, -3])


def test_the_bias_does_not_depend_on_the_level_of_the_rewards():
    model = mk.MRP([[0, 1], [1, 0]], [1e11, 1e11 + 2])
    assert mk.solve(model, mk.Average()).bias == pytest.approx([-0.5, 0.5])


def test_a_bias_that_rounding_hides_comes_from_fractions_or_is_refused(monkeypatch):
    model = mk.MRP([[1, 1e-40], [1e-40, 1]], [1, 0])
    assert mk.solve(model, mk.Average()).bias == pytest.approx([2.5e39, -2.5e39])
    monkeypatch.setattr(rational, "_MOST_STATES", 1)
    with pytest.raises(mk.NotConverged, match="bias"):
        _ = mk.solve(model, mk.Average()).bias


def purchase(*prices, **options):
    """Buy once, at one of these prices, a machine that then earns 5 a step. Or never buy."""
    moves, rewards = np.zeros((2, len(prices) + 1, 2)), np.full((2, len(prices) + 1), 5.0)
    moves[:, :, 1], moves[0, -1], rewards[0] = 1, [1, 0], [*(-price for price in prices), 0]
    return mk.MDP(moves, rewards, **options)


@pytest.mark.parametrize("prices", [(1000, 1), (1, 1000)])
def test_under_average_the_cheaper_way_to_the_same_gain_is_taken(prices):
    solution = mk.solve(purchase(*prices), mk.Average())
    assert prices[solution.policy[0]] == 1
    assert solution.bias == pytest.approx([-6, 0])
    assert solution.q[0] == pytest.approx([-prices[0] - 5, -prices[1] - 5, -11])


@pytest.mark.parametrize("sign", [1, -1])
def test_an_action_that_loses_gain_is_infinitely_bad(sign):
    moves = [[[0, 1, 0], [0, 0, 1]], [[0, 1, 0]] * 2, [[0, 0, 1]] * 2]
    model = mk.MDP(moves, sign * np.array([[0, 1e6], [2, 2], [1, 1]]))
    solution = mk.solve(model, mk.Average(), minimize=sign < 0)
    assert solution.q[0] == pytest.approx([-2 * sign, -np.inf * sign])


@pytest.mark.parametrize(("power", "price", "limit"), [(1, 10, 4), (3, 72, 3)])
@pytest.mark.parametrize("room", [50, 1000, 50_000])
def test_of_two_limits_with_the_same_gain_a_queue_takes_the_higher(power, price, limit, room):
    """Haviv and Puterman 1998. The huge costs of lengths that are never met must not blur it."""

    def outcomes(length, admit):
        yield 0.5, np.minimum(length + admit, room), price * admit - length**power / 2
        yield 0.5, np.maximum(length - 1, 0), -(length**power) / 2

    model = mk.MDP.from_blocks(room + 1, 2, outcomes, allowed=lambda s, a: s + a <= room)
    solution = mk.solve(model, mk.Average())
    assert (solution.policy.to_array().argmin(), solution.notes) == (limit, ())


def test_a_bias_that_turns_on_crossings_once_in_ages_is_refused():
    """Two wells of equal gain, and too many states for fractions."""
    place = np.arange(1201)
    up = np.where((place // 300) % 2 == 0, 0.8, 0.2)
    moves = sp.diags_array([1 - up[1:], up[:-1]], offsets=[-1, 1])
    solution = mk.solve(mk.MRP(moves, (place % 600 == 300) * 1.0, normalize=True), mk.Average())
    with pytest.raises(mk.NotConverged, match="bias"):
        _ = solution.bias


@pytest.mark.parametrize("copies", [1, 3000])
def test_under_average_it_pays_to_move_between_two_free_states(copies):
    """Staying is free in both. Going out earns 3, and coming back costs 3 or more."""
    for back in (3, 4):
        one = np.array([[1, 0], [0, 1], [0, 1], [1, 0]])
        moves, states = sp.kron(sp.eye_array(copies), one, "csr"), np.arange(2 * copies).repeat(2)
        rewards, actions = np.tile([0, 3, 0, -back], copies), np.tile([0, 1], 2 * copies)
        solution = mk.solve(mk.MDP.from_pairs(moves, rewards, states, actions), mk.Average())
        assert solution.policy.to_array().tolist() == [1, 0] * copies
        assert solution.bias == pytest.approx([3, 0] * copies)


def lake(shape, holes):
    """A move goes any way but back. Entering the far corner pays 1."""
    count, ways = math.prod(shape), np.vstack([np.eye(len(shape)), -np.eye(len(shape))]).astype(int)
    places = np.indices(shape).reshape(len(shape), -1)
    after = [np.ravel_multi_index(places + way[:, None], shape, "clip") for way in ways]
    steps = [sp.eye_array(count, format="csr")[targets] for targets in after]
    ends = np.random.default_rng(0).random(count) < holes
    ends[:2], ends[-1] = False, True
    slips = [(sum(steps) - back) / (len(steps) - 1) for back in steps]
    rewards = np.stack([slip @ (np.arange(count) == count - 1) for slip in slips], axis=1)
    return mk.MDP.from_action_matrices(slips, rewards, terminal=ends), slips


@pytest.mark.parametrize(
    ("shape", "holes", "methods"),
    [
        ((45, 45), 0.08, {"plateau quotient"}),
        ((60, 60), 0.1, {"plateau quotient"}),
        ((150, 150), 0.09, {"plateau quotient", "planar LU"}),
        ((22, 22, 22), 0.02, {"plateau quotient", "sweeps with a falling toll"}),
    ],
)
def test_a_lake_on_which_one_can_linger_for_ages_is_crossed(shape, holes, methods):
    model, slips = lake(shape, holes)
    goal, is_open = mk.Reach(len(model.states) - 1), ~model.terminal
    solution, total = mk.solve(model, goal), mk.solve(model, mk.Total())
    for each in (solution, total):
        assert methods <= {entry.method for entry in each.trace if not entry.gave_way}
    earned = mk.evaluate(model, solution.policy, goal, method="direct" if len(shape) < 3 else None)
    assert (solution.lower <= earned.upper).all()
    assert earned.values == pytest.approx(solution.upper, rel=3e-6)
    assert total.values[is_open] == pytest.approx(solution.values[is_open], rel=2e-6, abs=2e-9)
    for slip in slips:
        assert (slip @ solution.upper <= solution.upper + 1e-15)[is_open].all()


@pytest.mark.parametrize(
    ("values", "holds"),
    [
        ([0.4999, 0, 1], True),
        ([0.5001, 0, 1], False),
        ([0.6, 0.3, 1], False),
        ([np.nan, 0, 1], False),
    ],
)
def test_a_free_loop_does_not_pass_a_value_above_the_exit_as_a_lower_bound(values, holds):
    moves = np.array([[[1, 0, 0], [0, 0.5, 0.5]], [[0, 1, 0]] * 2, [[0, 0, 1]] * 2])
    pairs, choices = mk.MDP(moves, np.zeros(3), terminal=[1, 2]).pairs, np.int32([0, 2, 3])
    lowered, rewards = Perturbation(-1.0, 1e-14, 1e-3, 0.0, 0.0, 1e-300), np.array([0, 0, 0, 1.0])
    assert is_lower_bound(pairs, rewards, np.array(values), lowered, choices, 1) == holds
    assert not holds or choices[0] == 1


def test_elimination_along_supernodes_encloses_the_exact_values_of_a_stiff_chain():
    rng, count = np.random.default_rng(0), 30
    weights = rng.integers(1, 30, (count, count + 1)) * (rng.random((count, count + 1)) < 0.4)
    weights[:, -1] = 0
    weights[np.arange(count), np.arange(1, count + 1) % count] += 1
    weights[np.arange(count), np.arange(count)] += 1024 - weights.sum(axis=1)
    moves = np.vstack([weights / 1024, np.arange(count + 1) == count])
    moves[0, -1] = 2.0**-100
    solution = mk.solve(mk.MRP(moves, 1 - moves[-1], terminal=[count]), mk.Total())
    assert "GTH with its error bound" in [entry.method for entry in solution.trace]
    rows = [[Fraction(p) for p in row] for row in moves[:count]]
    matrix = [[(i == j) - row[j] / sum(row) for j in range(count)] for i, row in enumerate(rows)]
    assert_inside(solution, [*solve_linear(matrix, [Fraction(1)] * count), 0])


def test_a_pair_that_pays_inside_a_plateau_is_kept_and_a_free_one_is_not():
    moves = np.array([[[0, 1, 0], [0, 1, 0]], [[1, 0, 0], [0.5, 0, 0.5]], [[0, 0, 1]] * 2])
    pairs = mk.MDP(moves, np.zeros(3), terminal=[2]).pairs
    lumped = lump(pairs, np.array([0, 0, -1]), np.array([True, False, True, True, True]))
    assert lumped.chosen.tolist() == [1, 3, 4]
    assert lumped.pairs.matrix().toarray().tolist() == [[1, 0], [0.5, 0.5], [0, 0]]


def test_rewards_that_cancel_need_no_elimination_in_a_large_chain():
    rng, count = np.random.default_rng(0), 6000
    rows = np.full(4 * count, 0.25), rng.integers(0, count, 4 * count), np.arange(count + 1) * 4
    moves, ends = sp.csr_array(rows, shape=(count, count)), np.arange(count) % 1500 == 0
    values = rng.integers(-500, 500, count) * ~ends
    solution = mk.solve(mk.MRP(moves, (values - moves @ values) * ~ends, terminal=ends), mk.Total())
    assert ((solution.lower <= values) & (values <= solution.upper)).all()
    assert "GTH with its error bound" not in [entry.method for entry in solution.trace]


def test_a_discount_next_to_one_proposes_costs_that_need_no_more_solving():
    model = slippery_box((19, 19, 19), slip=0.8, ending="terminal")
    solution = mk.solve(model, mk.Total())
    assert solution.q[~model.terminal].max(axis=1) == pytest.approx(
        solution.values[~model.terminal]
    )
    calls = {entry.method: entry.calls for entry in solution.trace}
    assert calls["perturbed policy iteration"] == 1 < calls["Bellman backup"]


def test_a_balanced_cycle_with_a_way_to_endless_gain_is_worth_it_beside_a_trap():
    table = {
        "a": {"go": (1, {"b": 1}), "out": (0, {"rich": 1})},
        "b": {"go": (-1, {"a": 1})},
        "rich": {"stay": (1, {"rich": 1})},
        "trap": {"stay": (-1, {"trap": 1})},
    }
    assert mk.solve(model_of(table), mk.Total()).values.tolist() == [math.inf] * 3 + [-math.inf]


def test_a_state_that_cannot_reach_the_goal_has_no_chance_within_any_deadline():
    chain = mk.Chain([[0.5, 0.25, 0.25], [0, 1, 0], [0, 0, 1]])
    assert mk.solve(chain, mk.Reach(1, within=50))[2] == (0, 0, 0)
