import numpy as np
import polars as pl
import pytest
from gymnasium.utils.env_checker import check_env

import markovkit as mk

TIGER = mk.examples.tiger()
BET = """discount: 0.5 values: cost states: 2 actions: 1 observations: lose win
T: 0 uniform O: 0 0.9 0.1 0.5 0.5 R: 0 : * : * : win 10 R: 0 : 1 : 1 : win -30"""


@pytest.fixture(scope="module")
def solution():
    return mk.solve(TIGER)


def random_pomdp(seed, **options):
    rng = np.random.default_rng(seed)
    moves, sights = rng.dirichlet(np.full(4, 0.3), (4, 3)), rng.dirichlet(np.full(3, 0.3), (3, 4))
    rewards = rng.normal(size=options.pop("shape", (4, 3, 4)))
    return mk.POMDP(mk.MDP(moves, rewards, discount=0.7, **options), sights)


def assert_earns(pomdp, solution, episodes, seed=0):
    found = mk.monte_carlo(pomdp, solution.policy, episodes, seed=seed)
    slack = 4 * found.standard_error + found.truncation + 1e-9
    assert solution.start.lower - slack <= found.value <= solution.start.upper + slack
    assert found.lower <= solution.start.upper
    assert solution.start.lower <= found.upper


@pytest.mark.parametrize("objective", [None, mk.Horizon(3)])
@pytest.mark.parametrize(
    "options", [{}, {"costs": True}, {"terminal": 1}, {"terminal": 1, "shape": (4,)}]
)
def test_the_policy_earns_its_bound(options, objective):
    pomdp = random_pomdp(1, **options)
    assert_earns(pomdp, mk.solve(pomdp, objective, rtol=1e-2), 10_000)


@pytest.mark.parametrize("name", ["tiger.95", "shuttle.95", "4x3.95", "light_maze"])
def test_the_policy_of_a_public_model_earns_its_bound(name, shared_data):
    pomdp = mk.read(shared_data / "pomdp" / f"{name}.pomdp")
    assert_earns(pomdp, mk.solve(pomdp, rtol=1e-2), 2000)


@pytest.mark.parametrize("objective", [None, mk.Horizon(5)])
def test_each_action_is_the_policy_s_at_the_filtered_belief(objective):
    pomdp = random_pomdp(2, terminal=3)
    policy = mk.solve(pomdp, objective, rtol=1e-2).policy
    for episode in mk.simulate(pomdp, policy, 40, 5, seed=0):
        beliefs = pomdp.filter(zip(episode.actions, episode.observations, strict=True))
        assert episode.actions == [policy.at(t).action(b) for t, b in enumerate(beliefs[:-1])]


def test_the_log_shows_what_was_heard():
    log = mk.simulate(TIGER, "listen", 2000, 10, seed=0).to_frame()
    right = pl.col("observation").cast(str).str.slice(5) == pl.col("state").cast(str).str.slice(6)
    assert log.select(right.mean()).item() == pytest.approx(0.85, abs=0.01)


def test_threads_and_pauses_do_not_change_an_episode(solution):
    runs = [mk.simulate(TIGER, solution.policy, n, 150_000, 1, threads=n // 3) for n in (3, 6)]
    assert np.array_equal(runs[0].to_array(), runs[1].to_array()[:3])
    # A belief that was lost at a pause would open a door after too little listening.
    for actions in runs[1].tape.actions.reshape(6, -1):
        assert (np.diff(np.flatnonzero(actions > 0)) % 2 == 1).all()
    assert mk.simulate(TIGER, solution.policy, 2, 0).lengths.tolist() == [0, 0]


def test_a_reward_follows_the_observation_that_was_drawn(tmp_path):
    (tmp_path / "bet.pomdp").write_text(BET)
    bet = mk.read(tmp_path / "bet.pomdp")
    episode = mk.simulate(bet, steps=300, episodes=1, seed=0)[0]
    steps = zip(episode.states, episode.states[1:], episode.observations, strict=False)
    assert episode.rewards.tolist() == [(o == "win") * (10 - 40 * s * t) for s, t, o in steps]
    assert mk.monte_carlo(bet, steps=1).possible == (-30, 10)
    env = mk.to_env(bet)
    env.reset(seed=0)
    for _ in range(300):
        before, (seen, reward, *_) = env.state, env.step(0)
        assert reward == -seen * (10 - 40 * before * env.state)


@pytest.mark.filterwarnings("ignore:.*not having a spec")
def test_the_environment_keeps_gymnasium_s_rules_and_its_secret():
    env = mk.to_env(TIGER, steps=5)
    check_env(env)
    assert env.reset(seed=0, options={"start": "tiger-left"}) == (2, {"observation": None})
    assert np.mean([env.step("listen")[0] for _ in range(3000)]) == pytest.approx(0.15, abs=0.03)


def test_the_agent_opens_a_door_once_one_side_leads_by_two(solution):
    env, agent = mk.to_env(TIGER, steps=100), mk.BeliefAgent(solution.policy)
    episode, lead = mk.run_episode(env, agent, seed=0), 0
    for action, seen in zip(episode.actions, episode.observations[1:], strict=True):
        assert action == {2: 2, -2: 1}.get(lead, 0)
        lead = 0 if action else lead + 1 - 2 * seen
    assert mk.run_episode(env, agent, seed=0) == mk.run_episode(env, solution.policy, seed=0)
    told = mk.to_env(TIGER, steps=1, start="tiger-left")
    assert mk.run_episode(told, solution.policy).rewards == [10]


def test_a_policy_that_does_not_fit_is_refused(solution):
    peeking = mk.solve(TIGER.mdp).policy
    for call, message in [
        (lambda: mk.simulate(TIGER, peeking, steps=3), "hidden"),
        (lambda: mk.simulate(TIGER, np.array([1, 2]), steps=3), "hidden"),
        (lambda: mk.run_episode(mk.to_env(TIGER), peeking, steps=3), "hides"),
        (lambda: mk.simulate(TIGER, solution.policy), "steps="),
        (lambda: mk.simulate(TIGER.mdp, solution.policy, steps=3), "beliefs"),
        (lambda: mk.simulate(random_pomdp(0), solution.policy, steps=3), "differ"),
    ]:
        with pytest.raises(mk.ModelError, match=message):
            call()
