"""Why a question with limits has no answer."""

import math
from collections.abc import Callable
from decimal import ROUND_CEILING, ROUND_FLOOR, Context

import numpy as np

from markovkit.errors import ModelError
from markovkit.models.policy import Policy
from markovkit.numerics.arrays import Floats
from markovkit.planning.tradeoffs.columns import Master, Proposal
from markovkit.planning.tradeoffs.limits import Limit
from markovkit.planning.tradeoffs.programme import Programme

Pose = Callable[[list[Limit]], Programme]
Total = Callable[[Policy, str], float]
_DINKELBACH_ROUNDS = 20


def out_of_reach(
    master: Master, limits: list[Limit], shortfall: Floats, pose: Pose, total: Total
) -> ModelError:
    who = "No policy with finite totals" if master.programme.leaves_out else "No policy"
    facts = []
    for at, limit in enumerate(limits):
        best = _best(master.programme, limits, at, pose, total)
        if best is not None and limit.sign * (best - limit.bound) < 0:
            facts.append(f"{who} keeps {limit}: the best that can be is {_usable(best, limit)}.")
    if not facts:
        together = " together" * (len(limits) > 1)
        facts.append(f"{who} keeps {' and '.join(map(str, limits))}{together}.")
        missed = zip(limits, master.totals.values[1:], shortfall, strict=True)
        nearest = [(x, x.sign * value) for x, value, short in missed if short > 0]
        if not any(limit.ratio for limit, _ in nearest):
            listed = " and ".join(f"{x.name!r} at {_usable(value, x)}" for x, value in nearest)
            lead = (
                "Beside the others, the best" if len(nearest) == 1 and together else "The nearest"
            )
            facts.append(f"{lead} that can be is {listed}.")
    return ModelError(
        f"The limits cannot be met. {' '.join(facts)} Loosen at_most= or at_least= (--at-most, "
        "--at-least)."
    )


def _best(
    programme: Programme, limits: list[Limit], at: int, pose: Pose, total: Total
) -> float | None:
    """What one limited total can be by itself. A ratio takes Dinkelbach's (1967) iteration."""
    limits, limit = limits.copy(), limits[at]
    for _ in range(_DINKELBACH_ROUNDS):
        reply = programme.reply(np.eye(len(limits) + 1)[1 + at], 0.0)
        if reply.loop is not None:
            return None
        if limit.ratio is None:
            flow = programme.flow(reply.shares)
            return float(limit.sign * programme.earned(reply.shares, flow).values[1 + at])
        if (policy := programme.policy(reply.shares)) is None:
            return None
        try:
            best = total(policy, limit.name)
        except ModelError:  # it divides by 0
            return None
        if math.isclose(best, limits[at].bound):
            break
        limits[at] = limit._replace(bound=best)
        programme = pose(limits)
    return best


def _usable(best: float, limit: Limit) -> str:
    """Rounded so that it can be given as the limit."""
    context = Context(7, ROUND_FLOOR if limit.sign > 0 else ROUND_CEILING)
    return f"{float(context.create_decimal(f'{best:.9g}')) + 0:.7g}"


def refuse_unless_stationary(master: Master, mixture: Proposal, sign: int) -> None:
    """The mixture's flows may be in parts that do not lead to each other."""
    programme, (values, sizes) = master.programme, mixture.totals
    if programme.policy(mixture.shares) is not None:
        if not (programme.is_long_run or master.looping().any()):
            return
        own = programme.earned(mixture.shares, programme.flow(mixture.shares)).values
        tolerance = np.maximum(master.goal.promised(mixture.totals, mixture.weights), 1e-8 * sizes)
        if (own >= values - tolerance).all():
            return
    remedy = "Use a horizon or a discount near 1"
    if programme.model._idle_pairs().any():
        remedy = "An action whose rates are all 0 is kept to for ever. Give it a rate"
    raise ModelError(
        f"No stationary policy attains the best value within the limits, which is "
        f"{sign * values[0] + 0:.7g}. It mixes ways of going on that do not lead to each other, so "
        f"one would have to be drawn by lot, once, and kept to. {remedy}, or pick among the "
        "corners of mk.frontier."
    )
