"""Lesson 3: three ways to the value of a reward process, and they agree.

The rover drifts, and is paid 1 in s1 and 10 in s7. Its value is the mean of sampled returns, the
solution of the linear equations V = R + discount * P V, and the limit of iterating them.
"""

import matplotlib.pyplot as plt
import numpy as np

import markovkit as mk

rng = np.random.default_rng(0)
figure, panels = plt.subplots(1, 4, figsize=(13, 3.8), layout="constrained")
for panel, discount in zip(panels, (0, 0.5, 0.9, 0.99), strict=True):
    rover = mk.examples.mars_rover_mrp(discount=discount)
    states = list(rover.states)

    solved = mk.solve(rover, method="direct").values
    *_, iterated = mk.iterates(rover)
    sampled = [mk.monte_carlo(rover, episodes=2000, start=state, seed=rng) for state in states]
    means, lower, upper = np.array([(one.value, one.lower, one.upper) for one in sampled]).T

    print(f"\nDiscount {discount}: {iterated.step} sweeps, episodes of {sampled[0].steps} steps")
    print("state    solved  iterated   sampled  95% interval")
    for row in zip(states, solved, iterated.values, means, lower, upper, strict=True):
        print("{:5}{:10.2f}{:10.2f}{:10.2f}  {:.2f} to {:.2f}".format(*row))

    panel.bar(states, solved, color="lightsteelblue", label="linear solve")
    panel.plot(states, iterated.values, "_", color="navy", markersize=22, label="iteration")
    errors = means - lower, upper - means
    panel.errorbar(states, means, errors, fmt=".", color="orangered", label="Monte Carlo, 95%")
    panel.set(title=f"discount {discount}", xlabel="state")

panels[0].set_ylabel("value")
panels[0].legend()
figure.suptitle("The further the rover looks ahead, the less it matters where it starts")
figure.savefig("lesson_3.png", dpi=120)
print("\nThe picture is in lesson_3.png.")
