"""How far the chances may be off: an ambiguity set for each pair's row (Iyengar 2005)."""

from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from markovkit.errors import ModelError
from markovkit.models.build.coerce import as_array, is_sparse
from markovkit.models.build.draft import Draft
from markovkit.models.build.intervals import fitting_limits, with_checked_limits
from markovkit.models.model import Model
from markovkit.models.rewards import Reward, common_values
from markovkit.numerics.arrays import Floats, Integers, Mask, row_indices
from markovkit.numerics.double_double import group_sums
from markovkit.numerics.pairs import Pairs

_SIZES = ("relative", "absolute", "total_variation")
_FORMS = (*_SIZES, "lower", "intervals")


@dataclass(frozen=True, eq=False, repr=False)
class Uncertainty:
    """The chances that nature may pick from, anew at each visit. Give one of:

    - `relative`: each chance p lies from p (1 - x) to p (1 + x).
    - `absolute`: from p - x to p + x.
    - `total_variation`: at most this much of a row moves from some outcomes to others.
    - `lower` and `upper`: limits in the shape of `model.to_arrays()[0]`.
    - `intervals`: a fit's, which are widened so that they hold together.

    In the first three a zero stays zero. Nature picks the worst, or the best if `optimistic`,
    which alone serves a model that carries its own intervals.
    """

    _: KW_ONLY
    relative: float | None = None
    absolute: float | None = None
    total_variation: float | None = None
    lower: Any = None
    upper: Any = None
    intervals: Any = None
    optimistic: bool = False

    def __post_init__(self) -> None:
        if (self.lower is None) != (self.upper is None):
            raise ModelError("Uncertainty takes lower= and upper= together. Give both.")
        if len(self.forms) > 1:
            raise ModelError(f"Uncertainty takes one form, not {' and '.join(self.forms)}.")
        for name in set(_SIZES) & set(self.forms):
            size = getattr(self, name)
            if isinstance(size, bool) or not (isinstance(size, Real) and 0 <= float(size) <= 1):
                raise ModelError(f"{name}= is {size!r:.60}. Give a share from 0 to 1: 0.1 for 10%.")
            object.__setattr__(self, name, float(size))
        if self.lower is not None:  # copies, since a solution reads them again later
            for name in ("lower", "upper"):
                object.__setattr__(self, name, _as_csr(getattr(self, name), f"{name}="))
        if self.intervals is not None and not hasattr(self.intervals, "together"):
            raise ModelError(
                f"{self.intervals!r:.60} does not say how far the chances may be off. Give "
                "uncertainty=mk.Uncertainty(relative=0.1), or fit.intervals() of a fit in steps."
            )

    @property
    def forms(self) -> list[str]:
        return [name for name in _FORMS if getattr(self, name) is not None]

    def __str__(self) -> str:
        within = "within their intervals"
        if self.relative is not None:
            within = f"up to {100 * self.relative:g}% off"
        elif self.absolute is not None:
            within = f"up to {self.absolute:g} off"
        elif self.total_variation is not None:
            within = f"up to {self.total_variation:g} off in total variation"
        return f"the {'best' if self.optimistic else 'worst'} case of chances {within}"

    def __repr__(self) -> str:
        return f"<Uncertainty: {self}>"


def uncertainty_of(model: Model, given: Any) -> Uncertainty | None:
    """From what `uncertainty=` was given, and what the model carries."""
    is_carried = model.has_intervals
    if given is None:
        return Uncertainty() if is_carried else None
    found = given if isinstance(given, Uncertainty) else Uncertainty(intervals=given)
    if is_carried and found.forms:
        raise ModelError(
            "This model carries its own intervals. Leave out uncertainty=, or give "
            "mk.Uncertainty(optimistic=True) (--optimistic) for their best case."
        )
    if not (is_carried or found.forms):
        raise ModelError(
            "Say how far the chances may be off, as in mk.Uncertainty(relative=0.1) "
            "(--relative 10%)."
        )
    return found


class Ambiguity(NamedTuple):
    """Each outcome has its `lower` chance, and may take up to its `room` of the row's `spare`.

    A row's `loose` chance may go to any one of its outcomes. In `model` pair k has row k, with
    every outcome that is possible at all, and its probabilities are not to be read.
    """

    model: Model
    lower: Floats
    room: Floats
    spare: Floats
    loose: Floats  # empty if there is none
    is_typed: bool = False  # whether limits in decimals may have been meant to add up to 1
    guessed: tuple[str, ...] = ()  # the rewards that are not known for some outcome

    def with_chances(self, chances: Floats) -> Model:
        """The plain model that has these."""
        rows, kept = self.model.pairs._replace(probabilities=chances), np.flatnonzero(chances > 0)
        rewards = {name: one.take(slice(None), kept) for name, one in self.model.rewards.items()}
        return _with_rows(self.model, *rows.without_rare()[2:5], rewards)


def ambiguity_of(model: Model, uncertainty: Uncertainty) -> Ambiguity:
    model = model._unshared()
    if model.lower_chances is not None and model.upper_chances is not None:
        return _between(model, model.lower_chances, model.upper_chances)
    if uncertainty.intervals is not None:
        lower, upper = (_as_csr(x, "the limits") for x in uncertainty.intervals.together(model))
        return _from_matrices(model, lower, upper, is_fitted=True)
    if uncertainty.lower is not None:
        return _from_matrices(model, uncertainty.lower, uncertainty.upper)
    if uncertainty.absolute:
        model = _merged(model, by_reward=True)
    pairs, p = model.pairs, model.pairs.probabilities
    if moved := uncertainty.total_variation:
        is_live = (np.diff(pairs.first_outcome) > 0).astype(np.float64)
        return Ambiguity(model, 0 * p, p, (1 - moved) * is_live, moved * is_live)
    if size := uncertainty.absolute:
        down = np.minimum(p, size)
        lower, room = p - down, down + size
    else:
        size = uncertainty.relative or 0.0
        lower, down, room = (1 - size) * p, size * p, 2 * size * p
    return Ambiguity(model, lower, room, group_sums(pairs.first_outcome, down).high, p[:0])


def _between(model: Model, lower: Floats, upper: Floats) -> Ambiguity:
    first = model.pairs.first_outcome
    least, sizes = group_sums(first, lower), np.diff(first)
    assert least.low is not None
    spare = ((1 - least.high) - least.low).clip(min=0) * (sizes > 0)
    return Ambiguity(model, lower, upper - lower, spare, lower[:0], not lower.all())


def _from_matrices(model: Model, lower: Any, upper: Any, is_fitted: bool = False) -> Ambiguity:
    from scipy.sparse import csr_array

    pairs = model.pairs
    shape, is_live = (pairs.n_pairs, pairs.n_states), np.diff(pairs.first_outcome) > 0
    if not lower.shape == upper.shape == shape:
        raise ModelError(
            f"lower= and upper= have the shapes {lower.shape} and {upper.shape}. Give each a row "
            f"for every pair and a column for every state, {shape}, as model.to_arrays()[0] has."
        )
    lower, upper = (_without_rows(each, ~is_live) for each in (lower, upper))
    either = upper if np.count_nonzero(_entries_at(upper, lower)) == lower.nnz else upper + lower
    rows, live = either.indptr, np.flatnonzero(is_live)
    draft = Draft(
        model.states,
        pairs.state_of_pair()[live],
        np.append(rows[live], rows[-1]),
        either.indices,
        _entries_at(either, upper),
        lower=_entries_at(either, lower),
        actions=model.actions,
        action_of_pair=model.action_of_pair[live] if model.actions else None,
    )
    least, most = fitting_limits(with_checked_limits(draft), normalize=False)
    rewards, guessed = dict(model.rewards), []
    if by_outcome := [name for name, one in rewards.items() if one.of_outcome is not None]:
        merged = _merged(model, by_reward=False)
        numbered = np.arange(1.0, merged.pairs.n_outcomes + 1)
        places = csr_array((numbered, merged.pairs.targets, merged.pairs.first_outcome), shape)
        place = _entries_at(either, places).astype(np.int64) - 1
        for name in by_outcome:
            one: Any = merged.rewards[name]
            unseen, is_guess = _for_new_moves(
                merged.pairs, one.of_outcome, row_indices(rows), either.indices
            )
            paid = np.where(place < 0, unseen, one.of_outcome[place])
            rewards[name] = Reward(one.of_state, one.of_pair, paid)
            guessed += [name] * bool((is_guess or not is_fitted) and (place < 0).any())
    support = _with_rows(model, rows, either.indices, most, rewards)
    return _between(support, least, most)._replace(guessed=tuple(guessed))


def _for_new_moves(
    pairs: Pairs, paid: Floats, rows: Integers, targets: Integers
) -> tuple[Floats, bool]:
    """What these moves would earn, and whether that is a guess: the pair's mean."""
    if (of_pair := common_values(paid, pairs.first_outcome)) is not None:
        return of_pair[rows], False
    means, of_target = (
        Reward(of_outcome=paid).expected(pairs).high[rows],
        np.full(pairs.n_states, np.nan),
    )
    of_target[pairs.targets] = paid
    if not np.array_equal(of_target[pairs.targets], paid):
        return means, True
    return np.where(np.isnan(of_target[targets]), means, of_target[targets]), False


def _as_csr(given: Any, what: str) -> Any:
    """A canonical copy. A dense [state, action, next state] has its pairs in order."""
    from scipy.sparse import csr_array

    numbers = as_array(given, what)
    if not is_sparse(numbers) and numbers.ndim == 3:
        numbers = numbers.reshape(-1, numbers.shape[-1])
    if numbers.ndim != 2:
        raise ModelError(f"Give {what} as a matrix [pair, next state], like model.to_arrays()[0].")
    matrix = csr_array(numbers, copy=True)
    matrix.sum_duplicates()
    if len(bad := np.flatnonzero(np.isnan(matrix.data))):
        row, column = row_indices(matrix.indptr)[bad[0]], matrix.indices[bad[0]]
        raise ModelError(f"{what} has no number at [{row}, {column}]. Give a chance from 0 to 1.")
    matrix.data.clip(0, 1, out=matrix.data)  # limits beyond those rule out nothing more
    matrix.eliminate_zeros()
    return matrix


def _without_rows(matrix: Any, rows: Mask) -> Any:
    if not np.diff(matrix.indptr)[rows].any():
        return matrix
    matrix = matrix.copy()
    matrix.data[rows[row_indices(matrix.indptr)]] = 0
    matrix.eliminate_zeros()
    return matrix


def _entries_at(pattern: Any, matrix: Any) -> Any:
    """Those of `matrix` at the places of `pattern`, whose own are positive."""
    if all(np.array_equal(getattr(pattern, x), getattr(matrix, x)) for x in ("indptr", "indices")):
        return matrix.data
    both = (pattern + 1j * matrix).data
    return both.imag[both.real > 0]


def _merged(model: Model, *, by_reward: bool) -> Model:
    """With one outcome for each next state, or for each that and rewards. Rewards become means."""
    pairs = model.pairs
    owners = row_indices(pairs.first_outcome)
    paid = {name: x.of_outcome for name, x in model.rewards.items() if x.of_outcome is not None}
    places = owners.astype(np.int64) * pairs.n_states + pairs.targets
    if (np.diff(places) > 0).all():
        return model
    keys = [*(paid.values() if by_reward else ()), places]
    order = np.lexsort(keys)
    is_new = np.append(True, np.any([np.diff(key[order]) != 0 for key in keys], axis=0))
    starts, weights = np.flatnonzero(is_new), pairs.probabilities[order]
    firsts, chances = order[starts], np.add.reduceat(weights, starts)
    rewards = dict(model.rewards)
    for name, amounts in paid.items():  # as an offset from the first, a lone amount stays exact
        excess = amounts[order] - amounts[firsts][np.cumsum(is_new) - 1]
        means = amounts[firsts] + np.add.reduceat(weights * excess, starts) / chances
        rewards[name] = Reward(rewards[name].of_state, rewards[name].of_pair, means)
    first = np.searchsorted(starts, pairs.first_outcome)
    return _with_rows(model, first, pairs.targets[firsts], chances, rewards)


def _with_rows(
    model: Model, first: Integers, targets: Integers, chances: Floats, rewards: dict[str, Reward]
) -> Model:
    changes = {
        "pairs": Pairs.of(first, targets, chances, first_pair=model.pairs.first_pair),
        "rewards": {name: one.frozen() for name, one in rewards.items()},
    }
    return model._from_fields(model.middle()._fields() | changes)
