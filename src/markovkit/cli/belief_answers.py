"""Hand out the solution of a POMDP."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from markovkit.cli.columns import caption
from markovkit.cli.digits import outward
from markovkit.cli.json_pieces import line, record
from markovkit.cli.output import Output
from markovkit.planning.pomdp.solution import BeliefSolution
from markovkit.tables.spelling import name_to_text


def hand_out(solution: BeliefSolution, output: Output) -> None:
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
    output.print(line(facts), _summary(solution, action, output.out))


def _summary(solution: BeliefSolution, action: Any, out: Path | None) -> Iterator[str]:
    start, horizon = solution.start, solution.policy.horizon
    yield caption(solution.model) + ("" if horizon is None else f"; horizon {horizon:,}")
    yield ""
    yield "Value at the start: between {} and {}".format(*outward(start.lower, start.upper))
    if horizon != 0:
        yield f"First action: {name_to_text(action)}"
    if not solution.converged:
        yield "Not converged. The best value lies between these bounds."
    yield "--out FILE.npz saves the policy." if out is None else f"Wrote the policy to {out}."
