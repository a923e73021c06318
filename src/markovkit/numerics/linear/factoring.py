"""Find an order of the states in which a policy's system can be eliminated at a bearable cost."""

from collections.abc import Callable
from functools import partial

import numpy as np

from markovkit.numerics.arrays import Indices, Integers
from markovkit.numerics.linear.attempts import Factored
from markovkit.numerics.linear.elimination import eliminate
from markovkit.numerics.linear.system import System, policy_system
from markovkit.numerics.ordering import AS_GIVEN, Order
from markovkit.numerics.pairs import Pairs
from markovkit.numerics.workers import interruptibly

DEAREST_ELIMINATION = 1e11  # operations
_CHEAP_ELIMINATION = 60  # operations for each entry


def factorise(
    pairs: Pairs,
    choices: Indices,
    discount: float,
    pulse: Callable[[], None],
    budget: float = DEAREST_ELIMINATION,
) -> Factored | None:
    """None if the factors would cost too much."""
    order, system = AS_GIVEN, policy_system(pairs, choices, discount)
    if (factors := eliminate_thinly(system)) is None:
        order = Order.of(interruptibly(partial(sparing_order, system), pulse))
        system = policy_system(pairs, choices, discount, order)
        factors = eliminate(system, budget, pulse)
    return factors and Factored(order, factors)


def eliminate_thinly(system: System) -> System | None:
    return eliminate(system, _CHEAP_ELIMINATION * system.entries + 1e6)


def sparing_order(system: System) -> Integers:
    """An order of the rows that keeps the factors sparse: SuperLU's minimum degree."""
    from scipy.sparse import csr_array, eye_array
    from scipy.sparse.linalg import spilu

    entries, shape = system.entries, (system.size, system.size)
    pattern = csr_array((np.ones(entries), system.columns[:entries], system.first), shape=shape)
    dominant = (pattern + (entries + 1.0) * eye_array(system.size)).tocsc()
    # SuperLU gives its order only with a factorisation, so ask for one that drops everything.
    rough = spilu(
        dominant,
        drop_tol=1,
        fill_factor=1,
        permc_spec="MMD_AT_PLUS_A",
        diag_pivot_thresh=0,
        options={"SymmetricMode": True},
    )
    return np.argsort(rough.perm_c)
