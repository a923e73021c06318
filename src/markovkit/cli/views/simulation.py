"""Run episodes, and hand out their log and a summary."""

import math
import secrets
import warnings
from collections.abc import Iterator
from typing import Any

import markovkit as mk
from markovkit.cli.output import Output
from markovkit.cli.progress import showing_progress
from markovkit.cli.terminal import caption
from markovkit.cli.views.json import line
from markovkit.display import alike
from markovkit.errors import ModelError
from markovkit.models.hmm import behind
from markovkit.numerics.arrays import Floats
from markovkit.simulation.intervals import checked_confidence
from markovkit.simulation.monte_carlo import checked_tail
from markovkit.tables.name_text import name_to_text
from markovkit.tables.write import write_frame

_STATES_SHOWN = 12


def run(
    model: mk.Model | mk.POMDP | mk.HMM,
    policy: Any,
    keywords: dict[str, Any],
    confidence: float,
    cvar: float | None,
    output: Output,
) -> None:
    if cvar is not None:
        checked_tail(cvar)
        seen = behind(model)
        if seen.is_timed:
            seen._require_steps("--cvar")
        if not seen.rewards:
            raise ModelError(
                "--cvar is about returns, and this model has no rewards. Leave it out."
            )
    seed = secrets.randbits(32) if keywords["seed"] is None else keywords["seed"]
    with showing_progress("Simulating") as update:
        keywords = keywords | {"seed": seed, "progress": lambda steps: update(f"{steps:,} steps")}
        episodes, mean, tail = mk.simulate(model, policy, **keywords), None, None
        until = keywords.pop("until")
        if episodes.model.rewards and episodes.clock is not None:
            mean = _student_interval(episodes.returns(), checked_confidence(confidence))
        elif episodes.model.rewards and not isinstance(model, mk.HMM):
            with warnings.catch_warnings(action="ignore", category=mk.ModelNote):  # said already
                found = mk.monte_carlo(model, policy, confidence=confidence, **keywords)
            mean = {key: getattr(found, key) for key in ("value", "lower", "upper", "confidence")}
            if cvar is not None:
                tail = {"level": cvar, **found.cvar(cvar)._asdict(), "confidence": confidence}
        if output.out is not None:
            update("writing the log")
            write_frame(episodes.to_frame(), output.out)
    facts = {
        "episodes": len(episodes),
        "steps": int(episodes.lengths.sum()),
        "terminated": int(episodes.terminated.sum()),
        "seed": seed,
        "discount": model.discount,
        "return": mean,
        **({} if tail is None else {"cvar": tail}),
        "out": output.out and str(output.out),
    }
    summary = (caption(model), "", *_summary(episodes, facts, keywords["steps"], until))
    output.print(line(facts), summary)


def _student_interval(returns: Floats, confidence: float) -> dict[str, float]:
    """Stays have no limit, so the intervals of `monte_carlo` do not apply."""
    from scipy.stats import t

    mean, count, radius = float(returns.mean()), len(returns), math.inf
    if count > 1:
        radius = float(t.ppf((1 + confidence) / 2, count - 1) * returns.std(ddof=1) / count**0.5)
    return {"value": mean, "lower": mean - radius, "upper": mean + radius, "confidence": confidence}


def _with_interval(found: dict[str, float]) -> str:
    value, lower, upper = alike(found["value"], found["lower"], found["upper"])
    return f"{value} ({100 * found['confidence']:g}% interval {lower} to {upper})"


def _summary(
    episodes: mk.Episodes, facts: dict[str, Any], limit: int | None, until: float | None
) -> Iterator[str]:
    model, visits = episodes.model, int(episodes.lengths[0]) + 1
    path = model.states.take(episodes.tape.states[: min(visits, _STATES_SHOWN)])
    yield (
        "Episodes: {episodes:,} ({terminated:,} terminated), steps in all: {steps:,}, seed: {seed}"
    ).format(**facts)
    more = " ..." if visits > len(path) else ""
    yield f"The first: {' > '.join(map(name_to_text, path))}{more}"
    if mean := facts["return"]:
        over = "" if limit is None else f" over {limit:,} steps"
        over += "" if until is None else f" until time {until:g}"
        yield f"Mean {'cost' if model.costs else 'return'}{over}: {_with_interval(mean)}"
    if tail := facts.get("cvar"):
        yield f"Mean of the worst {100 * tail['level']:g}% (CVaR): {_with_interval(tail)}"
    yield f"Wrote {facts['out']}." if facts["out"] else "--out FILE writes every step."
