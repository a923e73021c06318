"""A fitted hidden chain: the series, and the regime that it was likeliest in at each step."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.patches import Patch

from markovkit.checks import checked_count
from markovkit.errors import ModelError
from markovkit.estimation.hidden.fit import HiddenFit
from markovkit.models.hmm import HMM, Gaussian
from markovkit.plots import style

_MOST_COLUMNS, _MOST_POINTS = 2000, 20_000  # of pixels in the bands, and of dots
_TINT = 0.22


def draw_regimes(ax: Axes, fit: HiddenFit, episode: int, column: int) -> None:
    """The likeliest path shades the series, and a band below shows each state's chance."""
    model, series = fit.model, fit.series
    if not isinstance(model, HMM):
        raise ModelError("A fit with hidden= and actions has no picture. Draw fit.model instead.")
    episodes, width = len(series.first_step) - 1, int(np.prod(series.seen.shape[1:]))
    episode = checked_count(episode, "episode=", 0, episodes - 1)
    column = checked_count(column, "column=", 0, width - 1)
    sequence, steps = fit.sequences()[episode], slice(*series.first_step[episode : episode + 2])
    path, chances = np.array(model.viterbi(sequence)), model.smooth(sequence)
    colours = to_rgba_array([style.colour(state) for state in range(len(model.states))])
    ends = -0.5, len(path) - 0.5

    labels = [f"state {state}" for state in model.states]
    if isinstance(model.sensor, Gaussian):
        means = model.sensor.by_column[0][:, column]
        ax.plot(series.seen[steps, column], color=style.INK, linewidth=1)
        firsts = np.flatnonzero(np.diff(path, prepend=-1))
        if len(firsts) <= _MOST_COLUMNS:
            spans = firsts - 0.5, np.append(firsts[1:], len(path)) - 0.5
            ax.hlines(means[path[firsts]], *spans, colors=colours[path[firsts]], linewidth=2)
        labels = [f"{x}, mean {style.figure_text(m)}" for x, m in zip(labels, means, strict=True)]
    else:
        assert series.symbols is not None
        known = np.flatnonzero(series.seen[steps] >= 0)
        known = known[:: len(known) // _MOST_POINTS + 1]
        ax.plot(known, series.seen[steps][known], "|", color=style.INK, markersize=7)
        style.name_axis(ax, "y", series.symbols)
        ax.set_ylim(-0.5, len(series.symbols) - 0.5)

    # Where steps are more than pixels, each column mixes the colours of its own.
    cuts = np.linspace(0, len(path), min(len(path), _MOST_COLUMNS) + 1).astype(np.int64)
    shades = np.add.reduceat(colours[path], cuts[:-1]) / np.diff(cuts)[:, None]
    shares = np.add.reduceat(chances, cuts[:-1]) / np.diff(cuts)[:, None]
    low, high = ax.get_ylim()
    ax.imshow(
        shades[None, :, :3],
        extent=(*ends, low, high),
        aspect="auto",
        alpha=_TINT,
        interpolation="nearest",
    )
    depth = 0.12 * (high - low)
    tops = low - 1.15 * depth + depth * np.cumsum(shares, axis=1)
    for state, top in enumerate(tops.T):
        bottom = top - depth * shares[:, state]
        ax.stairs(top, cuts - 0.5, baseline=bottom, fill=True, color=colours[state], linewidth=0)
    ax.set_yticks([tick for tick in ax.get_yticks() if low <= tick <= high])
    ax.text(
        1.01, low - 0.65 * depth, "chance of each", transform=ax.get_yaxis_transform(), va="center"
    )
    ax.set(xlim=ends, ylim=(low - 1.15 * depth, high))
    entries = [(Patch(color=colour), label) for colour, label in zip(colours, labels, strict=True)]
    style.legend(ax, entries[: style.MOST_COLOURS])
    title = "Likeliest regimes" + f" of episode {episode}" * (episodes > 1)
    upwards = series.titles[column] if len(series.titles) == width else "observation"
    style.titled(ax, title, "step", style.short(upwards, 40))
