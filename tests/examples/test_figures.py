"""Each script for a figure of Sutton and Barto leaves a picture, and finds what the book does."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pytest

import markovkit as mk

pytestmark = pytest.mark.slow
FOLDER = Path(__file__).parents[2] / "examples" / "sutton_barto"


@pytest.fixture
def run(tmp_path, monkeypatch):
    def variables_of(name):
        found = runpy.run_path(str(FOLDER / f"{name}.py"), run_name="__main__")
        assert (tmp_path / f"{name}.png").exists()
        return SimpleNamespace(**found)

    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    yield variables_of
    plt.close("all")


def test_the_greedy_player_finds_the_best_arm_a_third_of_the_time(run):
    assert run("testbed").best_share == pytest.approx({0.1: 0.8, 0.01: 0.6, 0: 0.35}, abs=0.04)


def test_the_greedy_policy_is_optimal_from_the_third_sweep_on(run):
    losses = run("iterative_evaluation").losses
    assert [loss < 1e-5 for loss in losses] == [False] * 3 + [True] * 3


def test_jack_needs_four_improvements(run):
    found = run("car_rental")
    policies = [tuple(policy.to_array()) for policy in found.policies]
    assert len(policies) == len(set(policies)) == 5
    assert policies[-1] == tuple(mk.solve(found.rental).policy.to_array())


def test_the_gamblers_smallest_best_stakes_spike_at_the_quarters(run):
    distances = [min(capital % 25, -capital % 25) for capital in range(1, 100)]
    distances[24::25] = 25, 50, 25
    assert run("gambler").smallest.tolist() == distances


def test_monte_carlo_nears_the_exact_blackjack(run):
    found = run("blackjack")
    assert found.errors[1] < 0.04 < 0.1 < found.errors[0]
    assert found.earned > found.best.start.value - 0.004


def test_td_beats_monte_carlo_on_the_random_walk_at_every_step_size(run):
    errors = list(run("random_walk").errors.values())
    assert max(errors[:3]) < min(errors[3:])


def test_sarsa_finishes_about_170_windy_episodes_in_8000_steps(run):
    found = run("windy_grid")
    assert 130 < len(found.episodes) < 210
    assert 15 <= found.lately < 30
    assert len(found.way) == 16


def test_q_learning_walks_the_edge_and_sarsa_earns_more(run):
    found = run("cliff")
    assert found.earned == pytest.approx({"SARSA": -25, "Q-learning": -50}, abs=5)
    assert found.shortest["Q-learning"] == pytest.approx(13)
    assert 14 < found.shortest["SARSA"] < np.inf


def test_only_q_learning_is_drawn_to_the_losing_bets(run):
    single, double = run("maximization_bias").shares.values()
    assert single.max() > 0.9 > 0.55 > double.max()
    assert single[-50:].mean() > 0.1 > double[-50:].mean() > 0.05


def test_dyna_needs_about_25_and_5_and_3_episodes(run):
    assert run("dyna_maze").needed == pytest.approx({0: 25, 5: 5, 50: 3}, rel=0.35)


def test_the_car_learns_faster_with_larger_steps_and_backs_away_first(run):
    found = run("mountain_car")
    slow, middling, fast = (steps.mean() for steps in found.lengths.values())
    assert slow > middling > fast
    assert found.lengths[0.5].tail(50).mean() < 150
    assert found.drive[:, 0].min() < -0.8 < 0.5 <= found.drive[-1, 0]
