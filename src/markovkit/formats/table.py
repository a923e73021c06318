"""The table format: a row per transition, in CSV, Parquet or a workbook."""

import os
from typing import Unpack

import numpy as np

from markovkit.checks import checks_keywords
from markovkit.errors import note
from markovkit.models.build.assembly import NamingOptions
from markovkit.models.build.from_step_table import stack_from_table
from markovkit.models.build.from_table.read import table_draft
from markovkit.models.by_step import ByStep
from markovkit.models.mdp import KINDS, changing
from markovkit.models.model import Model
from markovkit.numerics.arrays import Floats, Offsets
from markovkit.tables.write import write_frame


@checks_keywords
def read(
    path: str | os.PathLike[str],
    *,
    sheet: str | None = None,
    by_step: bool = False,
    **options: Unpack[NamingOptions],
) -> Model:
    """A chain, reward process or decision process, as the table's columns say."""
    if by_step:
        return changing(stack_from_table(path, options, KINDS, sheet))
    draft = table_draft(path, options, sheet=sheet)
    return KINDS[draft.kind]._from_draft(draft, **options)


def write(model: Model, path: str | os.PathLike[str]) -> None:
    write_frame(model.to_frame(), path)
    held: dict[str, object] = {
        "discount": model.discount,
        "start": model.start,
        "labels": model.labels or None,
    }
    if not isinstance(model, ByStep) and (model.mean_rewards or model.averaged_rewards):
        held["mark that its rewards are only means"] = True
    if lost := [name for name, value in held.items() if value is not None]:
        note(
            f"{path} does not hold the model's {' or '.join(lost)}, since a table cannot. "
            "An .npz file holds everything."
        )
    stored = model.stack if isinstance(model, ByStep) else model
    for name, reward in stored.rewards.items() if not (stored.is_timed or stored.actions) else ():
        paid = reward.of_outcome
        if paid is not None and paid.any() and _is_sure(paid, stored.pairs.first_outcome):
            note(
                f"{path} cannot show that {name!r} is paid on arrival, since only moves that are "
                "sure pay it. That matters to a cohort's correction. An .npz file keeps it."
            )


def _is_sure(paid: Floats, first_outcome: Offsets) -> bool:
    sizes = np.diff(first_outcome)
    return not paid[(sizes > 1).repeat(sizes)].any() and bool((sizes > 1).any() or 0 in paid)
