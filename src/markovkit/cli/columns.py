"""Short tables for the terminal."""

from collections.abc import Callable, Collection, Iterator, Sequence

from markovkit.cli.terminal import printable

_MOST_ROWS, _ROWS_OF_A_LONGER_TABLE = 30, 15


def aligned(rows: Sequence[dict[str, str]], to_the_right: Collection[str]) -> Iterator[str]:
    """A header and the rows, in columns."""
    from rich.cells import cell_len

    lines = [{column: column for column in rows[0]}]
    lines += [{column: printable(cell) for column, cell in row.items()} for row in rows]
    widths = {column: max(cell_len(line[column]) for line in lines) for column in rows[0]}

    def padded(column: str, cell: str) -> str:
        space = " " * (widths[column] - cell_len(cell))
        return space + cell if column in to_the_right else cell + space

    return ("  ".join(padded(*cell) for cell in line.items()).rstrip() for line in lines)


def first_states(count: int, row_at: Callable[[int], dict[str, str]]) -> Iterator[str]:
    """A row for each state, or for the first few of many. Figures stand to the right."""
    shown = count if count <= _MOST_ROWS else _ROWS_OF_A_LONGER_TABLE
    rows = [row_at(position) for position in range(shown)]
    yield from aligned(rows, rows[0].keys() - {"state", "action", "class"})
    if shown < count:
        yield f"... and {count - shown:,} more states; --out and --json give them all."


def caption(thing: object) -> str:
    """A `repr` without its angle brackets."""
    return repr(thing)[1:-1]
