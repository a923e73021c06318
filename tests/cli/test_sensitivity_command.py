import polars as pl
import pytest
from command_line import answer, run

import markovkit as mk

MENU = "menu.csv --start hungry --points 4"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "menu.csv").write_text(
        "state,action,next_state,probability,reward:joy,reward:price\n"
        "hungry,soup,fed,1,3,1\nhungry,steak,waiting,1,0,4\nwaiting,eat,fed,1,10,0\nfed,,,,,\n"
    )


def test_a_weight_and_the_discount_switch_where_the_dishes_are_worth_the_same():
    line = f"sensitivity {MENU} --reward joy --vary price=-3,-1,0 --vary-discount 0.5,0.9,1"
    facts = answer(f"{line} --out tornado.csv")
    weight, discount = facts["parameters"]
    assert facts["at_base"]["value"] == pytest.approx(5)
    assert (weight["at_low"]["value"], weight["at_high"]["value"]) == pytest.approx((0, 9))
    assert (weight["same_from"], weight["same_to"]) == (-2, 0)
    assert (discount["same_from"], discount["same_to"]) == (0.6, 1)
    assert pl.read_csv("tornado.csv")["parameter"].to_list() == ["weight of price", "discount"]
    assert "weight of price   -3    -1     0" in run(line).stdout


def test_a_rate_is_told_as_a_rate():
    (rate,) = answer(f"sensitivity {MENU} --vary joy=0.5,0.5,0.5 --reward joy --discount 0.9")[
        "parameters"
    ]
    assert rate["at_low"]["value"] == pytest.approx(4.5)
    line = "sensitivity example:machine_replacement --vary-rate 1%,5%,20% --points 4"
    (rate,) = answer(line)["parameters"]
    cost = mk.solve(mk.examples.machine_replacement(), mk.Discounted(rate=0.2)).start.value
    assert rate["at_high"]["value"] == pytest.approx(cost, 2e-6)
    assert 0.01 <= rate["same_from"] < 0.05 < rate["same_to"] < 0.2


def test_a_model_by_step_is_weighed_at_every_step():
    model = mk.MDP.by_step(
        lambda t: [[[1], [1]]], lambda t: {"a": [[1, 0]], "b": [[0, t]]}, steps=4, start=0
    )
    mk.write(model, "steps.npz")
    (a,) = answer("sensitivity steps.npz --reward b --vary a=0,5,9 --points 4")["parameters"]
    assert (a["at_low"]["value"], a["same_from"], a["same_to"]) == (6, 3, 9)


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        ("", "Say what to vary"),
        ("--vary price=1,2", "three numbers"),
        ("--vary 1,2,3", "as in --vary"),
        ("--vary joy=1,2,3 --vary joy=1,2,4", "once"),
        ("--vary price=1,2,2*2", "three numbers"),
        ("--vary prize=1,2,3", "No reward is 'prize'"),
        ("--vary price=1,2,3 --total", "'joy' count too"),
        ("--vary-discount 0,9,0,95,0,99", "points for decimals"),
        ("--vary-discount 0.5,0.9,1 --discount 0.9", "Give one of"),
        ("--vary-discount 0.5,0.9,1 --average", "takes no discount"),
        ("--vary-discount 0.5,0.9,2 --reward joy", "With discount=2.0"),
        ("--vary joy=1,2,3 --reward joy --reach fed", "no rewards"),
    ],
)
def test_bad_input_gets_its_remedy(flags, remedy):
    assert remedy in run(f"sensitivity {MENU} {flags}", status=2).stderr


def test_simulate_adds_the_mean_of_the_worst_episodes():
    line = "simulate example:machine_replacement --policy keep --steps 9 --seed 1 --cvar 5%"
    found = mk.monte_carlo(mk.examples.machine_replacement(), "keep", steps=9, seed=1)
    assert answer(line)["cvar"] == {"level": 0.05, "confidence": 0.95} | found.cvar(0.05)._asdict()
    assert "Mean of the worst 5% (CVaR): " in run(line).stdout
    assert "such as 0.05" in run(line.removesuffix("%"), status=2).stderr
    mk.write(mk.Chain([[1]], start=0), "chain.npz")
    mk.write(mk.MRP([[0, 1], [1, 0]], [1, 2], rates=True, start=0), "rates.npz")
    assert "no rewards" in run("simulate chain.npz --steps 2 --cvar 5%", status=2).stderr
    assert "has rates" in run("simulate rates.npz --until 2 --cvar 5%", status=2).stderr
