"""Discounted sums of rewards, and what cutting them off loses."""

import math
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from markovkit.errors import ModelError
from markovkit.models.model import Model
from markovkit.models.reading import as_floats
from markovkit.models.validation import checked_discount
from markovkit.numerics.arrays import Floats, Offsets, frozen
from markovkit.numerics.jit import kernel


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
