"""Chains and reward processes from functions, and from small arrays."""

import numpy as np
import pytest

import markovkit as mk


def test_a_fair_game_from_a_function_lasts_as_the_textbook_says():
    def bets(purse):
        return [(0.5, purse - 1), (0.5, purse + 1)]

    chain = mk.Chain.from_function(3, bets, terminal=[0, 10])
    assert mk.solve(chain, mk.Reach(10)).start.value == pytest.approx(0.3)
    game = mk.MRP.from_function(3, lambda purse: [(*x, 1) for x in bets(purse)], terminal=[0, 10])
    assert mk.solve(game, mk.Total()).start.value == pytest.approx(21)
    with pytest.raises(mk.ModelError, match=r"outcomes\(3\) gave .* use mk.MRP"):
        mk.Chain.from_function(3, lambda purse: [(1, purse, 5)])


def test_with_rates_the_third_item_is_paid_at_the_jump():
    machine = mk.MRP.from_function(
        "up", lambda s: [(2, "down", 0)] if s == "up" else [(8, "up", 5)], rates=True
    )
    assert mk.solve(machine, mk.Average()).start.value == pytest.approx(5 / (1 / 2 + 1 / 8))


@pytest.mark.parametrize("seed", range(10))
def test_small_arrays_give_the_model_that_the_full_checks_give(seed):
    rng = np.random.default_rng(seed)
    p = rng.multinomial(7, np.ones(3) / 3, 3) / 7
    rewards = {"x": rng.random(3), "y": rng.random((3, 3))}
    options = {"states": [*"abc"], "start": ["b", {"a": 1, "c": 3}][seed % 2], "discount": 0.5}
    quick, full = mk.MRP(p, rewards, **options), mk.MRP(p, rewards, **options, normalize=False)
    p[:], rewards["x"][:], rewards["y"][:] = 0, 0, 0
    assert quick.to_frame().equals(full.to_frame())
    assert np.array_equal(quick.start, full.start)
    assert repr(quick) == repr(full)


@pytest.mark.parametrize("seed", range(12))
def test_an_mdp_has_the_pairs_that_are_left_and_copies_of_their_numbers(seed):
    rng = np.random.default_rng(seed)
    moves, rewards = rng.multinomial(8, np.ones(5) / 5, (5, 3)) / 8, rng.random((5, 3))
    allowed, ends = rng.random((5, 3)) < (0.7, 2)[seed % 2], rng.random(5) < 0.1 * (seed % 3)
    rewards[:, 1:][rng.random((5, 2)) < 0.1 * (seed % 4)], allowed[:, 0] = -np.inf, True
    is_live = allowed & ~ends[:, None]
    is_kept = is_live & np.isfinite(rewards)
    expected = moves[is_kept], rewards[is_kept], *is_kept.nonzero()
    order, (states, actions) = rng.permutation(15), np.divmod(np.arange(15), 3)
    flat = [each[order] for each in (moves.reshape(15, 5), rewards.ravel(), states, actions)]
    models = [
        mk.MDP(moves, rewards, allowed=allowed, terminal=ends),
        mk.MDP.from_pairs(*flat, allowed=allowed, terminal=ends),
    ]
    for given in (moves, rewards, *flat):
        given[:] = 0
    for model in models:
        matrix, *others = model.to_arrays()
        acts = others[-1] >= 0
        for found, truth in zip((matrix.toarray(), *others), expected, strict=True):
            assert np.array_equal(found[acts], truth)
        assert np.array_equal(model.terminal, ends)
        assert sorted(model.forbidden.tolist()) == np.argwhere(is_live & ~is_kept).tolist()
