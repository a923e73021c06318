import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import markovkit as mk

EYE, CUBE, AB = np.eye(2), np.full((2, 3, 2), 0.5), ["a", "b"]


def csr(targets, offsets):
    matrix = sp.csr_array(EYE)
    matrix.indices, matrix.indptr = np.array(targets), np.array(offsets)
    return matrix


CASES = [
    (lambda: mk.Chain([[np.nan, 1], [0, 1]], states=AB), "'a' leads to 'a' with probability nan"),
    (lambda: mk.Chain([[1, 0], [1.5, -0.5]], states=AB), "'b' leads to 'b' with probability -0.5"),
    (lambda: mk.Chain([[np.inf, 0], [0, 1]], normalize=True), "probability inf"),
    (lambda: mk.Chain(np.ma.masked_equal(EYE, 0)), "probability nan"),
    (lambda: mk.Chain([[0.5, 0.4], [0, 1]], states=AB), "state 'a' sum to 0.9, not 1"),
    (lambda: mk.Chain([[0.9, 0.5], [0.1, 0.5]]), "transpose the matrix"),
    (lambda: mk.Chain([[0, 0], [0, 1]], normalize=True), "sum to 0, not 1.*terminal="),
    (lambda: mk.Chain(csr([0, 2**32], [0, 1, 2])), "State 1 leads to state number"),
    (lambda: mk.MRP(csr([0, 7], [0, 1, 2]), EYE), "State 1 leads to state number 7"),
    (lambda: mk.Chain(csr([0, 1], [0, 9, 2])), "damaged"),
    (lambda: mk.Chain(np.ones((2, 3))), r"shape \(2, 3\).*square"),
    (lambda: mk.Chain(pd.DataFrame(np.ones((2, 3)))), r"shape \(2, 3\).*square"),
    (lambda: mk.Chain(pd.DataFrame(EYE, AB, ["a", "c"])), "labels of the transitions are 'a', 'c'"),
    (lambda: mk.Chain([[1], [0, 1]]), "rows of equal length"),
    (lambda: mk.Chain("chain.csv"), "Cannot read the transitions"),
    (lambda: mk.Chain(None), "The transitions have shape"),
    (lambda: mk.Chain(EYE + 0j), "complex"),
    (lambda: mk.Chain(sp.csr_array(EYE + 0j)), "complex"),
    (lambda: mk.Chain([]), "empty"),
    (lambda: mk.Chain(np.zeros((0, 0))), "empty"),
    (lambda: mk.MDP(np.zeros((0, 2, 0)), []), "empty"),
    (lambda: mk.MDP.from_action_matrices([], []), "empty"),
    (lambda: mk.MDP.from_pairs(np.zeros((0, 0)), [], []), "empty"),
    (lambda: mk.MDP(np.zeros((2, 0, 2))), "States 0, 1 have no action"),
    (lambda: mk.MDP(CUBE, allowed=[[1, 0, 0], [0, 0, 0]], states=AB), "State 'b' has no action"),
    (lambda: mk.MDP(CUBE, [[0, 0, 0], [-np.inf] * 3]), "State 1 has no action"),
    (lambda: mk.MDP.from_pairs([[1, 0]], [0], [0]), "State 1 has no action"),
    (lambda: mk.MDP(CUBE.transpose(1, 0, 2)), "use MDP.from_action_matrices"),
    (lambda: mk.MDP([sp.eye_array(2).tocsr()] * 3), "use MDP.from_action_matrices"),
    (lambda: mk.MDP({"wait": np.eye(2)}), "use MDP.from_action_matrices"),
    (lambda: mk.MDP(CUBE, np.zeros((3, 2))), r"shape \(3, 2\).*\(2, 3\) by state and action"),
    (lambda: mk.MDP(CUBE, {0: {0: 1}, 1: {1: 2}}), r"array \[state, action\]"),
    (lambda: mk.MDP(CUBE, {"a": [1, 2], "b": [3, 4]}, states=AB), r"array \[state, action\]"),
    (lambda: mk.MDP(CUBE, [[0, np.nan, 0], [0, 0, 0]]), "reward of state 0, action 1 is nan"),
    (lambda: mk.MDP(CUBE, [[0, np.inf, 0], [0, 0, 0]]), "reward of state 0, action 1 is inf"),
    (lambda: mk.MRP(EYE, [0, 1e300], costs=True), "cost of state 1 is 1e"),
    (lambda: mk.MRP(EYE, [[-np.inf, 0], [0, 0]]), "reward of state 0, next state 0 is -inf"),
    (lambda: mk.MRP(EYE, pd.Series([1, 2], ["a", "a"]), states=AB), "label 'a' twice"),
    (lambda: mk.MDP.from_action_matrices(EYE), "a matrix for each action"),
    (lambda: mk.MDP.from_action_matrices([1, 2]), "action 0 have shape"),
    (lambda: mk.MDP.from_action_matrices([EYE, np.eye(3)]), r"action 1 have shape \(3, 3\)"),
    (lambda: mk.MDP.from_action_matrices([EYE, EYE], [EYE]), "Give 2 reward matrices"),
    (lambda: mk.MDP.from_action_matrices({"x": EYE}, actions=["y"]), "Make them agree"),
    (lambda: mk.MDP.from_pairs(EYE, [0, 0], [0]), "one entry for each of the 2 rows"),
    (lambda: mk.MDP.from_pairs(EYE, [0, 0], [0, 1], 3), "one entry for each of the 2 rows"),
    (lambda: mk.MDP.from_pairs(EYE, [0, 0], [0, 2]), r"state_of_pair\[1\] is 2"),
    (lambda: mk.MDP.from_pairs(EYE, [0, 0], [0, 1], [0, 2**40]), "Name them with actions="),
    (lambda: mk.MDP(CUBE, allowed=[[1, 1]]), r"allowed= has shape \(1, 2\)"),
    (lambda: mk.MDP(CUBE, allowed=np.full((2, 3), 0.5)), "allowed= is not a mask"),
    (lambda: mk.Chain(EYE, allowed=EYE), "this model has none"),
    (lambda: mk.Chain(EYE, discount=1.5), "discount is 1.5.*from 0 to 1"),
    (lambda: mk.Chain(EYE, discount=np.nan), "discount is nan"),
    (lambda: mk.Chain(EYE, discount="0.9"), "discount is '0.9'"),
    (lambda: mk.Chain(EYE, states=["a"]), "has 1 names, but the model has 2"),
    (lambda: mk.Chain(EYE, states=["a", "a"]), "'a' is given twice"),
    (lambda: mk.Chain(EYE, states={"a", "b"}), "a list of names in order"),
    (lambda: mk.Chain(EYE, states=[{}, {}]), "hashable"),
    (lambda: mk.Chain(EYE, states=["worn", "new"], start="Worn"), "Did you mean 'worn'"),
    (lambda: mk.Chain(EYE, start={0: -1}), "weight -1"),
    (lambda: mk.Chain(EYE, start=[]), "no state any weight"),
    (lambda: mk.Chain(EYE, terminal=np.array([2])), "integers from 0 to 1"),
    (lambda: mk.Chain(EYE, states=AB, labels={"a": "b"}, terminal="a"), "both a label and a state"),
    (lambda: mk.Chain(EYE, labels=["goal"]), "labels= takes a mapping"),
]


@pytest.mark.parametrize(("make", "message"), CASES, ids=[message for _, message in CASES])
def test_bad_input_is_named(make, message):
    with pytest.raises(mk.ModelError, match=message):
        make()
