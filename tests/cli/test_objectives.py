import json

import pytest
from command_line import answer, run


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
