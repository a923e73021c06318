"""Sample episodes and keep their paths."""

from collections import deque
from typing import Any, Unpack

import numpy as np

from markovkit.models.draft import NO_ACTION
from markovkit.models.keywords import checks_keywords
from markovkit.models.model import Model
from markovkit.models.pomdp import POMDP
from markovkit.models.whole_numbers import checked_count
from markovkit.numerics.arrays import Offsets, offsets_from
from markovkit.numerics.rollouts import Tape
from markovkit.simulation.episodes import Episodes
from markovkit.simulation.hidden_process import HiddenProcess, process_of
from markovkit.simulation.process import Process
from markovkit.simulation.settings import SamplingOptions, check_memory, key_of


@checks_keywords
def simulate(
    model: Model | POMDP,
    policy: Any = None,
    episodes: int = 1000,
    steps: int | None = None,
    seed: Any = None,
    **options: Unpack[SamplingOptions],
) -> Episodes:
    """Run episodes, each until it reaches a terminal state or has taken `steps` steps.

    `policy` is anything that `Policy` takes. `steps` is required unless episodes surely end or the
    policy has a horizon. A `seed` fixes each episode, however many others there are.
    A POMDP takes the policy of its solution, an action's name or "uniform". Options:

    - `start`: in place of the model's own.
    - `reward`: which of several named rewards to record.
    - `threads`: how many to use. The episodes do not depend on it.
    - `progress`: a function that is called with the number of steps so far, many times a second.
    """
    count, key = checked_count(episodes, "episodes= (--episodes)"), key_of(seed)
    process = process_of(model, policy, options)
    observations = model.observations if isinstance(model, POMDP) else None
    model, limit = process.model, process.limit(steps)
    offsets = _measure(process, key, count, limit)
    acts, earns = bool(model.actions), bool(model.rewards)
    tape = Tape.of(offsets, acts=acts, earns=earns, sees=observations is not None)
    tape = tape._replace(is_lockstep=not (acts or earns or model.terminal.any()))
    walkers = process.launch(key, count)
    deque(process.run(walkers, limit, tape=tape), maxlen=0)
    last = offsets[1:] - 1
    tape.states[last] = walkers["state"]
    if acts:
        tape.actions[last] = NO_ACTION
    if earns:
        tape.rewards[last] = process.closing_rewards(walkers, limit)
    return Episodes(model, tape, observations)


def _measure(process: Process, key: int, count: int, limit: int | None) -> Offsets:
    """Where each episode's visits start. If lengths vary, a dry run with the same streams tells."""
    model = process.model
    bytes_per_visit = 4 + 4 * bool(model.actions) + 8 * bool(model.rewards)
    bytes_per_visit += 4 * isinstance(process, HiddenProcess)

    def check(steps: int) -> None:
        check_memory(
            (steps + count) * bytes_per_visit,
            f"The paths of {count:,} episodes",
            "Ask for fewer episodes or steps, or use mk.monte_carlo, which keeps no paths.",
        )

    if limit is not None and not model.terminal.any():
        check(count * limit)
        return np.arange(count + 1) * (limit + 1)
    walkers = process.launch(key, count)
    for taken in process.run(walkers, limit):
        check(taken)
    return offsets_from(walkers["steps"] + 1)
