import numpy as np

import markovkit as mk
from markovkit.bounds.tolerance import Bounds, Check
from markovkit.options import Options
from markovkit.planning.convergence import LazyCheck, converge


def test_a_warm_start_far_above_values_of_zero_still_converges():
    moves = np.random.default_rng(0).dirichlet(np.ones(3), (3, 2))
    solution = mk.solve(mk.MDP(moves, [[0, -1.0]] * 3, discount=0.9), warm_start=[1, 2, 3.3])
    assert solution.values.tolist() == [0, 0, 0]


def test_a_warm_start_beyond_what_rewards_allow_costs_no_rounds():
    onwards = np.roll(np.eye(600), 1, axis=1)
    model = mk.MDP(np.stack([onwards, onwards.T], 1), [[0, -1.0]] * 600, discount=0.99)
    solution = mk.solve(model, warm_start=np.random.default_rng(0).normal(size=600))
    assert (solution.rounds, np.count_nonzero(solution.values)) == (1, 0)


def test_a_stopped_run_keeps_its_narrowest_bounds_and_its_latest_values():
    def round_of(value, width):
        values = np.array([value, value + 100.0])
        bounds = Bounds(values, values - width, values + width, np.arange(2))
        return LazyCheck(width, 9.0, lambda: Check(bounds, width, 9.0))

    bounds = converge([round_of(0, 5), round_of(3, 50)], Options()).bounds
    assert (bounds.lower[0], bounds.values[0], bounds.upper[0]) == (-5, 3, 5)
    assert converge([round_of(0, 5), round_of(30, 50)], Options()).bounds.values[0] == 5
