import numpy as np
import pytest
import scipy.sparse as sp
from grids import slippery_box
from scipy.sparse.linalg import spsolve

from markovkit.numerics.linear.solver import Means, PolicySolver


@pytest.mark.parametrize("means", Means)
@pytest.mark.parametrize("shape", [(3000,), (70, 70), (12, 12, 12)])
def test_every_means_of_solving_agrees_with_superlu(means, shape):
    pairs = slippery_box(shape, slip=0.95, ending="terminal").pairs
    rng = np.random.default_rng(0)
    choices = (pairs.first_pair[:-1] + rng.integers(np.diff(pairs.first_pair))).astype(np.int32)
    b = rng.normal(size=len(choices))
    solver = PolicySolver(pairs, 0.9999, lambda: None, means)
    solver.use(choices)
    expected = spsolve((sp.eye_array(len(b)) - 0.9999 * pairs.matrix()[choices]).tocsc(), b)
    assert solver.solve(b, 1e-12) == pytest.approx(expected, abs=1e-8 * np.abs(expected).max())
