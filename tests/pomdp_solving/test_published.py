"""The benchmark files, against the figures of other solvers."""

import csv

import numpy as np
import pytest

import markovkit as mk

# The larger ones are asked for a gap that the search reaches in well under a second.
ATOL = {"Hallway.pomdp": 0.13, "TagAvoid.pomdp.gz": 2.4}


@pytest.fixture(scope="module")
def cases(shared_data):
    with (shared_data / "pomdp" / "expected.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if ".pomdp" in row["file"]]
    assert rows
    return [(row, mk.read(shared_data / "pomdp" / row["file"])) for row in rows]


def test_the_bounds_overlap_those_of_other_solvers(cases):
    for row, pomdp in cases:
        if row["computed_lower"]:
            _, lower, upper = mk.solve(pomdp, atol=ATOL.get(row["file"])).start
            for source in ("computed", "published"):
                if row[f"{source}_lower"]:
                    assert lower <= float(row[f"{source}_upper"]) + 1e-4, row["file"]
                    assert upper >= float(row[f"{source}_lower"]) - 1e-4, row["file"]


def test_short_horizons_match(cases):
    for row, pomdp in cases:
        for steps in (1, 2, 3):
            value = mk.solve(pomdp, mk.Horizon(steps)).start.value
            assert value == pytest.approx(float(row[f"horizon_{steps}"]), abs=1e-6), row["file"]


def test_qmdp_matches(cases):
    for row, pomdp in cases:
        if row["qmdp_bound"]:
            value = mk.solve(pomdp, method="qmdp").start.value
            assert value == pytest.approx(float(row["qmdp_bound"]), abs=1e-5), row["file"]


def test_the_simulated_policy_earns_the_lower_bound(cases):
    """Each step counts its mean reward under the belief, which leaves less noise."""
    rng = np.random.default_rng(0)
    pomdp = next(pomdp for row, pomdp in cases if row["file"] == "4x3.95.pomdp")
    solution = mk.solve(pomdp, rtol=0.01)
    rewards = pomdp.mdp.reward().expected(pomdp.mdp.pairs).high.reshape(len(pomdp.states), -1)
    returns = np.zeros(60)
    for episode in range(len(returns)):
        belief = pomdp.belief()
        for step in range(130):
            action = solution.policy.action(belief)
            earned = belief.probabilities @ rewards[:, pomdp.actions.index(action)]
            returns[episode] += pomdp.discount**step * earned
            seen, chances = zip(*belief.predict(action).items(), strict=True)
            belief = belief.update(action, seen[rng.choice(len(seen), p=chances)])
    noise = 3 * returns.std() / len(returns) ** 0.5
    assert solution.start.lower - noise <= returns.mean() <= solution.start.upper + noise
