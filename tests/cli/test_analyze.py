import json
import math
import re
from queue import SimpleQueue

import polars as pl
import pytest
from command_line import run

import markovkit as mk
from markovkit.cli import progress

RUIN = """state,next_state,probability
one,broke,0.5
one,two,0.5
two,one,0.5
two,rich,0.5
broke,broke,1
rich,rich,1
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ruin.csv").write_text(RUIN)


def analyze(line, status=0):
    return run(f"analyze {line}", status)


def test_the_account_tells_where_and_when_the_gambler_ends():
    text = " ".join(analyze("ruin.csv --start one").stdout.split())
    assert "2 recurrent classes, 2 transient states" in text
    assert "absorbing 0.666667 broke" in text
    assert "Mean steps to absorption from the start: 2" in text


def test_json_and_files_hold_every_figure():
    line = "ruin.csv --start one --steps 2 --hit rich"
    answer = json.loads(analyze(f"{line} --json --out all.csv").stdout)
    rows = {row["state"]: row for row in answer["states"]}
    assert rows["rich"]["after_steps"] == 0.25
    assert rows["two"]["hit_probability_lower"] <= 2 / 3 <= rows["two"]["hit_probability_upper"]
    assert rows["two"]["hit_time"] == answer["start"]["hit_time"]["value"] == "inf"
    assert pl.read_csv("all.csv")["long_run"].to_list() == [r["long_run"] for r in rows.values()]


def test_each_label_has_its_chance_and_so_has_the_rest():
    rates = [[0, 1e-9, 1e-9], [2, 0, 0], [2, 0, 0]]
    mk.write(mk.Chain(rates, rates=True, start=0, labels={"up": [0]}), "pump.npz")
    down = 1e-9 * (1 - math.exp(-1))
    text = " ".join(analyze("pump.npz --time 0.5").stdout.split())
    assert f"label stationary at time 0.5 up 1 1 not up 1e-09 {down:.6g}" in text
    chances = json.loads(analyze("pump.npz --time 0.5 --json").stdout)["labels"]["up"]
    assert chances == pytest.approx({"stationary": 1 - 1e-9, "after_steps": 1 - down}, rel=1e-14)


def test_a_label_has_no_long_run_that_turns_on_an_unknown_start():
    mk.write(mk.read("ruin.csv", labels={"over": ["broke", "rich"], "won": ["rich"]}), "ruin.npz")
    assert json.loads(analyze("ruin.npz --json").stdout)["labels"] == {"over": {}, "won": {}}
    labels = json.loads(analyze("ruin.npz --start one --json").stdout)["labels"]
    assert labels["won"] == pytest.approx({"long_run": 1 / 3})


def test_a_policy_makes_a_chain_of_an_mdp():
    answer = json.loads(analyze("example:mars_rover --policy uniform --json").stdout)
    assert [row["stationary"] for row in answer["states"]] == pytest.approx([1 / 7] * 7)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("example:mars_rover", "--policy"),
        ("ruin.csv --policy uniform", "Leave out --policy"),
        ("ruin.csv --steps 3", "--start"),
        ("ruin.csv --hit ric", "Did you mean 'rich'"),
        ("ruin.csv --out ruin.csv", "would be lost"),
    ],
)
def test_bad_input_is_told_its_remedy(line, words):
    assert words in analyze(line, 2).stderr


def test_long_work_says_what_it_is_doing(monkeypatch):
    said = SimpleQueue()
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr(progress, "tell", said.put)

    def busy(*_):
        raise mk.ModelError(said.get(timeout=60))

    monkeypatch.setattr(mk.chains, "evolve", busy)
    told = analyze("ruin.csv --start one --steps 2", status=2).stderr
    assert re.search(r"Analysing: \d+ s, the distribution at step 2", told)
