import re

import pytest
from command_line import answer, run
from workshop import pumps, shop

import markovkit as mk


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [f"{at},ill,{'rest,3' if at % 2 else 'drug,1'}\n" for at in range(200)]
    (tmp_path / "log.csv").write_text("episode,state,care,cost\n" + "".join(rows))
    return tmp_path


LOG = "log.csv --action care --ended"


def test_the_json_has_each_change_and_the_saving():
    found = answer(f"improve {LOG} --total")
    assert found["policy"] == [{"state": "ill", "action": "drug", "probability": 1}]
    assert [(change["action"], change["tries"]) for change in found["changes"]] == [("drug", 100)]
    assert found["gain"]["lower"] < 1 < found["gain"]["upper"]
    assert found["baseline"]["value"] == pytest.approx(2)


def test_the_written_policy_can_be_evaluated_in_the_written_model():
    summary = run(f"improve {LOG} --total --out policy.csv").stdout
    assert summary.startswith("Confirmed: the advice for 1 state saves")
    assert "Action: 'care'" in summary
    assert "held_out: what it gains as the only change" in summary
    fit = answer(f"fit {LOG} --out model.npz")
    assert [row["action"] for row in fit["transitions"]] == ["drug", "rest"]
    found = answer("evaluate model.npz --policy policy.csv --total")
    assert found["start"]["value"] == pytest.approx(1)


def test_a_solver_that_gives_up_ends_any_command_with_status_3(monkeypatch):
    def give_up(*_, **__):
        mk.solve(mk.examples.forest(), mk.Discounted(0.9), rtol=1e-30, atol=0)

    monkeypatch.setattr(mk, "improve", give_up)
    assert run(f"improve {LOG} --total", 3).stderr.count("Error: ") == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--one-episode --row-order --discount 0.9", "--action"),
        ("--action care --ended", "--discount"),
        ("--action care --ended --total --out log.csv", "would be lost"),
        ("--action care --ended --total --out policy.npz", "written as .csv"),
        ("--action care --ended --total --caution -1", "--caution"),
    ],
)
def test_bad_input_names_the_flag_that_mends_it(flags, message):
    assert message in run(f"improve log.csv {flags}", 2).stderr


def test_the_flags_that_refusals_give_lead_to_the_truth():
    shop(0).write_csv("shop.csv")
    line = "improve shop.csv --rate 1.0101%"
    for _ in range(3):
        line += " " + re.search(r"\((--[^)]*)\)", run(line, 2).stderr.split("Error")[1])[1]
    found = answer(line)
    assert found["baseline"]["lower"] < 443 < found["baseline"]["upper"] < 480
    assert found["verdict"] == "confirmed"


def test_the_summary_and_the_report_say_how_the_log_was_read(folder):
    pumps(0).write_csv("pumps.csv")
    log = "pumps.csv --state Condition --state Duty --episode Pump --action Work"
    summary = run(f"improve {log} --discount 0.98").stdout
    changes, kept = summary.split("Keep to the usual action")
    assert "e+0" not in summary
    assert "('Good', 'Light')" in kept
    assert "('Good', 'Light')" not in changes.split("Change to another action")[1]
    reading = "State: 'Condition', 'Duty'. Action: 'Work'."
    for command in ("fit", "report --discount 0.98"):
        assert run(f"{command} {log}").stdout.splitlines()[1].startswith(reading)
    page = (folder / "pumps-report.html").read_text("utf-8").replace("&#39;", "'")
    assert page.index(reading) < page.index("Not used: 'Vibration'") < page.index("Confirmed")


@pytest.mark.parametrize(
    "line",
    [
        f"improve {LOG} --discount 0.5 --discount 0.9",
        f"improve {LOG} --discount 0.5 --rate 3%",
        f"improve {LOG} --total --cut-off",
        "solve example:forest --discount 0.9 --reward a=1 --reward a=2",
        "solve example:forest,size=3,size=4 --discount 0.9",
        "fit log.csv --path state --endings a=cost --endings a=episode",
    ],
)
def test_no_flag_drops_an_earlier_value(line):
    assert re.search("twice|once|[Gg]ive one|two columns", run(line, 2).stderr)


def test_a_rate_of_interest_is_told_from_a_discount():
    assert answer("solve example:forest --rate 3%")["discount"] == mk.Discounted(rate=0.03).discount
    assert mk.Horizon(2, rate=0.25) == mk.Horizon(2, 0.8)
    assert "--rate 3%" in run("solve example:forest --discount 0.03").stderr
    for flag in ("--rate 3", "--discount 3%"):
        assert "--rate 3%" in run(f"solve example:forest {flag}", 2).stderr
