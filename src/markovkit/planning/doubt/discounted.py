"""Proposals for a discounted sum whose backup is not linear. MacQueen's bounds then judge them."""

from collections.abc import Callable, Iterator

import numpy as np

from markovkit.bounds.bellman import Backup
from markovkit.bounds.game import Game, Slack
from markovkit.bounds.nonlinear import NonlinearBellman
from markovkit.linalg.auto import PolicySolver
from markovkit.linalg.strategies import STRATEGIES, Strategy
from markovkit.numerics.double_double import ROUNDOFF
from markovkit.options import Options
from markovkit.planning.doubt.strategy_iteration import Strategies, StrategyIteration

_REDUCTION = 0.02  # of the residual, by one linear solve


def nonlinear_steps(
    bellman: NonlinearBellman, step: Backup, options: Options, wanted: Callable[[], float]
) -> Iterator[Backup]:
    """Newton's method (Pollatschek and Avi-Itzhak 1969), which only an opponent can make cycle."""
    problem, pairs, nature = bellman.problem, bellman.pairs, bellman.problem.nature
    strategies: tuple[Strategy, ...] = STRATEGIES
    may_cycle, narrowest = nature is not None and not len(problem.shares), step.span
    reduction = _REDUCTION
    while not (may_cycle and step.span > narrowest):
        options.trace.begin("Newton's method")
        reduction *= _REDUCTION if step.span > narrowest else 1.0  # rough steps can diverge
        solver = PolicySolver(bellman.linearised(step), bellman.discount, options, strategies)
        solver.use(np.arange(pairs.n_states, dtype=np.int32))
        enough = _REDUCTION * wanted() / (step.span or 1)
        change = solver.solve(step.Tv - step.v, max(reduction, enough))
        strategies, narrowest = solver.strategies, step.span
        options.trace.begin("Bellman backup")
        yield (step := bellman.backup(step.v + change))
    assert nature is not None
    errors = np.zeros(pairs.n_pairs)
    game = Game(pairs, nature, 1.0, bellman.rewards.copy(), problem.paid, errors, bellman.discount)
    is_open = ~pairs.terminal()
    iteration = StrategyIteration(game, is_open, options)
    held = Strategies(step.choices.copy(), bellman.chances(step.v))
    values = step.Tv.astype(np.complex128)
    while True:
        iteration.settle(
            values, held, Slack(-8 * ROUNDOFF, 1.0, 0.02 * max(wanted(), 1e-250) / ROUNDOFF)
        )
        options.trace.begin("Bellman backup")
        yield bellman.backup(values.real.copy())
