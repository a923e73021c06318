"""The one kernel that starts small discounted models, which the other routes would cover for."""

import numpy as np
import pytest
from grids import slippery_box

import markovkit as mk
from markovkit import tuning


def mixing(rng):
    moves = rng.random((80, 4, 80)) ** 4
    return mk.MDP(moves, rng.random((80, 4)), normalize=True)


def cycles(rng):
    moves = np.stack([np.roll(np.eye(60), by, 1) for by in (1, 3, -7)], axis=1)
    return mk.MDP(moves, rng.random((60, 3)))


def maze(rng):
    return slippery_box((9, 9), slip=0.3, ending="terminal")


def stopping(rng):
    """An offer is drawn afresh until one is taken, so the changes form a geometric series."""
    moves = np.zeros((41, 2, 41))
    moves[:, 0, :40], moves[:, 1, 40] = rng.dirichlet(np.ones(40)), 1
    return mk.MDP(moves, np.c_[np.zeros(41), rng.random(41)], terminal=[40])


def shared_rows(rng):
    rows, rewards = rng.dirichlet(np.full(12, 0.2), 5), rng.normal(size=48)
    owners = np.arange(12).repeat(4)
    return mk.MDP.from_pairs(rows, rewards, owners, row_of_pair=rng.integers(5, size=48))


def optimum(model, discount):
    """By Howard's method and LAPACK."""
    moves, rewards, owners, _ = model.to_arrays()
    moves, count = moves.toarray(), len(model.states)
    rewards, values = rewards * (-1 if model.costs else 1), np.zeros(count)
    for _ in range(30):
        q = rewards + discount * moves @ values
        best = np.lexsort((q, owners))[np.cumsum(np.bincount(owners)) - 1]
        values = np.linalg.solve(np.eye(count) - discount * moves[best], rewards[best])
    return -values if model.costs else values


@pytest.mark.parametrize("discount", [0, 0.9, 0.9999])
@pytest.mark.parametrize("make", [mixing, cycles, maze, stopping, shared_rows])
def test_one_backup_proves_what_the_kernel_proposes(make, discount):
    model = make(np.random.default_rng(0))
    solution = mk.solve(model, mk.Discounted(discount))
    assert solution.rounds == 1
    assert solution.values == pytest.approx(optimum(model, discount), rel=1e-8, abs=1e-8)


def test_other_routes_finish_what_it_has_no_work_left_for(monkeypatch):
    monkeypatch.setattr(tuning, "SMALL_WORK", 0.0)
    monkeypatch.setattr(tuning, "SMALL_ROUNDS", 2)
    model = cycles(np.random.default_rng(0))
    solution = mk.solve(model, mk.Discounted(0.999))
    assert solution.rounds > 1
    assert solution.values == pytest.approx(optimum(model, 0.999), rel=1e-6)
