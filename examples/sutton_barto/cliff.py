"""Example 6.6, the cliff: Q-learning finds the shortest way, but SARSA falls less often."""

import matplotlib.pyplot as plt

import markovkit as mk

cliff = mk.examples.cliff()
figure, axes = plt.subplot_mosaic(
    [["curves", "SARSA"], ["curves", "Q-learning"]], figsize=(14, 5.5), layout="constrained"
)
earned, shortest = {}, {}
for name, kind in {"SARSA": mk.SARSA, "Q-learning": mk.QLearning}.items():
    runs = mk.learn_many(cliff, kind(step_size=0.5, exploration=0.1), episodes=500, seeds=200)
    mk.plot(runs, axes["curves"], measure="total_reward", label=name)
    mk.plot(runs[0].policy, axes[name]).set_title(f"The policy of one run of {name}")
    earned[name] = runs.episodes["total_reward"].tail(200).mean()
    shortest[name] = -mk.evaluate(cliff, runs[0].policy).start.value
    print(f"{name} earns {earned[name]:.0f} exploring. Its way has {shortest[name]:.0f} steps.")
axes["curves"].set_ylim(-100, 0)
figure.savefig("cliff.png", dpi=120)
