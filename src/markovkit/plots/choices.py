"""A policy: which action is taken in which state."""

from math import ceil

import numpy as np
from matplotlib.axes import Axes

from markovkit.errors import ModelError
from markovkit.models.policy import Policy
from markovkit.numerics.arrays import Indices, group_of_each
from markovkit.plots import canvas

_MOST_COLUMNS, _MOST_ROWS = 400, 200


def likeliest_actions(policy: Policy) -> Indices:
    """By position, and -1 where there is none."""
    offsets, pairs, weights = policy.mixture
    if not policy.is_deterministic:
        pairs = pairs[np.lexsort((-weights, group_of_each(offsets)))[offsets[:-1]]]
    return policy.model.action_of_pair[pairs]


def draw_policy(ax: Axes, policy: Policy) -> None:
    model, (offsets, pairs, weights) = policy.model, policy.mixture
    if not model.actions:
        raise ModelError("This model has no actions, so there is no policy to draw.")
    n_states, n_actions = len(model.states), len(model.actions)
    run, rise = ceil(n_states / _MOST_COLUMNS), ceil(n_actions / _MOST_ROWS)
    shape = ceil(n_actions / rise), ceil(n_states / run)
    actions, columns = model.action_of_pair[pairs], group_of_each(offsets) // run
    cells = actions.clip(0) // rise * shape[1] + columns
    sums = np.bincount(cells, weights * (actions >= 0), shape[0] * shape[1]).reshape(shape)
    shares = sums / np.bincount(np.arange(n_states) // run)
    extent = -0.5, shape[1] * run - 0.5, -0.5, shape[0] * rise - 0.5
    style = {"cmap": "Blues", "aspect": "auto", "origin": "lower", "interpolation": "nearest"}
    image = ax.imshow(shares, vmin=0, vmax=1, extent=extent, **style)  # type: ignore[arg-type]
    if run > 1 or not policy.is_deterministic:
        label = f"share of every {run:,} states" if run > 1 else "probability"
        ax.figure.colorbar(image, ax=ax, label=label)
    canvas.name_axis(ax, "x", model.states)
    canvas.name_axis(ax, "y", model.actions)
    first = " at the first step" * (policy.horizon is not None)
    canvas.titled(ax, f"Policy{first}", "state", "action")
