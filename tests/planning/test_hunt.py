"""A short run of the hunt, and proof that it can find something."""

import dataclasses

import pytest
from hunt import fault_in

import markovkit as mk
from markovkit import tuning
from markovkit.planning.horizon import driver
from markovkit.planning.undiscounted import average_reward

ONCE_FAILED = [
    2122,
    5143,
    7189,
    10605,
    11208,
    12070,
    14397,
    14419,
    19621,
    22678,
    38632,
    57634,
    64306,
    130141,
    902444,
]


def faults(family, numbers):
    return [fault for number in numbers if (fault := fault_in(family, number))]


@pytest.mark.parametrize(
    ("family", "numbers"),
    [
        ("small", [*range(400), *ONCE_FAILED]),
        ("large", range(3)),
        ("hidden", range(80)),
        ("plateau", range(60)),
        ("ending", range(40)),
    ],
)
def test_the_hunt_finds_nothing(family, numbers):
    assert faults(family, numbers) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "numbers"),
    [("small", range(400, 5400)), ("large", range(3, 33)), ("hidden", range(80, 580))],
)
def test_a_longer_hunt_finds_nothing(family, numbers):
    assert faults(family, numbers) == []


def test_the_guesses_for_large_models_lead_to_no_false_bound(monkeypatch):
    monkeypatch.setattr(tuning, "LOW_FILL_FIRST", 0)
    assert faults("plateau", range(60, 100)) == []


def test_it_finds_a_bound_that_is_off_by_a_millionth(monkeypatch):
    def solve(*question, solve=mk.solve, **options):
        solution = solve(*question, **options)
        moved = {
            name: getattr(solution, name) * (1 + 1e-6) for name in ("values", "lower", "upper")
        }
        return dataclasses.replace(solution, **moved)

    monkeypatch.setattr(mk, "solve", solve)
    assert any(fault.startswith("false_bound") for fault in faults("small", range(10)))


def test_it_finds_a_policy_without_the_best_bias(monkeypatch):
    monkeypatch.setattr(average_reward, "_with_best_bias", lambda _, found, *__: found.check)
    assert any("the bias could be" in fault for fault in faults("small", range(150)))


def test_it_finds_a_horizon_that_is_taken_for_the_total(monkeypatch):
    monkeypatch.setattr(driver, "short_of_unlimited", lambda unlimited, *_: unlimited)
    assert any(fault.startswith("false_") for fault in faults("ending", range(20)))


def test_it_finds_a_wrong_bound_on_a_belief(monkeypatch):
    def at_belief(solution, belief, at_belief=mk.BeliefSolution.at_belief):
        return mk.Estimate(*(number * (1 + 1e-6) for number in at_belief(solution, belief)))

    monkeypatch.setattr(mk.BeliefSolution, "at_belief", at_belief)
    assert any(fault.startswith("false_bound") for fault in faults("hidden", range(10)))
