"""The two things that learners remember: the episode so far, or every outcome seen."""

from markovkit.learning.mind import NONE, Mind, Step, random_bits, value_of
from markovkit.numerics.jit import inline
from markovkit.numerics.sampling import uniform


@inline
def finished_episode(mind: Mind, step: Step) -> int:
    """Note a step. After the last, turn the rewards into returns and say how many there are.

    Where the episode was cut off, the value of its last state stands in for the rest.
    """
    run = mind.runs[0]
    entry = mind.memory[run.age - 1]
    entry.state, entry.pair, entry.reward = step.state, step.pair, step.reward
    if not step.is_last:
        return 0
    future = value_of(mind, step.after)
    for age in range(run.age - 1, -1, -1):
        entry = mind.memory[age]
        entry.reward = future = entry.reward + run.discount * future
    return int(run.age)


@inline
def count_outcome(mind: Mind, step: Step) -> None:
    """Add a step to its pair's list of next states, each with its count and its mean reward."""
    run, at = mind.runs[0], mind.latest[step.pair] - 1
    if at == NONE:
        mind.listed[run.known] = step.pair
        run.known += 1
    while at != NONE and mind.memory[at].state != step.after:
        at = mind.memory[at].earlier
    if at == NONE:
        at = run.used
        mind.memory[at].state, mind.memory[at].earlier = step.after, mind.latest[step.pair] - 1
        mind.latest[step.pair] = run.used = at + 1
    outcome = mind.memory[at]
    outcome.count += 1
    outcome.reward += (step.reward - outcome.reward) / outcome.count


@inline
def recall_outcome(mind: Mind, pair: int) -> tuple[float, int]:
    """A reward and a next state of a pair that has been tried, as often as they were seen."""
    outcome = mind.memory[mind.latest[pair] - 1]
    left = uniform(random_bits(mind)) * mind.tries[pair] - outcome.count
    while left >= 0 and outcome.earlier != NONE:
        outcome = mind.memory[outcome.earlier]
        left -= outcome.count
    return outcome.reward, int(outcome.state)
