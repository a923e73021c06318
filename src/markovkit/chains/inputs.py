"""What every analysis starts from: the chain, its matrix and its start."""

from typing import Any

from markovkit.errors import ModelError
from markovkit.models.model import Model
from markovkit.models.pomdp import refuse_hidden
from markovkit.models.selection import start_distribution
from markovkit.numerics.arrays import Floats


def check_chain(chain: Model) -> None:
    refuse_hidden(chain, "Chain analysis")
    if not isinstance(chain, Model):
        raise ModelError(f"Expected a chain, not {chain!r:.60}. Make one with mk.Chain or mk.read.")
    chain.require_all_rows()
    if chain.actions:
        raise ModelError(
            "This model has actions, so it is a chain only once a policy is fixed. "
            "Analyse mdp.follow(policy), or pass --policy."
        )


def transition_matrix(chain: Model) -> Any:
    """A sorted CSR array [state, next state], in which a terminal state stays where it is."""
    from scipy.sparse import diags_array

    check_chain(chain)
    matrix = chain.pairs.matrix()
    return matrix + diags_array(chain.terminal * 1.0) if chain.terminal.any() else matrix


def start_of(chain: Model, start: Any) -> Floats:
    check_chain(chain)
    if start is not None:
        return start_distribution(start, chain.states, chain.labels)
    if chain.start is None:
        raise ModelError(
            "The answer depends on where the chain starts, and the model does not say. "
            f"Give start= (--start): a state such as {chain.states[0]!r}, or weights."
        )
    return chain.start
