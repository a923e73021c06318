"""A model with rates or durations as problems in steps, whose bounds hold for the numbers given.

A step of the jump chain earns the mean of a whole stay. A discount is a chance of ending during it
(Puterman 1994, chapter 11). These probabilities are rounded as those of a random policy are, which
the backups allow for, and fractions go back to the rates. The long run is by uniformisation.
"""

from collections import defaultdict
from decimal import Context, Decimal
from fractions import Fraction
from functools import partial, reduce
from operator import mul
from typing import Any

import numpy as np

from markovkit.bounds.problem import Problem, Row, stored_row
from markovkit.bounds.tolerance import Bounds
from markovkit.models.model import Model
from markovkit.models.rewards import Reward
from markovkit.numerics.arrays import Floats, Offsets, row_indices
from markovkit.numerics.double_double import (
    ROUNDOFF,
    DoubleDouble,
    group_sums,
    quotients,
    underflow,
)
from markovkit.numerics.pairs import Pairs
from markovkit.numerics.policy_weights import PolicyWeights

_DIGITS = Context(prec=80)


def force_of_interest(discount: float) -> Fraction:
    """-log(discount), to 80 digits."""
    return -Fraction(_DIGITS.ln(Decimal(discount)))


def rounded_once(reward: Reward) -> Reward:
    """Each number of a weighted sum to within two roundings, however its terms cancel."""
    parts = {}
    for name in reward.parts():
        terms = [(w, x) for w, one in reward.terms() if (x := getattr(one, name)) is not None]
        total = reduce(DoubleDouble.plus, (DoubleDouble(x).times(w) for w, x in terms))
        parts[name] = total.high.copy()
        if (is_lost := total.roundings * ROUNDOFF * total.sizes > np.abs(total.high)).any():
            rows, which = np.unique([x[is_lost] for _, x in terms], axis=1, return_inverse=True)
            weights = [Fraction(w) for w, _ in terms]
            exact = [float(sum(map(mul, weights, map(Fraction, row)))) for row in rows.T]
            parts[name][is_lost] = np.take(exact, which)
    return Reward(**parts)


class Timed:
    """Each pair has a row of its own."""

    def __init__(self, model: Model) -> None:
        model = self.model = model._unshared()
        self.pairs, self.has_rates = model.pairs, model.rates is not None
        self.pair_of_outcome = row_indices(self.pairs.first_outcome)
        self.is_live = np.diff(self.pairs.first_outcome) > 0
        # To stay for ever is to come back at any rate.
        given = self.pairs.probabilities if model.rates is None else model.rates
        self.weights: Floats = np.where(given == 0, given.max(initial=0) or 1.0, given)
        self.totals = group_sums(self.pairs.first_outcome, self.weights)

    def mean_stays(self) -> Floats:
        """1 for a terminal state's pair."""
        if self.model.durations is not None:
            return np.where(self.is_live, self.model.durations, 1.0)
        return 1 / np.where(self.is_live, self.totals.high, 1.0)

    def problem(self, reward: Reward, sign: int, discount: float = 1.0) -> Problem:
        """`reward` is one of `self.model`. A discount adds a terminal state as the last."""
        pairs, weights, force = self.pairs, self.weights, force_of_interest(discount or 0.5)
        if discount < 1:
            pairs, weights = self._with_ending(discount, float(force))
        first = pairs.first_outcome
        owner, is_live = row_indices(first), np.diff(first) > 0
        # A power of two changes no digit, and brings each row's sum near 1.
        scales = np.ldexp(1.0, 1 - np.frexp(group_sums(first, weights).high)[1])
        scales[~is_live] = 1.0
        weights = weights * scales[owner]
        totals = group_sums(first, weights)
        totals.high[~is_live] = 1.0
        probabilities = (weights / totals.high[owner]).clip(underflow())
        pairs = Pairs.of(first, pairs.targets, probabilities, first_pair=pairs.first_pair)
        if self.has_rates:
            terms = ((w, self._padded(x) if discount < 1 else x) for w, x in reward.terms())
            means = (_per_stay(x, pairs, weights, scales, totals).times(w) for w, x in terms)
            rewards = reduce(DoubleDouble.plus, means)
        else:  # they are paid at the decision
            rewards = reward.expected(self.pairs)
            if discount < 1:
                parts = (None if part is None else np.append(part, 0.0) for part in rewards[:3])
                rewards = DoubleDouble(*parts, rewards.roundings)  # type: ignore[arg-type,call-arg]
        exact = partial(self._exact_row, reward, sign, discount, force)
        return Problem(
            pairs, rewards.negated() if sign < 0 else rewards, source=exact, weights=weights
        )

    def _with_ending(self, discount: float, force: float) -> tuple[Pairs, Floats]:
        pairs, weights = self.pairs, self.weights
        ending: Floats | float = force
        if self.model.rates is not None:  # with an ending to go to, nothing need come back
            weights = self.model.rates
        if (durations := self.model.durations) is not None:
            kept = np.power(discount, durations) / np.where(self.is_live, self.totals.high, 1)
            weights = weights * kept[self.pair_of_outcome]
            ending = -np.expm1(-force * durations[self.is_live]) if discount else 1.0
        targets, first = self._appended(pairs.targets, pairs.n_states), self._longer_rows()
        first_pair = np.append(pairs.first_pair, pairs.n_pairs + 1)
        ended = Pairs.of(np.append(first, first[-1]), targets, [], first_pair=first_pair)
        return ended, self._appended(weights, ending)

    def _appended(self, by_outcome: Any, more: Any) -> Any:
        """With one more outcome at the end of each row that is not a terminal state's."""
        return np.insert(by_outcome, self.pairs.first_outcome[1:][self.is_live], more)

    def _longer_rows(self) -> Offsets:
        return np.asarray(self.pairs.first_outcome + np.append(0, np.cumsum(self.is_live)))

    def _padded(self, reward: Reward) -> Reward:
        """With nothing for the state that a discount adds, and for the ways to it."""
        by_state, by_pair = (
            None if x is None else np.append(x, 0.0) for x in (reward.of_state, reward.of_pair)
        )
        paid = reward.of_outcome
        return Reward(by_state, by_pair, None if paid is None else self._appended(paid, 0.0))

    def _exact_row(
        self, reward: Reward, sign: int, discount: float, force: Fraction, pair: int
    ) -> Row:
        pairs = self.pairs
        if pair == pairs.n_pairs:
            return Fraction(0), {}
        outcomes, targets, _ = pairs.row(pair)
        if (durations := self.model.durations) is not None or not len(targets):
            earned, moves = stored_row(pairs, reward, sign, pair)
            if discount == 1 or durations is None or not len(targets):
                return earned, moves
            power = _DIGITS.power(Decimal(discount), Decimal(durations[pair]))
            kept = Fraction(max(power, Decimal("1e-1000")) if discount else 0)
            return earned, {to: kept * p for to, p in moves.items()} | {pairs.n_states: 1 - kept}
        rates: Any = self.model.rates if force else self.weights
        moves = defaultdict[int, Fraction](Fraction, {pairs.n_states: force} if force else {})
        for outcome, target in enumerate(targets.tolist(), outcomes.start):
            moves[target] += Fraction(rates[outcome])
        earned = Fraction(0)
        for weight, one in reward.terms():
            amount = stored_row(pairs, Reward(one.of_state, one.of_pair), 1, pair)[0]
            if one.of_outcome is not None:
                paid = zip(rates[outcomes], one.of_outcome[outcomes], strict=True)
                amount += sum(Fraction(rate) * Fraction(x) for rate, x in paid)
            earned += Fraction(weight) * amount
        total = sum(moves.values())
        return sign * earned / total, {target: rate / total for target, rate in moves.items()}

    def _speed(self) -> float:
        fastest = 1 / self.mean_stays()[self.is_live].min(initial=np.inf)
        return float(np.ldexp(1.0, np.frexp(1.01 * fastest)[1]))

    def per_unit_time(self, per_stay: DoubleDouble) -> DoubleDouble:
        """The rewards of `uniformised`."""
        scales = np.where(self.is_live, 1 / self.mean_stays(), self._speed())
        sizes = np.maximum(per_stay.sizes * scales, (per_stay.sizes > 0) * underflow())
        return DoubleDouble(per_stay.high * scales, None, sizes, per_stay.roundings)

    def by_time(self, mixture: PolicyWeights) -> PolicyWeights:
        """For `uniformised`. Drawn at each jump, an action takes time in proportion to its stay."""
        shares = mixture.weights * self.mean_stays()[mixture.pairs]
        owner = row_indices(mixture.offsets)
        return PolicyWeights.of(*mixture[:2], shares / np.bincount(owner, shares)[owner])

    def with_end(self, mixture: PolicyWeights) -> PolicyWeights:
        """For `problem` with a discount."""
        offsets, pairs, weights = mixture
        ended = np.append(offsets, len(pairs) + 1), np.append(pairs, self.pairs.n_pairs)
        return PolicyWeights.of(*ended, np.append(weights, 1))

    def uniformised(self) -> tuple[Pairs, float]:
        """A model whose steps are all of one length, and how many make a unit of time."""
        pairs, stays, speed = self.pairs, self.mean_stays(), self._speed()
        moves = self.weights / speed
        if not self.has_rates:
            moves /= stays[self.pair_of_outcome]
        rest = 1 - group_sums(pairs.first_outcome, moves).high
        return Pairs.of(
            self._longer_rows(),
            self._appended(pairs.targets, pairs.state_of_pair()[self.is_live]),
            self._appended(moves.clip(underflow()), rest[self.is_live]),
            first_pair=pairs.first_pair,
        ), speed

    def widened(
        self, gains: Bounds, lesser_side: Floats | float, error: float, is_mixed: bool
    ) -> Bounds:
        """From the gains of `uniformised` to the true ones. Its rewards may be off by `error`.

        A stay that is off by a relative e moves a policy's gain by 2e times its mean of |reward|.
        So does a move that is, for each state (the Markov chain tree theorem). Rates give no such
        moves, but durations and random policies do. That mean is at most |gain| + 2 `lesser_side`,
        a bound on the mean of the positive rewards or of the negative ones.
        """
        pairs = self.pairs
        states = pairs.n_states if is_mixed or not self.has_rates else 0
        share = (2 * pairs.longest_row() + 16) * ROUNDOFF * 4 + 8 * states * ROUNDOFF * (
            1 + 3 * is_mixed
        )
        margin = 2 * share * lesser_side + error
        margins = np.where(self.model.terminal, 0.0, margin)
        lower = gains.lower - share * np.abs(gains.lower) - margins
        return gains._replace(
            lower=lower, upper=gains.upper + share * np.abs(gains.upper) + margins
        )


def _per_stay(
    reward: Reward, pairs: Pairs, weights: Floats, scales: Floats, totals: DoubleDouble
) -> DoubleDouble:
    """What accrues during a stay, and the mean of what its jump pays."""
    total = DoubleDouble(np.zeros(pairs.n_pairs))
    of_state = None if reward.of_state is None else reward.of_state[pairs.state_of_pair()]
    for amounts in (of_state, reward.of_pair):
        if amounts is not None:
            scaled = amounts * scales
            part = quotients(scaled, totals)
            part.sizes[(scaled == 0) & (amounts != 0)] = underflow()
            total = total.plus(part)
    if reward.of_outcome is None:
        return total
    return total.plus(DoubleDouble(reward.of_outcome).means(pairs.first_outcome, weights))
