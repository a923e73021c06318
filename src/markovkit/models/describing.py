"""What a model says of itself, in its `repr` and in a notebook."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from markovkit.models.names import listing

if TYPE_CHECKING:
    from markovkit.models.model import Model


def facts_of(model: "Model", observations: int = 0) -> list[str]:
    counts = {
        "state": len(model.states),
        "action": len(model.actions),
        "observation": observations,
        "transition": model.pairs.n_transitions(),
    }
    facts = [f"{n:,} {noun}{'s' * (n != 1)}" for noun, n in counts.items() if n]
    if len(model.rewards) > 1:
        facts.append(f"rewards {listing(list(model.rewards))}")
    if model.held is not None:
        facts.append(f"on the rank that holds the rows of {len(model.held):,} states")
    if model.costs:
        facts.append("costs")
    if model.discount is not None:
        facts.append(f"discount {model.discount}")
    return facts


def transitions_of(model: "Model") -> Iterator[dict[str, Any]]:
    """One at a time, since only the first few are shown."""
    if model.held is not None:
        return
    pairs = model.pairs
    for at, state in enumerate(model.states):
        for pair in range(*pairs.first_pair[at : at + 2]):
            action, row = model.action_of_pair[pair], pairs.row_of_pair[pair]
            for outcome in range(*pairs.first_outcome[row : row + 2]):
                yield {
                    "state": state,
                    **({"action": model.actions[action]} if model.actions else {}),
                    "next_state": model.states[pairs.targets[outcome]],
                    "probability": pairs.probabilities[outcome],
                }
