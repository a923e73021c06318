import json
import math

import numpy as np
import pytest

import markovkit as mk
from markovkit import chains

SPLIT = mk.Chain([[0, 0.25, 0, 0.75], [0, 0, 1, 0], [0, 1, 0, 0], [0, 0, 0, 1]], states=[*"abcd"])
WEATHER = mk.Chain([[0.9, 0.1], [0.5, 0.5]], states=["sun", "rain"], start="sun")


def test_a_chain_may_be_reducible_and_periodic_together():
    found, classes = chains.stationary(SPLIT), chains.classify(SPLIT)
    assert found.matrix.toarray().tolist() == [[0, 0.5, 0.5, 0], [0, 0, 0, 1]]
    assert found.of("c").to_dict() == {"a": 0, "b": 0.5, "c": 0.5, "d": 0}
    assert found.to_frame().rows() == [("b", 0, 0.5), ("c", 0, 0.5), ("d", 1, 1.0)]
    assert list(chains.long_run(SPLIT, start="a")) == [0, 1 / 8, 1 / 8, 3 / 4]
    assert list(chains.hitting_time(SPLIT, "d")) == [math.inf] * 3 + [0]
    assert classes.classes == [["b", "c"], ["d"], ["a"]]
    assert (classes.absorbing, classes.transient, classes["b"].period) == (["d"], ["a"], 2)
    assert chains.absorption(SPLIT)["a"] == {"b": 0.25, "d": 0.75}
    assert list(chains.evolve(SPLIT, 10**9, start="a")) == [0, 0, 0.25, 0.75]


@pytest.mark.parametrize("use", [np.asarray, list, lambda found: found["b"]])
def test_several_distributions_never_pass_for_one(use):
    with pytest.raises(mk.ModelError, match="long_run"):
        use(chains.stationary(SPLIT))


@pytest.mark.parametrize("e", [1e-3, 1e-9, 1e-17])
def test_rare_moves_do_not_cancel(e):
    chain = mk.Chain([[1 - e, e], [3 * e, 1 - 3 * e]], start=0)
    assert chains.stationary(chain).values == pytest.approx([0.75, 0.25], rel=1e-14)
    assert chains.spectral_gap(chain) == pytest.approx(4 * e, rel=1e-12, abs=0)
    moved = -0.25 * math.expm1(10**9 * math.log1p(-4 * e))
    assert chains.evolve(chain, 10**9)[1] == pytest.approx(moved, rel=1e-12, abs=0)
    assert chains.mixing_time(chain) == pytest.approx(
        math.log(3) / -math.log1p(-4 * e), rel=1e-9, abs=1
    )


def test_the_rover_spreads_evenly():
    rover = mk.examples.mars_rover_chain()
    assert chains.evolve(rover, 10**9).values == pytest.approx([1 / 7] * 7, rel=1e-14)
    assert chains.is_reversible(rover)
    assert chains.spectral_gap(rover) == pytest.approx(0.8 * (1 - math.cos(math.pi / 7)))


def test_a_ring_with_a_drift_is_not_reversible():
    assert not chains.is_reversible(mk.Chain([[0, 0.6, 0.4], [0.4, 0, 0.6], [0.6, 0.4, 0]]))


def test_credit_ratings_default_as_computed_elsewhere(shared_data):
    logs = shared_data / "logs"
    expected = json.loads((logs / "expected.json").read_text())["sp_credit_matrix.csv"]
    chain = mk.read(logs / "sp_credit_matrix.csv")
    assert chains.classify(chain).absorbing == expected["published"]["absorbing"]
    for rating, years in expected["computed"]["years_to_default"].items():
        assert chains.absorption(chain).time[rating] == pytest.approx(years, rel=1e-6)
    for rating, chance in expected["computed"]["default_within_5_years"].items():
        assert chains.evolve(chain, 5, start=rating)["D"] == pytest.approx(chance, rel=1e-12)
        assert chains.hitting_probability(chain, "D", within=5)[rating] == pytest.approx(chance)
        assert chains.hitting_distribution(chain, "D", 5, start=rating).sum() == pytest.approx(
            chance
        )


def test_a_terminal_state_absorbs_and_rewards_are_not_steps():
    process = mk.MRP([[0.5, 0.5], [1, 0]], [7, 3], terminal=1, start=0, discount=0.5)
    assert chains.classify(process).absorbing == [1]
    assert list(chains.evolve(process, 2)) == [0.25, 0.75]
    lower, upper = chains.hitting_time(process, 1).bounds(0)
    assert 2 - 1e-5 < lower <= 2 <= upper < 2 + 1e-5


def test_results_work_by_name_and_as_arrays():
    found = chains.stationary(WEATHER)
    assert found["rain"] == pytest.approx(1 / 6)
    assert found @ [0, 6] == pytest.approx(1)
    assert found.to_frame()["state"].to_list() == ["sun", "rain"]
    assert repr(found) == "<probability 'sun': 0.833333, 'rain': 0.166667>"
    assert chains.evolve(WEATHER, 1, start=found).values == pytest.approx(found.values)


def test_entropy_and_likelihood_follow_the_rows():
    sunny = -0.9 * math.log2(0.9) - 0.1 * math.log2(0.1)
    assert chains.entropy_rate(WEATHER, base=2) == pytest.approx(5 / 6 * sunny + 1 / 6)
    assert chains.log_likelihood(WEATHER, ["sun", "sun", "rain"]) == pytest.approx(math.log(0.09))
    assert chains.log_likelihood(SPLIT, ["a", "c"]) == -math.inf


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: chains.stationary(mk.examples.mars_rover()), "follow"),
        (lambda: chains.classify(np.eye(2)), "mk.Chain"),
        (lambda: chains.evolve(SPLIT, 3), "start="),
        (lambda: chains.evolve(WEATHER, -1), "whole number"),
        (lambda: chains.absorption(SPLIT).into("a"), "transient"),
        (lambda: chains.log_likelihood(WEATHER, ["sun", "rainn"]), "Did you mean 'rain'"),
    ],
)
def test_bad_input_is_told_its_remedy(call, words):
    with pytest.raises(mk.ModelError, match=words):
        call()


def test_a_result_is_searched_by_name_and_listed_by_position():
    chain = mk.Chain([[0, 1, 0], [0, 0, 1], [0, 0, 1]], states=[2, 0, 7])
    times = chains.hitting_time(chain, 7)
    assert (7 in times, 1 in times, "sun" in chains.stationary(WEATHER)) == (True, False, True)
    assert list(reversed(times)) == pytest.approx([0, 1, 2])
    assert times.round(3).tolist() == [2, 1, 0]
    assert (times.min(), times.max(), times.mean()) == pytest.approx((0, 2, 1))


def test_a_result_starts_another_chain_by_name():
    other = mk.Chain(np.eye(2), states=["rain", "sun"])
    assert chains.evolve(other, 1, start=chains.stationary(WEATHER))["sun"] == pytest.approx(5 / 6)
