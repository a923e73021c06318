"""The frontier between two rewards."""

from matplotlib.axes import Axes

from markovkit.planning.tradeoffs.frontier import Frontier
from markovkit.plots import style

_MOST_DOTS = 60


def draw_frontier(ax: Axes, found: Frontier) -> None:
    """The second reward goes across, as a limit on it would, so the slope is its price."""
    upwards, across = ([totals[name].value for totals in found.totals] for name in found.rewards)
    ax.plot(across, upwards, marker="o" if len(found) <= _MOST_DOTS else "", color=style.colour(0))
    first, second = (
        f"{style.short(name, 36)} ({'less' if is_least else 'more'} is better)"
        for name, is_least in zip(found.rewards, found.minimize, strict=True)
    )
    style.titled(ax, "Frontier" + " so far" * (not found.converged), second, first)
