"""The columns `lower` and `upper` of a table, as they are typed."""

from dataclasses import replace

import numpy as np

from markovkit.errors import note
from markovkit.models.build.draft import Draft
from markovkit.models.build.from_table.cells import by_cell, in_percent, with_rounding
from markovkit.models.build.intervals import binding_limits, nearest_sums, with_checked_limits
from markovkit.numerics.arrays import Integers
from markovkit.tables.table import Table


def with_limit_cells(draft: Draft, table: Table, rows: Integers) -> Draft:
    """In fractions of one, with a bad limit refused at its own one of the `rows`.

    C, which is NaN here, sets no limit but what the rest of the row leaves.
    """
    assert draft.lower is not None
    lower, upper, sums = draft.lower, draft.probabilities, nearest_sums(draft, 100)
    if (upper > 1).any() and in_percent(sums[~np.isnan(sums)]):
        note(f"{table.source}: the limits lie around sums of 100, so they are read as percentages.")
        lower, upper = lower / 100, upper / 100
    lower, upper = np.where(np.isnan(lower), 0, lower), np.where(np.isnan(upper), 1, upper)
    cells = by_cell(replace(draft, lower=lower, probabilities=upper), table, rows)
    cells = with_checked_limits(cells)
    return replace(draft, lower=cells.lower, probabilities=cells.probabilities)


def limits_as_typed(draft: Draft) -> Draft:
    """With the gaps that rounding explains, in the rows whose limits miss 1."""
    assert draft.lower is not None
    sums = nearest_sums(draft)
    binding = replace(draft, probabilities=binding_limits(draft, sums))
    typed = with_rounding(binding, sums, "limits", np.append(draft.lower, draft.probabilities))
    return replace(draft, rounding=typed.rounding)
