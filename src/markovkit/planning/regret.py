"""What a policy of one model gives up against the optimum of another.

A policy is optimal from the start just if it is so from every state that it may reach (Bellman's
principle). So the regret is the greatest in any such state: that at the start is thinned by the
chance of getting there, and may be lost in rounding.
"""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from markovkit.models.model import Model
from markovkit.models.policy import Policy
from markovkit.numerics.arrays import Floats, Integers, Mask
from markovkit.numerics.graph.traversal import among, reachable
from markovkit.numerics.policy_weights import PolicyWeights, induced_chain
from markovkit.planning.solution import Estimate, Solution

_SAME = 1e-9  # chances that differ by less do so by rounding
_WITHIN = 3e-8  # of a total: a random policy meets a limit, and its optimum, only so closely


class Regret(NamedTuple):
    size: float = 0.0
    error: float = 0.0  # a bound on that of `size`

    @property
    def is_sure(self) -> bool:
        """Whether the policy is provably beaten, which in a tie it never is."""
        return self.size > self.error


def regret(
    policy: Policy, best: Solution, options: dict[str, Any], evaluate: Callable[[Policy], Solution]
) -> Regret:
    """Infinite if the policy does not say what to do somewhere on its way.

    `best` was solved with the `options`. Under limits the regret may be by how much one is missed,
    and with a temperature it is the greatest change in a chance.
    """
    carried, start = _Carried(policy, best), best.start
    assert start is not None
    if policy.horizon is not None and best.policy.horizon is None:
        return Regret(math.inf)
    limits = [
        (sign, name, limit)
        for sign, side in ((1, "at_most"), (-1, "at_least"))
        for name, limit in (options.get(side) or {}).items()
    ]
    is_robust = options.get("uncertainty") is not None or best.model.lower_chances is not None
    differing, change = {}, 0.0
    for step, rule, reached in carried.walk():
        if rule.silent[reached].any():
            return Regret(math.inf)
        # Nature may also lead where the model's own chances do not.
        if most := float(rule.change[slice(None) if is_robust else reached].max(initial=0)):
            differing[step], change = np.packbits(reached), max(change, most)
    if not differing:
        return Regret()
    if temperature := options.get("temperature"):  # only the logit is best, by a very flat margin
        return Regret(change, _SAME + 4 * float((best.upper - best.lower).max()) / temperature)
    kept = evaluate(carried.policy())
    # The principle fails where limits tie the states together, or nature keeps away from some.
    if is_robust or limits or math.isinf(start.value):
        found = [_shortfall(np.array([start]).T, np.array([kept.start]).T, best.minimize)]
        if limits and math.isfinite(start.value):
            found = [Regret(found[0].size, found[0].error + _WITHIN * abs(start.value))]
        found += [_excess(kept.totals[name], limit, sign) for sign, name, limit in limits]
    else:
        found = []
        for step, packed in differing.items():
            states = np.flatnonzero(np.unpackbits(packed))
            both = (_estimates(one.at(step), states) for one in (best, kept))
            found.append(_shortfall(next(both), next(both), best.minimize))
    return max(found, key=lambda one: one.size - one.error)


def _estimates(solution: Solution, states: Integers) -> Floats:
    return np.array([solution.values[states], solution.lower[states], solution.upper[states]])


def _shortfall(best: Floats, kept: Floats, minimize: bool) -> Regret:
    """In the state where it is surest. Each has the rows value, lower and upper."""
    high, low = (kept, best) if minimize else (best, kept)
    with np.errstate(invalid="ignore"):  # equal infinities lose nothing
        sure = np.fmax(high[1] - low[2], 0)
    if not sure[at := sure.argmax()]:
        return Regret()
    size = float(high[0, at] - low[0, at])
    return Regret(size, size - float(sure[at]) if math.isfinite(size) else 0.0)


def _excess(total: Estimate, limit: float, sign: int) -> Regret:
    width = total.upper - total.lower if math.isfinite(total.value) else 0.0
    return Regret(sign * (total.value - limit), width + _WITHIN * abs(limit))


class _Rule(NamedTuple):
    """One step of a policy that is carried over."""

    mixture: PolicyWeights  # that of the best policy, where it is silent
    silent: Mask  # the state is new and has a choice, or the action is gone
    change: Floats  # for each state, the most that a chance of `mixture` differs from the best's


class _Carried:
    """A policy in the model of `best`, matched by the names of the states and the actions."""

    def __init__(self, source: Policy, best: Solution) -> None:
        self._source, self._best, self._matched = source, best, lru_cache(1)(_matched)

    def policy(self) -> Policy:
        model, steps, first = self._best.model, self._best.policy.horizon, self._rule(0).mixture
        if steps is None:
            return Policy.from_weights(model, first)
        return Policy.from_steps(model, steps, first, lambda step: self._rule(step).mixture)

    def walk(self) -> Iterator[tuple[int, _Rule, Mask]]:
        """Each step's rule, and the states in which it may be used. Without a horizon, just one."""
        model, objective, steps = self._best.model, self._best.objective, self._best.policy.horizon
        is_open = ~model.terminal
        for states in objective.stops_at:
            is_open &= ~model.select(states)
        assert model.start is not None
        reached, looks_ahead = (
            is_open & (model.start > 0),
            objective.discount_or(model.discount) > 0,
        )
        if steps is None:
            rule = self._rule(0)
            if looks_ahead and reached.any():
                moves = induced_chain(model.pairs, rule.mixture).matrix()
                reached[is_open] = reachable(among(moves, is_open), reached[is_open])
            yield 0, rule, reached
        for step in range(steps or 0):
            yield step, (rule := self._rule(step)), reached
            taken = rule.mixture.pairs[np.repeat(reached, np.diff(rule.mixture.offsets))]
            targets = self._best.policy.at(step).model.pairs.transitions(taken).targets
            reached = is_open & (np.bincount(targets, minlength=len(is_open)) > 0)
            if not (looks_ahead and reached.any()):
                return

    def _rule(self, step: int) -> _Rule:
        best, horizon = self._best.policy.at(step), self._source.horizon
        pairs, (offsets, best_pairs, best_weights) = best.model.pairs, best.pair_weights
        is_covered = horizon is None or step < horizon
        source = self._source.at(step if is_covered else 0)
        new_pair, new_state, has_choice = self._matched(source.model, best.model)
        _, old, weights = source.pair_weights
        weights = weights * (is_covered & (new_pair[old] >= 0))
        is_gap = np.bincount(new_state[old], weights, pairs.n_states) < 1 - _SAME
        own, lent = (weights > 0) & ~is_gap[new_state[old]], np.repeat(is_gap, np.diff(offsets))
        used = np.append(new_pair[old[own]], best_pairs[lent])
        order = np.argsort(used, kind="stable")
        used, weights = used[order], np.append(weights[own], best_weights[lent])[order]
        mixture = PolicyWeights.of(np.searchsorted(used, pairs.first_pair), used, weights)
        chances = np.zeros(pairs.n_pairs)
        chances[best_pairs] = best_weights
        change = np.maximum.reduceat(np.abs(weights - chances[used]), mixture.offsets[:-1])
        return _Rule(mixture, is_gap & has_choice, change)


def _matched(old: Model, new: Model) -> tuple[Integers, Integers, Mask]:
    """Each old pair's new place or -1, and its new state; and where either model has a choice."""
    states = new.states.find_all(old.states)
    has_choice = np.append(np.diff(new.pairs.first_pair) > 1, False)
    has_choice[states] |= np.diff(old.pairs.first_pair) > 1
    state = states[old.pairs.state_of_pair()]
    action = np.append(new.actions.find_all(old.actions), -1)[old.action_of_pair]
    stride = np.int64(len(new.actions) + 1)
    keys, wanted = new.pairs.state_of_pair() * stride + new.action_of_pair, state * stride + action
    places = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
    is_found = (keys[places] == wanted) & (action >= 0)
    return np.where(is_found, places, -1), state.clip(0), has_choice[:-1]
