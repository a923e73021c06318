"""Fitted Q iteration (Ernst, Geurts and Wehenkel 2005).

Q_0 = 0, and Q_{k+1}(., a) is the regression of r + g max Q_k(s', .) on s, over the steps with
action a. With a regressor for each action, even a linear one can rank them differently by state.
If noise ends the iteration, one more fit is made to the mean of the last targets.
"""

from collections import deque
from collections.abc import Callable
from copy import deepcopy
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np

from markovkit.checks import checked_count, checked_share
from markovkit.errors import ModelError, note
from markovkit.numerics.arrays import Floats, Integers, Mask, largest_magnitude

_TOLERANCE = 1e-7  # of the largest value
_PATIENCE, _AVERAGED, _MOST_ITERATIONS = 50, 20, 5000
_RISES, _OVERSHOOT, _WEIGHT_UNSEEN = 10, 10, 0.05


@dataclass(frozen=True)
class FittedQ:
    """Settings for `mk.learn`. `regressor` has `fit(X, y)` and `predict(X)`, and is only copied.

    - `iterations`: by default, until the values settle or only the regressor's noise moves them.
    - `rounds`: the steps are taken in so many parts, with a fit after each. The first is random.
    - `exploration`: the share of random actions in the later rounds.
    """

    regressor: Any
    _: KW_ONLY
    iterations: int | None = None
    rounds: int = 1
    exploration: float = 0.2

    def __post_init__(self) -> None:
        methods = (getattr(self.regressor, name, None) for name in ("fit", "predict"))
        if isinstance(self.regressor, type) or not all(map(callable, methods)):
            raise ModelError(
                f"{self.regressor!r:.80} is no regressor. Give an object with fit(X, y) and "
                "predict(X), such as scikit-learn's ExtraTreesRegressor(), with the brackets."
            )
        if self.iterations is not None:
            checked_count(self.iterations, "iterations=")
        checked_count(self.rounds, "rounds=")
        checked_share(self.exploration, "exploration=")


class Batch(NamedTuple):
    """Steps in any order. `state` and `next_state` are rows of `inputs` and of `allowed`."""

    inputs: Floats
    allowed: Mask
    state: Integers
    action: Integers
    reward: Floats
    next_state: Integers  # -1 after termination, and never after truncation


@dataclass(frozen=True)
class QFunction:
    regressors: tuple[Any, ...]  # None for an action that was never tried

    def __call__(self, inputs: Floats, allowed: Mask) -> Floats:
        """[row, action], and -inf for an action that is not allowed or was never tried."""
        q = np.full(allowed.shape, -np.inf, order="F")  # in which the best of each row is quick
        for action, regressor in enumerate(self.regressors):
            rows = allowed[:, action]
            if regressor is not None and (count := np.count_nonzero(rows)):
                own = inputs.copy() if count == len(rows) else inputs[rows]  # it may be changed
                found = np.ravel(regressor.predict(own)).astype(np.float64, copy=False)
                if len(found) != count or not np.isfinite(found).all():
                    raise ModelError(
                        f"For {count:,} rows, {type(regressor).__name__}.predict gave "
                        f"{found!r:.60}. It must give one finite number for each. If it "
                        "diverged, scale its inputs or lower its learning rate."
                    )
                q[:, action][rows] = found
        return q

    def greedy(self, inputs: Floats, allowed: Mask) -> Integers:
        """Where no allowed action was ever tried, the first of them."""
        q = self(inputs, allowed)
        is_tried = np.isfinite(q).any(axis=1)
        best: Integers = np.where(is_tried, q.argmax(axis=1), allowed.argmax(axis=1))
        return best


def iterate(
    learner: FittedQ, batch: Batch, discount: float, seed: int, on_progress: Callable[[], None]
) -> tuple[QFunction, list[float]]:
    """The last Q, and the largest change in a target after each iteration."""
    blank, changes = learner.regressor, list[float]()
    taken = [batch.action == action for action in range(batch.allowed.shape[1])]
    samples = [batch.inputs[batch.state[rows]] for rows in taken]
    recent = deque[Floats](maxlen=_AVERAGED)

    def regress(targets: Floats) -> QFunction:
        fits = zip(samples, (targets[rows] for rows in taken), strict=True)
        return QFunction(tuple(_fitted(blank, *each, (seed, len(changes))) for each in fits))

    targets, largest, reach = batch.reward, largest_magnitude(batch.reward) or 1.0, 0.0
    for iteration in range(int(learner.iterations or _MOST_ITERATIONS)):
        q = regress(targets)
        best = q(batch.inputs, batch.allowed).max(axis=1)
        values = np.append(np.where(np.isfinite(best), best, 0.0), 0.0)[batch.next_state]
        reach = largest + discount * reach  # the most that so many steps can earn
        if (size := largest_magnitude(values)) > _OVERSHOOT * reach:
            sign = f"a value is {size:.3g} in size, and the rewards allow at most {reach:.3g}"
            raise _diverged(blank, iteration + 1, sign)
        before, targets = targets, batch.reward + discount * values
        changes.append(largest_magnitude(targets - before))
        recent.append(targets)
        on_progress()
        if _has_settled(changes, targets) or (learner.iterations is None and _is_noise(changes)):
            break
    if learner.iterations is None and not _has_settled(changes, targets):
        _judge_unsettled(blank, changes, discount)
        q = regress(np.mean(recent, axis=0))
    return q, changes


def _fitted(blank: Any, inputs: Floats, targets: Floats, seed: tuple[int, int]) -> Any:
    """With one `random_state` for all iterations, a forest's errors would repeat, and add up."""
    if not len(targets):
        return None
    regressor = deepcopy(blank)
    for name, own in (regressor.get_params() if hasattr(regressor, "get_params") else {}).items():
        if name.endswith("random_state") and isinstance(own, int | None):
            stream = np.random.default_rng(seed if own is None else (own, seed[1]))
            regressor.set_params(**{name: int(stream.integers(2**31))})
    regressor.fit(inputs.copy(), targets)  # some centre their inputs in place
    return regressor


def _has_settled(changes: list[float], targets: Floats) -> bool:
    return changes[-1] <= _TOLERANCE * largest_magnitude(targets)


def _is_rising(changes: list[float]) -> bool:
    return bool((np.diff(np.log(changes[-_RISES - 1 :])) > 1e-9).all())


def _is_noise(changes: list[float]) -> bool:
    """An exact backup never makes the change grow, and divergence makes it grow every time."""
    has_new_low = min(changes[-_PATIENCE:]) <= min(changes) * (1 + 1e-9)
    return not (has_new_low or _is_rising(changes))


def _judge_unsettled(regressor: Any, changes: list[float], discount: float) -> None:
    count = len(changes)
    if _is_rising(changes):
        raise _diverged(regressor, count, "each still changes the values more than the last")
    if discount == 1 and not _is_noise(changes):
        raise ModelError(
            f"After {count:,} iterations the values still move by {changes[-1]:.3g} each time. "
            "With discount 1, returns may have no end. Give discount= below 1."
        )
    if discount**count > _WEIGHT_UNSEEN:
        note(
            f"Fitted Q iteration stopped unsettled after {count:,} iterations, so its values "
            "count only that many steps ahead. To look further, give FittedQ more iterations=."
        )


def _diverged(regressor: Any, count: int, sign: str) -> ModelError:
    return ModelError(
        f"Fitted Q iteration diverged: after {count:,} iterations {sign}. "
        f"{type(regressor).__name__} predicts beyond the targets that it was given, and each "
        "iteration feeds on the last one's error. Use a regressor that averages, such as trees or "
        "nearest neighbours, or regularise it, or lower discount=."
    )
