"""The transition matrix as an image, in which neighbouring states may share a pixel."""

from math import ceil

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm

from markovkit.models.model import Model
from markovkit.plots import canvas
from markovkit.plots.moves import Moves

_MOST_PIXELS, _MOST_WRITTEN = 150, 12


def draw_matrix(ax: Axes, model: Model, moves: Moves) -> None:
    count = len(model.states)
    run = ceil(count / _MOST_PIXELS)
    side = ceil(count / run)
    pixels = moves.sources // run * side + moves.targets // run
    flow = np.bincount(pixels, moves.chances, side * side).reshape(side, side)
    chances = flow / flow.sum(axis=1, keepdims=True).clip(1e-300)
    faintest = np.clip(chances[chances > 0].min(initial=1), 1e-6, 0.1)
    edge = side * run - 0.5
    image = ax.imshow(
        np.where(chances > 0, chances, np.nan),
        cmap="viridis_r",
        norm=LogNorm(faintest, 1),
        extent=(-0.5, edge, edge, -0.5),
        interpolation="nearest",
    )
    if count <= _MOST_WRITTEN:
        ax.set_aspect("auto")
        for row, column in np.argwhere(chances > 0).tolist():
            ink = "white" if (chance := chances[row, column]) > faintest**0.5 else "black"
            text = canvas.chance_text(chance)
            ax.text(column, row, text, color=ink, size=7.5, ha="center", va="center")
    label = "probability" + ", mean over actions" * model.pairs.has_choices
    ax.figure.colorbar(image, ax=ax, label=label, format="%g").minorticks_off()
    canvas.name_axis(ax, "x", model.states)
    canvas.name_axis(ax, "y", model.states)
    detail = f"\nin blocks of {run:,}" * (run > 1) + " (sampled)" * (not moves.is_whole)
    canvas.titled(ax, f"Transitions among {count:,} states{detail}", "next state", "state")
