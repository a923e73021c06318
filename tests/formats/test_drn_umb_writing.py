import warnings

import numpy as np
import pytest

import markovkit as mk
from markovkit.formats.checkers import drn_lines

ODD = ["go on", "go_on", 7, "7", ("a", 1), "", "__NOLABEL__", "[x]", "é\n", "// no"]
SUFFIXES = [".drn", ".drn.gz", ".umb"]


def odd_model(seed):
    """Terminal states that earn, repeated targets, rewards of every part and awkward names."""
    rng = np.random.default_rng(seed)

    def outcomes(state, action):
        for chance in rng.dirichlet(np.ones(4)):
            yield chance, (int(rng.integers(6)), "x"), rng.random()

    model = mk.MDP.from_function((0, "x"), ODD, outcomes)
    count = len(model.states)
    model = model.replace(terminal=np.array([2, count - 1]))
    rewards = {"per state": model.replace(rewards=rng.random(count)).reward(), "@r": model.reward()}
    labels = {name: rng.random(count) < 0.5 for name in ["a b", 'say "x"', "init", "[1]", "{"]}
    return mk.MDP.from_fields(model.fields() | {"rewards": rewards}).replace(
        labels=labels | {"nowhere": [], "at the end": model.terminal},
        start={(0, "x"): 1, (1, "x"): 3},
        discount=0.9,
        costs=True,
    )


def saved(model, path):
    with warnings.catch_warnings(action="ignore", category=mk.ModelNote):
        mk.write(model, path)
    return path


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("seed", range(3))
def test_a_model_comes_back_with_its_meaning(tmp_path, monkeypatch, suffix, seed):
    monkeypatch.setattr(drn_lines, "_BATCH", 50)
    model = odd_model(seed)
    back = mk.read(saved(model, tmp_path / f"model{suffix}"))
    for field in ("states", "actions", "discount", "costs"):
        assert getattr(back, field) == getattr(model, field)
    for field in ("start", "terminal", "action_of_pair"):
        assert np.array_equal(getattr(back, field), getattr(model, field))
    np.testing.assert_equal(dict(back.labels), dict(model.labels))
    assert abs(back.pairs.matrix() - model.pairs.matrix()).max() < 1e-15
    for name, reward in model.rewards.items():
        earned = back.reward(name).expected(back.pairs).high
        assert earned == pytest.approx(reward.expected(model.pairs).high, rel=1e-14)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_plain_chain_comes_back_bit_for_bit_and_without_a_note(tmp_path, suffix):
    chain = mk.Chain(np.random.default_rng(0).dirichlet(np.full(30, 0.1), 30))
    with warnings.catch_warnings(action="error"):
        mk.write(chain, tmp_path / f"chain{suffix}")
    back = mk.read(tmp_path / f"chain{suffix}")
    assert (type(back), back.start, back.labels) == (mk.Chain, None, {})
    assert np.array_equal(back.pairs.probabilities, chain.pairs.probabilities)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_note_says_what_other_tools_will_not_see(tmp_path, suffix):
    with pytest.warns(
        mk.ModelNote, match="names changed.*added state.*averaged.*discount.*weights"
    ):
        mk.write(odd_model(0), tmp_path / f"model{suffix}")


@pytest.mark.parametrize("suffix", [".drn", ".umb"])
@pytest.mark.parametrize("follow", [False, True])
def test_storm_gets_the_same_values_from_what_we_write(tmp_path, suffix, follow):
    stormpy = pytest.importorskip("stormpy")
    model = odd_model(1)
    model = model.follow(lambda state: "go on") if follow else model
    load = stormpy.build_model_from_drn if suffix == ".drn" else stormpy.build_model_from_umb
    for name, reward in model.rewards.items():
        one = type(model).from_fields(model.fields() | {"rewards": {name: reward}})
        theirs = load(str(saved(one, tmp_path / f"model{suffix}")))
        result = stormpy.model_checking(theirs, stormpy.parse_property("Rmin=? [Cdiscount=0.9]"))
        values = [float(result.get_value(state)) for state in range(len(model.states))]
        assert values == pytest.approx(mk.solve(one).values, rel=1e-4)
        assert list(theirs.initial_states) == np.flatnonzero(model.start).tolist()
        marked = theirs.labeling.get_states("at the end")
        assert list(marked) == np.flatnonzero(model.terminal).tolist()
