from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp
from grids import slippery_box
from scipy.sparse.linalg import spsolve

import markovkit as mk
from markovkit.bounds.m_matrix import policy_system
from markovkit.linalg.auto import PolicySolver
from markovkit.linalg.direct import Elimination
from markovkit.linalg.gauss_seidel import symmetric_gauss_seidel
from markovkit.linalg.iterative import IterativeSolver, StallRule
from markovkit.linalg.strategies import K_CYCLES, LU, STRATEGIES, W_CYCLES, Strategy, starting_at
from markovkit.numerics.arrays import IDENTITY
from markovkit.numerics.parallel import RowBlocks
from markovkit.options import Options


def any_choices(pairs, rng):
    return (pairs.first_pair[:-1] + rng.integers(np.diff(pairs.first_pair))).astype(np.int32)


def by_superlu(pairs, choices, discount, b):
    return spsolve((sp.eye_array(len(b)) - discount * pairs.matrix()[choices]).tocsc(), b)


# Each strategy on a grid that suits it: shape, slip, discount, and the most steps that it may take.
SUITED = {
    "Gauss-Seidel": ((12, 12, 12), 0.95, 0.7, 20),
    "downwind Gauss-Seidel": ((70, 70), 0.1, 0.99, 40),
    "low-fill LU": ((3000,), 0.95, 0.9999, 0),
    "dominant-edge LU": ((70, 70), 0.01, 0.9999, 30),
    "BiCGSTAB": ((16, 16, 16), 0.8, 0.9999, 150),
    "AMG K-cycles": ((70, 70), 0.95, 0.9999, 60),
    "AMG W-cycles": ((70, 70), 0.95, 0.9999, 60),
    "minimum-degree LU": ((70, 70), 0.95, 0.9999, 10),
    "patient Gauss-Seidel": ((70, 70), 0.95, 0.99, 90),
    "patient AMG W-cycles": ((70, 70), 0.95, 1 - 1e-7, 80),
}


UNSUITED = Strategy("none", lambda _: None)


class Counting(Options):
    steps = 0

    def check_deadline(self):
        self.steps += 1


@pytest.mark.parametrize("strategy", STRATEGIES, ids=lambda strategy: strategy.name)
def test_each_strategy_alone_agrees_with_superlu_within_its_steps(strategy):
    shape, slip, discount, most = SUITED[strategy.name]
    model, rng = slippery_box(shape, slip=slip, ending="terminal"), np.random.default_rng(0)
    pairs, choices = model.pairs, mk.solve(model, mk.Discounted(0.999)).policy.pair_weights.pairs
    solver = PolicySolver(pairs, discount, options := Counting(), (strategy,))
    for _ in range(2):  # the second time, a few rows are switched in place
        solver.use(choices)
        b, options.steps = rng.normal(size=len(choices)), 0
        expected = by_superlu(pairs, choices, discount, b)
        assert solver.solve(b, 1e-11) == pytest.approx(expected, abs=1e-7 * np.abs(expected).max())
        assert options.steps <= most + 2
        choices = np.where(rng.random(len(b)) < 0.002, any_choices(pairs, rng), choices)


def test_sweeps_in_blocks_agree_with_superlu_and_ignore_the_number_of_threads(monkeypatch):
    monkeypatch.setattr("markovkit.tuning.SHORTEST_BLOCK", 300)
    monkeypatch.setattr("markovkit.tuning.BLOCKS_FROM", 0)
    pairs = slippery_box((100, 30), slip=0.9, ending="terminal", shuffle=False).pairs
    rng, found = np.random.default_rng(1), []
    choices, b = any_choices(pairs, rng), rng.normal(size=pairs.n_states)
    for threads in (1, 3):
        solver = PolicySolver(pairs, 0.97, Options(threads=threads))
        solver.use(choices)
        found.append(solver.solve(b.copy(), 1e-9))
        assert len(solver._solver.row_blocks.blocks) > 3
    assert np.array_equal(*found)
    assert found[0] == pytest.approx(by_superlu(pairs, choices, 0.97, b), abs=1e-5)


@pytest.mark.parametrize("first", [K_CYCLES, W_CYCLES], ids=["K", "W"])
def test_multigrid_in_halves_needs_few_cycles_and_ignores_the_number_of_threads(first, monkeypatch):
    monkeypatch.setattr("markovkit.linalg.amg._LARGE_LEVEL", 1000)
    monkeypatch.setattr("markovkit.linalg.amg._THIN_BORDER", 0.2)
    model, found = slippery_box((70, 70), slip=0.95, ending="terminal"), []
    choices = mk.solve(model, mk.Discounted(0.999)).policy.pair_weights.pairs
    b = np.random.default_rng(1).normal(size=len(choices))
    for threads in (1, 2):
        solver = PolicySolver(model.pairs, 0.9999, Options(threads=threads), (first,))
        solver.use(choices)
        found.append(solver.solve(b.copy(), 1e-11))
        assert len(solver._solver.precondition.rows.blocks) == 2
        assert solver._solver.steps <= 60
    assert np.array_equal(*found)
    assert found[0] == pytest.approx(by_superlu(model.pairs, choices, 0.9999, b), abs=1e-5)


def test_where_all_else_stalls_sweeps_are_preferred_to_a_dearer_elimination():
    rng = np.random.default_rng(2)
    pairs = mk.examples.random_mdp(1500).pairs
    choices, b = any_choices(pairs, rng), rng.normal(size=pairs.n_states)
    solver = PolicySolver(pairs, 0.998, options := Options(), (UNSUITED, *starting_at(LU)))
    solver.use(choices)
    assert solver.solve(b.copy(), 1e-10) == pytest.approx(by_superlu(pairs, choices, 0.998, b))
    tried = [(entry.method, entry.gave_way) for entry in options.trace.finish()]
    assert tried[1:] == [("minimum-degree LU", True), ("patient Gauss-Seidel", False)]


def test_plain_steps_finish_what_a_stalled_search_leaves():
    ring = mk.Chain(
        np.roll(np.eye(400), 7, axis=1) * 0.9 + np.roll(np.eye(400), -150, axis=1) * 0.1
    )
    system = policy_system(ring.pairs, np.arange(400, dtype=np.int32), 0.99)
    row_blocks, found = RowBlocks.of_one(400), []
    for longest_burst in (0, 4000):
        effort = StallRule(2, 0.01, depth=2, most_plain_steps=longest_burst)
        sweep = partial(row_blocks.run, symmetric_gauss_seidel, system)
        x, attempt = (
            np.zeros(400),
            IterativeSolver(IDENTITY, system, sweep, row_blocks, effort, lambda: None, None),
        )
        found.append(attempt.improve(np.eye(400)[0], x, 1e-12))
    assert found == [False, True]
    assert x == pytest.approx(by_superlu(ring.pairs, np.arange(400), 0.99, np.eye(400)[0]))


@pytest.mark.parametrize("first", STRATEGIES)
def test_long_rows_with_room_to_spare_agree_with_superlu(first):
    rng = np.random.default_rng(3)
    weights = rng.random((60, 3, 60)) * (rng.random((60, 3, 60)) < 0.7)
    weights[5, 1] = np.eye(60)[5]
    pairs = mk.MDP(weights, normalize=True).pairs
    solver = PolicySolver(pairs, 0.99, Options(), starting_at(first))
    for action in range(3):
        choices, b = pairs.first_pair[:-1].astype(np.int32) + action, rng.normal(size=60)
        solver.use(choices)
        assert solver.solve(b.copy(), 1e-12) == pytest.approx(by_superlu(pairs, choices, 0.99, b))
    assert solver._equations._room is not None


def test_policies_on_a_grid_share_an_order_and_their_factors_agree_with_superlu():
    pairs, rng = slippery_box((70, 70), slip=0.5, ending="terminal").pairs, np.random.default_rng(0)
    elimination, orders = Elimination(pairs, 1.0, Options()), []
    for _ in range(2):
        choices = rng.integers(pairs.first_pair[:-1], pairs.first_pair[1:]).astype(np.int32)
        lu, b, x = elimination.factorise(choices), rng.random(4900), np.zeros(4900)
        lu.improve(lu.order.apply(b), x, 0.0)
        truth = spsolve((sp.eye_array(4900) - pairs.matrix()[choices]).tocsc(), b)
        assert lu.order.restore(x) == pytest.approx(truth, rel=1e-8)
        orders.append(lu.order)
    assert orders[0] is orders[1]
