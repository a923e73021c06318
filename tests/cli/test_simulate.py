import json

import polars as pl
import pytest
from command_line import run

import markovkit as mk

ROVER = "example:mars_rover --policy uniform --steps 5"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "chain.csv").write_text("state,next_state,probability\na,b,1\nb,,\n")


def simulate(line, status=0):
    return run(f"simulate {line}", status)


def test_the_seed_that_is_printed_gives_the_log_and_its_mean():
    facts = json.loads(simulate(f"{ROVER} --discount 0.5 --out log.csv --json").stdout)
    episodes = mk.simulate(mk.examples.mars_rover(), "uniform", steps=5, seed=facts["seed"])
    assert pl.read_csv("log.csv").equals(episodes.to_frame())
    assert facts["return"]["value"] == pytest.approx(episodes.returns(0.5).mean())


def test_people_see_a_path_and_an_interval():
    assert "The first: a > b\n" in simulate("chain.csv --start a").stdout
    assert "95% interval" in simulate(ROVER).stdout


@pytest.mark.parametrize(
    ("line", "remedy"),
    [
        ("example:mars_rover --steps 5", "--policy"),
        ("example:mars_rover --policy TryLeft", "--steps"),
        ("chain.csv --policy uniform", "Leave out --policy"),
        ("chain.csv --out chain.csv", "would be lost"),
        ("chain.csv --out log.txt", ".parquet"),
        (f"{ROVER} --confidence 95", "such as 0.95"),
    ],
)
def test_bad_input_gets_its_remedy(line, remedy):
    assert remedy in simulate(line, status=2).stderr
