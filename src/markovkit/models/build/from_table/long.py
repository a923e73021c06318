"""A table with a row for each transition."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from markovkit.errors import ModelError, note
from markovkit.models.build.assembly import NamingOptions, named_ends
from markovkit.models.build.draft import Draft
from markovkit.models.build.from_table.cells import (
    Lookalikes,
    arranged,
    note_lookalikes,
    without_rests,
)
from markovkit.models.build.from_table.limits import with_limit_cells
from markovkit.models.build.from_table.roles import Columns
from markovkit.models.build.from_table.timed import (
    check_meaning,
    check_repeats,
    with_rate_cells,
    with_times,
)
from markovkit.models.names import Names
from markovkit.models.rewards import Reward
from markovkit.numerics.arrays import (
    Floats,
    Indices,
    Integers,
    Mask,
    gather_ranges,
    offsets_from,
    row_indices,
)
from markovkit.tables.table import Table

_FORMULA_NOISE = 1e-14


def long_draft(table: Table, columns: Columns, options: NamingOptions) -> tuple[Draft, Mask]:
    """The draft, with NaN for each C, and the states that a row of their own declares terminal."""
    has_target = _check_cells(table, columns)
    coded = _whole_numbers_alike(table, columns).names(columns.state, columns.next_state)
    states, (sources, targets) = arranged(coded, "state", options)
    numeric = [*columns.chances, *columns.rewards.every]
    read = without_rests(table, columns.chances).numbers(*numeric, dash_is_zero=True)
    numbers = dict(zip(numeric, read, strict=True))
    probabilities = numbers[columns.probability]
    ends = np.zeros(len(states), np.bool_)
    ends[sources[~has_target]] = True
    _check_states(table, states, sources, targets, ends, named_ends(states, options))

    unreached = np.bincount(targets[has_target], minlength=len(states)) == 0
    slips = [note_lookalikes(table, states, sources, unreached)]

    keys, rows = sources.astype(np.int64), np.flatnonzero(has_target)
    if columns.action is not None:
        actions, (choices,) = arranged(table.names(columns.action), "action", options)
        slips.append(note_lookalikes(table, actions, choices, np.ones(len(actions), np.bool_)))
        keys = keys * len(actions) + choices
    keys = keys[rows]
    if (keys[1:] < keys[:-1]).any():
        order = np.argsort(keys, kind="stable")
        keys, rows = keys[order], rows[order]
    first = np.append(np.flatnonzero(np.diff(keys, prepend=-1)), len(rows))
    if columns.lower is None and not (columns.has_rates or options.get("normalize")):
        _check_one_model(table, columns.unused, rows, keys, probabilities[rows])

    def reward(paid: Floats) -> Reward:
        final = _final(table, paid, sources, has_target, states)
        if columns.has_rates:  # by pair, it would accrue
            return Reward(final, None, paid[rows])
        amounts = paid[rows]
        leading = amounts[first[:-1]].repeat(np.diff(first))
        # A sheet's formulas may give one amount in two roundings.
        is_one = np.allclose(amounts, leading, rtol=_FORMULA_NOISE, atol=0)
        return Reward.simplest(leading if is_one else amounts, first, final)

    draft = Draft(
        states,
        sources[rows[first[:-1]]],
        first,
        targets[rows],
        probabilities[rows],
        rewards={name: reward(numbers[at]) for name, at in columns.rewards.positions.items()},
        locate=lambda pair: _place(table, rows[first[pair] : first[pair + 1]], slips),
    )
    if columns.action is not None:
        draft = replace(draft, actions=actions, action_of_pair=choices[rows[first[:-1]]])
    if columns.lower is not None:
        draft = with_limit_cells(replace(draft, lower=numbers[columns.lower][rows]), table, rows)
        check_repeats(draft, table, columns, rows, "limits")
    if columns.has_rates:
        draft = with_rate_cells(draft, table, rows)
        check_meaning(draft, table, columns, rows, options)
    return with_times(draft, table, columns.rewards, numbers, rows, first), ends


def merged(draft: Draft) -> Draft:
    """Add up the outcomes of a pair that agree in their target and in every reward."""
    pairs = row_indices(draft.first_outcome)
    keys = pairs.astype(np.int64) * len(draft.states) + draft.targets
    ordered = np.sort(keys)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    # A negative entry must reach the checks, not vanish in a sum.
    if not len(repeated) or (draft.probabilities < 0).any():
        return draft
    suspects, _ = gather_ranges(draft.first_outcome, np.unique(repeated // len(draft.states)))
    parts = [given.of_outcome for given in draft.rewards.values() if given.of_outcome is not None]
    suspects = suspects[np.lexsort([values[suspects] for values in (*parts, keys)])]
    is_new = np.arange(len(suspects)) == 0
    for values in (keys, *parts):
        is_new[1:] |= values[suspects[1:]] != values[suspects[:-1]]
    probabilities = draft.probabilities.copy()
    probabilities[suspects[is_new]] = np.add.reduceat(
        probabilities[suspects], np.flatnonzero(is_new)
    )
    kept = np.delete(np.arange(len(keys)), suspects[~is_new])
    return replace(
        draft,
        first_outcome=offsets_from(np.bincount(pairs[kept])),
        targets=draft.targets[kept],
        probabilities=probabilities[kept],
        rewards={name: given.take(slice(None), kept) for name, given in draft.rewards.items()},
    )


def _whole_numbers_alike(table: Table, columns: Columns) -> Table:
    """One empty cell makes pandas write a column of integers as 1.0, 2.0 and so on."""
    sides = [table.column(at) for at in (columns.state, columns.next_state)]
    for floats, integers in (sides, sides[::-1]):
        if floats.dtype != pl.String or not floats.str.ends_with(".0").all():
            continue
        if integers.cast(pl.String).str.contains(r"^-?[0-9]+$").all():
            return replace(table, cells=table.cells.with_columns(floats.str.strip_suffix(".0")))
    return table


def _check_one_model(
    table: Table, unused: Sequence[int], rows: Integers, pairs: Integers, probabilities: Floats
) -> None:
    """Rescaling would blend the scenarios, or the choices, that an unused column tells apart."""

    def sums(*keys: pl.Series) -> pl.Series:
        frame = pl.DataFrame([pl.Series("pair", pairs), pl.Series("p", probabilities), *keys])
        # A set that has a C is whole.
        total = pl.when(pl.col("p").is_nan().any()).then(pl.col("p").is_nan().sum())
        return frame.group_by(pl.exclude("p")).agg(total.otherwise(pl.sum("p")).alias("p"))["p"]

    def are_whole(totals: pl.Series) -> bool:
        return any(((totals / whole - 1).abs() < 0.02).all() for whole in (1, 100))

    if not unused or are_whole(sums()):
        return
    for at in unused:
        labels = table.column(at).gather(rows)
        if labels.n_unique() < len(rows) and are_whole(sums(labels)):
            remedy = "Title it 'action' if it is a choice"
            if at == table.find("step"):
                remedy = "Give by_step=True (--by-step) if they change with the step"
            raise ModelError(
                f"{table.source}: the column {table.titles[at]!r} tells apart several sets of "
                f"probabilities for one state. {remedy}, or else keep only the rows that have one "
                "of its values."
            )


def _place(table: Table, rows: Integers, slips: list[Lookalikes | None]) -> str:
    """A name in two spellings splits a pair in two, which may be the cause of its fault."""
    causes = [f" (where {slip})" for slip in slips if slip and slip.stand_in(rows[0])]
    return table.place(rows) + "".join(causes)


def _check_cells(table: Table, columns: Columns) -> Mask:
    """Which rows are transitions. The others hold only a state, and perhaps its reward."""
    needed = [columns.next_state, *columns.chances]
    needed += [] if columns.action is None else [columns.action]
    has_target: Mask = ~np.logical_and.reduce([table.blank(column) for column in needed])
    table.require(columns.state, "Name the state on every row.")
    for column in needed:
        table.require(
            column,
            "Fill it in, leave only the state if it is terminal, or remove a row of totals.",
            has_target,
        )
    for column in columns.rewards.positions.values():
        table.require(column, "Give a number on every row, 0 if there is nothing.", has_target)
    return has_target


def _check_states(
    table: Table, states: Names, sources: Indices, targets: Indices, ends: Mask, named: Mask
) -> None:
    has_target = targets >= 0
    acts, reached = np.zeros((2, len(states)), np.bool_)
    acts[sources[has_target]] = reached[targets[has_target]] = True
    if (both := acts & ends).any():
        state = int(both.argmax())
        raise table.fault(
            np.flatnonzero((sources == state) & ~has_target),
            f"a row with only the state {states[state]!r} makes it terminal, but other rows give "
            "it transitions. Complete this row, or remove it.",
        )
    if (undeclared := reached & ~(acts | ends | named)).any():
        row = int((undeclared[targets] & has_target).argmax())
        declared = states.take(np.flatnonzero(acts | ends))
        raise table.fault(row, _undeclared(states[targets[row]], declared))
    if (alone := ends & ~reached & ~named).any() and acts.any():
        row = int(alone[sources].argmax())
        note(
            f"{table.place(row)}: {states[sources[row]]!r} is read as a terminal state, "
            "but nothing leads to it."
        )


def _undeclared(name: Any, declared: Sequence[Any]) -> str:
    hint = Names(declared).suggest(name)
    if (whole := re.fullmatch(r"(-?\d+)\.0+", str(name))) and int(whole[1]) in declared:
        hint = f"Did you mean {whole[1]}? Write whole numbers alike in both columns."
    return (
        f"the next state {name!r} has no row of its own. {hint} If it is a state that can be "
        "left, add its rows. If the process ends there, "
        "add a row that holds only that state, or list it in terminal= (--terminal)."
    )


def _final(
    table: Table, numbers: Floats, sources: Indices, has_target: Mask, states: Names
) -> Floats | None:
    """What each terminal state earns, if any earns something."""
    rows = np.flatnonzero(~has_target & ~np.isnan(numbers))
    if not numbers[rows].any():
        return None
    of_state = np.zeros(len(states))
    of_state[sources[rows]] = numbers[rows]
    if len(differing := rows[of_state[sources[rows]] != numbers[rows]]):
        state = sources[differing[0]]
        raise table.fault(
            rows[sources[rows] == state],
            f"the terminal state {states[state]!r} is given different amounts. Keep one row.",
        )
    return of_state
