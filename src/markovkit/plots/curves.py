"""Progress over time: convergence, learning and regret. Several may share the axes."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator

from markovkit.errors import ModelError
from markovkit.learning.bandits.experiment import Regret
from markovkit.learning.results import Learned, Runs
from markovkit.models.names import listing
from markovkit.planning.solution import Iterate
from markovkit.plots import canvas

_UNNAMED = re.compile(r"_child\d+|_nolegend_")  # as Matplotlib calls a line without a label
_MEASURES = {
    "value": "true value of the greedy policy",
    "error": "root mean square error",
    "gap": "distance from the optimum",
    "return": "mean return of an episode",
}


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
    canvas.titled(ax, "Convergence", "round", "widest gap between the bounds")


def _widest(iterate: Iterate) -> float:
    return float((iterate.upper - iterate.lower).max())


def draw_learning(ax: Axes, result: Learned | Runs, measure: str | None, label: Any) -> None:
    curve = result.curve
    offered = [name for name in _MEASURES if name in curve.columns]
    if (measure := measure or offered[0]) not in offered:
        raise ModelError(f"This curve has no measure {measure!r}. Pick one of {listing(offered)}.")
    ends = [curve[name].to_numpy() for name in curve.columns if name.startswith(f"{measure}_")]
    _curve(ax, curve["step"].to_numpy(), curve[measure].to_numpy(), ends, label)
    band = _band(result.confidence, len(result)) if isinstance(result, Runs) else ""
    canvas.titled(ax, f"Learning{band}", "step", _MEASURES[measure])


def draw_regret(ax: Axes, regret: Regret, label: Any) -> None:
    _curve(ax, regret.steps, regret.mean, [regret.lower, regret.upper], label)
    canvas.titled(ax, f"Regret{_band(regret.confidence, len(regret.final))}", "step", "regret")


def _band(confidence: float, runs: int) -> str:
    return f": mean of {runs:,} runs, with a {100 * confidence:g}% band" * (runs > 1)


def _curve(ax: Axes, steps: Any, heights: Any, band: list[Any] | None, label: Any) -> Any:
    heights = np.asarray(heights, np.float64)
    (line,) = ax.plot(steps, canvas.finite(heights), marker="." if len(steps) <= 50 else None)
    if band:
        lower, upper = (canvas.finite(np.asarray(end, np.float64)) for end in band)
        ax.fill_between(steps, lower, upper, color=line.get_color(), alpha=0.2, linewidth=0)
    canvas.mark_infinite(ax, steps, heights, line.get_color())
    is_scaled = np.isfinite(ax.dataLim.intervaly).all()
    ax.tick_params(left=is_scaled, labelleft=is_scaled)
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    if label is not None:
        line.set_label(str(label))
        named = [(each, each.get_label()) for each in ax.lines]
        canvas.legend(ax, [one for one in named if not _UNNAMED.fullmatch(str(one[1]))], loc="best")
    return line.get_color()
