"""A number for each state: bars with their bounds or, for many states, a line."""

from math import ceil

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from markovkit.models.names import Names
from markovkit.models.policy import Policy
from markovkit.numerics.arrays import Floats, Mask
from markovkit.plots import canvas
from markovkit.plots.choices import likeliest_actions

_MOST_BARS, _MOST_POINTS, _MOST_FIGURES = 50, 600, 12


def draw_values(
    ax: Axes,
    states: Names,
    values: Floats,
    *,
    bounds: tuple[Floats, Floats] | None = None,
    policy: Policy | None = None,
    measure: str = "value",
) -> None:
    lower, upper = bounds or (values, values)
    title = f"{measure.capitalize()} by state"
    if len(values) <= _MOST_BARS:
        _bars(ax, values, lower, upper, policy)
    else:
        title += _line(ax, values, lower, upper)
    if not np.isfinite(values).any():
        ax.set_yticks([])
    elif not values[np.isfinite(values)].any() and np.array_equal(lower, upper):
        ax.set_yticks([0])
    canvas.name_axis(ax, "x", states)
    canvas.titled(ax, title, "state", measure)


def _bars(ax: Axes, values: Floats, lower: Floats, upper: Floats, policy: Policy | None) -> None:
    places, inks = np.arange(len(values)), [canvas.colour(0)] * len(values)
    if policy is not None and policy.model.actions and policy.is_deterministic:
        chosen = np.where(np.isfinite(values), likeliest_actions(policy), -1).tolist()
        used = sorted(set(chosen) - {-1})
        if len(used) <= canvas.MOST_COLOURS:
            inks = [canvas.colour(used.index(at) if at >= 0 else -1) for at in chosen]
            patches = [Patch(color=canvas.colour(at), alpha=0.75) for at in range(len(used))]
            names = [policy.model.actions[at] for at in used]
            canvas.legend(ax, [*zip(patches, names, strict=True)], title="action")
    shown = canvas.finite(values)
    bars = ax.bar(places, shown, color=inks, alpha=0.75)
    ax.hlines(shown, places - 0.4, places + 0.4, inks, clip_on=False)  # or a zero would not show
    if (lower < upper).any():
        errors = [np.abs(canvas.finite(end) - shown) for end in (lower, upper)]
        bars.errorbar = ax.errorbar(places, shown, errors, fmt="none", color=canvas.INK, capsize=3)
    texts = ["" if np.isnan(value) else canvas.figure_text(value) for value in shown]
    letters = len(values) * max(map(len, texts))
    if len(values) <= _MOST_FIGURES and 6 * letters < canvas.size_in_points(ax)[0]:
        ax.bar_label(bars, texts, padding=2, size="small")
        ax.margins(y=0.1)
    ax.set_xlim(-0.7, len(values) - 0.3)
    canvas.mark_infinite(ax, places, values)
    _mark_unbounded(ax, places[_is_unbounded(lower, upper)])


def _line(ax: Axes, values: Floats, lower: Floats, upper: Floats) -> str:
    """Neighbouring states share a point, and the band holds all their bounds."""
    run = ceil(len(values) / _MOST_POINTS)
    first = np.arange(0, len(values), run)
    places = (first + np.append(first[1:], len(values)) - 1) / 2
    is_finite = np.isfinite(values)
    counts = np.add.reduceat(is_finite, first, dtype=np.int64)
    sums = np.add.reduceat(np.where(is_finite, values / run, 0), first)
    least = np.fmin.reduceat(canvas.finite(lower), first)
    most = np.fmax.reduceat(canvas.finite(upper), first)
    (line,) = ax.plot(places, sums / np.where(counts, counts / run, np.nan), ".-", ms=2.5, lw=1.2)
    ax.fill_between(places, least, most, color=line.get_color(), alpha=0.25, linewidth=0)
    ax.set_xlim(-0.02 * len(values), 1.02 * len(values))
    for infinity in (-np.inf, np.inf):
        is_met = np.logical_or.reduceat(values == infinity, first)
        canvas.mark_infinite(ax, places, np.where(is_met, infinity, 0))
    _mark_unbounded(ax, places[np.logical_or.reduceat(_is_unbounded(lower, upper), first)])
    return f": mean and range of every {run:,} states" * (run > 1)


def _is_unbounded(lower: Floats, upper: Floats) -> Mask:
    return np.asarray((lower < upper) & (np.isinf(lower) | np.isinf(upper)))


def _mark_unbounded(ax: Axes, places: np.ndarray) -> None:
    if len(places):
        ax.vlines(places, 0, 1, transform=ax.get_xaxis_transform(), color=canvas.GREY, ls=":")
        note = "dotted: a bound is infinite"
        ax.text(1, 0.8, note, transform=ax.transAxes, ha="right", backgroundcolor="white")
