"""What --policy and --otherwise name: an action, "uniform", or a file."""

from pathlib import Path
from typing import Any

from markovkit.errors import ModelError
from markovkit.models.model import Model
from markovkit.models.policy import Policy
from markovkit.tables.spelling import name_from_text


def read_policy(model: Model, given: str, otherwise: str | None) -> Policy:
    if not model.actions:
        raise ModelError("This model has no actions, so it needs no policy. Use markovkit solve.")
    choices = _choices(model, given)
    spare = None if otherwise is None else _choices(model, otherwise)
    if isinstance(spare, list):
        raise ModelError(f"{otherwise} changes with the step, which only --policy may do.")
    make = Policy.by_step if isinstance(choices, list) else Policy
    try:
        return make(model, choices, spare)
    except ModelError as error:
        raise ModelError(f"--policy {given}: {error}") from None


def _choices(model: Model, given: str) -> Any:
    """Something that `Policy` takes, or a list with that for each step."""
    name, path = name_from_text(given), Path(given).expanduser()
    if name in model.actions or name == "uniform":
        return name
    if not path.exists():
        raise ModelError(
            f"The policy {given!r} is not a file, an action or 'uniform'. "
            f"{model.actions.suggest(name)}"
        )
    from markovkit.formats.policy_json import read_policy_json
    from markovkit.models.tabular.policies import table_choices

    return table_choices(read_policy_json(path) if path.suffix.lower() == ".json" else path, model)
