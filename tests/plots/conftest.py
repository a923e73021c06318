import matplotlib.pyplot as plt
import pytest

import markovkit as mk

plt.switch_backend("Agg")


@pytest.fixture(autouse=True)
def _closing_figures():
    yield
    plt.close("all")


@pytest.fixture
def odd():
    """Names that a formula, a legend or a page might take for something else."""
    return mk.MDP(
        [[[0.8, 0.2, 0], [1, 0, 0]], [[0, 0.5, 0.5], [0.9, 0.1, 0]], [[0, 0, 1], [0.5, 0, 0.5]]],
        [[10, 0], [4, -3], [0, -9]],
        states=["$x^$", "_hidden", "<script>"],
        actions=["_run", "$<b>^$"],
        discount=0.9,
        start="$x^$",
    )
