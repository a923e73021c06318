"""Time the best chance of a goal against the worst probabilities, beside Storm.

    python benchmarks/intervals.py [STATES]

Needs stormpy. Each chance may be off by a fifth of its distance from 0 or 1, whichever is less.
Only solving is timed, after a first run on a small instance. The gap is the most by which Storm's
values lie outside our bounds.
"""

import statistics
import sys

import numpy as np
import polars as pl
import scipy.sparse as sp
import stormpy
from families import FAMILIES
from limits import handed_to_storm
from scale import timed

import markovkit as mk


def with_intervals(family, states):
    """Every step may end in the goal or in a trap, which are the last two states."""
    if family == "maze":
        problem = FAMILIES[family](side=round(states**0.5))
        ends = np.column_stack([problem.rewards == 0, 0.001 * (problem.rewards != 0)])
    else:
        problem = FAMILIES[family](states, actions=4)
        ends = np.column_stack([0.05 + 0.9 * problem.rewards, 0.95 - 0.9 * problem.rewards]) / 100
    rows = sp.hstack([sp.diags_array(1 - ends.sum(axis=1)) @ problem.transitions, ends]).tocoo()
    width, count = np.minimum(rows.data, 1 - rows.data) / 5, rows.shape[1]
    table = pl.DataFrame(
        {
            "state": problem.state_of_pair[rows.row],
            "action": problem.action_of_pair[rows.row],
            "next_state": rows.col,
            "lower": rows.data - width,
            "upper": rows.data + width,
        }
    ).filter(pl.col("upper") > 0)
    named = {"labels": {"goal": [count - 2]}, "terminal": [count - 2, count - 1], "start": 0}
    return mk.MDP.from_table(table, states=range(count), **named)


def race(model, within):
    theirs = handed_to_storm(model)
    formula = stormpy.parse_property(f'Pmax=? [F{f"<={within}" if within else ""} "goal"]')
    robust = {"uncertainty_resolution_mode": stormpy.UncertaintyResolutionMode.ROBUST}
    result, their_time = timed(lambda: stormpy.model_checking(theirs, formula, **robust))
    found, our_time = timed(mk.solve, model, mk.Reach("goal", within=within))
    values = np.array(result.get_finite_value_vector())
    return their_time, our_time, np.abs(values - values.clip(found.lower, found.upper)).max()


def main(states=100_000):
    ratios = []
    for family in ("maze", "garnet"):
        small, model = with_intervals(family, 5000), with_intervals(family, states)
        for within in (200, None):
            race(small, within)
            theirs, ours, gap = race(model, within)
            ratios.append(theirs / ours)
            print(
                f"{family:7} within {within!s:5} storm {theirs:6.2f} s  markovkit {ours:5.2f} s "
                f"{ratios[-1]:5.1f}x  gap {gap:.0e}",
                flush=True,
            )
    print(f"geometric mean {statistics.geometric_mean(ratios):.1f}x")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
