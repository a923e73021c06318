"""Smoothing, Viterbi and a Baum-Welch step beside hmmlearn with scaling, its faster setting.

    python benchmarks/hidden.py [SHARE]

The models have 20 symbols and random dense rows. A SHARE such as 0.1 shortens the series. Times
are CPU seconds on one thread, the least of three runs, and each answer is checked against the
other's. Our Viterbi includes making a list of the names.
"""

import logging
import sys
import time
import timeit
from functools import partial

import numpy as np
from hmmlearn.hmm import CategoricalHMM
from threadpoolctl import threadpool_limits

import markovkit as mk
from markovkit.estimation.hidden.baum_welch import Parameters, Symbols

SIZES = [(3, 1000), (5, 1_000_000), (12, 1_000_000), (50, 500_000), (500, 5000)]
SYMBOLS = 20


def peer_of(start, moves, emissions):
    peer = CategoricalHMM(len(start), n_features=SYMBOLS, implementation="scaling", n_iter=1)
    peer.init_params = ""
    peer.startprob_, peer.transmat_, peer.emissionprob_ = start, moves, emissions
    return peer


def race(n, steps):
    rng = np.random.default_rng(0)
    arrays = np.full(n, 1 / n), rng.dirichlet(np.ones(n), n), rng.dirichlet(np.ones(SYMBOLS), n)
    start, moves, emissions = arrays
    hmm, peer = mk.HMM(mk.Chain(moves), emissions), peer_of(*arrays)
    seen = np.array(mk.simulate(hmm, episodes=1, steps=steps - 1, seed=0)[0].observations)
    family = Symbols(n, seen.astype(np.int32), np.array([0, steps]), None, n_symbols=SYMBOLS)

    def height(path):  # paths that tie may differ
        return np.log(moves[path[:-1], path[1:]]).sum() + np.log(emissions[path, seen]).sum()

    contests = {
        "smoothing": (partial(hmm.smooth, seen), partial(peer.predict_proba, seen[:, None])),
        "Viterbi": (partial(hmm.viterbi, seen), partial(peer.predict, seen[:, None])),
        "Baum-Welch step": (
            lambda: family.step(Parameters(start, moves[None], emissions.T))[1].moves[0],
            lambda: peer_of(*arrays).fit(seen[:, None]).transmat_,
        ),
    }
    for task, calls in contests.items():
        answers = [height(call()) if task == "Viterbi" else call() for call in calls]
        np.testing.assert_allclose(*answers, rtol=1e-10, atol=1e-8)
        ours, theirs = (
            min(timeit.repeat(call, timer=time.process_time, number=1, repeat=3)) for call in calls
        )
        print(f"| {n} x {steps:,} | {task} | {ours:.3g} | {theirs:.3g} | {theirs / ours:.1f}x |")


if __name__ == "__main__":
    share = float(sys.argv[1]) if sys.argv[1:] else 1.0
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    print("| States x steps | Task | markovkit | hmmlearn | Ratio |\n|---|---|--:|--:|--:|")
    with threadpool_limits(1):
        for n, steps in SIZES:
            race(n, max(int(share * steps), 1000))
