"""When to replace a bus engine, from a log with too few replacements to fit state by state.

    python examples/bus_engines.py [LOG.csv]

The log has the columns Bus_ID, period, state, usage and decision; without one, it is simulated.
What is known of the process makes up for the thin data: a month adds miles in the same way
whatever the mileage, so all months can be pooled. The log has no costs. Those here are the
estimates of Rust (1987), "Optimal replacement of GMC bus engines", for his group 4.
"""

import sys

import numpy as np
import polars as pl

import markovkit as mk

PRICE, UPKEEP_PER_BIN, DISCOUNT = 10.075, 0.002293, 0.9999
LAST_BIN, MILES_PER_BIN = 89, 5000

log = pl.read_csv(sys.argv[1]) if len(sys.argv) > 1 else mk.examples.bus_log()
fit = mk.fit(log, episode="Bus_ID", sort_by="period", action="decision")
replacements = fit.counts.toarray()[:, 1].sum(axis=1)
print(
    f"The log replaces {replacements.sum()} engines, in {np.count_nonzero(replacements)} of "
    f"{len(fit.states)} states, and at most {replacements.max()} in any one."
)


def threshold(increments):
    """The first bin in which replacing is best, if months add bins as often as this."""
    chances = increments / increments.sum()

    def outcomes(mileage, action):
        mileage, price = (0, PRICE) if action == "replace" else (mileage, 0)
        for added, chance in enumerate(chances):
            yield chance, min(mileage + added, LAST_BIN), price + UPKEEP_PER_BIN * mileage

    model = mk.MDP.from_function(0, ["keep", "replace"], outcomes, costs=True, discount=DISCOUNT)
    return min(state for state, action in mk.solve(model).policy.items() if action == "replace")


usages = [bus["usage"].drop_nulls() for bus in log.partition_by("Bus_ID")]
of_bus = np.array([np.bincount(usage, minlength=log["usage"].max() + 1) for usage in usages])
pooled = of_bus.sum(axis=0)
print(f"Pooled, the months that add 0, 1 and 2 bins number {pooled.tolist()}.")

best, generator = threshold(pooled), np.random.default_rng(0)
again = [threshold(generator.choice(of_bus, len(of_bus)).sum(axis=0)) for _ in range(40)]
print(f"Replace from bin {best}, or {best * MILES_PER_BIN:,} miles.")
print(f"Resampling the buses moves that between bins {min(again)} and {max(again)}.")
