import pytest
from command_line import answer, run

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
    assert "The changes save" in summary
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
