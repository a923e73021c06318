"""The transition diagram of a small model. A larger one is drawn as its matrix.

Points are complex numbers, which turn by multiplication.
"""

import textwrap
from collections import Counter, defaultdict
from math import ceil
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.lines import Line2D
from matplotlib.patches import Circle, FancyArrowPatch
from matplotlib.path import Path

from markovkit.models.model import Model
from markovkit.plots import style
from markovkit.plots.layout import TransitionSample, cells_of, sample_transitions

_MOST_PIXELS, _MOST_WRITTEN = 150, 12  # along a side of the matrix
_MOST_STATES, _MOST_IN_A_ROW, _MOST_EDGES, _MOST_FIGURES = 25, 8, 100, 36
_START = "#ffe9a8"
_RADIUS = 0.25  # neighbours stand 1 apart
_Edges = dict[tuple[int, int, int], float]


def draw_diagram(ax: Axes, model: Model) -> None:
    model._require_chances("A picture of the model itself")
    sample = sample_transitions(model)
    if (edges := _edges(model, sample)) is None:
        _draw_matrix(ax, model, sample)
        return
    places, outwards = _layout(model, edges)
    curves = _curves(edges, places, outwards)
    points = np.concatenate([places + 0.3 + 0.3j, places - 0.3 - 0.3j, *curves.values()])
    spare = max(0.15, (3 - np.ptp(points.real)) / 2)  # or one state would fill the picture
    ax.set_xlim(points.real.min() - spare, points.real.max() + spare)
    ax.set_ylim(points.imag.min() - 0.15, points.imag.max() + 0.15)
    sides = np.ptp(ax.get_xlim()), np.ptp(ax.get_ylim())
    unit = min(np.divide(style.size_in_points(ax), sides))  # in points
    has_rates = model.rates is not None
    most = max(edges.values(), default=1) if has_rates else 1
    for edge, curve in curves.items():
        text = f"{edges[edge]:.3g}" if has_rates else style.probability_text(edges[edge])
        _arrow(ax, curve, edges[edge] / most, edge[2], text * (len(edges) <= _MOST_FIGURES), unit)
    for state, place in enumerate(places):
        _node(ax, model, state, place, unit)
    lines = [Line2D([], [], color=style.colour(at)) for at in range(len(model.actions))]
    below = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "ncols": 4, "frameon": False}
    entries = [*zip(lines, model.actions, strict=True)]
    if model.start is not None:
        entries.append((Line2D([], [], ls="", marker="o", ms=10, mfc=_START, mec="k"), "start"))
    style.legend(ax, entries, **below)
    style.titled(
        ax,
        ("Rates" if has_rates else "Transitions")
        + ": thicker is likelier" * (len(edges) > _MOST_FIGURES),
    )
    ax.set_aspect("equal")
    ax.set_axis_off()


def _edges(model: Model, sample: TransitionSample) -> _Edges | None:
    """The probability or rate of each (source, target, action), or None if they are too many."""
    count = len(model.states)
    if count > _MOST_STATES or len(model.actions) > style.MOST_COLOURS or not sample.is_whole:
        return None
    edges: _Edges = defaultdict(float)
    columns = (part[sample.figures > 0].tolist() for part in (*sample[:3], sample.figures))
    for source, action, target, figure in zip(*columns, strict=True):
        edges[source, target, action] += figure
    is_tangled = not model.actions and len(edges) > max(_MOST_FIGURES, 4 * count)
    return None if is_tangled or len(edges) > _MOST_EDGES else edges


def _layout(model: Model, edges: _Edges) -> tuple[np.ndarray, np.ndarray]:
    """Each state's place, in a row, on a grid or on a ring, and the side for its loops."""
    count = len(model.states)
    if count <= _MOST_IN_A_ROW and all(abs(source - target) <= 1 for source, target, _ in edges):
        return np.arange(count) + 0j, np.full(count, 1j)
    if (cells := cells_of(model.states)) is not None and (cells.states >= 0).sum() == count:
        return cells.places(count) @ np.array([-1j, 1]), np.full(count, np.exp(0.75j * np.pi))
    outwards = -np.exp(-2j * np.pi * np.arange(count) / count)
    return outwards * max(0.5 / np.sin(np.pi / count), 0.9 + len(edges) / 40), outwards


def _curves(edges: _Edges, places: np.ndarray, outwards: np.ndarray) -> dict[Any, np.ndarray]:
    """Points along each edge, outside its circles. Edges with the same ends bend ever more."""
    curves, drawn = {}, Counter[tuple[int, int]]()
    ends, t = {edge[:2] for edge in edges}, np.linspace(0, 1, 200)
    for edge in sorted(edges):
        (source, target, _), rank = edge, drawn[edge[:2]]
        drawn[edge[:2]] += 1
        begin, end = places[source], places[target]
        if source == target:
            size = 0.13 + 0.08 * rank
            points = begin + outwards[source] * (0.19 + size * (1 - np.exp(-2j * np.pi * t)))
        else:
            bend = (0.16 if (target, source) in ends else 0.08) + 0.2 * rank
            side = 1j * (end - begin) / abs(end - begin) ** 0.5
            points = begin + t * (end - begin) + 3 * t * (1 - t) * bend * side
        curves[edge] = points[np.minimum(abs(points - begin), abs(points - end)) > _RADIUS]
    return curves


def _arrow(ax: Axes, curve: np.ndarray, p: float, action: int, text: str, unit: float) -> None:
    ink = style.colour(action) if action >= 0 else "#555b66"
    # The head takes its direction from the last stretch, which must be longer than it is.
    kept = np.append(curve[:-1][abs(curve[:-1] - curve[-1]) > 0.07], curve[-1])
    kept = np.insert(kept, 0, curve[0])
    path, width = Path(np.column_stack([kept.real, kept.imag])), 0.5 + 1.3 * p
    head = min(12, unit / 5)
    arrow = FancyArrowPatch(path=path, arrowstyle="->", mutation_scale=head, ec=ink, lw=width)
    arrow.set_in_layout(False)  # the limits hold it already, and a curve is slow to measure
    ax.add_artist(arrow)
    if text:
        at = curve[len(curve) // 2 if abs(curve[0] - curve[-1]) < 0.8 else len(curve) * 3 // 10]
        plate = {"color": "white", "pad": 0.6}
        ax.text(at.real, at.imag, text, color=ink, size=8, ha="center", va="center", bbox=plate)


def _node(ax: Axes, model: Model, state: int, place: complex, unit: float) -> None:
    """The start is filled in, and a terminal state has two rings."""
    is_start = model.start is not None and model.start[state] > 0
    middle, fill = (place.real, place.imag), _START if is_start else "#eef2f7"
    for radius in (_RADIUS, 0.86 * _RADIUS)[: 1 + int(model.terminal[state])]:
        ax.add_patch(Circle(middle, radius, facecolor=fill, edgecolor=style.INK, zorder=3))
    lines = textwrap.wrap(style.short(model.states[state], 26), 11) or [""]
    size = np.clip(2.8 * _RADIUS * unit / max(*map(len, lines), 2 * len(lines)), 6, 12)
    ax.text(*middle, "\n".join(lines), size=size, ha="center", va="center", **style.AS_TEXT)


def _draw_matrix(ax: Axes, model: Model, sample: TransitionSample) -> None:
    count = len(model.states)
    block = ceil(count / _MOST_PIXELS)
    side = ceil(count / block)
    pixels = sample.sources // block * side + sample.targets // block
    flow = np.bincount(pixels, sample.probabilities, side * side).reshape(side, side)
    probabilities = flow / flow.sum(axis=1, keepdims=True).clip(1e-300)
    faintest = np.clip(probabilities[probabilities > 0].min(initial=1), 1e-6, 0.1)
    edge = side * block - 0.5
    image = ax.imshow(
        np.where(probabilities > 0, probabilities, np.nan),
        cmap="viridis_r",
        norm=LogNorm(faintest, 1),
        extent=(-0.5, edge, edge, -0.5),
        interpolation="nearest",
    )
    if count <= _MOST_WRITTEN:
        ax.set_aspect("auto")
        for row, column in np.argwhere(probabilities > 0).tolist():
            ink = "white" if (p := probabilities[row, column]) > faintest**0.5 else "black"
            text = style.probability_text(p)
            ax.text(column, row, text, color=ink, size=7.5, ha="center", va="center")
    label = "probability" + " at a jump" * (model.rates is not None)
    label += ", mean over actions" * model.pairs.has_choices
    ax.figure.colorbar(image, ax=ax, label=label, format="%g").minorticks_off()
    style.name_axis(ax, "x", model.states)
    style.name_axis(ax, "y", model.states)
    detail = f"\nin blocks of {block:,}" * (block > 1) + " (sampled)" * (not sample.is_whole)
    style.titled(ax, f"Transitions among {count:,} states{detail}", "next state", "state")
