"""How surprising a chain's paths are."""

import math
from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np

from markovkit.chains.equilibrium import long_run
from markovkit.chains.inputs import transition_matrix
from markovkit.errors import ModelError
from markovkit.models.model import Model
from markovkit.models.names import all_plain
from markovkit.numerics.arrays import group_of_each


def entropy_rate(chain: Model, *, start: Any = None, base: float = math.e) -> float:
    """The long-run entropy of a step, in nats; `base=2` gives bits."""
    if not (isinstance(base, Real) and base > 1):
        raise ModelError(f"base is {base!r}, but it must be above 1. Use 2 for bits.")
    matrix = transition_matrix(chain)
    rows, chances = group_of_each(matrix.indptr), matrix.data
    # A chance near 1 has lost the digits that the rest of its row still holds.
    is_large = chances > 0.75
    rest = np.bincount(rows, chances * ~is_large)[rows[is_large]]
    logs = np.log(chances)
    logs[is_large] = np.log1p(-rest)
    entropies = np.bincount(rows, -chances * logs)
    return float(long_run(chain, start=start).values @ entropies) / math.log(base)


def log_likelihood(chain: Model, path: Iterable[Any]) -> float:
    """The natural logarithm of the chance of a path of states, given its first; -inf if none."""
    matrix = transition_matrix(chain)
    if not isinstance(path, Iterable) or not (names := all_plain(path)):
        raise ModelError("The path is a list of at least one state, in the order of their visits.")
    at = chain.states.index_all(names)
    with np.errstate(divide="ignore"):
        return float(np.log(matrix[at[:-1], at[1:]]).sum()) if len(at) > 1 else 0.0
