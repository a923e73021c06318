import pickle
from fractions import Fraction
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import coo_array, csr_array

import markovkit as mk

TIGER = mk.examples.tiger()


def random_arrays(seed, states=4, actions=2, observations=3):
    rng = np.random.default_rng(seed)

    def rows(*shape):
        weights = rng.integers(0, 3, shape).astype(float)
        weights[..., 0] += weights.sum(axis=-1) == 0
        return weights / weights.sum(axis=-1, keepdims=True)

    return rows(states, actions, states), rows(actions, states, observations)


@pytest.mark.parametrize("seed", range(5))
def test_filtering_agrees_with_a_sum_over_all_paths(seed):
    moves, sights = random_arrays(seed)
    pomdp, actions = mk.POMDP(mk.MDP(moves), sights), (1, 0, 1)
    for seen in product(range(3), repeat=3):
        weights = np.zeros(4)
        for path in product(range(4), repeat=4):
            steps = zip(path, actions, path[1:], seen, strict=False)
            weights[path[-1]] += np.prod([moves[s, a, t] * sights[a, t, o] for s, a, t, o in steps])
        history = list(zip(actions, seen, strict=True))
        if weights.any():
            assert np.asarray(pomdp.filter(history)[-1]) == pytest.approx(weights / weights.sum())
        else:
            with pytest.raises(mk.ModelError, match=r"Step \d of the history.*impossible"):
                pomdp.filter(history)


def test_beliefs_go_by_name():
    belief = TIGER.filter([("listen", "hear-left")] * 2)[-1]
    assert belief["tiger-left"] == pytest.approx(float(Fraction(17**2, 17**2 + 3**2)))
    assert TIGER.belief("tiger-right").predict("listen") == pytest.approx(
        {"hear-left": 0.15, "hear-right": 0.85}
    )
    with pytest.raises(mk.ModelError, match="Did you mean 'hear-left'"):
        belief.update("listen", "hear_left")


def test_long_evidence_can_be_undone_by_as_much_to_the_contrary():
    history = [("listen", "hear-left")] * 600 + [("listen", "hear-right")] * 600
    assert TIGER.filter(history)[-1]["tiger-left"] == pytest.approx(0.5)


def test_taking_a_step_shows_that_the_process_had_not_ended():
    mdp = mk.MDP([[[0.5, 0.5]], [[0, 1]]], terminal=1)
    pomdp = mk.POMDP(mdp, np.ones((2, 1)))
    assert [b[1] for b in pomdp.filter([(0, 0)] * 2)] == [0, 0.5, 0.5]
    with pytest.raises(mk.ModelError, match="ended"):
        pomdp.belief(1).update(0, 0)


@pytest.mark.parametrize(
    "form",
    [
        np.ndarray.tolist,
        coo_array,
        lambda sights: list(map(csr_array, sights)),
        lambda sights: {1: sights[1], 0: sights[0]},
        lambda sights: [pd.DataFrame(m, columns=list("xyz"))[c] for m, c in zip(sights, ORDERS)],  # noqa: B905
    ],
)
def test_every_form_of_the_observations_gives_the_same_rows(form):
    moves, sights = random_arrays(0)
    first, seen, chances = mk.POMDP(mk.MDP(moves), form(sights)).emissions
    assert csr_array((chances, seen, first)).toarray() == pytest.approx(sights.reshape(8, 3))


ORDERS = [list("xyz"), list("zxy")]


@pytest.mark.parametrize(
    ("sights", "message"),
    [
        ([[0.5, 0.4], [0, 1]], "'listen' leads to state 'tiger-left' sum to 0.9"),
        ([[1.5, -0.5], [0, 1]], "observation 1 .* is -0.5"),
        ([[np.nan, 1], [0, 1]], "is nan"),
        (np.ones((2, 3, 1)), r"\[action, next state, observation\]"),
        ([np.eye(2)] * 2, "a list of 2"),
        ({"listen": np.eye(2)}, "a matrix for each action"),
        (np.ones((2, 0)), "sum to 0"),
    ],
)
def test_bad_observations_are_named(sights, message):
    with pytest.raises(mk.ModelError, match=message):
        mk.POMDP(TIGER.mdp, sights)


def test_an_action_cannot_depend_on_the_hidden_state():
    with pytest.raises(mk.ModelError, match="'tiger-right' does not allow 'open-left'"):
        TIGER.replace(allowed=[[1, 1, 1], [1, 0, 1]])


def test_a_copy_is_as_frozen_as_the_original():
    copy = pickle.loads(pickle.dumps(TIGER.replace(discount=0.5)))
    assert (copy.discount, copy.observations) == (0.5, ["hear-left", "hear-right"])
    assert not copy.emissions.probabilities.flags.writeable


@pytest.mark.parametrize(
    "call",
    [
        mk.chains.stationary,
        mk.iterates,
        lambda model: mk.learn(model, mk.QLearning()),
        lambda model: mk.Policy(model, "listen"),
        lambda model: mk.evaluate(model, "listen"),
        lambda model: mk.return_variance(model, "listen"),
    ],
)
def test_what_needs_the_state_refuses_a_pomdp(call):
    with pytest.raises(mk.ModelError, match="this is a POMDP.*pomdp.mdp"):
        call(TIGER)
