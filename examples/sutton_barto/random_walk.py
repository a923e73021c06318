"""Example 6.2, the random walk: TD(0) learns the values faster than Monte Carlo does."""

import matplotlib.pyplot as plt

import markovkit as mk

walk = mk.examples.random_walk()
figure, (values, curves) = plt.subplots(1, 2, figsize=(12, 4.6), layout="constrained")

values.plot(list("ABCDE"), mk.solve(walk).values[1:-1], "k.-", label="the truth")
for episodes in (1, 10, 100):
    learned = mk.learn(
        walk, mk.TD(step_size=0.1, trace_decay=0), episodes=episodes, initial=0.5, seed=0
    )
    values.plot(learned.values[1:-1], ".-", label=f"after episode {episodes}")
values.set(title="The estimates of one run of TD(0)", xlabel="state", ylabel="value")
values.legend()

learners = {f"TD, step {size}": mk.TD(step_size=size, trace_decay=0) for size in (0.05, 0.1, 0.15)}
for size in (0.01, 0.02, 0.04):
    learners[f"Monte Carlo, step {size}"] = mk.MonteCarloPrediction(step_size=size)
errors = {}
for name, learner in learners.items():
    runs = mk.learn_many(walk, learner, episodes=100, initial=0.5, seeds=100, checkpoints=50)
    mk.plot(runs, curves, measure="error", by="episode", label=name)
    errors[name] = runs.curve["error"].mean()
    print(f"{name}: a mean error of {errors[name]:.3f} over the first 100 episodes.")
curves.set_ylim(0, 0.25)
figure.savefig("random_walk.png", dpi=120)
