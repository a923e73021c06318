"""Values as colours on a grid, and the policy as arrows."""

from math import ceil
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from markovkit.models.model import Model
from markovkit.models.names import Space
from markovkit.models.policy import Policy
from markovkit.numerics.arrays import Floats, Integers, Mask
from markovkit.planning.solution import Solution
from markovkit.plots import style
from markovkit.plots.by_state import likeliest_actions
from markovkit.plots.layout import Cells, directions, sample_transitions

_MOST_PIXELS, _MOST_MARKS = 1000, 26  # along a side
_LETTER, _MOST_LETTERS = 4.5, 12  # the width of one in points, and how many get room
_SHADES = ListedColormap(colormaps["YlGnBu"](np.linspace(0, 0.55, 256)))  # light, under black ink
_ACTION_SHADES = ListedColormap(colormaps["RdBu"](np.linspace(0.3, 0.7, 256)))
_INFINITIES = {-np.inf: "#f4b6b0", np.inf: "#d7bde8"}
_ROUNDING = 1e-13  # of an action's value
_ARROW: dict[str, Any] = {"angles": "xy", "scale_units": "xy", "units": "x", "minlength": 0}
_ARROW |= {"scale": 1, "headwidth": 4.5}
_ROOM_FOR_FIGURES, _ROOM_FOR_LINES = 24, 10  # the side of a cell, in points


class Chart(NamedTuple):
    """What the grids of one picture show."""

    values: Floats | None
    policy: Policy | None
    measure: str
    solution: Solution | None = None  # which knows the ties

    @property
    def acts(self) -> bool:
        return self.policy is not None and bool(self.policy.model.actions)


def draw_grids(ax: Axes, panels: list[Cells], chart: Chart) -> None:
    """Side by side, on one scale of colours."""
    title, scale = chart.measure.capitalize(), Normalize()
    if chart.acts:
        title = f"{title} and policy" if chart.values is not None else "Policy"
    if chart.values is not None and len(panels) > 1:
        shown = np.concatenate([cells.states[cells.states >= 0] for cells in panels])
        scale.autoscale(np.ma.masked_invalid(chart.values[shown]))
    if not panels[0].caption:
        title += _draw_grid(ax, panels[0], chart, scale, has_key=True)
        style.titled(ax, title, *panels[0].axes[::-1])
        return
    ax.set_axis_off()
    for at, cells in enumerate(panels):
        panel = ax.inset_axes((at / len(panels), 0, 0.9 / len(panels), 0.92))
        remark = _draw_grid(panel, cells, chart, scale, has_key=cells is panels[-1])
        style.titled(panel, cells.caption, cells.axes[1], "" if at else cells.axes[0])
        panel.title.set_fontsize("medium")
    style.titled(ax, title + remark)


def _draw_grid(ax: Axes, cells: Cells, chart: Chart, scale: Normalize, has_key: bool) -> str:
    """Returns what the title must add."""
    (height, width), (top, left), values = cells.states.shape, cells.corner, chart.values
    side = min(np.divide(style.size_in_points(ax), (1.15 * width, height)))  # in points
    has_figures, remark = values is not None and side >= _ROOM_FOR_FIGURES, ""
    arrows = None
    if chart.policy is not None:
        arrows = directions(chart.policy.model, cells)
        if side >= _ROOM_FOR_LINES:
            cells = _mark_labels(ax, cells, chart.policy.model, side)
    if values is None and chart.policy is not None and chart.acts and arrows is None:
        actions = likeliest_actions(chart.policy)
        scale = Normalize(0, len(chart.policy.model.actions) - 1)
        _shade(ax, cells, np.where(actions < 0, np.nan, actions), _ACTION_SHADES, scale)
    elif values is None:
        _shade(ax, cells, None, ListedColormap(["#e8edf3"]), scale)
    else:
        image, entries = _shade(ax, cells, values, _SHADES, scale)
        is_flat = scale.vmin == scale.vmax
        if has_key and scale.scaled() and not (is_flat and has_figures):
            key = ax.inset_axes((1.03, 0, 0.035, 1))
            ax.figure.colorbar(image, cax=key, label=chart.measure)
        if not has_figures:
            style.legend(ax, entries, loc="lower left", bbox_to_anchor=(1, 1), frameon=False)
    is_known = cells.states >= 0
    if values is not None:
        is_known &= ~np.isnan(values[cells.states])
    if has_figures and values is not None:
        for row, column in np.argwhere(is_known).tolist():
            text = style.figure_text(values[cells.states[row, column]])
            size, lowered = min(10, 0.28 * side, 1.5 * side / len(text)), 0.33 * chart.acts
            ax.text(left + column, top + row + lowered, text, size=size, ha="center", va="center")
    if side >= _ROOM_FOR_LINES:
        ax.hlines(top + np.arange(1, height) - 0.5, left - 0.5, left + width - 0.5, "white", lw=1)
        ax.vlines(left + np.arange(1, width) - 0.5, top - 0.5, top + height - 0.5, "white", lw=1)
    if chart.acts:
        remark = _mark_actions(ax, cells, is_known, chart, arrows, side, 0.12 * has_figures)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    ax.set(xlim=(left - 0.5, left + width - 0.5), ylim=(top + height - 0.5, top - 0.5))
    return remark


def _shade(
    ax: Axes, cells: Cells, values: Floats | None, shades: ListedColormap, scale: Normalize
) -> tuple[Any, list[tuple[Any, str]]]:
    """The image, and a legend's entries for what is infinite."""
    (height, width), (top, left) = cells.states.shape, cells.corner
    shown = cells.states[:: ceil(height / _MOST_PIXELS), :: ceil(width / _MOST_PIXELS)]
    numbers = np.where(shown < 0, np.nan, 0 if values is None else values[shown])
    frame: dict[str, Any] = {
        "extent": (left - 0.5, left + width - 0.5, top + height - 0.5, top - 0.5),
        "aspect": "equal" if 1 / 12 <= height / width <= 12 else "auto",
        "interpolation": "nearest",
    }
    image = ax.imshow(style.finite(numbers), shades.with_extremes(bad="#9aa0a8"), scale, **frame)
    entries = []
    for infinity, ink in _INFINITIES.items():
        if (is_met := numbers == infinity).any():
            ax.imshow(np.where(is_met, 0, np.nan), cmap=ListedColormap([ink]), **frame)
            entries.append((Patch(color=ink), style.figure_text(infinity)))
    return image, entries


def _mark_labels(ax: Axes, cells: Cells, model: Model, side: float) -> Cells:
    """Name the start and the labels of few cells. One that is never entered leaves the grid."""
    masks, is_void = dict(model.labels), np.zeros(len(model.states), np.bool_)
    if model.start is not None and np.count_nonzero(model.start) == 1:
        masks["start"] = model.start > 0
    masks = {name: mask for name, mask in masks.items() if 4 * mask.sum() <= len(mask)}
    if not masks:
        return cells
    is_named = np.any(list(masks.values()), axis=0)
    if model.labels and model.start is not None and (sample := sample_transitions(model)).is_whole:
        is_void = is_named & (model.start == 0)
        is_void[sample.targets] = False
    look: dict[str, Any] = {"size": min(8, 0.25 * side), "style": "italic", **style.AS_TEXT}
    for place in np.argwhere((cells.states >= 0) & is_named[cells.states]):
        state, (row, column) = cells.states[tuple(place)], place + cells.corner
        text = style.short(", ".join(name for name, mask in masks.items() if mask[state]), 7)
        if is_void[state]:
            ax.text(column, row, text, color="white", ha="center", va="center", **look)
        elif side >= _ROOM_FOR_FIGURES:
            ax.text(column - 0.46, row - 0.36, text, color="#a02020", va="center", **look)
    return cells._replace(states=np.where(is_void[cells.states], -1, cells.states))


def _mark_actions(
    ax: Axes,
    cells: Cells,
    is_known: Mask,
    chart: Chart,
    arrows: Floats | None,
    side: float,
    raised: float,
) -> str:
    """Returns what the title must add."""
    policy = chart.policy
    assert policy is not None
    model, every = policy.model, ceil(max(cells.states.shape) / _MOST_MARKS)
    chosen = likeliest_actions(policy)
    if arrows is None and isinstance(model.actions[0], tuple):  # cut short, they would look alike
        used = np.unique(chosen[chosen >= 0])
        longest = max(map(len, map(_spelt, model.actions.take(used))), default=0)
        every = max(every, ceil(_LETTER * min(longest, _MOST_LETTERS) / side))
    down, across = (slice(min(every, length) // 2, None, every) for length in cells.states.shape)
    marked = np.zeros(cells.states.shape, np.bool_)
    marked[down, across] = True
    marked &= is_known
    states, places = cells.states[marked], np.argwhere(marked) + cells.corner - (raised / 2, 0)
    ends = places[model.terminal[states]]
    ax.plot(ends[:, 1], ends[:, 0], "s", color=style.INK, markersize=min(8, 0.3 * side * every))
    remark = " at the first step" * (policy.horizon is not None)
    if arrows is not None:
        arrows = arrows * every * (0.7 - 2 * raised)
        _arrows(ax, policy, states, places, arrows)
        if chart.solution is not None and _tied_arrows(ax, chart.solution, states, places, arrows):
            remark += ", with ties in grey"
    else:
        letters = int(max(5, side * every / _LETTER))
        for (row, column), action in zip(places, chosen[states], strict=True):
            text = style.short(_spelt(model.actions[action]), letters) if action >= 0 else ""
            size = min(11, 0.42 * side * every, 1.6 * side * every / max(len(text), 1))
            ax.text(column, row, text, size=size, ha="center", va="center", **style.AS_TEXT)
        if every == 1:
            _outline(ax, cells, np.where(is_known, chosen[cells.states], np.nan))
        if isinstance(model.actions, Space):
            remark = f" ({', '.join(model.actions.variables)}){remark}"
    return remark + (f", marked every {every:,} cells" if every > 1 else "")


def _outline(ax: Axes, cells: Cells, actions: Floats) -> None:
    """A line between neighbours whose actions differ."""
    rows, columns = (np.argwhere(np.abs(np.diff(actions, axis=0)) > 0) + cells.corner).T
    ax.hlines(rows + 0.5, columns - 0.5, columns + 0.5, style.INK, lw=1.2)
    rows, columns = (np.argwhere(np.abs(np.diff(actions, axis=1)) > 0) + cells.corner).T
    ax.vlines(columns + 0.5, rows - 0.5, rows + 0.5, style.INK, lw=1.2)


def _spelt(action: Any) -> str:
    return ",".join(map(str, action)) if isinstance(action, tuple) else str(action)


def _arrows(ax: Axes, policy: Policy, states: Integers, places: Floats, arrows: Floats) -> None:
    """A random policy gets a shorter arrow for each of its actions, from the middle of the cell."""
    offsets, pairs, weights = policy.pair_weights
    lengths = np.where(weights == 1, 1, 0.4 + 0.3 * weights)
    marks = [
        (*place, *arrows[action] * lengths[at], weights[at] == 1)
        for state, place in zip(states, places, strict=True)
        for at in range(*offsets[state : state + 2])
        if (action := policy.model.action_of_pair[pairs[at]]) >= 0
    ]
    rows, columns, down, across, is_sure = np.array(marks).reshape(-1, 5).T
    stays = (down == 0) & (across == 0)
    ax.plot(columns[stays], rows[stays], ".", color=style.INK)
    tails = columns - is_sure * across / 2, rows - is_sure * down / 2
    shaft = (0.07 if policy.is_deterministic else 0.05) * np.abs(arrows).max()
    ax.quiver(*tails, across, down, width=shaft, color=style.INK, **_ARROW)


def _tied_arrows(
    ax: Axes, solution: Solution, states: Integers, places: Floats, arrows: Floats
) -> bool:
    """Those of the actions whose values the bounds cannot tell from the best. Whether any are."""
    model, chosen = solution.model, solution.policy.pair_weights.pairs
    q, is_finite = solution.pair_values, np.isfinite(solution.values)
    doubt = np.zeros(len(is_finite))
    doubt[is_finite] = solution.upper[is_finite] - solution.lower[is_finite]
    doubt = model.pairs.expect(doubt) + _ROUNDING * np.abs(q)
    is_open = is_finite.copy()
    for ends in solution.objective.stops_at:
        is_open &= ~model.select(ends)
    marks = [
        (*place, *arrows[model.action_of_pair[pair]])
        for state, place, best in zip(states, places, chosen[states], strict=True)
        for pair in range(*model.pairs.first_pair[state : state + 2])
        if is_open[state] and pair != best
        if abs(q[pair] - q[best]) <= doubt[pair] + doubt[best] < np.inf
    ]
    if marks:
        rows, columns, down, across = np.array(marks).T
        shaft = 0.06 * np.abs(arrows).max()
        tails = columns - across / 2, rows - down / 2
        ax.quiver(*tails, across, down, width=shaft, color="#7b8088", zorder=0.9, **_ARROW)
    return bool(marks)
