"""A square table, with the states down its first column and along its header."""

import re
from dataclasses import dataclass, replace
from difflib import get_close_matches

import numpy as np
import polars as pl

from markovkit.errors import ModelError, note
from markovkit.models.assembly import NamingOptions
from markovkit.models.draft import Draft
from markovkit.models.names import Names
from markovkit.models.rewards import Reward
from markovkit.models.tabular.columns import REMARKS, RewardColumns
from markovkit.models.tabular.names import arranged
from markovkit.numerics.arrays import Floats, Indices, Mask, offsets_from
from markovkit.tables.coding import code_names
from markovkit.tables.footer import TOTAL
from markovkit.tables.header import title_key
from markovkit.tables.table import Table

_GRADED = re.compile(r"[0-9]|[\W_]([IVX]+|\w)$")


@dataclass(frozen=True)
class Square:
    edge: int | None  # the column that names the rows; without one they follow the header
    targets: dict[int, str]  # the columns that hold probabilities, and their states
    rewards: RewardColumns

    @classmethod
    def of(cls, table: Table) -> "Square | None":
        """None unless at least half of the rows are named in the header."""
        width = len(table.titles)
        if len(table) > 2 * width:
            return None
        for edge in dict.fromkeys([0, min(1, width - 1), width - 1]):
            header = _spelt_like(table.column(edge), table.titles)
            (rows, columns), _ = code_names([table.column(edge), pl.Series(header)])
            has_row = np.isin(columns, rows)
            if _is_edge(table, edge, header[edge], has_row):
                return cls._beside(table, edge, header, has_row)
        if len(table) == width - 1 and table.blank(0).all() and _is_numeric(table.column(1)):
            table.require(0, "Name the state on every row, as the header does.")
        if 1 < len(table) == width and all(table.titles) and _is_numeric(table.column(0)):
            return cls(None, dict(enumerate(table.titles)), RewardColumns({}, set()))
        return None

    @classmethod
    def _beside(cls, table: Table, edge: int, header: list[str], has_row: Mask) -> "Square | None":
        """Every other column is a state's, but for rewards, remarks and totals."""
        others = [at for at in range(len(header)) if not has_row[at] and at != edge]
        rewards = RewardColumns.of(table, others)
        keys = {at: title_key(header[at]) for at in others}
        asides = [at for at, key in keys.items() if key in REMARKS or TOTAL.fullmatch(key)]
        skipped = {edge, *rewards.positions.values(), *asides}
        targets = {at: title for at, title in enumerate(header) if at not in skipped}
        if not targets or _is_words(table.column(min(targets))):
            return None
        return cls(edge, targets, rewards)


def _is_edge(table: Table, column: int, title: str, has_row: Mask) -> bool:
    """Whether this column names the rows. `has_row` marks the titles that stand in it."""
    if _is_numeric(pl.Series([title])):  # a number in the corner: the first row is no header
        return False
    if column > 0 and (has_row[column] or _is_numeric(table.column(column))):
        return False
    return bool(2 * (has_row.sum() - has_row[column]) >= len(table))


def square_draft(table: Table, square: Square, options: NamingOptions) -> tuple[Draft, Mask]:
    """The draft, and the states that an empty row declares terminal."""
    edge = header = pl.Series(list(square.targets.values()), dtype=pl.String)
    if square.edge is not None:
        table.require(square.edge, "Name the state on every row.")
        edge = table.column(square.edge)
    states, (sources, targets) = arranged(code_names([edge, header]), "state", options)
    _check_edges(table, states, sources, targets)
    numbers = table.numbers(*square.targets, *square.rewards.positions.values(), dash_is_zero=True)
    matrix = np.column_stack(numbers[: len(targets)])
    _check_direction(table, matrix)
    rewards = {}
    for (name, at), given in zip(
        square.rewards.positions.items(), numbers[len(targets) :], strict=True
    ):
        table.require(at, "Give a number on every row, 0 if there is nothing.")
        rewards[name] = Reward(np.bincount(sources, given, len(states)).astype(np.float64))

    filled = ~np.isnan(matrix)
    rows = np.flatnonzero(filled.any(axis=1))
    ends = np.isin(np.arange(len(states)), np.delete(sources, rows))
    if ends.any():
        names = states.listing(np.flatnonzero(ends))
        note(f"{table.source}: no probabilities for {names}, so the process ends there.")
    draft = Draft(
        states,
        sources[rows],
        offsets_from(filled.sum(axis=1)[rows]),
        np.broadcast_to(targets, matrix.shape)[filled],
        matrix[filled],
        rewards=rewards,
        locate=lambda pair: table.place(int(rows[pair])),
    )
    return draft, ends


def with_absorbing(draft: Draft, ends: Mask, table: Table) -> Draft:
    """A state with a column but no row is never left, like the default of a credit matrix."""
    states, sources = draft.states, draft.state_of_pair
    if not len(rowless := np.setdiff1d(np.flatnonzero(~ends), sources).astype(np.int32)):
        return draft
    rows = list(map(str, states.take(sources)))
    for name in states.take(rowless):
        if (meant := _misspelt(str(name), rows)) or draft.rewards:
            hint = f"Did you mean {meant!r}?" if meant else "So its reward is unknown."
            raise ModelError(
                f"{table.source}: the state {name!r} has a column but no row. {hint} Add its row, "
                "or list it in terminal= (--terminal) if the process ends there."
            )
    note(f"{table.source}: no row for {states.listing(rowless)}, so the chain stays once there.")
    return replace(
        draft,
        state_of_pair=np.append(sources, rowless),
        first_outcome=np.append(
            draft.first_outcome, len(draft.targets) + np.arange(len(rowless)) + 1
        ),
        targets=np.append(draft.targets, rowless),
        probabilities=np.append(draft.probabilities, np.ones(len(rowless))),
    )


def _misspelt(name: str, rows: list[str]) -> str | None:
    """The row that this may be a slip for. Grades, such as CC and CCC or stage 4, are no slips."""
    words = {row.casefold(): row for row in rows}
    is_grade = len(name) < 4 or _GRADED.search(name)
    close = get_close_matches(name.casefold(), words, n=1, cutoff=1 if is_grade else 0.8)
    return words[close[0]] if close else None


def _spelt_like(names: pl.Series, titles: tuple[str, ...]) -> list[str]:
    """The titles in the letter case of the rows, unless case tells states apart."""
    texts = set(names.drop_nulls().cast(pl.String))
    by_key = {text.casefold(): text for text in texts}
    if len(by_key) < len(texts) or len({*map(str.casefold, titles)}) < len({*titles}):
        return list(titles)
    return [by_key.get(title.casefold(), title) for title in titles]


def _is_words(column: pl.Series) -> bool:
    return column.cast(pl.String).str.contains(r"^\p{L}+$").fill_null(False).all()


def _is_numeric(column: pl.Series) -> bool:
    return column.cast(pl.String).str.contains(r"^[0-9.,]").all()


def _check_edges(table: Table, states: Names, sources: Indices, targets: Indices) -> None:
    for codes, part in ((sources, "rows"), (targets, "columns")):
        if (counts := np.bincount(codes)).max() > 1:
            raise ModelError(
                f"{table.source}: the state {states[int(counts.argmax())]!r} has two {part}. "
                "Remove or rename one."
            )
    if len(strays := np.flatnonzero(~np.isin(sources, targets))):
        name, header = states[sources[strays[0]]], Names(states.take(targets))
        raise table.fault(
            int(strays[0]),
            f"the state {name!r} has a row but no column. {header.suggest(name)} "
            "Name the states alike on both edges, and remove any other row.",
        )


def _check_direction(table: Table, matrix: Floats) -> None:
    def are_whole(sums: Floats) -> bool:
        return bool(np.allclose(sums, 1, atol=0.02) or np.allclose(sums, 100, atol=2))

    rows, columns = np.nansum(matrix, axis=1), np.nansum(matrix, axis=0)
    if are_whole(columns) and not are_whole(rows[rows > 0]) and np.allclose(columns, columns[0]):
        raise ModelError(
            f"{table.source}: the columns sum to {columns[0]:.3g}, but the rows do not. "
            "Transpose the table, so that each row holds the chances of leaving one state."
        )
