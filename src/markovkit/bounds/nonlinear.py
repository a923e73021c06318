"""Robust, logit and risk-averse backups: the Bellman operator with another mean or maximum.

    robust        (Tv)(s) = max over a of min over p of E[r + g v]        (Iyengar 2005)
    logit         (Tv)(s) = t log sum over a of exp(E[r + g v] / t)       (Rust 1987)
    risk-averse   (Tv)(s) = max over a of -log E exp(-b (r + g v)) / b    (Howard and Matheson 1972)

Each keeps order, and T(v + c) = Tv + g c. MacQueen's bounds and backward induction need no more.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from markovkit.bounds.bellman import Backup, Bellman
from markovkit.bounds.nature import NOTHING, Nature, extent, replies
from markovkit.bounds.problem import Problem
from markovkit.models.rewards import Reward
from markovkit.numerics.arrays import (
    Floats,
    Indices,
    frozen,
    largest_magnitude,
    offsets_from,
    row_indices,
)
from markovkit.numerics.double_double import ROUNDOFF, DoubleDouble, underflow
from markovkit.numerics.jit import inline, kernel, u32, u64
from markovkit.numerics.pairs import Pairs, row_range, target_of
from markovkit.numerics.policy_weights import PolicyWeights, induced_chain
from markovkit.numerics.rows import row_rounding
from markovkit.numerics.threads import parallel_map


@dataclass(frozen=True, eq=False)
class NonlinearProblem(Problem):
    """`rewards` leaves out what is `paid` by outcome, but its sizes cover all that a step earns."""

    nature: Nature | None = None
    aversion: float = 0.0  # to the return from step 0
    temperature: float = 0.0
    paid: Floats = field(default_factory=NOTHING.view)
    # By pair: the most that an outcome pays before anything cancels, and a random policy's weight.
    paid_sizes: Floats = field(default_factory=NOTHING.view)
    shares: Floats = field(default_factory=NOTHING.view)
    reward_errors: Floats = field(default_factory=NOTHING.view)  # beyond their own rounding
    first_step: int = 0
    is_linear: ClassVar[bool] = False

    @classmethod
    def of(cls, pairs: Pairs, reward: Reward, sign: int, **operator: Any) -> "NonlinearProblem":
        paid = None if operator["temperature"] else reward.of_outcome
        rewards = (
            (reward if paid is None else reward.without_outcomes()).expected(pairs).times(sign)
        )
        more = operator["temperature"] * np.log(np.diff(pairs.first_pair))[pairs.state_of_pair()]
        if paid is not None:
            parts = ((w, x.of_outcome) for w, x in reward.terms() if x.of_outcome is not None)
            sizes, by_row = (
                sum(abs(weight * part) for weight, part in parts),
                np.zeros(pairs.n_rows),
            )
            np.maximum.at(by_row, row_indices(pairs.first_outcome), sizes)
            more = operator["paid_sizes"] = by_row[pairs.row_of_pair] * len(reward.terms())
            operator["paid"] = frozen(sign * paid, np.float64)
        errors = _errors_of(rewards)
        if more.any():  # the least of them gives a scale where all that is chosen pays nothing
            is_live = (np.diff(pairs.first_outcome) > 0)[pairs.row_of_pair]
            more = more.clip(more[more > 0].min()) * is_live
            rewards = rewards._replace(abs_sum=rewards.sizes + more)
        return cls(pairs, rewards, reward_errors=errors, **operator)

    def under(self, mixture: PolicyWeights) -> "NonlinearProblem":
        """The pairs that the policy uses stay apart, since their mean is not that of their rows."""
        return replace(
            self,
            pairs=self.pairs.select(mixture.pairs, mixture.offsets),
            rewards=self.rewards.take(mixture.pairs),
            reward_errors=self.reward_errors[mixture.pairs],
            paid_sizes=self.paid_sizes[mixture.pairs] if len(self.paid) else NOTHING,
            shares=NOTHING if mixture.is_deterministic else mixture.weights,
        )

    def less(self, base: Floats, discount: float) -> "NonlinearProblem":
        """Nature must see what each outcome changes, so it is paid the differences of `base`."""
        if self.nature is None:
            rewards = self.advantages(DoubleDouble(base), discount)
            return replace(self, rewards=rewards, reward_errors=_errors_of(rewards))
        first, outcomes, targets, _ = self.pairs.transitions()
        pair_of, here = row_indices(first), base[self.pairs.state_of_pair()]
        ahead = DoubleDouble(here * (np.diff(first) > 0)).times(discount)
        rewards = self.rewards.plus(ahead).plus(DoubleDouble(-here))
        paid, sizes = np.zeros(self.pairs.n_outcomes), np.zeros(self.pairs.n_pairs)
        paid[outcomes] = discount * (base[targets] - here[pair_of])
        np.maximum.at(sizes, pair_of, np.abs(paid[outcomes]))
        if len(self.paid):
            paid, sizes = paid + self.paid, sizes + self.paid_sizes
        changed: Any = {"paid": frozen(paid, np.float64), "paid_sizes": sizes}
        return replace(self, rewards=rewards, reward_errors=_errors_of(rewards), **changed)

    def bellman(self, discount: float, threads: int | None) -> "NonlinearBellman":
        return NonlinearBellman(self, discount, threads)

    def is_stationary(self, discount: float) -> bool:
        return not self.aversion or discount == 1

    def keeps_signs(self) -> bool:
        return self.nature is not None and not len(self.paid)

    def pair_values(self, values: Floats, discount: float, step: int = 0) -> Floats:
        if self.nature is None or np.isfinite(values).all():
            return self.bellman(discount, None).from_step(step).pair_values(values)
        is_infinite = np.isinf(values)
        risks = self.nature.means(self.pairs, np.sign(values) * is_infinite)
        finite = self.pair_values(values.clip(-1e280, 1e280), discount)
        return np.where(risks != 0, np.copysign(np.inf, risks), finite)


def _errors_of(rewards: DoubleDouble) -> Floats:
    errors = rewards.roundings * (ROUNDOFF**2 * rewards.sizes + underflow() * (rewards.sizes > 0))
    return np.where(errors > ROUNDOFF * np.abs(rewards.high), errors, 0.0)


class NonlinearBellman(Bellman):
    """A value for every pair, and then one for every state. No pair is skipped."""

    steps_per_call = 1

    def __init__(self, problem: NonlinearProblem, discount: float, threads: int | None) -> None:
        self.problem, self.pairs, self.comm = problem, problem.pairs, problem.comm
        self.discount, self.threads, pairs = discount, threads, problem.pairs
        self.rewards, self._blocks = frozen(problem.rewards.high, np.float64), pairs.blocks(threads)
        self._reward_error = float(problem.reward_errors.max())
        self._longest, self._most_pairs = pairs.longest_row(), int(np.diff(pairs.first_pair).max())
        is_mixed = len(problem.shares) or problem.temperature
        self._base = 4 * row_rounding(self._longest + self._most_pairs * bool(is_mixed))
        self.row_rounding = self._base  # it grows where a pivot outweighs its mean
        self._pivots, self._means = np.zeros(pairs.n_pairs, np.int32), np.empty(pairs.n_pairs)
        self._choices = pairs.first_pair[:-1].astype(np.int32)
        self.from_step(0)

    def from_step(self, step: int) -> "NonlinearBellman":
        self._theta = -self.problem.aversion * self.discount ** (self.problem.first_step + step)
        return self

    def first_backup(self) -> Backup:
        return self.backup(np.zeros(self.pairs.n_states))

    def backup(self, values: Floats) -> Backup:
        problem, Tv, choices = self.problem, np.empty_like(values), self._choices.copy()
        is_logit = problem.temperature and not len(problem.shares) and self.pairs.has_choices
        weights = np.empty(self.pairs.n_pairs if is_logit else 0)
        given = frozen(values, np.float64), Tv, choices, weights
        found = zip(*parallel_map(self._backup_block, self._blocks, *given), strict=True)
        excess, least, most, largest, switches = map(np.array, found)
        self._choices, size = choices, np.abs(values).max()
        self.row_rounding = max(self.row_rounding, self._base * (1 + excess.max()))
        # A mean of pairs rounds by their own sizes, which its own may not show.
        size += largest.max() + problem.temperature * math.log(self._most_pairs)
        size += self._paid_size(Tv, size)
        lost = underflow() * self._base / ROUNDOFF * bool(size)
        rounding = float(2 * self._base * size + lost + self._reward_error)
        mixture = None
        if is_logit:
            offsets = offsets_from((weights > 0).astype(np.int64))[self.pairs.first_pair]
            mixture = PolicyWeights.of(offsets, np.flatnonzero(weights), weights[weights > 0])
        changes = float(least.min()), float(most.max()), int(switches.sum())
        return Backup(values, Tv, choices, *changes, rounding, mixture)

    def pair_values(self, values: Floats) -> Floats:
        parallel_map(self._fill_means, self._blocks, frozen(values, np.float64), None)
        return np.asarray(self.rewards + self._means)

    def chances(self, values: Floats, chosen: PolicyWeights | None = None) -> Floats:
        """Nature's reply, by outcome: for the pairs that are chosen, or for all."""
        if chosen is not None:
            return self.problem.under(chosen).bellman(self.discount, self.threads).chances(values)
        chances = np.zeros(self.pairs.n_outcomes)
        parallel_map(self._fill_means, self._blocks, frozen(values, np.float64), chances)
        return chances

    def linearised(self, step: Backup) -> Pairs:
        """The chain whose backup is the derivative of this one. Risk aversion has none here."""
        pairs, shares = self.pairs, self.problem.shares
        mixture = step.mixture or PolicyWeights.deterministic(step.choices)
        if len(shares):
            mixture = PolicyWeights.of(pairs.first_pair, np.arange(pairs.n_pairs), shares)
        if self.problem.nature is not None:
            chances = frozen(self.chances(step.v, mixture), np.float64)
            pairs = pairs._replace(probabilities=chances)
        return induced_chain(pairs, mixture).without_rare(1e-20)

    def _paid_size(self, Tv: Floats, size: float) -> float:
        """Of the pairs that may count, so that a huge penalty on one that loses widens nothing."""
        sizes = self.problem.paid_sizes
        if not len(sizes) or len(self.problem.shares):
            return largest_magnitude(sizes)
        highest = self.rewards + self._means + 4 * self._base * (sizes + size)
        return largest_magnitude(sizes[highest >= Tv[self._owners]])

    @cached_property
    def _owners(self) -> Indices:
        return self.pairs.state_of_pair()

    def _backup_block(self, begin: int, end: int, values: Floats, *results: Any) -> tuple[Any, ...]:
        problem, excess = self.problem, self._fill_means(begin, end, values, None)
        rule = problem.shares, problem.temperature, self._theta, np.empty(self._most_pairs)
        terms: Any = self.pairs.first_pair, self.rewards, self._means, *rule, values, *results
        return excess, *_choose(begin, end, *terms)

    def _fill_means(self, begin: int, end: int, values: Floats, chances: Floats | None) -> float:
        problem, keys = self.problem, np.empty(self._longest)
        terms = problem.paid, self.discount, values
        if problem.nature is None:
            _soft_means(begin, end, self.pairs, self._theta, *terms, self._means, keys)
            return 0.0
        results = self._pivots, self._means, np.empty(0) if chances is None else chances
        return replies(begin, end, self.pairs, problem.nature, *terms, *results, keys)


@kernel
def _soft_means(
    begin: int,
    end: int,
    pairs: Pairs,
    theta: float,
    paid: Floats,
    discount: float,
    values: Floats,
    means: Floats,
    keys: Floats,
) -> None:
    for pair in range(u64(pairs.first_pair[begin]), u64(pairs.first_pair[end])):
        first, count = extent(pairs, pairs.row_of_pair[pair])
        for at in range(count):
            keys[at] = discount * values[u32(target_of(pairs, pair, first + at))]
            keys[at] += paid[first + at] if len(paid) else 0.0
        means[pair] = _soft_mean(theta, pairs.probabilities, first, count, keys)


@inline
def _soft_mean(theta: float, weights: Floats, first: Any, count: Any, keys: Floats) -> float:
    """log E exp(theta x) / theta. Nothing cancels, so it errs by roundings of the keys alone."""
    mean, least, most = 0.0, np.inf, -np.inf
    for at in range(count):
        mean += weights[first + at] * keys[at]
        least, most = min(least, keys[at]), max(most, keys[at])
    if not abs(theta) * (most - least) > ROUNDOFF:
        return mean
    top, total = most if theta > 0 else least, 0.0
    if theta * (mean - top) > -0.5:  # the sum is near 1, by Jensen's inequality
        for at in range(count):
            total += weights[first + at] * math.expm1(theta * (keys[at] - top))
        return top + math.log1p(total) / theta
    for at in range(count):  # the factor keeps a rare term from underflowing
        total += 2.0**500 * weights[first + at] * math.exp(theta * (keys[at] - top))
    is_tiny = total < 2.0**-400
    return (
        top
        + (math.log(total) - 500 * math.log(2) if is_tiny else math.log(total / 2.0**500)) / theta
    )


@kernel
def _choose(
    begin: int,
    end: int,
    first_pair: Any,
    rewards: Floats,
    means: Floats,
    shares: Floats,
    temperature: float,
    theta: float,
    keys: Floats,
    values: Floats,
    Tv: Floats,
    choices: Indices,
    weights: Floats,
) -> tuple[float, float, float, int]:
    least, most, largest, switches = np.inf, -np.inf, 0.0, 0
    for state in range(u64(begin), u64(end)):
        own, best = row_range(first_pair, state), -np.inf
        first = choice = u64(first_pair[state])
        for pair in own:
            value = rewards[pair] + means[pair]
            best, choice = (value, pair) if value > best else (best, choice)
        if len(shares):
            entropy = 0.0
            for pair in own:
                keys[pair - first] = rewards[pair] + means[pair]
                largest = max(largest, abs(keys[pair - first]))
                entropy -= shares[pair] * math.log(shares[pair]) if temperature else 0.0
            best = _soft_mean(theta, shares, first, u64(len(own)), keys) + temperature * entropy
        elif len(weights):
            total = 0.0
            for pair in own:
                weights[pair] = math.exp((rewards[pair] + means[pair] - best) / temperature)
                total += weights[pair]
            for pair in own:
                weights[pair] /= total
            best += temperature * math.log(total)
        switches += choice != choices[state]
        Tv[state], choices[state], change = best, choice, best - values[state]
        least, most, largest = min(least, change), max(most, change), max(largest, abs(best))
    return least, most, largest, switches
