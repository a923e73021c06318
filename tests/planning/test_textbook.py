"""The figures that a first course in reinforcement learning works out."""

from itertools import islice, product

import numpy as np
import pytest

import markovkit as mk
from markovkit.examples import mars_rover, mars_rover_mrp

WITH_CHOICES = [None, "value_iteration", "policy_iteration", "linear_program"]
METHODS = [*WITH_CHOICES, "direct"]
PAY = np.array([1.0, 0, 0, 0, 0, 0, 10])


def dense_values(matrix, rewards, discount):
    return np.linalg.solve(np.eye(len(rewards)) - discount * matrix, rewards)


def assert_encloses(solution, reference):
    slack = 1e-12 * np.abs(reference).max()  # the reference is rounded too
    assert solution.converged
    assert (solution.lower - slack <= reference).all()
    assert (reference <= solution.upper + slack).all()
    assert solution.values == pytest.approx(reference, rel=1e-6, abs=1e3 * slack)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("discount", "printed"),
    [
        (0, {"s1": 1, "s2": 0, "s3": 0, "s4": 0, "s5": 0, "s6": 0, "s7": 10}),
        (0.5, {"s1": 1.53, "s3": 0.13, "s4": 0.22, "s6": 3.59, "s7": 15.31}),
        (0.9, {"s1": 6.91, "s2": 6.05, "s3": 6.87, "s4": 9.61}),
    ],
)
def test_the_drifting_rover_has_its_printed_values(method, discount, printed):
    rover = mars_rover_mrp()
    solution = mk.solve(rover, mk.Discounted(discount), method=method)
    assert {state: round(solution[state].value, 2) for state in printed} == printed
    assert round(solution.start.value, 2) == printed["s4"]
    assert_encloses(solution, dense_values(rover.pairs.matrix().toarray(), PAY, discount))


@pytest.mark.parametrize("method", WITH_CHOICES)
@pytest.mark.parametrize("discount", [0, 0.5, 0.9, 0.99])
def test_the_rover_does_as_well_as_the_best_of_its_128_policies(method, discount):
    rover = mars_rover(discount=discount)
    cube = rover.pairs.matrix().toarray().reshape(7, 2, 7)
    every = [
        dense_values(cube[range(7), acts], PAY, discount) for acts in product((0, 1), repeat=7)
    ]
    solution = mk.solve(rover, method=method)
    assert_encloses(solution, np.max(every, axis=0))
    assert_encloses(
        solution, dense_values(cube[range(7), solution.policy.to_array()], PAY, discount)
    )


@pytest.mark.parametrize("method", METHODS)
def test_a_state_left_half_the_time_is_worth_four_thirds(method):
    process = mk.MRP([[0.5, 0.5], [0, 1]], [1, 0], discount=0.5)
    assert_encloses(mk.solve(process, method=method), np.array([4 / 3, 0]))


@pytest.mark.parametrize("method", WITH_CHOICES)
@pytest.mark.parametrize("bonus", [-20, 3])
def test_a_constant_added_to_every_reward_adds_its_geometric_series(method, bonus):
    rover = mars_rover(discount=0.9)
    plain = mk.solve(rover, method=method)
    raised = mk.solve(rover.replace(rewards=PAY + bonus), method=method)
    assert raised.values == pytest.approx(plain.values + 10 * bonus, abs=1e-3)
    assert raised.policy.to_dict() == plain.policy.to_dict()


@pytest.mark.parametrize("make", [mars_rover, mars_rover_mrp])
def test_iterate_k_is_the_value_of_k_steps(make):
    model, objective = make(), mk.Discounted(0.9)
    cube = model.pairs.matrix().toarray().reshape(7, -1, 7)
    by_steps = [np.zeros(7)]
    for _ in range(12):
        by_steps.append(PAY + 0.9 * (cube @ by_steps[-1]).max(axis=1))
    solved = mk.solve(model, objective, rtol=1e-10)
    iterates = list(islice(mk.iterates(model, objective, method="value_iteration"), 12))
    assert np.diff([iterate.step for iterate in iterates]).tolist() == [1] * 11
    for iterate in iterates:
        assert iterate.values == pytest.approx(by_steps[iterate.step])
        assert mk.solve(model, mk.Horizon(iterate.step, 0.9)).values == pytest.approx(
            iterate.values
        )
        assert (iterate.lower <= solved.upper).all()
        assert (solved.lower <= iterate.upper).all()


def test_a_digit_takes_229_sweeps_at_discount_099():
    sweeps = mk.iterates(mars_rover_mrp(), mk.Discounted(0.99), method="value_iteration")
    changes = np.abs(np.diff([sweep.values for sweep in islice(sweeps, 400)], axis=0)).max(axis=1)
    assert (changes[1:] <= 0.99 * changes[:-1] + 1e-12).all()
    assert changes[150 + 229] / changes[150] == pytest.approx(0.1, rel=0.005)


@pytest.mark.parametrize("steps", [1, 10, 100])
def test_stopping_after_h_steps_errs_by_at_most_the_discounted_tail(steps):
    rover = mars_rover_mrp(discount=0.9)
    lost = mk.solve(rover, rtol=1e-10).values - mk.solve(rover, mk.Horizon(steps)).values
    assert 0 < lost.min() <= lost.max() <= 0.9**steps * 10 / (1 - 0.9)


@pytest.fixture(scope="module")
def sepsis(shared_data):
    with np.load(shared_data / "icu" / "icu_sepsis.npz") as file:
        data = dict(file)
    given = {name: data[name] for name in ("transitions", "rewards", "start", "terminal")}
    data["transitions"][data["terminal"]] = 0
    earned = np.einsum("sat,sat->sa", data["transitions"], data["rewards"])
    return mk.MDP(**given, discount=0.99), data["transitions"], earned, data["expert_policy"]


@pytest.mark.parametrize("method", WITH_CHOICES)
@pytest.mark.slow
def test_the_sepsis_policy_earns_its_values_and_cannot_be_improved(sepsis, method):
    model, cube, earned, _ = sepsis
    solution = mk.solve(model, method=method)
    taken = np.arange(len(cube)), solution.policy.to_array()
    values = dense_values(cube[taken], earned[taken], 0.99)
    assert_encloses(solution, values)
    assert (earned + 0.99 * cube @ values).max(axis=1) == pytest.approx(values, abs=2e-6)
    assert solution.start.value == pytest.approx(model.start @ values)


@pytest.mark.parametrize("method", METHODS)
def test_the_clinicians_random_policy_matches_a_dense_solve(sepsis, method):
    model, cube, earned, clinicians = sepsis
    matrix, rewards = np.einsum("sa,sat->st", clinicians, cube), (clinicians * earned).sum(axis=1)
    assert_encloses(
        mk.evaluate(model, clinicians, method=method), dense_values(matrix, rewards, 0.99)
    )
