"""The stack of a model that changes with the step, from a sequence or a function of the step.

Plain arrays are checked together, as one draft. Anything else goes through the plain constructor
step by step, and so does whatever fails, since that names the fault best.
"""

import math
from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from markovkit.checks import checked_steps
from markovkit.errors import ModelError
from markovkit.models.build.assembly import (
    NamingOptions,
    allowed_mask,
    annotations,
    assemble,
    named_ends,
)
from markovkit.models.build.coerce import as_floats, is_mapping, is_sparse
from markovkit.models.build.dense import (
    is_plain,
    is_reward_name,
    named_and_annotated,
    named_rewards,
    sound_fields,
)
from markovkit.models.build.draft import Draft, no_actions
from markovkit.models.build.packer import Packed, Packer, unpacked
from markovkit.models.by_step import bare, not_served, stacked, timed_steps
from markovkit.models.model import Model
from markovkit.models.names import Names, renamed
from markovkit.models.rewards import Reward
from markovkit.numerics.arrays import Floats, Integers, frozen, paged, row_indices

Stack = tuple[Model, Mapping[str, Any]]  # and the annotations
_Distinct = tuple[Any, Integers]  # the items that are different objects, and that of each step

_MOVES = "the transitions"
_LARGE_ITEM = 256  # numbers, from which an array is worth a kernel's call of its own
_FIRST_ROOM = 2**25  # entries, for the answers of a function, of which many may be 0 or shared


def stack_from_items(
    kind: type[Model], acts: bool, transitions: Any, rewards: Any, steps: Any, options: Any
) -> Stack:
    refuse_timing(options)
    for keyword in ("states", "actions"):  # an iterator is read more than once
        if hasattr(options.get(keyword), "__next__"):
            options[keyword] = list(options[keyword])
    by_name = is_mapping(rewards) and rewards and all(isinstance(key, str) for key in rewards)
    sources = {_MOVES: transitions}
    if by_name:
        sources |= {f"the rewards {name!r}": source for name, source in rewards.items()}
    elif rewards is not None:
        sources["the rewards"] = rewards
    moves, *paid = _items(sources, steps)
    with suppress(ModelError):
        distinct = [_distinct(items) for items in paid]
        named = (
            dict(zip(rewards, distinct, strict=True)) if by_name else _by_name(distinct, options)
        )
        if named is not None and (found := _at_once(kind, acts, moves, named, options)):
            return found

    built: dict[tuple[int, ...], Model] = {}
    items, held = [], list(zip(moves, *paid, strict=True))  # alive, so that no id is used again
    for step, (move, *earned) in enumerate(held):
        if (key := tuple(map(id, held[step]))) not in built:
            given = [dict(zip(rewards, earned, strict=True))] if by_name else earned
            try:
                built[key] = kind(unpacked(move), *given, **options)
            except ModelError as error:
                raise ModelError(f"Step {step}: {error}") from None
        items.append(built[key])
    return stacked(items), vars(items[0])


def stack_from_draft(kind: type[Model], draft: Draft, states: Names, options: Any) -> Stack:
    """From a draft of the stack, and the keywords as they apply to each step."""
    refuse_timing(options)
    if draft.lower is not None:
        raise not_served("A table of lower and upper limits")
    steps, allowed = len(draft.states) // len(states), options.get("allowed")
    found = annotations(states, *map(options.get, ("discount", "start", "labels")))
    if allowed is not None and draft.actions:
        allowed = np.tile(allowed_mask(allowed, states, draft.actions), (steps, 1))
    fields = assemble(
        draft,
        allowed=allowed,
        terminal=np.tile(named_ends(states, options), steps),
        normalize=bool(options.get("normalize")),
        costs=bool(options.get("costs")),
    )
    return kind._from_fields(fields | bare(len(draft.states))), found | {"states": states}


def refuse_timing(options: NamingOptions) -> None:
    if options.get("rates") or any(
        options.get(key) is not None for key in ("durations", "reward_rate")
    ):
        raise timed_steps()


def _items(sources: dict[str, Any], steps: Any) -> list[Any]:
    """For each source, a sequence with an item for each step."""
    for what, source in sources.items():
        if is_sparse(source) or isinstance(source, str) or hasattr(source, "columns"):
            raise _not_by_step(what)
        if is_mapping(source):
            sources[what] = [source.get(step) for step in range(len(source))]
        elif not (callable(source) or (isinstance(source, np.ndarray) and source.ndim)):
            if not hasattr(source, "__iter__"):
                raise _not_by_step(what)
            sources[what] = list(source)
        if not callable(source) and len(sources[what]) and np.isscalar(sources[what][0]):
            raise _not_by_step(what)
    lengths = [len(source) for source in sources.values() if not callable(source)]
    if steps is None and not lengths:
        raise ModelError("Functions of the step do not say how many steps there are. Give steps=.")
    count = checked_steps(max(lengths) if steps is None else steps, "The number of steps", 1)
    return [_first(what, source, count) for what, source in sources.items()]


def _first(what: str, source: Any, count: int) -> Any:
    items = _answers(what, source, count) if callable(source) else source[:count]
    gaps = (t for t, item in enumerate(items) if item is None) if type(items) is list else iter(())
    if (step := next(gaps, len(items))) < count:
        raise _missing(what, step, count)
    return items


def _answers(what: str, function: Any, count: int) -> list[Any]:
    """Copies, since a function may fill in one array again and again. Equal ones are shared.

    Transitions are copied straight into the rows that the model will keep.
    """
    items: list[Any] = []
    seen: dict[bytes, Any] = {}
    packers: dict[tuple[int, ...], Packer] = {}

    def copied(item: Any, is_moves: bool) -> Any:
        if type(item) is dict:
            return {key: copied(value, False) for key, value in item.items()}
        if type(item) is not np.ndarray:
            return item if callable(item) else item.copy() if is_sparse(item) else deepcopy(item)
        if item.size < _LARGE_ITEM:
            return item.copy()
        key = item.flat[:: item.size // 31].tobytes()
        if (old := seen.get(key)) is None or not np.array_equal(unpacked(old), item):
            seen[key] = packed(item) if is_moves and item.dtype == float else item.copy()
        return seen[key] if is_moves else unpacked(seen[key])

    def packed(item: Floats) -> Packed:
        if item.shape not in packers:
            size = count * item.size
            packers[item.shape] = Packer(size // item.shape[-1], min(size, _FIRST_ROOM))
        return packers[item.shape].kept(item)

    for step in range(count):
        try:
            items.append(copied(function(step), what == _MOVES))
        except LookupError as error:
            raise _missing(what, step, count, f" ({error!r})") from error
    return items


def _missing(what: str, step: int, count: int, cause: str = "") -> ModelError:
    return ModelError(
        f"Step {step} is missing from {what}{cause}. Give an item for each step from 0 to "
        f"{count - 1}, or fewer steps=."
    )


def _not_by_step(what: str) -> ModelError:
    return ModelError(
        f"by_step takes {what} as a sequence with an item for each step, or as a function of the "
        "step. For what never changes, write `lambda step: ...`; for a table, use from_table with "
        "by_step=True."
    )


def _distinct(items: Any) -> _Distinct:
    if isinstance(items, np.ndarray):
        return items, np.arange(len(items))
    ids = list(map(id, items))
    found = dict(zip(ids, items, strict=True))
    if len(found) in (1, len(ids)):
        return list(found.values()), np.arange(len(ids)) % len(found)
    place = dict(zip(found, range(len(found)), strict=True))
    return list(found.values()), np.array([place[key] for key in ids])


def _by_name(paid: list[_Distinct], options: NamingOptions) -> dict[str, _Distinct] | None:
    """The items of each reward, or None if the steps differ in their rewards."""
    if not paid:
        return {}
    items, places = paid[0]
    if type(first := items[0]) is not dict:
        return named_rewards(paid[0], options)
    if not all(type(item) is dict and item.keys() == first.keys() for item in items):
        return None
    return {name: ([item[name] for item in items], places) for name in first} or None


def _at_once(
    kind: type[Model], acts: bool, moves: Any, named: dict[str, _Distinct], options: NamingOptions
) -> Stack | None:
    """None for what is not plain arrays of one shape."""
    blocks, block_of_step = _distinct(moves)
    arrays = [items for items, _ in named.values()]
    if not all(is_plain(x) if isinstance(x, np.ndarray) else all(map(is_plain, x)) for x in arrays):
        return None
    if (blocks := _of_one_shape(blocks)) is None:
        return None
    shape, steps = blocks[0].shape, len(moves)
    if len(shape) != 2 + acts or shape[0] != shape[-1] or 0 in shape:
        return None
    found, chosen = named_and_annotated(count := shape[0], options), options.get("actions")
    actions = Names(range(shape[1]), "action") if acts else no_actions()
    actions = actions if chosen is None else renamed(chosen, "action", len(actions))
    if not all(is_reward_name(name, found["states"]) and name not in actions for name in named):
        return None
    numbers = {name: (as_floats(x, "the rewards"), at) for name, (x, at) in named.items()}
    if not {x.shape[1:] for x, _ in numbers.values()} <= {shape, shape[:-1], shape[:1]}:
        return None
    if len(blocks) < steps and any(x.shape[1:] == shape for x, _ in numbers.values()):
        # A reward by outcome lies with the row, so rows cannot be shared.
        blocks = [unpacked(blocks[at]) for at in block_of_step]
    if (packer := _packer_of(blocks)) is None:
        return None
    rewards = {name: _reward(*given, shape, packer) for name, given in numbers.items()}
    each, shared = max(len(actions), 1), None
    if len(blocks) < steps:
        rows = np.arange(len(blocks) * count * each, dtype=np.int32).reshape(len(blocks), -1)
        shared = rows[block_of_step].ravel()
    if fields := sound_fields(packer, steps * count, actions, rewards, options, shared):
        return kind._from_fields(fields | bare(steps * count)), found
    owners, taken = np.divmod(np.arange(steps * count * each), each)
    states = Names(range(steps * count))
    draft = Draft(states, owners, *packer.rows(), rewards=rewards, row_of_pair=shared)
    draft = replace(draft, actions=actions, action_of_pair=taken if acts else None)
    return stack_from_draft(kind, draft, found["states"], options)


def _reward(
    amounts: Floats, item_of_step: Integers, shape: tuple[int, ...], packer: Packer
) -> Reward:
    """`shape` is that of one step's transitions."""
    if amounts.shape[1:] != shape:
        copy = paged(len(item_of_step) * amounts[0].size, np.float64)
        amounts.take(item_of_step, 0, copy.reshape(-1, *amounts.shape[1:]), "clip")  # unbuffered
        part = frozen(copy, np.float64)
        return Reward(of_pair=part) if amounts.ndim == 3 else Reward(of_state=part)
    by_row, rows = amounts.reshape(len(amounts), -1, shape[0]), packer.rows()
    step, row = np.divmod(row_indices(rows[0]), by_row.shape[1])
    return Reward(of_outcome=frozen(by_row[item_of_step[step], row, rows[1]], np.float64))


def _of_one_shape(blocks: Any) -> Any:
    """One array, or large arrays, or CSR matrices, or the blocks of one packer. Otherwise None."""
    if isinstance(blocks, np.ndarray):
        return as_floats(blocks, _MOVES) if is_plain(blocks) else None
    first = blocks[0]
    if len(set(map(type, blocks))) == 1 and (
        getattr(first, "format", None) == "csr"
        or type(first) is Packed
        or (type(first) is np.ndarray and first.size >= _LARGE_ITEM)
    ):
        return blocks if len({block.shape for block in blocks}) == 1 else None
    blocks = list(map(unpacked, blocks))
    return as_floats(blocks, _MOVES) if all(map(is_plain, blocks)) else None


def _packer_of(blocks: Any) -> Packer | None:
    first = blocks[0]
    if type(first) is Packed:
        return first.packer
    rows, width = len(blocks) * math.prod(first.shape[:-1]), first.shape[-1]
    if is_sparse(first):
        parts = [(x.indptr, x.indices, as_floats(x.data, _MOVES)) for x in blocks]
        return Packer.of_sparse(parts, width)
    packer = Packer(rows, rows * width)
    for block in [blocks] if isinstance(blocks, np.ndarray) else blocks:
        packer.add_dense(as_floats(block, _MOVES))
    return packer
