"""Safe policy improvement: depart from the logged behaviour only where the evidence is good.

As in SPIBB (Laroche et al. 2019, Safe policy improvement with baseline bootstrapping), policy
iteration may switch only to pairs that were tried often. Ours also asks for an advantage of some
standard errors, and measures the gain on held-out episodes.
"""

from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from markovkit.checks import checked_count
from markovkit.display import amount, notebook_table
from markovkit.errors import ModelError
from markovkit.estimation.estimator import Advice
from markovkit.estimation.fit import Fit
from markovkit.estimation.offline import bootstrap
from markovkit.estimation.offline.confounding import refuse_doubts
from markovkit.estimation.offline.empirical_mdp import (
    TOLERANCE,
    EmpiricalMDP,
    PlugIn,
    TargetPolicy,
    ratio,
)
from markovkit.estimation.offline.evaluation import Appraisal, appraisal_of
from markovkit.estimation.offline.problem import OfflineProblem
from markovkit.models.objectives import Objective
from markovkit.numerics.arrays import Floats, Indices, Integers
from markovkit.planning.solution import Estimate
from markovkit.simulation.intervals import checked_confidence
from markovkit.simulation.process import key_of
from markovkit.tables.name_columns import name_column, state_columns

if TYPE_CHECKING:
    import polars as pl

_MOST_ROUNDS = 30
_HELD_OUT = 3  # one unit in so many


class Gain(Estimate):
    """How much better than the logged behaviour, with a confidence interval. A saving is > 0."""

    __slots__ = ()


class Change(NamedTuple):
    """A state in which the policy always takes `action`, and why."""

    state: Any
    action: Any
    usual: Any  # the action that the log takes most often
    share: float  # of the state's logged steps that took `action`
    tries: int  # those steps
    advantage: float  # of one such step, given earlier changes, in the data that chose it
    error: float  # its standard error
    held_out: float | None  # its advantage as the only change, in the other data if they tried it


class Blindspot(NamedTuple):
    """The change at which an outcome that the log never shows would do most harm."""

    state: Any
    action: Any
    chance: float  # the most that such an outcome can have, at the interval's confidence
    loss: float  # how much worse than usual it would then have to be, to undo the gain


@dataclass(frozen=True, eq=False, repr=False)
class Improvement:
    """A cautious policy, the evidence for each of its changes, and what they gain together."""

    policy: Advice
    changes: list[Change]  # those that matter most come first
    gain: Gain
    baseline: Appraisal  # of the logged behaviour
    objective: Objective
    minimize: bool
    fit: Fit
    blindspot: Blindspot | None  # if there are changes

    @property
    def verdict(self) -> Literal["confirmed", "promising", "no change"]:
        """Whether the gain's whole interval is above 0, or only its value."""
        if not self.changes:
            return "no change"
        return "confirmed" if self.gain.lower > 0 else "promising"

    @cached_property
    def no_advice(self) -> list[Any]:
        """The states that the log names but never acts in. Nor is there any for other states."""
        return self.fit.unseen

    def words(self, state_name: str | None = None, action_name: str | None = None) -> list[str]:
        """The changes as a few rules, worded as `Rules.words` does, or none if that takes many.

        They match the policy in every state in which the log acts, and begin with `no_advice`.
        """
        from markovkit.planning.rules.changes import Steps, changes_in_words

        states, actions = self.fit.states, self.fit.counts.actions
        taken = np.full(len(states), -1)
        changed = states.index_all([change.state for change in self.changes])
        taken[changed] = actions.index_all([change.action for change in self.changes])
        pairs, tally = self.fit.counts.pairs, self.fit.counts.tally
        assert pairs is not None
        among, pair = np.flatnonzero(np.diff(pairs.first_cell)), tally.rows()
        steps = Steps(pairs.rows()[pair], pairs.columns[pair], tally.columns, tally.counts)
        return changes_in_words(
            states, actions, among, taken[among], steps, self.no_advice, state_name, action_name
        )

    def to_frame(self) -> "pl.DataFrame":
        """A row for each change."""
        import polars as pl

        states, *columns = ([one[at] for one in self.changes] for at in range(len(Change._fields)))
        rest = (
            name_column(title, cells)
            if title in ("action", "usual")
            else pl.Series(title, cells, pl.Int64 if title == "tries" else pl.Float64)
            for title, cells in zip(Change._fields[1:], columns, strict=True)
        )
        named = state_columns(self.fit.states, self.fit.states.index_all(states))
        return pl.DataFrame([*named, *rest])

    def _repr_html_(self) -> str:
        rows = (change._asdict() for change in self.changes)
        return notebook_table(str(self), rows, "\n".join([*self.words(), self.fit.reading]))

    def __str__(self) -> str:
        """The verdict, in a few sentences."""
        if self.blindspot is None:
            return "No change: none that the log suggests shows a gain on the data set aside."
        scale, unit = (100, " points") if self.objective.is_probability else (1, "")
        value, lower, upper = (amount(scale * number, 3) for number in self.gain)
        count, (state, action, chance, loss) = len(self.changes), self.blindspot
        doubt = " That may still be luck; a longer log would tell." * (self.gain.lower <= 0)
        return (
            f"{self.verdict.capitalize()}: the advice for {count:,} state{'s' * (count != 1)} "
            f"{'saves' if self.minimize else 'gains'} {value}{unit} ({lower} to {upper}) on data "
            f"that did not choose it.{doubt} An outcome that the log never shows could follow "
            f"{action!r} in {state!r} as often as once in {1 / chance:,.0f} tries, and would undo "
            f"the gain if it were {amount(scale * loss, 2)}{unit} worse than usual."
        )

    def __repr__(self) -> str:
        (value, lower, upper), count = map(amount, self.gain), len(self.changes)
        changes = f", {count:,} change{'s' * (count != 1)}" * bool(count)
        return (
            f"<Improvement: {self.verdict}{changes}; gain {value}, "
            f"{100 * self.baseline.confidence:g}% from {lower} to {upper}>"
        )


def improve(
    fit: Fit,
    objective: Objective | None = None,
    *,
    caution: float = 1.25,
    min_count: int = 10,
    minimize: bool | None = None,
    start: Any = None,
    confidence: float = 0.95,
    seed: Any = 0,
) -> Improvement:
    """A policy that does as the log did, except where another action has shown itself better.

    Two thirds of the episodes choose the changes, and the other third estimates what they gain.
    If that is nothing, none is advised.

    - `caution`: by how many standard errors an action must beat the logged mixture.
    - `min_count`: how often it must have been tried in that state, in the part that chooses.
    - `start`: where the gain is measured from, in place of the log's own starts.
    - `seed`: fixes the split and the resampling.
    """
    if not (isinstance(caution, Real) and 0 <= caution < np.inf):
        raise ModelError(f"caution= (--caution) is {caution!r:.60}. Give a number, 0 or more.")
    min_count = checked_count(min_count, "min_count= (--min-count)")
    confidence = checked_confidence(confidence)
    problem = OfflineProblem.of(fit, objective, minimize, start)
    rng = np.random.default_rng(key_of(seed))
    if problem.steps is not None:
        raise ModelError(
            "improve finds one policy for all steps, which a horizon does not suit. Use "
            "mk.Discounted(1 - 1 / steps), then judge the policy on a new log with mk.appraise."
        )
    rows, unit = problem.resampling_units(rng)
    is_held = unit % _HELD_OUT == 1
    if is_held.all() or not is_held.any():
        raise ModelError("The log is too short to set some of it aside. Give more steps.")
    whole, held = EmpiricalMDP(problem, rows), EmpiricalMDP(problem, rows[is_held])
    logged = whole.value(whole.behaviour)
    refuse_doubts(logged)
    switches = _policy_iteration(EmpiricalMDP(problem, rows[~is_held]), min_count, caution)
    target = switches.target(whole)
    after = PlugIn(held, target, logged.unknown)
    after = replace(after, target=target._replace(follows=target.follows | (after.off_support > 0)))
    before = PlugIn(held, held.behaviour, logged.unknown)
    noise = 10 * TOLERANCE * np.abs(before.values).max()
    if problem.start @ (after.values - before.values) <= noise:
        switches, target, after = _Switches.none(len(problem.start)), whole.behaviour, before
    shares = np.where(target.follows[whole.owner], fit.counts.behaviour_probs, target.shares)
    gain = _gain(switches, before, after, logged, unit[is_held], confidence, rng)
    return Improvement(
        fit.behaviour.reweighted(fit.counts, shares),
        _changes(switches, logged, before),
        gain,
        appraisal_of(logged, unit, "model", confidence, rng),
        problem.objective,
        problem.sign < 0,
        fit,
        _blindspot(switches, whole, after, gain.value, confidence),
    )


class _Switches(NamedTuple):
    """For each state: the pair that it changes to, or -1, and the evidence that was found."""

    pair: Integers
    advantage: Floats
    error: Floats

    @classmethod
    def none(cls, size: int) -> "_Switches":
        return cls(np.full(size, -1), np.zeros(size), np.zeros(size))

    def target(self, mdp: EmpiricalMDP) -> TargetPolicy:
        shares = np.zeros(len(mdp.owner))
        shares[self.pair[self.pair >= 0]] = 1
        return TargetPolicy(shares, self.pair < 0)


def _policy_iteration(mdp: EmpiricalMDP, min_count: int, caution: float) -> _Switches:
    """Each change is a true step up in the empirical MDP, so the rounds come to an end."""
    known, owner = _Switches.none(len(mdp.departures)), mdp.owner
    is_open = (mdp.tries >= min_count) & (mdp.mu < 1)
    found = mdp.value(known.target(mdp))
    for _ in range(_MOST_ROUNDS):
        advantage, error = _advantages(found)
        noise = 10 * TOLERANCE * np.abs(found.values).max()
        margin = advantage - caution * error
        to_beat = np.where(known.pair >= 0, margin[known.pair], 0).clip(0)
        is_better = (found.q > found.values[owner] + noise) & (margin > to_beat[owner] + noise)
        better = np.flatnonzero(is_open & is_better)
        if not len(better):
            break
        ranked = better[np.lexsort((-margin[better], owner[better]))]
        states, firsts = np.unique(owner[ranked], return_index=True)
        best, tried = ranked[firsts], deepcopy(known)
        tried.pair[states], tried.advantage[states] = best, advantage[best]
        tried.error[states] = error[best]
        after = mdp.value(tried.target(mdp))
        if (traps := after.off_support[states] == 1).any():  # they would never let the episode end
            is_open[best[traps]] = False
        else:
            known, found = tried, after
    return known


def _advantages(found: PlugIn) -> tuple[Floats, Floats]:
    """How much each pair beats its state's logged mixture by, and the standard error of that."""
    mdp, owner = found.mdp, found.mdp.owner
    # A run of luck has little variance of its own, so none is taken below the state's.
    variance = np.maximum(ratio(found.squares, mdp.tries - 1), found.floored_variance[owner])
    of_mean = ratio(variance, mdp.tries)
    within = mdp.mu**2 * of_mean
    of_gap = (1 - mdp.mu) ** 2 * of_mean + (mdp.by_state(within)[owner] - within).clip(0)
    return found.q - found.usual[owner], np.sqrt(of_gap)


def _gain(
    switches: _Switches,
    before: PlugIn,
    after: PlugIn,
    logged: PlugIn,
    unit: Indices,
    confidence: float,
    rng: Any,
) -> Gain:
    """Both policies are valued on the same held-out steps, so that shared luck cancels.

    A change that those steps never try, or never see the end of, counts for nothing and widens
    the interval.
    """
    held, problem = after.mdp, after.mdp.problem
    new, old = bootstrap.Influence.on(after), bootstrap.Influence.on(before)
    gains = after.values - before.values
    variance = ((new.unseen**0.5 - old.unseen**0.5) ** 2).sum()
    variance += bootstrap.start_variance(problem, gains)
    visits = np.maximum(after.visits, logged.visits)
    untested = visits * (after.target.follows & (switches.pair >= 0))
    variance += untested**2 @ logged.variance
    variance += _cloning_variance(visits * (switches.pair < 0), logged)
    variance += bootstrap.outlier_variance(held, new.leverage - old.leverage, logged.max_td_error)
    down, up = bootstrap.margins(held, new.of_step - old.of_step, unit, variance, confidence, rng)
    off_support = after.visits * after.off_support - before.visits * before.off_support
    doubts = np.append(off_support * np.ptp(logged.mdp.limits), untested @ switches.advantage)
    value, worst, best = problem.start @ gains, doubts.clip(max=0).sum(), doubts.clip(0).sum()
    return Gain(float(value), float(value - down + worst), float(value + up + best))


def _cloning_variance(visits: np.ndarray, logged: PlugIn) -> float:
    """Where nothing changes, the policy has the log's shares, which are not quite the true ones."""
    whole = logged.mdp
    # Actions that look alike may differ by as much as the noise in their means.
    noise = (whole.by_state(whole.tries > 0) - 1).clip(0) * logged.floored_variance
    return float(ratio(visits, whole.departures) ** 2 @ (logged.between + noise))


def _changes(switches: _Switches, logged: PlugIn, held: PlugIn) -> list[Change]:
    whole, counts = logged.mdp, logged.mdp.problem.fit.counts
    assert counts.pairs is not None
    states = np.flatnonzero(switches.pair >= 0)
    states = states[np.argsort(-(logged.visits * switches.advantage)[states], kind="stable")]
    pair, action = switches.pair[states], counts.pairs.columns
    commonest = np.lexsort((-whole.tries, whole.owner))[counts.pairs.first_cell[states]]
    held_out = (held.q[pair] - held.usual[states]).astype(object)
    held_out[held.mdp.tries[pair] == 0] = None
    evidence = switches.advantage[states], switches.error[states], held_out
    numbers = (column.tolist() for column in (whole.mu[pair], counts.trials[pair], *evidence))
    actions = (counts.actions.take(action[at]) for at in (pair, commonest))
    return list(map(Change, counts.states.take(states), *actions, *numbers))


def _blindspot(
    switches: _Switches, whole: EmpiricalMDP, after: PlugIn, gain: float, confidence: float
) -> Blindspot | None:
    """Clopper and Pearson's limit for 0 in n tries, about 3 / n, on the steps that change."""
    if not len(states := np.flatnonzero(switches.pair >= 0)):
        return None
    pairs, counts = switches.pair[states], whole.problem.fit.counts
    assert counts.pairs is not None
    probs = 1 - (1 - confidence) ** (1 / whole.tries[pairs])
    harms = probs * after.visits[states] * (1 - whole.mu[pairs])
    worst = int(harms.argmax())
    names = counts.states[states[worst]], counts.actions[counts.pairs.columns[pairs[worst]]]
    return Blindspot(*names, float(probs[worst]), gain / float(harms[worst]))
