"""Figures 10.1 and 10.2, mountain car: SARSA over tiles learns to back away from the goal first."""

import gymnasium
import matplotlib.pyplot as plt
import numpy as np

import markovkit as mk

car = gymnasium.make("MountainCar-v0", max_episode_steps=5000)
task = {"features": mk.TileCoding(tilings=8, tiles=8), "discount": 1, "episodes": 300}

figure, (curves, costs) = plt.subplots(1, 2, figsize=(13, 4.8), layout="constrained")
lengths = {}
for size in (0.1, 0.2, 0.5):  # shared among the 8 tilings
    learner = mk.SARSA(step_size=size, exploration=0, trace_decay=0)
    learned = mk.learn(car, learner, seed=0, **task)
    lengths[size] = learned.episodes["steps"]
    curves.plot(lengths[size].rolling_mean(10, min_samples=1), label=f"step size {size}/8")
    first, last = lengths[size].head(10).mean(), lengths[size].tail(50).mean()
    print(f"With step size {size}/8, episodes shorten from {first:.0f} steps to {last:.0f}.")
curves.set(title="Mean of the last ten episodes", xlabel="episode", ylabel="steps", yscale="log")
curves.legend()

positions, speeds = np.linspace(-1.2, 0.5, 60), np.linspace(-0.07, 0.07, 60)
to_go = [[-learned[np.array([position, speed])] for position in positions] for speed in speeds]
figure.colorbar(costs.pcolormesh(positions, speeds, to_go), label="steps to go, as estimated")
drive = np.array(mk.run_episode(car, learned.policy, seed=0).observations)
costs.plot(*drive.T, color="tab:red")
costs.set(title="What was learned, and one drive", xlabel="position", ylabel="velocity")
figure.savefig("mountain_car.png", dpi=120)
