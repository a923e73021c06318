"""`fit`, and what it returns."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Unpack, overload

import numpy as np

from markovkit.checks import checked_count, checked_discount, checks_keywords
from markovkit.display import notebook_table
from markovkit.errors import ModelError
from markovkit.estimation import hypothesis_tests
from markovkit.estimation.counts import Counts, Intervals
from markovkit.estimation.estimator import Advice, Estimator
from markovkit.estimation.hidden.fit import HiddenFit, Settings, fit_hidden
from markovkit.estimation.higher_order import HIGHEST_ORDER, Score, bic_scores, lifted_log
from markovkit.estimation.hypothesis_tests import Verdict
from markovkit.estimation.layouts.detect import read_log
from markovkit.estimation.layouts.options import Covariates, Dropouts, Layout, Reading, Titles
from markovkit.estimation.log import Log, with_states
from markovkit.estimation.rates.results import RateFit
from markovkit.models.build.coerce import select_states
from markovkit.models.mdp import MDP, MRP, Chain
from markovkit.models.names import Names
from markovkit.models.uncertainty import Uncertainty, ambiguity_of
from markovkit.numerics.read_only import ReadOnly
from markovkit.simulation.simulate import Episodes

if TYPE_CHECKING:
    import polars as pl

_ORDERS_COMPARED, _MOST_PERIODS = 4, 10_000
_FEW_DROPOUTS, _MANY_DROPOUTS, _MOST_STRETCH = 5, 0.25, 0.25


@dataclass(frozen=True, eq=False, repr=False)
class Fit(ReadOnly):
    """A log, its counts, and the model that an estimator makes of them. A step is one row."""

    log: Log
    order: int
    counts: Counts
    estimator: Estimator
    discount: float | None
    notes: tuple[str, ...]
    lifted: Log  # the log in the model's states, which are tuples above order 1
    reading: str  # what each column was taken for, and the notes, in lines
    doubts: tuple[str, ...]  # why nothing can be valued yet
    covariates: Covariates | None
    dropouts: Dropouts | None

    @property
    def states(self) -> Names:
        return self.counts.states

    @property
    def unseen(self) -> list[Any]:
        """The states that were never seen to be left, and are not known to be terminal."""
        unknown = (self.counts.departures == 0) & ~self.lifted.terminal
        return self.states.take(np.flatnonzero(unknown))

    @property
    def terminal(self) -> list[Any]:
        return self.states.take(np.flatnonzero(self.lifted.terminal))

    @cached_property
    def model(self) -> Chain | MRP | MDP:
        """An MDP of the pairs that were tried, or without actions a chain or a reward process."""
        if self.log.reward is not None:
            self.refuse_doubts(self.discount)
        return self.estimator.model(self.lifted, self.counts, self.discount)

    def refuse_doubts(self, discount: float | None) -> None:
        """Raise what must be answered before anything is valued.

        Dropouts are taken as censored. If they really ended, that overstates a sum's horizon by
        their rate over the rate at which it ends or is discounted away.
        """
        if self.doubts:
            raise ModelError(self.doubts[0])
        if self.dropouts is None:
            return
        count, counts = len(self.dropouts.rows), self.counts
        share, total = count / self.dropouts.episodes, counts.trials.sum()
        endings = counts.tally.counts[self.lifted.terminal[counts.tally.columns]].sum() / total
        matters = share > _MANY_DROPOUTS
        if discount is not None:
            matters = count / counts.steps > _MOST_STRETCH * (1 - discount + endings)
        if share > 0.5 or (matters and count >= _FEW_DROPOUTS):
            _, _, source, remedies = self.dropouts
            raise ModelError(f"{source}: {self.dropouts}. How did they end? {remedies}")

    @cached_property
    def behaviour(self) -> Advice:
        """The clone of whoever made the log: each action as often as it was taken."""
        return Advice.cloned(self.lifted, self.counts, self.discount)

    def intervals(self, confidence: float = 0.95) -> Intervals:
        """An exact interval for each probability, from the counts alone."""
        return Intervals(self.counts, confidence, self.lifted.terminal, self.order)

    def interval_model(self, confidence: float = 0.95) -> Chain | MRP | MDP:
        """The model with intervals that all hold at once, which is solved for its worst case."""
        found = ambiguity_of(self.model, Uncertainty(intervals=self.intervals(confidence)))
        limits = {"lower_chances": found.lower, "upper_chances": found.lower + found.room}
        return self.model._from_fields(found.model._fields() | limits)._rebuilt()

    def markov_test(self) -> Verdict | None:
        """Whether one more state of memory predicts better. None if the log cannot tell."""
        return hypothesis_tests.markov_test(self.log, self.order)

    def constancy_test(self, periods: int = 4) -> Verdict | None:
        """Whether the probabilities differ among equal parts, in time, of a state's steps."""
        periods = checked_count(periods, "periods=", 2, _MOST_PERIODS)
        return hypothesis_tests.homogeneity_test(self.lifted, periods)

    def orders(self, highest: int = _ORDERS_COMPARED) -> list[Score]:
        """The likelihood and BIC of each order from 1 up. The lowest BIC is the best."""
        return bic_scores(self.log, checked_count(highest, "highest=", 1, HIGHEST_ORDER))

    def removal_effects(self, goal: Any = None) -> "pl.DataFrame":
        """For each channel, the share of conversions that need it, and those credited to it.

        In a table of paths, the goal is by default the conversion that `reading` names.
        """
        from markovkit.estimation.attribution import removal_effects

        return removal_effects(self.log, self.model, goal)

    def to_frame(self, confidence: float = 0.95) -> "pl.DataFrame":
        """Each transition that was seen, with its count, probability and interval."""
        frame = self.intervals(confidence).to_frame()
        if self.estimator.prior is None:
            return frame
        weights = self.estimator.weights(self.counts, self.lifted.terminal)
        rows, columns = self.counts.tally.rows(), self.counts.tally.columns
        return frame.with_columns(probability=weights[rows, columns] / weights.sum(axis=1)[rows])

    def _repr_html_(self) -> str:
        return notebook_table(self, self.to_frame().iter_rows(named=True), self.reading)

    def __repr__(self) -> str:
        facts = [f"{self.counts.steps:,} steps", f"{len(self.states):,} states"]
        facts += [f"{len(self.log.actions):,} actions"] * bool(self.log.actions)
        facts += [f"order {self.order}"] * (self.order > 1)
        facts += [f"unseen {Names(unseen)}"] if (unseen := self.unseen) else []
        return f"<Fit: {', '.join(facts)}>"


@overload
def fit(
    log: Any,
    *,
    states: Iterable[Any] | None = None,
    terminal: Any = None,
    unseen: Literal["uniform", "stay"] | None = None,
    prior: Any = None,
    order: int | Literal["bic"] = 1,
    discount: float | None = None,
    **layout: Unpack[Layout],
) -> Fit: ...
@overload
def fit(
    log: Any,
    *,
    states: Iterable[Any] | None = None,
    terminal: Any = None,
    time: str,
    allowed: Iterable[tuple[Any, Any]] | None = None,
    exact: Any = None,
    unit: str | None = None,
    **layout: Unpack[Layout],
) -> RateFit: ...
@overload
def fit(
    log: Any,
    *,
    hidden: int | Literal["bic"],
    observation: Titles = None,
    emissions: Literal["gaussian", "categorical"] | None = None,
    shared_variance: bool = False,
    stationary_start: bool = False,
    starts: int | None = None,
    iterations: int | None = None,
    seed: Any = None,
    discount: float | None = None,
    **layout: Unpack[Layout],
) -> HiddenFit: ...
@checks_keywords
def fit(
    log: Any,
    *,
    states: Iterable[Any] | None = None,
    terminal: Any = None,
    unseen: Literal["uniform", "stay"] | None = None,
    prior: Any = None,
    order: int | Literal["bic"] = 1,
    discount: float | None = None,
    time: str | None = None,
    allowed: Iterable[tuple[Any, Any]] | None = None,
    exact: Any = None,
    unit: str | None = None,
    hidden: int | Literal["bic"] | None = None,
    observation: Titles = None,
    emissions: Literal["gaussian", "categorical"] | None = None,
    shared_variance: bool = False,
    stationary_start: bool = False,
    starts: int | None = None,
    iterations: int | None = None,
    seed: Any = None,
    **layout: Unpack[Layout],
) -> Fit | RateFit | HiddenFit:
    """Estimate a chain, a reward process or, if it has actions, an MDP from a log.

    The log is a sequence of states, several, the result of `simulate`, a data frame or a file.

    - `state`, `action`, `episode`, `sort_by`, `next_state`: the columns of a table with a row per
      step, or lists of them. False says that there is no such column.
    - `reward`, `cost`: likewise. Each list is summed, and costs are taken off rewards.
    - `bins`: the edges at which a column of numbers or dates is cut, to be part of the state.
    - `terminated`, `truncated`: the columns that mark where the process ended, and where only the
      record does. `terminated=True` says that every episode ended, and False that none did.
    - `ended_before`: an episode that stops before this time has ended.
    - `count`, `weight`: the column that says how often a row happened, or its sampling weight.
    - `ignore`: the columns that have no bearing, though they look as if they had.
    - `wide`: the columns of a table with a row per episode, or True for all but its id.
    - `path`, `endings`: a column of paths like "a > b", and the columns that count how they ended.
    - `states`: the states in order, with any that the log lacks. By default they are sorted.
    - `terminal`: where the process ends.
    - `unseen`: the row for a state that is never left: "stay" or "uniform".
    - `prior`: a count to add to every transition, or a matrix of such counts.
    - `order`: how many states to remember, or "bic" to choose among 1 to 4.

    With `time`, the column of times, the rows are visits and the result is a `RateFit`:

    - `allowed`: the direct moves, as pairs of states. By default, all changes that were seen.
    - `exact`: the states whose time of entry is known exactly, such as death.
    - `unit`: of time, where the column holds dates: "days" by default, or "seconds" to "years".

    With `hidden`, a number of states or "bic", the log holds observations of a state that is never
    seen. The result is a `HiddenFit`, whose model is an `HMM` or, with actions, a `POMDP`:

    - `observation`: the column or columns of what was seen. It follows its row's action.
    - `emissions`: "gaussian" or "categorical". By default, floats are the first.
    - `shared_variance`: all states have the same deviation.
    - `stationary_start`: sequences begin in the chain's stationary distribution.
    - `starts`, `iterations`, `seed`: of the search; 24, at most 3,000 each, and 0 by default.
    """
    settings = Settings(emissions, shared_variance, stationary_start, starts, iterations, seed)
    of_rates = {"allowed": allowed, "exact": exact, "unit": unit}
    if hidden is not None:
        of_seen = {"states": states, "terminal": terminal, "unseen": unseen, "prior": prior}
        of_seen |= {"order": None if order == 1 else order, "time": time, **of_rates}
        _refuse_keywords(of_seen, "has no meaning with hidden= (--hidden). Leave it out.")
        reading = Reading({**layout, "observation": observation}, None)
        return fit_hidden(log, reading, hidden, discount, settings)
    _refuse_keywords(
        {"observation": observation, **settings._asdict()},
        "is for hidden states. Say how many with hidden= (--hidden), or leave it out.",
    )
    names = None if states is None else Names.checked(states, "state")
    if time is not None:
        from markovkit.estimation.rates.fit import fit_rates  # only tables need Polars

        of_steps = {"unseen": unseen, "prior": prior, "discount": discount}
        given = {**layout, **of_steps, "order": None if order == 1 else order, "time": time}
        return fit_rates(log, Reading(given, names), allowed, exact, terminal, unit)
    _refuse_keywords(
        of_rates,
        "is for a fit of rates. Name the column of times with time= (--time), or leave it out.",
    )
    estimator = Estimator(prior, unseen)
    if discount is None and isinstance(log, Episodes):
        discount = log.model.discount
    discount = None if discount is None else checked_discount(discount)
    if order != "bic":
        order = checked_count(order, 'order= (--order), if not "bic",', 1, HIGHEST_ORDER)
    reading = Reading(layout, names)
    observed = read_log(log, reading)
    if observed.next_state.max(initial=-1) < 0:
        raise ModelError(
            "The log shows no step from one state to the next. Give an episode of two states or "
            "more, and check that episode= (--episode) names what the rows of a journey share."
        )
    if reading.states is not None:
        observed = with_states(observed, reading.states)
    if terminal is not None:
        observed = _ending_in(observed, terminal, reading)
    if order == "bic":
        order = min(bic_scores(observed, _ORDERS_COMPARED), key=lambda score: score.bic).order
    lifted = lifted_log(observed, order)
    dropouts = _unexplained(observed, reading)
    counts = Counts.of(lifted)
    episodes = len(observed.first_row) - 1
    reading.account = reading.account or [f"{episodes:,} sequence{'s' * (episodes > 1)} of states."]
    return Fit(
        observed,
        order,
        counts,
        estimator,
        discount,
        tuple(reading.notes),
        lifted,
        reading.in_words(),
        tuple(reading.doubts),
        reading.covariates,
        dropouts,
    )


def _refuse_keywords(given: dict[str, Any], why: str) -> None:
    for keyword, value in given.items():
        if value is not None and value is not False:
            raise ModelError(f"{keyword}= (--{keyword.replace('_', '-')}) {why}")


def _unexplained(log: Log, reading: Reading) -> Dropouts | None:
    """The dropouts, but for those that stop in a state which is terminal or never left."""
    if reading.dropouts is None:
        return None
    rows, goes_on = reading.dropouts.rows, log.are_left() & ~log.terminal
    dropouts = reading.dropouts._replace(rows=rows[goes_on[log.last_seen(rows)]])
    if not len(dropouts.rows):
        return None
    reading.account.append(f"{dropouts}, and count as cut off, not as ended.")
    return dropouts


def _ending_in(log: Log, terminal: Any, reading: Reading) -> Log:
    ends = select_states(terminal, log.states, {})
    escapes = ends[log.state] & (log.next_state >= 0) & (log.next_state != log.state)
    if escapes.any():
        reading.note(
            f"The log goes on from {log.states.listing(np.unique(log.state[escapes]))} to other "
            "states. Those steps are counted, but the model ends there, as terminal= asks."
        )
    return replace(log, terminal=log.terminal | ends)
