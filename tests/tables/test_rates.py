"""Tables of rates and of durations, against closed forms and the same models from arrays."""

import numpy as np
import polars as pl
import pytest

import markovkit as mk

without_notes = pytest.mark.filterwarnings("error::markovkit.ModelNote")


@pytest.fixture
def read(tmp_path):
    def read_text(text, **options):
        (tmp_path / "m.csv").write_text(text)
        return mk.read(tmp_path / "m.csv", **options)

    return read_text


def average(model, **options):
    return mk.solve(model, mk.Average(), **options).values[0]


@pytest.mark.parametrize(
    ("text", "rates"),
    [
        ("from,to,rate\nup,down,1\ndown,up,3", None),
        ("Repairs\n\nFrom;To;Rate (per day)\nup;down;0,5\ndown;up;1,5", None),
        ("from,to,intensity\nup,up,-1\nup,down,1\ndown,up,3\ndown,down,C", None),
        ("from,to,rate\nup,up,7\nup,down,1\ndown,up,3", None),
        ("from,to,p\nup,down,1\ndown,up,3", True),
        (",up,down\nup,-1,1\ndown,3,-3", True),
        (",up,down\nup,,1\ndown,3,-", True),
        (",up,down\nup,C,1\ndown,3,C", True),
        (",up,down\nup,0,100\ndown,300,0", True),
        ("up,down\n-1,1\n3,-3", True),
        ("-1,1\n3,-3", True),
        ("0 1\n3 0", True),
    ],
)
@without_notes
def test_a_machine_is_up_for_three_quarters_of_the_time(read, text, rates):
    chain = read(text, rates=rates)
    assert isinstance(chain, mk.Chain)
    assert mk.chains.stationary(chain).values == pytest.approx([0.75, 0.25])


@without_notes
def test_a_cost_is_paid_at_the_jump_and_a_cost_rate_accrues(read):
    model = read("from,to,rate,cost,Cost rate\nup,down,2,10,0\ndown,up,6,0,8")
    assert (model.costs, average(model)) == (True, pytest.approx(0.75 * 2 * 10 + 0.25 * 8))
    with pytest.warns(mk.ModelNote, match="'cost' is read as paid once.*'cost_rate'"):
        assert average(read("from,to,rate,cost\nup,down,2,10\ndown,up,6,0")) == pytest.approx(15)


def test_a_jump_to_the_same_state_pays(read):
    text = "from,to,rate,reward:a,reward_rate:b\nup,up,5,2,4\nup,down,1,0,\ndown,up,3,0,0"
    assert [average(read(text), reward=name) for name in "ab"] == pytest.approx([7.5, 3])


@pytest.mark.parametrize("title", ["reward", "reward_rate", "reward (per day)"])
def test_a_reward_beside_a_square_table_accrues(read, title):
    model = read(f",up,down,{title}\nup,-2,2,8\ndown,6,-6,0", rates=True)
    assert average(model) == pytest.approx(6)


@pytest.mark.parametrize("unit", ["$/yr", "per 1 year", "hours per annum", "$", "per unit of time"])
def test_titles_that_agree_on_the_unit_of_time_are_read(read, unit):
    model = read(f"from,to,rate (per year),reward rate ({unit})\nup,down,2,8\ndown,up,6,0")
    assert average(model) == pytest.approx(6)


def test_a_state_without_a_row_of_rates_is_never_left(read):
    with pytest.warns(mk.ModelNote, match="no row for 'dead'"):
        chain = read(",well,ill,dead\nwell,-2,2,0\nill,0,-4,4", rates=True)
    assert mk.chains.hitting_time(chain, "dead")["well"] == pytest.approx(1 / 2 + 1 / 4)


def test_beside_probabilities_a_rate_counts_only_if_asked_for(read):
    text = "from,to,p,rate\nup,down,1,1\ndown,up,1,3"
    with pytest.warns(mk.ModelNote, match="ignored 'rate'"):
        assert read(text).rates is None
    with pytest.warns(mk.ModelNote, match="ignored 'p'"):
        assert read(text, rates=True).rates.tolist() == [1, 3]


@pytest.mark.parametrize(
    "text",
    [
        "from,to,p,reward,duration\na,a,0.5,6,2\na,b,0.5,6,\nb,a,1,0,5",
        ",a,b,reward,Duration (h)\na,0.5,0.5,6,2\nb,1,0,0,5",
    ],
)
def test_durations_make_the_average_one_for_a_unit_of_time(read, text):
    with pytest.warns(mk.ModelNote, match="is read as the time that each step takes"):
        assert average(read(text)) == pytest.approx(2 * 6 / (2 * 2 + 5))


@pytest.mark.parametrize(
    ("text", "rates", "message"),
    [
        ("from,to,rate\na,b,1\na,c,-2\nb\nc", None, "line 3: .*'c' at a negative rate -2"),
        (",a,b\na,0,1\nb,-2,0", True, "line 3: .*negative rate"),
        (",a,b\na,-1,1\nb,2,-3", True, "line 3: the diagonal of state 'b' is -3.*0 or -2"),
        ("from,to,rate\na,b,1\nb,a,2\nb,b,-3", None, "lines 3-4: the diagonal"),
        (",a,b\na,-1,2\nb,1,-2", True, "transpose"),
        ("to,a,b\na,0,2\nb,1,0", True, "Transpose"),
        (",a,b\na,0.9,0.1\nb,0.5,0.5", True, "leave out rates=True"),
        ("from,to,rate\na,a,90%\na,b,10%\nb,a,1", None, "title them 'probability'"),
        ("from,to,rate\nup,down,1\ndown,up,2\nDown,out,1\nout", None, "line 4: .*mean 'down'"),
        ("from,to,rate\nup,down,1\ndown,up,2\ndown.,out,1\nout", None, "line 4: .*mean 'down'"),
        ("from,to,rate\na,b,2\nb,a,1", False, "no column 'probability'"),
        ("from,to,rate\na,b,C\nb,a,1", None, "line 2: .*only the diagonal may be C"),
        ("arm,from,to,rate\nx,a,b,1\nx,b,a,2\ny,a,b,3\ny,b,a,4", None, "'arm' tells apart"),
        ("from,to,rate,cost ($/day)\na,b,2,1\nb,a,1,0", None, "Title it 'cost_rate'"),
        ("from,to,rate,cost per year\na,b,2,1\nb,a,1,0", None, "Title it 'cost_rate'"),
        ("from,to,rate (per year),cost rate ($/h)\na,a,2,1", None, "per year, but .* per hour"),
        ("from,to,rate [1/wk],cost_rate:a (per 30 days)\na,a,2,1", None, "per week, .* per day"),
        ("from,to,rate (per person-year),cost_rate (/mo)\na,a,2,1", None, "per year, .* per month"),
        (",a,b,cost:x (/s),cost:y (/min)\na,0,2,1,1\nb,1,0,1,1", True, "per second, .* per minute"),
        ("from,to,rate (per day),cost rate (per 30 days)\na,a,2,1", None, "30 of them"),
        ("from,to,rate (/100 person-years),cost rate (/yr)\na,a,2,1", None, "100 of them"),
        ("from,to,p,duration,cost (per day)\na,a,1,3,2", None, "Multiply it by the duration"),
        ("from,to,rate,cost\na,b,2,1\nb,b,0,4", None, "line 3: .*'cost_rate'"),
        ("from,to,rate,cost_rate\na,b,2,1\nb,,,4", None, "line 3: .*never accrues"),
        ("from,to,rate,cost_rate\na,b,2,1\na,a,1,2\nb", None, "lines 2-3: .*both 1 and 2"),
        ("from,to,rate,cost_rate\na,b,2,\nb,a,1,2", None, "line 2: .*is empty"),
        ("from,to,p,cost_rate\na,a,1,2", None, "needs rates"),
        ("from,to,p,duration\na,a,0.5,1\na,b,0.5,2\nb", None, "lines 2-3: .*both 1 and 2"),
        ("from,to,p,duration\na,b,1,1\nb,a,1,0", None, "line 3: the duration of state 'b' is 0"),
        (",a,b,duration\na,0,1,1\nb,2,0,1", True, "not both"),
    ],
)
@pytest.mark.filterwarnings("ignore::markovkit.ModelNote")
def test_bad_input_is_named_with_its_line(read, text, rates, message):
    with pytest.raises(mk.ModelError, match=message):
        read(text, rates=rates)


@pytest.mark.parametrize(
    ("text", "rates", "message"),
    [
        ("from,to,rate\na,b,1\nb,a,2\na,b,3", None, "line 4: .*add up"),
        ("from,to,rate\na,b,0.4\na,c,0.6\nb\nc", None, "add up as probabilities do"),
        ("from,to,p\na,a,0.4\na,b,0.6\nb", True, "leave out rates=True"),
        ("from,to,rate (%)\na,b,5\nb", None, "not scaled"),
        ("from,to,rate,duration\na,b,5,0.2\nb", None, "ignored 'duration'"),
    ],
)
def test_a_reading_that_may_not_be_meant_is_told(read, text, rates, message):
    with pytest.warns(mk.ModelNote, match=message):
        assert read(text, rates=rates).rates is not None


def drawn(kind):
    """State 3 is terminal and earns once. With rates, an action of state 2 stays for ever."""
    rng = np.random.default_rng(0)
    weights = rng.random((4, 2, 4)) * ~np.eye(4, dtype=bool)[:, None]
    rewards = {"stay": rng.random(4), "jump": rng.random((4, 2, 4)), "even": np.ones((4, 2, 4))}
    if kind == "durations":
        return mk.MDP(weights, rewards, normalize=True, terminal=[3], durations=weights.sum(2))
    weights[2, 0] = 0
    accruing = {"jump": rng.random((4, 2))} if kind == "mixed" else None
    return mk.MDP(weights, rewards, rates=True, terminal=[3], reward_rate=accruing)


def assert_alike(copy, model):
    field = "durations" if model.rates is None else "rates"
    assert getattr(copy, field) == pytest.approx(getattr(model, field), rel=1e-15)
    for name in model.rewards:
        ours, theirs = (mk.solve(each, mk.Discounted(0.8), reward=name) for each in (copy, model))
        assert ours.q == pytest.approx(theirs.q, rel=1e-5, nan_ok=True)


@pytest.mark.parametrize("kind", ["rates", "mixed", "durations"])
@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".xlsx"])
@pytest.mark.filterwarnings("error::markovkit.ModelNote", "ignore:.*that each step takes")
def test_a_written_table_reads_as_the_same_model(tmp_path, kind, suffix):
    mk.write(model := drawn(kind), tmp_path / f"m{suffix}")
    assert_alike(mk.read(tmp_path / f"m{suffix}"), model)


@pytest.mark.parametrize("kind", ["rates", "mixed", "durations"])
def test_arrays_make_the_same_model(kind):
    *arrays, keywords = (model := drawn(kind)).to_arrays(timing=True)
    assert_alike(mk.MDP.from_pairs(*arrays, **keywords), model)


def test_arrays_never_drop_a_reward(read):
    assert_alike(mk.MDP.from_pairs(*drawn("rates").to_arrays(), rates=True), drawn("rates"))
    with pytest.raises(mk.ModelError, match="timing=True"):
        drawn("mixed").to_arrays()
    with pytest.raises(mk.ModelError, match="to itself"):
        read("from,to,rate,cost\na,a,5,2\na,b,1,0\nb").to_arrays()
    model = read("from,to,rate,cost,cost_rate\nup,down,2,10,0\ndown,up,6,0,8")
    *arrays, keywords = model.to_arrays(timing=True)
    assert average(mk.MDP.from_pairs(*arrays, **keywords)) == pytest.approx(17)


@without_notes
def test_rates_that_sum_to_one_come_back_as_rates():
    frame = pl.DataFrame({"state": [0, 0, 1], "to": [0, 1, 0], "rate": [0.5, 0.5, 1]})
    chain = mk.Chain.from_table(frame, rates=True)
    assert mk.Chain.from_table(chain.to_frame()).rates.tolist() == [0.5, 0.5, 1]
