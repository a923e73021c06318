"""Faber polynomials within a time, against 100-digit decimals, closed forms and plain ticks."""

from functools import reduce

import numpy as np
import pytest
import scipy.sparse as sp
from exact import exact, within

import markovkit as mk
from markovkit import tuning
from markovkit.bounds.faber import DRIFTS, expand, queue_weights
from markovkit.bounds.transient import Flow, Uniformised
from markovkit.numerics.pairs import Pairs


def outcomes(solution):
    """Whether each method gave way."""
    return {entry.method: entry.gave_way for entry in solution.trace}


def line(size, up, down):
    rates = [np.broadcast_to(each, size - 1) for each in (down, up)]
    return sp.diags_array(rates, offsets=[-1, 1])


@pytest.mark.parametrize(("time", "p"), [(1.0, 0.5), (1.5, 0.625), (3.0, 0.53125)])
def test_the_weights_are_those_of_a_queue(time, p):
    weights, gross, stays, share = queue_weights(time, p)
    moves = exact(line(len(weights) + 8, p, 1 - p).toarray())
    first = np.eye(len(moves))[0]
    backwards = (moves - np.diag(moves.sum(1))).T
    chances = within(backwards, 0 * first, first, time)[0]
    assert all(abs(exact(weights) - chances[:-8]) <= share * gross)
    spent = within(backwards, first, 0 * first, time)[0][:-8].astype(float)
    assert stays == pytest.approx(spent, rel=1e-6, abs=0)
    assert stays[-2] < 1e-24 < stays[-3]


@pytest.mark.parametrize("drift", DRIFTS)
def test_the_weights_of_a_long_time_add_up(drift):
    weights, _, stays, _ = queue_weights(1e6, (1 + drift) / 2)
    assert [weights.sum(), stays.sum()] == pytest.approx([1, 1e6], rel=1e-10)


@pytest.mark.parametrize("seed", range(60))
def test_bounds_hold_however_the_polynomials_grow(seed):
    rng, size = np.random.default_rng(seed), 5
    rates = 10.0 ** rng.uniform(-[0.5, 8][seed % 2], 0, (size, size))
    rates *= (rng.random(rates.shape) < 0.3) | np.roll(np.eye(size, dtype=bool), 1, 1)
    held, force = (np.arange(size) == 4) & (seed % 3 == 0), 1e-3 * (seed % 4 == 0)
    rates[held] = rates[range(size), range(size)] = 0
    earning = rng.random(size) * ~held * (seed % 6 > 0)
    final, time = held + (rng.random(size) < 0.2), 10 ** rng.uniform(0.1, 3) / rates.max()
    assert_bounds_hold(rates, force, held, earning, final * 1.0, time, DRIFTS[seed % 5])


def test_bounds_hold_where_the_rounding_of_the_chances_adds_up():
    rates, nothing = line(3, [0.3, 0.7], [0.1, 0.9]).toarray(), np.zeros(3)
    assert_bounds_hold(rates, 0.0, nothing > 0, nothing, np.array([1, 1.1, 1.2]), 1e9, 0.0)


def assert_bounds_hold(rates, force, held, earning, final, time, drift):
    moves = sp.csr_array(rates)
    flow = Flow(Pairs.of(moves.indptr, moves.indices, moves.data), force, held)
    generator = exact(rates) - np.diag(exact(rates).sum(1) + exact(force * ~held))
    truth = within(generator, exact(earning), final, time)[0]
    chain = Uniformised.of(flow, earning, final, time, 1)
    found = expand(chain, drift, np.inf, lambda _: None)
    errors = expand(found.roundings(), drift, np.inf, lambda _: None)
    for lower, upper in (found.bounds(), found.bounds(errors)):
        assert all((exact(lower) <= truth) & (truth <= exact(upper)))


@pytest.mark.parametrize("threads", [1, 2])
def test_a_rare_failure_among_stiff_units_gets_its_own_digits(threads):
    # Three spares of the first unit must fail before one is mended. The others only add states.
    units = [(1e-4, 0.05), (1e-3, 4), (2e-4, 0.1), (1e-3, 1), (5e-4, 9), (1e-3, 0.5), (1e-3, 2)]
    lines = [line(4, failing * np.array([3, 2, 1]), mending) for failing, mending in units]
    chain = mk.Chain(reduce(sp.kronsum, lines), rates=True)
    failed = np.flatnonzero(np.arange(4**7) % 4 == 3).tolist()
    solution = mk.solve(chain, mk.Reach(failed, within=300.0), threads=threads)
    assert outcomes(solution)["Faber polynomials"] is False
    moves = exact(lines[0].toarray() * [[1], [1], [1], [0]])
    truth = np.tile(within(moves - np.diag(moves.sum(1)), [0] * 4, np.eye(4)[3], 300.0)[0], 4**6)
    assert truth[0] < 1e-6
    assert all((exact(solution.lower) <= truth) & (truth <= exact(solution.upper)))


def test_the_end_of_a_long_run_of_slow_moves_gets_its_own_digits():
    from scipy.stats import poisson

    chain = mk.Chain(sp.kronsum(line(13, 0.1, 0.0), line(100, 1e3, 1e3)), rates=True)
    solution = mk.solve(chain, mk.Reach(list(range(12, 1300, 13)), within=10.0))
    assert outcomes(solution)["Faber polynomials"] is False
    truth = np.tile(poisson.sf(np.arange(11, -2, -1), 1.0), 100)
    assert truth[0] < 1e-9
    assert all((solution.lower <= truth) & (truth <= solution.upper))


def test_evolve_keeps_the_digits_of_a_chance_that_has_decayed():
    # An expansion would leave noise of 1e-13 here, and `evolve` has no bounds to show it.
    chain = mk.Chain(sp.kronsum(line(500, 1e4, 1e4), line(2, 0.05, 0.0)), rates=True)
    alive = mk.chains.evolve(chain, 1000.0, start=0).values[:500].sum()
    assert alive == pytest.approx(np.exp(-50), rel=1e-6, abs=0)


def test_a_long_walk_spreads_as_it_should():
    # Far from the walls, the mean square grows by 2 in each unit of time.
    places = np.arange(-4000, 4001)
    walk = mk.MRP(line(len(places), 1.0, 1.0), 1.0 + places**2, rates=True, start=4000)
    solution = mk.solve(walk, mk.Horizon(5e4), rtol=1e-5)
    assert outcomes(solution)["Faber polynomials"] is False
    assert solution.start.lower <= 5e4 + 5e4**2 <= solution.start.upper


def test_rounding_that_no_drift_would_lessen_leaves_the_bounds_that_were_found():
    walk = mk.MRP(line(1001, 1.0, 1.0), np.arange(1001), rates=True, start=500)
    with pytest.raises(mk.NotConverged) as raised:
        mk.solve(walk, mk.Horizon(1e8), rtol=1e-9)
    solution, start = raised.value.solution, raised.value.solution.start
    assert [entry.calls for entry in solution.trace if entry.gave_way] == [1]
    assert 5e10 - 1e6 < start.lower <= 5e10 <= start.upper < 5e10 + 1e6


def test_a_chain_that_goes_round_is_left_to_ticks():
    ring = sp.eye_array(2000, k=1) + sp.eye_array(2000, k=-1999)
    chain = mk.MRP(ring, np.tile([1, 0, 0, 0], 500), rates=True)
    solution = mk.solve(chain, mk.Horizon(4000.0))
    assert outcomes(solution) == {"uniformisation": False, "Faber polynomials": True}
    assert solution.values == pytest.approx(1000 + np.tile([3, -3, -1, 1], 500) / 8)


def test_values_that_settle_soon_need_no_polynomials():
    rates = sp.random_array((3000, 3000), density=0.004, rng=0).tolil()
    rates.setdiag(0)
    chain = mk.MRP(rates.tocsr(), 1 + np.arange(3000) % 2, rates=True)
    assert outcomes(mk.solve(chain, mk.Horizon(1e4))) == {"uniformisation": False}


@pytest.mark.parametrize("seed", range(20))
def test_polynomials_and_ticks_agree(seed, monkeypatch):
    rng, size = np.random.default_rng(seed), 300
    up = 10 ** rng.uniform(-2, 0, size - 1)
    rates = line(size, up, up * rng.uniform(0.8, 1.3, size - 1))
    rates += sp.eye_array(size, k=7) * [0, 1e-3][seed % 2]
    chain = mk.MRP(rates, rng.uniform(-0.2, 1, size), rates=True)
    objective = [
        mk.Horizon(1e4, [1, 0.9999][seed // 4 % 2], rng.random(size) * 100),
        mk.Reach(list(range(0, size, 30)), avoid=5, within=1e4),
    ][seed // 2 % 2]
    monkeypatch.setattr(tuning, "LEAST_EXPANDED", 0)
    quick = mk.solve(chain, objective)
    assert outcomes(quick)["Faber polynomials"] is False
    monkeypatch.setattr(tuning, "LEAST_EXPANDED", np.inf)
    plain = mk.solve(chain, objective, rtol=1e-7)
    assert all((plain.lower <= quick.upper) & (quick.lower <= plain.upper))
