"""QMDP, after Littman, Cassandra and Kaelbling: act as if the state will be seen from now on."""

import numpy as np

from markovkit.numerics.arrays import Floats
from markovkit.numerics.beliefs.ceilings import Ceiling
from markovkit.numerics.precise import ROUNDOFF
from markovkit.planning import discounted
from markovkit.planning.accuracy import Accuracy, converge
from markovkit.planning.pomdp.policy import BeliefPolicy
from markovkit.planning.pomdp.problem import BeliefProblem
from markovkit.planning.pomdp.solution import BeliefSolution
from markovkit.planning.pomdp.tolerance import Tolerance
from markovkit.planning.problem import Problem

_NOTE = (
    "QMDP's value is what could be earned if the state were seen from the next step on. Its "
    "policy never acts to learn, and is only sure to do as well as the worst policy."
)


def solve(problem: BeliefProblem) -> BeliefSolution:
    question, dynamics = problem.question, problem.dynamics
    pairs, rewards = question.whole.pairs, question.whole.rewards

    def ceilings(seen: Problem) -> Floats:
        settings, accuracy = question.settings.by_default(), Accuracy(seen.rewards, 1e-9, None)
        verdicts = discounted.tighten(seen, dynamics.discount, accuracy, settings)
        return converge(verdicts, settings).bounds.upper

    ahead = pairs.expect(ceilings(question.whole))
    q = dynamics.rewards + dynamics.discount * ahead[problem.pair_of]
    actions = np.arange(len(q), dtype=np.int32)
    policy = BeliefPolicy.of_stages(
        problem.model, [(question.signed(q), actions)], question.minimize, None
    )
    worst = -ceilings(Problem(pairs, rewards.negated()))[None, :]
    # Unlike the search's bounds, the worst values are as large as the largest penalty.
    worst -= 4 * (worst.size + 2) * ROUNDOFF * np.abs(worst)
    return BeliefSolution(
        problem.model,
        problem.objective,
        policy,
        method="qmdp",
        rounds=1,
        notes=(_NOTE,),
        _ceiling=Ceiling(q),
        _rounding=problem.rounding,
        _tolerance=Tolerance.of(problem, q),
        _floor=worst,
    )
