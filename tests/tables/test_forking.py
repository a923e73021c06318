"""Polars' threads do not survive a fork."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks by default")

PROGRAM = """
import multiprocessing, sys, warnings
import polars as pl
import markovkit as mk

warnings.simplefilter("ignore")
model = mk.examples.forest(3).replace(discount=0.5)
mk.write(model, "model.npz")
open("model.csv", "w").write("state,next_state,probability\\na,a,1\\n")
open("log.csv", "w").write("state\\na\\nb\\na\\n")
solution = mk.solve(model)
exec(sys.argv[1])

def attempt(task):
    try:
        exec(task)
    except RuntimeError as error:
        return "refused" if "'spawn'" in str(error) else repr(error)
    return "done"

for task in sys.argv[2:]:
    with multiprocessing.get_context("fork").Pool(1) as pool:
        print(pool.apply_async(attempt, [task]).get(timeout=300))
"""
WITH_POLARS = [
    "mk.read('model.csv')",
    "mk.fit('log.csv')",
    "model.to_frame()",
    "solution.to_frame()",
    *(f"mk.write(model, 'out.{suffix}')" for suffix in ("csv", "parquet", "drn", "mdp")),
]
WITHOUT = ["mk.solve(mk.read('model.npz'))", "mk.fit([['a', 'b', 'a']])", "pl.Series([1])"]


def in_forks(folder, before, tasks):
    command = [sys.executable, "-c", PROGRAM, before, *tasks]
    result = subprocess.run(command, capture_output=True, text=True, cwd=folder)
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


@pytest.mark.parametrize("before", ["mk.read('model.csv')", "pl.DataFrame({'a': [1]}).write_csv()"])
@pytest.mark.slow
def test_a_child_that_would_hang_names_spawn_and_does_all_else(tmp_path, before):
    wanted = ["refused"] * len(WITH_POLARS) + ["done"] * len(WITHOUT)
    assert in_forks(tmp_path, before, WITH_POLARS + WITHOUT) == wanted


@pytest.mark.slow
def test_no_packed_table_is_taken_for_damaged_in_such_a_child(tmp_path):
    before = "mk.write(model, 'm.parquet'); mk.write(model, 'm.xlsx'); mk.read('model.csv')"
    assert (
        in_forks(tmp_path, before, ["mk.read('m.parquet')", "mk.read('m.xlsx')"]) == ["refused"] * 2
    )


@pytest.mark.slow
def test_a_child_may_start_the_threads_itself(tmp_path):
    assert in_forks(tmp_path, "pass", WITH_POLARS) == ["done"] * len(WITH_POLARS)
