"""markovkit solve and markovkit evaluate"""

import shlex
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

import markovkit as mk
from markovkit.cli.options import (
    DoubtFlags,
    LimitFlags,
    ObjectiveFlags,
    OtherwiseOption,
    PolicyOption,
    ScaleFlags,
    SolverFlags,
    Source,
    flag,
    local_path,
)
from markovkit.cli.output import Output, check_target
from markovkit.cli.session import NOT_CONVERGED, session_on_ranks
from markovkit.cli.terminal import aligned, note, tell


@dataclass(frozen=True)
class Extras:
    occupancy: Annotated[
        bool, flag("--occupancy", "Give how much each state and action is used from the start.")
    ] = False
    explain: Annotated[
        bool, flag("--explain", "Tell which methods were tried, and what each cost.")
    ] = False
    nature: Annotated[
        Path | None,
        Option(metavar="FILE", parser=local_path, help="Write the model of the worst chances."),
    ] = None

    def check(self, model: Any, doubt: DoubtFlags, output: Output, *inputs: str | None) -> None:
        if self.nature is None:
            return
        if not (doubt.keywords()["uncertainty"] or getattr(model, "has_intervals", False)):
            raise mk.ModelError("--nature needs chances that are not sure. Add --relative 10%.")
        if output.out is not None and output.out.resolve() == self.nature.resolve():
            raise mk.ModelError("--nature and --out name one file. Give each its own.")
        check_target(self.nature, *inputs)


def solve(
    source: Source,
    objective: ObjectiveFlags,
    limits: LimitFlags,
    doubt: DoubtFlags,
    solver: SolverFlags,
    scale: ScaleFlags,
    output: Output,
    extras: Extras,
    rules: Annotated[
        int | None,
        Option(metavar="N", min=0, help="Say the policy in at most N rules, and what they lose."),
    ] = None,
) -> None:
    """Find the best policy, and the value of every state."""
    with session_on_ranks(scale.mpi) as world:
        model = source.read_any(world)
        if isinstance(model, mk.POMDP):
            output.check([".npz"], source.model)
        else:
            output.check_table(source.model, or_json=True)
        extras.check(model, doubt, output, source.model)
        if rules and isinstance(model, mk.POMDP):
            raise mk.ModelError("--rules is for models whose state is seen. Leave it out.")
        if rules and world is not None:
            raise mk.ModelError("--rules does not work across ranks. Leave it or --mpi out.")
        asked = limits.keywords() | doubt.keywords() | scale.keywords(model, world)
        call = partial(mk.solve, model, **asked)
        most_rules = rules if world is None else 0
        _answer(call, source, objective, solver, output, extras, world, most_rules)


def evaluate(
    source: Source,
    *,
    policy: PolicyOption,
    otherwise: OtherwiseOption = None,
    objective: ObjectiveFlags,
    doubt: DoubtFlags,
    solver: SolverFlags,
    scale: ScaleFlags,
    output: Output,
    extras: Extras,
) -> None:
    """Find the value of every state under a policy of your own."""
    with session_on_ranks(scale.mpi) as world:
        from markovkit.cli.policies import read_policy

        output.check_table(source.model, policy, otherwise, or_json=True)
        model = source.read(world)
        chosen = read_policy(model, policy, otherwise)
        extras.check(model, doubt, output, source.model, policy, otherwise)
        asked = doubt.keywords() | scale.keywords(model, world)
        call = partial(mk.evaluate, model, chosen, **asked)
        _answer(call, source, objective, solver, output, extras, world)


def _answer(
    call: "partial[Any]",
    source: Source,
    objective: ObjectiveFlags,
    solver: SolverFlags,
    output: Output,
    extras: Extras,
    world: Any,
    most_rules: int | None = 0,
) -> None:
    from markovkit.cli.progress import showing_progress
    from markovkit.cli.views.solution import show_belief_solution, show_solution, steps_to_write

    try:
        with showing_progress() as progress:
            keywords = objective.keywords(source.discount) | vars(solver)
            solution = call(**keywords, progress=progress)
    except mk.NotConverged as error:
        if (solution := error.solution) is None:
            raise
    for sentence in (*solution.notes, *_time_limit_notes(source, objective)):
        note(sentence)
    if isinstance(solution, mk.BeliefSolution):
        if extras.occupancy:
            raise mk.ModelError("--occupancy is for models whose state is seen. Leave it out.")
        show_belief_solution(solution, output)
    elif world is None or world.rank == 0:
        show_solution(solution, call.keywords | keywords, output, extras.occupancy, most_rules)
    elif output.out is not None:
        for step in steps_to_write(solution):  # rank 0 needs help to work them out again
            solution.at(step)
    if extras.nature is not None:
        mk.write(solution.nature, extras.nature)
    if extras.explain:
        rows = [
            {"method": method, "calls": f"{calls:,}", "ms": f"{1000 * seconds:,.1f}"}
            | {"outcome": "gave way" * gave_way}
            for method, calls, seconds, gave_way in solution.trace
        ]
        tell("\n".join(aligned(rows, {"calls", "ms"})))
    if not solution.converged:
        tell(_advice(solver, isinstance(solution, mk.BeliefSolution)))
        can_resume = isinstance(solution, mk.Solution) and solution.objective.is_contraction
        if (
            can_resume
            and not solution.prices
            and solver.seconds is not None
            and output.out is not None
        ):
            tell(f"To go on from these values, add --warm-start {shlex.quote(str(output.out))}")
        raise Exit(NOT_CONVERGED)


def _advice(solver: SolverFlags, is_hidden: bool) -> str:
    remedies = ["raise --rtol or --atol"]
    if solver.seconds is not None or is_hidden:
        remedies.insert(0, "allow more --seconds")
    if solver.method is not None:
        remedies.insert(0, "leave out --method")
    return f"The bounds are wider than was asked. To get an answer, {', or '.join(remedies)}."


def _time_limit_notes(source: Source, objective: ObjectiveFlags) -> list[str]:
    if not source.model.startswith("gym:"):
        return []
    from markovkit.formats.gym import time_limit

    limit = time_limit(source.model.removeprefix("gym:"))
    if limit in (None, objective.horizon, objective.within):
        return []
    flag = "--within" if objective.reach else "--horizon"
    return [
        f"Gymnasium ends this environment's episodes after {limit} steps. That time limit is not "
        f"part of what was solved; {flag} {limit} solves it."
    ]
