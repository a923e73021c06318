import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from command_line import answer, run
from hidden_models import gap_closed, lead_over_the_truth, maintenance
from matplotlib.figure import Figure

import markovkit as mk
from markovkit.estimation.hidden import baum_welch

CHAIN = mk.Chain([[0.9, 0.1], [0.2, 0.8]])
NORMAL = mk.HMM(CHAIN, mk.Gaussian([0, 4], [1, 0.5]))
SYMBOLS = mk.HMM(CHAIN, [[0.8, 0.15, 0.05], [0.05, 0.25, 0.7]], names=["a", "b", "c"])
QUICK = {"hidden": 2, "starts": 3}


def sequences(hmm, episodes=1, steps=400):
    return [path.observations for path in mk.simulate(hmm, None, episodes, steps - 1, 0)]


def test_the_federal_funds_regimes_are_statas(shared_data):
    path = shared_data / "logs" / "federal_funds.csv"
    fit = mk.fit(path, hidden=2, shared_variance=True, stationary_start=True)
    assert fit.log_likelihood == pytest.approx(-508.63592, abs=1e-5)
    assert fit.model.emissions.means == pytest.approx([3.70877, 9.556793], abs=1e-4)
    assert fit.model.emissions.deviations == pytest.approx([2.107562] * 2, abs=1e-5)
    staying = fit.model.chain.to_arrays()[0].diagonal()
    assert staying == pytest.approx([0.9820939, 0.9496413], abs=1e-5)


@pytest.mark.parametrize("n", [3, 20])
def test_a_step_is_hmmlearns(n):
    rng, lengths = np.random.default_rng(0), [700, 1, 299]
    start, moves, sights = (rng.dirichlet(np.ones(k), m) for k, m in ((n, None), (n, n), (5, n)))
    peer = pytest.importorskip("hmmlearn.hmm").CategoricalHMM(n, n_iter=1, init_params="")
    peer.startprob_, peer.transmat_, peer.emissionprob_ = start, moves, sights
    seen = rng.integers(5, size=1000, dtype=np.int32)
    family = baum_welch.Symbols(n, seen, np.cumsum([0, *lengths]), None, n_symbols=5)
    found = family.step(baum_welch.Parameters(start, moves[None], sights.T))[1]
    peer.fit(seen[:, None], lengths)
    assert found.start == pytest.approx(peer.startprob_)
    assert found.moves[0] == pytest.approx(peer.transmat_)
    assert found.emitted == pytest.approx(peer.emissionprob_.T)


@pytest.mark.parametrize("truth", [NORMAL, SYMBOLS])
def test_every_layout_gives_the_same_fit(truth, tmp_path):
    seen = sequences(truth, 30, 12)
    seen[0][4], seen[1], seen[2] = None, seen[3], seen[3]
    fit = mk.fit(seen, **QUICK)
    assert fit.log_likelihood == pytest.approx(fit.model.log_likelihood(seen))
    assert fit.log_likelihood > truth.log_likelihood(seen)
    long = fit.to_frame().select("episode", "step", "observation").sample(fraction=1, shuffle=True)
    wide = pl.DataFrame(seen, [f"t{n}" for n in range(12)], orient="row")
    counted = wide.group_by(pl.all(), maintain_order=True).len("count")
    long.write_csv(tmp_path / "log.csv", null_value="NA")
    for log in long, wide, counted, tmp_path / "log.csv", list(map(pd.Series, seen)):
        assert mk.fit(log, **QUICK).log_likelihood == pytest.approx(fit.log_likelihood, abs=1e-3)


def test_paths_and_simulated_episodes_are_logs():
    episodes, seen = mk.simulate(SYMBOLS, None, 30, 11, 0), sequences(SYMBOLS, 30, 12)
    expected = pytest.approx(mk.fit(seen, **QUICK).log_likelihood, abs=1e-3)
    for log in episodes, episodes.to_frame(), [" > ".join(path) for path in seen]:
        assert mk.fit(log, **QUICK).log_likelihood == expected


def test_several_columns_and_their_units_change_nothing():
    seen = np.array(sequences(mk.HMM(CHAIN, mk.Gaussian([[0, 1], [3, -1]], 1)))[0])
    seen[5, 0] = np.nan
    plain, scales = mk.fit(seen, **QUICK).model, np.array([1e9, 1e-9])
    frame = pl.DataFrame((seen + 1000) * scales, ["x", "y"], orient="row")
    scaled = mk.fit(frame, observation=["x", "y"], **QUICK).model
    assert plain.emissions.means == pytest.approx(np.array([[0, 1], [3, -1]]), abs=0.25)
    assert scaled.emissions.means / scales - 1000 == pytest.approx(plain.emissions.means, abs=1e-4)


def test_none_or_a_mask_does_not_make_symbols_of_floats():
    seen = np.round(sequences(NORMAL)[0])
    for log in [None, *seen[1:]], np.ma.array(seen, mask=np.arange(400) == 0):
        assert mk.fit(log, **QUICK).model.emissions.means == pytest.approx([0, 4], abs=0.3)


def test_the_regimes_can_be_joined_to_the_log(tmp_path):
    seen, names = np.array(sequences(NORMAL, 3, 30)), [3, 1, 2]
    log = pl.DataFrame(
        {"episode": np.repeat(names, 30), "year": [*range(1990, 2020)] * 3, "x": seen.ravel()}
    )
    log.write_csv(tmp_path / "log.csv")
    for source in log, tmp_path / "log.csv":
        joined = log.join(mk.fit(source, **QUICK).to_frame(), ["episode", "year"])
        assert joined["observation"].sort().to_list() == log["x"].sort().to_list()
        assert (joined["observation"] == joined["x"]).all()
    wide = pl.DataFrame(seen, [f"t{n}" for n in range(30)]).with_columns(episode=pl.Series(names))
    assert mk.fit(wide, **QUICK).to_frame()["episode"].to_list() == log["episode"].to_list()


def test_no_state_collapses_onto_repeated_values():
    seen = np.random.default_rng(1).normal(size=80).round(1)
    seen[[10, 30, 50]] = seen.max()
    assert mk.fit(seen, hidden=2).model.emissions.deviations.min() > 0.05


def test_a_stuck_sensor_is_a_state_that_keeps_a_deviation():
    seen = np.append(np.zeros(100), np.random.default_rng(0).normal(5, 1, 100))
    with pytest.warns(mk.ModelNote, match="holds just one value"):
        model = mk.fit(seen, **QUICK).model
    assert model.viterbi(seen) == [0] * 100 + [1] * 100
    assert model.emissions.deviations[0] > 0.01


def test_a_collapse_that_no_start_avoids_is_told():
    with pytest.warns(mk.ModelNote, match="shrank onto one value"):
        mk.fit([*sequences(NORMAL, steps=100)[0], 1e6], **QUICK)


def test_bic_finds_the_number_of_states():
    fit = pickle.loads(pickle.dumps(mk.fit(sequences(NORMAL), hidden="bic", starts=3)))
    assert len(fit.model.states) == 2
    assert fit.bic == pytest.approx(7 * np.log(400) - 2 * fit.log_likelihood)


def test_a_long_log_is_searched_in_pieces_and_fitted_whole(monkeypatch):
    seen = sequences(NORMAL, steps=5000)
    whole = mk.fit(seen, **QUICK).log_likelihood
    monkeypatch.setattr(baum_welch, "_SAMPLED_STEPS", 1000)
    assert mk.fit(seen, **QUICK).log_likelihood == pytest.approx(whole, abs=1e-3)


@pytest.mark.parametrize(
    ("log", "options", "message"),
    [
        ([2.5] * 50, {}, "constant: every observation is 2.5"),
        (["a"] * 50, {}, "constant: every observation is 'a'"),
        ([0.1, 0.7, 0.3], {}, "Too few data for 2 hidden states"),
        ([0.5, 1.5] * 50, {}, "Too few different values"),
        (list(range(20)) * 5, {}, "20 different whole numbers. If they are counts"),
        ([*np.arange(100.0) % 20, np.nan], {}, "20 different whole numbers"),
        ([None] * 9, {}, "blank"),
        ([], {}, "empty"),
        ([0.5, np.inf] * 9, {}, "Step 1: the observation inf"),
        ([0, 1] * 9, {"order": 2}, "order=.* has no meaning with hidden="),
        ([0, 1] * 9, {"shared_variance": True}, "is for measurements"),
        ([0, 1] * 9, {"hidden": None, "seed": 0}, "is for hidden states"),
        ({"action": ["a"] * 9, "observation": np.arange(9) / 7}, {}, "bins="),
        ({"action": ["a"] * 8, "state": [0, 1] * 4}, {}, "state comes before its action"),
    ],
)
def test_what_cannot_be_fitted_is_refused(log, options, message):
    with pytest.raises(mk.ModelError, match=message):
        mk.fit(log, **QUICK | options)


def test_what_needs_seen_states_refuses_the_fit():
    fit = mk.fit(sequences(SYMBOLS), **QUICK)
    for call in mk.improve, mk.chains.stationary, lambda f: f.intervals():
        with pytest.raises(mk.ModelError, match="a fit with hidden="):
            call(fit)


def test_the_picture_shades_the_likeliest_path():
    seen = sequences(NORMAL)[0]
    fit = mk.fit(seen, **QUICK)
    ax = mk.plot(fit, Figure().subplots())
    shades = ax.images[0].get_array()[0]
    assert (shades[:, 0] > shades[:, 2]).astype(int).tolist() == fit.model.viterbi(seen)
    assert ax.lines[0].get_ydata().tolist() == seen


def test_an_action_that_was_hardly_tried_is_not_invented():
    log = mk.simulate(maintenance(), "run", episodes=100, steps=15, seed=0).to_frame()
    is_late = (pl.col("step") == 14) & (pl.col("state") == "broken")
    is_gamble, is_scrap = pl.int_range(pl.len()) == 3, is_late & (pl.col("episode") > 0)
    log = log.with_columns(
        action=pl.when(is_gamble)
        .then(pl.lit("bet"))
        .when(is_scrap)
        .then(pl.lit("scrap"))
        .otherwise("action"),
        reward=pl.when(is_gamble).then(1000).when(is_scrap).then(50).otherwise("reward"),
    )
    with pytest.warns(mk.ModelNote) as notes:
        model = mk.fit(log, hidden=3).model
    assert "leaves out 'bet'" in str(notes[0].message)
    assert model.actions == ["run", "scrap"]
    scrap = sorted(
        row["reward"]
        for row in model.mdp.to_frame().filter(action="scrap").unique("state").to_dicts()
    )
    assert scrap == pytest.approx([-10, -10, 50], abs=0.1)


def test_a_rare_state_keeps_its_large_cost_among_noisy_ones():
    moves = {"run": [[0.97, 0.03], [0, 1]], "repair": [[1, 0], [1, 0]]}
    mdp = mk.MDP.from_action_matrices(moves, [[0, 10], [100, 10]], start=0, costs=True)
    log = mk.simulate(mk.POMDP(mdp, [[0.8, 0.2], [0.3, 0.7]]), "uniform", 300, 20, 0).to_frame()
    log = log.with_columns(pl.col("cost") + np.random.default_rng(0).normal(size=len(log)))
    costs = mk.fit(log, hidden=2, starts=6).model.mdp.to_arrays()[1]
    assert costs == pytest.approx([10, 0, 10, 100], abs=1)


def test_an_ending_and_what_it_pays_are_learned():
    moves = [[[0.7, 0.3, 0]], [[0, 0.6, 0.4]], [[0, 0, 1]]]
    mdp = mk.MDP(moves, [2, 1, -5], terminal=2, start=0, discount=0.9)
    truth = mk.POMDP(mdp, [[0.9, 0.1], [0.2, 0.8], [0.5, 0.5]])
    episodes = mk.simulate(truth, 0, episodes=1500, steps=50, seed=0)
    fit = mk.fit(episodes, hidden=2, starts=6)
    assert fit.states == [0, 1, "end"]
    value = mk.evaluate(fit.model.mdp, 0).start.value
    assert value == pytest.approx(mk.evaluate(mdp, 0).start.value, abs=0.25)


def test_the_command_writes_the_model_and_the_regimes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mk.write(NORMAL, "true.npz")
    run("simulate true.npz --episodes 2 --steps 200 --seed 0 --out log.csv")
    found = answer("fit log.csv --hidden 2 --starts 3 --out fit.npz --regimes regimes.csv")
    assert found["means"] == mk.read("fit.npz").emissions.means.tolist()
    assert (pl.read_csv("regimes.csv")["state"] == pl.read_csv("log.csv")["state"]).mean() > 0.97
    cut_short = run("fit log.csv --hidden 3 --iterations 3", 3)
    assert "did not converge" in cut_short.stderr
    assert "not converged" in cut_short.stdout
    assert "this is an HMM" in run("analyze fit.npz", 2).stderr


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::markovkit.ModelNote")
def test_the_default_fit_is_as_likely_as_the_truth():
    assert sum(lead_over_the_truth(seed) >= 0 for seed in range(1000, 1020)) >= 19


@pytest.mark.slow
@pytest.mark.parametrize("noise", [0, 4])
def test_a_learned_policy_closes_the_gap_to_the_best(noise):
    assert gap_closed(1, noise) > 0.9


@pytest.mark.parametrize("frame", [pl.DataFrame, pd.DataFrame])
def test_a_frame_is_read_by_the_titles_that_were_fitted(frame, tmp_path):
    noise, is_worn = np.random.default_rng(0).normal(size=(2, 200)), np.arange(200) >= 100
    heat, hum = 5.0 * is_worn + noise[0], -5.0 * is_worn + noise[1]
    fit = mk.fit(frame({"heat": heat, "hum": hum}), hidden=2, observation=["heat", "hum"], seed=0)
    mk.write(fit.model, tmp_path / "model.npz")
    model, swapped = mk.read(tmp_path / "model.npz"), frame({"hum": hum, "heat": heat})
    assert model.viterbi(swapped) == model.viterbi([swapped])[0] == is_worn.tolist()
    with pytest.raises(mk.ModelError, match="no column 'hum'"):
        model.smooth(frame({"heat": heat, "other": hum}))
