import shutil
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture
def mpiexec(monkeypatch):
    """Runs Python with these arguments on so many ranks."""
    pytest.importorskip("mpi4py", reason="the mpi extra is not installed")
    program = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
    if program is None:
        pytest.skip("there is no mpiexec")

    # With more ranks than free cores, one that spins while it waits holds up the others.
    monkeypatch.setenv("MPIR_CVAR_CH4_PROGRESS_THROTTLE", "1")

    def run(ranks, *arguments):
        command = [program, "-n", str(ranks), sys.executable, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=240)

    return run
