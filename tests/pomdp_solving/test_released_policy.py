from pathlib import Path

import markovkit as mk


def test_a_policy_saved_in_format_1_still_opens():
    policy = mk.BeliefPolicy.load(
        Path(__file__).with_name("tiger_policy_1.npz"), mk.examples.tiger()
    )
    listen, *doors = mk.examples.tiger().actions
    assert policy.action([0.5, 0.5]) == listen
    assert {policy.action([1.0, 0.0]), policy.action([0.0, 1.0])} == set(doors)
