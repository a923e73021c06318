"""Figure 2.2, the ten-armed testbed: a little exploration beats none."""

import matplotlib.pyplot as plt
import numpy as np

import markovkit as mk

means = np.random.default_rng(0).normal(size=(2000, 10))
best_mean, best_share = means.max(axis=1).mean(), {}

figure, (rewards, shares) = plt.subplots(2, figsize=(7.5, 7), layout="constrained")
for epsilon in (0.1, 0.01, 0):
    found = mk.regret(mk.GaussianBandit(means), mk.EpsilonGreedy(epsilon), steps=1000, seed=0)
    missed = np.diff(found.mean, prepend=0) / np.diff(found.steps, prepend=0)
    rewards.plot(found.steps, best_mean - missed, label=f"epsilon = {epsilon}")
    shares.plot(found.steps, 100 * found.best_share)
    best_share[epsilon] = found.best_share[-1]
    print(f"With epsilon = {epsilon}, {best_share[epsilon]:.0%} end up at the best arm.")

rewards.axhline(best_mean, color="grey", linestyle=":", label="always the best arm")
rewards.set(title="2,000 bandits with ten arms", ylabel="mean reward", ylim=(0, None))
rewards.legend()
shares.set(xlabel="step", ylabel="at the best arm, %", ylim=(0, 100))
figure.savefig("testbed.png", dpi=120)
