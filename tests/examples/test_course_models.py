"""The models of a reinforcement learning course, against Sutton and Barto's printed figures."""

from fractions import Fraction

import gymnasium
import numpy as np
import pytest

import markovkit as mk
from markovkit import examples


def test_the_small_grid_has_the_values_of_figure_4_1():
    values = mk.evaluate(examples.small_grid(), "uniform").values
    assert values[:8] == pytest.approx([0, -14, -20, -22, -14, -18, -20, -20])


def test_the_windy_grid_takes_15_steps_and_a_king_7():
    assert mk.solve(examples.windy_grid()).start.value == pytest.approx(-15)
    assert mk.solve(examples.windy_grid(diagonals=True)).start.value == pytest.approx(-7)


def test_gusts_spread_a_step_as_in_exercise_6_10():
    rows = examples.windy_grid(gusts=True).to_frame().filter(state="(3, 8)", action="west")
    assert sorted(rows["next_state"]) == ["(1, 7)", "(2, 7)", "(3, 7)"]
    assert rows["probability"].to_list() == pytest.approx([1 / 3] * 3)


def test_the_maze_has_47_cells_and_a_way_of_14_steps():
    maze = examples.dyna_maze()
    assert len(maze.states) == 47
    assert mk.solve(maze).start.value == pytest.approx(0.95**13)


def test_the_random_walks_values_lie_on_a_line():
    assert mk.solve(examples.random_walk()).values[1:-1] == pytest.approx(np.arange(1, 6) / 6)
    long = mk.solve(examples.random_walk(19, left=-1))
    assert long.values[1:-1] == pytest.approx(np.arange(-9, 10) / 10, abs=1e-6)


def test_swimming_up_the_river_earns_what_detailed_balance_says():
    shares = np.cumprod([1, Fraction(60, 5), 7, 7, 7, Fraction(35, 40)])
    river = examples.river_swim()
    best = mk.solve(river, mk.Average())
    assert best.start.value == pytest.approx(float(shares[-1] / shares.sum()))
    assert set(best.policy.to_dict().values()) == {"right"}
    assert mk.evaluate(river, "left", mk.Average()).start.value == pytest.approx(0.005)


def test_blackjack_has_the_policy_of_figure_5_2_and_the_value_of_example_5_4():
    game = examples.blackjack()
    policy = mk.solve(game).policy
    for ace, least in enumerate([[17, 13, 13, 12, 12, 12] + [17] * 4, [19] + [18] * 7 + [19] * 2]):
        for dealer, first in enumerate(least, start=1):
            sticks = [total for total in range(12, 22) if policy[total, dealer, ace] == "stick"]
            assert sticks == list(range(first, 22))
    timid = mk.evaluate(game, lambda state: "stick" if state[0] >= 20 else "hit")
    assert timid[13, 2, 1].value == pytest.approx(-0.27726, abs=2e-4)  # theirs is sampled


@pytest.mark.slow
def test_blackjack_is_worth_what_gymnasiums_dealer_pays():
    solution, table = mk.solve(examples.blackjack()), gymnasium.make("Blackjack-v1").unwrapped
    sticks = {state for state, action in solution.policy.items() if action == "stick"}
    table.reset(seed=0)
    games, total = 20_000, 0
    for _ in range(games):
        state, is_over = table.reset()[0], False
        while not is_over:
            state, reward, is_over, *_ = table.step(int(state not in sticks))
        total += reward
    assert total / games == pytest.approx(solution.start.value, abs=3 / games**0.5)


def test_a_natural_wins_unless_the_dealer_has_one():
    game, natural = examples.blackjack(), 8 / 169
    assert game.start[game.index("natural")] == pytest.approx(natural * (1 - natural))
    assert mk.solve(game)["natural"].value == 1


def test_the_bets_lose_a_tenth_with_unit_noise():
    model = examples.maximization_bias()
    assert mk.solve(model).q_of("A") == pytest.approx({"left": -0.1, "right": 0})
    bet = model.to_frame().filter(action="bet 1")
    assert bet["probability"].dot((bet["reward"] + 0.1) ** 2) == pytest.approx(1)


def test_expected_updates_diverge_on_bairds_example_as_in_figure_11_2():
    model = examples.baird()
    features = np.array([examples.baird_features(state) for state in model.states])
    solid, weights = model.follow("solid").pairs.matrix(), np.array([1.0] * 6 + [10, 1])
    for _ in range(1000):
        values = features @ weights
        weights += 0.01 / 7 * features.T @ (0.99 * solid @ values - values)
    assert 300 < weights[7] < 350
    assert not mk.solve(model).values.any()


@pytest.mark.parametrize("name", examples.CATALOGUE)
def test_states_that_are_tuples_have_a_column_for_each_variable(name):
    model = examples.CATALOGUE[name]()
    first = model.states[0]
    assert len(model.states.columns()) == (len(first) if type(first) is tuple else 0)
