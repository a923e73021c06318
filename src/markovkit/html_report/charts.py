"""Charts whose shapes stretch with the page, while their words keep its size and colours.

Places are percentages of the plot, from its lower left corner.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import ceil, floor, log10
from typing import Any, NamedTuple

import numpy as np

from markovkit.numerics.arrays import Floats, Integers

# After Okabe and Ito, whose colours the colour-blind can tell apart. They suit light and dark.
INKS = ("#2b83c6", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#7fc8f0", "#8466c9", "#c4bb2e")
GREY = "#9aa0a8"
_TICKS, _LETTERS_ACROSS, _MOST_NAMED, _MOST_CELLS, _MOST_POINTS = 5, 36, 30, 150, 600


class Axis(NamedTuple):
    title: str
    low: float
    high: float
    ticks: list[tuple[float, str]]
    size: int = 0  # of its names, if it has any

    @classmethod
    def of_numbers(cls, title: str, numbers: Any, is_share: bool = False) -> "Axis":
        finite = np.asarray(numbers, np.float64)[np.isfinite(numbers)]
        low, high = (float(finite.min()), float(finite.max())) if len(finite) else (0.0, 1.0)
        if is_share or high - low <= 1e-5 * abs(high):
            low, high = min(low, 0), max(high, 0)
        span = high / _TICKS - low / _TICKS
        step = _round_step(span if span > 1e-300 else 1 / _TICKS)
        first = floor(low / step + 1e-9)
        count = max(ceil(high / step - 1e-9) - first, 1)
        values = [(first + at) * step for at in range(count + 1)]
        texts = [f"{100 * x:.6g}%" if is_share else _short(x) for x in values]
        ticks = [(round(100 * at / count, 2), text) for at, text in enumerate(texts)]
        return cls(title, values[0], values[-1], ticks)

    @classmethod
    def of_names(cls, title: str, names: Sequence[Any], way: str = "across") -> "Axis":
        """For positions in `names`, which run "across", "up" or "down"."""
        count = len(names)
        letters = max(len(str(name)) for name in (names[0], names[count // 2], names[-1]))
        most = max(_LETTERS_ACROSS // (letters + 1), 3) if way == "across" else _MOST_NAMED
        if way != "across" and isinstance(names[0], int):
            most = 12
        every = 1 if count <= most else int(_round_step(count / min(most, 10)))
        ends = (count - 0.5, -0.5) if way == "down" else (-0.5, count - 0.5)
        axis = cls(title, *ends, [], count)
        axis.ticks.extend((float(axis.place(at)), str(names[at])) for at in range(0, count, every))
        return axis

    def place(self, numbers: Any) -> Any:
        return np.round(100 * ((numbers - self.low) / (self.high - self.low)), 2)

    @property
    def letters(self) -> int:
        return max(len(text) for _, text in self.ticks)


@dataclass
class Chart:
    description: str
    x: Axis
    y: Axis
    legend_title: str = ""
    legend: list[tuple[str, str]] = field(default_factory=list)  # inks and names
    marks: list[tuple[str, str, str]] = field(default_factory=list)  # kinds, inks and SVG paths
    labels: list[tuple[float, float, str]] = field(default_factory=list)

    def __post_init__(self) -> None:
        if not self.y.size:
            self.marks.append(("grid", GREY, "".join(f"M0 {at}H100" for at, _ in self.y.ticks)))

    @property
    def height(self) -> float:
        """In lines of text."""
        return round(max(min(2 * (self.y.size or 7), 20), 1.2 * len(self.y.ticks)), 1)

    def add(self, kind: str, xs: Any, ys: Any, ink: str, name: Any = None) -> "Chart":
        """`kind` is a class of page.css. A long line keeps the extremes of each stretch."""
        xs, ys = np.asarray(xs, np.float64), np.asarray(ys, np.float64)
        if kind == "line" and len(xs) > 2 * _MOST_POINTS:
            first = np.arange(0, len(xs), ceil(len(xs) / _MOST_POINTS))
            ys = np.where(np.isfinite(ys), ys, np.nan)
            ys = np.ravel([np.fmin.reduceat(ys, first), np.fmax.reduceat(ys, first)], "F")
            xs = xs[first].repeat(2)
        is_drawn = np.isfinite(ys)
        joins = np.append(False, is_drawn[:-1]) & (kind in ("line", "bar"))
        points = self.x.place(xs[is_drawn]), self.y.place(ys[is_drawn]), joins[is_drawn]
        path = (
            f"L{x:g} {y:g}" if on else f"M{x:g} {y:g}h0" for x, y, on in zip(*points, strict=True)
        )
        self.marks.append((kind, ink, "".join(path)))
        if name is not None:
            self.legend.append((ink, str(name)))
        return self

    def fill(self, xs: Integers, ys: Integers, keys: Integers, inks: Sequence[str]) -> "Chart":
        """Colour cells by their keys. Cells too small to see are joined, the rarest key on top."""
        across, up = (min(axis.size, _MOST_CELLS) for axis in (self.x, self.y))
        columns, rows = xs * across // self.x.size, ys * up // self.y.size
        rows = rows if self.y.low < self.y.high else up - 1 - rows
        counts = np.bincount(keys)
        order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        ranks = np.zeros(len(counts), np.int64)
        ranks[order] = np.arange(len(order))
        grid = np.full((up, across + 1), -1)
        np.maximum.at(grid, (rows, columns), ranks[keys])
        width, height, paths = 100 / across, 100 / up, dict[str, list[str]]()
        starts = np.flatnonzero(np.diff(grid.ravel(), prepend=-1))
        for start, length in zip(starts[:-1].tolist(), np.diff(starts).tolist(), strict=True):
            row, column = divmod(start, across + 1)
            if (rank := grid[row, column]) >= 0:
                left, right = f"{column * width:.2f}", f"{(column + length) * width:.2f}"
                box = f"M{left} {row * height:.2f}H{right}V{(row + 1) * height:.2f}H{left}z"
                paths.setdefault(inks[order[rank]], []).append(box)
        self.marks += [("cells", ink, "".join(boxes)) for ink, boxes in paths.items()]
        gaps = [f"M{at * width:.2f} 0V100" for at in range(1, across) if across <= _MOST_NAMED + 5]
        gaps += [f"M0 {at * height:.2f}H100" for at in range(1, up) if up <= _MOST_NAMED + 5]
        self.marks.append(("gaps", GREY, "".join(gaps)))
        return self


def shares(description: str, x: Axis, xs: Any, curves: dict[str, Floats], title: str) -> Chart:
    """A line for each name, in percentages."""
    chart = Chart(description, x, Axis.of_numbers(title, [*curves.values()], is_share=True))
    for at, (name, curve) in enumerate(curves.items()):
        chart.add("line", xs, curve, ink(at), name)
    return chart


def ink(position: int) -> str:
    return INKS[position] if position < len(INKS) else GREY


def ramp(numbers: Any) -> list[str]:
    """Blues for what is above zero and oranges for what is below, deeper with the size."""
    largest = max(map(abs, numbers)) or 1
    return [
        f"hsl({207 if x > 0 else 27} {78 if x else 6}% {78 - 44 * abs(x) / largest:.0f}%)"
        for x in numbers
    ]


def _round_step(least: float) -> float:
    unit = 10.0 ** floor(log10(least))
    return next(unit * times for times in (1, 2, 5, 10) if unit * times >= least * (1 - 1e-9))


def _short(number: float) -> str:
    for size, letter in ((1e15, ""), (1e9, "bn"), (1e6, "m"), (1e4, "k")):
        if abs(number) >= size:
            unit = 1e3 if letter == "k" else size
            return f"{number / unit:.7g}{letter}" if letter else f"{number:.4g}"
    return f"{number + 0.0:,.7g}"
