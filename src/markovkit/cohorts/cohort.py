"""The cohort trace x(t + 1) = x(t) P(t), and its rewards, weighed by step.

The terms are those of Alarid-Escudero and others (2023), An introductory tutorial on cohort
state-transition models in R.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from markovkit.checks import checked_steps
from markovkit.errors import ModelError, note
from markovkit.models.build.coerce import as_floats, start_distribution
from markovkit.models.by_step import ByStep
from markovkit.models.model import Model
from markovkit.models.names import Names, listing
from markovkit.models.objectives import discount_from
from markovkit.models.policy import Policy
from markovkit.models.pomdp import refuse_hidden
from markovkit.numerics.arrays import Floats, Indices, Offsets
from markovkit.numerics.jit import kernel, u32
from markovkit.numerics.pairs import row_range, shift_at
from markovkit.numerics.policy_weights import PolicyWeights
from markovkit.numerics.read_only import ReadOnly
from markovkit.simulation.process import check_memory, policy_of

if TYPE_CHECKING:
    import polars as pl

_LARGE_TRACE = 10_000_000  # numbers; a smaller one is not worth asking about memory


@dataclass(frozen=True, eq=False, repr=False)
class Cohort(ReadOnly):
    """`trace[t, s]` is the share in state s at step t. A terminal state keeps its members."""

    model: Model
    trace: Floats
    _totals: dict[str, float]

    @property
    def totals(self) -> Mapping[str, float]:
        """Each named reward's weighted sum over the steps, for one member."""
        return MappingProxyType(self._totals)

    def to_frame(self) -> "pl.DataFrame":
        """A Polars row for each step, with the column `step` and one for each state."""
        import polars as pl

        from markovkit.tables.name_text import name_to_text

        titles = ["'step'" if x == "step" else name_to_text(x) for x in self.model.states]
        shares = pl.DataFrame(self.trace, titles, orient="row")
        return shares.insert_column(0, pl.Series("step", np.arange(len(self.trace))))

    def __repr__(self) -> str:
        totals = "".join(f", {name} {total:.6g}" for name, total in self._totals.items())
        return f"<Cohort: {len(self.model.states):,} states, {len(self.trace) - 1:,} steps{totals}>"


def cohort(
    model: Model,
    steps: int,
    policy: Any = None,
    rate: float | Mapping[str, float] | None = None,
    correction: Any = None,
    *,
    start: Any = None,
) -> Cohort:
    """Follow the start for `steps` steps, and add up each reward.

    A reward by state or action counts `correction[t] / (1 + rate) ** t` at step t, and one by
    outcome takes the weight of the step of arrival. `correction` is `steps + 1` numbers, or
    "half_cycle" for 1/2, 1, ..., 1, 1/2, or "end" for 0, 1, ..., 1. Without one, the totals are
    those of `Horizon(steps)`.
    `rate` may map each reward's name to its own; without it, the model's discount applies, if any.
    """
    weighing, names = Weighing(steps, rate, correction), reward_names(model)
    weighing.check_rates(names)
    trace, totals = follow(model, policy, start, weighing, names)
    return Cohort(model, trace, dict(zip(names, totals.tolist(), strict=True)))


class Weighing:
    """What each step counts for. It remembers its weights, since draws use them again."""

    def __init__(self, steps: Any, rate: Any, correction: Any) -> None:
        self.steps, self._rate = checked_steps(steps, "steps= (--steps)"), rate
        if self.steps > _LARGE_TRACE:
            check_memory(64 * self.steps, "The trace", "Ask for fewer steps.")
        self._correction = None if correction is None else _checked(correction, self.steps)
        self.is_corrected = correction is not None
        self._known: dict[Any, Floats] = {}

    def check_rates(self, names: tuple[str, ...]) -> None:
        for name in self._rate if isinstance(self._rate, Mapping) else ():
            if name not in names:
                raise ModelError(f"rate= names {name!r}, but the rewards are {listing(names)}.")

    def weights(self, names: tuple[str, ...], discount: float | None) -> Floats:
        """[reward, 0, step] for amounts by state or action, and [reward, 1, step] by outcome."""
        if (names, discount) not in self._known:
            found = np.zeros((len(names), 2, self.steps + 1))
            for name, (staying, moving) in zip(names, found, strict=True):
                powers = self._discount(name, discount) ** np.arange(self.steps + 1.0)
                if self._correction is None:
                    staying[:-1] = moving[:-1] = powers[:-1]
                else:
                    staying[:] = self._correction * powers
                    moving[:-1] = staying[1:]
            self._known[names, discount] = found
        return self._known[names, discount]

    def _discount(self, name: str, of_model: float | None) -> float:
        if isinstance(rate := self._rate, Mapping) and (rate := rate.get(name)) is None:
            raise ModelError(f"rate= gives no rate for {name!r}. Add one, 0 if it has no discount.")
        return next(g for g in (discount_from(None, rate), of_model, 1.0) if g is not None)


def _checked(correction: Any, steps: int) -> Floats:
    remedy = (
        f"Give 'half_cycle', 'end', or {steps + 1:,} weights of at least 0, for steps 0 to {steps}."
    )
    if isinstance(correction, str):
        if correction == "end":
            return np.append(0.0, np.ones(steps))
        if correction.replace("-", "_") != "half_cycle":
            raise ModelError(f"There is no correction {correction!r:.60}. {remedy}")
        return np.convolve(np.ones(steps), [0.5, 0.5]) if steps else np.zeros(1)
    weights = as_floats(correction, "correction=")
    if weights.shape != (steps + 1,):
        raise ModelError(f"The correction has shape {weights.shape}. {remedy}")
    if len(bad := np.flatnonzero(~np.isfinite(weights) | (weights < 0))):
        raise ModelError(f"The correction of step {bad[0]} is {weights[bad[0]]:g}. {remedy}")
    return weights


def reward_names(model: Any) -> tuple[str, ...]:
    """Of a model that a cohort can follow. Any other is refused."""
    if isinstance(model, ByStep):
        return tuple(model.stack.rewards)
    if not isinstance(model, Model):
        refuse_hidden(model, "A cohort")
        raise ModelError(f"Expected a model, not {model!r:.60}. Make one with mk.MRP or mk.read.")
    model._require_chances("A cohort")
    model._require_steps("A cohort")
    return tuple(model.rewards)


def follow(
    model: Model, policy: Any, start: Any, weighing: Weighing, names: tuple[str, ...]
) -> tuple[Floats, Floats]:
    """The trace, and the totals of these rewards."""
    steps, count = weighing.steps, len(model.states)
    mass = model.start if start is None else start_distribution(start, model.states, model.labels)
    if mass is None:
        raise ModelError(
            "The model has no start. Say where the cohort begins with start= (--start)."
        )
    if (size := (steps + 1) * count) > _LARGE_TRACE:
        check_memory(8 * size, "The trace", "Ask for fewer steps, or solve for Horizon(steps).")
    rules, stored = (
        _rules(model, policy, steps, weighing.is_corrected),
        model.stack if isinstance(model, ByStep) else model,
    )
    pairs, rewards = stored.pairs, [stored.rewards[name] for name in names]
    by_outcome = any(reward.of_outcome is not None for reward in rewards)
    paid = [np.zeros((len(names), n)) for n in (pairs.n_pairs, pairs.n_outcomes * by_outcome)]
    for at, reward in enumerate(rewards):
        if weighing.is_corrected and (stored.mean_rewards or reward.of_outcome is not None):
            _check_corrected(stored, names[at], model.states)
        if reward.of_pair is None and reward.of_state is not None and not pairs.has_choices:
            paid[0][at] = reward.of_state
        elif reward.of_pair is not None or reward.of_state is not None:
            paid[0][at] = reward.by_pair(pairs.first_pair)
        if reward.of_outcome is not None:
            paid[1][at] = reward.of_outcome
    trace, totals = np.zeros((steps + 1, count)), np.zeros(len(names))
    trace[0], weights = mass, weighing.weights(names, model.discount)
    if stored.split_rewards:
        weights, is_split = weights.copy(), [name in stored.split_rewards for name in names]
        weights[is_split, 0] = weights[is_split, 1]
    arrays: Any = *rules, *pairs[1:], *paid, weights  # a named tuple is slow to hand to a kernel
    _follow(*arrays, np.zeros(count), trace, totals)  # type: ignore[call-arg]
    return trace, totals


def _rules(model: Model, given: Any, steps: int, is_corrected: bool) -> PolicyWeights:
    """The pairs that each state takes, step after step. The last step's serve from then on."""
    policy = None if given is None and not model.actions else policy_of(model, given)
    known = steps + 1
    if isinstance(model, ByStep):
        model.require(max(steps, 1))
        known = min(known, model.steps)
        if policy is None:
            begin = model.origin * len(model.states)
            return _only_pairs(begin, begin + known * len(model.states))
    elif policy is None or policy.horizon is None:
        return _only_pairs(0, len(model.states)) if policy is None else policy.pair_weights
    if policy.horizon is not None:
        if is_corrected and isinstance(model, ByStep) and 0 < policy.horizon == steps < known:
            policy = _held_one_more(policy, model)
        known = max(min(known, policy.horizon or 0), steps, 1)
    return policy.stacked(known)


def _held_one_more(policy: Policy, model: ByStep) -> Policy:
    """A correction counts the step after the policy's last, at which its last actions go on."""
    steps = policy.horizon or 0
    chances = policy.at(steps - 1).to_matrix()
    try:
        last = Policy(model.at(steps), chances).pair_weights
    except ModelError as error:
        raise ModelError(
            f"The correction counts step {steps}, where the policy's last actions do not serve: "
            f"{error} Solve for one more step."
        ) from None
    return Policy.from_steps(
        model,
        steps + 1,
        policy.pair_weights,
        lambda at: policy._weights_at(at) if at < steps else last,
    )


def _check_corrected(model: Model, name: str, states: Names) -> None:
    """Under a correction it matters whether a reward goes by state or by outcome."""
    if model.mean_rewards:
        raise ModelError(
            "A correction weighs rewards by outcome apart from the others, and this model keeps "
            "only their means. Build it without mean_rewards=True."
        )
    first, paid = model.pairs.first_outcome, model.rewards[name].of_outcome
    if paid is None or name in model.split_rewards:
        return
    rows = np.flatnonzero(np.diff(first))
    least, most = (extreme.reduceat(paid, first[rows]) for extreme in (np.minimum, np.maximum))
    differs = least < most
    if 0 < differs.sum() <= (~differs & (least != 0) & (np.diff(first)[rows] > 1)).sum():
        at = int(differs.argmax())
        state = model.pairs.state_of_pair()[np.argmax(model.pairs.row_of_pair == rows[at])]
        note(
            f"{name!r} is mostly the same for all moves out of a state, but from "
            f"{states[state % len(states)]!r} it is {float(least[at])!r} or {float(most[at])!r}. "
            "So all of it counts at the step of arrival. If it goes by state, make those equal, "
            "and give what a move adds as a reward of its own."
        )


@lru_cache(maxsize=1)
def _only_pairs(begin: int, end: int) -> PolicyWeights:
    return PolicyWeights.deterministic(np.arange(begin, end))


@kernel
def _follow(
    first_choice: Offsets,
    chosen: Indices,
    shares: Floats,
    row_of_pair: Indices,
    first_outcome: Offsets,
    targets: Indices,
    probabilities: Floats,
    shifts: Indices | None,
    by_pair: Floats,
    by_outcome: Floats,
    weights: Floats,
    ended: Floats,
    trace: Floats,
    totals: Floats,
) -> None:
    """Those who have `ended` join the trace last, so that a terminal state pays only once."""
    steps, count = len(trace) - 1, len(ended)
    for step in range(steps + 1):
        rule = min(step * count, len(first_choice) - 1 - count)
        for state in range(count):
            present = trace[step, state]
            trace[step, state] = present + ended[state]
            if present == 0:
                continue
            for choice in row_range(first_choice, rule + state):
                pair, mass = u32(chosen[choice]), present * shares[choice]
                for at in range(len(totals)):
                    totals[at] += weights[at, 0, step] * mass * by_pair[at, pair]
                outcomes = row_range(first_outcome, row_of_pair[pair])
                if not len(outcomes):
                    ended[state] += mass
                if step == steps:
                    continue
                for outcome in outcomes:
                    moved = mass * probabilities[outcome]
                    trace[step + 1, u32(targets[outcome] + shift_at(shifts, pair))] += moved
                    for at in range(len(totals) if by_outcome.size else 0):
                        totals[at] += weights[at, 1, step] * moved * by_outcome[at, outcome]
