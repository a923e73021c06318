"""Which costs explain when a depot replaced its bus engines? Rust's (1987) nested fixed point.

    python examples/bus_costs.py [LOG.csv]

The log has the columns state, usage and decision; without one, it is simulated. The manager seems
to weigh costs that we see in part, which makes each choice a logit of the action values. The
costs that make the logged choices likeliest are searched for, with one solve for each guess.
On Rust's group 4 they are RC = 10.075 and theta = 2.293, at a log-likelihood of -163.584.
"""

import sys

import numpy as np
import polars as pl
from scipy.optimize import minimize

import markovkit as mk

BINS, DISCOUNT = 90, 0.9999

log = pl.read_csv(sys.argv[1]) if len(sys.argv) > 1 else mk.examples.bus_log()
log = log.drop_nulls("usage")  # a bus's first month has no month before it
added = np.bincount(log["usage"]) / len(log)


def outcomes(mileage, action):
    mileage = 0 if action == "replace" else mileage
    costs = {"engines": float(action == "replace"), "upkeep": 0.001 * mileage}
    return [(chance, min(mileage + bins, BINS - 1), costs) for bins, chance in enumerate(added)]


model = mk.MDP.from_function(0, ["keep", "replace"], outcomes, costs=True, discount=DISCOUNT)
seen = [model.index(min(state, BINS - 1)) for state in log["state"]], log["decision"].to_numpy()


def surprise(costs):
    weights = {"engines": costs[0], "upkeep": costs[1]}
    policy = mk.solve(model, reward=weights, temperature=1, rtol=1e-9).policy
    return -np.log(policy.to_matrix()[seen]).sum()


best = minimize(surprise, [5, 1], method="Nelder-Mead", options={"xatol": 1e-5})
print(f"RC = {best.x[0]:.3f}, theta = {best.x[1]:.3f}, log-likelihood {-best.fun:.3f}")
