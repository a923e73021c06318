"""The ways in: the best few rules, or only exact ones."""

from markovkit.checks import checked_count
from markovkit.planning.rules.fitter import Fitter
from markovkit.planning.rules.limits import within_limits
from markovkit.planning.rules.question import options_of
from markovkit.planning.rules.rules import Rules
from markovkit.planning.solution import Solution

MOST_RULES = 50


def rules_of(solution: Solution, most: int) -> Rules:
    most = checked_count(most, "most= (--rules)", most=MOST_RULES)
    fitter = Fitter(solution, options := options_of(solution))
    if solution.prices:
        return fitter.finished(within_limits(solution, options, fitter, most))
    return fitter.finished(fitter.exact(most) or fitter.nearest(most))


def exact_rules(solution: Solution, most: int) -> Rules | None:
    """Only if so few lose nothing from any state, which is much quicker to find out."""
    if solution.prices:
        return None
    fitter = Fitter(solution, options_of(solution))
    return None if (trial := fitter.exact(most)) is None else fitter.finished(trial)
