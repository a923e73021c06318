"""Cautious and naive policies from logs of ICU-Sepsis, judged in the true model.

    python benchmarks/improvement.py icu_sepsis.npz [EPISODES ...]

The file holds `transitions` and `rewards` [state, action, next state], `start`, `terminal` and
`expert_policy`, as the package icu-sepsis has them. The logs follow that policy.
"""

import sys
import time

import numpy as np

import markovkit as mk

RUNS, HARM = 20, 0.004
TOTAL = mk.Total()


def trial(model, clinicians, episodes, seed):
    def worth(policy):
        return mk.evaluate(model, policy, TOTAL, otherwise=clinicians).start.value

    log = mk.simulate(model, clinicians, episodes=episodes, seed=seed)
    began = time.process_time()
    fit = mk.fit(log)
    result = mk.improve(fit, TOTAL)
    seconds = time.process_time() - began
    naive = mk.solve(fit.model, TOTAL)
    return worth(result.policy), *result.gain, worth(naive.policy), naive.start.value, seconds


def main(path, *sizes):
    arrays = np.load(path)
    model = mk.MDP(
        arrays["transitions"], arrays["rewards"], terminal=arrays["terminal"], start=arrays["start"]
    )
    clinicians = mk.Policy(model, arrays["expert_policy"])
    usual = mk.evaluate(model, clinicians, TOTAL).start.value
    print(f"The clinicians' policy is worth {usual:.4f}. Means of {RUNS} runs:")
    print("episodes  cautious   worst  safe  gain, its interval      covers   naive  believes  CPU")
    for episodes in map(int, sizes or (1000, 10_000, 100_000)):
        runs = np.array([trial(model, clinicians, episodes, seed) for seed in range(RUNS)])
        truth, gains = runs[:, 0], runs[:, 0] - usual
        covers = np.count_nonzero((runs[:, 2] <= gains) & (gains <= runs[:, 3]))
        mean, gain, lower, upper, naive, belief, seconds = runs.mean(axis=0)
        print(
            f"{episodes:8,}{mean:10.4f}{truth.min():8.4f}{np.count_nonzero(gains >= -HARM):6}"
            f"{gain:8.4f} ({lower:7.4f}, {upper:.4f}){covers:4}{naive:8.4f}{belief:10.4f}"
            f"{seconds:5.2f} s",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
