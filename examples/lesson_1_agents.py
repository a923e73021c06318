"""Lesson 1: an agent acts, the environment answers, and rewards add up.

Three rovers start in the middle of seven places. Being in s1 pays 1, and in s7 it pays 10.
"""

import matplotlib.pyplot as plt
import numpy as np

import markovkit as mk

STEPS, EPISODES = 20, 500
rover, rng = mk.examples.mars_rover(), np.random.default_rng(0)
env = mk.to_env(rover, steps=STEPS)


class RandomRover:
    def act(self, observation, info):
        return rng.integers(2)


agents = {  # each with the same behaviour as a policy, which can be evaluated exactly
    "random": (RandomRover(), "uniform"),
    "always left": (lambda observation: "TryLeft", "TryLeft"),
    "always right": (lambda observation: "TryRight", "TryRight"),
}

figure, (paths, earnings) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
print(f"{'rover':14}{'mean return':>12}{'exact':>8}")
for name, (agent, policy) in agents.items():
    episodes = [mk.run_episode(env, agent, seed=rng) for _ in range(EPISODES)]
    so_far = np.cumsum([episode.rewards for episode in episodes], axis=1)
    exact = mk.evaluate(rover, policy, mk.Horizon(STEPS)).start.value
    print(f"{name:14}{so_far[:, -1].mean():12.1f}{exact:8.1f}")

    paths.plot(episodes[0].observations, ".-", label=name)
    earnings.plot(range(1, STEPS + 1), so_far.mean(axis=0), label=name)
    earnings.fill_between(range(1, STEPS + 1), *np.percentile(so_far, [10, 90], axis=0), alpha=0.2)

paths.set(title="One episode each", xlabel="step", xticks=range(0, STEPS + 1, 5))
paths.set_yticks(range(len(rover.states)), list(rover.states))
earnings.set(title="Reward so far: the mean, and 8 episodes in 10", xlabel="step")
earnings.set_xticks(range(0, STEPS + 1, 5))
earnings.legend()
figure.savefig("lesson_1.png", dpi=120)
print("\nThe picture is in lesson_1.png.")
