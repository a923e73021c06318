"""The options that commands share, each declared once, and what they turn into."""

import re
import warnings
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, cast

from typer import Argument, BadParameter, Option

import markovkit as mk
from markovkit.cli.terminal import note
from markovkit.errors import ModelError
from markovkit.tables.name_text import name_from_text

_POLICY = "A table of state, action and perhaps probability; one action's name; or 'uniform'."
_LIKE_INTEREST = 0.25  # few people mean so low a discount
_ENDS_IN_NUMBER = re.compile(r"=\s*[-+]?[\d.,]+(e[-+]?\d+)?\s*%?\s*$", re.IGNORECASE)
PolicyOption = Annotated[str | None, Option("--policy", metavar="POLICY", help=_POLICY)]
OtherwiseOption = Annotated[
    str | None, Option(metavar="POLICY", help="What to do in the states that --policy leaves out.")
]
RewardOption = Annotated[
    str | None, Option(metavar="NAME", help="The reward, if the model has several.")
]
ThreadsOption = Annotated[
    int | None, Option(metavar="N", help="Use at most N threads; all cores by default.")
]
ConfidenceOption = Annotated[float, Option(metavar="P", help="The level of the intervals.")]
SheetOption = Annotated[str | None, Option(metavar="NAME", help="The sheet of a workbook.")]


def flag(name: str, help: str) -> Any:
    return Option(name, help=help)


def several(help: str, *spellings: str) -> Any:
    """A flag that takes one name, and may be repeated."""
    return Option(*spellings, metavar="NAME", help=f"{help} Repeat for several.")


def names_from(given: list[str] | None) -> list[Any] | None:
    return list(dict.fromkeys(map(name_from_text, given))) if given else None


def local_path(text: str) -> Path:
    """The shell leaves the ~ of --out=~/best.csv as it is."""
    return Path(text).expanduser()


def parsed_rate(text: str) -> float:
    """In decimal, so that 7% is the very float that 0.07 is."""
    try:
        return float(
            Decimal(text.replace(",", ".").removesuffix("%")) / (100 if "%" in text else 1)
        )
    except ArithmeticError:
        raise BadParameter(f"{text!r} is no number. Write one like 3% or 0.03.") from None


def numbers_by_name(given: list[str] | None, spelling: str) -> dict[str, float] | None:
    """From NAME=X, where X may be a percentage. A comma could be either mark, and is refused."""
    found: dict[str, float] = {}
    for text in given or ():
        name, _, number = (part.strip() for part in text.rpartition("="))
        try:
            value = parsed_rate(number) if name and "," not in number else None
        except BadParameter:
            value = None
        if value is None:
            raise ModelError(
                f"{spelling} {text}: write a reward's name, = and a number without commas, such as "
                "short=0.2 or fill=95%."
            )
        if found.setdefault(name, value) is not value:
            raise ModelError(f"{spelling} names {name!r} twice. Keep one.")
    return found or None


def _discount(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise BadParameter(
            f"{text!r} is no number like 0.97. For interest, use --rate 3%."
        ) from None


@dataclass(frozen=True, kw_only=True)
class Discounting:
    """Once made, `discount` stands for either flag."""

    discount: Annotated[
        float | None,
        Option(metavar="G", parser=_discount, help="The weight of the next step, from 0 to 1."),
    ] = None
    rate: Annotated[
        float | None,
        Option(
            metavar="R", parser=parsed_rate, help="Interest a step, such as 3%, in place of that."
        ),
    ] = None

    def __post_init__(self) -> None:
        if self.rate is not None:
            from markovkit.models.objectives import discount_from

            object.__setattr__(self, "discount", discount_from(self.discount, self.rate))
        elif self.discount and 0 < self.discount <= _LIKE_INTEREST:
            percent = f"{100 * self.discount:g}%"
            note(
                f"With --discount {self.discount:g}, the next step counts only {percent} as much "
                f"as this one. For interest of {percent} a step, use --rate {percent}."
            )


@dataclass(frozen=True)
class Source(Discounting):
    """Where the model comes from, and the keywords to read it with."""

    model: Annotated[str, Argument(metavar="MODEL", help="A file, example:NAME or gym:ID.")]
    start: Annotated[list[str] | None, several("Start in this state or label.")] = None
    terminal: Annotated[list[str] | None, several("End in this state or label.")] = None
    costs: Annotated[bool, flag("--costs", "Read the model's numbers as costs.")] = False
    normalize: Annotated[bool, flag("--normalize", "Rescale rows that do not sum to 1.")] = False
    rates: Annotated[bool, flag("--rates", "Read the transitions as rates in time.")] = False
    by_step: Annotated[bool, flag("--by-step", "Let a table's step column count.")] = False
    sheet: SheetOption = None
    mapped: Annotated[bool, flag("--mapped", "Use an .npz file in place, not a copy.")] = False
    observed: Annotated[bool, flag("--observed", "Take the process behind a POMDP or HMM.")] = False

    def read(self, communicator: Any = None) -> "mk.Model":
        """For a command that needs to see the state."""
        from markovkit.models.pomdp import refuse_hidden

        model = self.read_any(communicator)
        refuse_hidden(model, "This command")
        return cast("mk.Model", model)

    def read_any(self, communicator: Any = None) -> "mk.Model | mk.POMDP | mk.HMM":
        from markovkit.models.build.from_gymnasium import TIME_LIMIT_NOTE
        from markovkit.models.hmm import behind

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", TIME_LIMIT_NOTE)  # solve tells it, if it applies
            model = mk.read(
                self.model,
                discount=self.discount,
                start=names_from(self.start),
                terminal=names_from(self.terminal),
                costs=self.costs or None,
                normalize=self.normalize or None,
                rates=self.rates or None,
                by_step=self.by_step or None,
                sheet=self.sheet,
                mapped=self.mapped or None,
                communicator=communicator,
            )
        return behind(model) if self.observed else model


@dataclass(frozen=True)
class ObjectiveFlags:
    """What is asked of the model."""

    horizon: Annotated[
        float | None, Option(metavar="N", help="Count only the next N steps, or units of time.")
    ] = None
    total: Annotated[bool, flag("--total", "Sum all rewards, without a discount.")] = False
    cost_to_reach: Annotated[list[str] | None, several("The cost to this state or label.")] = None
    reach: Annotated[list[str] | None, several("The chance of this state or label.")] = None
    avoid: Annotated[list[str] | None, several("With --reach: fail on meeting this.")] = None
    within: Annotated[
        float | None, Option(metavar="N", help="With --reach: arrive within N steps or that time.")
    ] = None
    average: Annotated[bool, flag("--average", "The long-run reward per step.")] = False
    reward: Annotated[
        list[str] | None,
        Option(metavar="NAME[=WEIGHT]", help="The reward, if there are several. Repeat for a sum."),
    ] = None
    minimize: Annotated[bool, flag("--minimize", "Seek the lowest value.")] = False
    maximize: Annotated[bool, flag("--maximize", "Seek the highest value.")] = False

    def keywords(self, discount: float | None) -> dict[str, Any]:
        if self.minimize and self.maximize:
            raise ModelError("--minimize and --maximize contradict each other. Give one of them.")
        return {
            "objective": self._objective(discount),
            "reward": self._reward(),
            "minimize": self.minimize if self.minimize or self.maximize else None,
        }

    def _reward(self) -> str | dict[str, float] | None:
        given = list(dict.fromkeys(self.reward or ()))
        if len(given) == 1 and not _ENDS_IN_NUMBER.search(given[0]):
            return given[0]
        weighted = [text if _ENDS_IN_NUMBER.search(text) else f"{text}=1" for text in given]
        return numbers_by_name(weighted, "--reward")

    def _objective(self, discount: float | None) -> "mk.Objective | None":
        if not self.reach and (self.avoid or self.within is not None):
            raise ModelError("--avoid and --within go with --reach. Add it, or leave them out.")
        asked: dict[str, mk.Objective] = {}
        if self.horizon is not None:
            asked["--horizon"] = mk.Horizon(self.horizon)
        if self.total:
            asked["--total"] = mk.Total()
        if self.cost_to_reach:
            asked["--cost-to-reach"] = mk.CostToReach(names_from(self.cost_to_reach))
        if self.reach:
            asked["--reach"] = mk.Reach(names_from(self.reach), names_from(self.avoid), self.within)
        if self.average:
            asked["--average"] = mk.Average()
        if len(asked) > 1:
            remedy = "Give one of them"
            if asked.keys() == {"--horizon", "--reach"}:
                remedy += ", or use --within for the chance of arriving in time"
            raise ModelError(f"{' and '.join(asked)} ask different questions. {remedy}.")
        if discount not in (None, 1) and asked.keys() - {"--horizon"}:
            raise ModelError(
                f"{next(iter(asked))} takes no discount. Leave out --discount and --rate."
            )
        return next(iter(asked.values()), None)


def _limit(way: str) -> Any:
    return Option(metavar="NAME=X", help=f"Keep this reward's total, or a ratio A/B, at {way} X.")


@dataclass(frozen=True)
class LimitFlags:
    """Each may be repeated."""

    at_most: Annotated[list[str] | None, _limit("most")] = None
    at_least: Annotated[list[str] | None, _limit("least")] = None

    def keywords(self) -> dict[str, Any]:
        return {
            "at_most": numbers_by_name(self.at_most, "--at-most"),
            "at_least": numbers_by_name(self.at_least, "--at-least"),
        }


def _share(help: str) -> Any:
    return Option(metavar="X", parser=parsed_rate, help=f"Solve for the worst case if {help}.")


@dataclass(frozen=True)
class DoubtFlags:
    """What takes the place of plain expectations, or of the best choice."""

    relative: Annotated[float | None, _share("each chance may be off by this share, as 10%")] = None
    absolute: Annotated[float | None, _share("each chance may be off by this much")] = None
    total_variation: Annotated[float | None, _share("this much of each row may move")] = None
    optimistic: Annotated[bool, flag("--optimistic", "The best case, not the worst.")] = False
    temperature: Annotated[
        float | None, Option(metavar="T", help="Choose by the logit of the values over T.")
    ] = None
    risk_aversion: Annotated[
        float | None, Option(metavar="B", help="With --horizon: exponential aversion to risk.")
    ] = None

    def keywords(self) -> dict[str, Any]:
        given = dict(vars(self))
        others = {name: given.pop(name) for name in ("temperature", "risk_aversion")}
        is_asked = any(each is not None and each is not False for each in given.values())
        return others | {"uncertainty": mk.Uncertainty(**given) if is_asked else None}


@dataclass(frozen=True)
class SolverFlags:
    """How hard to work. The fields are keywords of `mk.solve`."""

    rtol: Annotated[
        float | None, Option(metavar="X", help="The relative error: 1e-6, or 1e-3 for a POMDP.")
    ] = None
    atol: Annotated[
        float | None, Option(metavar="X", help="An absolute error that is good enough.")
    ] = None
    method: Annotated[
        str | None, Option(metavar="NAME", help="A textbook method, such as value_iteration.")
    ] = None
    seconds: Annotated[
        float | None, Option(metavar="S", help="Stop after this long, with the bounds so far.")
    ] = None
    threads: ThreadsOption = None


@dataclass(frozen=True)
class ScaleFlags:
    """For models that take long."""

    warm_start: Annotated[
        Path | None,
        Option(metavar="FILE", parser=local_path, help="Start from the values that --out wrote."),
    ] = None
    mpi: Annotated[bool, flag("--mpi", "Share the work among the ranks of mpiexec.")] = False

    def keywords(self, model: "mk.Model | mk.POMDP | mk.HMM", communicator: Any) -> dict[str, Any]:
        if self.warm_start is None:
            return {"communicator": communicator}
        from markovkit.formats.solutions import read_values

        values = read_values(self.warm_start, model.states)
        return {"communicator": communicator, "warm_start": values}
