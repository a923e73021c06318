"""Figures 5.1 and 5.2, blackjack: what Monte Carlo finds, beside the exact answers."""

import matplotlib.pyplot as plt

import markovkit as mk

game = mk.examples.blackjack()
timid = mk.Policy(game, lambda state: "stick" if state[0] >= 20 else "hit")
best, pictures, errors = mk.solve(game), {}, []

for games in (10_000, 500_000):
    valued = mk.learn(game, mk.MonteCarloPrediction(), episodes=games, policy=timid, seed=0)
    pictures[f"Sticking from 20, as valued by {games:,} games"] = valued
    errors.append(valued.curve["error"][-1])
    print(f"After {games:,} games the values are off by {errors[-1]:.3f}.")
pictures["Sticking from 20, exactly"] = mk.evaluate(game, timid)
pictures["The best play, exactly"] = best

learned = mk.learn(game, mk.MonteCarloControl(), steps=10_000_000, seed=0)
pictures["The policy of Monte Carlo control"] = learned.policy
pictures["The best policy"] = best.policy
earned = mk.evaluate(game, learned.policy).start.value
print(f"The learned policy earns {earned:.4f} a game, and the best {best.start.value:.4f}.")

figure, axes = plt.subplots(3, 2, figsize=(14, 11), layout="constrained")
for (title, thing), ax in zip(pictures.items(), axes.flat, strict=True):
    mk.plot(thing, ax, grid=True).set_title(title)
    for panel in ax.child_axes:
        panel.invert_yaxis()
figure.savefig("blackjack.png", dpi=120)
