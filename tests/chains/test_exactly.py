"""Small random chains, reducible, periodic and stiff, against exact fractions."""

import math
from fractions import Fraction

import numpy as np
import pytest
from exact import exact_rows, solve_linear

import markovkit as mk
from markovkit import chains


def random_chain(seed):
    rng = np.random.default_rng(seed)
    size = rng.integers(1, 8)
    weights = np.zeros((size, size))
    for row in weights:
        targets = rng.integers(size, size=rng.integers(1, 4))
        row[targets] = 10.0 ** -rng.uniform(0, [1, 17, 120][seed % 3], len(targets))
    chain = mk.Chain(weights, normalize=True, start=rng.random(size) * (np.arange(size) % 2 == 0))
    rows = [moves for options in exact_rows(chain) for _, moves in options.values()]
    return chain, np.array([[row.get(j, Fraction(0)) for j in range(size)] for row in rows])


def structure(matrix):
    """Which states lead to which, and which are recurrent."""
    leads = np.linalg.matrix_power((matrix > 0) + np.eye(len(matrix)), len(matrix)) > 0
    return leads, (leads <= leads.T).all(axis=1)


def exact_stationary(matrix):
    leads, recurrent = structure(matrix)
    shares = np.zeros(len(matrix), object)
    for members in {tuple(np.flatnonzero(row)) for row in leads[recurrent]}:
        equations = matrix[np.ix_(members, members)].T - np.eye(len(members), dtype=int)
        equations[0] = 1
        shares[list(members)] = solve_linear(equations.tolist(), [1] + [0] * (len(members) - 1))
    return shares


def assert_entrywise(found, truth, rtol=1e-12):
    np.testing.assert_allclose(found, np.array(truth, float), rtol=rtol, atol=1e-290)


SEEDS = range(150)


def test_classes_and_periods_are_those_that_powers_of_the_matrix_show():
    for chain, matrix in map(random_chain, SEEDS):
        (leads, recurrent), found = structure(matrix), chains.classify(chain)
        assert ((found.values[:, None] == found.values) == (leads & leads.T)).all()
        assert found.recurrent == np.flatnonzero(recurrent).tolist()
        powers = {t: np.linalg.matrix_power(1.0 * (matrix > 0), t) for t in range(1, 9)}
        for state in chain.states:
            returns = [t for t, power in powers.items() if power[state, state]]
            assert found[state].period == math.gcd(*returns)


def test_stationary_distributions_are_right_entry_by_entry():
    for chain, matrix in map(random_chain, SEEDS):
        assert_entrywise(chains.stationary(chain).within_class, exact_stationary(matrix))


def test_visits_and_the_long_run_are_right_entry_by_entry():
    for chain, matrix in map(random_chain, SEEDS):
        leads, recurrent = structure(matrix)
        start, passing = np.array([*map(Fraction, chain.start)]), ~recurrent
        equations = np.eye(passing.sum(), dtype=int) - matrix[passing][:, passing].T
        visits = np.zeros(len(matrix), object)
        visits[passing] = solve_linear(equations.tolist(), start[passing])
        ending = (leads * 1) @ ((start + visits @ matrix) * (recurrent * 1))
        assert_entrywise(chains.long_run(chain), ending * exact_stationary(matrix))
        visits[recurrent & (ending > 0)] = np.inf
        assert_entrywise(chains.expected_visits(chain), visits)


def test_evolving_and_first_hits_match_exact_steps():
    for chain, matrix in map(random_chain, range(30)):
        mass = np.array([*map(Fraction, chain.start)])
        assert_entrywise(chains.evolve(chain, 7), mass @ np.linalg.matrix_power(matrix, 7))
        hits = []
        for _ in range(6):
            hits.append(mass[-1])
            mass = np.append(mass[:-1], 0) @ matrix
        assert_entrywise(chains.hitting_distribution(chain, len(mass) - 1, 5), hits)


def test_a_return_takes_one_step_and_then_the_hitting_time():
    for chain, matrix in map(random_chain, range(0, 60, 3)):
        state = chains.classify(chain).recurrent[0]
        times, row = chains.hitting_time(chain, state).values, matrix[state].astype(float)
        assert chains.return_time(chain)[state] == pytest.approx(1 + row[row > 0] @ times[row > 0])


def test_absorption_from_all_states_agrees_with_that_from_each():
    for chain, _ in map(random_chain, range(90)):
        found = chains.absorption(chain)
        by_start = [list(found[state].values()) for state in chain.states]
        assert_entrywise(np.asarray(found), by_start, rtol=1e-6)


def test_gap_and_mixing_time_match_their_definitions():
    for chain, matrix in map(random_chain, range(0, 150, 3)):
        matrix = matrix.astype(float)
        moduli = np.sort(np.append(np.abs(np.linalg.eigvals(matrix)), 0))
        assert chains.spectral_gap(chain) == pytest.approx(1 - moduli[-2], abs=1e-4)
        if (steps := chains.mixing_time(chain, distance=0.01)) == math.inf:
            assert moduli[-2] == pytest.approx(1)
        elif steps:
            limit = chains.stationary(chain).values
            powers = (np.linalg.matrix_power(matrix, t) for t in (steps - 1, steps))
            before, after = (np.abs(power - limit).sum(axis=1).max() / 2 for power in powers)
            assert after <= 0.01 < before
