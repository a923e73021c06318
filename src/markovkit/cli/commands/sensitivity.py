"""markovkit sensitivity"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any

from typer import BadParameter, Option

import markovkit as mk
from markovkit.cli.options import (
    DoubtFlags,
    LimitFlags,
    ObjectiveFlags,
    SolverFlags,
    Source,
    parsed_rate,
)
from markovkit.cli.output import Output
from markovkit.cli.session import session
from markovkit.cli.terminal import aligned
from markovkit.display import supported
from markovkit.errors import ModelError

_THREE, _WEIGHT = "LOW,BASE,HIGH", "weight of "


@dataclass(frozen=True)
class Varied:
    """What is not sure."""

    vary: Annotated[
        list[str] | None,
        Option(metavar=f"NAME={_THREE}", help="Vary this reward's weight. Repeat for several."),
    ] = None
    vary_discount: Annotated[str | None, Option(metavar=_THREE, help="Vary the discount.")] = None
    vary_rate: Annotated[
        str | None, Option(metavar=_THREE, help="Vary the interest, as in 1%,3%,5%.")
    ] = None

    def parameters(self) -> dict[str, list[float]]:
        found = {}
        for text in self.vary or ():
            name, _, values = text.rpartition("=")
            if not name or _WEIGHT + name.strip() in found:
                raise ModelError(f"--vary {text}: name each reward once, as in --vary cost=1,2,4.")
            found[_WEIGHT + name.strip()] = _three(values, f"--vary {text}")
        for name, given in (("discount", self.vary_discount), ("rate", self.vary_rate)):
            if given is not None:
                found[name] = _three(given, f"--vary-{name} {given}")
        if not found:
            raise ModelError("Say what to vary, with --vary, --vary-discount or --vary-rate.")
        return found


def _three(text: str, place: str) -> list[float]:
    try:
        low, base, high = map(parsed_rate, text.split(","))
    except (ValueError, BadParameter):
        raise ModelError(
            f"{place}: give three numbers, {_THREE}, with commas between and points for decimals."
        ) from None
    return [low, base, high]


def sensitivity(
    source: Source,
    varied: Varied,
    objective: ObjectiveFlags,
    limits: LimitFlags,
    doubt: DoubtFlags,
    solver: SolverFlags,
    output: Output,
    points: Annotated[
        int | None, Option(metavar="N", help="Try the base policy at N values on each side.")
    ] = None,
) -> None:
    """Vary rewards' weights or the discount, and find where the policy switches."""
    with session():
        from markovkit.cli.progress import showing_progress
        from markovkit.cli.views.json import line, record
        from markovkit.models.objectives import discount_from

        output.check_table(source.model, or_json=True)
        parameters = varied.parameters()
        if varied.vary and objective.reach:
            raise ModelError("--reach counts no rewards, so --vary has nothing to weigh. Drop one.")
        discounts = [source.discount] * (source.discount is not None)
        discounts += parameters.get("discount", [])[1:2]
        discounts += [discount_from(None, rate) for rate in parameters.get("rate", [])[1:2]]
        if len(discounts) > 1:
            raise ModelError("Give one of --discount, --rate, --vary-discount and --vary-rate.")
        keywords = objective.keywords(next(iter(discounts), None)) | vars(solver)
        keywords |= limits.keywords() | doubt.keywords()
        model = source.read()
        build, keywords["reward"] = _builder(model, keywords["reward"], parameters)
        with showing_progress() as update:

            def announced(**values: float) -> mk.Model:
                update(", ".join(f"{name} {value:g}" for name, value in values.items()))
                return build(**values)

            found = mk.sensitivity(announced, parameters, points=points, **keywords)
        rows = [
            {"parameter": name, **one._asdict()}
            | {"at_low": record(one.at_low), "at_high": record(one.at_high)}
            for name, one in found.swings.items()
        ]
        facts = {"at_base": record(found.at_base), "parameters": rows}
        output.write(found.to_frame, line(facts))
        output.print(line(facts), _summary(found))


def _builder(
    model: "mk.Model", reward: Any, parameters: dict[str, Any]
) -> tuple[Callable[..., "mk.Model"], Any]:
    """The function of the parameters, and the reward to solve its models for."""
    from markovkit.models.by_step import ByStep
    from markovkit.models.names import listing
    from markovkit.models.objectives import discount_from

    varied = [name.removeprefix(_WEIGHT) for name in parameters if name.startswith(_WEIGHT)]
    for name in varied:
        model.reward(name)
    if varied and reward is None and (rest := [x for x in model.rewards if x not in varied]):
        raise ModelError(f"Do {listing(rest)} count too? Name all that do with --reward.")
    weights = {reward: 1.0} if isinstance(reward, str) else reward or {}
    total = " + ".join(["", *model.rewards])  # longer than any name, so it hides none from a limit

    def build(discount: float | None = None, rate: float | None = None, **given: float) -> mk.Model:
        made, discount = model, discount_from(discount, rate)
        if given:
            stored = model.stack if isinstance(model, ByStep) else model
            now = weights | {name: given[_WEIGHT + name] for name in varied}
            rewards = {**stored.rewards, total: stored.reward(now)}
            made = stored._from_fields(stored._fields() | {"rewards": rewards})
            made = ByStep.of(made, vars(model), model.origin) if isinstance(model, ByStep) else made
        return made if discount is None else made.replace(discount=discount)

    return build, total if varied else reward


def _summary(found: "mk.Sensitivity") -> Iterator[str]:
    solution = found.solution
    measure = solution.objective.axis_label(solution.model)
    yield f"Best {measure} at the start, with everything at base: {supported(*found.at_base)}"
    yield ""
    rows = [
        {"parameter": name}
        | {title: f"{getattr(one, title):.7g}" for title in ("low", "base", "high")}
        | {"at_low": supported(*one.at_low), "at_high": supported(*one.at_high)}
        | {"same_from": f"{one.same_from:.7g}", "same_to": f"{one.same_to:.7g}"}
        for name, one in found.swings.items()
    ]
    yield from aligned(rows, rows[0].keys() - {"parameter"})
    yield ""
    yield "From same_from to same_to, the policy that is best at base stays best."
