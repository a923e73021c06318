"""A POMDP's policy, along the beliefs that lie between two states."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from markovkit.errors import ModelError
from markovkit.planning.pomdp.policy import BeliefPolicy
from markovkit.plots import canvas

_BELIEFS, _MOST_VECTORS = np.linspace(0, 1, 501), 60


def draw_alpha_vectors(ax: Axes, policy: BeliefPolicy, between: Any) -> None:
    model, ends = policy.model, _ends(policy, between)
    heights = policy.vectors[:, ends] @ np.array([1 - _BELIEFS, _BELIEFS])
    best = heights.argmin(axis=0) if policy.minimize else heights.argmax(axis=0)
    used, envelope = np.unique(policy.actions[best]), heights[best, np.arange(len(best))]
    entries = []
    for number, action in enumerate(used.tolist()):
        ink, is_taken = canvas.colour(number), policy.actions[best] == action
        for vector in np.unique(best[is_taken])[:_MOST_VECTORS]:
            ax.plot([0, 1], policy.vectors[vector, ends], color=ink, lw=0.8, alpha=0.45)
        is_taken[1:] |= is_taken[:-1]  # so that the pieces meet
        ax.plot(_BELIEFS, np.where(is_taken, envelope, np.nan), color=ink, lw=3)
        entries.append((Line2D([], [], color=ink, lw=3), model.actions[action]))
    room = np.ptp(envelope) or abs(envelope[0]) or 1
    below, above = (0.15, 1) if policy.minimize else (1, 0.15)
    ax.set(xlim=(0, 1), ylim=(envelope.min() - below * room, envelope.max() + above * room))
    canvas.legend(ax, entries, title="action")
    first, second = (canvas.short(model.states[at]) for at in ends)
    across = f"belief in {second}, against {first}"
    canvas.titled(ax, "Alpha vectors", across, "cost" if policy.minimize else "value")


def _ends(policy: BeliefPolicy, between: Any) -> list[int]:
    """By default the two states that are likeliest at the start."""
    if between is None:
        return sorted(np.resize(np.argsort(-policy.model.start, kind="stable"), 2).tolist())
    if not (isinstance(between, list | tuple) and len(between) == 2):
        raise ModelError(f"between= takes a list of two states, not {between!r:.60}.")
    return [policy.model.states.index(state) for state in between]
