"""Figure 6.5: Q-learning takes the luckiest of ten losing bets for a gain. Double Q does not."""

import matplotlib.pyplot as plt

import markovkit as mk

casino = mk.examples.maximization_bias()
figure, ax = plt.subplots(figsize=(7.5, 4.8), layout="constrained")
shares = {}
for name, kind in {"Q-learning": mk.QLearning, "Double Q-learning": mk.DoubleQLearning}.items():
    learner = kind(step_size=0.1, exploration=0.1)
    runs = mk.learn_many(casino, learner, episodes=300, seeds=1000, checkpoints=1)
    episode, share, lower, upper = runs.share_of("left").to_numpy().T
    ax.plot(episode, 100 * share, label=name)
    ax.fill_between(episode, 100 * lower, 100 * upper, alpha=0.2)
    shares[name] = share
    print(f"{name} goes left in up to {share.max():.0%} of the runs, and {share[-1]:.0%} at last.")

ax.axhline(5, color="grey", linestyle=":", label="by exploration alone")
ax.set(title="1,000 runs, with 95% bands", xlabel="episode", ylabel="going left, %", ylim=(0, 100))
ax.legend()
figure.savefig("maximization_bias.png", dpi=120)
