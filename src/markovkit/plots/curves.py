"""Curves over time: convergence, learning and regret, and the distribution of a chain."""

import re
from collections.abc import Iterable
from math import ceil
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.ticker import EngFormatter, MaxNLocator

from markovkit.chains.classification import start_of
from markovkit.chains.evolution import evolve
from markovkit.checks import checked_number, checked_steps
from markovkit.errors import ModelError
from markovkit.learning.bandits.regret import Regret
from markovkit.learning.results import Learned, Runs
from markovkit.models.model import Model
from markovkit.models.names import listing
from markovkit.numerics.arrays import Floats
from markovkit.planning.solution import Iterate
from markovkit.plots import style

_UNNAMED = re.compile(r"_child\d+|_nolegend_")  # as Matplotlib calls a line without a label
_MEASURES = {
    "value": "true value of the greedy policy",
    "error": "root mean square error",
    "gap": "distance from the optimum",
    "return": "mean return of an episode",
}
_OF_EPISODES = {
    "return": "return of the episode",
    "total_reward": "sum of the episode's rewards",
    "steps": "steps in the episode",
}
_MOST_MOMENTS, _FEWEST_MOMENTS, _MOST_ROWS = 200, 20, 200
_MOST_SWEEPS = 9
_MOMENTS_IN_TIME = 101
_QUICK_WORK = 20_000_000  # the most transitions times moments that are worked out


def draw_convergence(ax: Axes, iterates: Iterable[Iterate], label: Any) -> None:
    """The iterates are read one at a time, and not kept."""
    steps, widths = np.array([(each.step, _widest(each)) for each in iterates]).T
    ink = _curve(ax, steps, np.where(widths > 0, widths, np.nan), None, label)
    if (widths > 0).any():
        ax.set_yscale("log")
    if len(exact := steps[widths == 0]):
        edges = ax.get_xaxis_transform()
        ax.plot(exact[0], 0.03, "v", color=ink, transform=edges)
        ax.text(exact[0], 0.07, "exact", color=ink, ha="center", transform=edges)
    style.titled(ax, "Convergence", "round", "widest gap between the bounds")


def _widest(iterate: Iterate) -> float:
    return float((iterate.upper - iterate.lower).max())


def draw_sweeps(ax: Axes, iterates: Iterable[Iterate]) -> None:
    """The values by state: of each of a few iterates, or else of 0 to 3, 8, 16 ... and the last."""
    kept: list[Iterate] = []
    for at, last in enumerate(iterates):
        if at < _MOST_SWEEPS or at.bit_count() == 1:
            kept.append(last)
    if at >= _MOST_SWEEPS:
        doubling = [each for each in kept[_MOST_SWEEPS - 1 :] if each is not last]
        kept = [*kept[:4], *doubling[:: max(1, ceil(len(doubling) / 4))], last]
    model, inks = last.policy.model, colormaps["viridis"](np.linspace(0.85, 0, len(kept)))
    places, entries = np.arange(len(model.states)), []
    for each, ink in zip(kept, inks, strict=True):
        values = np.where(model.terminal & (last.values == 0), np.nan, each.values)
        marker = "." if len(places) <= 50 else None
        entries.append((ax.plot(places, values, marker=marker, color=ink)[0], f"{each.step:,}"))
    style.legend(ax, entries, title="round")
    style.name_axis(ax, "x", model.states)
    style.titled(ax, "Values, round by round", "state", "cost" if model.costs else "value")


def draw_learning(
    ax: Axes, result: Learned | Runs, measure: str | None, by: str | None, label: Any
) -> None:
    if by not in (None, "step", "episode"):
        raise ModelError(f"by= is 'step' or 'episode', not {by!r:.60}.")
    by = by or ("step" if measure in (None, *_MEASURES) else "episode")
    is_logged = by == "episode" and measure in (None, *_OF_EPISODES)
    table, names = ("episodes", _OF_EPISODES) if is_logged else ("curve", _MEASURES)
    frame = getattr(result, table)
    offered = [name for name in names if name in frame.columns]
    if (measure := measure or offered[0]) not in offered:
        raise ModelError(
            f"This curve has no measure {measure!r}. Pick one of {listing(offered)}, or by episode "
            f"one of {listing(list(_OF_EPISODES))}."
        )
    across = frame[by if by in frame.columns else "episodes"].to_numpy()
    heights, band, remark = frame[measure].to_numpy(), None, ""
    if isinstance(result, Runs):
        band = [frame[f"{measure}_{end}"].to_numpy() for end in ("lower", "upper")]
        remark = _band(result.confidence, len(result))
    if isinstance(result, Runs) and len(result) > 1 and not is_logged:
        each = [run.curve[measure].to_numpy() for run in result]
        if endless := sum(np.isinf(one).any() for one in each):
            heights, *band, level = _median(each, result.confidence)
            remark = _band(level, len(result), "median")
            remark += f"\n{endless:,} of them had an infinite {measure} at some point"
            label = None if label is None else f"{label} (median)"
    _curve(ax, across, heights, band, label)
    title = f"Learning{remark}"
    is_mixed = ax.get_title().startswith("Learning") and ax.get_title() != title
    style.titled(ax, "Learning" if is_mixed else title, by, names[measure])


def _median(curves: list[Floats], confidence: float) -> tuple[Floats, Floats, Floats, float]:
    """One run whose policy loops makes the mean infinite, but not the median.

    Its interval is the sign test's, and the last item the confidence that so few runs allow.
    """
    from scipy.special import bdtr

    table = np.full((len(curves), max(map(len, curves))), np.nan)
    for row, curve in zip(table, curves, strict=True):
        row[:] = np.pad(curve, (0, len(row) - len(curve)), "edge")
    table.sort(axis=0)
    levels = 1 - 2 * bdtr(np.arange(len(table)), len(table), 0.5)
    rank = max(int(np.count_nonzero(levels >= confidence)) - 1, 0)
    with np.errstate(invalid="ignore"):
        middle = np.median(table, axis=0)
    return middle, table[rank], table[-1 - rank], min(confidence, int(100 * levels[rank]) / 100)


def draw_regret(ax: Axes, regret: Regret, label: Any) -> None:
    _curve(ax, regret.steps, regret.mean, [regret.lower, regret.upper], label)
    style.titled(ax, f"Regret{_band(regret.confidence, len(regret.final))}", "step", "regret")


def _band(confidence: float, runs: int, middle: str = "mean") -> str:
    return f": {middle} of {runs:,} runs, with a {100 * confidence:g}% band" * (runs > 1)


def _curve(ax: Axes, steps: Any, heights: Any, band: list[Any] | None, label: Any) -> Any:
    heights = np.asarray(heights, np.float64)
    (line,) = ax.plot(steps, style.finite(heights), marker="." if len(steps) <= 50 else None)
    if band:
        _fill(ax, steps, np.array(band, np.float64), line.get_color())
    style.mark_infinite(ax, steps, heights, line.get_color())
    is_scaled = np.isfinite(ax.dataLim.intervaly).all()
    ax.tick_params(left=is_scaled, labelleft=is_scaled)
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    if label is not None:
        line.set_label(str(label))
        named = [(each, each.get_label()) for each in ax.lines]
        style.legend(ax, [one for one in named if not _UNNAMED.fullmatch(str(one[1]))], loc="best")
    return line.get_color()


def _fill(ax: Axes, steps: Any, ends: Floats, ink: Any) -> None:
    """An infinite end runs off the axes, and does not stretch them."""
    if not (is_finite := np.isfinite(ends)).any():
        return
    ax.update_datalim(
        np.column_stack([np.broadcast_to(steps, ends.shape)[is_finite], ends[is_finite]])
    )
    limits, far = ax.dataLim.get_points().copy(), 1000 * (np.abs(ax.dataLim.intervaly).max() or 1)
    ax.fill_between(steps, *ends.clip(-far, far), color=ink, alpha=0.2, linewidth=0)
    ax.dataLim.set_points(limits)


def draw_evolution(ax: Axes, chain: Model, steps: Any, start: Any) -> None:
    """A line for each of a few states, or an image of many."""
    chain._require_all_rows()
    has_rates, axis = chain.rates is not None, "step" if chain.rates is None else "time"
    mass, count = start_of(chain, start), len(chain.states)
    moments = np.clip(
        _QUICK_WORK // (chain.pairs.n_transitions() + 1), _FEWEST_MOMENTS, _MOST_MOMENTS
    )
    if has_rates:
        times = np.linspace(
            0, checked_number(steps, "steps=", 1e-100), min(moments, _MOMENTS_IN_TIME)
        )
    else:
        steps = checked_steps(steps, "steps=", least=1)
        times = np.append(np.arange(0, steps, ceil(steps / moments)), steps)
    block = ceil(count / _MOST_ROWS)
    first = np.arange(0, count, block)
    history = [np.add.reduceat(mass, first)]
    for stride in np.diff(times).tolist():
        mass = evolve(chain, stride, start=mass).values
        history.append(np.add.reduceat(mass, first))
    title = "Distribution over time" + f", every {times[1]:,} steps" * int(
        times[1] > 1 and not has_rates
    )
    if count <= style.MOST_COLOURS:
        lines = ax.plot(times, history)
        for at, line in enumerate(lines):  # symmetric states share a curve, so let both show
            line.set(color=style.colour(at), linestyle="-" if 2 * at < count else "--")
        style.legend(ax, [*zip(lines, chain.states, strict=True)], title="state")
        ax.set_ylim(bottom=0)
        style.titled(ax, title, axis, "probability")
    else:
        rows = first + (block - 1) / 2
        shades = np.transpose(history)
        image = ax.pcolormesh(times, rows, shades, cmap="Blues", norm=PowerNorm(0.5, vmin=0))
        image.set_rasterized(True)
        ax.figure.colorbar(
            image, ax=ax, label="probability" + f" of {block:,} states" * (block > 1)
        )
        style.name_axis(ax, "y", chain.states)
        style.titled(ax, title, axis, "state")
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=not has_rates))
