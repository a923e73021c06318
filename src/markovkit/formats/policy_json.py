"""The policy in the JSON that `markovkit solve` writes, as a table."""

import json
from pathlib import Path
from typing import Any

import polars as pl

from markovkit.errors import ModelError
from markovkit.tables.spelling import name_to_text
from markovkit.tables.table import Table


def read_policy_json(path: Path) -> Table:
    def text(name: Any) -> str | None:
        return None if name is None else name_to_text(name)

    try:
        answer = json.loads(path.read_bytes())
        rows = [
            (text(row["state"]), text(choice["action"]), float(choice.get("probability", 1)), step)
            for step, states in enumerate([answer["states"], *answer.get("later_steps", [])])
            for row in states
            for choice in row.get("actions", [row])
        ]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ModelError(
            f"{path} is not JSON as markovkit solve writes it ({type(error).__name__}: {error}). "
            "Give a table with the columns state and action."
        ) from None
    schema = {"state": pl.String, "action": pl.String, "probability": pl.Float64, "step": pl.Int64}
    frame = pl.DataFrame(rows, schema, orient="row")
    if not answer.get("changes_with_step"):
        frame = frame.drop("step")
    return Table.of(frame, frame.columns, str(path), first_line=1)
