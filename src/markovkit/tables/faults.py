"""What a column's parser raises, for its table to add the place."""

import polars as pl


class CellFault(Exception):
    """`problem` goes on from the cell's text, as in "is not a number. Write one."."""

    def __init__(self, row: int, problem: str, column: int = 0) -> None:
        super().__init__(problem)
        self.row, self.problem, self.column = row, problem, column


def refuse(bad: pl.Series, problem: str, column: int = 0) -> None:
    """Raise for the first cell that is marked bad, if any is."""
    if bad.any():
        raise CellFault(bad.arg_true()[0], problem, column)
