"""Rows that are stored once and shifted mean what they would mean written out."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from grids import slippery_box
from stocks import lead_time, one_by_one, random_stock, sharing_from

import markovkit as mk
from markovkit.bounds.fans import Fans
from markovkit.numerics import memory


def built(seed, **more):
    space, orders, outcomes, options = random_stock(seed)
    with sharing_from(0):
        return mk.MDP.from_blocks(space, orders, outcomes, **options, **more)


def assert_same(model, plain):
    assert np.array_equal(model.terminal, plain.terminal)
    assert np.array_equal(model.action_of_pair, plain.action_of_pair)
    assert abs(model.to_arrays()[0] - plain.to_arrays()[0]).max() < 1e-15
    ours, theirs = (each.reward().expected(each.pairs).high for each in (model, plain))
    assert ours == pytest.approx(theirs, abs=1e-13)


def chances_of_rewards(model):
    table = model.to_frame().select("action", "reward", "probability").drop_nulls()
    return table.group_by("action", "reward").sum().sort("action", "reward").to_numpy()


@pytest.mark.parametrize("seed", range(40))
def test_a_model_is_the_one_that_its_function_describes(seed, tmp_path):
    model, plain = built(seed), one_by_one(*random_stock(seed))
    assert plain.pairs.shift_of_pair is None
    mk.write(model, tmp_path / "model.npz")
    for each in (model, mk.read(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model))):
        assert_same(each, plain)
        assert each.pairs.n_outcomes == model.pairs.n_outcomes
    assert chances_of_rewards(model) == pytest.approx(chances_of_rewards(plain), abs=1e-12)
    assert_same(built(seed, mean_rewards=True), plain)
    ends = np.array([3])
    assert_same(model.replace(terminal=ends), plain.replace(terminal=ends))


def test_most_of_those_models_are_shifted():
    assert sum(built(seed).pairs.shift_of_pair is not None for seed in range(40)) >= 20


OBJECTIVES = [
    mk.Discounted(0.9),
    mk.Discounted(1 - 1e-9),
    mk.Horizon(7),
    mk.Average(),
    mk.Reach(np.array([2]), avoid=np.array([4])),
    mk.Reach(np.array([2]), within=4),
]


@pytest.mark.parametrize("seed", range(12))
def test_every_question_gets_the_answer_of_the_plain_model(seed):
    model, plain = built(seed), one_by_one(*random_stock(seed))
    chosen = mk.solve(plain, mk.Discounted(0.5)).policy.to_array()
    for objective in OBJECTIVES:
        for call, policy in [(mk.solve, []), (mk.evaluate, [chosen]), (mk.evaluate, ["uniform"])]:
            with sharing_from(0):
                ours, theirs = (call(each, *policy, objective) for each in (model, plain))
            assert ours.values == pytest.approx(theirs.values, rel=1e-5, abs=1e-8)
            assert ours.pair_values == pytest.approx(theirs.pair_values, rel=1e-4, abs=1e-5)
    assert_same(model.follow(chosen), plain.follow(chosen))
    ours, theirs = (mk.return_variance(each, chosen, discount=0.9) for each in (model, plain))
    assert ours.values == pytest.approx(theirs.values)


def test_summing_over_the_actions_at_once_changes_no_digit():
    capped = lead_time(allowed=lambda state, order: sum(state) + order < 64)
    for model in (lead_time(), lead_time(mean_rewards=True), capped):
        assert Fans.of(model.pairs, model.pairs.blocks()) is not None
        ours, theirs = (mk.solve(each, mk.Horizon(12)) for each in (model, model._unshared()))
        assert np.array_equal(ours.values, theirs.values)
        assert np.array_equal(ours.policy.to_array(), theirs.policy.to_array())


@pytest.mark.parametrize("seed", range(6))
def test_episodes_are_those_of_the_model_written_out(seed):
    model = built(seed)
    chosen = mk.solve(model, mk.Discounted(0.5)).policy.to_array()
    for each, policy in [(model, "uniform"), (model.follow(chosen), None)]:
        ours, theirs = (mk.simulate(x, policy, 5, 40, seed=1) for x in (each, each._unshared()))
        assert ours.to_frame().equals(theirs.to_frame())
    ours, theirs = (
        mk.learn(x.replace(discount=0.9), mk.QLearning(), steps=2000, seed=1)
        for x in (model, model._unshared())
    )
    assert np.array_equal(ours.q, theirs.q)
    ours, theirs = (mk.TreeSearch(x, depth=3, seed=1) for x in (model, model._unshared()))
    assert ours.search(model.states[0]).q == theirs.search(model.states[0]).q


def test_an_order_that_only_names_a_slot_costs_no_rows():
    pairs = lead_time().pairs
    assert pairs.n_transitions() > 500_000
    assert pairs.n_rows <= 40 * 12


def test_matrices_and_tables_find_the_structure_too():
    grid = slippery_box((120, 120), slip=0.2, ending="terminal", shuffle=False)
    assert grid.pairs.n_rows < 100
    assert mk.MDP.from_table(grid.to_frame()).pairs.n_rows < grid.pairs.n_pairs / 3
    moves, rewards, owners, actions = grid.to_arrays()
    assert_same(mk.MDP.from_pairs(moves, rewards, owners, actions), grid._unshared())
    wild = sp.csr_array((moves.data, moves.indices.copy(), moves.indptr), moves.shape)
    wild.indices[slice(*moves.indptr[30_000:30_002])] += 10**4
    with pytest.raises(mk.ModelError):
        mk.MDP.from_pairs(wild, rewards, owners, actions)


@pytest.mark.parametrize("is_shifted", [False, True])
def test_rows_that_are_searched_in_parts_are_stored_once(is_shifted, monkeypatch):
    monkeypatch.setattr("markovkit.numerics.row_store._PART", 1000)
    rng, owners = np.random.default_rng(0), np.arange(3000).repeat(10)
    kinds = np.minimum(rng.integers(40, size=len(owners)), 5 + owners // 50)  # some come late
    targets = rng.random((40, 50)).argsort()[kinds, :4] + is_shifted * owners[:, None] % 2900
    chances = rng.dirichlet(np.ones(4), 40)[kinds]
    rows = chances.ravel(), targets.ravel(), 4 * np.arange(len(owners) + 1)
    moves = sp.csr_array(rows, (len(owners), 3000))
    pairs = mk.MDP.from_pairs(moves, np.zeros(len(owners)), owners).pairs
    assert (pairs.n_rows, pairs.shift_of_pair is not None) == (40, is_shifted)
    assert (pairs.matrix() != moves).nnz == 0


def test_outcomes_with_one_target_and_reward_merge():
    listed = [(0.25, 1, 2.0), (0.125, 0, 2.0), (0.5, 1, 2.0), (0.125, 1, 3.0)]
    expected = [(0, 0, 1, 0.75, 2), (0, 0, 0, 0.125, 2), (0, 0, 1, 0.125, 3)]
    for model in (
        mk.MDP.from_blocks(2, 1, lambda s, a: iter(listed), terminal=[1]),
        mk.MDP.from_function(0, [0], lambda s, a: listed, terminal=[1]),
    ):
        assert model.to_frame().drop_nulls().rows() == expected
    means = mk.MDP.from_blocks(2, 1, lambda s, a: iter(listed), terminal=[1], mean_rewards=True)
    assert means.to_frame().drop_nulls().rows() == [
        (0, 0, 1, 0.875, 2.125),
        (0, 0, 0, 0.125, 2.125),
    ]


def test_mean_rewards_refuse_what_turns_on_their_spread(tmp_path):
    mk.write(lead_time(mean_rewards=True), tmp_path / "means.npz")
    means = mk.read(tmp_path / "means.npz", terminal=[(0, 0, 3)], start=(0, 0, 0))
    with pytest.raises(mk.ModelError, match="without mean_rewards=True"):
        mk.return_variance(means, 3, discount=0.5)
    truth = mk.evaluate(means, 3, mk.Total()).start.value
    estimate = mk.monte_carlo(means, 3, seed=0)
    assert estimate.lower <= truth <= estimate.upper


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (
            lambda s, a: (0.25, a + (s == 700) * (a == 49), 0),
            r"\(700, 0\), action 49 leads to \(700, 50",
        ),
        (
            lambda s, a: (0.25 + (s == 9) * np.array([-1, 1, 0, 0]), a, 0),
            r"\(9, 0\), action 1 .*\(9, 1\)",
        ),
        (
            lambda s, a: (0.25, a, np.where(s == 9, [0, np.nan, 0, 0], a)),
            r"next state \(10, 1\) is nan",
        ),
    ],
)
def test_a_fault_in_a_shared_row_names_the_pair_and_its_own_target(fault, message):
    def outcomes(state, action):
        chance, slot, reward = fault(state[0], action)
        return chance, ((state[0] + np.arange(4)) % 1000, slot), reward

    with pytest.raises(mk.ModelError, match=message):
        mk.MDP.from_blocks(
            mk.Space(x=1000, slot=50),
            50,
            outcomes,
            allowed=lambda s, a: (a > 0) & (s[1] >= 0),
            terminal=lambda s: s[1] > 0,
        )


def test_a_shift_past_the_states_is_refused_in_a_file(tmp_path):
    model = lead_time()
    shifts = model.pairs.shift_of_pair.copy()
    shifts[-1] += 1000
    broken = model._from_fields(
        model._fields() | {"pairs": model.pairs._replace(shift_of_pair=shifts)}
    )
    mk.write(broken, tmp_path / "model.npz")
    with pytest.raises(mk.ModelError, match="a shift leads to an unknown state"):
        mk.read(tmp_path / "model.npz")


def test_a_refusal_for_size_names_mean_rewards():
    def outcomes(state, action):
        return 0.001, 0, np.sqrt(state + action * np.arange(1000))

    with pytest.raises(mk.ModelError, match="Give mean_rewards=True"):
        mk.MDP.from_blocks(10**7, 20, outcomes)


@pytest.mark.slow
def test_what_needs_every_transition_is_refused_with_the_size(monkeypatch, tmp_path):
    model = lead_time(lead=4, mean_rewards=True)
    monkeypatch.setattr(memory, "installed_memory", lambda: 10**8)
    for too_large in (
        model.to_frame,
        model.to_arrays,
        lambda: mk.write(model, tmp_path / "model.drn"),
        lambda: mk.solve(model, mk.Total()),
        lambda: mk.evaluate(model, "uniform", mk.Discounted(0.9)),
    ):
        with pytest.raises(mk.ModelError, match=r"each of the model's [\d,]+ transitions.* \d+ MB"):
            too_large()
    for objective in (mk.Discounted(0.99), mk.Horizon(3), mk.Average()):
        best = mk.solve(model, objective)
        assert mk.evaluate(model, best.policy, objective).values == pytest.approx(best.values, 1e-5)
        assert not best.notes
