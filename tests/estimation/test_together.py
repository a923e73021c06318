"""A fit's intervals, widened so that they hold together."""

import numpy as np
import pytest
from command_line import answer, run
from scipy.stats import binomtest

import markovkit as mk
from markovkit.estimation import counts

pytestmark = pytest.mark.filterwarnings("ignore::markovkit.ModelNote")

CARE = {
    "state": ["ill", "ill", "ill", "well", "well"],
    "action": ["rest", "rest", "drug", "rest", "rest"],
    "next_state": ["ill", "well", "well", "well", "dead"],
    "count": [30, 10, 20, 95, 5],
    "reward": [-2, 2, -3, 1, -19],
}


def clopper_pearson(hits, trials, among):
    return tuple(binomtest(hits, trials).proportion_ci(1 - 0.05 / among))


def test_the_risk_is_split_among_the_tried_pairs_and_all_next_states():
    fit = mk.fit(CARE, terminal="dead")
    assert (fit.states, fit.model.actions) == (["dead", "ill", "well"], ["drug", "rest"])
    seen = [[0, 0, 20], [0, 30, 10], [5, 0, 95]]
    expected = [[(0, 0)] * 3] + [[clopper_pearson(n, sum(row), 9) for n in row] for row in seen]
    limits = np.stack(fit.intervals().together(fit.model), axis=-1)
    assert limits == pytest.approx(np.array(expected), abs=1e-9)


def test_states_and_actions_are_matched_by_name_and_an_untried_pair_may_lead_anywhere():
    fit = mk.fit(CARE, terminal="dead")
    own = np.array(fit.intervals().together(fit.model))
    names = {"states": ["well", "dead", "ill"], "actions": ["rest", "drug"], "terminal": "dead"}
    other = mk.MDP(np.full((3, 2, 3), 1 / 3), **names)
    found = np.array(fit.intervals().together(other))
    assert np.array_equal(found[:, [0, 2, 3, 4]], own[:, [3, 0, 2, 1]][..., [2, 0, 1]])
    assert found[:, 1].tolist() == [[0] * 3, [1] * 3]
    fewer = fit.model.replace(terminal="well", allowed=[[0, 0], [0, 1], [0, 0]])
    assert np.array_equal(fit.intervals().together(fewer), own[:, [0, 2, 0]])


@pytest.mark.parametrize("filling", [{"unseen": "stay"}, {"unseen": "uniform", "prior": 50}])
def test_neither_a_prior_nor_a_stand_in_row_counts_as_evidence(filling):
    fit, ended = mk.fit(CARE, **filling), mk.fit(CARE, terminal="dead")
    found = np.array(fit.intervals().together(fit.model))
    assert found[:, 0].tolist() == [[0] * 3, [1] * 3]
    assert np.array_equal(found[:, 1:], np.array(ended.intervals().together(ended.model))[:, 1:])


def test_weights_count_as_their_effective_sample_and_any_step_may_be_the_last():
    log = {"state": ["a"] * 4, "next_state": ["a"] * 4, "w": [70.5] * 4}
    fit = mk.fit(log | {"terminated": [0, 0, 0, 1]}, weight="w")
    assert fit.states == ["a", "end"]
    limits = np.stack(fit.intervals().together(fit.model), axis=-1)[0]
    assert limits == pytest.approx(np.array([clopper_pearson(n, 4, 2) for n in (3, 1)]), abs=1e-9)


def test_a_history_moves_only_to_those_that_can_follow_it_or_to_their_stand_ins():
    fit = mk.fit([list("aab" * 20 + "z")], order=2, terminal="z")
    lower, upper = fit.intervals().together(fit.model)
    names = np.array(["".join(name) for name in fit.states])
    possible = {name: set(names[row > 0]) for name, row in zip(names, upper, strict=True)}
    assert possible["a"] == possible["aa"] == possible["ba"] == {"aa", "ab", "z"}
    assert possible["ab"] == {"ba", "ab", "z"}  # the log lacks "bb"
    at = fit.states.index(("a", "a")), fit.states.index(("a", "b"))
    assert (lower[at], upper[at]) == pytest.approx(clopper_pearson(20, 20, 4 * 3))


def test_all_intervals_hold_at_once_along_one_path_where_the_single_ones_do_not():
    rng, runs = np.random.default_rng(1), 200
    truth, paths = rng.dirichlet(np.full(5, 0.7), 5), np.zeros((runs, 800), np.int64)
    for step in range(1, paths.shape[1]):
        paths[:, step] = (rng.random((runs, 1)) < truth.cumsum(1)[paths[:, step - 1]]).argmax(1)
    held = []
    for path in paths:
        intervals = mk.fit(path).intervals(0.8)
        both = intervals.together(mk.Chain(truth)), (intervals.lower, intervals.upper)
        held.append([((lower <= truth) & (truth <= upper)).all() for lower, upper in both])
    together, alone = np.mean(held, axis=0)
    assert alone < 0.2
    assert 0.8 <= together < 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m.replace(states=["dead", "sick", "well"]), "the state 'sick', but the fit"),
        (lambda m: mk.MDP(np.ones((1, 1, 1)), states=["ill"]), "'dead', 'well', but the model"),
        (lambda m: m.replace(actions=["pill", "rest"]), "never shows the action 'pill'"),
        (lambda m: mk.MDP(np.full((3, 1, 3), 1 / 3), states=m.states), "The fit ends in 'dead'"),
        (lambda m: m.follow("uniform"), "the model has none.*mk.evaluate"),
        (lambda m: m.replace(durations=2), "needs steps of one length"),
        (lambda m: m.to_frame(), "Expected a model"),
    ],
)
def test_a_model_that_does_not_match_is_refused(change, message):
    fit = mk.fit(CARE, terminal="dead")
    with pytest.raises(mk.ModelError, match=message):
        fit.intervals().together(change(fit.model))


def test_too_many_intervals_are_refused(monkeypatch):
    fit = mk.fit(CARE, terminal="dead")
    monkeypatch.setattr(counts, "_MOST_CELLS", 11)
    with pytest.raises(mk.ModelError, match="4 pairs .* 3 states.*total_variation"):
        fit.intervals().together(fit.model)


def test_the_command_writes_a_model_in_which_a_new_move_earns_its_pair_s_mean(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    lines = [CARE, *zip(*CARE.values(), strict=True)]
    (tmp_path / "log.csv").write_text("".join(",".join(map(str, x)) + "\n" for x in lines))
    result = run("fit log.csv --terminal dead --intervals --confidence 0.9 --out m.csv")
    assert "all hold at once with 90% confidence" in result.stderr
    fit, written = mk.fit(CARE, terminal="dead"), mk.read("m.csv").to_frame().drop_nulls()
    limits = np.array(fit.intervals(0.9).together(fit.model))[:, 1:].reshape(2, -1)
    assert pytest.approx(limits, abs=1e-15) == written["lower", "upper"].to_numpy().T
    assert written["reward"].to_list() == pytest.approx([-3, -3, -3, -1, -2, 2, -19, 0, 1])
    from_file = answer("solve m.csv --discount 0.9")["states"]
    worst = mk.solve(fit.model, mk.Discounted(0.9), uncertainty=fit.intervals(0.9))
    assert {x["state"]: x["value"] for x in from_file} == pytest.approx(
        dict(zip(fit.states, worst.values, strict=True)), rel=1e-5
    )
    assert worst["well"].upper < mk.solve(fit.model, mk.Discounted(0.9))["well"].lower
    assert "Add --out" in run("fit log.csv --intervals", 2).stderr
    assert "a fit of seen steps" in run("fit log.csv --intervals --out m.csv --time t", 2).stderr
