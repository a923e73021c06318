"""Time Q-learning beside the plain NumPy loop over Gymnasium that a course would write.

    python benchmarks/learning.py

Figures are steps per second of processor time, the best of three turns. Compiling is not timed.
"""

import time
from functools import partial
from typing import Any

import gymnasium
import numpy as np

import markovkit as mk

ENVIRONMENTS = ("FrozenLake-v1", "CliffWalking-v1", "Taxi-v4")
DISCOUNT, STEP_SIZE, EXPLORATION = 0.99, 0.1, 0.1


def plain_loop(env: Any, steps: int) -> None:
    rng, q = np.random.default_rng(0), np.zeros((env.observation_space.n, env.action_space.n))
    state, _ = env.reset(seed=0)
    for _ in range(steps):
        action = rng.integers(q.shape[1]) if rng.random() < EXPLORATION else q[state].argmax()
        after, reward, terminated, truncated, _ = env.step(action)
        future = 0.0 if terminated else q[after].max()
        q[state, action] += STEP_SIZE * (reward + DISCOUNT * future - q[state, action])
        state = env.reset()[0] if terminated or truncated else after


def ours(model_or_env: Any, steps: int) -> None:
    learner = mk.QLearning(step_size=STEP_SIZE, exploration=EXPLORATION)
    mk.learn(model_or_env, learner, steps=steps, seed=0, discount=DISCOUNT)


def speed(run: Any, steps: int) -> float:
    run(100)
    began = time.process_time()
    run(steps)
    return steps / (time.process_time() - began)


def main() -> None:
    print(f"{'':16}{'NumPy loop':>12}{'on the environment':>22}{'on the model':>22}")
    for name in ENVIRONMENTS:
        env = gymnasium.make(name)
        contenders = [
            (partial(plain_loop, env), 30_000),
            (partial(ours, env), 30_000),
            (partial(ours, mk.MDP.from_gymnasium(env)), 1_000_000),
        ]
        plain, *others = np.max([[speed(*each) for each in contenders] for _ in range(3)], axis=0)
        cells = "".join(f"{f'{rate:,.0f} ({rate / plain:.1f}x)':>22}" for rate in others)
        print(f"{name:16}{plain:>12,.0f}{cells}")


if __name__ == "__main__":
    main()
