"""Lesson 2: a Markov chain, where it goes, and how to learn it from its paths.

The rover drifts left or right. Its distribution spreads from s4 until it is the same everywhere.
Counting the steps of a path recovers the matrix, with an error that falls as 1 / sqrt(steps).
"""

import matplotlib.pyplot as plt
import numpy as np

import markovkit as mk

rover = mk.examples.mars_rover_chain()
states, matrix = list(rover.states), rover.pairs.matrix().toarray()
print(f"The matrix, whose rows each sum to 1:\n{matrix}")
figure, (walks, spread, errors) = plt.subplots(1, 3, figsize=(13, 3.8), layout="constrained")

for path in mk.simulate(rover, episodes=3, steps=30, seed=1).to_array():
    walks.plot(path, marker=".")
walks.set(title="Three paths", xlabel="step", yticks=range(7), yticklabels=states)

mk.plot(rover, spread, steps=20).set_title("The distribution spreads until it is stationary")

print("\n  steps  largest error  rows never seen, and filled uniformly")
sizes, largest = [10, 100, 1_000, 10_000, 100_000], []
for steps in sizes:
    log = mk.simulate(rover, episodes=1, steps=steps, seed=2)
    fit = mk.fit(log, states=states, unseen="uniform")
    largest.append(np.abs(fit.model.pairs.matrix().toarray() - matrix).max())
    print(f"{steps:7,}{largest[-1]:15.3f}  {len(fit.unseen)} {fit.unseen or ''}")
errors.loglog(sizes, largest, marker="o")
errors.set(title="More data, a better matrix", xlabel="steps observed", ylabel="largest error")

print("\nP(s4 to s5) lies between {:.3f} and {:.3f}.".format(*fit.intervals()["s4", "s5"]))
print(f"Does the state before matter? The Markov test gives p = {fit.markov_test().p_value:.2f}.")
figure.savefig("lesson_2.png", dpi=120)
print("The picture is in lesson_2.png.")
