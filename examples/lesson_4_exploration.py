"""Lesson 4: a diner who only exploits gets stuck with a mediocre restaurant. Explorers do not.

Ten restaurants serve a good meal with chances from 0.2 to 0.9, which the diners do not know.
Regret is the number of good meals that they miss, on average, by not always going to the best.
"""

import matplotlib.pyplot as plt

import markovkit as mk

town = mk.examples.restaurants()
diners = {
    "greedy": mk.Greedy(),
    "epsilon-greedy": mk.EpsilonGreedy(0.1),
    "optimistic start": mk.OptimisticStart(1),
    "UCB": mk.UCB(),
    "Thompson sampling": mk.ThompsonSampling(),
}

figure, (regrets, habits) = plt.subplots(1, 2, figsize=(11, 4.2), layout="constrained")
print(f"{'diner':20}{'regret':>7}  {'95% interval':16}at the best in the end")
for name, diner in diners.items():
    found = mk.regret(town, diner, steps=3000, runs=400, seed=0)
    interval = f"{found.lower[-1]:.0f} to {found.upper[-1]:.0f}"
    print(f"{name:20}{found.mean[-1]:7.0f}  {interval:16}{found.best_share[-1]:.0%}")

    mk.plot(found, regrets, label=name)
    habits.plot(found.steps, 100 * found.best_share)

regrets.set(title="Good meals missed, with 95% bands", xlabel="evening")
habits.set(title="Diners at the best restaurant, %", xlabel="evening", ylim=(0, 102))
figure.savefig("lesson_4.png", dpi=120)
print("\nThe picture is in lesson_4.png.")
