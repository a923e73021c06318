"""Models that change with the step (non-stationary, or time-inhomogeneous, ones).

All steps are stored as one model, the stack, whose state t * S + s is state s at step t. Its
targets stay from 0 to S - 1, so steps with the same transitions share their rows.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NoReturn, Self, Unpack

import numpy as np

from markovkit.checks import checked_steps, checks_keywords
from markovkit.errors import ModelError
from markovkit.models.build.draft import NO_ACTION, in_use
from markovkit.models.model import Changes, Model, facts_of
from markovkit.models.names import Names, listing
from markovkit.models.rewards import Reward
from markovkit.numerics.arrays import Floats, Offsets, frozen, gather_ranges, offsets_from
from markovkit.numerics.pairs import Pairs

if TYPE_CHECKING:
    import polars as pl

ANNOTATIONS = ("states", "discount", "start", "labels")  # which the stack does not hold


def not_served(task: str) -> ModelError:
    """The one refusal for models that change with the step. `task` starts the sentence."""
    return ModelError(
        f"{task} is not served for a model that changes with the step. Solve or evaluate it for "
        "Horizon (--horizon) or Reach with within= (--within), simulate it, or follow it with "
        "mk.cohort (markovkit compare). model.at(step) gives one step as a plain model."
    )


def timed_steps() -> ModelError:
    return ModelError(
        "A model that changes with the step takes neither rates nor durations. Give the chances of "
        "each step. From a chain with rates, mk.chains.rescale(chain, length) works them out."
    )


class ByStep(Model):
    """A model whose transitions, rewards and allowed actions change with the step.

    It covers `steps` steps, and `at(t)` governs the move from step t to t + 1. Its own `rewards`
    are those of step 0.
    """

    steps: int
    stack: Model
    origin: int  # the step of the stack that is step 0 here

    @classmethod
    def of(cls, stack: Model, annotations: Mapping[str, Any], origin: int = 0) -> Self:
        model, labels = cls.__new__(cls), MappingProxyType(dict(annotations["labels"]))
        steps = len(stack.states) // len(annotations["states"]) - origin
        vars(model).update({name: annotations[name] for name in ANNOTATIONS})
        vars(model).update(stack=stack, steps=steps, origin=origin, labels=labels)
        vars(model).update(actions=stack.actions, costs=stack.costs)
        return model

    def at(self, step: int) -> Model:
        """One step, counted from 0, as a plain model."""
        self.require(checked_steps(step, "The step") + 1)
        return self._item(int(step))

    def since(self, step: int) -> Self:
        """The model whose step 0 is this step."""
        return self.of(self.stack, vars(self), self.origin + step) if step else self

    def require(self, steps: int) -> None:
        if steps > self.steps:
            raise ModelError(
                f"The model covers {self.steps:,} steps, counted from 0, so step {self.steps} is "
                f"missing. Add the steps up to {steps - 1}, or ask for fewer."
            )

    def _item(self, step: int) -> Model:
        """When the steps are over, the last one serves."""
        stack, count = self.stack, len(self.states)
        begin = min((self.origin + step) * count, len(stack.states) - count)
        first_pair = stack.pairs.first_pair[begin : begin + count + 1]
        own, shifts = slice(first_pair[0], first_pair[-1]), stack.pairs.shift_of_pair
        lowest = int((rows := stack.pairs.row_of_pair[own]).min())
        used, rows = in_use(rows - lowest, int(rows.max()) + 1 - lowest)
        outcomes, first_outcome = gather_ranges(stack.pairs.first_outcome, used + lowest)
        pairs = Pairs.of(
            first_outcome,
            stack.pairs.targets[outcomes],
            stack.pairs.probabilities[outcomes],
            first_pair=first_pair - first_pair[0],
            row_of_pair=rows,
            shift_of_pair=None if shifts is None else shifts[own],
        )
        places: Any = {"of_state": slice(begin, begin + count), "of_pair": own}
        rewards = {
            name: Reward(**{k: x[places.get(k, outcomes)] for k, x in one.parts().items()}).frozen()
            for name, one in stack.rewards.items()
        }
        fields = stack._fields() | {name: vars(self)[name] for name in ANNOTATIONS}
        fields |= {"pairs": pairs, "action_of_pair": stack.action_of_pair[own], "forbidden": None}
        return stack._from_fields(fields | {"rewards": rewards})

    # Step 0 lends its layout to results and their views. The guards below keep its numbers from
    # being taken for those of every step.
    @cached_property
    def _first(self) -> Model:
        return self._item(0)

    pairs = property(lambda self: self._first.pairs)
    action_of_pair = property(lambda self: self._first.action_of_pair)
    rewards = property(lambda self: self._first.rewards)

    def _require_all_rows(self) -> NoReturn:
        raise not_served("This")

    def _require_steps(self, task: str) -> NoReturn:
        raise not_served(task)

    def _fields(self) -> NoReturn:
        raise not_served("This")

    @cached_property
    def first_pairs(self) -> Offsets:
        """Where the pairs of each step start in the stack, and where the last one's end."""
        return self.stack.pairs.first_pair[:: len(self.states)][self.origin :]

    @cached_property
    def has_one_layout(self) -> bool:
        """Whether each state allows the same actions at every step."""
        counts = np.diff(self.stack.pairs.first_pair).reshape(-1, len(self.states))
        if (counts != counts[0]).any():
            return False
        actions = self.stack.action_of_pair.reshape(len(counts), -1)
        return bool((actions == actions[0]).all())

    def unrolled(self) -> Model:
        """The stack with each step leading to the next, and the last to terminal states."""
        stack, count = self.stack, len(self.states)
        pairs, total = stack.pairs, len(stack.states)
        shifts = (pairs.state_of_pair() // count + 1) * count
        shifts += 0 if pairs.shift_of_pair is None else pairs.shift_of_pair

        def padded(numbers: Any, filler: float) -> Any:
            return None if numbers is None else np.pad(numbers, (0, count), constant_values=filler)

        changes = {
            "states": Names(range(total + count)),
            "discount": self.discount,
            "pairs": Pairs.of(
                np.append(pairs.first_outcome, pairs.n_outcomes),
                pairs.targets,
                pairs.probabilities,
                first_pair=np.append(pairs.first_pair, pairs.n_pairs + 1 + np.arange(count)),
                row_of_pair=padded(pairs.row_of_pair, pairs.n_rows),
                shift_of_pair=padded(shifts, 0),
            ),
            "action_of_pair": frozen(padded(stack.action_of_pair, NO_ACTION), np.int32),
            "rewards": {
                name: Reward(padded(x.of_state, 0), padded(x.of_pair, 0), x.of_outcome).frozen()
                for name, x in stack.rewards.items()
            },
        }
        return stack._from_fields(stack._fields() | changes)

    def to_frame(self) -> "pl.DataFrame":
        """The table that `from_table` takes with `by_step=True`."""
        import polars as pl

        for name, reward in self.stack.rewards.items():
            if reward.of_state is None:
                continue
            at_the_end = reward.of_state.reshape(-1, len(self.states))[self.origin :, self.terminal]
            if (at_the_end != at_the_end[:1]).any():
                raise ModelError(
                    f"A terminal state's {name!r} changes with the step, which a table cannot "
                    "hold. Write an .npz file."
                )
        frames = (self.at(step).to_frame() for step in range(self.steps))
        return pl.concat(
            frame.select(pl.lit(step, pl.Int64).alias("step"), pl.all())
            for step, frame in enumerate(frames)
        )

    @checks_keywords
    def replace(self, **options: Unpack[Changes]) -> Self:
        """With these changes, as `Model.replace` takes them, at every step."""
        if options.keys() <= {*ANNOTATIONS}:
            return self.of(self.stack, vars(self._first.replace(**options)), self.origin)
        items = [self.at(step).replace(**options) for step in range(self.steps)]
        return self.of(stacked(items), vars(items[0]))

    def __reduce__(self) -> tuple[Any, ...]:
        return self._restored, (self.stack, self._first, self.origin)

    @classmethod
    def _restored(cls, stack: Model, first: Model, origin: int) -> Self:
        return cls.of(stack, vars(first), origin)

    def _repr_html_(self) -> Any:
        return None  # a notebook then shows the `repr`, and not step 0 as if it were all

    def __repr__(self) -> str:
        facts = [
            fact for fact in facts_of(self) if not fact.endswith((" transition", " transitions"))
        ]
        return f"<{type(self.stack).__name__} over {self.steps:,} steps: {', '.join(facts)}>"


def stacked(items: Sequence[Model]) -> Model:
    """The stack of a plain model for each step. One that recurs has its rows stored once."""
    distinct: dict[int, Model] = {}
    for step, item in enumerate(items):
        if id(item) not in distinct:
            _check_alike(item, items[0], step)
            distinct[id(item)] = item if item.pairs.shift_of_pair is None else item._unshared()
    blocks, steps = list(distinct.values()), [distinct[id(item)] for item in items]
    first_rows = offsets_from(np.array([block.pairs.n_rows for block in blocks]))
    first_row = dict(zip(map(id, blocks), first_rows, strict=False))
    pairs = Pairs.of(
        offsets_from(np.concatenate([np.diff(block.pairs.first_outcome) for block in blocks])),
        np.concatenate([block.pairs.targets for block in blocks]),
        np.concatenate([block.pairs.probabilities for block in blocks]),
        first_pair=offsets_from(np.concatenate([np.diff(x.pairs.first_pair) for x in steps])),
        row_of_pair=np.concatenate([x.pairs.row_of_pair + first_row[id(x)] for x in steps]),
    )

    def joined(name: str, part: str, size: str, among: list[Model]) -> Floats | None:
        found = [(getattr(x.rewards[name], part), getattr(x.pairs, size)) for x in among]
        if all(numbers is None for numbers, _ in found):
            return None
        return np.concatenate([np.zeros(n) if numbers is None else numbers for numbers, n in found])

    rewards = {
        name: Reward(
            joined(name, "of_state", "n_states", steps),
            joined(name, "of_pair", "n_pairs", steps),
            joined(name, "of_outcome", "n_outcomes", blocks),
        ).frozen()
        for name in items[0].rewards
    }
    actions = frozen(np.concatenate([item.action_of_pair for item in steps]), np.int32)
    changes = {"pairs": pairs, "action_of_pair": actions, "rewards": rewards}
    return items[0]._from_fields(items[0]._fields() | changes | bare(pairs.n_states))


def bare(count: int) -> dict[str, Any]:
    """The fields of a stack of so many states in which it says nothing."""
    return dict.fromkeys(("discount", "start", "forbidden")) | {
        "states": Names(range(count)),
        "labels": {},
    }


def _check_alike(item: Model, first: Model, step: int) -> None:
    if item.is_timed:
        raise timed_steps()
    found: list[tuple[str, Any, Any]] = [
        ("states", item.states, first.states),
        ("actions", item.actions, first.actions),
        ("rewards", sorted(item.rewards), sorted(first.rewards)),
    ]
    for what, here, there in found:
        if not here == there:
            raise ModelError(
                f"Step {step} has the {what} [{listing(here)}], but step 0 has "
                f"[{listing(there)}]. Give every step the same {what}, in the same order."
            )
