"""Figure 4.1: evaluating random play. Its greedy policy is optimal long before it settles."""

import matplotlib.pyplot as plt

import markovkit as mk

grid = mk.examples.small_grid()
sweeps = list(mk.iterates(grid, policy="uniform"))
shown = [sweeps[k] for k in (0, 1, 2, 3, 10, -1)]

figure, axes = plt.subplots(2, 3, figsize=(13, 7.5), layout="constrained")
for sweep, ax in zip(shown, axes.flat, strict=True):
    mk.plot(sweep, ax)
figure.savefig("iterative_evaluation.png", dpi=120)

best = mk.solve(grid).values
losses = [(best - mk.evaluate(grid, sweep.policy).values).max() for sweep in shown]
for sweep, loss in zip(shown, losses, strict=True):
    print(f"After {sweep.step} sweeps, the greedy policy wastes up to {abs(loss):.2f} steps.")
