"""What the commands take and hand out for a POMDP."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from markovkit.cli.digits import outward
from markovkit.cli.json_pieces import estimate, opening
from markovkit.cli.options import Output, check_target
from markovkit.cli.policies import read_policy
from markovkit.cli.terminal import emit, show
from markovkit.errors import ModelError
from markovkit.models.pomdp import POMDP
from markovkit.planning.pomdp.policy import BeliefPolicy
from markovkit.planning.pomdp.solution import BeliefSolution
from markovkit.tables.spelling import name_from_text, name_to_text


def check_policy_target(output: Output, *inputs: str) -> None:
    if output.out is not None:
        if output.out.suffix.lower() != ".npz":
            raise ModelError(f"--out {output.out}: a POMDP's policy is saved with the suffix .npz.")
        check_target(output.out, *inputs)


def hand_out(solution: BeliefSolution, output: Output) -> None:
    policy = solution.policy
    if output.out is not None:
        policy.save(output.out)
    action = None if policy.horizon == 0 else policy.action(solution.model.belief())
    if not output.json:
        show(_summary(solution, action, output.out))
        return
    head = {
        "converged": bool(solution.converged),
        "start": estimate(solution.start),
        "action": action,
        "discount": solution.model.discount,
        "horizon": policy.horizon,
        "method": solution.method,
        "rounds": int(solution.rounds),
        "vectors": len(policy.vectors),
        "notes": list(solution.notes),
    }
    emit([opening(head, "states"), b"[]}\n"])


def _summary(solution: BeliefSolution, action: Any, out: Path | None) -> Iterator[str]:
    start, horizon = solution.start, solution.policy.horizon
    yield repr(solution.model)[1:-1] + ("" if horizon is None else f"; horizon {horizon:,}")
    yield ""
    yield "Value at the start: between {} and {}".format(*outward(start.lower, start.upper))
    if horizon != 0:
        yield f"First action: {name_to_text(action)}"
    if not solution.converged:
        yield "Not converged. The best value lies between these bounds."
    yield "--out FILE.npz saves the policy." if out is None else f"Wrote the policy to {out}."


def read_belief_policy(model: POMDP, given: str | None, otherwise: str | None) -> Any:
    """What --policy names: an action, "uniform", or a file that solve saved."""
    if otherwise is not None:
        raise ModelError("A POMDP's policy has no gaps to fill. Leave out --otherwise.")
    if given is None:
        return None
    name, path = name_from_text(given), Path(given).expanduser()
    if name not in model.actions and name != "uniform" and path.exists():
        return BeliefPolicy.load(path, model)
    read_policy(model.mdp, given, None)  # says what is wrong with an unknown name
    return name
