"""Classics of operations research: when to fell, when to replace, whom to admit, what to order."""

import numpy as np

from markovkit.checks import checked_count
from markovkit.examples.building import check_transitions, regular_draft
from markovkit.models.mdp import MDP

_PRICE, _UNIT_COST, _HOLDING_COST = 5, 2, 0.25
_DEMAND = np.array([1, 8, 28, 56, 70, 56, 28, 8, 1]) / 256  # eight customers, each half the time


def forest(size: int = 3, *, fire: float = 0.1, discount: float | None = 0.9) -> MDP:
    """States are the forest's age, and both cutting and a `fire` send it back to 0.

    The oldest forest pays 4 a step while it stands, and 2 when cut. A younger one pays only when
    cut: 1, or nothing at age 0.
    """
    size = checked_count(size, "size=", least=2)
    check_transitions(4 * size)
    targets = np.zeros((size, 2, 2), np.int32)
    targets[:, 0, 0] = np.minimum(np.arange(size) + 1, size - 1)
    rewards = np.zeros((size, 2))
    rewards[1:, 1] = 1
    rewards[-1] = 4, 2
    probabilities = np.array([[1 - fire, fire], [1, 0]])
    draft = regular_draft(
        targets, probabilities, rewards, actions=["wait", "cut"], variables=("age",)
    )
    return MDP._from_draft(draft, discount=discount, start=0)


def machine_replacement(size: int = 10, *, price: float = 20, discount: float | None = 0.95) -> MDP:
    """States are levels of wear, and the cost of a step rises with them from 0 to 10.

    A step adds 0, 1 or 2 levels with probabilities 0.5, 0.4 and 0.1. For `price`, the step is run
    on a new machine. The best policy replaces from some level on.
    """
    size = checked_count(size, "size=", least=2)
    check_transitions(6 * size)
    wear = np.outer(np.arange(size), [1, 0])
    targets = np.minimum(wear[..., None] + np.arange(3), size - 1)
    costs = 10 * wear / (size - 1) + np.array([0, price])
    draft = regular_draft(
        targets,
        [0.5, 0.4, 0.1],
        costs,
        actions=["keep", "replace"],
        name="cost",
        variables=("wear",),
    )
    return MDP._from_draft(draft, costs=True, discount=discount, start=0)


def queue(
    size: int = 20, *, arrival: float = 0.45, fee: float = 20, discount: float | None = 0.99
) -> MDP:
    """States are the customers present, up to `size`, and each costs 1 a step.

    In a step either someone comes, with probability `arrival`, and pays `fee` if admitted, or
    someone is served and leaves. The best policy admits only while the queue is short.
    """
    size = checked_count(size, "size=")
    check_transitions(4 * (size + 1))
    present, admitted, comes = np.ogrid[: size + 1, :2, :2]
    targets = np.where(comes, present + admitted, present - 1).clip(0, size)
    rewards = fee * admitted * comes - present
    draft = regular_draft(
        targets,
        [1 - arrival, arrival],
        rewards,
        actions=["refuse", "admit"],
        variables=("customers",),
    )
    has_room = (present + admitted)[..., 0] <= size
    return MDP._from_draft(draft, allowed=has_room, discount=discount, start=0)


def stock_control(
    size: int = 30,
    *,
    delivery_cost: float = 6,
    largest_order: int = 30,
    discount: float | None = 0.95,
) -> MDP:
    """States are the units in stock, up to `size`, and actions the units ordered.

    An order arrives at once and costs 2 a unit. Then eight customers each buy a unit for 5 with
    probability 1/2, while stock lasts, and every unit left over costs 0.25. The best policy waits
    until stock is low, and then orders up to one level.
    """
    size = checked_count(size, "size=")
    largest_order = checked_count(largest_order, "largest_order=")
    orders = range(min(size, largest_order) + 1)
    check_transitions((size + 1) * len(orders) * len(_DEMAND))
    stock, order, demand = np.ogrid[: size + 1, : len(orders), : len(_DEMAND)]
    shelved = stock + order
    left = (shelved - demand).clip(0, size)
    spent = _UNIT_COST * order + delivery_cost * (order > 0) + _HOLDING_COST * left
    draft = regular_draft(
        left,
        _DEMAND,
        _PRICE * (shelved - left) - spent,
        actions=orders,
        variables=("stock",),
        amount="order",
    )
    return MDP._from_draft(draft, allowed=shelved[..., 0] <= size, discount=discount, start=0)
