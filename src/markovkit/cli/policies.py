"""What --policy and --otherwise name: an action, "uniform", or a file."""

from collections.abc import Sequence
from pathlib import Path

from markovkit.errors import ModelError
from markovkit.models.choices import Choices, read_choices, resolve
from markovkit.models.model import Model
from markovkit.models.policy import Policy
from markovkit.numerics.mixtures import Mixture
from markovkit.tables.spelling import name_from_text


def read_policy(model: Model, given: str, otherwise: str | None) -> Policy:
    if not model.actions:
        raise ModelError("This model has no actions, so it needs no policy. Use markovkit solve.")
    choices = _choices(model, given)
    spare = None if otherwise is None else _choices(model, otherwise)
    if spare is not None and not isinstance(spare, Choices):
        raise ModelError(f"{otherwise} changes with the step, which only --policy may do.")

    def mixture(chosen: Choices, place: str) -> Mixture:
        try:
            return resolve(model, chosen, None if spare is None else lambda _: spare)
        except ModelError as error:
            raise ModelError(f"{place}: {error}") from None

    if isinstance(choices, Choices):
        return Policy.from_mixture(model, mixture(choices, f"--policy {given}"))

    def at(step: int) -> Mixture:
        return mixture(choices[step], f"--policy {given}, step {step}")

    return Policy.from_steps(model, len(choices), at(0), at)


def _choices(model: Model, given: str) -> Choices | Sequence[Choices]:
    """The choices, or those of each step."""
    name = name_from_text(given)
    if name in model.actions or name == "uniform":
        return read_choices(name, model, (~model.terminal).nonzero()[0])
    if not Path(given).expanduser().exists():
        raise ModelError(
            f"The policy {given!r} is not a file, an action or 'uniform'. "
            f"{model.actions.suggest(name)}"
        )
    from markovkit.formats.policy_table import read_policy_table

    return read_policy_table(Path(given).expanduser(), model)
