"""A chain's distribution over time: a line for each of a few states, or an image of many."""

from math import ceil
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.ticker import MaxNLocator

from markovkit.chains.evolution import evolve
from markovkit.chains.inputs import start_of
from markovkit.models.model import Model
from markovkit.models.whole_numbers import checked_steps
from markovkit.plots import canvas

_MOST_MOMENTS, _FEWEST_MOMENTS, _MOST_ROWS = 200, 20, 200
_QUICK_WORK = 20_000_000  # transitions, summed over the moments


def draw_evolution(ax: Axes, chain: Model, steps: Any, start: Any) -> None:
    steps = checked_steps(steps, "steps=", least=1)
    chain.require_all_rows()
    mass, count = start_of(chain, start), len(chain.states)
    moments = np.clip(_QUICK_WORK // (len(chain.pairs.targets) + 1), _FEWEST_MOMENTS, _MOST_MOMENTS)
    times = np.append(np.arange(0, steps, ceil(steps / moments)), steps)
    run = ceil(count / _MOST_ROWS)
    first = np.arange(0, count, run)
    history = [np.add.reduceat(mass, first)]
    for stride in np.diff(times).tolist():
        mass = evolve(chain, stride, start=mass).values
        history.append(np.add.reduceat(mass, first))
    title = "Distribution over time" + f", every {times[1]:,} steps" * int(times[1] > 1)
    if count <= canvas.MOST_COLOURS:
        lines = ax.plot(times, history)
        for at, line in enumerate(lines):  # symmetric states share a curve, so let both show
            line.set(color=canvas.colour(at), linestyle="-" if 2 * at < count else "--")
        canvas.legend(ax, [*zip(lines, chain.states, strict=True)], title="state")
        ax.set_ylim(bottom=0)
        canvas.titled(ax, title, "step", "probability")
    else:
        rows = first + (run - 1) / 2
        shades = np.transpose(history)
        image = ax.pcolormesh(times, rows, shades, cmap="Blues", norm=PowerNorm(0.5, vmin=0))
        image.set_rasterized(True)
        ax.figure.colorbar(image, ax=ax, label="probability" + f" of {run:,} states" * (run > 1))
        canvas.name_axis(ax, "y", chain.states)
        canvas.titled(ax, title, "step", "state")
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
