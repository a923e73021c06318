import re
import signal
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from command_line import answer, run

import markovkit as mk
from markovkit.cli.views import solution

MACHINE = """state,action,next_state,probability,reward
new,run,worn,1,4
worn,run,worn,1,1
worn,repair,new,1,0
"""
MARKOVKIT = [sys.executable, "-m", "markovkit"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "machine.csv").write_text(MACHINE)
    return tmp_path


def values(line):
    return [row["value"] for row in answer(line)["states"]]


@pytest.mark.parametrize(
    ("name", "digits", "value"),
    [("Taxi-v4", 2, 6.33), ("CliffWalking-v1", 2, -12.25), ("FrozenLake-v1", 3, 0.542)],
)
def test_gymnasium_starts_have_their_known_values(name, digits, value):
    assert round(answer(f"solve gym:{name} --discount 0.99")["start"]["value"], digits) == value


def test_the_time_limit_is_mentioned_unless_it_was_solved():
    assert "--horizon 100 solves it" in run("solve gym:FrozenLake-v1 --discount 0.9").stderr
    limited = run("solve gym:FrozenLake-v1 --horizon 100")
    assert "time limit" not in limited.stderr
    assert "Value at the start: 0.744190" in limited.stdout


def test_explain_tells_the_methods_beside_the_answer():
    plain, explained = (run(f"solve example:queue --json{flag}") for flag in ("", " --explain"))
    assert (explained.stdout, "Bellman backup" in plain.stderr) == (plain.stdout, False)
    assert [line.split("  ")[0] for line in explained.stderr.splitlines()[-2:]] == [
        entry.method for entry in mk.solve(mk.examples.queue()).trace
    ]


def test_people_get_values_and_actions_by_name():
    lines = run("solve machine.csv --discount 0.5 --rtol 1e-12").stdout.splitlines()
    assert [line.split() for line in lines[2:5]] == [
        ["state", "value", "action"],
        ["new", "5.333333", "run"],
        ["worn", "2.666667", "repair"],
    ]


def test_flags_reach_the_model_and_the_solver():
    assert values("solve machine.csv --discount 0.5 --minimize") == pytest.approx([5, 2])
    assert values("solve machine.csv --discount 0.5 --costs") == pytest.approx([5, 2])
    assert values("solve machine.csv --discount 0.5 --terminal worn") == pytest.approx([4, 0])
    start = answer("solve machine.csv --discount 0.5 --start new --start worn")["start"]
    assert start["lower"] <= 4 <= start["upper"]


def test_names_survive_flags_json_and_the_terminal():
    names = [(0, "a"), 2**70, "[red]\x1b[2J"]
    mk.write(mk.MRP(np.eye(3), [1, 2, 3], states=names, discount=0.5), "odd.npz")
    found = answer("""solve odd.npz --start "(0, 'a')" """)
    assert [row["state"] for row in found["states"]] == [[0, "a"], *names[1:]]
    assert found["start"]["value"] == pytest.approx(2)
    table = run("solve odd.npz").stdout
    assert "[red]" in table
    assert "\x1b" not in table


def test_json_holds_every_state_of_a_large_model():
    forest = mk.solve(mk.examples.forest(size=9000), mk.Discounted(0.9))
    rows = answer("solve example:forest,size=9000 --discount 0.9")["states"]
    assert {row["state"]: row["action"] for row in rows} == forest.policy.to_dict()
    assert [row["value"] for row in rows] == pytest.approx(forest.values, rel=1e-5)


@pytest.mark.parametrize(
    ("flags", "table", "expected"),
    [
        ("--policy run", "", [5, 2]),
        ("--policy uniform", "", [5.2, 2.4]),
        ("--policy p.csv", "state,action,probability\nworn,run,0.5\nworn,repair,0.5", [5.2, 2.4]),
        ("--policy p.csv", "State;Action\r\nworn;repair\r\n", [16 / 3, 8 / 3]),
        ("--policy p.csv --otherwise run", "state,action\nnew,run", [5, 2]),
    ],
)
def test_policies_earn_what_the_equations_say(flags, table, expected, folder):
    (folder / "p.csv").write_text(table)
    assert values(f"evaluate machine.csv --discount 0.5 {flags}") == pytest.approx(expected)


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx", "json"])
@pytest.mark.parametrize(
    ("command", "question"),
    [
        ("solve", "gym:Taxi-v4 --discount 0.9"),
        ("solve", "gym:FrozenLake-v1 --horizon 12"),
        ("evaluate --policy uniform", "machine.csv --discount 0.5"),
    ],
)
def test_a_written_policy_earns_the_values_beside_it(command, question, suffix):
    written = values(f"{command} {question} --out p.{suffix}")
    assert values(f"evaluate {question} --policy p.{suffix}") == pytest.approx(written, rel=1e-5)


def test_a_policy_with_steps_is_never_taken_for_a_stationary_one(folder, monkeypatch):
    run("solve machine.csv --horizon 3 --out all.csv")
    assert pl.read_csv("all.csv")["step"].to_list() == [0, 0, 1, 1, 2, 2]
    (folder / "printed.json").write_text(run("solve machine.csv --horizon 3 --json").stdout)
    monkeypatch.setattr(solution, "MOST_ROWS_OF_STEPS", 5)
    assert "only step 0" in run("solve machine.csv --horizon 3 --out first.csv").stderr
    for path in ("none.csv", "none.json"):
        run(f"solve machine.csv --horizon 0 --out {path}")
        run(f"evaluate machine.csv --horizon 1 --policy {path}", 2)
    for flags in ("all.csv --discount 0.5", "all.csv --horizon 4", "first.csv --horizon 3"):
        assert "step" in run(f"evaluate machine.csv --policy {flags}", 2).stderr
    assert "step" in run("evaluate machine.csv --policy printed.json --horizon 3", 2).stderr


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("state,action\nnew,run\nwron,run", "line 3.*Did you mean 'worn'"),
        ("state,action\nworn,fly", "line 2.*no action 'fly'"),
        ("state,action\nnew,repair\nworn,run", "no such action"),
        ("state,action\nnew,run", "--otherwise"),
        ("state,action\nworn,run\nworn,repair", "sum to 1"),
        ("state,action,probability\nworn,run,", "line 2"),
        ("state,value\nworn,1", "action"),
        ("step,state,action\n0,worn,run\n2,worn,run", "step 1"),
        ("step,state,action\n0.5,worn,run", "line 2"),
    ],
)
def test_a_bad_policy_table_says_where(table, message, folder):
    (folder / "p.csv").write_text(table)
    error = run("evaluate machine.csv --discount 0.5 --policy p.csv", 2).stderr
    assert re.search(message, error), error


def test_convert_keeps_what_the_flags_add():
    assert answer("convert machine.csv machine.npz --discount 0.5")["transitions"] == 3
    run("convert machine.npz --out again.csv")
    assert values("solve machine.npz") == pytest.approx([16 / 3, 8 / 3])
    assert values("solve again.csv --discount 0.5") == pytest.approx([16 / 3, 8 / 3])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("solve machine.csv", "--discount"),
        ("solve nowhere.csv", "no file"),
        ("solve machine.csv --discount 1.5", "from 0 to 1"),
        ("solve machine.csv --horizon -1", "whole number"),
        ("solve machine.csv --horizon 1 --minimize --maximize", "contradict"),
        ("solve machine.csv --horizon 1 --start old", "no state 'old'"),
        ("solve machine.csv --horizon 1 --out x.npz", "written as .csv"),
        ("solve machine.csv --horizon 1 --out no/x.csv", "no folder"),
        ("solve machine.csv --horizon 1 --out ./machine.csv", "would be lost"),
        ("evaluate machine.csv --horizon 1 --policy repiar", "Did you mean 'repair'"),
        ("evaluate machine.csv --horizon 1 --policy nowhere.csv", "file"),
        ("convert machine.csv", "Name one file"),
        ("convert machine.csv x.doc", "suffix"),
    ],
)
def test_bad_input_gets_status_2_and_a_remedy(line, message, folder):
    result = run(f"{line} --json", 2)
    assert message in result.stderr
    assert result.stdout == ""
    assert (folder / "machine.csv").read_text() == MACHINE


def test_a_tilde_that_the_shell_left_is_the_home_folder(folder, monkeypatch):
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("USERPROFILE", str(folder))
    assert "would be lost" in run("solve ~/machine.csv --horizon 1 --out machine.csv", 2).stderr
    run("solve machine.csv --discount 0.5 --out=~/best.csv")
    line = "evaluate machine.csv --discount 0.5 --policy=~/best.csv --out best.csv"
    assert "would be lost" in run(line, 2).stderr


@pytest.mark.parametrize(
    "text", ["[", "[]", '{"states": [{"state": {}, "action": "run"}]}', '{"states": [3]}']
)
@pytest.mark.parametrize("flags", ["--policy p.json", "--policy run --warm-start p.json"])
def test_other_json_is_not_taken_for_an_answer(flags, text, folder):
    (folder / "p.json").write_text(text)
    assert "p.json is not JSON as" in run(f"evaluate machine.csv --discount 0.5 {flags}", 2).stderr


@pytest.mark.parametrize("limit", ["--seconds 0", "--rtol 1e-30 --atol 0"])
def test_an_unconverged_answer_has_status_3_and_true_bounds(limit):
    line = f"solve machine.csv --discount 0.5 {limit}"
    found = answer(line, 3)
    assert not found["converged"]
    assert float(found["states"][0]["lower"]) <= 16 / 3 <= float(found["states"][0]["upper"])
    assert "lower" in run(line, 3).stdout


def test_a_repair_of_the_input_is_a_note(folder):
    rows = [f"{state},{to},0.33,1" for state in "abc" for to in "abc"]
    (folder / "thirds.csv").write_text("\n".join(["state,next_state,probability,reward", *rows]))
    assert "Note: " in run("solve thirds.csv --discount 0.5").stderr


@pytest.mark.parametrize(
    ("line", "unwanted"),
    [
        ("solve --help", {"numpy", "rich"}),
        ("solve example:mars-rover --discount 0.5", {"polars", "gymnasium", "scipy.sparse"}),
    ],
)
def test_heavy_libraries_are_imported_only_when_needed(line, unwanted):
    pytest.importorskip("scipy", "1.17")  # before it, Numba's import brings in scipy.sparse
    command = [sys.executable, "-X", "importtime", "-m", "markovkit", *line.split()]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {entry.rpartition("|")[2].strip() for entry in log.splitlines()}
    assert "typer" in imported
    assert not imported & unwanted


def test_a_closed_pipe_is_no_error():
    line = ["solve", "example:forest,size=9000", "--json"]
    with subprocess.Popen(MARKOVKIT + line, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as job:
        job.stdout.close()
        assert b"Error" not in job.stderr.read()
    assert job.returncode == 0


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_long_work_shows_progress_and_stops_at_ctrl_c():
    line = "solve machine.csv --horizon 1000000000 --seconds 60"  # periodic, so it never settles
    with subprocess.Popen(
        MARKOVKIT + line.split(),
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # if pytest ignores it
    ) as job:
        first = next(said for said in job.stderr if not said.startswith("Compiling"))
        assert first.startswith("Solving: "), first + job.stderr.read()
        job.send_signal(signal.SIGINT)
        assert job.stderr.read() == "Interrupted.\n"
    assert job.returncode == 130


@pytest.mark.parametrize("line", ["solve m.npz --warm-start m.npz", "fit m.npz"])
def test_an_npz_file_is_not_taken_for_a_workbook(line):
    run("convert machine.csv m.npz --discount 0.5")
    assert "m.npz is an .npz file, not a table. Give a CSV" in run(line, 2).stderr


def test_a_stop_suggests_a_warm_start_only_where_that_works():
    line = "solve machine.csv --seconds 0"
    advice = run(f"{line} --discount 0.5 --out 'my v.csv'", 3).stderr.split(" add ")[-1]
    assert advice.strip() == "--warm-start 'my v.csv'"
    assert values(f"solve machine.csv --discount 0.5 {advice}") == pytest.approx([16 / 3, 8 / 3])
    for flags in ("--discount 0.5", "--horizon 1000000 --out v.csv"):
        assert "--warm-start" not in run(f"{line} {flags}", 3).stderr


@pytest.mark.parametrize(("start", "is_several"), [("(0,99)", False), ("('new','worn')", True)])
def test_an_unknown_tuple_gets_no_python_advice(start, is_several):
    error = run(f'solve machine.csv --discount 0.5 --start "{start}"', 2).stderr
    assert "There is no state (" in error
    assert "use a list" not in error
    assert ("Repeat the flag" in error) == is_several


def test_compile_runs_every_job_or_says_why_it_cannot(monkeypatch):
    done = []
    monkeypatch.setattr("markovkit.rehearsal.JOBS", {"all": lambda: done.append(1)})
    assert "1 of 1: all" in run("compile").stderr
    monkeypatch.setattr("numba.core.caching.CacheImpl._locator_classes", [])
    assert "NUMBA_CACHE_DIR" in run("compile", 2).stderr
    assert done == [1]
