"""The long-run reward per step: each loop's best gain, and then the best loop to make for."""

from functools import partial

import numpy as np

from markovkit.models.objectives import Average
from markovkit.numerics.arrays import Floats, Indices
from markovkit.numerics.graph import Graph
from markovkit.numerics.mixtures import Mixture
from markovkit.numerics.precise import Precise
from markovkit.planning.accuracy import Accuracy, Bounds, Verdict
from markovkit.planning.problem import Problem
from markovkit.planning.question import Question
from markovkit.planning.settings import Settings
from markovkit.planning.solution import Solution
from markovkit.planning.undiscounted.collapse import Collapse
from markovkit.planning.undiscounted.gains import best_gains, relative_values
from markovkit.planning.undiscounted.stopping import Stopping

_SHARES = (
    0.25,
    1e-4,
    1e-7,
)  # of the tolerance, for the loops; less where gains cancel or go unused


def solve(question: Question, objective: Average) -> Solution:
    problem = question.problem()
    verdict = best_average(
        problem, Accuracy.of(question.settings, problem.rewards), question.settings
    )
    values, choices = verdict.bounds.values, verdict.bounds.choices
    pair_values = partial(question.model.pairs.expect, question.signed(values))
    return question.solution(verdict, pair_values, _bias=partial(_bias, question, choices))


def best_average(problem: Problem, accuracy: Accuracy, settings: Settings) -> Verdict:
    pairs = problem.pairs
    free = Problem(pairs, Precise(np.zeros(pairs.n_pairs)))
    stopping = Stopping.of(free, pairs.terminal(), np.zeros(pairs.n_states))
    loops = stopping.graph.loops(stopping.allowed)
    if not loops.n_loops:
        return accuracy.judge(Bounds.between(stopping.lower, stopping.upper, stopping.choices))
    verdicts = []
    for share in _SHARES:
        gains = best_gains(problem, loops, accuracy.times(share), settings)
        collapse = Collapse(stopping, loops, (gains.lower, gains.upper))
        # The rewards that set the default tolerance are collected inside the loops.
        stakes = Precise(np.full(collapse.merged.problem.pairs.n_pairs, gains.stakes.min()))
        wanted = accuracy.for_rewards(stakes).times(share / _SHARES[0])
        found = collapse.merged.solve(wanted, settings)
        verdicts.append(accuracy.judge(collapse.expand(found.bounds, gains.choices)))
        if verdicts[-1].converged:
            break
    return min(verdicts, key=lambda verdict: verdict.excess)


def _bias(question: Question, choices: Indices) -> Floats | None:
    """The expected sum, under the policy, of each reward less the gain, if it can be told."""
    chain, settings = question.problem(), Settings(threads=question.settings.threads, rtol=1e-10)
    if chain.pairs.has_choices:
        chain = chain.under(Mixture.deterministic(choices))
    pairs, terminal, accuracy = (
        chain.pairs,
        chain.pairs.terminal(),
        Accuracy.of(settings, chain.rewards),
    )
    loops = Graph(pairs).loops(~terminal)
    bias = np.where(terminal, chain.rewards.high, 0.0)
    if loops.n_loops:
        if (relative := relative_values(chain, loops, settings)) is None:
            return None
        levels = Problem(pairs, Precise(relative))
        mean = best_gains(levels, loops, Accuracy.of(settings, levels.rewards), settings)
        bias = np.where(
            loops.labels >= 0, relative - ((mean.lower + mean.upper) / 2)[loops.labels], bias
        )
    gains = best_average(chain, accuracy, settings).bounds.values
    surplus = Problem(pairs, Precise(chain.rewards.high - gains))
    stopping = Stopping.of(surplus, terminal | (loops.labels >= 0), bias)
    verdict = stopping.solve(Accuracy.of(settings, surplus.rewards), settings)
    return question.signed(verdict.bounds.values) if verdict.excess < 1e4 else None
