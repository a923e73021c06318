import pytest
from command_line import answer, run

import markovkit as mk

ROVER = "example:mars_rover --discount 0.9"


def test_the_seed_that_is_printed_repeats_the_run():
    facts = answer(f"learn {ROVER} --steps 999 --exploration 1:0.1")
    learner, seed = mk.QLearning(exploration=mk.Decay(1, 0.1)), facts["seeds"][0]
    learned = mk.learn(mk.examples.mars_rover(), learner, 999, seed, discount=0.9)
    assert [row["value"] for row in facts["states"]] == learned.values.tolist()
    assert facts["curve"] == learned.curve.to_dicts()


@pytest.mark.parametrize("file", ["policy.csv", "policy.json"])
def test_evaluate_reads_the_policy_that_was_written(file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = "gym:FrozenLake-v1 --discount 0.99"
    assert "+-" in run(f"learn {model} --seed 0 --seeds 2 --out {file}").stdout
    found = answer(f"evaluate {model} --policy {file}")
    assert found["start"]["value"] == pytest.approx(0.542, rel=0.05)


def test_an_environment_without_a_model_has_returns_but_no_gap():
    line = "learn gym:Blackjack-v1 --discount 1 --steps 200 --learner td --policy uniform"
    assert set(answer(line)["curve"][0]) == {"step", "episodes", "return"}


def test_the_advice_on_continuous_observations_works(tmp_path):
    line = "learn gym:CartPole-v1 --discount 1 --learner sarsa --tilings 16 --episodes 3 --seed 0"
    facts = answer(line)
    assert sum(row["steps"] for row in facts["episodes"]) == facts["curve"][-1]["step"]
    run(f"{line} --out {(tmp_path / 'episodes.csv').as_posix()}")
    assert len((tmp_path / "episodes.csv").read_text().splitlines()) == 1 + 3


@pytest.mark.parametrize(
    ("line", "remedy"),
    [
        ("example:mars_rover", "--discount"),
        (f"{ROVER} --learner deep", "q_learning, sarsa"),
        (f"{ROVER} --learner td", "--policy"),
        (f"{ROVER} --n-steps 2", "Leave it out"),
        ("gym:CartPole-v1 --discount 1", "--tilings 16"),
        ("gym:CartPole-v1 --discount 1 --tiles few", "as 4,8"),
        (f"{ROVER} --step-size fast", "1:0.01"),
        (f"{ROVER} --seeds 99999999999", "at most 100,000"),
        (f"{ROVER} --seeds 0", "from 1 upwards"),
        ("gym:Blackjack-v1 --start 3", "only --discount"),
    ],
)
def test_bad_input_names_the_remedy(line, remedy):
    assert remedy in run(f"learn {line}", status=2).stderr
