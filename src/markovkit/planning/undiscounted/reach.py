"""The probability of reaching a goal."""

from dataclasses import replace
from functools import partial

import numpy as np

from markovkit.errors import ModelError
from markovkit.models.objectives import Reach
from markovkit.numerics.arrays import Mask
from markovkit.numerics.precise import Precise
from markovkit.planning.accuracy import SMALLEST_ATOL, Accuracy, Verdict
from markovkit.planning.question import Question
from markovkit.planning.settings import Settings
from markovkit.planning.solution import Solution
from markovkit.planning.undiscounted.collapse import Collapse
from markovkit.planning.undiscounted.deadline import Deadline
from markovkit.planning.undiscounted.stopping import Stopping


def solve(question: Question, objective: Reach) -> Solution:
    model, settings = question.model, question.settings
    if settings.reward is not None:
        raise ModelError(
            "Reach gives a probability and uses no reward. Leave out reward= (--reward)."
        )
    nothing = Precise(np.zeros(model.pairs.n_pairs))
    question = replace(question, minimizes_by_default=False, earnings=nothing)
    goal = model.select(objective.goal)
    ends = goal | model.terminal
    if objective.avoid is not None:
        ends |= model.select(objective.avoid)
    if objective.within is not None:
        return Deadline(question, objective.within, goal, ends).solve()
    stopping = Stopping.of(question.problem(), ends, question.signed(goal.astype(np.float64)))
    accuracy = Accuracy.of(settings, stopping.problem.rewards, SMALLEST_ATOL)
    if question.minimize or not stopping.problem.pairs.has_choices:
        verdict = _least(stopping, goal, -1.0 if question.minimize else 1.0, accuracy, settings)
    else:
        verdict = _most(stopping, goal, accuracy, settings)
    return question.solution(
        verdict, partial(question.pair_values, verdict.bounds.values, 1.0, ends)
    )


def _least(
    stopping: Stopping, goal: Mask, certain: float, accuracy: Accuracy, settings: Settings
) -> Verdict:
    graph = stopping.graph
    may_arrive, clear = graph.cannot_avoid(goal, stopping.allowed)
    graph.choose(clear, stopping.choices)
    may_miss = graph.can_reach(~may_arrive, stopping.allowed)
    stopping.close(~may_arrive, 0.0)
    stopping.close(~may_miss, certain)
    return stopping.solve(accuracy, settings)


def _most(stopping: Stopping, goal: Mask, accuracy: Accuracy, settings: Settings) -> Verdict:
    graph = stopping.graph
    hopeless = ~graph.can_reach(goal, stopping.allowed)
    stopping.close(hopeless, 0.0)
    loops = graph.loops(stopping.allowed)
    at_risk, safe = graph.cannot_avoid(hopeless, stopping.allowed, loops if loops.n_loops else None)
    graph.can_reach(goal, safe, stopping.choices)
    stopping.close(~at_risk, 1.0)
    if not (loops.inner & stopping.allowed).any():
        return stopping.solve(accuracy, settings)
    collapse = Collapse(stopping, loops.among(stopping.open, stopping.allowed), None)
    merged = collapse.merged
    return accuracy.judge(collapse.expand(merged.solve(accuracy, settings).bounds))
