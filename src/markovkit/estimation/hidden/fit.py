"""`fit` with `hidden=`, and what it returns."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from math import log
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from markovkit.checks import checked_count, checked_discount
from markovkit.display import notebook_table
from markovkit.errors import ModelError
from markovkit.estimation.hidden.baum_welch import (
    Climb,
    Family,
    Measurements,
    Parameters,
    Symbols,
    search,
)
from markovkit.estimation.hidden.decisions import Decisions
from markovkit.estimation.hidden.series import MOST_GRADES, Series, read_series
from markovkit.estimation.layouts.options import Reading
from markovkit.estimation.refusing import Refusing
from markovkit.models.hmm import HMM, Gaussian
from markovkit.models.mdp import Chain
from markovkit.models.names import Names
from markovkit.models.pomdp import POMDP, Hidden
from markovkit.numerics.arrays import Floats, row_indices
from markovkit.numerics.read_only import ReadOnly
from markovkit.simulation.hidden import observation_columns
from markovkit.simulation.process import check_memory, key_of
from markovkit.simulation.simulate import Episodes

if TYPE_CHECKING:
    import polars as pl

MOST_HIDDEN, _MOST_COMPARED = 1000, 12
STARTS, ITERATIONS = 24, 3000
_NARROWEST = 1e-7  # deviation, beside that of the whole column
_FEW_NUMBERS, _FEWEST_SIGHTINGS = 12, 10  # more whole numbers are symbols if seen so often each


class Score(NamedTuple):
    hidden: int
    log_likelihood: float
    parameters: int
    bic: float


class Settings(NamedTuple):
    """The keywords of `fit` that go with `hidden`."""

    emissions: str | None
    shared_variance: bool
    stationary_start: bool
    starts: int | None
    iterations: int | None
    seed: Any


@dataclass(frozen=True, eq=False, repr=False)
class HiddenFit(ReadOnly, Refusing, Hidden):
    """The likeliest hidden chain that was found for a log, or with actions the likeliest POMDP."""

    model: Any  # an HMM or a POMDP
    series: Series
    log_likelihood: float  # of the observations, given any actions
    scores: tuple[Score, ...]  # of each number of states that was tried
    converged: bool
    iterations: int  # of the start that won
    reading: str  # what each column was taken for, and the notes, in lines
    notes: tuple[str, ...]

    @property
    def states(self) -> Names:
        states: Names = self.model.states
        return states

    @property
    def bic(self) -> float:
        return min(score.bic for score in self.scores)

    def sequences(self) -> list[Any]:
        """What was seen, as an HMM's methods take it."""
        if isinstance(self.model, POMDP):
            raise ModelError(
                "This fit has actions. Give a history to fit.model.smooth or fit.model.viterbi."
            )
        seen, symbols = self.series.seen, self.series.symbols
        seen = seen if symbols is None else np.fromiter([*symbols, None], object)[seen]
        return [seen[begin:end] for begin, end in pairwise(self.series.first_step)]

    @cached_property
    def _regimes(self) -> tuple[Floats, list[int]]:
        sequences = self.sequences()
        paths = self.model.viterbi(sequences)
        return np.concatenate(self.model.smooth(sequences)), [s for path in paths for s in path]

    def to_frame(self) -> "pl.DataFrame":
        """A row for each step: what was seen, the likeliest path's state, and each one's chance."""
        import polars as pl

        (chances, path), first = self._regimes, self.series.first_step
        episode = row_indices(first)
        places = pl.select(
            pl.Series("episode", episode, pl.Int64),
            pl.Series("step", np.arange(len(path)) - first[episode]),
        ).with_columns(self.series.keys)
        found = pl.select(
            *observation_columns(self.series.seen, self.series.symbols),
            pl.Series("state", path),
            *(pl.Series(f"chance of {at}", column) for at, column in enumerate(chances.T)),
        )
        return places.rename({t: f"{t} in the log" for t in found.columns}, strict=False).hstack(
            found
        )

    def summary(self) -> list[dict[str, Any]]:
        """For each state, its chances of starting and of each move, and what it emits."""
        if isinstance(self.model, POMDP):
            return _decision_rows(self.model)
        model, rows = self.model, []
        moves, emissions = model.chain.pairs.matrix().toarray(), model.emissions
        for at, state in enumerate(model.states):
            row = {"state": state, "start": float(model.start[at])}
            row |= {f"to {other}": chance for other, chance in enumerate(moves[at].tolist())}
            if isinstance(emissions, Gaussian):
                means, deviations = (part[at].tolist() for part in emissions.by_column)
                titles = self.series.titles or range(1, len(means) + 1)
                for title, mean, deviation in zip(titles, means, deviations, strict=True):
                    of = f" of {title}" * (len(means) > 1)
                    row |= {f"mean{of}": mean, f"deviation{of}": deviation}
            else:
                row["emits"] = _likeliest(model.sensor, at, model.observations)
            rows.append(row)
        return rows

    def refuse(self, task: str) -> NoReturn:
        raise ModelError(
            f"{task} is not served for a fit with hidden=. Use fit.model, which is "
            f"{'a POMDP' if self.series.actions else 'an HMM'}, or fit again without hidden=."
        )

    def _repr_html_(self) -> str:
        return notebook_table(self, self.summary(), self.reading)

    def __repr__(self) -> str:
        count = len(self.states)
        return (
            f"<HiddenFit: {type(self.model).__name__}, {len(self.series.seen):,} steps, {count} "
            f"state{'s' * (count != 1)}, log-likelihood {self.log_likelihood:.4f}"
            f"{', not converged' * (not self.converged)}>"
        )


def _likeliest(rows: Any, row: int, names: Names) -> str:
    first, columns, chances = rows
    entries = first[row] + np.argsort(-chances[first[row] : first[row + 1]], kind="stable")[:4]
    shown = [at for at in entries if chances[at] >= 0.005 or at == entries[0]]
    return ", ".join(f"{names[columns[at]]} ({chances[at]:.2f})" for at in shown)


def _decision_rows(model: POMDP) -> list[dict[str, Any]]:
    mdp, rows = model.mdp, []
    moves = mdp.pairs.first_outcome, mdp.pairs.targets, mdp.pairs.probabilities
    rewards = mdp.to_arrays()[1]
    for pair, state in enumerate(mdp.pairs.state_of_pair().tolist()):
        if (action := int(mdp.action_of_pair[pair])) >= 0:
            row = {"state": model.states[state], "action": model.actions[action]}
            row |= {} if rewards is None else {"cost" if mdp.costs else "reward": rewards[pair]}
            row["leads to"] = _likeliest(moves, pair, model.states)
            sights = action * len(model.states) + state
            rows.append(
                row | {"emits on arrival": _likeliest(model.emissions, sights, model.observations)}
            )
    return rows


def fit_hidden(
    source: Any, reading: Reading, hidden: Any, discount: float | None, settings: Settings
) -> HiddenFit:
    if not (is_open := isinstance(hidden, str) and hidden == "bic"):
        hidden = checked_count(hidden, 'hidden= (--hidden), if not "bic",', 1, MOST_HIDDEN)
    if settings.emissions not in (None, "gaussian", "categorical"):
        raise ModelError(f'emissions= is "gaussian" or "categorical", not {settings.emissions!r}.')
    starts, iterations = (
        usual if given is None else checked_count(given, f"{name}= (--{name})", 1, 10**6)
        for name, given, usual in (
            ("starts", settings.starts, STARTS),
            ("iterations", settings.iterations, ITERATIONS),
        )
    )
    key = key_of(0 if settings.seed is None else settings.seed)
    series = read_series(source, reading, settings.emissions)
    weights = np.ones(len(series.first_step) - 1) if series.weight is None else series.weight
    size = float(np.repeat(weights, np.diff(series.first_step)) @ series.is_seen)
    if not (settings.emissions or series.actions or isinstance(source, Episodes)):
        _refuse_counts(series.symbols, size)
    family = _family(series, reading, settings, discount := _discount(discount, source, series))
    tried: list[tuple[Score, Family, Climb]] = []
    for count in range(1, _MOST_COMPARED + 1) if is_open else [hidden]:
        family = replace(
            family, n=count + (isinstance(family, Decisions) and int(family.ends.any()))
        )
        if problem := _shortage(family, series, count, size):
            if tried:
                break
            raise ModelError(problem)
        climb = search(family, starts, iterations, rng := np.random.default_rng([key, count]))
        if climb.has_collapsed and tried:
            break
        if isinstance(family, Measurements) and family.are_narrow(climb.at).any():
            climb = search(family := family.blurred(), starts, iterations, rng)
        total = family.step(climb.at)[0] + _log_units(series)
        score = Score(count, total, family.count(), family.count() * log(size) - 2 * total)
        tried.append((score, family, climb))
        if count >= min(tried, key=lambda one: one[0].bic)[0].hidden + 2:
            break
    score, family, climb = min(tried, key=lambda one: one[0].bic)
    _account_for(reading, [one[0] for one in tried] if is_open else [], score, family, climb)
    model: HMM | POMDP
    if isinstance(family, Decisions):
        model, total = (
            family.model(climb.at, series, reading, discount),
            family.log_likelihood(climb.at),
        )
    else:
        model, total = _hmm(climb.at, series), score.log_likelihood
    facts = tuple(one[0] for one in tried), climb.converged, climb.iterations
    return HiddenFit(model, series, total, *facts, reading.in_words(), tuple(reading.notes))


def _discount(given: float | None, source: Any, series: Series) -> float | None:
    if given is not None and not series.actions:
        raise ModelError("The log has no actions, and an HMM earns nothing. Leave out discount=.")
    if given is None and isinstance(source, Episodes):
        return source.model.discount
    return None if given is None else checked_discount(given)


def _family(series: Series, reading: Reading, settings: Settings, discount: float | None) -> Family:
    """With no states yet."""
    symbols, first = series.symbols, series.first_step
    if not series.is_seen.any():
        raise ModelError("Every observation is blank. Check observation= (--observation).")
    if np.diff(first).max() < 2:
        raise ModelError(
            "The log shows no step from one observation to the next. Give longer sequences, and "
            "check that episode= (--episode) names what the rows of one share."
        )
    if missing := np.count_nonzero(~series.is_seen):
        reading.account.append(f"Nothing was observed at {missing:,} of the steps.")
    weight = None if series.weight is None else np.repeat(series.weight, np.diff(first))
    steps = first, weight, bool(settings.stationary_start)
    if symbols is None:
        reading.account.append("The observations are measurements, with Gaussian emissions.")
        values = (series.seen - (units := _units(series))[0]) / units[1]
        # What was rounded to a grid is known no better than that.
        grids = [np.nanmin(np.diff(np.unique(column))) / 12**0.5 for column in values.T]
        least, shared = np.maximum(grids, _NARROWEST), bool(settings.shared_variance)
        values = np.ascontiguousarray(values)
        return Measurements(0, values, *steps, least=least, shared_variance=shared)
    if settings.shared_variance:
        raise ModelError(
            "shared_variance= (--shared-variance) is for measurements, and these are symbols. "
            'Leave it out, or pass emissions="gaussian" (--emissions gaussian).'
        )
    reading.account.append(f"The observations are {len(symbols):,} symbols.")
    if not settings.emissions and len(symbols) > MOST_GRADES and {*map(type, symbols)} == {int}:
        reading.note(
            f"Each of {len(symbols):,} whole numbers is taken for a symbol. If they are "
            'measurements, pass emissions="gaussian" (--emissions gaussian).'
        )
    if series.actions:
        if settings.stationary_start:
            raise ModelError("With actions, no start is stationary. Leave out stationary_start=.")
        return Decisions.of(series, discount)
    if np.ptp(known := series.seen[series.is_seen]) == 0:
        raise _constant("The series", symbols[known[0]])
    return Symbols(0, np.array(series.seen, np.int32), *steps, n_symbols=len(symbols))


def _refuse_counts(symbols: Names | None, size: float) -> None:
    """As symbols, counts lose their order, and a short series then shows regimes that are noise."""
    is_thin = symbols is not None and len(symbols) > max(_FEW_NUMBERS, size / _FEWEST_SIGHTINGS)
    if symbols and is_thin and {*map(type, symbols)} <= {int, float}:
        raise ModelError(
            f"The {size:,.0f} observations are {len(symbols):,} different whole numbers. If they "
            'are counts or measurements, pass emissions="gaussian" (--emissions gaussian). If they '
            'are codes, pass emissions="categorical" (--emissions categorical).'
        )


def _constant(what: str, value: Any) -> ModelError:
    return ModelError(
        f"{what} is constant: every observation is {value!r}, so nothing tells hidden states "
        "apart. Give observations that vary."
    )


def _units(series: Series) -> tuple[Floats, Floats]:
    """Each column's mean and deviation."""
    for at, column in enumerate(series.seen.T):
        what = f"The column {series.titles[at]!r}" if series.titles else f"Column {at}"
        what = what if series.titles or series.seen.shape[1] > 1 else "The series"
        if not len(known := column[~np.isnan(column)]):
            raise ModelError(f"{what} is blank throughout. Leave it out.")
        if np.ptp(known) <= 1e-15 * abs(known[0]):
            raise _constant(what, float(known[0]))
        if np.ptp(known) < 1e-80:
            raise ModelError(f"{what} varies by under 1e-80. Give it in a smaller unit.")
    return np.nanmean(series.seen, axis=0), np.nanstd(series.seen, axis=0)


def _log_units(series: Series) -> float:
    """What the log-density gains when the measurements get their units back."""
    if series.symbols is not None:
        return 0.0
    counts = np.add.reduceat(~np.isnan(series.seen), series.first_step[:-1], dtype=np.int64)
    weight = np.ones(len(counts)) if series.weight is None else series.weight
    return -float(weight @ counts @ np.log(_units(series)[1]))


def _shortage(family: Family, series: Series, count: int, size: float) -> str | None:
    """Why so many states cannot be told from this log, if they cannot."""
    asked, needed = f"{count} hidden state{'s' * (count != 1)}", family.count()
    if size * np.prod(series.seen.shape[1:]) <= needed:
        return (
            f"Too few data for {asked}: they have {needed:,} parameters, and the log has "
            f"{size:,.0f} observations. Give a longer log, or ask for fewer states."
        )
    if series.symbols is None and all(len(np.unique(x[x == x])) <= count for x in series.seen.T):
        return (
            f"Too few different values for {asked}: each state would hold just one. Ask for "
            'fewer, or pass emissions="categorical" (--emissions categorical).'
        )
    moves = len(family.ends) if isinstance(family, Decisions) else 1
    cells = family.n * (2 * len(family.seen) + 4 * STARTS * moves * family.n)
    check_memory(8 * cells, f"A fit of {asked}", "Ask for fewer, or give a part of the log.")
    return None


def _account_for(
    reading: Reading, compared: list[Score], chosen: Score, family: Family, climb: Climb
) -> None:
    if compared:
        scores = ", ".join(f"{score.hidden}: {score.bic:,.1f}" for score in compared)
        reading.account.append(f"BIC by hidden states, lowest at {chosen.hidden}. {scores}.")
        if chosen.hidden == _MOST_COMPARED:
            reading.note(f"BIC compares up to {_MOST_COMPARED} states. For more, give a number.")
    if climb.has_collapsed:
        reading.note(
            "In every start, a state shrank onto one value or a few steps, so its deviation and "
            "the likelihood mean little. Ask for fewer states, blank any outliers, or pass "
            "shared_variance=True (--shared-variance)."
        )
    elif isinstance(family, Measurements) and family.are_narrow(climb.at).any():
        reading.note(
            "A state holds just one value, as when a sensor sticks, so its deviation was kept from "
            "shrinking to 0. If that value stands for a missing observation, blank it."
        )
    if not climb.converged:
        reading.note(
            f"The fit did not converge: the likelihood was still rising after {climb.iterations:,} "
            "iterations. Allow more with iterations= (--iterations), or ask for fewer states."
        )


def _hmm(at: Parameters, series: Series) -> HMM:
    """The states go by their first column's mean, or by the mean position of their symbols."""
    emissions: Any
    if series.symbols is None:
        centre, scale = _units(series)
        order = np.lexsort(at.emitted[0].T[::-1])
        means, deviations = centre + scale * at.emitted[0, order], scale * at.emitted[1, order]
        shapes = (x[:, 0] if len(scale) == 1 else x for x in (means, deviations))
        emissions = Gaussian(*shapes, titles=series.titles * (len(series.titles) == len(scale)))
    else:
        order = np.argsort(np.arange(len(at.emitted)) @ at.emitted, kind="stable")
        emissions = at.emitted.T[order]
    chain = Chain(at.moves[0][np.ix_(order, order)], start=at.start[order])
    return HMM(chain, emissions, names=series.symbols)
