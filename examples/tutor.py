"""An agent does what it is paid for.

Paid for right answers, the best tutor sets only easy questions. Paid for progress, it teaches.
"""

import matplotlib.pyplot as plt
import numpy as np

import markovkit as mk

figure, (levels, pay) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
for paid_for in ("answers", "progress"):
    tutor = mk.examples.tutor(paid_for=paid_for)
    policy = mk.solve(tutor).policy
    mastery = mk.evaluate(tutor, policy, mk.Reach("mastery")).start.value
    print(f"Paid for {paid_for}, it sets a beginner {policy[0]} questions.", end=" ")
    print(f"{mastery:.0%} of its pupils master the subject.")

    school = mk.to_env(mk.examples.tutor(paid_for="answers"), steps=30)
    pupils = [mk.run_episode(school, policy, seed=seed) for seed in range(500)]
    levels.plot(np.mean([one.observations for one in pupils], axis=0), label=f"paid for {paid_for}")
    pay.plot(100 * np.mean([one.rewards for one in pupils], axis=0))

levels.set(title="Mean level of 500 pupils", xlabel="question")
levels.legend()
pay.set(title="Right answers, %", xlabel="question", ylim=(0, 100))
figure.savefig("tutor.png", dpi=120)
print("The picture is in tutor.png.")
