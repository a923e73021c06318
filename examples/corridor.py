"""What a robot senses need not be a state.

It patrols a corridor, earns 1 at a wall, and senses only "wall" or "open". A chain fitted to that
fails the Markov test and gets the value wrong. Averaging returns needs no Markov property, and is
right. So is a chain that remembers enough readings.
"""

import matplotlib.pyplot as plt
import numpy as np

import markovkit as mk

corridor = mk.examples.corridor(size=5, discount=0.9)
path = mk.simulate(corridor, episodes=1, steps=200_000, seed=0).to_array()[0]
at_wall = corridor.labels["wall"][path]
log = {"state": np.where(at_wall, "wall", "open"), "reward": at_wall.astype(float)}

truth = mk.solve(corridor).start.value
sampled = mk.returns(log["reward"], 0.9)[at_wall].mean()
print(f"At a wall the true value is {truth:.3f}, and Monte Carlo finds {sampled:.3f}.")

print("\nreadings  Markov test  value by the Bellman equation")
orders, values = [1, 2, 3], []
for order in orders:
    fit = mk.fit(log, order=order, discount=0.9)
    values.append(mk.solve(fit.model)[("wall",) * order if order > 1 else "wall"].value)
    print(f"{order:8}  p = {fit.markov_test().p_value:.3f}    {values[-1]:.3f}")
print(f"\nBIC chooses to remember {mk.fit(log, order='bic').order} readings.")

figure, panel = plt.subplots(figsize=(6.5, 4), layout="constrained")
panel.plot(orders, values, marker="o", label="Bellman equation on the fitted chain")
panel.axhline(sampled, color="orangered", label="Monte Carlo")
panel.axhline(truth, color="black", linestyle="--", label="truth")
panel.set(xlabel="readings remembered", ylabel="value at a wall", xticks=orders)
panel.set_title("Memory makes the readings Markov")
panel.legend()
figure.savefig("corridor.png", dpi=120)
print("The picture is in corridor.png.")
