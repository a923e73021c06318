"""The table format: a row per transition, in CSV, Parquet or a workbook."""

import os
from typing import Unpack

import numpy as np
import polars as pl

from markovkit.errors import ModelError, note
from markovkit.models.assembly import NamingOptions
from markovkit.models.keywords import checks_keywords
from markovkit.models.model import Model
from markovkit.models.names import Names
from markovkit.models.tabular.reading import model_from_table
from markovkit.tables.footer import MODEL_FOOTER
from markovkit.tables.name_columns import name_column, take
from markovkit.tables.writing import write_frame


@checks_keywords
def read(
    path: str | os.PathLike[str], *, sheet: str | None = None, **options: Unpack[NamingOptions]
) -> Model:
    """A chain, reward process or decision process, as the table's columns say."""
    return model_from_table(path, sheet=sheet, **options)


def write(model: Model, path: str | os.PathLike[str]) -> None:
    write_frame(_transitions(model), path)
    held = {"discount": model.discount, "start": model.start, "labels": model.labels or None}
    if lost := [name for name, value in held.items() if value is not None]:
        note(
            f"{path} does not hold the model's {' or '.join(lost)}, since a table cannot. "
            "An .npz file holds everything."
        )


def _transitions(model: Model) -> pl.DataFrame:
    """A row for each outcome of each pair, and one for each terminal state, in order of state."""
    pairs = model.pairs
    outcomes, first = pairs.outcomes_of(np.arange(pairs.n_pairs))
    sizes = np.diff(first)
    pair = np.repeat(np.arange(pairs.n_pairs, dtype=np.int32), np.maximum(sizes, 1))
    state, moves = pairs.state_of_pair()[pair], (sizes > 0)[pair]

    def per_row(of_outcome: np.ndarray, filler: float) -> np.ndarray:
        values = np.full(len(pair), filler, of_outcome.dtype)
        values[moves] = of_outcome[outcomes]
        return values

    states = _spelt(model.states)
    columns = [take(states, state).alias("state")]
    if isinstance(last := columns[0][-1], str) and MODEL_FOOTER.fullmatch(last):
        columns[0][len(state) - 1] = repr(last)  # or else it would be skipped as a footer
    if model.actions:
        columns.append(take(_spelt(model.actions), model.action_of_pair[pair]).alias("action"))
    columns.append(take(states, per_row(pairs.targets, -1)).alias("next_state"))
    columns.append(pl.Series("probability", per_row(pairs.probabilities, np.nan), nan_to_null=True))
    word = "cost" if model.costs else "reward"
    for name, reward in model.rewards.items():
        amounts = (
            np.zeros(len(pair)) if reward.of_outcome is None else per_row(reward.of_outcome, 0)
        )
        for part, positions in ((reward.of_pair, pair), (reward.of_state, state)):
            if part is not None:
                amounts += part[positions]
        columns.append(pl.Series(word if name == word else f"{word}:{name}", amounts))
    return pl.DataFrame(columns)


def _spelt(names: Names) -> pl.Series:
    column = name_column("", names)
    if column.dtype == pl.String and (alike := column.is_duplicated()).any():
        raise ModelError(
            f"The {names.kind}s {names.listing(alike.arg_true())} cannot be told apart in a table. "
            "Name them with text, integers or tuples."
        )
    return column
