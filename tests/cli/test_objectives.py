import json
import re

import numpy as np
import pytest
from command_line import answer, run

import markovkit as mk


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("gym:CliffWalking-v1 --total", -13),
        ("gym:CliffWalking-v1 --discount 1", -13),
        ("gym:FrozenLake-v1 --reach 15", 14 / 17),
        ("gym:FrozenLake-v1 --reach 4 --avoid 1 --within 1", 1 / 3),
        ("example:mars-rover --reach s1 --reach s7", 1),
        ("example:mars-rover --average", 10),
        ("example:mars-rover --cost-to-reach s6", 0),
    ],
)
def test_each_objective_has_its_flag(line, value):
    assert answer(f"solve {line}")["start"]["value"] == pytest.approx(value)


def test_an_infinite_value_is_an_answer_with_a_reason():
    result = run("solve example:mars-rover --total --json")
    assert json.loads(result.stdout)["start"] == dict.fromkeys(["value", "lower", "upper"], "inf")
    assert "go on for ever" in result.stderr


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--total --average", "different questions"),
        ("--reach s1 --horizon 3", "or use --within"),
        ("--average --discount 0.9", "takes no discount"),
        ("--total --avoid s1", "go with --reach"),
        ("--reach s8", "no state 's8'"),
        ("--reach s1 --avoid s4,s5", "Repeat the flag"),
        ("--total --start s1,s2", "takes one name"),
    ],
)
def test_flags_that_make_no_question_are_refused(flags, cause):
    result = run(f"solve example:mars-rover {flags}", status=2)
    assert cause in result.stderr


@pytest.mark.parametrize(
    ("rates", "flags", "ending"),
    [
        (False, "--horizon 2", "horizon 2, at the first step"),
        (True, "--horizon 2", "horizon 2"),
        (False, "--reach 1 --within 1", "within 1 step"),
        (True, "--reach 1 --within 2", "within 2 units of time"),
    ],
)
def test_the_heading_speaks_of_steps_only_where_there_are_steps(tmp_path, rates, flags, ending):
    mk.write(mk.MRP([[0, 1], [1, 0]], [1, 0], rates=rates), path := tmp_path / "model.npz")
    assert run(f"solve '{path}' {flags}").stdout.splitlines()[0].endswith(ending)


def test_a_total_without_two_digits_is_shown_as_its_bounds(tmp_path):
    rates = np.eye(500, k=1) * 100  # 200 moves on average, which never reach the end
    rewards = {"a": np.ones(500), "b": np.arange(500)}
    mk.write(mk.MRP(rates, rewards, rates=True, start=0), path := tmp_path / "model.npz")
    text = run(f"solve '{path}' --horizon 2 --reward a --seconds 0", status=3).stdout
    lower, upper = map(float, re.search(r"^b +(\S+) to (\S+)$", text, re.MULTILINE).groups())
    assert lower <= 200 <= upper
