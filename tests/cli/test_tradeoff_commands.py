"""Weights, limits, totals, the occupancy and the frontier on the command line."""

import matplotlib.pyplot as plt
import polars as pl
import pytest
from command_line import answer, run

import markovkit as mk
from markovkit.plots.frontier import draw_frontier

ASKED = "trip.csv --start home --terminal done --total"


@pytest.fixture(autouse=True)
def trip(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    moves = {"rest": (0, 0), "walk": (3, 1), "run": (4, 2)}

    def outcomes(_, action):
        return [(1, "done", dict(zip(("gain", "fuel"), moves[action], strict=True)))]

    model = mk.MDP.from_function("home", list(moves), outcomes, terminal="done")
    mk.write(model.replace(start=None), "trip.csv")
    return model


def test_a_limit_gives_the_draw_the_total_and_the_price():
    line = f"solve {ASKED} --reward gain --at-most fuel=150% --occupancy"
    found = answer(line)
    assert found["start"]["lower"] <= 3.5 <= found["start"]["upper"]
    assert found["prices"] == {"fuel": pytest.approx(1)}
    assert found["totals"]["fuel"]["value"] == pytest.approx(1.5)
    shares = {row["action"]: row["occupancy"] for row in found["occupancy"]}
    assert shares == pytest.approx({"walk": 0.5, "run": 0.5})
    text = " ".join(run(f"{line} --out used.csv").stdout.split())
    assert "In state home, draw the action by lot." in text
    assert "fuel 1.500000 at most 1.5 1 " in text
    assert pl.read_csv("used.csv").columns == ["state", "action", "occupancy"]


def test_repeated_rewards_are_weighed_and_summed():
    found = answer(f"solve {ASKED} --reward gain --reward fuel=-2")
    assert found["start"]["value"] == 1
    assert {name: total["value"] for name, total in found["totals"].items()} == {
        "gain": 3,
        "fuel": 1,
    }
    assert answer(f"evaluate {ASKED} --policy run --reward gain=0.5")["start"]["value"] == 2


def test_the_frontier_is_printed_written_and_drawn(trip):
    line = f"frontier {ASKED} --reward gain --reward fuel --lower fuel"
    assert [corner["price"] for corner in answer(line)["corners"]] == [None, 1, 3]
    assert "greatest 'gain' against least 'fuel', 3 corners" in run(f"{line} --out f.csv").stdout
    assert pl.read_csv("f.csv").rows() == [(4, 2, None), (3, 1, 1), (0, 0, 3)]
    assert not answer(f"{line} --seconds 0", 3)["converged"]
    figure, ax = plt.subplots()
    draw_frontier(ax, mk.frontier(trip, mk.Total(), "gain", "fuel", minimize="fuel"))
    assert ax.lines[0].get_xydata().tolist() == [[2, 4], [1, 3], [0, 0]]
    assert ax.get_xlabel() == "fuel (less is better)"
    plt.close(figure)


@pytest.mark.parametrize(
    ("command", "flags", "message"),
    [
        ("solve", "--at-most fuel", "write a reward's name, = and a number"),
        ("solve", "--at-most fuel=1,000", "without commas"),
        ("solve", "--at-most fuel=1 --at-most fuel=2", "names 'fuel' twice"),
        ("solve", "--at-least fuel=3", "the best that can be is 2."),
        ("solve", "--reward gain=2", "names 'gain' twice"),
        ("frontier", "", "Name two rewards"),
        ("frontier", "--reward fuel --lower time", "--lower takes 'gain' or 'fuel'"),
    ],
)
def test_bad_flags_are_refused_with_the_remedy(command, flags, message):
    assert message in run(f"{command} {ASKED} --reward gain {flags}", 2).stderr
