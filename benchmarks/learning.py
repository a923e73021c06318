"""How fast the learners are, and how well they do with their defaults.

    python benchmarks/learning.py
    python benchmarks/learning.py examples
    python benchmarks/learning.py held-out
    python benchmarks/learning.py tiles
    python benchmarks/learning.py control

The first times Q-learning beside the plain NumPy loop over Gymnasium that a course would write.
Figures are steps per second of processor time, the best of three turns. Compiling is not timed.

`tiles` does the same for SARSA(lambda) with tile coding, and gives the share of our time that the
environment alone takes. `control` gives what greedy policies earn after 500 episodes.

`examples` and `held-out` give the share of the gap from random play to the optimum that a learned
policy closes, as the median of ten seeds of a million steps. The defaults were tuned on the
examples, and not on the held-out models.
"""

import argparse
import time
import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium
import numpy as np

import markovkit as mk

ENVIRONMENTS = ("FrozenLake-v1", "CliffWalking-v1", "Taxi-v4")
DISCOUNT, STEP_SIZE, EXPLORATION = 0.99, 0.1, 0.1
LEARNERS = (
    mk.QLearning(),
    mk.SARSA(),
    mk.ExpectedSARSA(),
    mk.DoubleQLearning(),
    mk.DynaQ(),
    mk.ModelBased(),
    mk.Reinforce(),
    mk.ActorCritic(),
)
CONTINUOUS = ("MountainCar-v0", "CartPole-v1", "Acrobot-v1")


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


def print_speeds() -> None:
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


def plain_tile_loop(env: Any, steps: int, tilings: int = 16) -> None:
    """With as many tiles as ours, and traces only where they are not faint."""
    space, rng, actions = env.observation_space, np.random.default_rng(0), env.action_space.n
    low, high, size = space.low.clip(min=-30), space.high.clip(max=30), space.shape[0]
    tiles = {2: 8, 4: 6, 6: 3}[size]
    shifts = np.outer(np.arange(tilings), 2 * np.arange(size) + 1) % tilings / tilings
    strides, firsts = (tiles + 1) ** np.arange(size), np.arange(tilings) * (tiles + 1) ** size
    weights = np.zeros((tilings * (tiles + 1) ** size, actions))
    flat, fading = weights.ravel(), (0.9 * DISCOUNT) ** np.arange(120)[:, None]
    recent, t = np.zeros((120, tilings), int), 0

    def choose(observation: Any) -> tuple[Any, Any, float]:
        places = ((observation - low) / (high - low)).clip(0, 1) * tiles
        active = (places + shifts).astype(int) @ strides + firsts
        q = weights[active].sum(axis=0)
        action = rng.integers(actions) if rng.random() < EXPLORATION else q.argmax()
        return active, action, q[action]

    active, action, _ = choose(env.reset(seed=0)[0])
    for _ in range(steps):
        observation, reward, terminated, truncated, _ = env.step(action)
        recent[1:], recent[0], t = recent[:-1], active * actions + action, min(t + 1, 120)
        active, action, future = choose(observation)
        delta = reward + DISCOUNT * future * (not terminated) - flat[recent[0]].sum()
        flat[recent[:t][::-1]] += STEP_SIZE / tilings * delta * fading[:t][::-1]  # the latest wins
        if terminated or truncated:
            (active, action, _), t = choose(env.reset()[0]), 0


def ours_with_tiles(env: Any, steps: int) -> None:
    learner = mk.SARSA(step_size=STEP_SIZE, exploration=EXPLORATION, trace_decay=0.9)
    mk.learn(env, learner, steps, seed=0, discount=DISCOUNT, features=mk.TileCoding())


def environment_alone(env: Any, steps: int) -> None:
    env.reset(seed=0)
    for step in range(steps):
        if any(env.step(step % 2)[2:4]):
            env.reset()


def print_tile_speeds() -> None:
    print(f"{'':16}{'NumPy loop':>12}{'ours':>20}{'in the environment':>20}")
    for name in CONTINUOUS:
        env, loops = gymnasium.make(name), (plain_tile_loop, ours_with_tiles, environment_alone)
        turns = [[speed(partial(loop, env), 30_000) for loop in loops] for _ in range(3)]
        plain, rate, alone = np.max(turns, axis=0)
        cell = f"{rate:,.0f} ({rate / plain:.1f}x)"
        print(f"{name:16}{plain:>12,.0f}{cell:>20}{rate / alone:>20.0%}")


def print_control() -> None:
    """The mean of 20 episodes, for each of five seeds."""
    for name in CONTINUOUS:
        env = gymnasium.make(name)
        runs = mk.learn_many(env, mk.SARSA(), seeds=5, episodes=500, features=mk.TileCoding())
        means = [mk.monte_carlo(env, run.policy, 20, seed=0).value for run in runs]
        print(f"{name:16}{np.sort(means).round()}", flush=True)


def examples() -> dict[str, mk.MDP]:
    """Only the rover has no discount. It gets the 0.9 that it has in the docs."""
    made = {name: make() for name, make in mk.examples.CATALOGUE.items()}
    del made["baird"]  # which pays nothing, so that there is no gap to close
    made["mars_rover"] = mk.examples.mars_rover(discount=0.9)
    return {name: model for name, model in made.items() if isinstance(model, mk.MDP)}


def rescaled(model: mk.MDP, factor: float, shift: float = 0.0) -> mk.MDP:
    reward = model.reward()
    parts = {name: factor * part for name, part in reward.parts().items()}
    parts["of_pair"] = parts.get("of_pair", np.zeros(model.pairs.n_pairs)) + shift
    rewards = {"reward": replace(reward, **parts).frozen()}
    return mk.MDP._from_fields(model._fields() | {"rewards": rewards})


def river(length: int = 8) -> mk.MDP:
    """Drifting down pays a little at once, and swimming against the current much in the end."""

    def outcomes(place: int, action: str) -> Any:
        if action == "drift":
            yield 1, max(place - 1, 0), 0.01 * (place == 0)
        else:
            for chance, move in (0.35, 1), (0.55, 0), (0.1, -1):
                yield chance, min(max(place + move, 0), length), float(place == length)

    return mk.MDP.from_function(0, ["drift", "swim"], outcomes, discount=0.97)


def seats(count: int = 8, days: int = 25) -> mk.MDP:
    """Ask one of 40 prices each day. The higher it is, the less likely is a sale."""

    def outcomes(state: tuple[int, int], price: int) -> Any:
        (left, day), sells = state, np.exp(-price / 60)
        yield sells, (left - 1, day + 1), price
        yield 1 - sells, (left, day + 1), 0

    def is_over(state: tuple[int, int]) -> bool:
        return state[0] == 0 or state[1] == days

    prices = range(10, 410, 10)
    return mk.MDP.from_function((count, 0), prices, outcomes, terminal=is_over, discount=1)


def fishery(most: int = 40) -> mk.MDP:
    """Catch any part of the stock. What is left grows in a good year, and shrinks in a bad one."""

    def outcomes(stock: int, catch: int) -> Any:
        for chance, growth in (0.2, 0.7), (0.5, 1.2), (0.3, 1.6):
            yield chance, min(round((stock - catch) * growth), most), catch

    return mk.MDP.from_function(10, lambda stock: range(stock + 1), outcomes, discount=0.95)


def darts(score: int = 60) -> mk.MDP:
    """Count down to exactly 0 in few throws. Half of them hit a neighbour of the aim."""

    def outcomes(left: int, aim: int) -> Any:
        for chance, hit in (0.5, aim), (0.25, (aim + 6) % 20 + 1), (0.25, (aim - 8) % 20 + 1):
            yield chance, left - hit if hit <= left else left, 1

    return mk.MDP.from_function(score, range(1, 21), outcomes, terminal=[0], costs=True, discount=1)


def held_out() -> dict[str, mk.MDP]:
    made = mk.examples
    names = "FrozenLake-v1", "FrozenLake8x8-v1", "Taxi-v4", "CliffWalking-v1"
    return {name: mk.read(f"gym:{name}", discount=DISCOUNT) for name in names} | {
        "garnet, 50 x 30": made.random_mdp(50, actions=30, seed=1),
        "garnet, 1,000 x 5": made.random_mdp(1000, actions=5, seed=2),
        "garnet, 200 x 10, 0.99": made.random_mdp(200, actions=10, seed=3, discount=0.99),
        "gambler(40)": made.gambler(40),
        "gambler(160)": made.gambler(160),
        "gambler(heads=0.25)": made.gambler(heads=0.25),
        "gambler(discount=0.99)": made.gambler(discount=0.99),
        "car_rental(10)": made.car_rental(10),
        "stock_control(60)": made.stock_control(60),
        "queue(50)": made.queue(50),
        "grid_world(10)": made.grid_world(10),
        "gambler * 1e6": rescaled(made.gambler(), 1e6),
        "stock_control * 1e-6": rescaled(made.stock_control(), 1e-6),
        "stock_control + 1,000": rescaled(made.stock_control(), 1, 1000),
        "stock_control - 1,000": rescaled(made.stock_control(), 1, -1000),
        "river": river(),
        "seats": seats(),
        "fishery": fishery(),
        "darts": darts(),
    }


def earned(model: mk.MDP, policy: Any) -> float:
    values = mk.evaluate(model, policy)
    return values.values.mean() if model.start is None else values.start.value


def print_shares(models: dict[str, mk.MDP]) -> None:
    print(f"{'':24}" + "".join(f"{type(learner).__name__:>16}" for learner in LEARNERS))
    for name, model in models.items():
        random, best = earned(model, "uniform"), earned(model, mk.solve(model).policy)
        print(f"{name:24}", end="")
        for learner in LEARNERS:
            median = np.median([earned(model, run.policy) for run in mk.learn_many(model, learner)])
            print(f"{(median - random) / (best - random):16.2f}", end="", flush=True)
        print()


def main() -> None:
    jobs = {
        "speed": print_speeds,
        "examples": lambda: print_shares(examples()),
        "held-out": lambda: print_shares(held_out()),
        "tiles": print_tile_speeds,
        "control": print_control,
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("job", nargs="?", choices=jobs, default="speed")
    warnings.simplefilter("ignore", mk.ModelNote)  # that a model has no time limit
    jobs[parser.parse_args().job]()


if __name__ == "__main__":
    main()
