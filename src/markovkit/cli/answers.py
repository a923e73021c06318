"""Put a question to the solver, and hand out its answer."""

from collections.abc import Callable
from pathlib import Path

import typer

from markovkit.cli import belief_answers
from markovkit.cli.options import Effort, Output, Question, Source, check_target
from markovkit.cli.progress import showing_progress
from markovkit.cli.session import NOT_CONVERGED
from markovkit.cli.solution_json import solution_json
from markovkit.cli.terminal import emit, note, show, tell
from markovkit.errors import ModelError
from markovkit.models.model import Model
from markovkit.models.pomdp import POMDP
from markovkit.planning.pomdp.solution import BeliefSolution
from markovkit.planning.solution import NotConverged, Solution
from markovkit.tables.writing import SUFFIXES, replacing, write_frame

MOST_STEPS_WRITTEN = 10_000
MOST_ROWS_OF_STEPS = 1_000_000

_SUFFIXES = (*SUFFIXES, ".json")


def check_output(output: Output, *inputs: str) -> None:
    if output.out is not None:
        if not output.out.name.lower().endswith(_SUFFIXES):
            raise ModelError(f"--out {output.out}: use one of the suffixes {', '.join(_SUFFIXES)}.")
        check_target(output.out, *inputs)


def answer(
    solver: Callable[..., Solution | BeliefSolution],
    model: Model | POMDP,
    source: Source,
    question: Question,
    effort: Effort,
    output: Output,
    rank: int,
) -> None:
    try:
        with showing_progress() as progress:
            keywords = question.keywords(source.discount) | vars(effort)
            solution = solver(model, **keywords, progress=progress)
    except NotConverged as error:
        solution = error.solution
    for sentence in (*solution.notes, *_time_limit_notes(source, question)):
        note(sentence)
    if isinstance(solution, BeliefSolution):
        belief_answers.hand_out(solution, output)
    elif rank == 0:
        _hand_out(solution, output)
    elif output.out is not None:
        for step in _steps_to_write(solution):  # rank 0 needs help to work them out again
            solution.at(step)
    if not solution.converged:
        tell(_advice(effort, isinstance(model, POMDP)))
        raise typer.Exit(NOT_CONVERGED)


def _hand_out(solution: Solution, output: Output) -> None:
    if output.out is not None:
        _write(solution, output.out)
    if output.json:
        emit(solution_json(solution))
    else:
        from markovkit.cli.summary import summary

        show(summary(solution))


def _advice(effort: Effort, is_hidden: bool) -> str:
    remedies = ["raise --rtol or --atol"]
    if effort.seconds is not None or is_hidden:
        remedies.insert(0, "allow more --seconds")
    if effort.method is not None:
        remedies.insert(0, "leave out --method")
    return f"The bounds are wider than was asked. To get an answer, {', or '.join(remedies)}."


def _time_limit_notes(source: Source, question: Question) -> list[str]:
    if not source.model.startswith("gym:"):
        return []
    from markovkit.formats.gym import time_limit

    limit = time_limit(source.model.removeprefix("gym:"))
    if limit in (None, question.horizon, question.within):
        return []
    flag = "--within" if question.reach else "--horizon"
    return [
        f"Gymnasium ends this environment's episodes after {limit} steps. That time limit is not "
        f"part of what was solved; {flag} {limit} solves it."
    ]


def _write(solution: Solution, path: Path) -> None:
    """A policy that changes with the step is written with its steps, so it cannot be misread."""
    steps = _steps_to_write(solution)
    if path.suffix.lower() == ".json":
        with replacing(path) as unfinished, unfinished.open("wb") as file:
            file.writelines(solution_json(solution, map(solution.at, steps[1:])))
        return
    if solution.policy.horizon is None or not solution.model.actions:
        write_frame(solution.to_frame(), path)
        return
    if solution.policy.horizon == 0:  # no step is taken, so nothing is chosen
        write_frame(solution.to_frame().drop("step", "action"), path)
        return
    import polars as pl

    frames = [solution.at(step).to_frame().with_columns(step=step) for step in steps]
    frame = pl.concat(frames, how="diagonal_relaxed")
    if "probability" in frame.columns:  # some steps may be random and others not
        frame = frame.with_columns(pl.col("probability").fill_null(1.0))
    write_frame(frame, path)


def _steps_to_write(solution: Solution) -> range:
    horizon = solution.policy.horizon
    if horizon is None or horizon <= 1 or not solution.model.actions:
        return range(1)
    rows = horizon * len(solution.values)
    if solution.converged and horizon <= MOST_STEPS_WRITTEN and rows <= MOST_ROWS_OF_STEPS:
        return range(horizon)
    note(
        f"The file holds only step 0 of {horizon:,}. All steps are written for a converged answer "
        f"of up to {MOST_STEPS_WRITTEN:,} steps and {MOST_ROWS_OF_STEPS:,} rows; in Python, "
        "solution.at(step) gives any of them."
    )
    return range(1)
