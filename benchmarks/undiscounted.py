"""Time large models without a discount, beside the same models at a discount of 0.9999.

    python benchmarks/undiscounted.py [FILE] [--only lake] [--seconds 60] [--threads 1] [--cpu]

The aim is at most five times as long. FILE is a Python file whose own models are timed instead. The
lines of its docstring that read `call(arguments), call(arguments)   Objective` say which, where the
objective is Average, Total, Reach or CostToReach and the goal is the label "goal". Ours are:

    dispatch(48)                            Average
    stockroom(4)                            Average
    meadow(300)                             Average
    pond(200), pond(300)                    Total
    pond(200), pond(500)                    Reach
    pond(48, 3, holes=0.02)                 Reach
    pond(400, again=True)                   CostToReach
    pond(32, 3, again=True)                 CostToReach
    ledger(50_000)                          Total
"""

import argparse
import re
import runpy
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp
from families.problem import moves_in_box, pack
from scipy import stats

import markovkit as mk

OBJECTIVES = {
    "Average": mk.Average(),
    "Total": mk.Total(),
    "Reach": mk.Reach("goal"),
    "CostToReach": mk.CostToReach("goal"),
}


def model_of(targets: np.ndarray, weights: Any, rewards: np.ndarray, **options: Any) -> mk.MDP:
    """From targets by state, action and outcome."""
    states, actions, outcomes = targets.shape
    weights = np.broadcast_to(weights, targets.shape).reshape(-1, outcomes)
    problem = pack(targets.reshape(-1, outcomes), weights, rewards, [actions] * states, 1.0)
    return mk.MDP.from_pairs(problem.transitions, problem.rewards, problem.state_of_pair, **options)


def sideways(moved: np.ndarray, slip: float) -> tuple[np.ndarray, np.ndarray]:
    """Each move in a box, and its slips along the other axes."""
    count = moved.shape[1]
    ways = [[way, *(x for x in range(count) if x // 2 != way // 2)] for way in range(count)]
    return moved[:, ways], np.append(1 - slip, np.full(count - 2, slip / (count - 2)))


def dispatch(room: int, load: float = 0.88) -> mk.MDP:
    """Pick one of three unequal servers for each job. A full one turns the job away, at a price."""
    moved, speeds = moves_in_box((room,) * 3), np.array([0.4, 1.0, 0.7])
    lengths = np.indices((room,) * 3).reshape(3, -1).T
    targets = np.stack([moved[:, [2 * server + 1, 0, 2, 4]] for server in range(3)], axis=1)
    costs = lengths.sum(axis=1, keepdims=True) + 5 * room * (lengths == room - 1)
    return model_of(targets, np.append(load * speeds.sum(), speeds), costs, costs=True)


def stockroom(delay: int, largest: int = 11, shelf: int = 36) -> mk.MDP:
    """Orders arrive after a delay, and demand that finds no stock is lost."""
    demand = np.arange(30)
    chances = stats.binom(29, 0.17).pmf(demand)

    def outcomes(state: Any, order: Any) -> Any:
        stock, arriving, *later = *state, order
        sold = np.minimum(stock, demand)
        cost = stock - sold + 8 * (demand - sold)
        return chances, (np.minimum(stock - sold + arriving, shelf - 1), *later), cost

    space = mk.Space(stock=shelf, **{f"due{days}": largest for days in range(1, delay)})
    return mk.MDP.from_blocks(space, largest, outcomes, costs=True)


def meadow(side: int) -> mk.MDP:
    """Graze on uneven grass: many patches are almost the best."""
    grass = np.random.default_rng(1).random(side**2)
    return model_of(*sideways(moves_in_box((side, side)), 0.25), grass.repeat(4))


def pond(side: int, axes: int = 2, holes: float = 0.1, again: bool = False) -> mk.MDP:
    """Cross thin ice for a prize of 1. With `again`, count steps, and start over after a fall."""
    moved = moves_in_box((side,) * axes)
    is_hole = np.random.default_rng(1).random(len(moved)) < holes
    is_hole[moved[[0, -1]]] = False
    is_goal = np.arange(len(moved)) == len(moved) - 1
    targets, weights = sideways(np.where(is_hole[moved] & again, 0, moved), 2 / 3)
    rewards = np.ones(moved.shape) if again else is_goal[targets] @ weights
    ends = is_goal if again else is_goal | is_hole
    return model_of(targets, weights, rewards, terminal=ends, labels={"goal": is_goal}, costs=again)


def ledger(count: int, ways: int = 5) -> mk.MRP:
    """Large gains and losses that almost cancel, over some thousand random steps."""
    rng = np.random.default_rng(1)
    rows = np.full(ways * count, 1 / ways), rng.integers(count, size=ways * count)
    moves = sp.csr_array((*rows, ways * np.arange(count + 1)), shape=(count, count))
    is_open = rng.random(count) > 1 / 1500
    worth = rng.normal(0, 300, count) * is_open
    return mk.MRP(moves, (worth - moves @ worth) * is_open, terminal=~is_open)


def questions(names: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """The calls and objectives that a module's docstring lists."""
    row = re.compile(rf"^ +(\w+\(.*\)) +({'|'.join(OBJECTIVES)})\b", re.MULTILINE)
    for calls, objective in row.findall(names["__doc__"] or ""):
        yield from ((call, objective) for call in re.findall(r"\w+\([^)]*\)", calls))


def compare(model: mk.MDP, asked: str, options: argparse.Namespace) -> tuple[float, float]:
    """The best seconds without the discount and with it. Laps are repeated while they are short."""
    clock = time.process_time if options.cpu else time.perf_counter
    given = {"seconds": options.seconds, "threads": options.threads}
    given["minimize"] = True if asked == "CostToReach" else None

    def best(objective: Any) -> float:
        laps: list[float] = []
        while len(laps) < 3 and sum(laps) < 2:
            started = clock()
            if not mk.solve(model, objective, **given).converged:
                return np.inf
            laps.append(clock() - started)
        return min(laps)

    return best(OBJECTIVES[asked]), best(mk.Discounted(0.9999))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", nargs="?", help="time the models that this file lists")
    parser.add_argument("--only", default="", help="time the rows that contain this")
    parser.add_argument("--seconds", type=float, default=60, help="time allowed for one solve")
    parser.add_argument("--threads", type=int, help="by default, all cores")
    parser.add_argument("--cpu", action="store_true", help="count processor time, not wall time")
    options = parser.parse_args()
    names = runpy.run_path(options.file) if options.file else globals()
    ratios = []
    for call, asked in questions(names):
        if options.only in f"{call} {asked}":
            plain, discounted = compare(eval(call, names), asked, options)
            ratios.append(plain / discounted)
            print(
                f"{call:32}{asked:12} undiscounted {plain:7.3f} s"
                f"  discounted {discounted:7.3f} s {ratios[-1]:6.1f}x",
                flush=True,
            )
    if not ratios:
        parser.error("no model matches")
    print(f"worst {np.max(ratios):.1f}x")
