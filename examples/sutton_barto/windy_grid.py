"""Example 6.5, the windy grid: SARSA's episodes get shorter, towards the best 15 steps."""

import matplotlib.pyplot as plt

import markovkit as mk

grid = mk.examples.windy_grid()
learned = mk.learn(grid, mk.SARSA(step_size=0.5, exploration=0.1), steps=8000, seed=0)
episodes, best = learned.episodes, mk.solve(grid)
lately = episodes["steps"].tail(30).median()
print(f"{len(episodes)} episodes end within 8,000 steps, lately after about {lately:.0f} each.")

figure, (progress, plan) = plt.subplots(1, 2, figsize=(13, 4.6), layout="constrained")
progress.plot(episodes["steps"].cum_sum(), episodes["episode"])
progress.set(title="SARSA", xlabel="step", ylabel="episodes finished", xlim=(0, 8000))
mk.plot(best, plan).set_title("The best policy, and the steps that it takes")
way = mk.run_episode(mk.to_env(grid), best.policy, seed=0).observations
rows, columns = zip(*(grid.states[at] for at in way), strict=True)
plan.plot(columns, rows, color="tab:red", alpha=0.35, linewidth=5)
figure.savefig("windy_grid.png", dpi=120)
