import pytest
from command_line import answer, run


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "log.csv").write_text("user,day,mood\n1,2,b\n1,1,a\n2,1,a\n2,2,b\n")
    return tmp_path


LOG = "fit log.csv --state mood --episode user --sort-by day"


def test_the_json_has_counts_intervals_and_what_is_unknown():
    fit = answer(LOG)
    assert (fit["states"], fit["unseen"], fit["markov_test"]) == (["a", "b"], ["b"], None)
    step = {"state": "a", "next_state": "b", "count": 2, "probability": 1, "upper": 1}
    assert fit["transitions"] == [step | {"lower": pytest.approx(0.025**0.5)}]
    assert fit["upper_if_never_seen"] == pytest.approx([1 - 0.025**0.5, 1])


def test_people_are_told_what_is_unknown():
    assert "Never seen to be left: 'b'. A model needs --terminal" in run(LOG).stdout


def test_no_model_is_written_with_an_invented_row(folder):
    assert "--unseen" in run(f"{LOG} --out model.csv", 2).stderr
    assert not (folder / "model.csv").exists()
    run(f"{LOG} --terminal b --out model.csv")
    assert answer("solve model.csv --cost-to-reach b")["states"][0]["value"] == pytest.approx(1)
    run("analyze model.csv")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit log.csv --state mood", "--episode"),
        (f"{LOG} --out log.csv", "would be lost"),
        (f"{LOG} --row-order", "contradict"),
        (f"{LOG} --states a,b,c", "Repeat the flag"),
        (f"{LOG} --terminal a,b", "Repeat the flag"),
        (f"{LOG} --order two", "order="),
        (f"{LOG} --confidence 95", "confidence="),
        ("fit missing.csv", "Cannot read"),
    ],
)
def test_bad_input_exits_with_2_and_a_remedy(line, message):
    assert message in run(line, 2).stderr


def test_a_state_with_a_comma_in_its_name_is_not_taken_for_several(folder):
    (folder / "log.csv").write_text('state\n"a,b"\nc\n')
    error = run("fit log.csv --one-episode --row-order --states a,b", 2).stderr
    assert "'c'" in error
    assert "Repeat the flag" not in error


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_what_simulate_writes_gives_back_the_values(folder, suffix):
    (folder / "game.csv").write_text(
        "state,next_state,probability,reward\nplay,play,0.5,1\nplay,won,0.5,3\nwon,,,10\n"
    )
    run(f"simulate game.csv --start play --episodes 5000 --seed 1 --out steps.{suffix}")
    run(f"fit steps.{suffix} --out fitted.npz")
    assert answer("solve fitted.npz --total")["start"]["value"] == pytest.approx(14, rel=0.01)


def test_endings_are_named_and_higher_orders_are_lists(folder):
    (folder / "paths.csv").write_text("path,yes,no\nad > shop,3,1\n")
    fit = answer("fit paths.csv --endings won=yes --endings no --order 2")
    steps = [(row["state"], row["next_state"], row["count"]) for row in fit["transitions"]]
    assert (["ad", "shop"], "won", 3) in steps
    assert fit["terminal"] == ["won", "no"]
