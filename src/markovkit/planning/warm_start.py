"""The values that a solver starts from. They can cost or save time, but cannot affect a bound."""

from markovkit.numerics.arrays import Floats
from markovkit.planning.question import Question
from markovkit.planning.solution import Solution


def starting_values(question: Question) -> Floats | None:
    given, states = question.settings.warm_start, question.model.states
    if given is None:
        return None
    if isinstance(given, Solution) and given.model.states == states:
        given = given.values
    elif isinstance(given, Solution):
        named = zip(given.model.states, given.values, strict=True)
        given = {state: value for state, value in named if state in states}
    remedy = "Give finite values, such as those of an earlier discounted solution."
    return question.given_values(given, "warm_start=", remedy)
