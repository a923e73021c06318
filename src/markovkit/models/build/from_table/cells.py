"""What both layouts do with cells: order the names, and read probabilities as they are typed.

Those may be in percent, or rounded, or `C` for the complement: what the rest of the row leaves.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any
from unicodedata import normalize

import numpy as np
import polars as pl

from markovkit.display import did_you_mean
from markovkit.errors import ModelError, note
from markovkit.models.build.draft import Draft
from markovkit.models.build.validation import ROW_TOLERANCE
from markovkit.models.names import Names, listing
from markovkit.numerics.arrays import Floats, Indices, Integers, Mask, row_indices
from markovkit.numerics.double_double import ROUNDOFF
from markovkit.tables.factorize import Factorized, fuzzy_key
from markovkit.tables.table import Table

_WIDEST_GAP = 1e-3
_WIDEST_EVEN_GAP = 0.05
_MOST_DIGITS = 12
_SLACK = 1 + 1e-9  # a gap of exactly the limit in decimal passes
_GRADED = re.compile(r"[0-9]|[\W_]([IVX]+|\w)$")

REST = ("C", "c")


def arranged(
    coded: Factorized, kind: str, options: Mapping[str, Any]
) -> tuple[Names, list[Indices]]:
    """In the order of `states=` or `actions=`, else of their numbers, else of appearance."""
    found = coded.names
    are_numbered = isinstance(found, range) or (
        all(type(name) is int for name in found) and set(found) == set(range(len(found)))
    )
    given = options.get(f"{kind}s")
    if given is None and (isinstance(found, range) or not are_numbered):
        return Names(found, kind), coded.codes
    names = Names.checked(range(len(found)) if given is None else given, kind)
    positions = names.find_all(found)
    if (positions < 0).any() and are_numbered and len(names) == len(found):
        positions = np.array(found)
    if (positions < 0).any():
        raise ModelError(
            f"{kind}s= lacks {listing([name for name in found if name not in names])}. "
            f"List all the table's {kind}s, in the order that you want."
        )
    new_codes = np.append(positions, -1).astype(np.int32)
    return names, [new_codes[codes] for codes in coded.codes]


@dataclass(frozen=True)
class Lookalikes:
    """Names that are much alike, perhaps by a slip, and perhaps on purpose, as AA and Aa."""

    names: Names
    codes: Indices  # of each row of the table
    positions: Integers

    def __str__(self) -> str:
        return f"{self.names.listing(self.positions)} are read as different {self.names.kind}s"

    def stand_in(self, row: int) -> bool:
        return self.codes[row] in self.positions


def note_lookalikes(table: Table, names: Names, codes: Indices, suspect: Mask) -> Lookalikes | None:
    """Point out the first suspect name that is much like another."""
    if names.are_positions or not suspect.any() or str not in set(map(type, names)):
        return None
    texts = [str(name) if isinstance(name, str | int) else None for name in names]
    keys = fuzzy_key(pl.Series(texts, dtype=pl.String))
    alike = (keys.is_duplicated() & keys.is_not_null()).to_numpy() & suspect
    if not (rows := alike[codes] & (codes >= 0)).any():
        return None
    twins = (keys == keys[int(codes[rows.argmax()])]).arg_true().to_numpy()
    found, row = Lookalikes(names, codes, twins), int((codes == twins[1]).argmax())
    note(f"{table.place(row)}: {found}. If they are one, spell them alike.")
    return found


def misspelt(name: str, rows: list[str]) -> str:
    """Asks about the row that this may be a slip for. Grades, as CC and CCC, are no slips."""
    is_grade = len(name) < 4 or _GRADED.search(name)
    return did_you_mean(
        name, rows, 1 if is_grade else 0.8, lambda text: normalize("NFKC", text).casefold()
    )


def without_rests(table: Table, columns: Iterable[int]) -> Table:
    """With those cells empty, so that they are read as NaN."""
    texts = (cells for cells in map(table.column, columns) if cells.dtype == pl.String)
    names = [cells.name for cells in texts if cells.is_in(REST).any()]
    return replace(table, cells=table.cells.with_columns(pl.col(names).replace(REST, None)))


def by_cell(draft: Draft, table: Table, rows: Integers) -> Draft:
    """With a pair for each outcome, so that a fault names its own one of the `rows`."""
    pairs = row_indices(draft.first_outcome)
    return replace(
        draft,
        state_of_pair=draft.state_of_pair[pairs],
        action_of_pair=None if draft.action_of_pair is None else draft.action_of_pair[pairs],
        first_outcome=np.arange(len(pairs) + 1),
        locate=lambda cell: table.place(int(rows[cell])),
    )


def with_rests(draft: Draft) -> Draft:
    """Fill in each NaN. No pair is empty."""
    if not (are_rests := np.isnan(draft.probabilities)).any():
        return draft
    pair_of = row_indices(draft.first_outcome)
    counts = np.bincount(pair_of, are_rests)
    if (counts > 1).any():
        pair = int((counts > 1).argmax())
        raise draft.fault(
            pair,
            f"{draft.describe(pair)} has {counts[pair]:.0f} probabilities that are C, the rest of "
            "the row. Give a number for all but one.",
        )
    given, pairs = np.where(are_rests, 0, draft.probabilities), counts > 0
    sums = np.add.reduceat(given, draft.first_outcome[:-1])
    whole = 100 if in_percent(sums[~pairs]) and (sums[pairs] > 1).any() else 1
    rests = whole - sums
    # A remainder within the sum's rounding error would add a transition that nobody meant.
    rests[np.abs(rests) <= 2 * ROUNDOFF * whole * np.diff(draft.first_outcome)] = 0
    if (over := pairs & (rests < 0)).any():
        pair = int(over.argmax())
        percent = " If they are percentages, write them as 10%." * (whole == 1)
        raise draft.fault(
            pair,
            f"the other probabilities of {draft.describe(pair)} sum to {sums[pair]:.9g}, so C, the "
            f"rest of the row, would be below 0. Correct them.{percent}",
        )
    return replace(draft, probabilities=np.where(are_rests, rests[pair_of], draft.probabilities))


def as_typed(draft: Draft, source: str) -> Draft:
    """The draft in fractions of one, with the gaps that rounding explains. No pair is empty."""
    if not len(draft.state_of_pair):
        return draft
    starts = draft.first_outcome[:-1]
    with np.errstate(all="ignore"):  # wild entries are reported with the other faults
        sums = np.add.reduceat(draft.probabilities, starts)
    if in_percent(sums):
        note(f"{source}: the probabilities sum to 100, so they are read as percentages.")
        draft, sums = replace(draft, probabilities=draft.probabilities / 100), sums / 100
    return with_rounding(draft, sums, "probabilities", draft.probabilities)


def with_rounding(draft: Draft, sums: Floats, what: str, typed: Floats) -> Draft:
    """`typed` are all the numbers that tell how many decimals the table has."""
    gaps = np.abs(sums - 1)
    if not len(off := np.flatnonzero((gaps > ROW_TOLERANCE) & (gaps < _WIDEST_EVEN_GAP))):
        return draft
    rows = draft.take(off)
    starts, entries = rows.first_outcome[:-1], rows.probabilities
    positive = np.add.reduceat(entries > 0, starts, dtype=np.int64)
    # A zero may have been rounded down, but never up.
    rounded = np.where(sums[off] < 1, np.diff(rows.first_outcome), positive)
    half_unit = 0.5 * _unit(np.unique(typed)).min()
    explained = gaps[off] <= np.minimum(rounded * half_unit, _WIDEST_GAP) * _SLACK
    explained |= _are_even(np.maximum.reduceat(entries, starts), positive, sums[off])
    if explained.all() and draft.locate is not None:
        others = f", as were {len(off) - 1:,} more" * (len(off) > 1)
        note(
            f"{draft.locate(int(off[0]))}: the {what} of {draft.describe(off[0])} sum to "
            f"{sums[off[0]]:.9g}, which rounding explains. They were rescaled{others}."
        )
    rounding = np.zeros(len(sums))
    rounding[off[explained]] = gaps[off[explained]] * _SLACK
    return replace(draft, rounding=rounding)


def in_percent(sums: Floats) -> bool:
    """Most rows decide, so that a mistyped one is then reported as itself."""
    near = np.abs(sums - 100) <= 1.5
    return bool(near.any() and 2 * near.sum() >= np.count_nonzero(sums))


def _are_even(largest: Floats, counts: Integers, sums: Floats) -> np.ndarray:
    """Rows of n entries that are all 1/n cut short, like 0.33 but not 0.3."""
    with np.errstate(divide="ignore", invalid="ignore"):
        are_equal = np.isclose(largest * counts, sums, rtol=1e-12, atol=0)
        are_close = np.abs(largest - 1 / counts) * _SLACK < np.minimum(_unit(largest), 0.01)
        # An exact 1/n was not cut short: nineteen entries of 0.05 lack a twentieth.
        are_exact = np.isclose(1 / largest, np.rint(1 / largest), rtol=1e-12, atol=0)
    even: np.ndarray = are_equal & are_close & ~are_exact
    return even


@np.errstate(all="ignore")
def _unit(numbers: Floats) -> Floats:
    """The place value of each number's last decimal digit; zero if it has too many."""
    units = np.zeros(len(numbers))
    for digits in range(_MOST_DIGITS, -1, -1):
        units[np.abs(numbers.round(digits) - numbers) <= 4e-16 * numbers] = 10.0**-digits
    return units
