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
from markovkit.numerics import jit
now = [0.0]
time.monotonic = lambda: now[0]
before = jit.clock()
with jit.on_first_compiling(lambda: now.insert(0, 1000.0)):
    import caller
print(now[0], round(abs(jit.clock() - before), 6))
"""
    assert run(code) == ["7", "1000.0", "0.0"]


@pytest.mark.slow
def test_kernels_give_the_same_answers_as_plain_python(run):
    code = Path(__file__).with_name("tour.py").read_text()
    compiled = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert len(compiled) > 20
    assert run(code, NUMBA_DISABLE_JIT="1") == compiled
