"""What an error advises leads to the model that was meant."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import markovkit as mk

pytestmark = pytest.mark.filterwarnings("error::markovkit.ModelNote")

STAY = np.ones((1, 2, 1))


def refusal(make, *arguments, **options):
    with pytest.raises(mk.ModelError) as caught:
        make(*arguments, **options)
    return str(caught.value)


@pytest.mark.parametrize("rates", [[[0, 0.1], [2, 0]], [[-0.1, 0.1], [2, -2]]])
@pytest.mark.parametrize("form", [np.array, sp.csr_array])
def test_the_remedy_for_rates_keeps_their_shares_and_times(rates, form):
    message = refusal(mk.Chain, form(rates))
    assert "Are these rates?" in message
    assert "give rates=True" in message
    assert "normalize" not in message
    chain = mk.Chain(form(rates), rates=True)
    assert mk.chains.stationary(chain)[0] == pytest.approx(20 / 21)
    assert mk.chains.hitting_time(chain, 1)[0] == pytest.approx(1 / 0.1)


def test_a_generator_is_never_rescaled_and_may_be_transposed():
    assert "transpose" not in refusal(mk.Chain, [[-1, 1], [2, -2]], normalize=True)
    assert "transpose" in refusal(mk.Chain, [[-1, 2], [1, -2]])


def test_counts_without_a_diagonal_have_a_way_through():
    counts = [[0, 3, 1], [2, 0, 0], [5, 0, 0]]
    message = refusal(mk.Chain, counts)
    assert "rates?" in message
    assert "If they count the moves out of each state, pass normalize=True" in message
    assert mk.Chain(counts, normalize=True).to_arrays()[0][0, 1] == 0.75


def test_transposed_matrices_are_known_when_rounded_and_for_each_action():
    columns = [[0.9, 0.333], [0.1, 0.666]]
    for message in (
        refusal(mk.Chain, columns),
        refusal(mk.MDP.from_action_matrices, [columns] * 2),
    ):
        assert "transpose" in message
        assert "normalize" not in message


def test_a_cross_tabulation_is_rescaled_only_without_its_margins():
    states = pd.Series([1, 2, 1, 1, 2, 2, 1, 1])
    counts = pd.crosstab(states, states.shift(-1))  # whose columns are floats
    assert mk.Chain(counts, normalize=True).to_arrays()[0][0, 1] == 0.5
    counts = pd.crosstab(states, states.shift(-1), margins=True)
    assert "'All' holds the total" in refusal(mk.Chain, counts, normalize=True)
    even = mk.Chain([[1, 1, 2]] * 3, states=["a", "b", "c"], normalize=True)
    assert even.to_arrays()[0][0, 2] == 0.5


def test_what_rounding_takes_below_zero_is_zero():
    row = [1 - 0.9 - 0.1, 0.9, 0.1]
    assert row[0] < 0
    model = mk.MDP(np.tile(row, (3, 3, 1)), [1, 2, 3])
    assert model.to_arrays()[0].nnz == 18
    assert mk.Policy(model, [row] * 3)[0] == pytest.approx({1: 0.9, 2: 0.1})
    assert mk.POMDP(model, [row] * 3).emissions.probabilities.min() == pytest.approx(0.1)
    assert "probability -1e-09" in refusal(mk.Chain, [[-1e-9, 1], [0, 1]])


@pytest.mark.parametrize(
    "rewards", [[[1, 5]], [[[1], [5]]], sp.csr_array([[1, 5]]), {"a": [2], "b": [[1, 5]]}]
)
def test_a_new_reward_cannot_bring_back_what_an_infinite_one_ruled_out(rewards):
    model = mk.MDP(STAY, [[1, -np.inf]])
    for same in (model, model.replace(rewards=[3]), model.replace(discount=0.5, terminal=[])):
        assert "ruled out state 0, action 1" in refusal(same.replace, rewards=rewards)


def test_new_rewards_may_cover_what_stays_ruled_out():
    forbidding, masked = mk.MDP(STAY, [[1, -np.inf]]), mk.MDP(STAY, [[1, 0]], allowed=[[1, 0]])
    for model in (
        masked.replace(rewards=[[2, 5]]),
        forbidding.replace(rewards=[[2, -np.inf]]),
        forbidding.replace(rewards=[[2, np.inf]], costs=True),
        forbidding.replace(rewards=[[2, 5]], allowed=[[1, 0]]),
        mk.MDP.from_blocks(1, 2, lambda s, a: (1, s, a), allowed=[[1, 0]]).replace(
            rewards=[[2, 5]]
        ),
    ):
        assert model.to_arrays()[1].tolist() == [2]


def test_a_model_that_cannot_know_why_an_action_is_out_says_that_its_reward_is_unused(tmp_path):
    mk.write(mk.MDP(STAY, [[1, -np.inf]]), tmp_path / "m.npz")
    built = mk.MDP.from_blocks(1, 2, lambda s, a: (1, s, np.where(a, -np.inf, 1)))
    for model in (mk.read(tmp_path / "m.npz"), built):
        with pytest.warns(mk.ModelNote, match="state 0, action 1, so its new reward is not used"):
            model.replace(rewards=[[1, 5]])


def test_a_list_of_rewards_needs_weights():
    model = mk.MRP([[1]], {"a": [1], "b": [2]}, discount=0.5, start=0)
    for call in (mk.solve, mk.simulate, mk.monte_carlo):
        assert "a name or weights by name" in refusal(call, model, reward=["a", "b"])
