"""The tables of a learner, and the action selection that learners share."""

from typing import Any, NamedTuple

import numpy as np

from markovkit.numerics.arrays import Floats, Indices, Mask, Offsets
from markovkit.numerics.jit import i64, inline, kernel, record, u64
from markovkit.numerics.pairs import Pairs
from markovkit.numerics.random import below, draw, uniform

NONE = -1
SCHEDULES = ("step_size", "exploration", "critic_step_size")
CONSTANTS = ("planning_steps", "trace_decay", "bonus")

_RATE = record([("first", "f8"), ("power", "f8")])
_RUN = record(
    [
        *((name, _RATE) for name in SCHEDULES),
        *((name, "f8") for name in ("discount", *CONSTANTS)),
        ("stream", "u8"),
        ("steps", "i8"),
        ("last_step", "i8"),
        ("until_episode", "i8"),  # the loop pauses when so many have finished
        ("state", "i8"),  # NONE between episodes
        ("pair", "i8"),  # what will be done there, or NONE if that is still open
        ("t", "i8"),  # the steps of this episode so far
        ("episode_steps", "i8"),
        ("weight", "f8"),  # discount ** t
        ("episode_return", "f8"),
        ("episode_total", "f8"),  # without the discount
        ("opening", "i8"),  # the first pair of this episode
        ("episodes", "i8"),
        ("returns", "f8"),  # the sum over finished episodes
        ("replays", "i8"),  # still to come before the next step
        ("n_traced", "i8"),
        ("n_outcomes", "i8"),
        ("n_seen_pairs", "i8"),
        ("cursor", "i8"),  # of replays, through the episode or MBIE-EB's seen pairs
        ("min_reward", "f8"),
        ("max_reward", "f8"),
        ("squared_advantages", "f8"),
        ("n_advantages", "f8"),
        ("cap_factor", "f8"),  # in Q-learning's cap on the step size, or 0 for no cap
        ("step_size_cap", "f8"),
        ("target_sum", "f8"),  # with the next two, the sums from which that cap comes
        ("noise_sum", "f8"),
        ("action_sum", "f8"),
        ("forced_visits", "f8"),  # of each pair, before double Q-learning turns greedy
        ("width", "i8"),  # of the weights. This and the rest serve only with features
        ("has_actor", "i8"),  # whether the actions' columns give preferences, and not Q
        ("accumulates", "i8"),  # whether a feature has been other than 0 or 1
        ("initial", "f8"),  # the estimate while the weights are 0
        ("mean_norm", "f8"),  # of x . x
        ("largest_reward", "f8"),
        ("first_size", "f8"),  # of the initial weights
        ("limit", "f8"),  # estimates above it are far from any that is possible
        ("excess", "f8"),  # a running mean of estimates over their limit. It stays once above 1
    ]
)
_EPISODE_STEP = record([("pair", "i4"), ("state", "i4"), ("reward", "f8")])
_OUTCOME = record([("next_state", "i8"), ("earlier", "i8"), ("count", "f8"), ("reward", "f8")])
EPISODE = record([("steps", "i8"), ("discounted", "f8"), ("total", "f8"), ("opening", "i8")])


class Features(NamedTuple):
    """A sparse row x(S) for each state, and the weights of the linear functions of it."""

    first: Offsets  # [state], of its entries in the next two
    indices: Indices
    amounts: Floats
    state_of_pair: Indices
    action_of_pair: Indices
    weights: Floats  # [feature, column], flat. Column 0 gives V, and the others follow the actions
    updates: Floats  # of each weight


class LearnerState(NamedTuple):
    """One type for all learners, so that the steps that they share are compiled once.

    Rewards are always maximised here. A table that is never written to takes up no pages.
    """

    run: Any  # a single record, of the settings and counters
    first_pair: Offsets
    allowed: Mask  # [pair]
    q: Floats  # [pair]
    pair_visits: Floats
    preferences: Floats  # [pair], of an actor
    action_probs: Floats  # [pair], of an actor or of the policy that is evaluated
    last_targets: Floats  # [pair], of Q-learning
    q_difference: Floats  # [pair], half of Q1 - Q2 in double Q-learning
    optimistic_q: Floats  # [pair], of MBIE-EB
    values: Floats  # [state]
    visits: Floats  # [state]
    return_counts: Floats  # [state] or [pair], of the returns that were replayed
    traces: Floats  # [state], [pair] or [weight]
    traced: Indices  # where the trace is not 0
    seen_pairs: Indices  # in the order of their first visits
    newest_outcome: Offsets  # [pair], the head of its list in `outcomes`, counted from 1
    outcomes: Any  # the learned model
    episode: Any  # its latest steps
    log: Any  # an EPISODE for each that has finished, while there is room
    features: Features | None  # None for a table

    @classmethod
    def blank(
        cls,
        pairs: Pairs,
        features: Features | None = None,
        *,
        outcomes: int = 0,
        episode: int = 0,
        log: int = 0,
    ) -> "LearnerState":
        run, n_pairs, n_states = np.zeros(1, _RUN), pairs.n_pairs, pairs.n_states
        run["state"], run["pair"], run["until_episode"], run["step_size_cap"] = NONE, NONE, NONE, 1
        by_pair = "q pair_visits preferences action_probs last_targets q_difference optimistic_q"
        by_state, n_weights = ("values", "visits"), len(features.weights) if features else n_pairs
        return cls(
            run=run,
            first_pair=pairs.first_pair,
            allowed=np.ones(n_pairs, np.bool_),
            **{name: np.zeros(n_pairs) for name in by_pair.split()},
            **{name: np.zeros(n_states) for name in by_state},
            return_counts=np.zeros(n_pairs),
            traces=np.zeros(n_weights),
            traced=np.zeros(n_weights, np.int32),
            seen_pairs=np.zeros(n_pairs, np.int32),
            newest_outcome=np.zeros(n_pairs, np.int64),
            outcomes=np.zeros(outcomes, _OUTCOME),
            episode=np.zeros(episode, _EPISODE_STEP),
            log=np.zeros(log, EPISODE),
            features=features,
        )


class Step(NamedTuple):
    state: int
    pair: int
    reward: float
    next_state: int  # NONE if the episode terminated. One that is only truncated has a future
    is_last: bool


@inline
def rate(schedule: Any, visits: float) -> Any:
    if schedule.power == 0:
        return schedule.first
    if schedule.power == 0.5:  # a root is much quicker than a power
        return schedule.first / np.sqrt(visits)
    return schedule.first * visits**-schedule.power


@inline
def alpha(agent: LearnerState, visits: float) -> Any:
    run = agent.run[0]
    return min(rate(run.step_size, visits), run.step_size_cap)


@inline
def epsilon(agent: LearnerState, state: int) -> Any:
    """The probability of exploring at the next visit."""
    return rate(agent.run[0].exploration, agent.visits[u64(state)] + 1)


@inline
def value_of(agent: LearnerState, state: int) -> Any:
    return 0.0 if state == NONE else agent.values[state]


@inline
def max_q(agent: LearnerState, table: Floats, state: int) -> float:
    """The largest entry among a state's allowed pairs, and 0 after the end."""
    if state == NONE:
        return 0.0
    best = -np.inf
    for pair in pairs_in(agent, state):
        best = max(best, table[pair] if agent.allowed[pair] else -np.inf)
    return best


@inline
def greedy(agent: LearnerState, table: Floats, state: int) -> int:
    return _any_from(agent, table, state, max_q(agent, table, state))


@kernel
def find_greedy(agent: LearnerState, table: Floats, chosen: Indices) -> None:
    for state in range(len(chosen)):
        chosen[state] = greedy(agent, table, state)


@inline
def epsilon_greedy(agent: LearnerState, state: int) -> int:
    return random_or_greedy(agent, state, epsilon(agent, state))


@inline
def random_or_greedy(agent: LearnerState, state: int, probability: float) -> int:
    best = max_q(agent, agent.q, state)
    explores = uniform(random_bits(agent)) < probability
    return _any_from(agent, agent.q, state, -np.inf if explores else best)


@inline
def sample_action(agent: LearnerState, state: int) -> int:
    """Draw an allowed pair in proportion to `action_probs`."""
    total, chosen, probs = 0.0, NONE, agent.action_probs
    for pair in pairs_in(agent, state):
        total += probs[pair] * agent.allowed[pair]
    left = total * uniform(random_bits(agent))
    for pair in pairs_in(agent, state):
        if agent.allowed[pair] and (chosen == NONE or (left >= 0 and probs[pair] > 0)):
            chosen = i64(pair)
        left -= probs[pair] * agent.allowed[pair]
    return chosen


@inline
def _any_from(agent: LearnerState, table: Floats, state: int, least: float) -> int:
    """One of the allowed pairs whose entry is not below `least`, all equally likely."""
    count, chosen = 0, 0
    for pair in pairs_in(agent, state):
        count += agent.allowed[pair] & (not table[pair] < least)
    left = i64(below(count, random_bits(agent)))
    for pair in pairs_in(agent, state):  # without a branch, which could not be predicted
        chosen = i64(pair) if left >= 0 else chosen
        left -= agent.allowed[pair] & (not table[pair] < least)
    return chosen


@inline
def random_bits(agent: LearnerState) -> Any:
    run = agent.run[0]
    run.stream, bits = draw(run.stream)
    return bits


@inline
def pairs_in(agent: LearnerState, state: int) -> range:
    return range(u64(agent.first_pair[u64(state)]), u64(agent.first_pair[u64(state + 1)]))


@inline
def count_allowed(agent: LearnerState, state: int) -> int:
    count = 0
    for pair in pairs_in(agent, state):
        count += agent.allowed[pair]
    return count
