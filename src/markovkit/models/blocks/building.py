"""Size a model up from a sample of its states, share it out among ranks, and build it."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from markovkit.errors import ModelError
from markovkit.models.assembly import Options, allowed_mask, annotations
from markovkit.models.blocks.answers import Axis, as_mask
from markovkit.models.blocks.builder import BLOCK, Builder, Recipe
from markovkit.models.capacity import SOLVING_BYTES, check_count, check_room, too_large
from markovkit.models.selection import select_states
from markovkit.numerics.arrays import Integers, Mask
from markovkit.numerics.team import Team

_SAMPLE = 512  # states
_MOST_SAMPLED = 2**21  # pairs


class _Forecast(NamedTuple):
    own_bytes: int
    description: str
    own: range


def built_from_blocks(
    states: Any,
    actions: Any,
    outcomes: Callable[..., Any],
    post_states: Any,
    decide: Callable[[Any, Any], Any] | None,
    team: Team,
    options: Options,
) -> dict[str, Any]:
    """The fields of the model."""
    recipe = _recipe(states, actions, outcomes, post_states, decide, options)
    names, count = recipe.states.names, len(recipe.states)
    if len(set(team.gather([(count, len(recipe.actions), recipe.costs)]))) > 1:
        raise ModelError("The ranks differ in their states or actions. Give all of them the same.")
    check_room(count * SOLVING_BYTES, f"{count:,} states, even without their transitions,", team)

    def selected(which: Any) -> Any:
        return _mask_of(which, recipe.states) if callable(which) else which

    if isinstance(labels := options.get("labels"), Mapping):
        labels = {name: selected(which) for name, which in labels.items()}
    fields = annotations(names, options.get("discount"), selected(options.get("start")), labels)
    terminal = selected(options.get("terminal"))
    ends = select_states([] if terminal is None else terminal, names, fields["labels"])
    own_bytes, description, own = _forecast(recipe, ends, team)
    try:
        builder = Builder(recipe)
        if ends.all():  # no function is asked about a terminal state
            builder.store.declare(recipe.reward_name)
        for begin in own[::BLOCK]:
            end = min(begin + BLOCK, own.stop)
            builder.add(np.arange(begin, end), ends[begin:end])
        fields |= builder.store.finish(ends, team)
    except MemoryError:
        raise too_large(own_bytes, description, "the memory ran out") from None
    return fields | {
        "states": names,
        "actions": recipe.actions.names,
        "costs": recipe.costs,
        "held": None if team.is_alone else own,
    }


def _recipe(
    states: Any, actions: Any, outcomes: Any, post_states: Any, decide: Any, options: Options
) -> Recipe:
    if not callable(outcomes) or not (decide is None or callable(decide)):
        raise ModelError("from_blocks takes the states, the actions, and then a function.")
    if decide is None and post_states is not None:
        raise ModelError("post_states= needs decide=, which says where each action leads.")
    states, actions = Axis(states, "state"), Axis(actions, "action")
    if (allowed := options.get("allowed")) is not None and not callable(allowed):
        allowed = allowed_mask(allowed, states.names, actions.names)
    if decide is not None:
        post_states = states if post_states is None else Axis(post_states, "post-decision state")
    switches = bool(options.get("normalize")), bool(options.get("costs"))
    return Recipe(states, actions, outcomes, post_states, decide, allowed, *switches)


def _mask_of(predicate: Callable[[Any], Any], states: Axis) -> Mask:
    mask = np.empty(len(states), np.bool_)
    for begin in range(0, len(states), BLOCK):
        block = np.arange(begin, min(begin + BLOCK, len(states)))
        answer = predicate(states.values(block[:, None, None]))
        mask[block] = as_mask(answer, "a set of states", (len(block), 1))
    return mask


def _forecast(recipe: Recipe, ends: Mask, team: Team) -> _Forecast:
    """From one state at random in each of many stretches. A stride could follow a variable."""
    count = len(ends)
    size = min(count, _SAMPLE, max(_MOST_SAMPLED // len(recipe.actions), 1))
    edges = np.arange(size + 1) * count // size
    sample = np.random.default_rng(0).integers(edges[:-1], edges[1:])
    builder, work_before = Builder(recipe), [0]
    store, cuts = builder.store, np.arange(team.size * 8 + 1) * size // (team.size * 8)
    for part in [sample] if team.is_alone else np.split(sample, cuts[1:-1]):
        builder.add(part, ends[part])
        work_before.append(store.n_pairs + store.n_outcomes * (recipe.decide is None))
    pairs, rows = (number * count // size for number in (store.n_pairs, store.n_rows))
    rows = min(rows, len(recipe.post_states or range(rows)))
    outcomes = rows * store.n_outcomes // max(store.n_rows, 1)
    pair_bytes, outcome_bytes = store.item_sizes()
    everywhere = count * (8 + SOLVING_BYTES) + pairs * (pair_bytes + 8)
    own_bytes = everywhere + (8 * rows + outcomes * outcome_bytes) // team.size
    description = f"{count:,} states with about {float(f'{outcomes:.2g}'):,.0f} transitions"
    check_room(own_bytes, description, team)
    check_count(pairs, "state-action pairs, judging by a sample")
    own = range(count) if team.is_alone else _share(work_before, edges[cuts], team)
    return _Forecast(own_bytes, description, own)


def _share(work_before: list[int], states: Integers, team: Team) -> range:
    """The own states, given the work that comes before some."""
    shares = np.arange(1, team.size) * work_before[-1] / team.size
    inner = np.interp(shares, work_before, states).round().astype(int).tolist()
    cuts = team.gather([[0, *inner, int(states[-1])]])[0]
    return team.hold(range(cuts[team.rank], cuts[team.rank + 1]))
