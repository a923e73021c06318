import math

import pytest
from command_line import answer, run

import markovkit as mk

BET = "state,action,next_state,probability,reward\n"
BET += "a,bet,won,0.5,10\na,bet,lost,0.5,0\na,pass,lost,1,4\n"
ASKED = "bet.csv --terminal won --terminal lost --start a --horizon 1"


@pytest.fixture(autouse=True)
def _bet(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bet.csv").write_text(BET)


@pytest.mark.parametrize(
    ("flags", "value"),
    [
        ("--relative 10%", 4.5),
        ("--relative 0.1 --optimistic", 5.5),
        ("--absolute 0.2", 4),
        ("--total-variation 0.02", 4.8),
        ("--temperature 1", math.log(math.exp(5) + math.exp(4))),
        ("--risk-aversion 0.01", -100 * math.log((1 + math.exp(-0.1)) / 2)),
    ],
)
def test_each_flag_gives_the_value_worked_out_by_hand(flags, value):
    assert answer(f"solve {ASKED} {flags}")["start"]["value"] == pytest.approx(value)


def test_the_worst_chances_are_named_and_written():
    printed = run(f"evaluate {ASKED} --policy bet --relative 10% --nature worst.csv").stdout
    assert "the worst case of chances up to 10% off" in printed
    assert mk.solve(mk.read("worst.csv"), mk.Total())["a"].value == pytest.approx(4.5)
    assert "Add --relative" in run(f"solve {ASKED} --nature worst.csv", 2).output
    assert "one file" in run(f"solve {ASKED} --relative 1% --nature x.csv --out x.csv", 2).output


def test_the_plain_mean_stands_beside_a_value_that_is_none():
    assert answer(f"solve {ASKED} --risk-aversion 0.01")["totals"]["reward"]["value"] == 5


def test_sensitivity_takes_the_same_flags():
    found = answer(f"sensitivity {ASKED} --vary reward=1,2,3 --relative 10%")
    assert found["at_base"]["value"] == pytest.approx(9)
