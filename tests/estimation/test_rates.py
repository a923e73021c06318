"""Rates from visits at any times, against msm, closed forms and SciPy's matrix exponential."""

import pickle
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from command_line import answer, run
from scipy.linalg import expm
from scipy.optimize import minimize
from scipy.stats import chi2

import markovkit as mk

CAV = {  # msm's rate and its 95% limits
    (1, 2): (0.12787, 0.11135, 0.14684),
    (1, 4): (0.04250, 0.03412, 0.05294),
    (2, 1): (0.22512, 0.16755, 0.30247),
    (2, 3): (0.34261, 0.27317, 0.42970),
    (2, 4): (0.04021, 0.01129, 0.14324),
    (3, 2): (0.13062, 0.07952, 0.21457),
    (3, 4): (0.30648, 0.23822, 0.39429),
}
ILLNESS = {(0, 1): 0.3, (1, 0): 0.2, (0, 2): 0.1, (1, 2): 0.4}
SHAPES = {
    "illness": ILLNESS,
    "repeated eigenvalues": {(0, 1): 0.5, (1, 2): 0.5, (2, 3): 0.5},
    "complex eigenvalues": {(0, 1): 1.0, (1, 2): 1.0, (2, 0): 1.0},
    "fast beside slow": {(0, 1): 0.05, (1, 2): 4.0, (2, 0): 0.1},
}


def generator(rates):
    size = np.max(list(rates)) + 1
    matrix = np.zeros((size, size))
    matrix[*np.transpose(list(rates))] = list(rates.values())
    return matrix - np.diag(matrix.sum(axis=1))


def log_of(before, after, gaps):
    """An episode for each pair of visits."""
    before, after, gaps = np.broadcast_arrays(before, after, gaps)
    times, states = np.c_[0 * gaps, gaps].ravel(), np.c_[before, after].ravel()
    return pl.DataFrame({"episode": np.arange(len(times)) // 2, "t": times, "state": states})


def drawn(rates, count, seed):
    rng, matrix = np.random.default_rng(seed), generator(rates)
    lengths, which = rng.uniform(0.1, 2.5, 20), rng.integers(20, size=count)
    before = rng.choice(np.flatnonzero(matrix.diagonal()), count)
    rows = expm(lengths[:, None, None] * matrix)[which, before]
    return before, (rows.cumsum(axis=1) < rng.random((count, 1))).sum(axis=1), lengths[which]


def test_the_fit_of_cav_is_that_of_msm(shared_data):
    options = {"episode": "PTNUM", "time": "years", "allowed": list(CAV)}
    fit = mk.fit(shared_data / "logs" / "cav.csv", exact=4, **options)
    assert -2 * fit.log_likelihood == pytest.approx(3968.7979, abs=1e-4)
    for move, (rate, *limits) in CAV.items():
        assert fit.rates[move] == pytest.approx(rate, abs=1e-4)
        assert fit.intervals()[move] == pytest.approx(limits, abs=1.5e-4)  # msm stops short
    deaths = [mk.chains.evolve(fit.model, 10, start=state)[4] for state in (1, 2, 3)]
    assert deaths == pytest.approx([0.5052, 0.6849, 0.8646], abs=1e-4)
    inexact = mk.fit(shared_data / "logs" / "cav.csv", **options)
    assert -2 * inexact.log_likelihood == pytest.approx(3986.0871, abs=1e-4)


@pytest.mark.parametrize("shape", SHAPES)
def test_no_search_with_scipys_exponential_finds_likelier_rates(shape):
    rates = SHAPES[shape]
    before, after, gaps = drawn(rates, 3000, 1)
    lengths, which = np.unique(gaps, return_inverse=True)

    def loss(logs):
        matrix = generator(dict(zip(rates, np.exp(logs), strict=True)))
        return -np.log(expm(lengths[:, None, None] * matrix)[which, before, after]).sum()

    fit = mk.fit(log_of(before, after, gaps), time="t", allowed=rates.keys())
    ours, theirs = np.log([fit.rates[m] for m in rates]), minimize(loss, np.log([*rates.values()]))
    assert -fit.log_likelihood == pytest.approx(loss(ours), abs=1e-8)
    assert loss(ours) <= theirs.fun + 1e-8
    assert ours == pytest.approx(theirs.x, abs=1e-3)


@pytest.mark.parametrize("shape", ["illness", "complex eigenvalues"])
@pytest.mark.slow
def test_intervals_cover_the_true_rates_as_often_as_they_say(shape):
    rates, covered = SHAPES[shape], []
    for seed in range(60):
        fit = mk.fit(log_of(*drawn(rates, 500, seed)), time="t", allowed=list(rates))
        found = fit.intervals(0.9)
        covered += [found[move].lower <= rate <= found[move].upper for move, rate in rates.items()]
    assert 0.84 <= np.mean(covered) <= 0.96


@pytest.mark.filterwarnings("ignore::markovkit.ModelNote")
@pytest.mark.slow
def test_the_interval_of_a_move_that_was_seen_but_does_not_exist_mostly_holds_0():
    rates = {(0, 1): 0.4, (1, 2): 0.4}
    fits = [mk.fit(log_of(*drawn(rates, 500, seed)), time="t") for seed in range(40)]
    assert sum(fit.intervals()[0, 2].lower == 0 for fit in fits) >= 37


def test_exactly_equal_rates_are_found():
    # With both rates log 2, the first state is kept with chance 1/2, and the second is log(2)/2.
    counts = np.round(20_000 * np.array([0.5, np.log(2) / 2, 0.5 - np.log(2) / 2])).astype(int)
    fit = mk.fit(log_of(0, np.repeat([0, 1, 2], counts), 1), time="t", allowed=[(0, 1), (1, 2)])
    assert [fit.rates[0, 1], fit.rates[1, 2]] == pytest.approx([np.log(2)] * 2, abs=2e-4)


def test_where_every_entry_is_exact_a_rate_is_moves_over_time_at_risk():
    rng, rates = np.random.default_rng(2), np.array([1e4, 1e-3, 1.0])
    states = np.arange(301) % 3
    times = np.append(0, rng.exponential(1 / rates[states[:-1]]).cumsum())
    fit = mk.fit({"t": times, "state": states}, time="t", exact=[0, 1, 2])
    for state, exposure in enumerate(np.bincount(states[:-1], np.diff(times))):
        move = state, (state + 1) % 3
        assert fit.rates[move] == pytest.approx(100 / exposure, rel=1e-6)
        assert fit.intervals()[move].upper == pytest.approx(100 / exposure * np.exp(0.196), 1e-4)


@pytest.mark.parametrize("unit", [1e-20, 1 / 365, 3e7, 1e20])
def test_the_unit_of_time_only_scales_the_rates(unit):
    before, after, gaps = drawn(ILLNESS, 400, 3)
    plain, scaled = (
        mk.fit(log_of(before, after, gaps * each), time="t", exact=2).to_frame().to_numpy()[:, 2:]
        for each in (1, unit)
    )
    assert scaled * unit == pytest.approx(plain, rel=1e-4)


def test_a_move_that_never_happens_has_the_rate_0_and_a_likelihood_ratio_limit():
    log = log_of([0] * 50 + [1] * 4, [0] * 50 + [1, 1, 2, 2], 2.0)
    with pytest.warns(mk.ModelNote, match=r"rate is 0 for the move \(0, 2\)"):
        fit = mk.fit(log, time="t", allowed=[(0, 2), (1, 2)])
    assert fit.rates[0, 2] == 0
    assert fit.rates[1, 2] == pytest.approx(np.log(2) / 2)
    assert fit.intervals()[0, 2] == pytest.approx((0, chi2.ppf(0.95, 1) / 2 / 100), rel=1e-3)
    assert fit.intervals()[2, 0] == (0, 0)


@pytest.mark.parametrize(
    ("log", "allowed"),
    [
        (log_of(0, 1, np.linspace(0.5, 2, 30)), [(0, 1)]),
        (log_of([0, 0, 1, 1] * 10, [0, 1, 0, 1] * 10, 1.0), None),
        (log_of([0, 1] * 10, [1, 0] * 10, 1.0), None),
        (log_of(0, [0, 2] * 50, 1.0), [(0, 1), (1, 2)]),
    ],
)
def test_a_rate_without_a_maximum_is_refused(log, allowed):
    with pytest.raises(mk.ModelError, match="no upper limit to the rate of the move"):
        mk.fit(log, time="t", allowed=allowed, states=[0, 1, 2])


def test_a_rate_that_the_visits_say_nothing_of_is_refused():
    with pytest.raises(mk.ModelError, match=r"do not determine the rate of the move \(2, 0\)"):
        mk.fit(log_of(0, [0, 1] * 5, 1), time="t", states=[0, 1, 2], allowed=[(0, 1), (2, 0)])


def test_dates_in_any_order_give_rates_in_the_stated_unit():
    before, after, gaps = drawn(ILLNESS, 900, 4)
    days = log_of(before, after, np.ceil(365 * gaps).astype(int))
    dates = [date(2020, 1, 1) + timedelta(day) for day in days["t"]]
    dated = days.with_columns(t=pl.Series(dates)).sample(fraction=1, shuffle=True, seed=0)
    expected = mk.fit(days, time="t", exact=2).rates.toarray()
    spans = dated.with_columns(pl.col("t") - dates[0])
    for log in (dated, dated.cast({"t": pl.String}), spans, dated.to_dicts()):
        fit = mk.fit(log, time="t", exact=2)
        assert fit.rates.toarray() == pytest.approx(expected, rel=1e-6)
        assert "Times are in days" in fit.reading
    yearly = mk.fit(dated, time="t", exact=2, unit="years")
    assert yearly.rates.toarray() == pytest.approx(365.25 * expected, rel=1e-5)


def test_a_visit_without_a_state_is_passed_over():
    log = {"episode": [1, 1, 1, 2, 2], "t": [0, 1, 3, 0, 3], "state": ["a", None, "b", "a", "a"]}
    with pytest.warns(mk.ModelNote, match="the state is blank"):
        fit = mk.fit(log, time="t", terminal="b")
    assert fit.rates["a", "b"] == pytest.approx(np.log(2) / 3)
    assert fit.model.terminal.tolist() == [False, True]
    assert pickle.loads(pickle.dumps(fit)).rates["a", "a"] == -fit.rates["a", "b"]


@pytest.fixture
def visits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(*more):
        rows = ["1,0,well", "1,2,ill", "2,0,well", "2,2,well", "3,0,ill", "3,1,dead", "4,0,ill"]
        (tmp_path / "v.csv").write_text("\n".join(["id,t,state", *rows, "4,3,ill", *more]))
        return "v.csv"

    return write


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (["1,2,well"], {}, "lines 3, 10: two visits have the same 't'"),
        (["1,3,well"], {"allowed": [("well", "ill"), ("ill", "dead")]}, "lines 3, 10: .*allowed="),
        (["3,5,well"], {"terminal": "dead"}, "lines 7, 10: .*terminal="),
        (
            ["2,3,dead"],
            {"allowed": [("well", "ill"), ("ill", "dead")], "exact": "ill"},
            "lines 5, 10: .*exact=",
        ),
        (["1,,well"], {}, "line 10: the 't' cell is empty"),
        (["1,inf,well"], {}, "line 10"),
        ([], {"allowed": [("well", "il")]}, "Did you mean 'ill'"),
        ([], {"allowed": ("well", "ill")}, "pairs of states"),
        ([], {"allowed": [("ill", "ill")]}, "staying has no rate"),
        ([], {"exact": "died"}, "no state"),
        ([], {"exact": True}, "exact= names states"),
        (["1,1e20,ill"], {}, "lines 3, 10: .* far apart"),
        ([], {"unit": "years"}, "is for dates"),
        ([], {"episode": None}, "'id' seems to tell journeys apart"),
        ([], {"time": "id"}, "two purposes"),
        ([], {"time": None, "exact": "dead"}, "exact= .* is for a fit of rates"),
        *(
            ([], {keyword: value}, f"{keyword}= has no meaning for a fit of rates")
            for keyword, value in [("order", 2), ("prior", 0), ("unseen", "stay"), ("wide", True)]
        ),
        ([], {"discount": 0.9}, "discount= has no meaning"),
        ([], {"reward": "t"}, "reward= has no meaning"),
    ],
)
def test_bad_input_is_named(visits, rows, options, message):
    with pytest.raises(mk.ModelError, match=message):
        mk.fit(visits(*rows), **{"episode": "id", "time": "t"} | options)


def test_columns_that_would_change_the_answer_are_not_passed_over_in_silence():
    log = log_of(0, [0, 1], 1)
    for title in ("action", "next_state"):
        with pytest.raises(mk.ModelError, match=f"no use for the column '{title}'"):
            mk.fit(log.with_columns(pl.lit(1).alias(title)), time="t", exact=1)
    with pytest.warns(mk.ModelNote, match="did not use 'died'"):
        mk.fit(log.with_columns(died=1), time="t", exact=1)
    with pytest.raises(mk.ModelError, match="may be a date or a number"):
        mk.fit(log.with_columns(t=pl.col("t") * 100 + 20240115), time="t", exact=1)


def test_what_needs_steps_is_refused(visits):
    fit = mk.fit(visits(), episode="id", time="t", exact="dead")
    for name in ("markov_test", "constancy_test", "orders", "counts", "behaviour"):
        with pytest.raises(mk.ModelError, match=f"fit.{name} needs a fit of steps"):
            getattr(fit, name)
    with pytest.raises(mk.ModelError, match="improve"):
        mk.improve(fit, mk.Discounted(0.9))
    with pytest.raises(mk.ModelError, match="report"):
        mk.report(fit, "page.html")
    with pytest.raises(mk.ModelError, match="plot"):
        mk.plot(fit)


def test_the_command_prints_and_writes_the_same_fit(visits):
    fit = mk.fit(visits(), episode="id", time="t", exact="dead")
    line = (
        "fit v.csv --episode id --time t --exact dead --allowed well,ill --allowed \"'ill', dead\""
    )
    found = answer(f"{line} --out m.npz")
    assert found["log_likelihood"] == fit.log_likelihood
    assert found["transitions"] == fit.to_frame().to_dicts()
    assert np.array_equal(mk.read("m.npz").rates, fit.model.rates)
    assert "log-likelihood" in run(line).stdout
    assert "is not one move" in run(f"{line} --allowed well", 2).output
    assert "order= has no meaning" in run(f"{line} --order 2", 2).output
