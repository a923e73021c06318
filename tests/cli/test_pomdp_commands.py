import polars as pl
import pytest
from command_line import answer, run


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_converted_file_is_solved_and_its_policy_simulated():
    assert answer("convert example:tiger t.pomdp")["observations"] == 2
    found = answer("solve t.pomdp --out policy.npz")
    assert found["start"]["lower"] <= 19.37137 <= found["start"]["upper"]
    assert found["action"] == "listen"
    line = "simulate t.pomdp --policy policy.npz --steps 200 --seed 0 --out log.csv"
    assert answer(line)["return"]["value"] == pytest.approx(19.37, abs=3)
    assert set(pl.read_csv("log.csv")["observation"]) == {"hear-left", "hear-right"}


def test_what_was_reached_is_shown_and_saved_when_it_is_not_enough():
    result = run("solve example:tiger --rtol 1e-15 --atol 0 --out policy.npz", status=3)
    assert "between 19.37" in result.stdout
    assert "POMDP" in run("simulate example:tiger --policy policy.npz --steps 5").stdout


def test_observed_takes_the_mdp_behind_a_pomdp():
    found = answer("solve example:tiger --observed")
    assert found["start"]["value"] == pytest.approx(10 / 0.05)


@pytest.mark.parametrize(
    ("line", "remedy"),
    [
        ("solve example:tiger --out policy.csv", ".npz"),
        ("evaluate example:tiger --policy listen", "--observed"),
        ("analyze example:tiger", "--observed"),
        ("convert example:tiger t.csv", "--observed"),
        ("simulate example:tiger --steps 3", "--policy"),
        ("simulate example:tiger --steps 3 --policy lissen", "'listen'"),
    ],
)
def test_a_request_that_does_not_fit_names_its_remedy(line, remedy):
    assert remedy in run(line, status=2).stderr
