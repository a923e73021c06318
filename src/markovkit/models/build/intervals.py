"""Interval models (Givan, Leach and Dean 2000, Bounded-parameter Markov decision processes).

Each row may be any distribution p with lower <= p <= upper. A draft has the upper limits in the
place of its probabilities, and the model has a row from the middle of that set.
"""

from dataclasses import replace

import numpy as np

from markovkit.errors import ModelError
from markovkit.models.build.diagnosis import NEAR, NORMALIZE
from markovkit.models.build.draft import Draft
from markovkit.models.build.validation import DUST, ROW_TOLERANCE, with_checked_rows
from markovkit.numerics.arrays import Floats, Offsets
from markovkit.numerics.double_double import ROUNDOFF, group_sums

_EXACT = 4 * ROUNDOFF  # a rescaled row is this near to 1, so checking twice changes nothing


def timed_intervals(place: object = None) -> ModelError:
    problem = "limits are read only for the chances of one step, not with rates or durations"
    remedy = "Give single numbers, or leave out the rates and durations."
    return ModelError(f"{f'{place}: lower' if place else 'Lower'} and upper {problem}. {remedy}")


def with_middle(draft: Draft, normalize: bool) -> tuple[Draft, dict[str, Floats]]:
    """The draft with checked rows between its limits, and the model's fields for those limits."""
    lower, upper = fitting_limits(with_checked_limits(draft), normalize)
    middle = _middle(draft.first_outcome.astype(np.int64), lower, upper)
    draft = with_checked_rows(
        replace(draft, probabilities=middle, lower=None, rounding=None), False
    )
    lower, upper = (limits[middle > 0] for limits in (lower, upper))
    lower.flags.writeable = upper.flags.writeable = False
    draft = replace(draft, probabilities=draft.probabilities.clip(lower, upper))
    return draft, {"lower_chances": lower, "upper_chances": upper}


def with_checked_limits(draft: Draft) -> Draft:
    """With 0 <= lower <= upper <= 1, which rounding as in 1 - 0.9 - 0.1 may have broken."""
    lower, upper = draft.lower, draft.probabilities
    assert lower is not None
    if ((lower >= 0) & (lower <= upper) & (upper <= 1)).all():
        return draft
    are_chances = (np.minimum(lower, upper) >= -DUST) & (np.maximum(lower, upper) <= 1 + DUST)
    if len(bad := np.flatnonzero(~(are_chances & (lower <= upper + DUST)))):
        at, pair, target = bad[0], draft.row_of_outcome(bad)[0], int(draft.targets[bad[0]])
        where = repr(draft.states[target]) if 0 <= target < len(draft.states) else "no state"
        remedy = "Give limits from 0 to 1."
        if are_chances[at]:
            remedy = "The lower limit is above the upper one. Correct them, or swap them."
        raise draft.fault(
            pair,
            f"{draft.describe(pair)} leads to {where} with a chance from {lower[at]:.12g} to "
            f"{upper[at]:.12g}. {remedy}",
        )
    lower, upper = np.minimum(lower, upper), np.maximum(lower, upper)
    return replace(draft, lower=lower.clip(0, 1), probabilities=upper.clip(0, 1))


def nearest_sums(draft: Draft, whole: float = 1) -> Floats:
    """Of each row, the sum nearest to `whole` that its limits allow."""
    assert draft.lower is not None
    least, most = (
        group_sums(draft.first_outcome.astype(np.int64), limits).high
        for limits in (draft.lower, draft.probabilities)
    )
    return np.asarray(np.clip(whole, least, most))


def binding_limits(draft: Draft, sums: Floats) -> Floats:
    """In a row that misses 1, the limits that come nearest."""
    assert draft.lower is not None
    are_over = np.repeat(sums > 1, np.diff(draft.first_outcome))
    return np.where(are_over, draft.lower, draft.probabilities)


def fitting_limits(draft: Draft, normalize: bool) -> tuple[Floats, Floats]:
    """The limits. A row that misses 1 by rounding becomes the one distribution nearest to it."""
    assert draft.lower is not None
    gaps = np.abs((sums := nearest_sums(draft)) - 1)
    if gaps.max(initial=0) <= _EXACT:
        return draft.lower, draft.probabilities
    typed = ROW_TOLERANCE if draft.rounding is None else draft.rounding.clip(ROW_TOLERANCE)
    if len(bad := np.flatnonzero(gaps > (NEAR if normalize else typed))):
        pair = bad[0]
        side, remedy = "upper", "Add the missing outcome, or raise them"
        if sums[pair] > 1:
            side, remedy = "lower", "Correct them"
        remedy += f", or if they were only rounded, {NORMALIZE}" * bool(gaps[pair] <= NEAR)
        raise draft.fault(
            pair,
            f"the {side} limits of {draft.describe(pair)} sum to {sums[pair]:.9g}, so no chances "
            f"between the limits sum to 1. {remedy}.",
        )
    sizes = np.diff(draft.first_outcome)
    is_off, rescaled = (
        (gaps > _EXACT).repeat(sizes),
        binding_limits(draft, sums) / sums.repeat(sizes),
    )
    return np.where(is_off, rescaled, draft.lower), np.where(is_off, rescaled, draft.probabilities)


def _middle(first: Offsets, lower: Floats, upper: Floats) -> Floats:
    """Every chance goes the same share of the way through the range that its row leaves it."""
    sizes = np.diff(first)

    def excess(limits: Floats) -> Floats:
        sums = group_sums(first, limits)
        assert sums.low is not None
        return (sums.high - 1) + sums.low

    room = -excess(lower)
    room[room <= 2 * ROUNDOFF * sizes] = 0  # or rounding would open a move that nobody meant
    most = np.minimum(upper, lower + room.repeat(sizes))
    least = np.clip(upper - excess(upper).repeat(sizes), lower, most)
    below, above = excess(least), excess(most)
    shares = np.divide(below, below - above, out=np.ones(len(sizes)), where=below < above)
    middle = least + shares.clip(0, 1).repeat(sizes) * (most - least)
    return np.where(middle > 0, middle, np.minimum(most, ROUNDOFF**2))  # possible stays possible
