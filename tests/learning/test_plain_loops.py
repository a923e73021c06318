"""Updates against the book's own loops, over the very steps that the learner took."""

import gymnasium
import numpy as np
import pytest

import markovkit as mk

ALPHA, DISCOUNT, INITIAL = 0.3, 0.9, 0.5


class Recorded(gymnasium.Wrapper):
    def __init__(self):
        super().__init__(mk.to_env(mk.examples.random_walk(left=-1), steps=6))
        self.episodes = []

    def reset(self, **options):
        state, info = self.env.reset(**options)
        self.episodes.append(([state], []))
        return state, info

    def step(self, action):
        state, reward, *rest = self.env.step(action)
        self.episodes[-1][0].append(state)
        self.episodes[-1][1].append(reward)
        return state, reward, *rest


def by_n_steps(values, states, rewards, n=3):
    for t in range(len(rewards)):
        end = min(t + n, len(rewards))
        if t == 0 or t + n <= len(rewards):  # a cut's last state is read once, at the cut
            future = values[states[end]]
        target = np.polyval([future, *rewards[t:end][::-1]], DISCOUNT)
        values[states[t]] += ALPHA * (target - values[states[t]])


def by_traces(values, states, rewards, decay=0.8):
    traces = np.zeros(len(values))
    for state, reward, after in zip(states, rewards, states[1:], strict=False):
        traces *= DISCOUNT * decay
        traces[state] = 1
        values += ALPHA * (reward + DISCOUNT * values[after] - values[state]) * traces


@pytest.mark.parametrize(
    "kind", [mk.TD, pytest.param(mk.SARSA, marks=pytest.mark.slow)], ids=["TD", "SARSA"]
)
@pytest.mark.parametrize(
    ("setting", "loop"), [({"n_steps": 3}, by_n_steps), ({"trace_decay": 0.8}, by_traces)]
)
def test_episodes_that_end_and_episodes_that_are_cut(kind, setting, loop):
    env, learner = Recorded(), kind(step_size=ALPHA, **setting)
    policy = "uniform" if kind is mk.TD else None
    learned = mk.learn(env, learner, 200, 0, discount=DISCOUNT, initial=INITIAL, policy=policy)
    values = np.array([0, *[INITIAL] * 5, 0])
    for states, rewards in env.episodes:
        loop(values, states, rewards)
    assert {states[-1] for states, _ in env.episodes} > {0, 6}
    assert learned.values[1:6] == pytest.approx(values[1:6], abs=1e-12)
