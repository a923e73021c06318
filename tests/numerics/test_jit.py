import os
import subprocess
import sys
from pathlib import Path

import pytest

CALLER = """
from markovkit.numerics.jit import kernel
from steps import step

@kernel
def loop():
    return step()

print(loop())
"""
STEPS = """
from markovkit.numerics.jit import pasted

@pasted
def step():
    return {}
"""


@pytest.mark.slow
def test_editing_a_pasted_function_recompiles_its_caller_in_another_file(tmp_path):
    (tmp_path / "caller.py").write_text(CALLER)
    for number in (1, 20):
        (tmp_path / "steps.py").write_text(STEPS.format(number))
        printed = subprocess.check_output([sys.executable, "caller.py"], cwd=tmp_path)
        assert int(printed) == number


@pytest.fixture
def run(tmp_path):
    (tmp_path / "steps.py").write_text(STEPS.format(7))
    (tmp_path / "caller.py").write_text(CALLER)

    def run(code, **variables):
        variables = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), **variables}
        command = [sys.executable, "-W", "error::RuntimeWarning", "-c", code]
        return subprocess.check_output(command, cwd=tmp_path, env=variables, text=True).split()

    return run


@pytest.mark.parametrize(("ending", "left"), [("nbi", 0), ("nbi", 30), ("nbc", 0), ("nbc", 500)])
@pytest.mark.slow
def test_a_damaged_cache_is_compiled_again_and_mended(run, tmp_path, ending, left):
    code = "import caller; print(len(caller.loop.stats.cache_hits))"
    assert run(code) == ["7", "0"]
    [path] = tmp_path.rglob(f"*.{ending}")
    path.write_bytes(path.read_bytes()[:left])
    assert [run(code), run(code)] == [["7", "0"], ["7", "1"]]


@pytest.mark.slow
def test_a_full_disk_only_costs_the_cache(run):
    pytest.importorskip("resource")
    full = "import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (2000, 2000)); import caller"
    assert run(full, PYTHONDONTWRITEBYTECODE="1") == run("import caller") == ["7"]


def test_compiling_stops_the_clock(run):
    code = """
import time
from numba.core import event
from markovkit.numerics.dispatch import clock

class Wait(event.Listener):
    on_start = on_end = lambda *_: now.insert(0, 1000.0)

now = [0.0]
time.monotonic = lambda: now[0]
before = clock()
with event.install_listener("numba:compile", Wait()):
    import caller
print(now[0], round(abs(clock() - before), 6))
"""
    assert run(code) == ["7", "1000.0", "0.0"]


# What is said of the wait goes to standard output, in one word.
AS_A_USER = """
import logging, sys
logging.basicConfig(stream=sys.stdout, format="%(message).9s")
"""
COUNTER = """
from markovkit.numerics.jit import kernel

@kernel
def count(tally, steps):
    for _ in range(steps):
        tally[0] += 1
"""


@pytest.mark.slow
def test_a_long_loop_over_small_arguments_is_undone_and_compiled(run, tmp_path):
    (tmp_path / "counter.py").write_text(COUNTER)
    code = f"""{AS_A_USER}
import numpy as np
from counter import count
tally = np.zeros(1, int)
for steps in (5, 10**9, 5):
    count(tally, steps)
    print(tally[0], len(count.overloads))
"""
    first = ["5", "0", "Compiling", "1000000005", "1", "1000000010", "1"]
    assert run(code, MARKOVKIT_COMPILE="0") == first
    assert run(code, MARKOVKIT_COMPILE="0") == ["5", "1", *first[3:]]


@pytest.mark.slow
def test_a_program_that_keeps_solving_compiles_only_what_it_uses(run, tmp_path):
    code = f"""{AS_A_USER}
import markovkit as mk
model = mk.examples.grid_world(20)
for _ in range(23):
    print(mk.solve(model, mk.Horizon(1)).values.max())
import caller
print(len(caller.loop.overloads))
"""
    solved = ["10.0"] * 21 + ["Compiling", "10.0", "10.0"]
    assert run(code, MARKOVKIT_COMPILE="0") == [*solved, "7", "0"]
    assert any(tmp_path.rglob("*.nbc"))


@pytest.mark.slow
def test_kernels_are_not_said_to_be_kept_where_no_folder_takes_them(run):
    code = """
import logging, sys, numba.core.caching
logging.basicConfig(stream=sys.stdout)
numba.core.caching.CacheImpl._locator_classes = []
from markovkit.numerics.dispatch import stop_interpreting
stop_interpreting()
import caller
"""
    said = run(code, MARKOVKIT_COMPILE="0")
    assert ("NUMBA_CACHE_DIR" in said, "kept" in said, said[-1]) == (True, False, "7")


@pytest.mark.slow
def test_a_classroom_needs_no_compiler_and_gets_the_same_digits(run, tmp_path):
    code = Path(__file__).with_name("tour.py").read_text()
    compiled = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert len(compiled) > 20
    assert run(AS_A_USER + code, MARKOVKIT_COMPILE="0") == compiled
    assert not any(tmp_path.rglob("*.nbc"))
    # For a debugger, NumPy's scalars and functions stand in, and may round otherwise.
    debugged = run(code, NUMBA_DISABLE_JIT="1")
    assert list(map(float, debugged)) == pytest.approx(list(map(float, compiled)), rel=1e-5)
