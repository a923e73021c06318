"""Discounted returns, the error of truncating them, and their exact variance.

Sobel 1982, The variance of discounted Markov decision processes: the variance is the value, under
the square of the discount, of a reward process that pays Var(R + discount * V(S')) in each state.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from markovkit.chains.results import ByState
from markovkit.checks import checked_discount
from markovkit.errors import ModelError
from markovkit.models.build.coerce import as_floats
from markovkit.models.mdp import MRP, induced_mrp
from markovkit.models.model import Model
from markovkit.models.names import Names
from markovkit.models.policy import Policy
from markovkit.models.rewards import LARGEST_REWARD, Reward
from markovkit.numerics.arrays import Floats, Offsets, frozen, row_indices
from markovkit.numerics.jit import kernel
from markovkit.planning.solution import NotConverged
from markovkit.planning.solve import solve
from markovkit.simulation.process import checked_limit, checked_policy


def returns(rewards: ArrayLike, discount: float) -> Floats:
    """The return at every step: `G[t] = rewards[t] + discount * G[t + 1]`.

    `rewards` is one episode's, or a table [episode, step].
    """
    numbers = as_floats(rewards, "the rewards")
    if numbers.ndim == 0 or not np.isfinite(numbers).all():
        raise ModelError("returns takes a list with a finite reward for each step.")
    offsets = np.arange(0, numbers.size + 1, max(numbers.shape[-1], 1))
    found = returns_within(offsets, numbers.ravel(), checked_discount(discount))
    return found.reshape(numbers.shape)


def horizon_for(error: float, discount: float, *, largest_reward: float = 1.0) -> int:
    """The fewest steps H with `discount ** H * |largest_reward| / (1 - discount) <= error`.

    Cutting episodes off after H steps then changes no return by more than `error`.
    """
    if not (isinstance(error, Real) and error > 0):
        raise ModelError(f"The error is {error!r:.60}. Give a number above 0.")
    if not (isinstance(largest_reward, Real) and math.isfinite(largest_reward)):
        raise ModelError(f"largest_reward= is {largest_reward!r:.60}. Give a finite number.")
    if (discount := checked_discount(discount)) == 1:
        raise ModelError("Without a discount no horizon bounds the error. Give one below 1.")
    whole = abs(largest_reward) / (1 - discount)
    if whole <= error or discount == 0:
        return int(whole > error)
    steps = math.ceil((math.log(error) - math.log(whole)) / math.log(discount))
    # The logarithms may round a tie either way.
    return next((h for h in (steps - 1, steps) if discount**h * whole <= error), steps + 1)


def discount_of(model: Model, given: float | None) -> float:
    discount = model.discount if given is None else checked_discount(given)
    return 1.0 if discount is None else discount


def returns_within(offsets: Offsets, rewards: Floats, discount: float) -> Floats:
    """The return at every step of episodes that are laid end to end."""
    found = np.empty(len(rewards))
    _sum_backwards(frozen(offsets, np.int64), frozen(rewards, np.float64), discount, found)
    return found


@kernel
def _sum_backwards(offsets: Offsets, rewards: Floats, discount: float, found: Floats) -> None:
    for episode in range(len(offsets) - 1):
        total = 0.0
        for step in range(offsets[episode + 1] - 1, offsets[episode] - 1, -1):
            found[step] = total = rewards[step] + discount * total


@dataclass(frozen=True, eq=False, repr=False)
class Variance(ByState):
    """The return's variance (`values`) and mean from every state, in the order of the model's."""

    model: Model
    values: Floats
    means: Floats

    @property
    def states(self) -> Names:
        return self.model.states

    @property
    def start(self) -> float | None:
        """The variance from the model's start, including that of the start's own draw."""
        if self.model.start is None:
            return None
        used = self.model.start > 0
        weights, means, values = self.model.start[used], self.means[used], self.values[used]
        if np.isinf(values).any():
            return np.inf
        return float(weights @ (values + (means - weights @ means) ** 2))

    def __repr__(self) -> str:
        start = "" if self.start is None else f", {self.start:.6g} at the start"
        return f"<Variance: {len(self.values):,} states{start}>"


def lost_spread(effect: str) -> ModelError:
    return ModelError(
        f"This model has lost the spread of its rewards, so {effect}. Build it without "
        "mean_rewards=True or, if it was fitted, make what sets the amount part of the next state."
    )


def return_variance(
    model: Model,
    policy: Any = None,
    *,
    steps: int | None = None,
    discount: float | None = None,
    reward: str | Mapping[str, float] | None = None,
) -> Variance:
    """The variance of the return from every state; +inf where the mean is infinite.

    The return sums all rewards, or the first `steps`. They are discounted by `discount`, or else as
    the model says, or else not at all.
    """
    policy = checked_policy(model, policy)
    model._require_steps("return_variance")
    if model.mean_rewards or model.averaged_rewards:
        raise lost_spread("the return's variance would come out too small")
    limit, discount = checked_limit(policy, steps), discount_of(model, discount)
    if limit is not None:
        return Variance(model, *_backward_induction(limit, model, policy, reward, discount))
    process = _reward_process(model, policy, reward)
    means = _values(process, discount)
    is_finite = np.isfinite(means)  # no state with a finite mean leads to one without
    step_variances = _step_variances(process, np.where(is_finite, means, 0.0), discount)
    paying = _with_reward(process, Reward(of_pair=step_variances).frozen())
    values = _values(paying, discount**2).clip(0)
    return Variance(model, np.where(is_finite, values, np.inf), means)


def _backward_induction(
    limit: int,
    model: Model,
    policy: Policy | None,
    reward: str | Mapping[str, float] | None,
    discount: float,
) -> tuple[Floats, Floats]:
    variances, means = np.zeros((2, len(model.states)))
    for step in reversed(range(limit)):
        if step == limit - 1 or (policy is not None and policy.horizon is not None):
            process = _reward_process(model, None if policy is None else policy.at(step), reward)
            pairs, earnings = process.pairs, process.reward().expected(process.pairs).high
        step_variances = _step_variances(process, means, discount)
        variances = step_variances + discount**2 * pairs.expect(variances)
        means = earnings + discount * pairs.expect(means)
    return variances, means


def _reward_process(
    model: Model, policy: Policy | None, reward: str | Mapping[str, float] | None
) -> MRP:
    process = model if policy is None else MRP._from_fields(induced_mrp(policy))
    process = _with_reward(process, process.reward(reward))
    return process if process.pairs.shift_of_pair is None else process._unshared()


def _with_reward(process: Model, reward: Reward) -> MRP:
    return MRP._from_fields(process._fields() | {"rewards": {"reward": reward}})


def _values(process: MRP, discount: float) -> Floats:
    """Variances come from differences of values, which need more digits than the default."""
    process = process.replace(discount=discount)
    try:
        return solve(process, rtol=1e-10, atol=1e-300).values
    except NotConverged:  # a value is zero by cancellation, or rounding is in the way
        return solve(process, rtol=1e-9).values


def _step_variances(process: MRP, ahead: Floats, discount: float) -> Floats:
    """For each state, the variance of its reward plus the discounted `ahead` of what follows."""
    pairs, by_outcome = process.pairs, process.reward().of_outcome
    backups = discount * ahead[pairs.targets] + (0.0 if by_outcome is None else by_outcome)
    row, rows = row_indices(pairs.first_outcome), pairs.n_rows
    backups -= backups[pairs.first_outcome[row]]  # so that equal ones have no variance at all
    backups -= np.bincount(row, pairs.probabilities * backups, rows)[row]
    if np.abs(backups).max(initial=0) > LARGEST_REWARD**0.5:
        raise ModelError("The variance is too large to hold. Give the rewards in larger units.")
    variances = np.bincount(row, pairs.probabilities * backups**2, rows)
    return variances[pairs.row_of_pair].astype(np.float64)
