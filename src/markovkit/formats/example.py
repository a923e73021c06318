"""The models of `markovkit.examples`, by name."""

from inspect import signature
from typing import Any

from markovkit.errors import ModelError
from markovkit.examples import CATALOGUE
from markovkit.formats.arguments import split_arguments
from markovkit.models.model import Model
from markovkit.models.pomdp import POMDP


def read(text: str, **options: Any) -> Model | POMDP:
    name, arguments = split_arguments(text)
    build = CATALOGUE.get(name.lower().replace("-", "_"))
    if build is None:
        raise ModelError(f"There is no example {name!r}. Choose from {', '.join(CATALOGUE)}.")
    try:
        model = build(**arguments)
    except (TypeError, ValueError) as error:
        if isinstance(error, ModelError) or not arguments:
            raise
        known = ", ".join(f"{p.name}={p.default!r}" for p in signature(build).parameters.values())
        raise ModelError(
            f"Cannot make example:{text}: {error}. It takes {known or 'no arguments'}."
        ) from None
    return model.replace(**options) if options else model
