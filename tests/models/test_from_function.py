from enum import Enum
from fractions import Fraction
from itertools import count, repeat

import numpy as np
import pytest

import markovkit as mk


def stakes(capital):
    return range(1, min(capital, 4 - capital) + 1)


def bet(capital, stake):
    yield Fraction(2, 5), capital + stake, capital + stake == 4
    yield Fraction(3, 5), capital - stake, 0


@pytest.mark.parametrize(
    "options",
    [
        {"terminal": [0, 4]},
        {"terminal": frozenset({0, 4})},
        {"terminal": lambda capital: capital in (0, 4)},
        {"terminal": ["won", 0], "labels": {"won": lambda capital: capital == 4}},
    ],
)
def test_the_search_finds_every_state_and_stops_at_terminal_ones(options):
    model = mk.MDP.from_function(2, stakes, bet, **options)
    assert model.states == [2, 3, 1, 4, 0]
    assert model.terminal.tolist() == [False, False, False, True, True]
    assert model.start.tolist() == [1, 0, 0, 0, 0]
    assert model.pairs.matrix().toarray()[1].tolist() == [0, 0, 0, 0.4, 0.6]
    assert model.reward().of_outcome.tolist() == [0, 0, 1, 0, 1, 0, 0, 0]


def stay(state, action):
    return [(1, state, 0)]


@pytest.mark.parametrize(
    ("start", "states", "weights"),
    [
        ((0, 1), [(0, 1)], [1]),
        (np.array([0, 1]), [(0, 1)], [1]),
        ([1, 0], [1, 0], [0.5, 0.5]),
        (range(2), [0, 1], [0.5, 0.5]),
        ({"a": 1, "b": 3}, ["a", "b"], [0.25, 0.75]),
    ],
)
def test_the_start_is_one_state_or_several(start, states, weights):
    model = mk.MDP.from_function(start, ["stay"], stay)
    assert (model.states, model.start.tolist()) == (states, weights)


def test_an_impossible_outcome_leads_to_no_new_state():
    model = mk.MDP.from_function(0, [[1, 2]], lambda s, a: [(0, s + 1, None), (1, s, 0)])
    assert (model.states, model.actions) == ([0], [(1, 2)])


def test_an_enum_lists_the_actions():
    moves = Enum("Move", "LEFT RIGHT")
    assert mk.MDP.from_function(0, moves, stay).actions == [moves.LEFT, moves.RIGHT]


def test_rewards_may_be_named():
    model = mk.MDP.from_function(0, [1, 2], lambda s, a: [(1, s, {"cost": a, "qaly": -a})])
    assert model.reward("qaly").of_outcome.tolist() == [-1, -2]


def test_a_model_that_ends_at_once_still_has_its_reward():
    assert list(mk.MDP.from_function(0, [0], stay, terminal=0).rewards) == ["reward"]


def test_a_search_that_never_stops_is_refused_by_default():
    with pytest.raises(mk.ModelError, match="more than 1,000,000 states.*max_states="):
        mk.MDP.from_function(0, [0], lambda s, a: [(1, s + 1, 0)])


def test_the_limit_is_the_most_states_allowed():
    assert len(mk.MDP.from_function(2, stakes, bet, terminal=[0, 4], max_states=5).states) == 5
    with pytest.raises(mk.ModelError, match="more than 4 states"):
        mk.MDP.from_function(2, stakes, bet, terminal=[0, 4], max_states=4)


@pytest.mark.parametrize(
    ("actions", "outcomes", "message"),
    [
        ([0], lambda s, a: repeat((0.0, s, 0)), r"outcomes\(0, 0\) gave more than"),
        ([0], lambda s, a: ((0.0, s, 0) for _ in count()), r"outcomes\(0, 0\) gave more than"),
        (lambda s: count(), stay, r"actions\(0\) gave more than"),
        (lambda s: None, stay, r"actions\(0\) returned None"),
        (lambda s: "go", stay, r"actions\(0\) returned 'go'"),
        (lambda s: [], stay, "State 0 has no action"),
        (3, stay, "from_function takes"),
        (["go", "go"], stay, "given twice"),
        ([{}], stay, "hashable"),
        (["go"], lambda s, a: (1, s, 0), r"outcomes\(0, 'go'\) gave 1 "),
        (["go"], lambda s, a: [(1, s)], r"\(probability, next_state, reward\)"),
        (["go"], lambda s, a: [(1, [s], 0)], "hashable state"),
        (["go"], lambda s, a: [(0.9, s, 0)], "state 0, action 'go' sum to 0.9"),
        ([0, 1], lambda s, a: [(1, s, {"x": 1} if a else 1)], "same text keys"),
        ([1, 0], lambda s, a: [(1, s, {"x": 1} if a else 1)], "same text keys"),
    ],
)
def test_a_faulty_function_is_named(actions, outcomes, message):
    with pytest.raises(mk.ModelError, match=message):
        mk.MDP.from_function(0, actions, outcomes)


def test_an_error_in_the_users_function_keeps_its_own_type():
    def broken(state, action):
        yield 1, {}[state], 0

    with pytest.raises(KeyError):
        mk.MDP.from_function(0, [0], broken)
