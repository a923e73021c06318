"""The tornado diagram of a sensitivity analysis, with the range of the base policy beside it."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from markovkit.planning.sensitivity import Sensitivity, Swing
from markovkit.plots import style

_MOST_ROWS, _FEWEST_ROWS = 12, 3
_BARS = 0.58  # of the width; the parameters' own ranges take the rest
_LEGEND = {"ncols": 4, "frameon": False, "fontsize": "small", "columnspacing": 1.2}
_LOW, _HIGH, _SAME, _SWITCH = map(style.colour, (0, 1, 2, 3))


def draw_tornado(ax: Axes, result: Sensitivity) -> None:
    """The widest swing is on top."""
    base, solution = result.at_base.value, result.solution

    def spread(name: str) -> float:
        values = base, result.swings[name].at_low.value, result.swings[name].at_high.value
        return max(values) - min(values) if max(values) > min(values) else 0.0

    names = sorted(result.swings, key=spread, reverse=True)[:_MOST_ROWS]
    swings = [result.swings[name] for name in names]
    share = _BARS if solution.model.actions else 1.0
    _draw_bars(ax, base, swings, share)
    ax.set_yticks(range(len(names)), [style.short(name) for name in names], **style.AS_TEXT)
    spare = 0.6 + max(_FEWEST_ROWS - len(names), 0) / 2
    ax.set_ylim(len(names) - 1 + spare, -spare)
    entries: list[tuple[object, str]] = [
        (Patch(color=_LOW), "at its low value"),
        (Patch(color=_HIGH), "at its high value"),
    ]
    if solution.model.actions:
        beside = ax.inset_axes((share + 0.02, 0, 0.98 - share, 1), ylim=ax.get_ylim())
        _draw_ranges(beside, swings)
        entries.append((Line2D([], [], color=_SAME, lw=5), "base policy is best"))
        entries.append((Line2D([], [], color=_SWITCH, marker="v", ls=""), "it switches"))
    style.legend(ax, entries, loc="upper left", bbox_to_anchor=(0, -0.14), **_LEGEND)
    measure = f"{solution.objective.axis_label(solution.model)} at the start"
    part = f"; the widest {len(names)} of {len(result.swings)}" * (len(names) < len(result.swings))
    style.titled(ax, ax.get_title() + part, measure)
    ax.title.set_x(share / 2)
    ax.xaxis.label.set_x(share / 2)


def _draw_bars(ax: Axes, base: float, swings: list[Swing], share: float) -> None:
    """Where both ends lie on one side, each gets half the row. An infinite one runs to the edge."""
    ends = np.array([(one.at_low.value, one.at_high.value) for one in swings])
    finite = np.append(ends, base)[np.isfinite(np.append(ends, base))]
    least, most = (finite.min(), finite.max()) if len(finite) else (0, 0)
    margin = 0.2 * (most - least or abs(most) or 1)
    edges = least - margin, most + margin
    middle = np.clip(base, *edges)
    digits = math.ceil(math.log10(max(-least, most, margin) / margin)) + 1

    def figure(value: float) -> str:
        """With the digits that tell the ends apart."""
        return f"{value:,.{min(digits, 7)}g}" if digits > 3 else style.figure_text(value)

    ax.set_title(f"{figure(base)} at base")
    for row, values in enumerate(ends):
        tips = np.where(np.isclose(values, base, 0, 1e-3 * margin), middle, values.clip(*edges))
        sides = np.where(tips == middle, -np.sign(tips[::-1] - middle), np.sign(tips - middle))
        sides = sides if sides.any() else np.array([-1, 1])
        is_split = sides[0] == sides[1]
        for value, tip, side, ink, shift in zip(
            values, tips, sides, (_LOW, _HIGH), (-1, 1), strict=True
        ):
            place = row + 0.15 * shift * is_split
            ax.barh(place, tip - middle, 0.3 if is_split else 0.5, middle, color=ink)
            if np.isinf(value) and value != base:
                _label(ax, figure(value), (tip, place), (-3 * side, 0), "white")
            else:
                _label(ax, figure(value), (tip, place), (3 * side, 0))
    ax.axvline(middle, color=style.INK, linewidth=1)
    ax.set_xticks(
        [
            x
            for x in MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(*edges)
            if edges[0] <= x <= edges[1]
        ]
    )
    ax.set_xlim(edges[0], edges[0] + (edges[1] - edges[0]) / share)
    ax.ticklabel_format(axis="x", useOffset=False, scilimits=(-5, 9))
    ax.spines["bottom"].set_bounds(*edges)


def _draw_ranges(ax: Axes, swings: list[Swing]) -> None:
    """Each parameter has a scale of its own, from its low value to its high one."""
    for row, one in enumerate(swings):
        values = one.same_from, one.base, one.same_to
        begin, base, end = np.interp(values, (one.low, one.high), (0, 1))
        ax.plot((0, 1), (row, row), color=style.GREY, linewidth=1)
        ax.plot((begin, end), (row, row), color=_SAME, linewidth=5, solid_capstyle="butt")
        ax.plot(base, row, "|", color=style.INK, markersize=10)
        _label(ax, f"{one.low:.5g}", (0, row), (-4, 0))
        _label(ax, f"{one.high:.5g}", (1, row), (4, 0))
        for switch, place, side in ((one.same_from, begin, -1), (one.same_to, end, 1)):
            if switch != (one.low if side < 0 else one.high):
                ax.plot(place, row, "v", color=_SWITCH, markersize=6)
                _label(ax, f"{switch:.4g}", (place, row), (2 * side, 9), _SWITCH)
    ax.set_xlim(-0.25, 1.25)
    ax.set_axis_off()
    ax.set_title("From low to high")


def _label(
    ax: Axes,
    text: str,
    place: tuple[float, float],
    offset: tuple[float, float],
    ink: object = style.INK,
) -> None:
    side = "left" if offset[0] > 0 else "right"
    ax.annotate(
        text,
        place,
        offset,
        textcoords="offset points",
        ha=side,
        va="center",
        size="small",
        color=ink,
    )
