"""A table to a draft: find its layout, and read it."""

from typing import Any

from markovkit.errors import ModelError, note
from markovkit.models.build.assembly import NamingOptions, named_ends
from markovkit.models.build.draft import Draft
from markovkit.models.build.from_table.cells import as_typed, with_rests
from markovkit.models.build.from_table.limits import limits_as_typed
from markovkit.models.build.from_table.long import long_draft, merged
from markovkit.models.build.from_table.matrix import matrix_draft, with_absorbing
from markovkit.models.build.from_table.roles import (
    EXPECTED,
    RATE_TITLES,
    TITLES,
    Columns,
    limit_titles,
)
from markovkit.models.build.from_table.square import Square, with_header
from markovkit.tables.files import read_table
from markovkit.tables.header import title_key
from markovkit.tables.table import MODEL_FOOTER, without_footer

_MARKS = {
    "MDP": "an action column",
    "MRP": "rewards but no action column",
    "Chain": "neither an action column nor rewards",
}


def table_draft(
    path_or_frame: Any, options: NamingOptions, kind: str | None = None, sheet: str | None = None
) -> Draft:
    """It must be of `kind`, if that is given. What the table says of keywords goes in `options`."""
    table = read_table(path_or_frame, expected=EXPECTED, sheet=sheet)
    table, skipped = without_footer(with_header(table) or table, MODEL_FOOTER)
    if skipped:
        note(skipped)
    if not len(table):
        raise ModelError(f"{table.source} has no rows. Give it a header, and a row per transition.")
    for key in ("states", "actions"):  # an iterator is read more than once
        if hasattr(options.get(key), "__next__"):
            options[key] = list(options[key] or ())
    weights = {*map(title_key, (*TITLES["probability"], *RATE_TITLES))}
    has_weights = not weights.isdisjoint(map(title_key, table.titles)) or all(limit_titles(table))
    has_rows = table.find(*TITLES["next_state"]) is not None and has_weights
    layout = (None if has_rows else Square.of(table)) or Columns.of(table, options)
    has_rates = layout.has_rates if isinstance(layout, Columns) else bool(options.get("rates"))
    if has_rates:
        rates = layout.probability if isinstance(layout, Columns) else None
        layout.rewards.check_rates(table, rates)
    else:
        layout.rewards.check_steps(table)
    if isinstance(layout, Square):
        draft, ends = matrix_draft(table, layout, options)
    else:
        draft, ends = long_draft(table, layout, options)
    if kind not in (None, draft.kind):
        raise ModelError(
            f"{table.source} has {_MARKS[draft.kind]}, so it is not a table for mk.{kind}. "
            f"Use mk.{draft.kind}.from_table, or change its columns."
        )
    draft = with_rests(draft)
    if has_rates:
        options["rates"] = True
    elif not options.get("normalize"):
        draft = as_typed(draft, table.source) if draft.lower is None else limits_as_typed(draft)
    if options.get("costs") is None:
        options["costs"] = layout.rewards.are_costs(table)
    options["terminal"] = ends = ends | named_ends(draft.states, options)
    if isinstance(layout, Square):
        draft = with_absorbing(draft, ends, table, has_rates)
    return draft if has_rates or draft.lower is not None else merged(draft)  # a sum would round
