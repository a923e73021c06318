"""Logs with actions: what is fitted, and what is never invented."""

import pickle
import runpy
from pathlib import Path

import numpy as np
import pytest

import markovkit as mk

EXAMPLES = Path(__file__).parents[2] / "examples"
LOG = {
    "episode": [1, 1, 2, 2, 3],
    "state": ["a", "b", "a", "a", "a"],
    "action": ["go", "go", "wait", "go", "go"],
    "reward": [1, 5, 0, 3, 2],
    "next_state": ["b", "done", "a", "b", "c"],
    "terminated": [False, True, False, False, False],
}


def test_a_pair_that_was_never_tried_is_not_available(tmp_path):
    for options in ({"unseen": "stay"}, {"unseen": "uniform", "prior": 1}):
        mk.write(mk.fit(LOG, **options).model, tmp_path / "model.npz")
        solution = mk.solve(mk.read(tmp_path / "model.npz"), mk.Discounted(0.5))
        assert [list(solution.q_of(state)) for state in "abc"] == [
            ["go", "wait"],
            ["go"],
            ["unseen"],
        ]


def test_counts_and_intervals_go_by_action():
    fit = mk.fit(LOG)
    assert (fit.counts["a", "go", "b"], fit.counts["b", "wait", "a"]) == (2, 0)
    assert fit.counts.after("a", "go") == {"b": 2, "c": 1}
    assert fit.intervals()["a", "wait", "a"] == pytest.approx((0.025, 1))
    assert fit.intervals()["b", "wait", "a"] == (0, 1)
    assert fit.intervals().lower[0, 1, 0] == pytest.approx(0.025)
    assert fit.to_frame().row(0)[:5] == ("a", "go", "b", 2, 2 / 3)
    assert mk.fit(LOG, action=False).counts.after("a") == {"a": 1, "b": 2, "c": 1}


def test_an_episode_that_ended_is_told_from_one_that_was_cut_off():
    fit = mk.fit(LOG)
    assert (fit.terminal, fit.unseen) == (["done"], ["c"])
    solution = mk.solve(mk.fit(LOG, terminal="c").model, mk.Discounted(0.5))
    assert solution["a"].value == pytest.approx(2 + 0.5 * 2 / 3 * 5)


def test_a_last_decision_keeps_its_reward_if_the_episode_ended():
    log = {"episode": [1, 1, 2, 2], "state": [*"abab"], "action": [*"xxxy"], "reward": [0, 1, 0, 4]}
    with pytest.warns(mk.ModelNote, match="terminated=True"):
        assert mk.fit(log).unseen == ["b"]
    for ended in (mk.fit(log, terminated=True), mk.fit(log | {"terminated": [0, 1, 0, 1]})):
        assert mk.solve(ended.model, mk.Total()).q_of("b") == {"x": 1, "y": 4}


def test_a_step_without_its_action_is_refused():
    with pytest.raises(mk.ModelError, match="row 2: 'action' is blank"):
        mk.fit(LOG | {"action": ["go", "go", None, "go", "go"]})


def test_an_empty_column_of_states_is_named():
    with pytest.raises(mk.ModelError, match="'state' is empty"):
        mk.fit(LOG | {"state": [None] * 5})


def test_what_the_action_explains_is_not_taken_for_memory_or_change():
    # The actions repeat the state before last, and decide the next one.
    states = [0, 0, 1, 1] * 50
    log = {"state": states, "action": [*states[1:], 0]}
    assert mk.fit(states).markov_test().p_value < 1e-6
    fit = mk.fit(log, order="bic")
    assert (fit.order, fit.markov_test(), fit.constancy_test()) == (1, None, None)


def test_a_simulated_log_gives_the_same_model_as_its_table():
    moves = np.array([[[0.5, 0.5], [0.9, 0.1]], [[0, 1], [0, 1]]])
    model = mk.MDP(moves, [-1, 7], terminal=[1], start=0, discount=0.9)
    log = mk.simulate(model, "uniform", episodes=20_000, seed=0)
    first, second = (mk.solve(mk.fit(given, discount=0.9).model) for given in (log, log.to_frame()))
    assert first.q == pytest.approx(second.q)
    assert first.q == pytest.approx(mk.solve(model).q, rel=0.02)


def test_the_clone_has_the_logged_shares_and_no_advice_elsewhere():
    clone = pickle.loads(pickle.dumps(mk.fit(LOG).behaviour))
    advice = [clone[state] for state in ("a", "b", "c", "never seen")]
    assert advice == [{"go": 0.75, "wait": 0.25}, "go", None, None]


def run(script, monkeypatch, *arguments):
    monkeypatch.setattr("sys.argv", [script, *map(str, arguments)])
    return runpy.run_path(str(EXAMPLES / script))


def test_a_clone_does_well_until_it_strays(monkeypatch):
    found = run("clone.py", monkeypatch)
    clone = found["clones"]["clone of a calm day"]
    calm, windy = (
        mk.evaluate(found[road], clone, otherwise="straight").start.value
        for road in ("calm", "windy")
    )
    assert calm == pytest.approx(30)
    assert windy < 0.7 * mk.solve(found["windy"]).start.value


def test_the_real_buses_costs_are_those_that_rust_published(shared_data, monkeypatch):
    best = run("bus_costs.py", monkeypatch, shared_data / "logs" / "rust_bus_group4.csv")["best"]
    assert [*best.x, best.fun] == pytest.approx([10.075, 2.293, 163.584], abs=5e-4)


def test_the_real_buses_threshold_is_that_of_the_renewal_formula(shared_data, monkeypatch):
    found = run("bus_engines.py", monkeypatch, shared_data / "logs" / "rust_bus_group4.csv")
    assert found["pooled"].tolist() == [1682, 2555, 55]
    assert found["replacements"].sum() == 33
    bins_a_month = (2555 + 2 * 55) / 4292
    assert found["best"] == pytest.approx((2 * 10.075 * bins_a_month / 0.002293) ** 0.5, abs=1)


def test_a_paid_decision_without_a_next_state_is_never_dropped_unasked():
    log = {"state": [1, 2] * 2, "action": ["wait"] * 2 + ["take"] * 2, "reward": [1, 1, 100, 200]}
    log["next_state"] = [2, 1, None, None]
    with pytest.raises(mk.ModelError, match="no next state"):
        mk.fit(log)
    best = mk.solve(mk.fit(log, terminated=True).model, mk.Discounted(0.9))
    assert (best[1].value, best[2].value) == pytest.approx((181, 200))
