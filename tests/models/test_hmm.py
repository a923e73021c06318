import pickle
import tracemalloc
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array, diags_array
from scipy.stats import norm

import markovkit as mk
from markovkit.formats import npz
from markovkit.numerics.trellis import forward_backward, steps

STORED = Path(__file__).parents[1] / "formats" / "version_4.npz"
WEATHER = mk.HMM(
    mk.Chain([[0.7, 0.3], [0.4, 0.6]], states=["wet", "dry"], start={"wet": 0.6, "dry": 0.4}),
    [[0.1, 0.4, 0.5], [0.6, 0.3, 0.1]],
    names=["walk", "shop", "clean"],
)


def rows(rng, *shape):
    weights = rng.random(shape) * (rng.random(shape) < 0.7)
    weights[..., 0] += weights.sum(axis=-1) == 0
    return weights / weights.sum(axis=-1, keepdims=True)


def by_enumeration(start, moves, evidence):
    """Every path with its chance, and the chances [step, state] that these add up to."""
    paths = np.array(list(product(range(len(start)), repeat=len(evidence))))
    chances = start[paths[:, 0]] * evidence[np.arange(len(evidence)), paths].prod(axis=1)
    for step, matrix in enumerate(moves[: len(evidence) - 1]):
        chances = chances * matrix[paths[:, step], paths[:, step + 1]]
    smoothed = np.array([np.bincount(column, chances) for column in paths.T]) / chances.sum()
    return dict(zip(map(tuple, paths.tolist()), chances, strict=True)), smoothed


@pytest.fixture(params=["scaled", "logs", "sparse", "sparse logs"])
def route(request, monkeypatch):
    """Each way through the passes, in stretches so short that every seam is crossed."""
    monkeypatch.setattr(steps, "_CELLS", 1)
    monkeypatch.setattr(steps, "_FEWEST_STEPS", 2)
    if "sparse" in request.param:
        monkeypatch.setattr(steps.Moves, "is_dense", False)
    if "logs" in request.param:
        monkeypatch.setattr(forward_backward, "_scaled_filter", lambda *_: None)
    else:
        monkeypatch.delattr(forward_backward, "_forward_logs")


@pytest.mark.parametrize("seed", range(6))
def test_inference_agrees_with_a_sum_over_all_paths(seed, route):
    rng = np.random.default_rng(seed)
    start, moves, sights = rows(rng, 3), rows(rng, 3, 3), rows(rng, 3, 4)
    normal = mk.Gaussian(rng.normal(size=(3, 2)), rng.uniform(0.5, 2, (3, 2)))
    hmm = mk.HMM(mk.Chain(moves, start=start), normal if seed % 2 else csr_array(sights))
    seen = mk.simulate(hmm, episodes=1, steps=6, seed=seed)[0].observations
    evidence = np.array(
        [norm.pdf(x, *normal.by_column).prod(axis=1) if seed % 2 else sights[:, x] for x in seen]
    )
    seen[3], evidence[3] = None, 1
    chances, smoothed = by_enumeration(start, [moves] * 6, evidence)
    filtered = [by_enumeration(start, [moves] * 6, evidence[:n])[1][-1] for n in range(1, 8)]
    assert hmm.log_likelihood(seen) == pytest.approx(np.log(sum(chances.values())), rel=1e-12)
    assert hmm.filter(seen) == pytest.approx(np.array(filtered), abs=1e-12)
    for found in hmm.smooth([seen, seen, seen]):
        assert found == pytest.approx(smoothed, abs=1e-12)
    for path in hmm.viterbi([seen, seen, seen]):
        assert chances[tuple(path)] == pytest.approx(max(chances.values()), rel=1e-12, abs=0)


@pytest.mark.parametrize("seed", range(3))
def test_a_pomdp_in_hindsight_agrees_with_a_sum_over_all_paths(seed, route):
    rng = np.random.default_rng(seed)
    moves, sights = rows(rng, 3, 2, 3), rows(rng, 2, 3, 3)
    pomdp = mk.POMDP(mk.MDP(moves), sights)
    path = mk.simulate(pomdp, "uniform", episodes=1, steps=5, seed=seed)[0]
    history = list(zip(path.actions, path.observations, strict=True))
    evidence = np.array([np.ones(3), *(sights[a, :, o] for a, o in history)])
    chances, smoothed = by_enumeration(pomdp.start, [moves[:, a] for a in path.actions], evidence)
    assert np.array([b.probabilities for b in pomdp.smooth(history)]) == pytest.approx(smoothed)
    assert pomdp.filter(history)[-1].probabilities == pytest.approx(smoothed[-1])
    assert chances[tuple(pomdp.viterbi(history))] == pytest.approx(max(chances.values()))
    assert pomdp.log_likelihood(history) == pytest.approx(np.log(sum(chances.values())))


@pytest.mark.parametrize(("n", "staying"), [(9, 0), (23, 0.9), (50, 0), (40, "banded")])
def test_inference_agrees_with_hmmlearn(n, staying):
    peer = pytest.importorskip("hmmlearn.hmm").GaussianHMM(n)
    rng = np.random.default_rng(n)
    moves = rows(rng, n, n)
    if staying == "banded":
        moves = (diags_array([0.9, 0.1, 0.1], offsets=[0, 1, 1 - n], shape=(n, n))).toarray()
    else:
        moves = staying * np.eye(n) + (1 - staying) * moves
    means, deviations = rng.normal(size=(n, 2)), rng.uniform(0.3, 1, (n, 2))
    hmm = mk.HMM(mk.Chain(moves), mk.Gaussian(means, deviations))
    peer.startprob_, peer.transmat_, peer.means_ = hmm.start, moves, means
    peer.covars_ = deviations**2
    seen = np.array(mk.simulate(hmm, episodes=1, steps=4000, seed=0)[0].observations)
    total, smoothed = peer.score_samples(seen)
    assert hmm.log_likelihood(seen) == pytest.approx(total, rel=1e-11)
    np.testing.assert_allclose(hmm.smooth(seen), smoothed, atol=1e-9)
    assert hmm.viterbi(seen) == peer.predict(seen).tolist()


def test_long_evidence_can_be_undone_by_as_much_to_the_contrary():
    hmm = mk.HMM(mk.Chain(np.eye(2)), [[0.9, 0.1], [0.1, 0.9]])
    seen = [0] * 1000 + [1] * 1001
    assert hmm.smooth(seen)[0] == pytest.approx([0.1, 0.9])
    assert hmm.log_likelihood(seen) == pytest.approx(1000 * np.log(0.09) + np.log(0.5))
    assert set(hmm.viterbi(seen)) == {1}


def test_an_outlier_that_only_an_unreachable_state_explains_keeps_its_density():
    hmm = mk.HMM(mk.Chain(np.eye(2), start=0), mk.Gaussian([0, 100], 1))
    assert hmm.log_likelihood([0.0, 100.0]) == pytest.approx(norm.logpdf([0, 100]).sum())


@pytest.mark.parametrize("outlier", [30, 1e10, 1e37])
def test_the_path_goes_on_after_an_outlier_that_no_reachable_state_explains(outlier):
    chain = mk.Chain([[0.9, 0.1, 0], [0, 0.9, 0.1], [0, 0, 1]], start=0)
    hmm = mk.HMM(chain, mk.Gaussian([0, 5, 10], [1, 1, 2]))
    assert hmm.viterbi([outlier, 0, 0, 5, 5, 10, 10]) == [0, 0, 0, 1, 1, 2, 2]


def test_states_of_one_deviation_are_still_compared_at_a_wild_outlier():
    hmm = mk.HMM(mk.Chain(np.full((2, 2), 0.5)), mk.Gaussian([[0, 0, 0], [3, 0, 1]], 1))
    seen = np.array([[1e20, 0, 0], [-1e20, 0, 1], [np.nan, 1e20, 2]])
    assert hmm.smooth(seen)[:, 1] == pytest.approx([1, 0, 1 / (1 + np.exp(-1.5))])
    assert hmm.viterbi(seen) == [1, 0, 1]


def test_labelled_means_go_to_their_own_states():
    means, deviations = pd.Series({"dry": 0, "wet": 9}), pd.Series({"dry": 1, "wet": 2})
    for given in (means, deviations), (means.to_frame(), [[1], [2]]), ([0, 9], deviations):
        found = mk.HMM(WEATHER.chain, mk.Gaussian(*given)).emissions
        assert (found.means.ravel().tolist(), found.deviations.ravel().tolist()) == ([9, 0], [2, 1])
    with pytest.raises(mk.ModelError, match="labelled differently"):
        mk.Gaussian(means, deviations[::-1])
    with pytest.raises(mk.ModelError, match="labels of the means"):
        mk.HMM(WEATHER.chain, mk.Gaussian(means.rename({"dry": "arid"}), 1))


@pytest.mark.slow
def test_ten_million_steps_need_little_more_memory_than_the_answer():
    hmm = mk.HMM(mk.Chain([[0.9, 0.1], [0.2, 0.8]]), [[0.25, 0.7, 0.05], [0.25, 0.05, 0.7]])
    seen = np.zeros(10**7, np.int64)
    hmm.smooth(seen[:20_000]), hmm.viterbi(seen[:20_000])
    for method, bytes_per_step in (hmm.log_likelihood, 0), (hmm.smooth, 16), (hmm.viterbi, 12):
        tracemalloc.start()
        method(seen)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < bytes_per_step * len(seen) + 5e6
    assert hmm.log_likelihood(seen) == pytest.approx(len(seen) * np.log(0.25), rel=1e-12)
    assert hmm.smooth(seen)[-1] == pytest.approx([2 / 3, 1 / 3])


@pytest.mark.parametrize("method", ["log_likelihood", "filter", "smooth", "viterbi"])
def test_an_impossible_observation_is_named(method):
    call = getattr(mk.HMM(mk.Chain(np.eye(2)), np.eye(2), names=["a", "b"]), method)
    with pytest.raises(mk.ModelError, match="Sequence 1: Step 2: the observation 'b' is imposs"):
        call([["a"], ["a", "a", "b"], ["b"]])
    with pytest.raises(mk.ModelError, match="Step 1: the observation 'c' is impossible"):
        call(["a", "c"])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda chain: mk.HMM(chain, [[0.5, 0.4], [0, 1]]), "in state 'wet' sum to 0.9"),
        (lambda chain: mk.HMM(chain, np.ones((3, 1))), r"\[state, observation\]"),
        (lambda chain: mk.HMM(chain, mk.Gaussian([0, 1, 2], 1)), "are for 3 states"),
        (lambda _: mk.Gaussian([0, 1], [1, 0]), "A deviation is 0"),
        (lambda _: mk.HMM(mk.examples.tiger().mdp, np.eye(2)), "mk.POMDP"),
        (lambda _: mk.chains.stationary(WEATHER), "this is an HMM"),
        (lambda _: mk.solve(WEATHER), "HMM"),
        (lambda _: mk.write(WEATHER, "weather.csv"), "no place for an HMM"),
    ],
)
def test_what_does_not_fit_is_refused(make, message):
    with pytest.raises(mk.ModelError, match=message):
        make(WEATHER.chain)


def test_every_state_of_a_simulated_path_emits_by_its_own_row():
    episodes = mk.simulate(WEATHER, episodes=20, steps=999, seed=0)
    frame = episodes.to_frame()
    shares = frame.filter(state="dry")["observation"].value_counts(normalize=True)
    assert dict(shares.rows()) == pytest.approx({"walk": 0.6, "shop": 0.3, "clean": 0.1}, abs=0.02)
    alone = mk.simulate(WEATHER, episodes=1, steps=999, seed=0)[0]
    assert alone.observations == episodes[0].observations == frame["observation"][:1000].to_list()


def test_an_hmm_is_stored_and_pickled_whole_and_older_readers_refuse_it(tmp_path, monkeypatch):
    normal = mk.HMM(WEATHER.chain, mk.Gaussian([[0, 1], [2, 3]], [1, 2]))
    for hmm, seen in (WEATHER, ["walk", "clean"]), (normal, [(0.5, 1), (2, None)]):
        mk.write(hmm, path := tmp_path / "hmm.npz")
        for copy in mk.read(path), pickle.loads(pickle.dumps(hmm)):
            assert (copy.smooth(seen) == hmm.smooth(seen)).all()
            assert copy.states == ["wet", "dry"]
    monkeypatch.setattr(npz, "VERSION", 3)
    with pytest.raises(mk.ModelError, match="Upgrade markovkit"):
        mk.read(path)


def test_a_version_4_file_still_opens():
    hmm, seen = mk.read(STORED), ["walk", "shop", "clean"]
    assert hmm.viterbi(seen) == ["dry", "wet", "wet"]
    assert np.exp(hmm.log_likelihood(seen)) == pytest.approx(0.033612)


def test_a_version_4_file_of_measurements_still_opens():
    hmm = mk.read(STORED.with_stem("version_4_gaussian"))
    assert (hmm.states, hmm.emissions.titles) == (["wet", "dry"], ("warmth", "damp"))
    densities = norm.pdf([15, 70], [[12, 90], [21, 40]], [[3, 5], [4, 10]]).prod(axis=1)
    assert hmm.log_likelihood(np.array([[15.0, 70]])) == pytest.approx(
        np.log(densities @ [0.6, 0.4])
    )
