"""A solution as a short table for people, as one JSON object, or as a file."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from markovkit.cli.output import Output
from markovkit.cli.terminal import caption, first_states, note
from markovkit.cli.views.accounts import Accounts
from markovkit.cli.views.json import add_choices, array, line, numbers, opening, record
from markovkit.display import amount, outward, supported
from markovkit.errors import ModelError
from markovkit.models.uncertainty import uncertainty_of
from markovkit.planning.pomdp.solution import BeliefSolution
from markovkit.planning.solution import Solution
from markovkit.tables.name_text import name_to_text

if TYPE_CHECKING:
    import polars as pl

    from markovkit.planning.rules.rules import Rules

_MOST_ACTIONS = 6
_MOST_RULES, _MOST_PAIRS_FOR_RULES = 4, 100_000
_MOST_STEPS_WRITTEN = 10_000
MOST_ROWS_OF_STEPS = 1_000_000


def show_solution(
    solution: Solution,
    keywords: Mapping[str, Any],
    output: Output,
    has_occupancy: bool,
    most_rules: int | None = 0,
) -> None:
    """`keywords` are those that it was solved with. Without `most_rules`, a few exact ones."""
    rules = solution.rules(most_rules) if most_rules else None
    accounts = Accounts(solution, keywords, has_occupancy)
    if output.out is not None:
        steps = steps_to_write(solution)
        frame = accounts.frame if has_occupancy else partial(_frame, solution, steps)
        output.write(frame, _json(solution, accounts, rules, map(solution.at, steps[1:])))
    lines = _short_rules(solution) if most_rules is None else _rule_lines(rules)
    output.print(_json(solution, accounts, rules), _summary(solution, keywords, accounts, lines))


def _short_rules(solution: Solution) -> Iterator[str]:
    """Nobody asked for them, so they must be quick to find and say less than the table."""
    from markovkit.planning.rules.driver import exact_rules

    pairs, steps = solution.model.pairs, solution.policy.horizon or 1
    most = min(_MOST_RULES, int((np.diff(pairs.first_pair) > 1).sum()) - 1)
    if solution.converged and most > 0 and pairs.n_pairs * steps <= _MOST_PAIRS_FOR_RULES:
        with suppress(ModelError):  # rules do not serve this question
            yield from _rule_lines(exact_rules(solution, most))


def _rule_lines(rules: "Rules | None") -> Iterator[str]:
    if rules is None:
        return
    yield f"As {'a rule' if len(rules) == 1 else f'{len(rules)} rules'}, {_loss(rules)}:"
    yield from (*(f"  {line}" for line in rules.words()), "")


def _loss(rules: "Rules") -> str:
    values = np.abs(rules.value.values)
    if rules.is_exact and rules.loss.upper <= 1e-4 * values[np.isfinite(values)].max(initial=1e-4):
        return "with nothing given up"
    lower, upper = outward(rules.loss.lower, rules.loss.upper)
    size = lower if lower == upper else f"between {lower} and {upper}"
    if rules.loss.lower > 0.999 * rules.loss.upper:
        size = amount(rules.loss.value, 3)
    where = "on average over the states" if rules.model.start is None else "at the start"
    return f"giving up {size} {where}"


def _summary(
    solution: Solution, keywords: Mapping[str, Any], accounts: Accounts, rules: Iterable[str]
) -> Iterator[str]:
    reward = keywords["reward"]
    is_chosen = solution.model.pairs.has_choices and solution.is_optimal
    best = f"{'least' if solution.minimize else 'greatest'} " * is_chosen
    asked = solution.objective.caption(solution.model, "" if reward else best)
    if isinstance(reward, dict):
        reward = " + ".join(f"{weight:g} x {name!r}" for name, weight in reward.items())
    elif reward:
        reward = repr(reward)
    facts = [caption(solution.model), reward and best + reward, asked]
    if doubt := uncertainty_of(solution.model, keywords.get("uncertainty")):
        facts.append(str(doubt))
    for name in ("temperature", "risk_aversion"):
        facts.append(keywords.get(name) and f"{name.replace('_', ' ')} {keywords[name]:g}")
    yield "; ".join(filter(None, facts))
    yield ""
    yield from rules
    yield from first_states(len(solution.model.states), partial(_row, solution))
    yield ""
    if solution.prices and solution.policy.horizon is None:
        yield from _draws(solution)
    yield from accounts.lines()
    if (start := solution.start) is not None:
        text = supported(start.value, start.lower, start.upper)
        if not solution.converged:
            text = "between {} and {}".format(*outward(start.lower, start.upper))
        yield f"Value at the start: {text}"
    if solution.converged:
        yield "Every value is right to within one in its last digit."
    else:
        yield "Not converged. Every value lies between its bounds."


def _draws(solution: Solution) -> Iterator[str]:
    """The few states in which limits make a policy random may be far down the table."""
    states = np.flatnonzero(np.diff(solution.policy.pair_weights.offsets) > 1).tolist()
    for at in states[:_MOST_ACTIONS]:
        name = name_to_text(solution.model.states[at])
        yield f"In state {name}, draw the action by lot. {_choice(solution, at)}"
    if len(states) > _MOST_ACTIONS:
        yield f"... and in {len(states) - _MOST_ACTIONS:,} more."
    yield from [""] * bool(states)


def _row(solution: Solution, position: int) -> dict[str, str]:
    state = solution.model.states[position]
    lower, upper = float(solution.lower[position]), float(solution.upper[position])
    row = {"state": name_to_text(state)}
    if solution.converged:
        row["value"] = supported(float(solution.values[position]), lower, upper)
    else:
        row["lower"], row["upper"] = outward(lower, upper)
    if solution.model.actions and solution.policy.horizon != 0:
        row["action"] = _choice(solution, position)
    return row


def _choice(solution: Solution, position: int) -> str:
    mixture, model = solution.policy.pair_weights, solution.model
    if model.terminal[position]:
        return "(terminal)"
    used = slice(*mixture.offsets[position : position + 2])
    actions, weights = model.action_of_pair[mixture.pairs[used]], mixture.weights[used]
    names = [name_to_text(model.actions[at]) for at in actions[:_MOST_ACTIONS]]
    if len(names) == 1:
        return names[0]
    shares = ", ".join(f"{name}: {p:.3g}" for name, p in zip(names, weights, strict=False))
    return f"{shares}, ..." if len(actions) > len(names) else shares


def _json(
    solution: Solution,
    accounts: Accounts,
    rules: "Rules | None",
    later_steps: Iterable[Solution] = (),
) -> Iterator[bytes]:
    objective = solution.objective
    head: dict[str, Any] = {
        "converged": bool(solution.converged),
        "start": record(solution.start),
        "discount": solution.model.discount,
        "horizon": None if objective.is_probability else objective.time_limit,
        "changes_with_step": solution.policy.horizon is not None,
        "method": solution.method,
        "rounds": int(solution.rounds),
        "notes": list(solution.notes),
    }
    if rules is not None:
        said = {"words": rules.words(), "loss": record(rules.loss), "exact": rules.is_exact}
        head["rules"] = said
    yield opening(head | accounts.facts(), "states")
    yield from _states(solution)
    yield from accounts.occupancy_json()
    opened = False
    for step in later_steps:
        yield b"," if opened else b',"later_steps":['
        yield from _states(step)
        opened = True
    yield b"]}\n" if opened else b"}\n"


def _states(solution: Solution) -> Iterator[bytes]:
    return array(len(solution.values), partial(_rows, solution))


def _rows(solution: Solution, part: slice) -> list[dict[str, Any]]:
    figures = (numbers(a[part]) for a in (solution.values, solution.lower, solution.upper))
    rows = [
        {"state": state, "value": value, "lower": lower, "upper": upper}
        for state, value, lower, upper in zip(solution.model.states[part], *figures, strict=True)
    ]
    add_choices(rows, solution.policy, part)
    return rows


def _frame(solution: Solution, steps: range) -> "pl.DataFrame":
    """A policy that changes with the step is written with its steps, so it cannot be misread."""
    import polars as pl

    if solution.policy.horizon is None or not solution.model.actions:
        return solution.to_frame()
    if solution.policy.horizon == 0:  # no step is taken, so nothing is chosen
        return solution.to_frame().drop("step", "action")
    frames = [solution.at(step).to_frame().with_columns(step=step) for step in steps]
    frame = pl.concat(frames, how="diagonal_relaxed")
    if "probability" in frame.columns:  # some steps may be random and others not
        frame = frame.with_columns(pl.col("probability").fill_null(1.0))
    return frame


def steps_to_write(solution: Solution) -> range:
    horizon = solution.policy.horizon
    if horizon is None or horizon <= 1 or not solution.model.actions:
        return range(1)
    rows = horizon * len(solution.values)
    if solution.converged and horizon <= _MOST_STEPS_WRITTEN and rows <= MOST_ROWS_OF_STEPS:
        return range(horizon)
    note(
        f"The file holds only step 0 of {horizon:,}. All steps are written for a converged answer "
        f"of up to {_MOST_STEPS_WRITTEN:,} steps and {MOST_ROWS_OF_STEPS:,} rows; in Python, "
        "solution.at(step) gives any of them."
    )
    return range(1)


def show_belief_solution(solution: BeliefSolution, output: Output) -> None:
    policy = solution.policy
    if output.out is not None:
        policy.save(output.out)
    action = None if policy.horizon == 0 else policy.action(solution.model.belief())
    facts = {
        "converged": bool(solution.converged),
        "start": record(solution.start),
        "action": action,
        "discount": solution.model.discount,
        "horizon": policy.horizon,
        "method": solution.method,
        "rounds": int(solution.rounds),
        "vectors": len(policy.vectors),
        "notes": list(solution.notes),
        "states": [],
    }
    output.print(line(facts), _belief_summary(solution, action, output.out))


def _belief_summary(solution: BeliefSolution, action: Any, out: Path | None) -> Iterator[str]:
    start, horizon = solution.start, solution.policy.horizon
    yield caption(solution.model) + ("" if horizon is None else f"; horizon {horizon:,}")
    yield ""
    yield "Value at the start: between {} and {}".format(*outward(start.lower, start.upper))
    if horizon != 0:
        yield f"First action: {name_to_text(action)}"
    if not solution.converged:
        yield "Not converged. The best value lies between these bounds."
    yield "--out FILE.npz saves the policy." if out is None else f"Wrote the policy to {out}."
