"""A table to a model."""

from typing import Any, Unpack

from markovkit.errors import ModelError
from markovkit.models.assembly import NamingOptions
from markovkit.models.kinds import MDP, MRP, Chain
from markovkit.models.model import Model
from markovkit.models.tabular.columns import EXPECTED, TITLES, Columns, note
from markovkit.models.tabular.names import named_ends
from markovkit.models.tabular.rounding import as_typed
from markovkit.models.tabular.rows import merged, rows_draft
from markovkit.models.tabular.square import Square, square_draft, with_absorbing
from markovkit.tables.footer import MODEL_FOOTER, without_footer
from markovkit.tables.reading import read_table

_MARKS = {
    MDP: "an action column",
    MRP: "rewards but no action column",
    Chain: "neither an action column nor rewards",
}


def model_from_table(
    path_or_frame: Any,
    wanted: type[Model] = Model,
    *,
    sheet: str | None = None,
    **options: Unpack[NamingOptions],
) -> Model:
    """The kind of model that the columns call for, which must be a kind of `wanted`."""
    table = read_table(path_or_frame, expected=EXPECTED, sheet=sheet)
    table, skipped = without_footer(table, MODEL_FOOTER)
    if skipped:
        note(skipped)
    if not len(table):
        raise ModelError(f"{table.source} has no rows. Give it a header, and a row per transition.")
    for key in ("states", "actions"):  # an iterator is read more than once
        if hasattr(options.get(key), "__next__"):
            options[key] = list(options[key] or ())
    has_rows = all(table.find(*TITLES[role]) is not None for role in ("next_state", "probability"))
    if square := None if has_rows else Square.of(table):
        rewards, (draft, ends) = square.rewards, square_draft(table, square, options)
    else:
        columns = Columns.of(table)
        rewards, (draft, ends) = columns.rewards, rows_draft(table, columns, options)
    kind = MDP if draft.action_of_pair is not None else MRP if draft.rewards else Chain
    if not (issubclass(kind, wanted) or issubclass(wanted, kind)):
        raise ModelError(
            f"{table.source} has {_MARKS[kind]}, so it is not a table for mk.{wanted.__name__}. "
            f"Use mk.{kind.__name__}.from_table, or change its columns."
        )
    if not options.get("normalize"):
        draft = as_typed(draft, table.source)
    if options.get("costs") is None:
        options["costs"] = rewards.are_costs(table)
    options["terminal"] = ends = ends | named_ends(draft.states, options)
    if square:
        draft = with_absorbing(draft, ends, table)
    return (wanted if issubclass(wanted, kind) else kind).from_draft(merged(draft), **options)
