"""Tree search against exact Q values."""

import numpy as np
import pytest

import markovkit as mk


def exact_q(model, depth, state):
    return np.asarray(mk.solve(model, mk.Horizon(depth)).q)[model.index(state)]


@pytest.mark.parametrize(
    ("model", "state", "depth"),
    [
        (mk.examples.mars_rover(discount=0.9), "s4", 10),
        (mk.examples.random_mdp(20), 0, 5),
        (mk.examples.machine_replacement(), 6, 8),
        (mk.examples.gambler(8), 3, 6),
    ],
    ids=["rover", "random", "costs", "masked"],
)
def test_a_long_search_finds_the_best_action_and_its_exact_value(model, state, depth):
    decision = mk.TreeSearch(model, simulations=100_000, depth=depth, seed=0).search(state)
    best = mk.solve(model, mk.Horizon(depth))[state].value
    q = exact_q(model, depth, state)[model.actions.index(decision.action)]
    assert q == pytest.approx(best, rel=0.005)
    assert decision.q[decision.action] == pytest.approx(best, rel=0.03)
    assert sum(decision.visits.values()) == 100_000


@pytest.mark.parametrize("name", ["stock_control", "machine_replacement", "random_mdp"])
def test_the_defaults_come_near_the_optimum_where_random_play_is_far_from_it(name):
    model = getattr(mk.examples, name)()
    best, planner = mk.solve(model), mk.TreeSearch(model, seed=100)
    decisions = [planner.search(state) for state in model.states]
    earned = mk.evaluate(model, {s: d.action for s, d in zip(model.states, decisions, strict=True)})
    assert earned.values == pytest.approx(best.values, rel=0.05)
    assert [d.q[d.action] for d in decisions] == pytest.approx(best.values, rel=0.1)


def test_equal_actions_are_chosen_equally_often():
    planner = mk.TreeSearch(mk.MDP(np.ones((1, 2, 1)), [1]), simulations=2, depth=1, seed=0)
    assert sum(planner.search(0).action for _ in range(400)) == pytest.approx(200, abs=40)


def rover_step(place, action, rng):
    after = min(max(place + action, 1), 7) if rng.random() < 0.8 else place
    return after, {1: 1, 7: 10}.get(place, 0), False


def test_a_function_gives_the_q_values_of_the_model_that_it_samples():
    options = {"simulations": 4000, "depth": 5, "discount": 0.9, "exploration": 2, "seed": 0}
    decision = mk.TreeSearch(rover_step, actions=[-1, 1], **options).search(6)
    exact = exact_q(mk.examples.mars_rover(discount=0.9), 5, "s6")
    assert list(decision.q.values()) == pytest.approx(exact, abs=1)
    assert decision == mk.TreeSearch(rover_step, actions=[-1, 1], **options).search(6)


def test_a_terminal_states_own_reward_counts_once():
    model = mk.MDP(np.eye(3)[[[1, 2]] * 3], [1, 4, 8], terminal=[1, 2], start=0, discount=0.5)
    agent = mk.TreeSearch(model, simulations=20)
    assert agent.search(0).q == {0: 3, 1: 5}
    assert mk.run_episode(mk.to_env(model), agent).total(0.5) == 5


def test_as_an_agent_it_takes_the_shortest_way_along_a_cliff():
    model = mk.examples.cliff(4)
    agent = mk.TreeSearch(model, simulations=30_000, depth=8, seed=0)
    assert mk.run_episode(mk.to_env(model, steps=30), agent).total() == -5


def test_the_unit_of_reward_changes_no_choice():
    def visits(unit):
        model = mk.examples.mars_rover(discount=0.9).replace(rewards={"s1": unit, "s7": 2 * unit})
        return mk.TreeSearch(model, seed=0).search("s4").visits

    assert visits(1) == visits(2.0**-30)


@pytest.mark.parametrize(
    ("step", "options", "message"),
    [
        (rover_step, {"depth": 3}, "actions="),
        (rover_step, {"actions": [1]}, "depth="),
        (rover_step, {"actions": [], "depth": 3}, "has no actions"),
        (lambda *_: (1, 0), {"actions": [1], "depth": 3}, "must return"),
        (lambda *_: ({}, 0, False), {"actions": [1], "depth": 3}, "not hashable"),
    ],
)
def test_bad_input_is_named(step, options, message):
    with pytest.raises(mk.ModelError, match=message):
        mk.TreeSearch(step, **options).search(4)
