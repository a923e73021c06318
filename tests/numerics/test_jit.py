import subprocess
import sys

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


def test_editing_a_pasted_function_recompiles_its_caller_in_another_file(tmp_path):
    (tmp_path / "caller.py").write_text(CALLER)
    for number in (1, 20):
        (tmp_path / "steps.py").write_text(STEPS.format(number))
        printed = subprocess.check_output([sys.executable, "caller.py"], cwd=tmp_path)
        assert int(printed) == number
