"""A POMDP from a log of actions, observations and rewards (Chrisman 1992).

What a step earned tells of the hidden state too. So a move is an action together with a class of
reward, and has the chances P(class, s' | s, a). The model adds these up over the classes.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from markovkit.errors import ModelError
from markovkit.estimation.hidden.baum_welch import Parameters, Symbols, chances
from markovkit.estimation.hidden.series import Series
from markovkit.estimation.layouts.options import Reading
from markovkit.estimation.log import END
from markovkit.models.mdp import MDP
from markovkit.models.pomdp import POMDP
from markovkit.numerics.arrays import Floats, Indices, Integers, offsets_from, row_indices
from markovkit.numerics.trellis.forward_backward import expectations, log_likelihood
from markovkit.numerics.trellis.steps import MISSING, Moves

FEWEST_TRIES = 10  # of an action in a hidden state
_MOST_AMOUNTS, _BANDS = 12, 6  # more different rewards than the first are grouped by size
_SPLITS = 2  # of those bands
_POOLED = 1e-3  # steps' worth of what a state emits after any action, for rows with no data


@dataclass(frozen=True, eq=False, kw_only=True)
class Decisions(Symbols):
    """Each sequence opens with a step at which nothing is seen. If any ends, the last state does.

    A symbol is `action * n_symbols + observation`, and the moves of an action stand together.
    """

    action_of_move: Indices
    ends: Integers  # 1 for a move that ends the process
    reward: Floats  # of each step

    @classmethod
    def of(cls, series: Series, discount: float | None) -> Self:
        assert series.action is not None
        assert series.symbols is not None
        action, sequence = series.action, row_indices(series.first_step)
        reward = np.zeros(len(action)) if series.reward is None else np.nan_to_num(series.reward)
        ends = np.zeros(len(action), np.bool_) if series.ends is None else series.ends.copy()
        # A last row with no action holds what the end paid, which goes to the step before it.
        is_joined = (np.diff(sequence) == 0) | (ends[1:] & ends[:-1])
        closing = np.flatnonzero((action[1:] == MISSING) & is_joined)
        reward[closing] += reward[closing + 1] * (1 if discount is None else discount)
        ends[closing] |= ends[closing + 1]
        kept = action != MISSING
        action, reward, ends, seen = action[kept], reward[kept], ends[kept], series.seen[kept]
        numbers, lengths = np.unique(sequence[kept], return_counts=True)
        bands = np.zeros(len(action), np.int64)
        for taken in range(len(series.actions)):
            bands[action == taken] = _bands(reward[action == taken])
        kinds, move = np.unique((action * 2 + ends) * _MOST_AMOUNTS + bands, return_inverse=True)
        weight = None if series.weight is None else series.weight[numbers]
        symbols = np.where(seen == MISSING, MISSING, action * len(series.symbols) + seen)
        openings = offsets_from(lengths)[:-1]
        return cls(
            0,
            np.insert(symbols, openings, MISSING).astype(np.int32),
            offsets_from(lengths + 1),
            None if weight is None else np.repeat(weight, lengths + 1),
            move=np.insert(move, openings, 0),
            n_symbols=len(series.symbols),
            action_of_move=(kinds // (2 * _MOST_AMOUNTS)).astype(np.int32),
            ends=kinds // _MOST_AMOUNTS % 2,
            reward=np.insert(reward, openings, np.nan),
        )

    @property
    def n_live(self) -> int:
        return self.n - int(self.ends.any())

    @property
    def n_actions(self) -> int:
        return int(self.action_of_move[-1]) + 1

    def by_action(self, of_move: Floats) -> Floats:
        return np.add.reduceat(of_move, np.searchsorted(self.action_of_move, range(self.n_actions)))

    def feasible(self, rough: Parameters) -> Parameters:
        is_live = np.arange(self.n) < self.n_live
        allowed = is_live[:, None] & (is_live != self.ends[:, None, None])
        sums = self.by_action(rough.moves.sum(axis=2, keepdims=True))[self.action_of_move]
        moves = (rough.moves + 1e-12 * sums + 1e-200) * allowed
        sums = self.by_action(moves.sum(axis=2, keepdims=True))[self.action_of_move]
        emitted = chances(rough.emitted.reshape(self.n_actions, -1, self.n), 1).reshape(-1, self.n)
        start = np.append(chances(rough.start[is_live], 0), [0] * (self.n - self.n_live))
        return Parameters(start, moves / np.maximum(sums, 1e-300), emitted)

    def guess(self, rng: np.random.Generator, number: int) -> Parameters:
        """A state starts out looking the same after every action."""
        assert self.move is not None
        n, count = self.n, len(self.action_of_move)
        staying = (0.7, 0.3)[number % 2]
        rows = staying * np.eye(n) + (1 - staying) * rng.dirichlet(np.ones(n), (self.n_actions, n))
        leanings = np.bincount(self.move)[:, None, None] * (
            0.05 + rng.gamma(0.5, size=(count, n, 1))
        )
        shares = np.bincount(self.seen + 1, minlength=self.n_actions * self.n_symbols + 1)[1:]
        looks = np.tile(0.05 + rng.gamma(0.5, size=(self.n_symbols, n)), (self.n_actions, 1))
        moves = rows[self.action_of_move] * leanings
        return self.feasible(Parameters(np.ones(n), moves, shares[:, None] * looks))

    def count(self) -> int:
        n, actions = self.n_live, self.n_actions
        outcomes = int(np.where(self.ends, 1, n).sum())
        return n - 1 + n * (outcomes - actions) + actions * self.n * (self.n_symbols - 1)

    def log_likelihood(self, at: Parameters) -> float:
        """Of the observations and endings alone, given the actions."""
        assert self.move is not None
        kinds = self.action_of_move * 2 + self.ends
        merged = np.zeros((2 * self.n_actions, self.n, self.n))
        np.add.at(merged, kinds, at.moves)
        trellis = replace(self.trellis(at), moves=Moves(merged), move_of_step=kinds[self.move])
        if self.weight is None:
            return log_likelihood(trellis)
        return expectations(trellis, self.weight).log_likelihood

    def _amounts(self, posteriors: Floats) -> Floats:
        """The mean reward [move, state], for within a band the states may still earn differently.

        A step's expected reward is linear in the chances of the state that it leaves, so this is a
        regression on those. One step's worth of the band's mean steadies it.
        """
        amounts, is_paid = np.empty((len(self.ends), self.n)), ~np.isnan(self.reward)
        for move in range(len(amounts)):
            steps = np.flatnonzero(is_paid & (self.move == move))
            paid, masses = self.reward[steps], posteriors[steps - 1]
            weights = masses.sum(axis=1)
            mean = np.average(paid, weights=weights)
            squares = masses.T @ (masses / weights[:, None]) + np.eye(self.n)
            fitted = mean + np.linalg.solve(squares, (paid - mean) @ masses)
            amounts[move] = fitted.clip(paid.min(), paid.max())
        return amounts

    def model(
        self, at: Parameters, series: Series, reading: Reading, discount: float | None
    ) -> POMDP:
        """The states go from the best to the worst, by what a step in them earns."""
        assert series.symbols is not None
        _, posteriors, flows = expectations(self.trellis(at), self.weight)
        live, sign = self.n_live, -1 if series.costs else 1
        tries = self.by_action(flows.sum(axis=2))[:, :live]
        rewards = self.by_action(at.moves.sum(axis=2) * self._amounts(posteriors))
        sights = self.emitted(posteriors, at.emitted).reshape(self.n_actions, -1, self.n)
        sights = chances(sights + _POOLED * chances(sights.sum(axis=0), 0), 1)
        looks = np.arange(self.n_symbols) @ sights.mean(axis=0)
        worth = sign * tries.sum(axis=1) @ rewards
        order = np.append(np.lexsort((looks[:live], -worth[:live])), np.arange(live, self.n))
        moves = self.by_action(at.moves)[:, order][:, :, order]
        rewards, tries = rewards[:, order], tries[:, order[:live]]

        is_rare = tries < FEWEST_TRIES
        if not len(kept := np.flatnonzero(~is_rare.all(axis=1))):
            raise ModelError(
                f"No action was tried {FEWEST_TRIES} times in one hidden state. Give a longer log."
            )
        if len(dropped := np.flatnonzero(is_rare.all(axis=1))):
            reading.note(
                f"The model leaves out {series.actions.listing(dropped)}: the log shows under "
                f"{FEWEST_TRIES} tries in each hidden state, too few to tell what follows."
            )
        worst = sign * min((sign * rewards[:, :live])[~is_rare].min(), 0)
        for action in kept[is_rare[kept].any(axis=1)]:
            states = np.flatnonzero(is_rare[action])
            moves[action, states], rewards[action, states] = np.eye(self.n)[states], worst
            reading.note(
                f"{series.actions[action]!r} was tried under {FEWEST_TRIES} times in hidden state "
                f"{', '.join(map(str, states))}. There the model lets it change nothing and "
                f"{'cost' if series.costs else 'earn'} {worst + 0:.4g}, so no plan counts on it."
            )
        moves[:, live:, live:] = 1
        mdp = MDP(
            moves[kept].transpose(1, 0, 2),
            None if series.reward is None else rewards[kept].T,
            states=[*range(live), END] if live < self.n else None,
            actions=series.actions.take(kept),
            terminal=np.arange(self.n) >= live,
            start=at.start[order],
            discount=discount,
            costs=series.costs,
        )
        return POMDP(mdp, sights[kept][:, :, order].transpose(0, 2, 1), names=series.symbols)


def _bands(rewards: Floats) -> Integers:
    amounts, places = np.unique(rewards, return_inverse=True)
    if len(amounts) <= _MOST_AMOUNTS:
        return places
    ordered = np.sort(rewards)
    cuts = np.quantile(ordered, np.arange(1, _BANDS) / _BANDS)
    for _ in range(_SPLITS):  # quantiles alone would lump a rare large amount with ordinary ones
        bands = np.split(ordered, np.searchsorted(ordered, cuts, "right"))
        cuts = np.union1d(cuts, [max(_best_split(band) for band in bands if len(band) > 1)[1]])
    return np.searchsorted(cuts, rewards)


def _best_split(ordered: Floats) -> tuple[float, float]:
    """The most that one cut lowers the squared error, and the last amount below that cut."""
    size, below = len(ordered), np.arange(1.0, len(ordered))
    gains = np.cumsum(ordered - ordered.mean())[:-1] ** 2 * size / (below * (size - below))
    return float(gains.max()), float(ordered[gains.argmax()])
