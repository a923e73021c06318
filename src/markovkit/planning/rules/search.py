"""Cost-sensitive learning of a decision list, by local search on a sample of states.

Rules are inserted greedily, and after each all are tuned again, a condition at a time, as boxes
are in PRIM (Friedman and Fisher 1999, Bump hunting in high-dimensional data).
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np

from markovkit.numerics.arrays import Floats, Indices, Mask
from markovkit.numerics.jit import kernel
from markovkit.planning.rules.decision_list import Choice, Condition, DecisionList, Rule
from markovkit.planning.rules.variables import Feature, Variables

MOST_CONDITIONS, MOST_NAMES = 3, 12

_SHORTLIST, _PASSES = 2, 3
_SPARE = 1  # a list that is too long may yet be shortened
_NEARLY = 20  # so few mistakes are worth another start
_SOFTENED = 0.2  # what harm counts for at first, since later conditions may cut it away

Conditions = tuple[Condition, ...]
T = TypeVar("T")


class Search:
    """`costs` and `applies` are [choice, case]. A rule is passed over where it does not apply.

    Each rule or condition must save a share, the `price`, of the cost that is left plus a `floor`.
    """

    price, floor = 0.01, 0.0

    def __init__(
        self,
        values: dict[Feature, Floats],
        variables: Variables,
        choices: list[Choice],
        costs: Floats,
        applies: Mask,
    ) -> None:
        self._values, self._choices, self._costs, self._applies = values, choices, costs, applies
        self._row = {choice: at for at, choice in enumerate(choices)}
        self._tiny = 1e-12 * float(costs.max(0).sum()) or 1.0
        ranked = {feature: np.unique(x, return_inverse=True) for feature, x in values.items()}
        self._listed = {x: ranked.pop(x) for x in values if variables.names_of(x) is not None}
        self._ordered = [(feature, x[~np.isnan(x)]) for feature, (x, _) in ranked.items()]
        ranks = [ranks for _, ranks in ranked.values()]
        self._ranks = np.array(ranks, np.int32).reshape(len(ranks), costs.shape[1])
        self._counts = np.array([len(x) for _, x in self._ordered], np.int32)
        self._sums = np.empty(costs.shape[1] + 1)
        self._inside = lru_cache(4096)(self._meeting)
        self.case_costs = lru_cache(256)(self._case_costs)

    def single_rules(self) -> list[DecisionList]:
        """From the best to the worst."""
        return sorted(((Rule((), choice),) for choice in self._choices), key=self.score)

    def _case_costs(self, rules: DecisionList) -> Floats:
        costs: Floats = self._costs[self._row[rules[0].choice]]
        if len(rules) == 1:
            return costs
        return np.where(self._fires(rules[0]), costs, self.case_costs(rules[1:]))

    def score(self, rules: DecisionList) -> float:
        size = sum(_size(rule) for rule in rules)
        return float(self._left(rules) * (1 + self.price) ** size)

    def improved(self, rules: DecisionList, most: int) -> DecisionList:
        """Grown, and then with its weakest rule exchanged for as long as that helps."""
        rules = self._grown(self._tuned(rules), most)
        for _ in range(_PASSES if len(rules) > 2 else 0):
            weaker = min((_without(rules, at) for at in range(len(rules) - 1)), key=self.score)
            if self.score(other := self._grown(self._tuned(weaker), most)) >= self.score(rules):
                break
            rules = other
        return rules

    def faultless(
        self, most: int, known: DecisionList = (), starts: int = 4
    ) -> DecisionList | None:
        """A short list without mistakes, where one costs 1 or more, and a tie far less."""
        self.price, best = 0.001, None
        for seed in ([known] * bool(known) + self.single_rules())[:starts]:
            rules = self.improved(seed, (len(best) if best else most) + _SPARE)
            if (mistakes := (self.case_costs(rules) >= 1).sum()) > _NEARLY and best is None:
                return None
            if mistakes:
                continue
            for at in reversed(range(len(rules) - 1)):  # some may only break ties
                if at < len(rules) - 1:
                    shorter = self._tuned(_without(rules, at))
                    rules = shorter if self.case_costs(shorter).max() < 1 else rules
            if len(best := min(best or rules, rules, key=lambda x: (len(x), self.score(x)))) <= 2:
                break
        return self.turned(best) if best and len(best) <= most else None

    def turned(self, rules: DecisionList) -> DecisionList:
        """With the last two rules exchanged, if that leaves the plainer choice for "otherwise"."""
        if len(rules) < 2 or len(rules[-2].conditions) != 1:
            return rules
        ((feature, test, _),), choice = rules[-2]
        if test in ("in", "not in") or np.isnan(found := self._values[feature]).any():
            return rules
        others = found[~self._inside(rules[-2].conditions)]
        if not len(others) or _plainness(choice) >= _plainness(rules[-1].choice):
            return rules
        if test == "at most":
            opposite = Condition(feature, "at least", (float(others.min()),))
        else:
            opposite = Condition(feature, "at most", (float(others.max()),))
        other = (*rules[:-2], Rule((opposite,), rules[-1].choice), Rule((), choice))
        return other if (self.case_costs(other) <= self.case_costs(rules)).all() else rules

    def _grown(self, rules: DecisionList, most: int) -> DecisionList:
        for _ in range(2 * most):  # tuning may drop a rule
            if len(rules) >= most or self.case_costs(rules).sum() <= self._tiny:
                break
            longer = min(self._insertions(rules), key=self.score, default=rules)
            if longer == rules or self.score(longer := self._tuned(longer)) >= self.score(rules):
                break
            rules = longer
        return rules

    def _insertions(self, rules: DecisionList) -> Iterator[DecisionList]:
        last, toll = len(rules) - 1, self._toll(rules)
        for at in sorted({0, last // 3, last // 2, max(last - 1, 0), last}):
            gains = self._gains(rules[:at], rules[at:])
            hopes = np.maximum(gains, 0).sum(1)
            hopeful = [row for row in np.argsort(-hopes, kind="stable")[:40] if hopes[row] > 0]
            by_one_cut = sorted(hopeful, key=lambda row: -self._cut(gains[row], ())[0])
            for row in dict.fromkeys([*by_one_cut[:_SHORTLIST], *hopeful[:_SHORTLIST]]):
                for seed in dict.fromkeys(self._seeds(gains[row])):
                    box = self._box(gains[row], seed, toll)
                    yield (*rules[:at], Rule(box, self._choices[row]), *rules[at:])

    def _seeds(self, gains: Floats) -> Iterator[Conditions]:
        """No first cut may gain by itself, so harm is played down, or one case must stay inside."""
        yield self._box(np.maximum(gains, _SOFTENED * gains), (), 0.0)
        pinned = gains.copy()
        pinned[gains.argmax()] = np.abs(gains).sum()
        yield self._box(pinned, (), 0.0)

    def _tuned(self, rules: DecisionList) -> DecisionList:
        least = self.score(rules)
        for _ in range(_PASSES):
            before = rules
            for at in reversed(range(len(rules))):
                for other in self._neighbours(rules, at):
                    if (score := self.score(other)) < least:
                        rules, least = other, score
            if rules is before:
                break
        return rules

    def _neighbours(self, rules: DecisionList, at: int) -> Iterator[DecisionList]:
        """Lists that differ in this rule alone."""
        above, (conditions, choice), below = rules[:at], rules[at], rules[at + 1 :]
        if not below:
            totals = np.einsum("ij,j", self._costs, self._passed(above).astype(float))
            yield (*above, Rule((), self._choices[totals.argmin()]))
            if above:
                yield (*above[:-1], Rule((), above[-1].choice))
            return
        gains, toll = self._gains(above, below), self._toll(rules)
        best = np.einsum("ij,j", gains, self._inside(conditions).astype(float)).argmax()
        for row in dict.fromkeys([self._row[choice], int(best)]):
            yield (
                *above,
                Rule(self._box(gains[row], conditions, toll), self._choices[row]),
                *below,
            )
        yield (*above, *below)
        if above:
            yield (*above[:-1], rules[at], above[-1], *below)

    def _toll(self, rules: DecisionList) -> float:
        return self.price * self._left(rules)

    def _left(self, rules: DecisionList) -> float:
        return float(self.case_costs(rules).sum()) + self.floor + self._tiny

    def _gains(self, above: DecisionList, below: DecisionList) -> Floats:
        """What each choice would save in each case, in a rule between these."""
        gains: Floats = self.case_costs(below) - self._costs
        gains *= self._applies & self._passed(above)
        return gains

    def _box(self, gains: Floats, conditions: Conditions, toll: float) -> Conditions:
        """Conditions that enclose much gain, less a toll for each."""

        def worth(box: Conditions) -> float:
            return float((gains * self._inside(box)).sum()) - toll * sum(map(_weight, box))

        most = worth(conditions)
        for _ in range(2 * MOST_CONDITIONS):
            boxes = [_without(conditions, at) for at in range(len(conditions))]
            for kept in [*boxes, conditions][:MOST_CONDITIONS]:
                if (cut := self._cut(gains, kept)[1]) is not None:
                    boxes.append((*kept, cut))
            if not boxes or (found := worth(best := max(boxes, key=worth))) <= most:
                break
            conditions, most = best, found
        return tuple(
            sorted(conditions, key=lambda x: (x.feature.less or 0, x.feature.added, x.test))
        )

    def _cut(self, gains: Floats, within: Conditions) -> tuple[float, Condition | None]:
        """The one further condition that keeps the most gain, and that gain."""
        gains = gains * self._inside(within) if within else gains
        most, at, rank, is_upper = _best_threshold(self._ranks, self._counts, gains, self._sums)
        best = None
        if at >= 0:
            feature, distinct = self._ordered[at]
            best = Condition(
                feature, "at least" if is_upper else "at most", (float(distinct[rank]),)
            )
        for feature, (distinct, ranks) in self._listed.items():
            sums = np.bincount(ranks, gains) * (distinct >= 0)
            order = np.argsort(sums, kind="stable")
            good, bad = order[::-1][:MOST_NAMES], order[:MOST_NAMES]
            good, bad = good[sums[good] > 0], bad[sums[bad] < 0]
            tests: Any = [
                (sums[good].sum(), "in", good),
                (gains.sum() - sums[bad].sum(), "not in", bad),
            ]
            for gain, test, names in sorted(tests, key=lambda x: len(x[2]) * (1 + (x[1] != "in"))):
                if len(names) and gain > most + 1e-9 * abs(most):
                    most, best = (
                        gain,
                        Condition(feature, test, tuple(sorted(distinct[names].tolist()))),
                    )
        return most, best

    def _meeting(self, conditions: Conditions) -> Mask:
        if not conditions:
            return np.ones(self._costs.shape[1], np.bool_)
        last = conditions[-1]
        return self._inside(conditions[:-1]) & last.holds(self._values[last.feature])

    def _fires(self, rule: Rule) -> Mask:
        fires: Mask = self._inside(rule.conditions) & self._applies[self._row[rule.choice]]
        return fires

    def _passed(self, rules: DecisionList) -> Mask:
        passed = np.ones(self._costs.shape[1], np.bool_)
        for rule in rules:
            passed &= ~self._fires(rule)
        return passed


def _without(items: tuple[T, ...], at: int) -> tuple[T, ...]:
    return items[:at] + items[at + 1 :]


@lru_cache(4096)
def _weight(condition: Condition) -> float:
    return 1 + 0.2 * condition.feature.is_derived + 0.05 * (len(condition.values) - 1)


@lru_cache(4096)
def _size(rule: Rule) -> float:
    return 1 + sum(map(_weight, rule.conditions)) + 0.5 * (rule.choice.feature is not None)


def _plainness(choice: Choice) -> tuple[bool, float]:
    """Lower is plainer: a model's first action is commonly to do nothing."""
    return choice.feature is not None, choice.value


@kernel
def _best_threshold(
    ranks: Indices, counts: Indices, gains: Floats, sums: Floats
) -> tuple[float, int, int, bool]:
    """The gain, feature, rank and side of the best cut, or the feature -1 if none is a help.

    A case without a value has the rank `counts[feature]`, and is on neither side.
    """
    most, best = 0.0, (-1, 0, False)
    for case in range(len(gains)):
        most += gains[case]
    for feature in range(len(counts)):
        count = counts[feature]
        for rank in range(count + 1):
            sums[rank] = 0.0
        for case in range(len(gains)):
            sums[ranks[feature, case]] += gains[case]
        below = above = 0.0
        for rank in range(count):
            below += sums[rank]
            above += sums[count - 1 - rank]
            if below > most + 1e-12 * abs(most):
                most, best = below, (feature, rank, False)
            if above > most + 1e-12 * abs(most):
                most, best = above, (feature, count - 1 - rank, True)
    return most, best[0], best[1], best[2]
