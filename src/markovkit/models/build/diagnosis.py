"""Why rows are not probabilities, and the remedy that fits.

Rescaling silences every such fault, but gives the model that was meant only for counts, weights
and rounded figures. So it is offered only where the rows look like those.
"""

import re
from functools import cached_property

import numpy as np

from markovkit.errors import ModelError
from markovkit.models.build.draft import Draft
from markovkit.numerics.arrays import Floats, Integers, Mask, row_indices

MARGIN = re.compile(r"all|(grand |row ?)?(totals?|sum):?", re.IGNORECASE)
NORMALIZE = "pass normalize=True (--normalize)"

NEAR = 0.1 + 1e-9  # no rounding leaves a wider gap


def row_error(draft: Draft, bad: Mask) -> ModelError:
    """The error for these rows. It shows the first of those that rounding cannot explain."""
    with np.errstate(all="ignore"):
        rows = _Diagnosis(draft)
        row = int((bad & rows.are_far if (bad & rows.are_far).any() else bad).argmax())
        problem = rows.problem(row)
    count = np.count_nonzero(bad if draft.row_of_pair is None else bad[draft.row_of_pair])
    more = "1 more row is" if count == 2 else f"{count - 1:,} more rows are"
    return draft.fault(draft.first_user(row), problem + f" {more} wrong too." * bool(count > 1))


def check_margins(draft: Draft, sums: Floats) -> None:
    """Rescaled, a column of totals would become a state that takes half of every row."""
    if not len(sums):
        return
    rows, row = _Diagnosis(draft), int(sums.argmax())
    titled = [state for state in rows.halves(row) if isinstance(draft.states[state], str)]
    if (remedy := rows.margins(titled)) is not None:
        raise draft.fault(draft.first_user(row), f"these rows cannot be rescaled. {remedy}")


class _Diagnosis:
    """Each test for a likely cause gives its remedy, or None."""

    def __init__(self, draft: Draft) -> None:
        self.draft, self.entries = draft, draft.probabilities

    @cached_property
    def row_of_entry(self) -> Integers:
        return row_indices(self.draft.first_outcome.astype(np.int64))

    def by_row(self, numbers: Floats | Mask) -> Floats:
        count = len(self.draft.first_outcome) - 1
        return np.bincount(self.row_of_entry, numbers, count).astype(np.float64)

    @cached_property
    def sums(self) -> Floats:
        return self.by_row(self.entries)

    @cached_property
    def are_far(self) -> Mask:
        return ~(np.abs(self.sums - 1) <= NEAR)

    @cached_property
    def stays(self) -> Mask:
        """The entries on the diagonal. A shared row counts for the first state that has it."""
        owners, shared = self.draft.state_of_pair, self.draft.row_of_pair
        if shared is not None:
            owners = np.zeros(len(self.sums), np.int64)
            owners[shared[::-1]] = self.draft.state_of_pair[::-1]
        return np.asarray(self.draft.targets == owners[self.row_of_entry])

    @cached_property
    def leaves(self) -> Mask:
        """The rows that lead to another state."""
        return self.by_row((self.entries != 0) & ~self.stays) > 0

    def outcomes(self, row: int) -> tuple[Integers, Floats]:
        span = slice(*self.draft.first_outcome[row : row + 2])
        return self.draft.targets[span], self.entries[span]

    def problem(self, row: int) -> str:
        draft, (targets, entries) = self.draft, self.outcomes(row)
        pair = draft.describe(draft.first_user(row))
        if len(unknown := targets[(targets < 0) | (targets >= len(draft.states))]):
            return (
                f"{pair} leads to state number {unknown[0]}, but the states are numbered from 0 "
                f"to {len(draft.states) - 1}. Correct the target."
            )
        if len(bad := np.flatnonzero(~np.isfinite(entries) | (entries < 0))):
            return (
                f"{pair} leads to {draft.states[targets[bad[0]]]!r} with probability "
                f"{entries[bad[0]]:g}. {self.rates() or 'Give a number from 0 to 1.'}"
            )
        cause = self.margins(self.halves(row)) or self.transposed() or self.rates()
        remedy = cause or self.remedy_for(row)
        return f"the probabilities of {pair} sum to {self.sums[row]:.9g}, not 1. {remedy}"

    def halves(self, row: int) -> list[int]:
        """The states that take half of this row."""
        targets, entries = self.outcomes(row)
        return list(targets[np.isclose(2 * entries, entries.sum(), rtol=0.01, atol=0)])

    def margins(self, suspects: list[int]) -> str | None:
        for state in suspects[:2]:
            shares = self.by_row(self.entries * (self.draft.targets == state))
            are_halves = np.isclose(2 * shares, self.sums, rtol=0.01, atol=0)[self.leaves]
            if not (are_halves.all() and self.are_far[self.leaves].any()):
                continue
            # Half of a few even weights is a coincidence.
            totals = np.unique(self.sums[self.by_row(self.entries != 0) > 2])
            if len(totals) > 1 or MARGIN.fullmatch(str(self.draft.states[state])):
                return (
                    f"The column {self.draft.states[state]!r} holds the total of each row. Remove "
                    "it, and any row of totals. If it is a state, divide each row by its sum."
                )
        return None

    def transposed(self) -> str | None:
        draft, count = self.draft, len(self.draft.states)
        if draft.row_of_pair is not None or len(self.sums) < 2:
            return None
        columns = draft.narrow_targets().clip(0, count - 1).astype(np.int64)
        if draft.action_of_pair is not None:
            columns += draft.action_of_pair[self.row_of_entry].astype(np.int64) * count
        arriving = np.bincount(np.unique(columns, return_inverse=True)[1], self.entries)
        for whole in (1, 100):
            if len(arriving) >= len(self.sums) and np.allclose(arriving, whole, rtol=0.02):
                if np.allclose(self.sums, whole, rtol=0.02):
                    return None
                mend = "transpose the matrix" if draft.locate is None else "swap from and to"
                return f"The columns sum to {whole}, so {mend}: a row holds where one state leads."
        return None

    def rates(self) -> str | None:
        """Rates have nothing on the diagonal, or minus the rest of the row."""
        entries, stays = self.entries, self.stays
        is_odd = np.where(stays, (entries > 0) & self.leaves[self.row_of_entry], entries < 0)
        if is_odd.any() or not (np.isfinite(self.sums).all() and self._are_mostly_far()):
            return None
        is_generator = bool((entries < 0).any())
        if not self.leaves.any():
            return None
        remedy = "Are these rates? Then give rates=True (--rates), for a model in continuous time."
        if is_generator:
            is_balanced = (np.abs(self.sums) <= 0.01 * self.by_row(np.abs(entries)))[self.leaves]
            turn = " But first make each row sum to 0: transpose them if the columns do."
            return remedy + turn * (not is_balanced.all())
        return f"{remedy} {self._counts() or 'If they are probabilities, complete each row.'}"

    def remedy_for(self, row: int) -> str:
        if self.sums[row] == 0:
            remedy = (
                "Give its outcomes, or list the state in terminal= (--terminal) if it is an end"
            )
            has_actions = self.draft.action_of_pair is not None
            return remedy + ", or rule the action out with allowed=" * has_actions + "."
        mend = "Add the missing outcome" if self.sums[row] < 1 else "Correct them"
        if not self.are_far[row]:
            return f"{mend}, or if they were only rounded, {NORMALIZE} to rescale them."
        if not self._are_mostly_far():
            return f"{mend}."
        if counts := self._counts():
            return f"{counts} Otherwise {mend.lower()}."
        are_weights = self.sums.max() > 1 + NEAR and self.are_far[self.leaves].all()
        is_joint = np.isclose(self.sums[self.are_far].sum(), 1, atol=0.02) and self.are_far.all()
        if len(self.sums) > 1 and (are_weights or is_joint):
            return f"{mend}, or if they are weights of the moves out of each state, {NORMALIZE}."
        return f"{mend}."

    def _are_mostly_far(self) -> bool:
        rows = self.are_far[self.leaves] if self.leaves.any() else self.are_far
        return bool(2 * rows.sum() >= len(rows))

    def _counts(self) -> str | None:
        if (self.entries != np.rint(self.entries)).any():
            return None
        return (
            f"If they count the moves out of each state, {NORMALIZE}; "
            "if the moves into it, transpose them first."
        )
