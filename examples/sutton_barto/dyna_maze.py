"""Figures 8.2 and 8.3, the Dyna maze: planning between steps saves most of the real ones."""

import matplotlib.pyplot as plt

import markovkit as mk

maze = mk.examples.dyna_maze()
figure, axes = plt.subplot_mosaic(
    [["curves", 0], ["curves", 50]], figsize=(12, 7), layout="constrained"
)
needed = {}
for planning in (0, 5, 50):
    learner = mk.DynaQ(planning_steps=planning, step_size=0.1, exploration=0.1)
    runs = mk.learn_many(maze, learner, episodes=50, seeds=30)
    mk.plot(runs, axes["curves"], measure="steps", label=f"{planning} planning steps")
    needed[planning] = (runs.episodes["steps"] < 25).arg_max() + 1
    print(f"With {planning} planning steps, episode {needed[planning]} first takes under 25.")
    if planning in axes:
        early = mk.learn(maze, learner, episodes=2, seed=0)
        mk.plot(early, axes[planning], grid=True).set_title(
            f"Two episodes, {planning} planning steps"
        )
axes["curves"].set(xlim=(2, 50), ylim=(0, 800))
figure.savefig("dyna_maze.png", dpi=120)
