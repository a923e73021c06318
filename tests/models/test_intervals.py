"""Models that carry a lower and an upper limit for each chance."""

import pickle
from fractions import Fraction
from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from command_line import answer, run

import markovkit as mk

MACHINE = """\
state,action,next_state,lower,upper,reward
new,run,new,0.7,0.9,100
new,run,worn,0.1,0.3,80
worn,run,worn,0.5,0.75,60
worn,run,scrap,0.25,0.5,60
worn,repair,new,1,1,-30
scrap,,,,,-500
"""
ROWS = [
    ("new", "run", "new", 0.7, 0.9, 100),
    ("new", "run", "worn", 0.1, 0.3, 80),
    ("worn", "run", "worn", 0.5, 0.75, 60),
    ("worn", "run", "scrap", 0.25, 0.5, 60),
    ("worn", "repair", "new", 1, 1, -30),
    ("scrap", None, None, None, None, -500),
]


@pytest.fixture
def read(tmp_path):
    def read(text=MACHINE, **options):
        (tmp_path / "m.csv").write_text(text)
        return mk.read(tmp_path / "m.csv", **options)

    return read


def one_row(lower, upper, **options):
    """From state 0 to terminal states."""
    ends = list(range(1, len(lower) + 1))
    table = {"state": [0] * len(ends), "next_state": ends, "lower": lower, "upper": upper}
    return mk.Chain.from_table(table, terminal=ends, **options)


def test_a_table_of_limits_comes_back_as_it_was_given(read):
    model = read()
    assert model.to_frame().rows() == ROWS
    assert mk.MDP.from_table(model.to_frame()).to_frame().rows() == ROWS
    assert repr(model) == "<MDP: 3 states, 2 actions, 5 transitions, intervals>"
    assert all(cell in model._repr_html_() for cell in ("lower", "upper", "0.75"))
    middle = model.middle()
    assert (model.has_intervals, middle.has_intervals) == (True, False)
    assert middle.to_frame()["probability"][:5].to_list() == pytest.approx(
        [0.8, 0.2, 0.625, 0.375, 1]
    )


def test_the_limits_stay_with_their_outcomes_through_every_change(read):
    model = read("\n".join(np.array(MACHINE.splitlines())[[0, 1, 3, 5, 2, 4, 6]]))
    assert model.to_frame().rows() == ROWS
    copy = pickle.loads(pickle.dumps(model))
    assert copy.to_frame().rows() == model.replace(discount=0.9).to_frame().rows() == ROWS
    assert {copy.lower_chances.flags.writeable, model.upper_chances.flags.writeable} == {False}

    def limits(changed):
        return list(zip(changed.lower_chances, changed.upper_chances, strict=True))

    given = [row[3:5] for row in ROWS[:5]]
    assert limits(model.replace(terminal="new")) == given[2:]
    assert limits(model.replace(allowed=[[1, 0], [0, 1], [0, 0]])) == [*given[:2], given[4]]
    assert limits(model.replace(rewards=np.arange(18).reshape(3, 2, 3))) == given
    assert limits(model.replace(rewards=[[0, 0], [1, -np.inf], [0, 0]])) == given[:4]
    assert limits(model.follow({"new": "run", "worn": "repair"})) == [*given[:2], given[4]]


def test_equal_rows_are_not_shared_since_their_limits_may_differ():
    pairs = np.arange(60_000).repeat(2)
    slack = 2.0 ** -(2 + pairs % 3)
    table = {"state": pairs // 30_000, "action": pairs % 30_000, "next_state": [0, 1] * 60_000}
    model = mk.MDP.from_table(table | {"lower": 0.5 - slack, "upper": 0.5 + 0 * slack})
    assert model.pairs.n_rows == model.pairs.n_pairs
    assert np.array_equal(model.lower_chances, 0.5 - slack)


def test_the_middle_is_a_distribution_between_the_limits_that_keeps_every_possible_move():
    rng = np.random.default_rng(0)
    sizes = rng.integers(1, 7, 2000)
    chances = np.concatenate([rng.dirichlet(np.ones(size)) for size in sizes])
    widths = rng.choice([0, 0, 1e-13, 0.01, 0.3, 1], (2, len(chances)))
    lower, upper = (chances - widths[0]).clip(0), (chances + widths[1]).clip(max=1)
    targets = np.concatenate([np.arange(size) for size in sizes])
    table = {"state": np.arange(2000).repeat(sizes), "next_state": targets}
    model = mk.Chain.from_table(table | {"lower": lower, "upper": upper})
    middle = model.pairs.probabilities
    assert np.array_equal([model.lower_chances, model.upper_chances], [lower, upper])
    assert ((lower <= middle) & (middle <= upper) & (middle > 0)).all()
    for begin, end in pairwise(model.pairs.first_outcome):
        assert abs(sum(map(Fraction, middle[begin:end])) - 1) <= (end - begin + 2) * 2.0**-52


@pytest.mark.parametrize(
    ("lower", "upper", "middle"),
    [
        ([0.1, 0], [0.2, 1], [0.15, 0.85]),
        ([0.1, 0.2, 0.7, 0], [0.5, 0.5, 0.9, 0.3], [0.1, 0.2, 0.7]),
        ([0.01, 0.29, 0.7, 0], [0.5, 0.5, 0.9, 0.3], [0.01, 0.29, 0.7]),  # a little below 1
        ([0, 0, 0], [0.25, 0, 0.75], [0.25, 0.75]),
        ([0.30000000000000004, -1e-17], [0.3, 1 + 1e-15], [0.3, 0.7]),
        (["10%", "C"], ["1/5", "C"], [0.15, 0.85]),
    ],
)
def test_the_middle_is_that_of_the_chances_that_the_row_allows(lower, upper, middle):
    assert one_row(lower, upper).pairs.probabilities.tolist() == pytest.approx(middle, abs=1e-15)


@pytest.mark.parametrize(
    ("lower", "upper"),
    [([0.333] * 3, [0.333] * 3), ([0.1] * 3, [0.3333] * 3), ([0.334] * 3, [0.5] * 3)],
)
def test_thirds_that_were_rounded_are_thirds(lower, upper):
    with pytest.warns(mk.ModelNote, match="limits of state 0 sum to .*rounding explains"):
        model = one_row(lower, upper)
    assert [*model.lower_chances, *model.upper_chances] == pytest.approx([1 / 3] * 6, abs=1e-16)
    assert np.array_equal(model.replace(terminal=[1]).lower_chances, model.lower_chances)


def test_normalize_mends_only_what_rounding_could_have_done():
    with pytest.raises(mk.ModelError, match="upper limits of state 0 sum to 0.96.*normalize"):
        one_row([0.1, 0.1], [0.24, 0.72])
    model = one_row([0.1, 0.1], [0.24, 0.72], normalize=True)
    assert model.lower_chances.tolist() == pytest.approx([0.25, 0.75])
    with pytest.raises(mk.ModelError, match="lower limits of state 0 sum to 1.5.*Correct them.$"):
        one_row([0.7, 0.8], [0.9, 0.9], normalize=True)


def test_limits_around_a_hundred_are_percentages(read):
    text = "From;To;Lower (%);Upper (%)\na;a;7,5;20\na;b;80;92,5\nb;a;1;2\nb;b;C;C\n"
    with pytest.warns(mk.ModelNote, match="percentages"):
        model = read(text)
    assert model.to_frame()[:, 2:].rows() == [(0.075, 0.2), (0.8, 0.925), (0.01, 0.02), (0, 1)]
    assert one_row([0.0] * 200, [1.0] * 200).upper_chances.min() == 1


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "0.1,0.3",
            "0.3,0.1",
            "line 3: state 'new', action 'run' leads to 'worn'.*above the upper",
        ),
        ("0.7,0.9", "0.7,9", "line 2: state 'new', action 'run' .*from 0 to 1"),
        ("0.1,0.3", "-0.1,0.3", "line 3: .*from 0 to 1"),
        ("0.1,0.3", "0.1,inf", "line 3: .*from 0 to 1"),
        ("0.1,0.3", ",0.3", "line 3: the 'lower' cell is empty"),
        ("0.1,0.3", "0.1,wide", "line 3: 'wide' in column 'upper' is not a number"),
        ("0.5,0.75", "0.2,0.25", "lines 4-5: the upper limits of state 'worn', action 'run' sum"),
        ("0.1,0.3", "0.5,0.6", "lines 2-3: the lower limits of state 'new', action 'run' sum"),
        ("upper", "note", "the column 'lower', but neither 'upper' nor 'probability'"),
        ("reward", "duration", "not with rates or durations"),
    ],
)
def test_a_fault_in_the_limits_is_named_with_its_line(read, old, new, message):
    with pytest.raises(mk.ModelError, match=message):
        read(MACHINE.replace(old, new))


def test_limits_of_one_move_add_up_unless_a_column_tells_scenarios_apart():
    table = {"state": [0] * 4, "next_state": [0, 1] * 2, "lower": [0.2] * 4, "upper": [0.8] * 4}
    with pytest.warns(mk.ModelNote, match="row 2: this move has an earlier row. The limits add"):
        assert mk.read(table, terminal=1).pairs.n_outcomes == 4
    with (
        pytest.warns(mk.ModelNote, match="ignored 'season'"),
        pytest.raises(mk.ModelError, match="'season' tells apart several sets of limits"),
    ):
        mk.read(table | {"season": ["wet", "wet", "dry", "dry"]}, terminal=1)


def test_limits_beside_probabilities_or_rates_are_ignored_with_a_note():
    table = {"state": [0, 1], "next_state": [1, 0], "lower": [0.5] * 2, "upper": [1.0] * 2}
    with pytest.warns(mk.ModelNote, match="ignored 'lower', 'upper'.*remove the column 'p'"):
        assert not mk.read(table | {"p": [1, 1]}).has_intervals
    with pytest.warns(
        mk.ModelNote, match="ignored 'lower', 'upper', which a model has no use for.$"
    ):
        assert mk.read(table | {"rate": [2, 3]}).rates.tolist() == [2, 3]


@pytest.mark.parametrize("corner", ["from", "to", ""])
def test_the_states_of_a_square_table_may_be_called_lower_and_upper(read, corner):
    model = read(f"{corner},lower,upper\nlower,0.9,0.1\nupper,0.2,0.8\n")
    assert model.to_arrays()[0].toarray().tolist() == [[0.9, 0.1], [0.2, 0.8]]


POLICY = {"new": "run", "worn": "run"}
BANDIT = {"state": [0], "action": [0], "next_state": [0], "lower": [1], "upper": [1], "reward": [1]}


@pytest.mark.parametrize(
    "use",
    [
        lambda m: m.to_arrays(),
        lambda m: m.follow("uniform"),
        lambda m: mk.simulate(m, POLICY, steps=3),
        lambda m: mk.monte_carlo(m, POLICY),
        lambda m: mk.return_variance(m, POLICY),
        lambda m: mk.to_env(m),
        lambda m: mk.learn(m, mk.QLearning()),
        lambda m: mk.TreeSearch(m),
        lambda m: mk.regret(mk.read(BANDIT), mk.UCB(), steps=5),
        lambda m: mk.cohort(m, 3, POLICY),
        lambda m: mk.compare({"a": m.follow(POLICY)}, 3, cost="reward", effect="reward"),
        lambda m: mk.POMDP(m, np.ones((2, 3, 1))),
        lambda m: mk.write(m, "never.mdp"),
        lambda m: mk.chains.stationary(m.follow(POLICY)),
        lambda m: mk.chains.evolve(m.follow(POLICY), 2),
        lambda m: mk.chains.hitting_time(m.follow(POLICY), "scrap"),
        lambda m: mk.chains.rescale(m.follow(POLICY), 2),
    ],
)
def test_nothing_takes_the_middle_for_the_truth(read, use):
    with pytest.raises(mk.ModelError, match=r"has intervals.*solution\.nature.*middle\(\)"):
        use(read(discount=0.9, start="new"))


def test_intervals_go_neither_with_time_nor_by_step(read):
    for use in (lambda: read(rates=True), lambda: read().replace(durations=2)):
        with pytest.raises(mk.ModelError, match="not with rates or durations"):
            use()
    with pytest.raises(mk.ModelError, match="lower and upper limits is not served"):
        mk.read(read().to_frame().with_columns(step=pl.lit(0)), by_step=True)


def test_convert_keeps_the_intervals_unless_it_is_asked_for_the_middle(read, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    read()
    assert "intervals" in run("convert m.csv m.xlsx").stdout
    assert mk.read("m.xlsx").to_frame().rows() == ROWS
    assert answer("convert m.csv plain.csv --middle")["transitions"] == 5
    assert mk.read("plain.csv").to_frame()["probability"][0] == pytest.approx(0.8)
