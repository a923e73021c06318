"""Which questions take `uncertainty`, `temperature` and `risk_aversion`."""

from markovkit.checks import checked_number
from markovkit.errors import ModelError, note
from markovkit.models.by_step import ByStep, not_served
from markovkit.models.objectives import CostToReach, Discounted, Horizon, Objective, Reach
from markovkit.planning.query import Query

_SERVED: dict[str, tuple[type[Objective], ...]] = {
    "uncertainty": (Discounted, Horizon, Reach, CostToReach),
    "temperature": (Discounted, Horizon),
    "risk_aversion": (Horizon,),
}
_FLAGS = {
    Discounted: "--discount",
    Horizon: "--horizon",
    Reach: "--reach",
    CostToReach: "--cost-to-reach",
}


def refuse_unserved(query: Query) -> None:
    options, objective, model = query.options, query.objective, query.model
    if options.temperature is not None:
        checked_number(options.temperature, "temperature= (--temperature)", 0)
    if options.risk_aversion is not None:
        checked_number(options.risk_aversion, "risk_aversion= (--risk-aversion)")
    if query.is_linear:
        return
    given = vars(options) | {"uncertainty": query.uncertainty}
    name, *others = (each for each in (*_SERVED, "at_most", "at_least") if given[each])
    asked = "A model with intervals" if getattr(options, name) is None else _spelt(name)
    if others:
        raise ModelError(
            f"{asked} and {_spelt(others[0])} are not served together. Solve with one, and then "
            "evaluate that policy with the other."
        )
    if not isinstance(objective, _SERVED[name]):
        kinds = ", ".join(f"{kind.__name__} ({_FLAGS[kind]})" for kind in _SERVED[name])
        raise ModelError(f"{asked} is not served for {type(objective).__name__}. Use {kinds}.")
    if options.method not in (None, "auto", "value_iteration") or not options.comm.is_serial:
        raise ModelError(
            f"{asked} has no method but 'value_iteration', and does not work across ranks. Leave "
            "out method= and communicator=."
        )
    if not isinstance(model, ByStep):
        model._require_steps(asked)
    elif query.uncertainty and {"lower", "intervals"} & {*query.uncertainty.forms}:
        raise not_served("Uncertainty with limits for each chance")
    if name != "temperature" and not isinstance(objective, Reach) and model.rewards:
        _require_rewards_by_outcome(query, asked)


def _spelt(name: str) -> str:
    return "Uncertainty" if name == "uncertainty" else f"{name}= (--{name.replace('_', '-')})"


def _require_rewards_by_outcome(query: Query, asked: str) -> None:
    model, used = query.model, query.options.reward
    stored = model.stack if isinstance(model, ByStep) else model
    if stored.mean_rewards:
        raise ModelError(
            f"{asked} needs the reward of each outcome, and this model keeps only their means. "
            "Build it without mean_rewards=True."
        )
    if query.uncertainty is None and stored.averaged_rewards:
        raise ModelError(
            f"{asked} needs the spread of the rewards, and this model keeps only each move's mean. "
            "Make what sets the amount part of the next state, or give an outcome for each amount."
        )
    if query.uncertainty and {"lower", "intervals"} & {*query.uncertainty.forms}:
        model.reward(used)
        names = [used] if isinstance(used, str) else used or model.rewards
        unknown = [name for name in names if name in query.ambiguity.guessed]
        if unknown and query.uncertainty.lower is None:
            note(
                f"A move that the log never shows is taken to earn its pair's mean {unknown[0]!r}."
            )
        elif unknown:
            raise ModelError(
                f"upper= allows moves that the model never makes, and {unknown[0]!r} is paid by "
                "outcome, so it is not known for them. Give upper= the model's zeros, give those "
                "moves a small chance in the model, or give the reward as [state, action]."
            )
