"""Rates and durations in a table. No sum shows a slip in rates, so other signs are looked for."""

import re
from dataclasses import replace

import numpy as np
import polars as pl

from markovkit.errors import ModelError, note
from markovkit.models.build import timing
from markovkit.models.build.assembly import NamingOptions
from markovkit.models.build.draft import Draft
from markovkit.models.build.from_table.cells import by_cell, misspelt
from markovkit.models.build.from_table.roles import TITLES, Columns, RewardColumns
from markovkit.models.rewards import common_values
from markovkit.numerics.arrays import Floats, Integers, Mask, row_indices
from markovkit.tables.header import title_key
from markovkit.tables.table import Table

_MOST_SUSPECTS = 10  # each is compared with every name
_SCALED = re.compile(r"%|per ?cent|(per |/ ?)10", re.IGNORECASE)


def with_times(
    draft: Draft,
    table: Table,
    columns: RewardColumns,
    numbers: dict[int, Floats],
    rows: Integers,
    first: Integers,
) -> Draft:
    """With what accrues, and the durations. Pair k has `rows[first[k] : first[k + 1]]`."""

    def by_pair(column: int) -> Floats:
        title, cells = table.titles[column], numbers[column][rows]
        least, most = (each.reduceat(cells, first[:-1]) for each in (np.fmin, np.fmax))
        if len(bad := np.flatnonzero(least != most)):
            pair = bad[0]
            found = "empty" if np.isnan(least[pair]) else f"both {least[pair]:g} and {most[pair]:g}"
            raise draft.fault(
                pair,
                f"the {title!r} of {draft.describe(pair)} is {found}. Give one number, since it "
                "belongs to the stay and not to where that leads. To leave the column out, title "
                "it 'note'.",
            )
        return np.asarray(least)

    for column in columns.accruing.values():
        amounts = np.nan_to_num(numbers[column])
        amounts[rows] = 0
        if amounts.any():
            raise table.fault(
                int(np.flatnonzero(amounts)[0]),
                f"the process ends in this state, so its {table.titles[column]!r} never accrues. "
                "Write 0, or if the state lasts for ever, give it the rate 0 to itself.",
            )
    draft = timing.with_reward_rates(draft, {k: by_pair(at) for k, at in columns.accruing.items()})
    if columns.duration is None:
        return draft
    draft = timing.with_durations(draft, by_pair(columns.duration))
    note(
        f"{table.source}: {table.titles[columns.duration]!r} is read as the time that each step "
        "takes, so discounts and averages are for a unit of time. To count steps, title it 'note'."
    )
    return draft


def with_rate_cells(draft: Draft, table: Table, rows: Integers) -> Draft:
    """With 0 for a C on the diagonal, and a bad rate refused at its own one of the `rows`."""
    cells, rates = by_cell(draft, table, rows), draft.probabilities
    stays, are_rests = _stays(draft), np.isnan(rates)
    if len(bad := np.flatnonzero(are_rests & ~stays)):
        raise cells.fault(bad[0], "with rates, only the diagonal may be C. Give the rate.")
    timing.check_rates(cells, (rates != 0) & ~stays)
    return replace(draft, probabilities=np.where(are_rests, 0, rates))


def check_meaning(
    draft: Draft, table: Table, columns: Columns, rows: Integers, options: NamingOptions
) -> None:
    """For a long table of rates: refuse or point out what may have been meant otherwise."""
    title = table.titles[columns.probability]
    if _SCALED.search(title):
        note(
            f"{table.source}: the numbers under {title!r} are not scaled: 5 is five moves in a "
            "unit of time. If that is not meant, divide them."
        )
    _check_not_chances(draft, table.source, title, bool(options.get("rates")))
    check_repeats(draft, table, columns, rows, "rates")
    if options.get("states") is None:
        _check_spelling(draft, table, rows)
    is_no_jump = _stays(draft) & (draft.probabilities <= 0)
    for name, paid in draft.by_outcome().items():
        title = table.titles[columns.rewards.positions[name]]
        accruing = f"{min(columns.rewards.kinds)}_rate" + f":{name}" * (":" in title)
        remedy = f"If it accrues for each unit of time, title it {accruing!r}."
        if len(bad := np.flatnonzero(is_no_jump & (paid != 0))):
            raise table.fault(
                int(rows[bad[0]]),
                f"{title!r} is paid at a jump, and this row is none. {remedy} If not, write 0.",
            )
        is_by_pair = paid.any() and common_values(paid, draft.first_outcome) is not None
        if is_by_pair and name not in columns.rewards.accruing:
            note(f"{table.source}: {title!r} is read as paid once, at each jump. {remedy}")


def _check_not_chances(draft: Draft, source: str, title: str, is_asked: bool) -> None:
    """People say "rate" for the chance of one step too, as in a churn rate."""
    key = title_key(title)
    if key == "intensity" or (is_asked and key not in TITLES["probability"]):
        return
    if not timing.seem_chances(draft.first_outcome, draft.probabilities):
        return
    problem = f"{source}: the numbers under {title!r} add up as probabilities do"
    if is_asked:
        note(f"{problem}, but are read as rates. If they are none, leave out rates=True (--rates).")
        return
    remedy = "If they are the chances of one step, title them 'probability'."
    moves, stays = draft.probabilities > 0, _stays(draft)
    pairs = row_indices(draft.first_outcome)
    if np.isin(pairs[moves & stays], pairs[moves & ~stays]).any():
        raise ModelError(
            f"{problem}. {remedy} If they are rates in continuous time, give rates=True (--rates)."
        )
    note(f"{problem}, but are read as rates in continuous time. {remedy}")


def _check_spelling(draft: Draft, table: Table, rows: Integers) -> None:
    """A slip in a row's state takes that move away, and makes a state that nothing leads to."""
    states, sources = draft.states, draft.state_of_pair[row_indices(draft.first_outcome)]
    if states.are_positions or not len(rows):
        return
    counts = np.bincount(sources, minlength=len(states))
    is_reached = np.bincount(draft.targets, minlength=len(states)) > 0
    suspects = np.flatnonzero(~is_reached & (counts == 1))[:_MOST_SUSPECTS]
    others = (
        [str(name) for name in states.take(np.flatnonzero(is_reached))] if len(suspects) else []
    )
    for state in suspects.tolist():
        # The first row's state is likely the start, to which nothing need lead.
        row, name = int(rows[np.argmax(sources == state)]), states[state]
        if row and isinstance(name, str) and len(name) > 3 and (meant := misspelt(name, others)):
            raise table.fault(
                row,
                f"nothing leads to {name!r}, which has only this row. {meant} If it is a state of "
                "its own, list all the states in states=, or give another state the rate 0 to it.",
            )


def check_repeats(draft: Draft, table: Table, columns: Columns, rows: Integers, what: str) -> None:
    """Rates or limits of one move add up, as those of two causes should, and of scenarios not."""
    moves = pl.DataFrame({"pair": row_indices(draft.first_outcome), "target": draft.targets})
    if not (repeated := moves.is_duplicated()).any():
        return
    for at in columns.unused if 2 * repeated.sum() > len(rows) else []:
        labels = table.column(at).gather(rows).alias("label")
        if labels.n_unique() < len(rows) and moves.with_columns(labels).is_unique().all():
            raise ModelError(
                f"{table.source}: the column {table.titles[at]!r} tells apart several sets of "
                f"{what}. Title it 'action' if it is a choice, remove it if the {what} add up, or "
                "else keep only the rows that have one of its values."
            )
    paid = (pl.Series(f"paid{k}", each) for k, each in enumerate(draft.by_outcome().values()))
    if len(again := (~moves.with_columns(paid).to_struct().is_first_distinct()).arg_true()):
        note(
            f"{table.place(int(rows[again[0]]))}: this move has an earlier row. The {what} add up."
        )


def _stays(draft: Draft) -> Mask:
    return np.asarray(draft.targets == draft.state_of_pair[row_indices(draft.first_outcome)])
