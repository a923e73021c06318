"""A solution as a short table for people."""

from collections.abc import Iterator, Sequence

from rich.cells import cell_len

from markovkit.cli.digits import outward, supported
from markovkit.cli.terminal import printable
from markovkit.models.objectives import Discounted, Horizon
from markovkit.planning.solution import Solution
from markovkit.tables.spelling import name_to_text

_MOST_ROWS, _ROWS_OF_A_LONGER_TABLE = 30, 15
_NUMBER_COLUMNS = ("value", "lower", "upper")


def summary(solution: Solution) -> Iterator[str]:
    count = len(solution.model.states)
    shown = count if count <= _MOST_ROWS else _ROWS_OF_A_LONGER_TABLE
    yield f"{repr(solution.model)[1:-1]}{_objective(solution)}"
    yield ""
    yield from aligned([_row(solution, state) for state in range(shown)], _NUMBER_COLUMNS)
    if shown < count:
        yield f"... and {count - shown:,} more states; --out and --json give them all."
    yield ""
    if (start := solution.start) is not None:
        text = supported(start.value, start.lower, start.upper)
        if not solution.converged:
            text = "between {} and {}".format(*outward(start.lower, start.upper))
        yield f"Value at the start: {text}"
    if solution.converged:
        yield "Every value is right to within one in its last digit."
    else:
        yield "Not converged. Every value lies between its bounds."


def aligned(rows: Sequence[dict[str, str]], to_the_right: Sequence[str]) -> Iterator[str]:
    """A header and the rows, in columns."""
    lines = [{column: column for column in rows[0]}]
    lines += [{column: printable(cell) for column, cell in row.items()} for row in rows]
    widths = {column: max(cell_len(line[column]) for line in lines) for column in rows[0]}

    def padded(column: str, cell: str) -> str:
        space = " " * (widths[column] - cell_len(cell))
        return space + cell if column in to_the_right else cell + space

    return ("  ".join(padded(*cell) for cell in line.items()).rstrip() for line in lines)


def _objective(solution: Solution) -> str:
    objective = solution.objective
    if isinstance(objective, Horizon):
        return f"; horizon {objective.steps:,}, at the first step"
    if isinstance(objective, Discounted):
        return ""
    is_chosen = solution.model.pairs.has_choices and solution.is_optimal
    direction = ("least " if solution.minimize else "greatest ") * is_chosen
    return f"; {direction}{objective}"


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
    mixture, model = solution.policy.mixture, solution.model
    if model.terminal[position]:
        return "(terminal)"
    used = slice(*mixture.offsets[position : position + 2])
    names = [name_to_text(model.actions[a]) for a in model.action_of_pair[mixture.pairs[used]][:7]]
    if len(names) == 1:
        return names[0]
    shares = [f"{name}: {p:.3g}" for name, p in zip(names[:6], mixture.weights[used], strict=False)]
    return ", ".join(shares + ["..."] * (len(names) > 6))
