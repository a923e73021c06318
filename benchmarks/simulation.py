"""Time markovkit's simulation beside QuantEcon's, on the same chains.

    python benchmarks/simulation.py

Both fill an array [episode, step] of states from state 0. Compiling is not timed. "first" is the
first call on a new model, which builds the sampler's tables; "again" is the best of three more.
"""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import quantecon
from scipy.sparse import csr_matrix

import markovkit as mk

SHAPES = {"one long path": (1, 5_000_000), "many short paths": (100_000, 50)}


def dense(states: int) -> Any:
    return np.random.default_rng(0).dirichlet(np.ones(states), states)


def sparse(states: int, successors: int = 8) -> Any:
    rng = np.random.default_rng(0)
    weights = rng.dirichlet(np.ones(successors), states).ravel()
    rows = np.repeat(np.arange(states), successors)
    return csr_matrix((weights, (rows, rng.integers(states, size=len(rows)))), (states, states))


def ours(matrix: Any, episodes: int, steps: int) -> Callable[[], Any]:
    chain = mk.Chain(matrix, start=0)
    return lambda: mk.simulate(chain, episodes=episodes, steps=steps, seed=0).to_array()


def theirs(matrix: Any, episodes: int, steps: int) -> Callable[[], Any]:
    chain = quantecon.MarkovChain(matrix)
    return lambda: chain.simulate_indices(steps + 1, init=0, num_reps=episodes, random_state=0)


def first_and_best(run: Callable[[], Any]) -> tuple[float, float]:
    seconds = []
    for _ in range(4):
        began = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - began)
    return seconds[0], min(seconds[1:])


def main() -> None:
    for matrix in (dense(3), sparse(20)):
        assert ours(matrix, 2, 5)().shape == theirs(matrix, 2, 5)().shape
    chains = {"dense 10": dense(10), "dense 500": dense(500), "sparse 500,000": sparse(500_000)}
    print(f"{'ms: ours, QuantEcon':34}{'first':>24}{'again':>24}")
    for name, matrix in chains.items():
        for shape, size in SHAPES.items():
            times = (first_and_best(prepare(matrix, *size)) for prepare in (ours, theirs))
            cells = (
                f"{1e3 * a:9.1f}{1e3 * b:8.1f}{b / a:6.1f}x" for a, b in zip(*times, strict=True)
            )
            print(f"{name:16}{shape:18}{''.join(cells)}")


if __name__ == "__main__":
    main()
