"""The programme of `Horizon`: the model written out step after step, with its rows still shared."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from markovkit.bounds.horizon import StackedBellman
from markovkit.bounds.macqueen import macqueen_bounds
from markovkit.bounds.problem import Problem
from markovkit.bounds.tolerance import Bounds, Tolerance
from markovkit.errors import ModelError
from markovkit.models.by_step import ByStep
from markovkit.models.objectives import Horizon
from markovkit.models.policy import Policy
from markovkit.numerics.arrays import MAX_INDEX, Floats, offsets_from
from markovkit.numerics.double_double import DoubleDouble
from markovkit.numerics.memory import lack_of, size_text
from markovkit.numerics.pairs import Pairs
from markovkit.numerics.policy_weights import PolicyWeights
from markovkit.planning.horizon.driver import final_values
from markovkit.planning.query import Query
from markovkit.planning.tradeoffs.programme import Programme, Stream, Unposed, in_steps, table_of

_WORK_PER_CALL = 4_000_000  # transitions between looks at the clock


@dataclass(frozen=True, eq=False, kw_only=True)
class Staged(Programme):
    """State t * S + s is s at step t. Those after the last step are terminal, and pay `final`."""

    stack: Pairs  # the same without them, and with targets from 0 to S - 1

    @classmethod
    def of(cls, query: Query, objective: Horizon, streams: Sequence[Stream], **terms: Any) -> Self:
        model, steps, count = query.model, objective.step_limit or 0, len(query.model.states)
        if not steps:
            raise Unposed("In a horizon of 0 steps every total is 0. Give a longer one.")
        if isinstance(model, ByStep):
            model.require(steps)
            whole, firsts = model.stack, model.first_pairs[: steps + 1]
            taken = np.arange(firsts[0], firsts[-1])
            sizes = np.diff(whole.pairs.first_pair)[model.origin * count :][: steps * count]
            origin = taken - np.repeat(firsts[:-1], np.diff(firsts))
        else:
            _check_room(steps * model.pairs.n_pairs, len(streams))
            whole, sizes = model, np.tile(np.diff(model.pairs.first_pair), steps)
            taken = origin = np.tile(np.arange(model.pairs.n_pairs), steps)
        stack = whole.pairs.select(taken, offsets_from(sizes))
        shifts = (stack.state_of_pair() // count + 1) * count
        pairs = Pairs.of(
            np.append(stack.first_outcome, stack.n_outcomes),
            stack.targets,
            stack.probabilities,
            first_pair=offsets_from(np.pad(sizes, (0, count), constant_values=1)),
            row_of_pair=np.pad(stack.row_of_pair, (0, count), constant_values=stack.n_rows),
            shift_of_pair=np.pad(
                shifts if stack.shift_of_pair is None else shifts + stack.shift_of_pair, (0, count)
            ),
        )
        table, errors = table_of([in_steps(whole, objective, x) for x, _ in streams], streams)
        table = np.pad(table.take(taken, 1), ((0, 0), (0, count)))
        table[0, -count:] = final_values(query, objective)
        terms["start"] = np.pad(terms["start"], (0, steps * count))
        terms["discount"] = objective.discount_or(model.discount)
        return cls(pairs=pairs, table=table, errors=errors, origin=origin, stack=stack, **terms)

    def _solve(self, rewards: DoubleDouble, tolerance: Tolerance, guess: Floats | None) -> Bounds:
        """Backward induction is exact, so its bounds come only when it is done."""
        stack, count = self.stack, len(self.model.states)
        steps, earned = stack.n_states // count, DoubleDouble(rewards.high[:-count])
        bellman = StackedBellman(
            Problem(stack, earned), self.discount, steps, rewards.high[-count:]
        )
        at_once = _WORK_PER_CALL * steps // (stack.n_transitions() + stack.n_pairs) + 1
        while bellman.done < steps:
            self.options.check_deadline()
            bellman.extend(at_once)
        stage, first_pair = bellman.stage(steps), stack.first_pair[: count + 1]
        first = Problem(stack.select(np.arange(first_pair[-1]), first_pair), earned)
        bounds = macqueen_bounds(first, stage.step, self.discount, 0, stage.inherited)
        return bounds._replace(choices=np.append(bellman.chosen, stack.n_pairs + np.arange(count)))

    def policy(self, shares: Floats) -> Policy:
        count, steps = len(self.model.states), self.stack.n_states // len(self.model.states)
        offsets, used, weights = self.weights_of(shares)
        stacked = PolicyWeights.of(offsets, self.origin[used[:-count]], weights)
        at = partial(_weights_at, stacked, count)
        return Policy.from_steps(self.model, steps, at(0), at)


def _weights_at(stacked: PolicyWeights, count: int, step: int) -> PolicyWeights:
    offsets = stacked.offsets[step * count :][: count + 1]
    used = slice(offsets[0], offsets[-1])
    return PolicyWeights.of(offsets - offsets[0], stacked.pairs[used], stacked.weights[used])


def _check_room(pairs: int, rewards: int) -> None:
    needed = pairs * (120 + 32 * rewards)
    if lack := "there are too many to number" if pairs > MAX_INDEX else lack_of(needed):
        raise ModelError(
            f"Weighing rewards against each other over this horizon takes a number for each of "
            f"{pairs:,} steps and actions, about {size_text(needed)}, and {lack}. Use a shorter "
            "horizon, Discounted or Average."
        )
