"""Time solving within limits beside Storm's multi-objective engine.

    python benchmarks/limits.py [--more]

Needs stormpy. Each case is discounted by 0.99 from a uniform start. Storm has no discount here, so
it gets the same model with a chance of ending. Only solving is timed: ours as the best of three at
its default of 1e-6, Storm's once at its default of 1e-4. The answers must agree to that.
Storm's warnings are many: add `| grep -v WARN`.
"""

import argparse
import math
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from families import FAMILIES
from families.problem import Problem
from scale import timed

import markovkit as mk

DISCOUNT = 0.99
CASES = [("tandem", 50_000, 1), ("tandem", 10_000, 3), ("garnet", 10_000, 3)]
MORE = [
    *[("tandem", 2_500, 3), ("tandem", 10_000, 1), ("tandem", 25_000, 2)],
    *[("garnet", 2_000, 1), ("garnet", 2_000, 3), ("garnet", 20_000, 2)],
]


def handed_to_storm(model: mk.Model):
    """Through the binary exchange format, which Storm loads fastest."""
    import stormpy

    with tempfile.TemporaryDirectory() as folder:
        mk.write(model, path := Path(folder, "model.umb"))
        return stormpy.build_model_from_umb(str(path))


def question(family: str, states: int, count: int) -> tuple[Problem, dict, dict[str, float]]:
    """The transitions, the rewards by pair, and an upper limit on all of them but "r"."""
    if family == "garnet":
        problem = FAMILIES["garnet"](states, actions=4, branching=5, discount=DISCOUNT)
        gains, costs = problem.rewards, np.random.default_rng(1).random((count, 4 * states))
        limits = [42.0] * count
    else:  # keep both queues short, and ration the fast service of the second, the first and both
        side = round(math.sqrt(states))
        problem = FAMILIES["tandem"](capacity=side - 1, discount=DISCOUNT)
        lengths = np.divmod(problem.state_of_pair, side)
        fast = np.divmod(problem.action_of_pair, 2)
        gains = 1 - (lengths[0] + 1.5 * lengths[1]) / (2.5 * side)
        costs, limits = np.array([fast[1], fast[0], fast[0] * fast[1]], float), [40.0, 6.0, 4.0]
    names = [f"c{at}" for at in range(count)]
    rewards = {"r": gains} | dict(zip(names, costs, strict=False))
    return problem, rewards, dict(zip(names, limits, strict=False))


def markovkit(problem: Problem, rewards: dict, limits: dict[str, float]) -> Callable[[], float]:
    states, pairs = problem.transitions.shape[1], (problem.state_of_pair, problem.action_of_pair)
    model = mk.MDP.from_pairs(problem.transitions, rewards, *pairs, start=np.ones(states) / states)
    objective = mk.Discounted(DISCOUNT)
    return lambda: mk.solve(model, objective, reward="r", at_most=limits).start.value


def storm(problem: Problem, rewards: dict, limits: dict[str, float]) -> Callable[[], float]:
    """Two more states: the end, and the one start that leads to all the others."""
    import stormpy

    count, states = problem.transitions.shape
    ending, nothing = np.full((count, 1), 1 - DISCOUNT), np.zeros((count, 1))
    extra = np.zeros((2, states + 2))
    extra[0, states], extra[1, :states] = 1, 1 / states
    rows = sp.vstack([sp.hstack([DISCOUNT * problem.transitions, ending, nothing]), extra], "csr")
    pairs = np.r_[problem.state_of_pair, states, states + 1], np.r_[problem.action_of_pair, 0, 0]
    padded = {name: np.pad(reward, (0, 2)) for name, reward in rewards.items()}
    model = handed_to_storm(mk.MDP.from_pairs(rows, padded, *pairs, start=states + 1))
    kept = "".join(f', R{{"{name}"}}<={limit} [C]' for name, limit in limits.items())
    query = stormpy.parse_property(f'multi(R{{"r"}}max=? [C]{kept})')
    terms = {"environment": stormpy.Environment()}
    return lambda: float(stormpy.model_checking(model, query, **terms).get_value(states + 1))


def race(case: tuple[str, int, int]) -> float:
    asked = question(*case)
    expected, theirs = timed(storm(*asked))
    solve = markovkit(*asked)
    value, ours = min((timed(solve) for _ in range(3)), key=lambda lap: lap[1])
    assert math.isclose(value, expected, rel_tol=1e-4), (value, expected)
    print(
        f"{case[0]} {case[1]:7,} x {case[2]}  {value:.6f}  storm {theirs:6.2f} s"
        f"  markovkit {ours:6.3f} s {theirs / ours:6.1f}x",
        flush=True,
    )
    return theirs / ours


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--more", action="store_true", help="race other sizes in their place")
    ratios = [race(case) for case in (MORE if parser.parse_args().more else CASES)]
    print(f"worst {min(ratios):.1f}x, geometric mean {statistics.geometric_mean(ratios):.1f}x")
