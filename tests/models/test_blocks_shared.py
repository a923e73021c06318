"""Pairs that share a row must behave as if each had a copy of it."""

import numpy as np
import pytest
from exact import exact_rows

import markovkit as mk

STATES, ACTIONS, ROWS = 9, 3, 5
OBJECTIVES = [
    mk.Discounted(0.9),
    mk.Discounted(1 - 1e-9),
    mk.Horizon(7),
    mk.Total(),
    mk.CostToReach(0),
    mk.Reach(1),
    mk.Reach(1, avoid=2, within=4),
    mk.Average(),
]


def twins(seed):
    """One model by shared rows, by blocks, and with a row for each pair."""
    rng = np.random.default_rng(seed)
    rows = rng.integers(0, 3, (ROWS, STATES)) * 1.0
    rows[:, 0] += 32 - rows.sum(axis=1)
    rows /= 32
    rows[-1] = np.nan  # no pair uses it
    row_of = rng.integers(0, ROWS - 1, (STATES, ACTIONS))
    of_pair = rng.integers(1, 9, (STATES, ACTIONS)) * (seed % 2 == 0)
    of_row = rng.integers(1, 9, (ROWS, STATES)) * (seed % 2)
    options = {"terminal": [0] if seed < 2 else [], "start": 3}
    order = rng.permutation(STATES * ACTIONS)
    shared = mk.MDP.from_pairs(
        rows,
        of_row if seed % 2 else of_pair.ravel()[order],
        *np.divmod(order, ACTIONS),
        row_of_pair=row_of.ravel()[order],
        **options,
    )
    built = mk.MDP.from_blocks(
        STATES,
        ACTIONS,
        lambda post: (rows[post[:, 0]], np.arange(STATES), of_row[post[:, 0]]),
        decide=lambda state, action: (row_of[state, action], of_pair[state, action]),
        post_states=ROWS,
        **options,
    )
    return shared, built, mk.MDP(rows[row_of], of_pair[..., None] + of_row[row_of], **options)


def assert_overlap(one, other):
    assert (np.maximum(one.lower, other.lower) <= np.minimum(one.upper, other.upper)).all()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("objective", OBJECTIVES, ids=repr)
def test_sharing_changes_no_value(seed, objective):
    *sharing, plain = twins(seed)
    best, uniform = mk.solve(plain, objective), mk.evaluate(plain, "uniform", objective)
    for model in sharing:
        assert_overlap(found := mk.solve(model, objective), best)
        assert_overlap(mk.evaluate(model, found.policy, objective), best)
        assert_overlap(mk.evaluate(model, "uniform", objective), uniform)
        assert_overlap(mk.solve(model.follow(1), objective), mk.solve(plain.follow(1), objective))


@pytest.mark.parametrize("seed", range(4))
def test_a_row_stays_stored_once(seed, tmp_path):
    *sharing, plain = twins(seed)
    allowed = np.arange(STATES * ACTIONS).reshape(STATES, ACTIONS) % 4 > 0
    for model in sharing:
        mk.write(model, path := tmp_path / "model.npz")
        for change in (
            lambda m: m,
            lambda m: m.replace(terminal=[4], allowed=allowed),
            lambda m: m.replace(rewards=allowed * 2.0),
            lambda m: m.follow(2),
            lambda m: m.follow(2).replace(terminal=[5]),
        ):
            for changed in (change(model), change(mk.read(path))):
                assert exact_rows(changed) == exact_rows(change(plain))
                assert changed.pairs.n_rows <= ROWS
        cube = np.arange(STATES * ACTIONS * STATES).reshape(STATES, ACTIONS, STATES)
        assert exact_rows(model.replace(rewards=cube)) == exact_rows(plain.replace(rewards=cube))


@pytest.mark.parametrize("seed", range(4))
def test_sharing_changes_no_episode_and_no_chain(seed):
    *sharing, plain = twins(seed)
    expected = mk.simulate(plain, "uniform", episodes=20, steps=9, seed=1).to_frame()
    for model in sharing:
        assert (
            mk.simulate(model, "uniform", episodes=20, steps=9, seed=1).to_frame().equals(expected)
        )
        for analyse in (mk.chains.stationary, lambda chain: mk.chains.evolve(chain, 5)):
            ours, theirs = (np.asarray(analyse(one.follow(1))) for one in (model, plain))
            assert ours == pytest.approx(theirs)


@pytest.mark.parametrize("suffix", ["csv", "drn"])
def test_other_formats_spell_shared_rows_out(suffix, tmp_path):
    _, built, plain = twins(0)
    built = built.replace(start=None)
    mk.write(built, path := tmp_path / f"model.{suffix}")
    assert_overlap(*(mk.solve(one, mk.Discounted(0.9)) for one in (mk.read(path), plain)))


def test_a_fault_in_a_shared_row_names_a_pair_that_uses_it():
    with pytest.raises(mk.ModelError, match="state 1, action 0 sum to 0.5"):
        mk.MDP.from_pairs([[1, 0], [0, 0.5]], [1, 2, 3], [0, 0, 1], row_of_pair=[0, 0, 1])
    with pytest.raises(mk.ModelError, match=r"row_of_pair\[2\] is 2"):
        mk.MDP.from_pairs([[1, 0], [0, 1]], [1, 2, 3], [0, 0, 1], row_of_pair=[0, 0, 2])
    with pytest.raises(mk.ModelError, match="Actions are numbered up to"):
        mk.MDP.from_pairs([[1]], [1], [0], np.array([2**64 - 1], np.uint64))


def test_an_infinite_cost_in_a_row_rules_out_every_pair_that_uses_it():
    model = mk.MDP.from_blocks(
        3,
        3,
        lambda post: (1, post, np.where(post == 1, np.inf, 2.0)),
        decide=lambda state, action: (action, None),
        costs=True,
    )
    assert model.action_of_pair.tolist() == [0, 2] * 3
    rows = mk.MDP.from_pairs(
        np.eye(2), [[0, 0], [0, -np.inf]], [0, 0, 1, 1], row_of_pair=[0, 1, 1, 0]
    )
    assert rows.action_of_pair.tolist() == [0, 1]


def test_sharing_changes_no_belief():
    *sharing, plain = twins(1)
    sights = np.random.default_rng(0).dirichlet([1, 1], (ACTIONS, STATES))
    expected = mk.POMDP(plain, sights)
    for model in sharing:
        pomdp = mk.POMDP(model, sights)
        assert exact_rows(pomdp.mdp) == exact_rows(plain)
        assert np.array_equal(pomdp.first_sighting, expected.first_sighting)
        assert np.array_equal(pomdp.mdp.pairs.row_of_pair, plain.pairs.row_of_pair)
