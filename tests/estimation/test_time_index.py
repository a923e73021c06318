"""A pandas index of times says in which order the rows happened."""

import numpy as np
import pandas as pd
import pytest

import markovkit as mk

DAYS = pd.date_range("2024-01-01", periods=12)
CYCLE, SHUFFLE = list("abc" * 4), [3, 0, 7, 11, 2, 9, 1, 5, 10, 4, 8, 6]
TIMES = {
    "dates": DAYS,
    "zoned": DAYS.tz_localize("Europe/Paris"),
    "periods": DAYS.to_period("D"),
    "durations": DAYS - DAYS[0],
    "objects": pd.Index(DAYS.date),
    "text": pd.Index(DAYS.strftime("%d %b %Y")),
}


def is_cycle(fit, times=1):
    return (fit.counts.toarray() == times * np.array([[0, 4, 0], [0, 0, 4], [3, 0, 0]])).all()


@pytest.mark.parametrize("kind", TIMES)
def test_a_series_is_fitted_in_the_order_of_its_times(kind):
    series = pd.Series(CYCLE, TIMES[kind])
    assert is_cycle(fit := mk.fit(series))
    assert not fit.notes
    with pytest.warns(mk.ModelNote, match="put in the order of its index"):
        assert is_cycle(mk.fit(series.iloc[SHUFFLE]))
    with pytest.warns(mk.ModelNote, match="put in the order of its index"):
        assert is_cycle(mk.fit([series[::-1], series, series.iloc[SHUFFLE]]), times=3)


def test_a_hidden_chain_is_fitted_in_that_order_and_reads_no_other():
    levels = np.repeat([0, 9], 6) + np.random.default_rng(0).normal(size=12)
    shuffled = pd.Series(levels, DAYS).iloc[SHUFFLE]
    with pytest.warns(mk.ModelNote, match="put in the order of its index"):
        fit = mk.fit(shuffled, hidden=2, starts=2)
    assert fit.to_frame()["state"].to_list() == [0] * 6 + [1] * 6
    for seen in shuffled, [shuffled], shuffled.to_frame():
        with pytest.raises(mk.ModelError, match=r"goes back.*sort_index"):
            fit.model.viterbi(seen)


@pytest.mark.parametrize(
    "index",
    [
        DAYS[:6].append(DAYS[:6]),
        DAYS[:0:-1].insert(4, pd.NaT),
        pd.Index([*range(7, 13), *range(1, 7)], name="month"),
        pd.MultiIndex.from_product([["x", "y"], DAYS[:6]]),
    ],
    ids=["repeated", "blank", "comes round", "two journeys"],
)
def test_times_that_leave_the_order_open_are_refused(index):
    series = pd.Series(CYCLE, index)
    with pytest.raises(mk.ModelError, match=r"goes back.*to_numpy"):
        mk.fit(series)


def test_an_index_that_orders_no_steps_changes_nothing():
    assert is_cycle(mk.fit(pd.Series(CYCLE, SHUFFLE)))
    assert is_cycle(mk.fit(pd.Series(CYCLE, DAYS[:6].repeat(2))))
    for journey in CYCLE, " > ".join(CYCLE):
        assert is_cycle(mk.fit(pd.Series([journey] * 3, DAYS[[1, 0, 1]])), times=3)


@pytest.mark.parametrize("kind", ["dates", "durations"])
def test_times_without_a_name_count_as_a_column_of_a_frame(kind):
    series = pd.Series(CYCLE, TIMES[kind]).iloc[SHUFFLE]
    for log in series.to_frame("state"), {"state": series}:
        with pytest.raises(mk.ModelError, match="'time index' goes back.*sort_by='time index'"):
            mk.fit(log)
        assert is_cycle(mk.fit(log, sort_by="time index"))
    panel = pd.DataFrame({"episode": [0] * 12 + [1] * 12, "state": CYCLE * 2}, DAYS.append(DAYS))
    assert is_cycle(mk.fit(panel), times=2)
