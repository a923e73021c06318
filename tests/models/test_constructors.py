import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp

import markovkit as mk

# Multiples of 1/8 are exact in every float type. Three states and two actions tell axes apart.
P = np.array([[[4, 4, 0], [0, 0, 8]], [[1, 2, 5], [8, 0, 0]], [[0, 3, 5], [2, 0, 6]]]) / 8
R = np.arange(18.0).reshape(3, 2, 3) - 5
MEAN = (P * R).sum(axis=2)
ROWS, STATE, ACTION = P.reshape(6, 3), np.repeat([0, 1, 2], 2), np.tile([0, 1], 3)
NAMES = ["low", "mid", "high"]
FORMATS = ["bsr", "coo", "csc", "csr", "dia", "dok", "lil"]


def transitions(model):
    return model.pairs.matrix().toarray()


def rewards(model, name=None):
    """What each pair earns, worked out from the stored parts."""
    reward, pairs = model.reward(name), model.pairs
    total = np.zeros(pairs.n_pairs)
    if reward.of_state is not None:
        total += reward.of_state[pairs.state_of_pair()]
    if reward.of_pair is not None:
        total += reward.of_pair
    if reward.of_outcome is not None:
        pair = np.repeat(np.arange(pairs.n_pairs), np.diff(pairs.first_outcome))
        total += np.bincount(pair, pairs.probabilities * reward.of_outcome, pairs.n_pairs)
    return total


def assert_is_the_model(model):
    assert np.array_equal(transitions(model), ROWS)
    assert np.array_equal(rewards(model), MEAN.ravel())


def in_objects(matrices):
    held = np.empty(len(matrices), object)
    held[:] = matrices
    return held


BY_ACTION, REWARDS_BY_ACTION = P.transpose(1, 0, 2), R.transpose(1, 0, 2)
SPARSE, SPARSE_REWARDS = ([sp.csr_matrix(m) for m in ms] for ms in (BY_ACTION, REWARDS_BY_ACTION))
SHUFFLE = np.array([4, 1, 5, 0, 3, 2])
LAYOUTS = {
    "cube": lambda: mk.MDP(P, R),
    "lists": lambda: mk.MDP(P.tolist(), MEAN.tolist()),
    "float32": lambda: mk.MDP(P.astype(np.float32), R.astype(np.float32)),
    "fortran order": lambda: mk.MDP(np.asfortranarray(P), np.asfortranarray(R)),
    "sparse cube": lambda: mk.MDP(sp.coo_array(P), sp.coo_array(R)),
    "sparse rewards": lambda: mk.MDP(P, sp.csr_matrix(MEAN)),
    "action first": lambda: mk.MDP.from_action_matrices(BY_ACTION, MEAN),
    "action first, by outcome": lambda: mk.MDP.from_action_matrices(BY_ACTION, REWARDS_BY_ACTION),
    "sparse by action": lambda: mk.MDP.from_action_matrices(tuple(SPARSE), SPARSE_REWARDS),
    "object arrays": lambda: mk.MDP.from_action_matrices(
        in_objects(SPARSE), in_objects(SPARSE_REWARDS)
    ),
    "dense and sparse": lambda: mk.MDP.from_action_matrices([BY_ACTION[0], SPARSE[1]], MEAN),
    "mappings by action": lambda: mk.MDP.from_action_matrices(
        {"b": SPARSE[1], "a": SPARSE[0]}, {"b": R[:, 1], "a": R[:, 0]}, actions=["a", "b"]
    ),
    "vectors by action": lambda: mk.MDP.from_action_matrices(
        {"a": SPARSE[0], "b": SPARSE[1]}, {"b": MEAN[:, 1], "a": MEAN[:, 0]}
    ),
    "pairs": lambda: mk.MDP.from_pairs(ROWS, MEAN.ravel(), STATE),
    "pairs by outcome": lambda: mk.MDP.from_pairs(ROWS, R.reshape(6, 3), STATE.tolist()),
    "pairs in any order": lambda: mk.MDP.from_pairs(
        sp.csr_array(ROWS[SHUFFLE]), R.reshape(6, 3)[SHUFFLE], STATE[SHUFFLE], ACTION[SHUFFLE]
    ),
    "pairs by name": lambda: mk.MDP.from_pairs(
        ROWS, MEAN.ravel(), np.repeat(NAMES, 2), ["x", "y"] * 3, states=NAMES
    ),
    "pairs in series": lambda: mk.MDP.from_pairs(
        ROWS, pd.Series(MEAN.ravel(), index=SHUFFLE), pd.Series(STATE), pl.Series(ACTION)
    ),
    "pairs in small types": lambda: mk.MDP.from_pairs(
        ROWS, MEAN.ravel(), STATE.astype(np.uint64), ACTION.astype(np.uint8)
    ),
    "pairs in floats": lambda: mk.MDP.from_pairs(ROWS, MEAN.ravel(), 1.0 * STATE, 1.0 * ACTION),
    "function": lambda: mk.MDP.from_function(
        0, range(2), lambda s, a: zip(P[s, a], np.arange(3), R[s, a], strict=True)
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_model(layout):
    assert_is_the_model(LAYOUTS[layout]())


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("kind", [sp.csr_array, sp.csr_matrix])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_sparse_format_gives_the_same_model(form, kind, dtype):
    rows, paid = (kind(m.reshape(6, 3).astype(dtype)).asformat(form) for m in (P, R))
    assert_is_the_model(mk.MDP.from_pairs(rows, paid, STATE))


@pytest.mark.parametrize("index", [np.int32, np.int64])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_unsorted_repeated_and_zero_entries_add_up_and_are_left_as_they_were(index, dtype):
    data, targets = np.array([0.25, 0.5, 0.25, 0, 1], dtype), np.array([1, 0, 1, 1, 0], index)
    matrix = sp.csr_array((data, targets, np.array([0, 3, 5], index)))
    model = mk.MRP(matrix, [[2, 4], [1, np.nan]])
    assert transitions(model).tolist() == [[0.5, 0.5], [1, 0]]
    assert rewards(model).tolist() == [3, 1]
    assert matrix.indices.tolist() == [1, 0, 1, 1, 0]


def test_counts_in_a_narrow_type_do_not_overflow():
    counts = sp.coo_array((np.array([100, 100, 100, 1], np.int8), ([0, 0, 0, 1], [0, 0, 1, 1])))
    assert transitions(mk.Chain(counts, normalize=True))[0] == pytest.approx([2 / 3, 1 / 3])


def test_a_large_sparse_model_is_never_made_dense():
    count = 200_000
    cycle = sp.eye_array(count, k=1, format="csr") + sp.eye_array(count, k=1 - count)
    model = mk.MDP.from_action_matrices([cycle, cycle.T], [cycle, 2 * cycle.T])
    assert rewards(model)[:4].tolist() == [1, 2, 1, 2]


@pytest.mark.parametrize(
    "given",
    [[0, 2, 0], {"mid": 2}, lambda state: 2 * (state == "mid"), pd.Series({"mid": 2, "low": 0})],
)
def test_a_reward_by_state_is_earned_by_every_action(given):
    assert rewards(mk.MDP(P, given, states=NAMES)).tolist() == [0, 0, 2, 2, 0, 0]


def test_a_number_for_each_action_is_earned_in_every_state():
    model = mk.MDP.from_action_matrices({"a": SPARSE[0], "b": SPARSE[1]}, {"b": -1, "a": 3})
    assert rewards(model).tolist() == [3, -1] * 3


def test_a_mapping_from_numbered_states_is_not_taken_for_one_from_actions():
    assert rewards(mk.MDP.from_action_matrices(SPARSE, {0: 5, 1: 6})).tolist() == [5, 5, 6, 6, 0, 0]


def test_named_rewards_may_each_have_their_own_form():
    model = mk.MDP(P, {"money": R, "time": [1, 2, 3]})
    assert rewards(model, "money").tolist() == MEAN.ravel().tolist()
    assert rewards(model, "time").tolist() == [1, 1, 2, 2, 3, 3]
    with pytest.raises(mk.ModelError, match="several rewards. Pick one of 'money', 'time'"):
        model.reward()


def test_a_frame_names_the_states_and_its_columns_are_matched_by_name():
    frame = pd.DataFrame(P[:, 0], NAMES, NAMES)
    paid = pd.DataFrame(R[:, 0], NAMES, NAMES).iloc[::-1, [1, 2, 0]]
    model = mk.MRP(frame[sorted(NAMES)], paid)
    assert model.states == NAMES
    assert np.array_equal(transitions(model), P[:, 0])
    assert np.array_equal(rewards(model), MEAN[:, 0])


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame(P[:, 0], NAMES, NAMES),
        pd.DataFrame(P[:, 0], columns=NAMES),
        pl.DataFrame(P[:, 0], schema=NAMES, orient="row"),
    ],
)
def test_states_put_a_frame_in_their_order(frame):
    assert mk.Chain(frame).states == NAMES
    assert np.array_equal(transitions(mk.Chain(frame, states=NAMES[::-1])), P[::-1, 0, ::-1])


@pytest.mark.parametrize("names", [[0, 1, 2], [3, 1, 2]])
def test_a_header_read_as_text_matches_numbered_rows(names):
    frame = pd.DataFrame(P[:, 0], names, [str(name) for name in names]).iloc[:, ::-1]
    model = mk.Chain(frame)
    assert model.states == names
    assert np.array_equal(transitions(model), P[:, 0])


def test_frames_by_state_and_action_are_matched_by_name():
    paid = pd.DataFrame(MEAN, NAMES, ["a", "b"]).iloc[::-1, ::-1]
    assert_is_the_model(mk.MDP(P, paid, states=NAMES, actions=["a", "b"]))
    with pytest.raises(mk.ModelError, match="labels of the rewards are 'b', 'a', but the actions"):
        mk.MDP(P, paid, states=NAMES, actions=["x", "y"])


def test_pairs_without_actions_are_numbered_within_each_state():
    model = mk.MDP.from_pairs(ROWS[:4], [1, 2, 3, 4], [2, 0, 2, 1])
    assert model.action_of_pair.tolist() == [0, 0, 0, 1]
    assert rewards(model).tolist() == [2, 4, 1, 3]


def test_negative_numbers_can_name_actions():
    model = mk.MDP.from_pairs(ROWS, MEAN.ravel(), STATE, 2 * ACTION - 1)
    assert model.actions == [-1, 1]
    assert_is_the_model(model)


@pytest.mark.parametrize("costs", [False, True])
def test_the_worst_reward_rules_out_an_action_whatever_its_row_holds(costs):
    rows, paid = P.copy(), MEAN.copy()
    rows[1, 0], paid[1, 0] = np.nan, np.inf if costs else -np.inf
    model = mk.MDP(rows, paid, costs=costs)
    assert np.array_equal(transitions(model), np.delete(ROWS, 2, axis=0))


@pytest.mark.parametrize("layout", ["dense", "sparse"])
def test_changing_the_arrays_afterwards_does_not_change_the_model(layout):
    rows = ROWS.copy() if layout == "dense" else sp.csr_array(ROWS)
    paid, by_state, action = MEAN.ravel().copy(), np.ones(3), ACTION.astype(np.int32)
    start, goal, names = np.array([1.0, 0, 0]), np.array([False, True, False]), list(NAMES)
    model = mk.MDP.from_pairs(
        rows, paid, STATE, action, states=names, start=start, labels={"goal": goal}
    )
    other = mk.MDP(P, by_state)
    held = [rows] if layout == "dense" else [rows.data, rows.indices, rows.indptr]
    for array in [*held, paid, by_state, action, start, goal]:
        array[...] = 0
    names.clear()
    assert_is_the_model(model)
    assert model.action_of_pair.tolist() == ACTION.tolist()
    assert (model.states, model.start[0], model.labels["goal"][1]) == (NAMES, 1, True)
    assert rewards(other).tolist() == [1] * 6
