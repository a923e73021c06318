"""What one run has learned, and what several have."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from markovkit.chains.results import ByState
from markovkit.errors import ModelError
from markovkit.learning.tasks import ModelTask, Task
from markovkit.models.names import Names
from markovkit.numerics.arrays import Floats, Integers
from markovkit.numerics.read_only import kept
from markovkit.simulation.process import check_memory

if TYPE_CHECKING:
    import polars as pl

Item = TypeVar("Item")


class Checkpoint(NamedTuple):
    steps: int
    episodes: int
    returns: float  # their sum so far
    found: Any  # each state's greedy pair, or its value if that is what is learned


@dataclass(frozen=True, eq=False, repr=False)
class Learned(ByState):
    """`values` and `visits` are in the order of `states`. The values are estimates, without bounds.

    `policy` takes the action that the learner likes best, and does not explore. It is a `Policy`,
    or an agent where the observations are not listed.
    """

    learner: Any
    policy: Any
    _task: Task
    _checkpoints: tuple[Checkpoint, ...]
    _log: Any  # a record for each episode, or None if there were too many
    _visits: Integers | None = None
    _values: Floats | None = None
    _pair_values: Floats | None = None
    _weights: Floats | None = None
    _estimate: Any = None  # a function from an observation to its value

    @property
    def states(self) -> Names:
        return self._own(self._task.model.states if self._task.lists_states else None, "states")

    @property
    def values(self) -> Floats:
        return self._own(self._values, "values")

    @property
    def visits(self) -> Integers:
        return self._own(self._visits, "visits")

    @property
    def weights(self) -> Floats:
        """[feature] for values, and [feature, action] for Q or for an actor's preferences."""
        if self._weights is None:
            raise AttributeError("There are weights only with features=.")
        return self._weights

    def _own(self, found: Item | None, name: str) -> Item:
        if found is None:
            instead = "learned[observation] gives a value" if self._estimate else "See .learner"
            raise AttributeError(f"This run has no table of {name}. {instead}.")
        return found

    def __getitem__(self, state: Any) -> Any:
        return super().__getitem__(state) if self._estimate is None else self._estimate(state)

    @kept
    def q(self) -> Floats:
        """The learned table [state, action], laid out as that of a `Solution`."""
        if self._values is not None and self._pair_values is None:
            raise AttributeError(f"{type(self.learner).__name__} learns .values, but no q.")
        by_pair = self._own(self._pair_values, "q")
        model = self._task.model
        shape = len(model.states), len(model.actions)
        check_memory(8 * shape[0] * shape[1], f"A table of shape {shape}", "Use .values.")
        table = np.full(shape, -self._task.sign * np.inf)
        table[model.pairs.state_of_pair(), model.action_of_pair] = by_pair
        table[model.terminal] = self.values[model.terminal, None]
        return table

    @property
    def episodes(self) -> "pl.DataFrame":
        """A row for each finished `episode`, from 1: its `steps`, and its discounted `return`.

        `total_reward` is the sum without the discount. `first_action` is a learner's own choice.
        """
        import polars as pl

        from markovkit.tables.name_columns import name_column

        log, task = self._episodes(), self._task
        sums = {"return": log["discounted"], "total_reward": log["total"]}
        columns = {"episode": np.arange(1, len(log) + 1), "steps": log["steps"].copy()}
        frame = pl.DataFrame(columns | {name: task.sign * one + 0.0 for name, one in sums.items()})
        if not task.has_choices:
            return frame
        return frame.with_columns(name_column("first_action", task.model.actions, self._openings()))

    def _episodes(self) -> Any:
        if self._log is None:
            count = self._checkpoints[-1].episodes
            raise ModelError(f"{count:,} episodes were too many to keep. Run with episodes=.")
        return self._log

    def _openings(self) -> Any:
        return self._task.model.action_of_pair[self._episodes()["opening"]]

    @property
    def curve(self) -> "pl.DataFrame":
        """A row for each checkpoint: `step`, `episodes`, and their mean `return` since the last.

        On a model, `value` is what the policy of that moment truly earns from the start, and `gap`
        is its distance from the optimum. In prediction, `error` is the root mean square error
        over the states that the run visited.
        """
        return self._curve.clone()  # a frame can be edited in place

    @cached_property
    def _curve(self) -> "pl.DataFrame":
        import polars as pl

        steps, episodes, returns, _ = zip(*self._checkpoints, strict=True)
        counts = np.diff(episodes, prepend=0)
        means = np.diff(returns, prepend=0) / np.where(counts, counts, np.nan)
        columns = {"step": steps, "episodes": episodes, "return": means}
        if isinstance(self._task, ModelTask):
            columns |= self._against_truth(self._task)
        return pl.DataFrame(columns, nan_to_null=True)

    def to_frame(self) -> "pl.DataFrame":
        """A Polars row for each state, with its action if a policy was learned."""
        import polars as pl

        from markovkit.tables.name_columns import name_column, state_columns

        columns = state_columns(self.states)
        if self._values is not None:
            columns.append(pl.Series("value", self._values))
        columns.append(pl.Series("visits", self.visits))
        if self._task.policy is None:
            chosen = self._task.model.action_of_pair[self.policy.pair_weights.pairs]
            columns.append(name_column("action", self._task.model.actions, chosen))
        return pl.DataFrame(columns)

    def _against_truth(self, task: ModelTask) -> dict[str, Floats]:
        found = [checkpoint.found for checkpoint in self._checkpoints]
        if task.policy is not None:
            errors = ((values - task.truth.values)[self.visits > 0] for values in found)
            count = np.count_nonzero(self.visits) or np.nan
            return {"error": np.array([np.sqrt(np.sum(error**2) / count) for error in errors])}
        rows: list[tuple[float, float]] = []
        for at, chosen in enumerate(found):
            is_unchanged = at and np.array_equal(chosen, found[at - 1])
            rows.append(rows[-1] if is_unchanged else task.value_and_gap(chosen))
        return dict(zip(("value", "gap"), np.transpose(rows), strict=True))

    def __repr__(self) -> str:
        last = self._checkpoints[-1]
        name = type(self.learner).__name__
        return f"<Learned by {name} in {last.steps:,} steps and {last.episodes:,} episodes>"


@dataclass(frozen=True, eq=False, repr=False)
class Runs(Sequence[Learned]):
    """What was learned with each of `seeds`."""

    seeds: tuple[int, ...]
    confidence: float
    _runs: tuple[Learned, ...]

    def __getitem__(self, position: Any) -> Any:
        return self._runs[position]

    def __len__(self) -> int:
        return len(self._runs)

    @property
    def curve(self) -> "pl.DataFrame":
        """The mean of the runs' curves, with Student's interval as in `gap_lower`, `gap_upper`.

        Each interval is for its own step, and is missing where there are too few finite numbers.
        """
        return self._curve.clone()

    @cached_property
    def _curve(self) -> "pl.DataFrame":
        import polars as pl

        curves = pl.concat(run.curve.with_row_index() for run in self._runs)
        return self._bands(curves, "index", "step", "episodes").drop("index")

    @property
    def episodes(self) -> "pl.DataFrame":
        """The same of their `episodes`. Each row is over the runs that finished so many."""
        import polars as pl

        frames = (run.episodes.drop("first_action", strict=False) for run in self._runs)
        return self._bands(pl.concat(frames), "episode")

    def share_of(self, action: Any) -> "pl.DataFrame":
        """For each `episode`, the `share` of the runs that began it with this action.

        `share_lower` and `share_upper` are Clopper and Pearson's interval.
        """
        import polars as pl
        from scipy.special import betaincinv

        if not (task := self[0]._task).has_choices:
            raise ModelError("share_of needs a learner that chooses among listed actions.")
        wanted = task.model.actions.index(action)
        began = [run._openings() == wanted for run in self._runs]
        episodes = np.concatenate([np.arange(len(one)) for one in began])
        runs, took = np.bincount(episodes), np.bincount(episodes, np.concatenate(began))
        risk = (1 - self.confidence) / 2
        columns = {
            "episode": np.arange(1, len(runs) + 1),
            "share": took / runs,
            "share_lower": np.where(took > 0, betaincinv(took, runs - took + 1, risk), 0),
            "share_upper": np.where(took < runs, betaincinv(took + 1, runs - took, 1 - risk), 1),
        }
        return pl.DataFrame(columns)

    def _bands(self, rows: "pl.DataFrame", key: str, *plain: str) -> "pl.DataFrame":
        import polars as pl
        from scipy.special import stdtrit

        groups = rows.cast({key: pl.Int64}).group_by(key, maintain_order=True)
        means, deviations = groups.mean(), groups.agg(pl.all().std())
        counts, bands = groups.agg(pl.all().count()), means.select(key, *plain)
        if plain and deviations[plain[0]].fill_null(0).max() == 0:  # all runs were at the same step
            bands = bands.cast({plain[0]: pl.Int64})
        for name in means.drop(key, *plain).columns:
            count, mean = counts[name].cast(pl.Float64), means[name]
            quantile = pl.Series(stdtrit(count.to_numpy() - 1, (1 + self.confidence) / 2))
            margin = deviations[name] / count.sqrt() * quantile
            ends = {f"{name}_lower": mean - margin, f"{name}_upper": mean + margin}
            bands = bands.with_columns(mean, **ends)
        return bands.fill_nan(None)

    def __repr__(self) -> str:
        return f"<Runs: {len(self):,} of {type(self[0].learner).__name__}>"
