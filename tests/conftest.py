import os
from pathlib import Path

import pytest

# Test the compiled kernels, here and in child processes. test_jit.py compares the interpreter.
os.environ.setdefault("MARKOVKIT_COMPILE", "1")

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared_data():
    """Public models and logs whose licences keep them out of the repository."""
    if not SHARED_DATA.is_dir():
        pytest.skip("the public test data is not in ../shared/data")
    return SHARED_DATA


def pytest_make_parametrize_id(val, argname):
    """Packed bytes hold the time of day, but parallel workers must name each test alike."""
    return argname if isinstance(val, bytes) else None
