"""What simulated episodes of an HMM emit."""

from typing import TYPE_CHECKING, Any

import numpy as np

from markovkit.models.hmm import HMM, Gaussian
from markovkit.models.names import Names
from markovkit.numerics.arrays import Indices
from markovkit.simulation.process import check_memory

if TYPE_CHECKING:
    import polars as pl


def emitted_in(hmm: HMM, states: Indices, key: int) -> Any:
    """Positions of symbols, or measurements [visit, column]. Later visits change no earlier one."""
    rng, sensor = np.random.default_rng(key), hmm.sensor
    width = sensor.by_column[0].shape[1] if isinstance(sensor, Gaussian) else 1
    check_memory(32 * width * len(states), "These observations", "Ask for fewer episodes or steps.")
    if isinstance(sensor, Gaussian):
        means, deviations = sensor.by_column
        return means[states] + deviations[states] * rng.standard_normal((len(states), width))
    # Rows sum to one, so row s takes up the stretch from s to s + 1 of the running sum.
    entries = np.searchsorted(sensor.probabilities.cumsum(), states + rng.random(len(states)))
    return sensor.observations[entries.clip(sensor.first[states], sensor.first[states + 1] - 1)]


def observation_columns(seen: Any, symbols: Names | None) -> "list[pl.Series]":
    """The column `observation`, or one for each of several measurements."""
    import polars as pl

    from markovkit.tables.name_columns import name_column

    if symbols is not None:
        return [name_column("observation", symbols, seen)]
    titles = [f"observation {at + 1}" for at in range(seen.shape[1])]
    titles = titles if len(titles) > 1 else ["observation"]
    return [
        pl.Series(t, column, nan_to_null=True) for t, column in zip(titles, seen.T, strict=True)
    ]
