import json

import numpy as np
import polars as pl
import pytest

import markovkit as mk


@pytest.fixture
def case(shared_data):
    expected = json.loads((shared_data / "logs" / "expected.json").read_text())
    return lambda name: (shared_data / "logs" / name, expected[name])


def matrix(fit):
    return fit.model.pairs.matrix().toarray()


def test_rain_on_alofi_has_the_published_matrix_and_test(case):
    path, expected = case("alofi_rain.csv")
    fit, published = mk.fit(path), expected["published"]
    assert list(map(str, fit.states)) == expected["states"]
    assert fit.counts.toarray().tolist() == expected["computed"]["counts"]
    assert matrix(fit) == pytest.approx(np.array(published["matrix"]), abs=1e-7)
    assert mk.chains.long_run(fit.model).values == pytest.approx(published["stationary"], abs=1e-7)
    pearson = published["order_1_vs_2_pearson"]
    assert fit.markov_test()[:3] == pytest.approx(tuple(pearson.values()), rel=1e-6)


def test_the_second_order_gains_the_known_likelihood_on_alofi(case):
    path, expected = case("alofi_rain.csv")
    rain = pl.read_csv(path, infer_schema=False)["rain"].to_list()
    gain = mk.fit(rain).orders(2)[1].log_likelihood - mk.fit(rain[1:]).orders(1)[0].log_likelihood
    assert 2 * gain == pytest.approx(expected["computed"]["order_1_vs_2_G2"])


def test_a_wide_panel_is_pooled_or_taken_a_wave_at_a_time(case):
    path, expected = case("holson.csv")
    assert mk.fit(path).counts.toarray().tolist() == expected["computed"]["pooled_counts"]
    with pytest.warns(mk.ModelNote, match="did not use 'time3'"):
        first = mk.fit(path, wide=["time1", "time2"])
    published = np.array(expected["published"]["matrix_time1_to_time2"])
    assert matrix(first) == pytest.approx(published, abs=1e-7)


def test_transplant_visits_count_alike_in_any_row_order(case):
    path, expected = case("cav.csv")
    with pytest.raises(mk.ModelError, match="episode='PTNUM'"):
        mk.fit(path)
    for log in (path, pl.read_csv(path).sample(fraction=1, shuffle=True, seed=0)):
        with pytest.warns(mk.ModelNote, match="in steps, not in units of time"):
            fit = mk.fit(log, episode="PTNUM", sort_by="years")
        assert fit.counts.toarray().tolist() == expected["published"]["counts"]
        assert fit.unseen == [4]


@pytest.mark.filterwarnings("ignore::markovkit.ModelNote")
def test_the_buses_mileage_rises_by_the_published_increments(case):
    path, expected = case("rust_bus_group4.csv")
    increments = pl.read_csv(path).with_columns(next_state="usage", state=pl.lit("bus"))
    fit = mk.fit(increments, action=False)
    assert [*fit.counts.after("bus").values()] == expected["published"]["usage_counts"]
    shares = fit.to_frame()["probability"].to_list()
    assert shares == pytest.approx(expected["published"]["usage_probs"], abs=1e-6)
    assert mk.fit(path, episode="Bus_ID", sort_by="period").counts.departures.sum() == 4292


@pytest.mark.filterwarnings("ignore::markovkit.ModelNote")
def test_marketing_paths_give_the_removal_effects(case):
    path, expected = case("attribution_paths.csv")
    fit, computed = mk.fit(path), expected["computed"]
    endings = fit.counts.toarray().sum(axis=0)[-2:]
    assert endings.tolist() == [computed["conversions"], computed["nulls"]]

    def chance(avoid=None):
        return mk.solve(fit.model, mk.Reach("conversion", avoid), rtol=1e-11).start.value

    assert chance() == pytest.approx(computed["conversion_probability"], rel=1e-9)
    for channel, effect in computed["first_order_removal_effects"].items():
        assert 1 - chance(channel) / chance() == pytest.approx(effect, abs=1e-9)


def test_a_matrix_is_not_taken_for_a_log(case):
    with pytest.raises(mk.ModelError, match="looks like a model"):
        mk.fit(case("sp_credit_matrix.csv")[0])
