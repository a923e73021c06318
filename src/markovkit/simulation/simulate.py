"""Sample episodes and keep their paths."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from markovkit.checks import checked_count, checks_keywords
from markovkit.errors import ModelError
from markovkit.models.build.draft import NO_ACTION
from markovkit.models.hmm import HMM
from markovkit.models.model import Model
from markovkit.models.names import Names
from markovkit.models.pomdp import POMDP
from markovkit.numerics.arrays import Floats, Indices, Mask, Offsets, offsets_from, row_indices
from markovkit.numerics.read_only import ReadOnly, kept
from markovkit.simulation.by_step import UnrolledProcess
from markovkit.simulation.hidden import emitted_in, observation_columns
from markovkit.simulation.pomdp import POMDPProcess, process_of
from markovkit.simulation.process import Process, SamplingOptions, check_memory, key_of
from markovkit.simulation.returns import discount_of, returns_within
from markovkit.simulation.rollouts import Trajectories
from markovkit.simulation.timed import Clock, timed_paths

if TYPE_CHECKING:
    import polars as pl

_BYTES_PER_ROW = 80


@dataclass(frozen=True, eq=False)
class SampledPath:
    """One path, by name. Step t takes `actions[t]` in `states[t]` and earns `rewards[t]`.

    `states` ends with where the last step led. If that is a terminal state which pays, `rewards`
    ends with its reward. A model without actions or rewards leaves those empty.
    In a POMDP, `observations[t]` is seen after step t; in an HMM, `states[t]` emits it. With rates
    or durations, `times` holds when each of the `states` began.
    """

    states: list[Any]
    actions: list[Any]
    rewards: Floats
    terminated: bool
    observations: list[Any] = field(default_factory=list)
    times: Floats | None = None

    def __len__(self) -> int:
        """The number of steps."""
        return len(self.states) - 1


@dataclass(frozen=True, eq=False, repr=False)
class Episodes(Sequence[SampledPath], ReadOnly):
    """Sampled paths: index or iterate for each `SampledPath`."""

    model: Model
    tape: Trajectories  # a place for every visit, so one more than an episode has steps
    observations: Names | None = None  # of a POMDP, or of an HMM that emits symbols
    clock: Clock | None = None  # of a model with rates or durations
    emitted: Any = None  # by an HMM at each visit: positions, or measurements [visit, column]

    @kept
    def lengths(self) -> Offsets:
        """Each episode's number of steps."""
        return np.diff(self.tape.offsets) - 1

    @kept
    def terminated(self) -> Mask:
        """Which episodes reached a terminal state. The others were cut off."""
        return self.model.terminal[self.tape.states[self.tape.offsets[1:] - 1]]

    def to_array(self) -> Indices:
        """The states' positions [episode, step]. If lengths differ, the padding is masked."""
        width = int(self.lengths.max()) + 1
        if self.lengths.min() + 1 == width:
            return self.tape.states.reshape(len(self), width)
        check_memory(6 * len(self) * width, "This array", "Use to_frame().")
        positions = np.full((len(self), width), -1, np.int32)
        is_padding = np.arange(width) > self.lengths[:, None]
        positions[~is_padding] = self.tape.states
        return np.ma.MaskedArray(positions, is_padding, fill_value=-1)

    def returns(self, discount: float | None = None) -> Floats:
        """Each episode's sum of rewards, discounted as given, as the model says, or not at all."""
        if not self.model.rewards:
            raise ModelError("A chain earns nothing. Give it rewards with mk.MRP.")
        offsets, discount = self.tape.offsets, discount_of(self.model, discount)
        if self.clock is not None:
            return np.add.reduceat(self.clock.present_values(self.tape, discount), offsets[:-1])
        return returns_within(offsets, self.tape.rewards, discount)[offsets[:-1]]

    def to_frame(self) -> "pl.DataFrame":
        """A Polars row per step: episode, step, state, action, reward, next_state, terminated.

        A terminal state that pays, or in which an episode starts, gets a last row of its own with
        no action and no next state. In a model of costs, the reward column is named `cost`.
        A POMDP adds the `observation` that came with the next state. Rates and durations add the
        `time` at which the step began, and its `duration`.

        An HMM has a row per visit: episode, step, state and the observation that it emitted.
        """
        import polars as pl

        from markovkit.tables.name_columns import name_column, state_columns

        model, tape = self.model, self.tape
        check_memory(_BYTES_PER_ROW * len(tape.states), "This table", "Ask for fewer episodes.")
        if self.emitted is not None:
            episode = row_indices(tape.offsets)
            return pl.select(
                pl.Series("episode", episode, pl.Int64),
                pl.Series("step", np.arange(len(episode)) - tape.offsets[episode]),
                *state_columns(model.states, tape.states),
                *observation_columns(self.emitted, self.observations),
            )
        last = tape.offsets[1:] - 1
        following = np.roll(tape.states, -1)
        ends = model.terminal[following]
        following[last], ends[last] = -1, True
        rows = self._places_of_rows()
        episode = row_indices(tape.offsets)[rows]
        actions, rewards = pl.lit(None, pl.String), pl.lit(None, pl.Float64)
        seen: dict[str, Any] = {}
        if self.observations is not None:
            seen["observation"] = name_column("", self.observations, tape.observations[rows])
        timing = []
        if self.clock is not None:
            lengths = np.diff(times := self.clock.times, append=0.0)
            lengths[last] = 0
            timing = [pl.Series("time", times[rows]), pl.Series("duration", lengths[rows])]
        frame: pl.DataFrame = pl.select(
            pl.Series("episode", episode, pl.Int64),
            pl.Series("step", rows - tape.offsets[episode]),
            *timing,
            *state_columns(model.states, tape.states[rows]),
            action=name_column("", model.actions, tape.actions[rows]) if model.actions else actions,
            reward=pl.Series(tape.rewards[rows]) if model.rewards else rewards,
            next_state=name_column("", model.states, following[rows]),
            **seen,
            terminated=pl.Series(ends[rows]),
        )
        return frame.rename({"reward": "cost"} if model.costs else {})

    def _places_of_rows(self) -> Offsets:
        """Every step, and an episode's last visit if that pays or is its only one and terminal."""
        last, is_row = self.tape.offsets[1:] - 1, np.ones(len(self.tape.states), np.bool_)
        is_row[last] = self.terminated & (self.lengths == 0)
        if self.model.rewards:
            is_row[last] |= self.tape.rewards[last] != 0
        return np.flatnonzero(is_row)

    def __len__(self) -> int:
        return len(self.tape.offsets) - 1

    def __getitem__(self, number: Any) -> Any:
        number = range(len(self))[number]
        if isinstance(number, range):
            return [self[one] for one in number]
        model, tape = self.model, self.tape
        first, end = tape.offsets[number : number + 2]
        rewards = tape.rewards[first:end]
        return SampledPath(
            model.states.take(tape.states[first:end]),
            model.actions.take(tape.actions[first : end - 1]),
            (rewards if rewards[-1:].any() else rewards[:-1]).copy(),
            bool(self.terminated[number]),
            self._seen(first, end),
            None if self.clock is None else self.clock.times[first:end].copy(),
        )

    def _seen(self, first: int, end: int) -> list[Any]:
        names = self.observations
        if self.emitted is None:
            return [] if names is None else names.take(self.tape.observations[first : end - 1])
        seen = self.emitted[first:end]
        if names is not None:
            return names.take(seen)
        return seen[:, 0].tolist() if seen.shape[1] == 1 else list(map(tuple, seen.tolist()))

    def __repr__(self) -> str:
        steps, ended = self.lengths.sum(), self.terminated.sum()
        return f"<Episodes: {len(self):,}, with {steps:,} steps in all; {ended:,} terminated>"


@checks_keywords
def simulate(
    model: Model | POMDP | HMM,
    policy: Any = None,
    episodes: int = 1000,
    steps: int | None = None,
    seed: Any = None,
    *,
    until: float | None = None,
    **options: Unpack[SamplingOptions],
) -> Episodes:
    """Run episodes, each until it reaches a terminal state or has taken `steps` steps.

    `policy` is anything that `Policy` takes. `steps` is required unless episodes surely end or the
    policy has a horizon. A `seed` fixes each episode, however many others there are.
    With rates or durations a step is a jump, and `until` is a time at which to stop.
    A POMDP takes the policy of its solution, an action's name or "uniform". Every state of an
    HMM's path emits, the first and the last too. Options:

    - `start`: in place of the model's own.
    - `reward`: which of several named rewards to record.
    - `threads`: how many to use. The episodes do not depend on it.
    - `progress`: a function that is called with the number of steps so far, many times a second.
    """
    count, key = checked_count(episodes, "episodes= (--episodes)"), key_of(seed)
    hmm, model = (model, model.chain) if isinstance(model, HMM) else (None, model)
    process = process_of(model, policy, options)
    if process.model.is_timed:
        tape, clock = timed_paths(process, key, count, steps, until)
        return Episodes(process.model, tape, None, clock)
    if until is not None:
        raise ModelError("until= (--until) is for rates or durations. Give steps= (--steps).")
    observations = model.observations if isinstance(model, POMDP) else None
    model, limit = process.model, process.limit(steps)
    offsets = _episode_offsets(process, key, count, limit)
    acts, earns = bool(model.actions), bool(model.rewards)
    tape = Trajectories.of(offsets, acts=acts, earns=earns, sees=observations is not None)
    is_plain = model.pairs.shift_of_pair is None and not model.terminal.any()
    tape = tape._replace(is_lockstep=is_plain and not (acts or earns))
    rollouts = process.reset(key, count)
    deque(process.run(rollouts, limit, tape=tape), maxlen=0)
    last = offsets[1:] - 1
    tape.states[last] = rollouts["state"]
    if acts:
        tape.actions[last] = NO_ACTION
    if earns:
        tape.rewards[last] = process.closing_rewards(rollouts, limit)
    if isinstance(process, UnrolledProcess):
        model = process.source
        np.remainder(tape.states, len(model.states), out=tape.states)
    if hmm is not None:
        return Episodes(model, tape, hmm.observations, emitted=emitted_in(hmm, tape.states, key))
    return Episodes(model, tape, observations)


def _episode_offsets(process: Process, key: int, count: int, limit: int | None) -> Offsets:
    """Where each episode's visits start. If lengths vary, a dry run with the same streams tells."""
    model = process.model
    bytes_per_visit = 4 + 4 * bool(model.actions) + 8 * bool(model.rewards)
    bytes_per_visit += 4 * isinstance(process, POMDPProcess)

    def check(steps: int) -> None:
        check_memory(
            (steps + count) * bytes_per_visit,
            f"The paths of {count:,} episodes",
            "Ask for fewer episodes or steps, or use mk.monte_carlo, which keeps no paths.",
        )

    if limit is not None and not model.terminal.any():
        check(count * limit)
        return np.arange(count + 1) * (limit + 1)
    rollouts = process.reset(key, count)
    for taken in process.run(rollouts, limit):
        check(taken)
    return offsets_from(rollouts["steps"] + 1)
