"""The simplex method with generalised upper bounds (Dantzig and Van Slyke 1967).

    maximise  table[0] @ x   with   table[1:] @ x >= floors,   x >= 0,   each group's sum fixed.

One item of each group, its key, is implicit, so a basis has only a row for each floor, and a vertex
splits no more groups than that. Ours starts from any x, and keeps the items that it has unless
others gain more than a threshold.
"""

from typing import NamedTuple

import numpy as np

from markovkit.numerics.arrays import Floats, Offsets
from markovkit.numerics.jit import allocating_kernel, kernel, u64
from markovkit.numerics.pairs import row_range

_NOISE = 1e-11  # of the entries, and of each row's scale
_PASSES, _PASSES_IF_LARGE, _LARGE = 200, 3, 200  # over all items; groups
_GOLDEN = (5**0.5 - 1) / 2
_MOST_CUTS = 40  # for each floor


class Vertex(NamedTuple):
    amounts: Floats
    weights: Floats  # of the rows: 1 and the prices, or 0 and those of the shortfall
    shortfall: Floats
    is_bounded: bool = True


class Linear(NamedTuple):
    """Items after the last group are free of any sum."""

    first: Offsets
    table: Floats
    floors: Floats
    scales: Floats  # what counts as large, for each floor

    def solve(self, amounts: Floats, threshold: float) -> Vertex:
        """The best vertex, or else one with the least shortfall, in units of `scales`."""
        return self._solve(amounts, threshold, np.zeros(len(amounts)))

    def splits(self, amounts: Floats) -> list[tuple[int, int, float]]:
        """The items in use beside a key, those keys, and how much each does for any floor.

        A free item is its own key.
        """
        used = np.flatnonzero(amounts[: self.first[-1]] > 0)
        found = [
            (item, item, amounts[item] * (np.abs(self.table[1:, item]) / self.scales).max())
            for item in range(self.first[-1], len(amounts))
        ]
        groups = np.searchsorted(self.first, used, "right") - 1
        for group in np.unique(groups[:-1][np.diff(groups) == 0]):
            key, *others = sorted(used[groups == group], key=lambda item: -amounts[item])
            for item in others:
                change = np.abs(self.table[1:, item] - self.table[1:, key]) / self.scales
                found.append((item, key, amounts[item] * change.max()))
        return found

    def approach(self, amounts: Floats, weights: Floats, threshold: float) -> Floats:
        """Near the best, by Dantzig-Wolfe from these weights. Pivots move a group at a time.

        The items in use get bonuses that differ, so that ties do not all switch at once.
        """
        supplies = np.add.reduceat(amounts, self.first[:-1])
        bonus, picks, used = np.zeros(len(amounts)), list[Offsets](), np.flatnonzero(amounts > 0)
        bonus[used] = threshold * (1 - 0.5 * (used * _GOLDEN % 1))
        columns, mix = [np.einsum("ij,j", self.table, amounts)], np.ones(1)
        held = np.einsum("i,i", bonus, amounts)
        columns[0][0] += held
        for _ in range(_MOST_CUTS * len(self.floors)):
            pick, column = np.empty(len(supplies), np.int64), np.zeros(len(weights))
            _best_items(self.first, self.table, bonus, weights, supplies, pick, column)
            gain = weights @ column - (weights @ np.transpose(columns)).max()
            if picks and gain <= (0.2 * held if weights[0] else _NOISE):
                break
            picks.append(pick)
            columns.append(column)
            master = Linear(np.array([0, len(columns)]), np.transpose(columns), *self[2:])
            mix, weights = master.solve(np.append(mix, 0.0), 0.01 * held)[:2]
        found = mix[0] * amounts
        for share, pick in zip(mix[1:], picks, strict=True):
            if share:
                found[pick] += share * supplies
        return np.asarray(found)

    def inside(self, amounts: Floats, margins: Floats) -> Floats:
        """Without splits that are noise, and above the floors if the other splits can do that."""
        amounts = amounts.copy()
        for item, key, effect in self.splits(amounts):
            if effect <= 10 * _NOISE and (item == key or amounts[item] < 1e-6 * amounts[key]):
                amounts[key], amounts[item] = amounts[key] + amounts[item], 0.0
        unused = np.where(amounts > 0, 0.0, -np.inf)
        found = self._replace(floors=self.floors + margins)._solve(amounts, np.inf, unused)
        return found.amounts if (found.shortfall <= 0.1 * margins).all() else amounts

    def _solve(self, given: Floats, threshold: float, penalties: Floats) -> Vertex:
        count, k = len(given), len(self.floors)
        # The last group has an endless key, and then each floor's surplus and its shortfall.
        table = np.zeros((k, count + 2 * k + 1))
        np.divide(self.table[1:], self.scales[:, None], out=table[:, :count])
        table[:, count + 1 :] = np.hstack([-np.eye(k), np.eye(k)])
        surplus = np.einsum("ij,j", table[:, :count], given) - self.floors / self.scales
        amounts = np.concatenate([given, [np.inf], surplus.clip(0), (-surplus).clip(0)])
        gains = np.concatenate([penalties, np.zeros(k + 1), np.full(k, -1.0)])
        terms = np.append(self.first, len(amounts)), gains, table, amounts
        basis, prices, is_bounded = count + 1 + np.arange(k), np.zeros(k), True
        if (surplus < 0).any():
            _optimise(*terms, basis + k * (surplus < 0), prices, _NOISE, False)
        short = amounts[len(amounts) - k :].copy()
        is_met = bool(short.sum() <= 10 * _NOISE)
        if is_met and threshold < np.inf:
            gains[:count], gains[count + k + 1 :], amounts[count + k + 1 :] = (
                self.table[0],
                -np.inf,
                0,
            )
            is_bounded = _optimise(*terms, basis, prices, threshold, True)
        weights = np.append(float(is_met), prices.clip(0) / self.scales)
        return Vertex(amounts[:count], weights, short * self.scales, is_bounded)


@kernel
def _best_items(
    first: Offsets,
    table: Floats,
    bonus: Floats,
    weights: Floats,
    supplies: Floats,
    picks: Offsets,
    totals: Floats,
) -> None:
    for group in range(len(picks)):
        best, pick = -np.inf, u64(0)
        for item in row_range(first, group):
            score = weights[0] * bonus[item] if weights[0] else 1e-6 * _NOISE * (bonus[item] > 0)
            for row in range(u64(len(weights))):
                score += weights[row] * table[row, item]
            best, pick = (score, item) if score > best else (best, pick)
        picks[group] = pick
        totals[0] += supplies[group] * bonus[pick]
        for row in range(u64(len(weights))):
            totals[row] += supplies[group] * table[row, pick]


@allocating_kernel
def _optimise(
    first: Offsets,
    gains: Floats,
    table: Floats,
    amounts: Floats,
    basis: Offsets,
    prices: Floats,
    threshold: float,
    to_vertex: bool,
) -> bool:
    """False if there is no end to the gain. The first pass moves only the items in use."""
    k, groups = len(basis), len(first) - 1
    keys, homes = np.empty(groups, np.int64), np.full(k, groups - 1)
    for group in range(groups):
        keys[group] = first[group]
        for item in range(first[group], first[group + 1]):
            if amounts[item] > amounts[keys[group]]:
                keys[group] = item
    work, rates = np.empty((k, 2 * k)), np.empty((2, k + 1))
    _invert(gains, table, basis, homes, keys, work, prices)
    for sweep in range(_PASSES if groups < _LARGE else _PASSES_IF_LARGE):
        has_moved = sweep == 0
        for group in range(groups):
            for _ in range(first[group + 1] - first[group] + k):
                key, entering, most, sign = keys[group], -1, -1.0, 1.0
                for item in range(first[group], first[group + 1]):
                    if item == key or not (sweep or amounts[item] > 0):
                        continue
                    gain, size = gains[item] - gains[key], 0.0
                    for row in range(k):
                        gain += prices[row] * (table[row, item] - table[row, key])
                        size += abs(prices[row]) * (abs(table[row, item]) + abs(table[row, key]))
                    is_loose = amounts[item] > 0
                    merit = abs(gain) if is_loose else gain
                    if merit > most and (
                        merit > threshold + 1e-13 * size or (is_loose and to_vertex)
                    ):
                        is_basic = False
                        for other in basis:
                            is_basic |= other == item
                        if not is_basic:
                            entering, most, sign = item, merit, 1.0 if gain > threshold else -1.0
                if entering < 0:
                    break
                has_moved = True
                terms = table, amounts, basis, homes, keys, work, rates
                change = _pivot(entering, group, sign, *terms)
                if change < 0:
                    return False
                if change:
                    _invert(gains, table, basis, homes, keys, work, prices)
        if not has_moved:
            break
    return True


@kernel
def _pivot(
    entering: int,
    group: int,
    sign: float,
    table: Floats,
    amounts: Floats,
    basis: Offsets,
    homes: Offsets,
    keys: Offsets,
    work: Floats,
    scratch: Floats,
) -> int:
    """Move the item until one is used up. 1 if the basis has changed, -1 if nothing stops it."""
    k, key = len(basis), keys[group]
    for place in range(k):  # how fast each basic item grows, and how much of that is noise
        rate = noise = 0.0
        for row in range(k):
            own, other = table[row, entering], table[row, key]
            rate -= sign * work[place, k + row] * (own - other)
            noise += _NOISE * abs(work[place, k + row]) * (1 + abs(own) + abs(other))
        scratch[0, place], scratch[1, place] = (rate, noise) if abs(rate) > noise else (0.0, 0.0)
    scratch[0, k], scratch[1, k] = sign, 0.0
    step, leaving, is_key = np.inf, -1, False
    for place in range(k, -1, -1):
        item, home = (basis[place], homes[place]) if place < k else (entering, group)
        if scratch[0, place] < 0 and amounts[item] < -step * scratch[0, place]:
            step, leaving, is_key = -amounts[item] / scratch[0, place], place, False
        drain = noise = 0.0
        for other in range(k + 1):
            if (homes[other] if other < k else group) == home:
                drain, noise = drain + scratch[0, other], noise + scratch[1, other]
        if drain > noise and amounts[keys[home]] < step * drain:
            step, leaving, is_key = amounts[keys[home]] / drain, place, True
    if leaving < 0:
        return -1
    for place in range(k + 1):
        item, home = (basis[place], homes[place]) if place < k else (entering, group)
        amounts[item] = max(amounts[item] + step * scratch[0, place], 0.0)
        amounts[keys[home]] -= step * scratch[0, place]
    is_shared = False
    for home in homes:
        amounts[keys[home]], is_shared = max(amounts[keys[home]], 0.0), is_shared | (home == group)
    amounts[key] = max(amounts[key], 0.0)
    item, home = (basis[leaving], homes[leaving]) if leaving < k else (entering, group)
    if is_key:
        item, keys[home] = keys[home], item
    amounts[item] = 0.0
    if leaving < k:
        basis[leaving], homes[leaving] = entering, group
    return int(leaving < k or is_shared)


@kernel
def _invert(
    gains: Floats,
    table: Floats,
    basis: Offsets,
    homes: Offsets,
    keys: Offsets,
    work: Floats,
    prices: Floats,
) -> None:
    """Gauss-Jordan. The right half of `work` becomes the inverse of the basis."""
    k = len(basis)
    for row in range(k):
        prices[row] = 0.0
        for place in range(k):
            work[row, place] = table[row, basis[place]] - table[row, keys[homes[place]]]
            work[row, k + place] = row == place
    for place in range(k):
        best = place
        for row in range(place, k):
            best = row if abs(work[row, place]) > abs(work[best, place]) else best
        pivot = work[best, place] or _NOISE
        for column in range(2 * k):
            lead, work[best, column] = work[best, column] / pivot, work[place, column]
            work[place, column] = lead
        for row in range(k):
            factor = work[row, place] * (row != place)
            for column in range(place, 2 * k):
                work[row, column] -= factor * work[place, column]
    for place in range(k):
        gain = gains[basis[place]] - gains[keys[homes[place]]]
        for row in range(k):
            prices[row] -= gain * work[place, k + row]
