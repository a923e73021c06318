"""Sweeps in single precision, the threads that take them together, and their acceleration."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import spsolve

import markovkit as mk
from markovkit.bounds.bellman import Bellman
from markovkit.linalg import jacobi
from markovkit.numerics import threads
from markovkit.numerics.double_double import DoubleDouble
from markovkit.numerics.pairs import Pairs
from markovkit.numerics.parallel import SERIAL
from markovkit.planning.discounted.modified_policy_iteration import PartialEvaluation


def uneven_pairs(states, longest, rng):
    """Two pairs for each state, of which some have long rows."""
    lengths = rng.integers(0, 4, 2 * states)
    lengths[:2] = lengths[20 : 20 + 2 * states * (longest < 100) : 13] = longest
    first, chances = np.append(0, lengths.cumsum()), np.repeat(1 / lengths.clip(1), lengths)
    targets = rng.integers(states, size=first[-1])
    return Pairs.of(first, targets, chances, first_pair=2 * np.arange(states + 1))


def swept(sweeper, b, count):
    vectors = np.zeros((3, sweeper.size), np.float32)
    vectors[0, : len(b)] = b
    sweeper.sweep(count, *vectors, lambda: None)
    return vectors[1, : len(b)]


@pytest.mark.parametrize(("longest", "is_packed"), [(1, True), (40, True), (3000, False)])
@pytest.mark.parametrize("lag", [0.0, 0.2])
def test_sweeps_agree_with_scipy_as_the_choices_change(longest, is_packed, lag):
    rng = np.random.default_rng(0)
    pairs, b = uneven_pairs(203, longest, rng), rng.normal(size=203)
    sweeper = jacobi.Jacobi(pairs, 0.9, lag, 1, SERIAL)
    for _ in range(4):
        sweeper.use(choices := 2 * np.arange(203) + (rng.random(203) < 0.3))
        expected, moves = np.zeros(203), pairs.matrix()[choices]
        for _ in range(6):
            expected = b + lag * expected + 0.9 * (1 - lag) * (moves @ expected)
        assert swept(sweeper, b, 6) == pytest.approx(expected, abs=3e-5)
        assert (sweeper._slices is not None) == is_packed


@pytest.mark.parametrize("spread", [1, 2, 9])
def test_rows_that_read_neighbouring_states_agree_with_scipy(spread):
    rng, size = np.random.default_rng(spread), 203
    lengths = 3 - (rng.random(2 * size) < 0.1)
    first, owners = np.append(0, lengths.cumsum()), np.repeat(np.arange(2 * size) // 2, lengths)
    jumps = 70 * (np.arange(first[-1]) - np.repeat(first[:-1], lengths))
    targets = (size - 1 - owners + jumps + rng.integers(spread, size=first[-1])) % size
    chances = np.repeat(1 / lengths, lengths)
    pairs = Pairs.of(first, targets, chances, first_pair=2 * np.arange(size + 1))
    sweeper, b, near = jacobi.Jacobi(pairs, 0.9, 0.0, 1, SERIAL), rng.normal(size=size), []
    for _ in range(4):
        sweeper.use(choices := 2 * np.arange(size) + (rng.random(size) < 0.1))
        assert swept(sweeper, b, 2) == pytest.approx(
            b + 0.9 * pairs.matrix()[choices] @ b, abs=1e-5
        )
        near += (sweeper._slices.windows[::2] >= 0).tolist()
    assert 0 < np.mean(near) < 1


@pytest.mark.parametrize("patience", [-(10**9), 10**5])
def test_more_threads_than_cores_give_the_same_bits_even_if_none_waits(patience, monkeypatch):
    monkeypatch.setattr(threads, "SMALLEST_BLOCK", 100)
    rng, found = np.random.default_rng(1), []
    pairs, b = uneven_pairs(20_001, 5, rng), rng.normal(size=20_001)
    monkeypatch.setattr(jacobi, "_PATIENCE", patience)
    for count in (1, 2, 13):
        sweeper = jacobi.Jacobi(pairs, 0.999, 0.0, count, SERIAL)
        sweeper.use(2 * np.arange(20_001))
        found.append(swept(sweeper, b, 200))
        assert len(sweeper._blocks) == count
    assert found[0].any()
    assert all(np.array_equal(found[0], other) for other in found[1:])


def test_acceleration_removes_the_slow_modes_of_weakly_coupled_clusters():
    rng = np.random.default_rng(2)
    inside = sp.block_diag([rng.dirichlet(np.ones(20), 20) for _ in range(4)])
    moves = sp.csr_array(0.999 * inside + 0.001 * sp.eye_array(80).tocsr()[rng.permutation(80)])
    rewards = rng.random(80)
    bellman = Bellman(mk.Chain(moves).pairs, DoubleDouble(rewards), 0.999)
    step = bellman.first_backup()
    values, sweeps = PartialEvaluation(bellman, lambda: None).sweep(step, 1e-4 * step.span, 1e9)
    truth = spsolve(sp.csc_array(sp.eye_array(80) - 0.999 * moves), rewards)
    assert sweeps < 200  # plain ones need thousands
    assert np.ptp(values - truth) < 2e-3 * np.ptp(truth)
