from functools import partial
from unittest.mock import Mock

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

import markovkit as mk
from markovkit import chains
from markovkit.chains import evolution
from markovkit.chains.chebyshev import chebyshev_power
from markovkit.chains.classification import transition_matrix
from markovkit.chains.propagation import Propagator
from markovkit.chains.steady_state import auto
from markovkit.chains.steady_state.gth import detailed_balance, sparse_gth
from markovkit.chains.steady_state.iterative import verified_krylov
from markovkit.chains.steady_state.multifrontal import multifrontal_gth
from markovkit.numerics.extended_range import shares
from markovkit.numerics.graph.traversal import without_diagonal


def from_moves(targets, weights, **options):
    size, ways = targets.shape
    entries = np.broadcast_to(weights, targets.shape).ravel()
    matrix = sp.coo_array((entries, (np.arange(size).repeat(ways), targets.ravel())), (size, size))
    return mk.Chain(matrix.tocsr(), normalize=True, **options)


def circulating(size, seed=0):
    """Flows along random permutations balance, so each state's share is its total flow."""
    rng = np.random.default_rng(seed)
    targets = np.column_stack([*(rng.permutation(size) for _ in range(3)), np.arange(size)])
    flows = np.column_stack([np.tile([1.0, 2.0, 0.5], (size, 1)), rng.exponential(5, size)])
    return targets, flows


def queues(stations, side, load):
    """A ring of queues that holds `side` jobs, whose distribution has product form."""
    places = np.indices((side + 1,) * stations).reshape(stations, -1).T
    places = places[places.sum(axis=1) <= side]
    number = np.full((side + 2,) * stations, -1)
    number[tuple(places.T)] = np.arange(len(places))
    steps = np.eye(stations + 1, stations, dtype=int) - np.eye(stations + 1, stations, -1, int)
    targets = np.column_stack([number[tuple((places + step).T)] for step in steps])
    targets = np.where(targets < 0, np.arange(len(places))[:, None], targets)
    weights = load ** (places.sum(axis=1) - (side if load > 1 else 0.0))
    return from_moves(targets, [load] + [1.0] * stations), weights / weights.sum()


def test_a_long_cycle_is_uniform_and_keeps_turning():
    size = 100_000
    cycle = from_moves((np.arange(size)[:, None] + 1) % size, 1.0, start=0)
    assert_allclose(chains.stationary(cycle), 1 / size, rtol=1e-12)
    assert chains.classify(cycle).periods.tolist() == [size]
    assert chains.evolve(cycle, 10**9 + 7)[7] == 1


def test_many_classes_stay_sparse():
    found = chains.stationary(mk.Chain(sp.eye_array(200_000)))
    assert found.matrix.shape == (200_000, 200_000)
    assert found.matrix.sum() == found.matrix.nnz == 200_000


@pytest.mark.parametrize("load", [1e-9, 0.5, 1e9])
@pytest.mark.parametrize(("stations", "side"), [(1, 3000), (2, 90)])
@pytest.mark.slow
def test_queues_span_hundreds_of_orders_of_magnitude(stations, side, load):
    chain, truth = queues(stations, side, load)
    assert_allclose(chains.stationary(chain), truth, rtol=1e-11, atol=1e-300)


def test_a_random_chain_is_right_entry_by_entry():
    targets, flows = circulating(20_000)
    truth = flows.sum(axis=1) / flows.sum()
    assert_allclose(chains.stationary(from_moves(targets, flows)), truth, rtol=1e-9)


def test_a_small_residual_does_not_pass_for_an_answer():
    targets, flows = circulating(500)
    bridge = np.roll(np.arange(1000), 500)
    rates = np.column_stack([np.tile(flows, (2, 1)), np.repeat([1e-17, 3e-17], 500)])
    chain = from_moves(np.column_stack([np.vstack([targets, targets + 500]), bridge]), rates)
    assert (
        verified_krylov(without_diagonal(transition_matrix(chain)), np.zeros(1000, np.int32))
        is None
    )
    assert chains.stationary(chain).values[:500].sum() == pytest.approx(0.75, rel=1e-12)


def test_a_large_periodic_chain_takes_a_billion_steps():
    size, targets = 9000, np.random.default_rng(0).integers(3000, size=(9000, 4))
    targets += (np.arange(size)[:, None] // 3000 + 1) % 3 * 3000
    chain = from_moves(targets, 1.0, start={0: 0.25, 3000: 0.75})
    stepped, matrix = chain.start, transition_matrix(chain)
    for _ in range(300 + 10**9 % 3):
        stepped = stepped @ matrix
    for steps in (10**9, 10**18):
        assert_allclose(chains.evolve(chain, steps), stepped, atol=1e-12)


@pytest.mark.parametrize(("stay", "steps"), [(0.0, 10**6 + 1), (0.5, 10**7)])
def test_a_slow_ring_spreads_as_its_fourier_series_says(stay, steps):
    size = 5000
    targets = (np.arange(size)[:, None] + [-1, 0, 1]) % size
    ring = from_moves(targets, [(1 - stay) / 2, stay, (1 - stay) / 2], start=0)
    eigenvalues = stay + (1 - stay) * np.cos(2 * np.pi * np.arange(size) / size)
    truth = np.fft.ifft(eigenvalues**steps).real
    assert np.abs(chains.evolve(ring, steps) - truth).sum() < 1e-8


def test_work_past_the_limits_is_refused(monkeypatch):
    monkeypatch.setattr(evolution, "_MOST_WORK", 1e6)
    chain, _ = queues(1, 5000, 1.0)
    with pytest.raises(mk.NotConverged, match="long_run"):
        chains.evolve(chain, 10**9, start=0)
    for measure in (chains.spectral_gap, chains.mixing_time):
        with pytest.raises(mk.ModelError, match="2,000 states"):
            measure(chain)


@pytest.mark.parametrize("terminal", [None, 0])
def test_a_hopeless_evolution_is_refused_after_a_small_part_of_the_work(monkeypatch, terminal):
    monkeypatch.setattr(evolution, "_MOST_WORK", 10**9)  # 100,000 steps
    ring = from_moves((np.arange(5000)[:, None] + [-1, 2]) % 5000, [2, 1], terminal=terminal)
    with pytest.raises(mk.NotConverged, match=r"After 2,\d\d\d steps"):
        chains.evolve(ring, 10**15, start=2500)


@pytest.mark.parametrize("terminal", [None, 0])
def test_a_steady_drift_is_not_taken_for_slow_mixing(monkeypatch, terminal):
    monkeypatch.setattr(evolution, "_MOST_WORK", 3 * 10**9)
    targets = (np.arange(4100)[:, None] + [-1, 1]).clip(0, 4099)
    line = from_moves(targets, [1, 0.86], terminal=terminal)
    found = chains.evolve(line, 10**15, start=4099)
    assert found[0] == pytest.approx(0.14 if terminal is None else 1)


def test_multifrontal_gth_gives_up_where_a_rare_transition_would_be_lost():
    chain = mk.Chain([[1, 1e-200, 0], [1, 0, 1e-200], [1e-250, 0, 1]])
    assert multifrontal_gth(without_diagonal(transition_matrix(chain)), np.array([1, 0, 2])) is None
    assert chains.stationary(chain)[2] == pytest.approx(1e-150, rel=1e-12, abs=0)


@pytest.mark.parametrize("up", [0.5, 0.4])
def test_a_long_gamblers_ruin_ends_as_the_formula_says(up):
    size = 5000
    wealth = np.arange(size + 1)
    targets = np.column_stack([wealth + 1, wealth - 1]).clip(0, size)
    table = chains.absorption(from_moves(targets, [up, 1 - up], terminal=[0, size])).values
    odds = up / (1 - up)
    rich = wealth / size if up == 0.5 else odds ** (size - wealth) * (1 - odds**wealth)
    assert_allclose(table, np.column_stack([1 - rich, rich]), rtol=1e-10, atol=1e-300)


def test_absorption_in_a_chain_too_tangled_to_eliminate_follows_its_exits():
    size = 3000
    moves = np.random.default_rng(0).integers(size, size=(size + 2, 4))
    targets = np.column_stack([moves, np.tile([size, size + 1], (size + 2, 1))])
    chain = from_moves(targets, [5, 5, 5, 5, 1, 3], terminal=[size, size + 1])
    assert_allclose(chains.absorption(chain).values[:size], [[0.25, 0.75]] * size, rtol=1e-6)


# Each method alone: nothing else can take over from the one that is called.
def rates_of(chain):
    return without_diagonal(transition_matrix(chain))


def one_class(weights):
    return shares(weights, np.zeros(len(weights), np.int32))


def test_detailed_balance_solves_one_queue_and_refuses_two():
    chain, truth = queues(1, 500, 0.5)
    assert_allclose(one_class(detailed_balance(rates_of(chain))), truth, rtol=1e-12)
    assert detailed_balance(rates_of(queues(2, 5, 0.5)[0])) is None
    biased_ring = from_moves((np.arange(5)[:, None] + [-1, 1]) % 5, [1, 2])
    assert detailed_balance(rates_of(biased_ring)) is None


@pytest.mark.parametrize("size", [5, 40, 300])
@pytest.mark.parametrize(
    "method", [partial(sparse_gth, budget=1e9), multifrontal_gth], ids=["sparse", "multifrontal"]
)
def test_gth_weighs_each_class_in_any_order(method, size):
    (targets, flows), (others, more) = circulating(size), circulating(size, seed=1)
    chain = from_moves(np.vstack([targets, others + size]), np.vstack([flows, more]))
    weights = method(rates_of(chain), np.random.default_rng(0).permutation(2 * size))
    truth = np.concatenate([each.sum(axis=1) / each.sum() for each in (flows, more)])
    assert_allclose(shares(weights, np.arange(2 * size) // size), truth, rtol=1e-12)


def test_sparse_gth_keeps_a_rate_below_the_range_of_doubles():
    chain = mk.Chain([[1, 1e-200, 0], [1, 0, 1e-200], [1e-250, 0, 1]])
    weights = sparse_gth(rates_of(chain), np.array([1, 0, 2]), 1e9)
    assert_allclose(one_class(weights), [1, 1e-200, 1e-150], rtol=1e-12)


@pytest.mark.parametrize("load", [0.01, 0.9])
def test_krylov_iteration_is_right_in_the_tails_of_three_queues(load):
    chain, truth = queues(3, 30, load)
    weights = verified_krylov(rates_of(chain), np.zeros(len(truth), np.int32))
    assert_allclose(one_class(weights), truth, rtol=1e-9)


def test_krylov_iteration_solves_a_random_chain():
    targets, flows = circulating(2000)
    weights = verified_krylov(rates_of(from_moves(targets, flows)), np.zeros(2000, np.int32))
    assert_allclose(one_class(weights), flows.sum(axis=1) / flows.sum(), rtol=1e-9)


@pytest.mark.parametrize("steps", [1, 2, 301, 1000])
@pytest.mark.parametrize(
    "method",
    [
        lambda matrix, *rest: evolution._by_squaring(matrix.toarray(), *rest),
        evolution._by_squaring,
        lambda matrix, *rest: Propagator(matrix).advance(*rest),
        chebyshev_power,
    ],
    ids=["dense", "sparse", "steps", "chebyshev"],
)
def test_each_way_to_evolve_a_ring_follows_its_fourier_series(method, steps):
    ring = from_moves((np.arange(60)[:, None] + [-1, 0, 1]) % 60, [2, 1, 2], start=0)
    truth = np.fft.ifft((0.2 + 0.8 * np.cos(2 * np.pi * np.arange(60) / 60)) ** steps).real
    assert_allclose(method(transition_matrix(ring), ring.start, steps), truth, atol=1e-13)


@pytest.mark.parametrize("steps", [10**15, 10**15 + 1, 10**15 + 2])
def test_a_converged_distribution_keeps_turning_with_its_period(monkeypatch, steps):
    monkeypatch.setattr(evolution, "chebyshev_power", None)
    chain = mk.Chain([[0, 0.25, 0.75, 0], [0, 0, 0, 1], [0, 0, 0, 1], [1, 0, 0, 0]], start=1)
    truth = [[0, 0.25, 0.75, 0], [0, 0, 0, 1], [1, 0, 0, 0]][steps % 3]
    assert_allclose(evolution._by_convergence(transition_matrix(chain), chain.start, steps), truth)


def test_sparse_squaring_gives_up_on_a_chain_that_fills_in():
    chain = from_moves(*circulating(20_000), start=0)
    assert evolution._by_squaring(transition_matrix(chain), chain.start, 10**6) is None


@pytest.mark.parametrize(
    ("chain", "tried"),
    [
        (lambda: queues(1, 100, 0.5)[0], []),
        (lambda: queues(2, 10, 0.5)[0], ["sparse_gth"]),
        (lambda: queues(2, 150, 0.5)[0], ["sparse_gth", "multifrontal_gth"]),
        (lambda: from_moves(*circulating(20_000)), ["sparse_gth", "verified_krylov"]),
    ],
    ids=["line", "small", "plane", "random"],
)
def test_the_shape_of_a_chain_decides_its_method(monkeypatch, chain, tried):
    calls = Mock()
    for name in ("sparse_gth", "multifrontal_gth", "verified_krylov"):
        calls.attach_mock(Mock(wraps=getattr(auto, name)), name)
        monkeypatch.setattr(auto, name, getattr(calls, name))
    chains.stationary(chain())
    assert [name for name, *_ in calls.mock_calls] == tried


def test_outward_sweeps_keep_the_digits_of_a_tail_below_any_double():
    """Two queues in series, closed by a pool of customers, have a product form (Gordon, Newell)."""
    from markovkit.chains.steady_state.outward import outward_sweeps

    pool, speeds = 150, np.array([1.0, 900.0, 2000.0])
    states = [(a, b) for a in range(pool + 1) for b in range(pool + 1 - a)]
    number = {state: at for at, state in enumerate(states)}
    rates = sp.lil_array((len(states), len(states)))
    for (a, b), at in number.items():
        for speed, target in zip(speeds, [(a + 1, b), (a - 1, b + 1), (a, b - 1)], strict=True):
            if target in number:
                rates[at, number[target]] = speed
    weights = outward_sweeps(rates.tocsr(), np.array([0]), 1e-6)
    bits = np.log2(weights.real) + 400 * weights.imag
    assert bits.min() < -1600
    assert bits == pytest.approx(-np.array(states) @ np.log2(speeds[1:]), abs=1e-8)
