"""The ways of solving a policy's equations, as a table from the cheapest up."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from markovkit import tuning
from markovkit.bounds.gth import gth_factor, lu_solve
from markovkit.bounds.m_matrix import MMatrix, without_moves_below
from markovkit.linalg.amg import Multigrid
from markovkit.linalg.direct import DirectSolver, factor_if_low_fill
from markovkit.linalg.gauss_seidel import backward_gauss_seidel, symmetric_gauss_seidel
from markovkit.linalg.gcr import Preconditioner
from markovkit.linalg.iterative import IterativeSolver, MakePreconditioner, StallRule
from markovkit.linalg.ordering import band_order, is_thin
from markovkit.linalg.policy_equations import PolicyEquations, count_blocks
from markovkit.numerics.arrays import Floats, spread_sample
from markovkit.numerics.pairs import Pairs
from markovkit.numerics.parallel import RowBlocks

LinearSolver = DirectSolver | IterativeSolver

_SAMPLE = 1000  # entries


class Strategy(NamedTuple):
    name: str
    build: Callable[[PolicyEquations], LinearSolver | None]  # None where it does not suit
    cost: tuple[int, int, int] = tuning.GAUSS_SEIDEL_COST  # once, for each policy, for each step
    # After a stall: whether something was changed that makes it worth another go.
    retry: Callable[[PolicyEquations], bool] = lambda _: False
    is_downwind: bool = True  # so that it is built anew when the order has grown stale
    is_last_resort: bool = False


def _gauss_seidel(equations: PolicyEquations, is_downwind: bool) -> LinearSolver | None:
    pairs, horizon, comm = equations.pairs, equations.horizon, equations.comm
    if is_downwind:
        equations.reorder(tuning.STALE_ORDER)
    blocks = count_blocks(pairs, equations.choices, equations.order, horizon, comm)
    is_short = horizon <= tuning.SHORT_HORIZON
    is_huge = pairs.n_states >= tuning.HUGE_MODEL and (blocks > 1 or is_short)
    rule = StallRule(*tuning.DOWNWIND_STALL if is_downwind else tuning.GAUSS_SEIDEL_STALL)
    if is_short and (is_huge or is_downwind):
        rule = _persistent(horizon)
    elif blocks or is_huge:  # where transitions are short, a new order would gain little
        rule = StallRule(*tuning.PATIENT_STALL)
    if is_huge or (blocks > 1 and horizon <= tuning.VERY_SHORT_HORIZON):
        rule = rule._replace(depth=tuning.LEAN_DEPTH)
    # In those, memory sets the pace, and the next round mends what single precision misses.
    system = equations.matrix(np.float32 if is_huge or blocks > 1 else np.float64)
    is_line = system.entries <= 2 * system.size and not blocks and comm.is_serial
    if is_line and (factors := gth_factor(system, tuning.LINE_FLOPS * system.size)):
        return DirectSolver(equations.order, factors)
    return equations.gcr(system, rule, _sweeps, blocks)


def _low_fill_lu(equations: PolicyEquations) -> LinearSolver | None:
    """Any order that fills little in will do."""
    check = equations.options.check_deadline
    factors = factor_if_low_fill(equations.matrix(), check)
    if factors is None and (band := band_order(equations.pairs, equations.choices)):
        if band is not equations.order:
            factors = factor_if_low_fill(equations.matrix(order=band), check)
        equations.order = band if factors else equations.order
    if factors is None and equations.reorder(tuning.STALE_IF_STALLED):
        factors = factor_if_low_fill(equations.matrix(), check)
    return factors and DirectSolver(equations.order, factors)


def _gcr(
    stall: tuple[int, float],
    make: MakePreconditioner,
    equations: PolicyEquations,
    halves: bool = False,
) -> LinearSolver | None:
    equations.reorder(tuning.STALE_ORDER)
    blocks = _halves(equations) if halves else 1
    return equations.gcr(equations.matrix(), StallRule(*stall), make, blocks)


def _halves(equations: PolicyEquations) -> int:
    return 2 if equations.pairs.n_states >= 2 * tuning.SHORTEST_BLOCK else 1


def _bicgstab(equations: PolicyEquations) -> LinearSolver | None:
    """Where states have many neighbours paths are short, and multigrid's levels fill in."""
    equations.reorder(tuning.STALE_ORDER)
    if (system := equations.matrix()).entries <= tuning.FEW_NEIGHBOURS * system.size:
        return None
    rule = StallRule(*tuning.BICGSTAB_STALL, depth=0)
    return equations.gcr(system, rule, _sweeps, _halves(equations))


def _lu(equations: PolicyEquations) -> LinearSolver | None:
    return equations.elimination.factorise(equations.choices, equations.max_flops)


def _planar_lu(equations: PolicyEquations) -> LinearSolver | None:
    entries = equations.usual_entries
    if entries > tuning.FEW_NEIGHBOURS * equations.pairs.n_states:
        return None
    return equations.elimination.factorise(equations.choices, tuning.PLANAR_FLOPS * entries)


def _patient_gauss_seidel(equations: PolicyEquations) -> LinearSolver | None:
    if equations.horizon > tuning.LONGEST_SWEPT_HORIZON:
        return None
    equations.reorder(tuning.STALE_ORDER)
    return equations.gcr(equations.matrix(), _persistent(equations.horizon), _sweeps)


def _persistent(horizon: float) -> StallRule:
    most = max(tuning.HORIZONS_TO_SWEEP * horizon, 100)
    return StallRule(*tuning.PATIENT_STALL, most_plain_steps=most)


def _sweeps(system: MMatrix, rows: RowBlocks) -> Preconditioner:
    return partial(rows.run, symmetric_gauss_seidel, system)


def _dominant_edges(system: MMatrix, _: RowBlocks) -> Preconditioner | None:
    """The LU of the likeliest transitions alone, and then a sweep for the others."""
    sample = spread_sample(system.entries, _SAMPLE)
    rows = system.first.searchsorted(sample, "right") - 1
    rates, leaving = system.rates[sample], system.diagonal[rows]
    if rates[rates >= tuning.DOMINANT_EDGE * leaving].sum() < tuning.DOMINANT_MASS * rates.sum():
        return None
    paths = without_moves_below(tuning.DOMINANT_EDGE, system)
    if (factors := gth_factor(paths, tuning.LINE_FLOPS * system.size)) is None:
        return None

    def precondition(b: Floats, x: Floats) -> None:
        lu_solve(factors, b, x)
        backward_gauss_seidel(0, len(x), system, b, x)

    return precondition


def _multigrid(is_k_cycle: bool, system: MMatrix, rows: RowBlocks) -> Multigrid:
    return Multigrid(system, is_k_cycle, rows.threads)


_k_cycles = partial(_gcr, tuning.K_CYCLE_STALL, partial(_multigrid, True), halves=True)
_w_cycles = partial(_gcr, tuning.W_CYCLE_STALL, partial(_multigrid, False), halves=True)

STRATEGIES = (
    GAUSS_SEIDEL := Strategy(
        "Gauss-Seidel", partial(_gauss_seidel, is_downwind=False), is_downwind=False
    ),
    Strategy(
        "downwind Gauss-Seidel",
        partial(_gauss_seidel, is_downwind=True),
        tuning.DOWNWIND_COST,
        retry=lambda equations: equations.reorder(tuning.STALE_IF_STALLED),
    ),
    LOW_FILL_LU := Strategy("low-fill LU", _low_fill_lu, tuning.LOW_FILL_COST),
    Strategy(
        "dominant-edge LU",
        partial(_gcr, tuning.DOMINANT_EDGE_STALL, _dominant_edges),
        tuning.DOMINANT_EDGE_COST,
    ),
    Strategy("BiCGSTAB", _bicgstab, tuning.BICGSTAB_COST),
    K_CYCLES := Strategy("AMG K-cycles", _k_cycles, tuning.AMG_COST),
    W_CYCLES := Strategy("AMG W-cycles", _w_cycles, tuning.AMG_COST),
    LU := Strategy("minimum-degree LU", _lu, tuning.LU_COST),
    Strategy("patient Gauss-Seidel", _patient_gauss_seidel, is_last_resort=True),
    Strategy("patient AMG W-cycles", _w_cycles, tuning.AMG_COST, is_last_resort=True),
)


PLANAR_LU = Strategy("planar LU", _planar_lu, tuning.LU_COST)


def with_planar_lu(strategies: tuple[Strategy, ...]) -> tuple[Strategy, ...]:
    """For a run that exact values shorten: on a plane, LU then pays before multigrid."""
    at = strategies.index(K_CYCLES)
    return (*strategies[:at], PLANAR_LU, *strategies[at:])


def starting_at(first: Strategy) -> tuple[Strategy, ...]:
    return STRATEGIES[STRATEGIES.index(first) :]


def suits_elimination(pairs: Pairs) -> bool:
    """Whether to try LU before sweeps, which along a line would need a round for each stretch."""
    return pairs.work() < tuning.LOW_FILL_FIRST or is_thin(pairs, tuning.LINE_WIDTH)
