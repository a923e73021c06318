"""Figure 4.3, the gambler: value iteration, and all the stakes that tie for the best."""

import matplotlib.pyplot as plt
import numpy as np

import markovkit as mk

gambler = mk.examples.gambler(100, heads=0.4)
solution = mk.solve(gambler, rtol=1e-12)
is_best = solution.q[1:-1] > solution.values[1:-1, None] - 1e-10
smallest = is_best.argmax(axis=1)
print("From 25, 50, 51 and 75 the smallest best stakes are", *smallest[[24, 49, 50, 74]])

figure, (values, stakes) = plt.subplots(2, figsize=(7.5, 8), layout="constrained")
mk.plot(mk.iterates(gambler), values, measure="value")
values.set(xlabel="capital", ylabel="chance of reaching 100")
capital, stake = np.nonzero(is_best)
stakes.bar(range(1, 100), smallest, label="the smallest, as in the book")
stakes.plot(capital + 1, stake, "k.", markersize=3, label="all of them")
stakes.set(title="The best stakes", xlabel="capital", ylabel="stake", xlim=values.get_xlim())
stakes.legend()
figure.savefig("gambler.png", dpi=120)
