"""Newton's method on v = Tv, for robust and logit backups (Pollatschek and Avi-Itzhak 1969).

Against nature it may cycle. Then the choices are held while nature settles (Hoffman and Karp 1966).
"""

from collections.abc import Callable, Iterator

import numpy as np

from markovkit.bounds.bellman import Backup
from markovkit.bounds.nonlinear import NonlinearBellman
from markovkit.linalg.auto import PolicySolver
from markovkit.linalg.strategies import STRATEGIES, Strategy
from markovkit.numerics.arrays import Floats
from markovkit.numerics.policy_weights import PolicyWeights
from markovkit.options import Options

_REDUCTION, _FINE_REDUCTION = 0.02, 1e-6  # of the residual, by one linear solve
_PATIENCE, _MOST_REPLIES = 4, 30  # rounds


def newton(
    bellman: NonlinearBellman, step: Backup, options: Options, wanted: Callable[[], float]
) -> Iterator[Backup]:
    strategies: tuple[Strategy, ...] = STRATEGIES
    narrowest, idle = step.span, 0

    def after(operator: NonlinearBellman, step: Backup, reduction: float) -> Floats:
        nonlocal strategies
        options.trace.begin("Newton's method")
        chain = operator.linearised(step)
        solver = PolicySolver(chain, bellman.discount, options, strategies)
        solver.use(np.arange(chain.n_states, dtype=np.int32))
        change = solver.solve(step.Tv - step.v, max(reduction, 0.02 * wanted() / (step.span or 1)))
        strategies = solver.strategies
        options.trace.begin("Bellman backup")
        return step.v + change

    while True:
        if idle < _PATIENCE:
            values = after(bellman, step, _REDUCTION)
        else:
            values = after(bellman, step, _FINE_REDUCTION)
            if bellman.problem.nature is not None and not len(bellman.problem.shares):
                fixed = bellman.problem.under(PolicyWeights.deterministic(step.choices))
                held = fixed.bellman(bellman.discount, options.threads)
                for _ in range(_MOST_REPLIES):
                    reply = held.backup(values)
                    if max(reply.most_change, -reply.least_change) <= max(
                        wanted(), 4 * reply.rounding
                    ):
                        break
                    values = after(held, reply, _FINE_REDUCTION)
        yield (step := bellman.backup(values))
        if idle < _PATIENCE:
            idle, narrowest = 0 if step.span < narrowest else idle + 1, min(narrowest, step.span)
