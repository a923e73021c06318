"""Time hundreds of small models, as a calibration builds and solves them, beside QuantEcon.

    python benchmarks/calibration.py [MODEL ...] [--models 200]

Both sides start from the same ready arrays, build a model, solve it and read its values and policy.
Ours is also checked, and gets bounds, at the default accuracy. QuantEcon is credited with the
fastest of its methods. Times are of the CPU, for one model, from the best of five laps.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from quantecon.markov import DiscreteDP
from scipy import stats

import markovkit as mk


class Arrays(NamedTuple):
    """Transitions [state, action, next state], or with `pairs`, [pair, next state]."""

    transitions: Any
    rewards: np.ndarray
    discount: float
    keywords: dict[str, Any]
    pairs: tuple[np.ndarray, ...] = ()  # the state and the action of each


def job_search(x: float) -> Arrays:
    """McCall's model, with a terminal state and named actions."""
    benefit, discount = 10 + 20 * (25 * x % 1), 0.9 + 0.09 * x
    wages, moves = np.linspace(10, 60, 51), np.zeros((52, 2, 52))
    moves[:51, 0, :51] = stats.betabinom.pmf(np.arange(51), 50, 200, 100)
    moves[:, 1, 51] = moves[51, 0, 51] = 1
    rewards = np.r_[np.c_[np.full(51, benefit), wages / (1 - discount)], [[0, 0]]]
    return Arrays(moves, rewards, discount, {"actions": ["reject", "accept"], "terminal": [51]})


def savings(x: float, stores: int = 5, harvests: int = 11) -> Arrays:
    """Store some fish, and eat the rest. To store more than one has is worth -inf."""
    stock, stored = np.ogrid[: stores + harvests, : stores + 1]
    moves = np.zeros((len(stock), stores + 1, len(stock)))
    for kept in range(stores + 1):
        moves[:, kept, kept : kept + harvests] = 1 / harvests
    rewards = np.where(stored <= stock, np.abs(stock - stored) ** (0.3 + 0.4 * x), -np.inf)
    return Arrays(moves, rewards, 0.9 + 0.08 * x, {})


def growth(x: float, points: int = 100) -> Arrays:
    """Deterministic optimal growth, with a sparse row for each feasible pair."""
    capital = np.linspace(1e-3, 2, points)
    eaten = capital[:, None] ** (0.5 + 0.2 * x) - capital
    states, actions = np.nonzero(eaten > 0)
    rows = np.ones(len(states)), actions, np.arange(len(states) + 1)
    moves = sp.csr_matrix(rows, shape=(len(states), points))
    return Arrays(moves, np.log(eaten[states, actions]), 0.95, {}, (states, actions))


def bus(x: float, bins: int = 90) -> Arrays:
    """Rust's engine replacement."""
    miles, moves = np.arange(bins), np.zeros((bins, 2, bins))
    for driven, chance in enumerate([0.39, 0.59, 0.02]):
        moves[miles, 0, np.minimum(miles + driven, bins - 1)] += chance
        moves[:, 1, driven] = chance
    return Arrays(moves, -np.c_[0.0026 * miles, np.full(bins, 5 + 10 * x)], 0.9999, {})


def machine(x: float) -> Arrays:
    """Five grades of wear, and three things to do about it."""
    wear = 0.7 * np.eye(5) + 0.3 * np.eye(5)[[1, 2, 3, 4, 4]]
    moves = np.stack([wear, wear[[0, 0, 1, 2, 3]], wear[[0] * 5]], axis=1)
    return Arrays(moves, np.array([[10, 8, 5, 2, 0]]).T - [0, 2 + 3 * x, 12.0], 0.95, {})


def stock(x: float, room: int = 40) -> Arrays:
    """Orders against geometric demand, with a mask of those that fit."""
    held, ordered, demand = np.ogrid[: room + 1, : room + 1, : room + 1]
    chance = stats.geom.pmf(demand + 1, 0.2 + 0.2 * x)
    chance = np.broadcast_to(chance / chance.sum(), (room + 1,) * 3)
    moves = np.zeros(chance.shape)
    np.add.at(
        moves, (held, ordered, (np.maximum(held - demand, 0) + ordered).clip(0, room)), chance
    )
    rewards = (chance * (np.minimum(held, demand) - 0.2 * ordered - 2 * (ordered > 0))).sum(2)
    fits = (held + ordered <= room)[..., 0]
    return Arrays(moves, np.where(fits, rewards, -np.inf), 0.98, {"allowed": fits})


def household(x: float, points: int = 150) -> Arrays:
    """Aiyagari's household, with two incomes, in sparse pairs."""
    assets, income = np.linspace(0, 18, points), np.array([0.1, 1.0])
    eaten = ((1.01 + 0.02 * x) * assets[:, None] + income).reshape(-1, 1) - assets
    states, actions = np.nonzero(eaten > 0)
    chances = np.array([[0.9, 0.1], [0.1, 0.9]])[states % 2]
    rows = chances.ravel(), (2 * actions[:, None] + [0, 1]).ravel(), 2 * np.arange(len(states) + 1)
    moves = sp.csr_matrix(rows, shape=(len(states), 2 * points))
    return Arrays(moves, np.log(eaten[states, actions]), 0.96, {}, (states, actions))


MODELS: dict[str, Callable[[float], Arrays]] = {
    make.__name__: make for make in (machine, savings, stock, job_search, bus, growth, household)
}


def ours(given: Arrays) -> tuple[np.ndarray, np.ndarray]:
    build = mk.MDP.from_pairs if given.pairs else mk.MDP
    model = build(*given[:2], *given.pairs, discount=given.discount, **given.keywords)
    solution = mk.solve(model)
    return solution.values, solution.policy.to_array()


def quantecon(method: str, given: Arrays) -> tuple[np.ndarray, np.ndarray]:
    model = DiscreteDP(given.rewards, given.transitions, given.discount, *given.pairs)
    result = model.solve(method, epsilon=1e-5)
    return result.v, result.sigma


def seconds_each(solvers: dict[str, Callable], models: list[Arrays]) -> dict[str, float]:
    """Of the solvers that get the first model right. They take turns, so that noise hits all."""
    truth = quantecon("pi", models[0])[0]
    best = {
        name: np.inf
        for name, solve in solvers.items()
        if np.allclose(solve(models[0])[0], truth, rtol=1e-5, atol=1e-5)
    }
    for _ in range(5):
        for name in best:
            started = time.process_time()
            for given in models:
                solvers[name](given)
            best[name] = min(best[name], (time.process_time() - started) / len(models))
    return best


def compare(name: str, make: Callable[[float], Arrays], count: int) -> None:
    models = [make(x) for x in np.linspace(0, 1, count)]
    peers = {method: partial(quantecon, method) for method in ("pi", "mpi")}
    times = seconds_each({"markovkit": ours, **peers}, models)
    own, method = times.pop("markovkit"), min(times, key=times.get)
    states, theirs = models[0].transitions.shape[-1], times[method]
    print(
        f"{name:12}{states:4} states   QuantEcon {method:4}{1e6 * theirs:6.0f} us   "
        f"markovkit {1e6 * own:6.0f} us  {theirs / own:5.2f}x",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="MODEL", help=", ".join(MODELS))
    parser.add_argument("--models", type=int, default=200, help="how many of each kind")
    options = parser.parse_args()
    if unknown := set(options.names) - set(MODELS):
        parser.error(f"no model is called {', '.join(sorted(unknown))}")
    for name in options.names or MODELS:
        compare(name, MODELS[name], options.models)
