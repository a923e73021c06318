"""The text of a DRN file. It stands apart so that reading one does not import Polars."""

from itertools import pairwise
from typing import IO, Any

import numpy as np
import polars as pl

from markovkit.formats.explicit import UNNAMED, ExplicitModel
from markovkit.numerics.arrays import Floats

_BATCH = 1 << 20  # outcomes, whose lines are in memory at once


def write_lines(explicit: ExplicitModel, comment: str, file: IO[bytes]) -> None:
    chain, exit_rates = ("CTMC", explicit.sums()) if explicit.has_rates else ("DTMC", None)
    header = [
        comment,
        f"@type: {chain if explicit.actions is None else 'MDP'}",
        "@value_type: double" + "-interval" * (explicit.lower is not None),
        "@parameters\n",
        f"@reward_models\n{' '.join(explicit.rewards)}",
        f"@nr_states\n{explicit.n_states}",
        f"@nr_choices\n{explicit.first_pair[-1]}",
        "@model\n",
    ]
    file.write("\n".join(header).encode())
    outcomes_before = explicit.first_outcome[explicit.first_pair]
    cuts = np.searchsorted(outcomes_before, np.arange(0, outcomes_before[-1], _BATCH))
    cuts = np.unique(np.append(cuts, explicit.n_states))
    for begin, end in pairwise(cuts):
        lines = _lines(explicit, slice(begin, end), exit_rates).to_frame()
        lines.write_csv(file, include_header=False, quote_style="never")


def _lines(explicit: ExplicitModel, states: slice, exit_rates: Floats | None) -> pl.Series:
    first_pair = explicit.first_pair[states.start : states.stop + 1]
    first_outcome = explicit.first_outcome[first_pair[0] : first_pair[-1] + 1]
    pairs, outcomes = (slice(first[0], first[-1]) for first in (first_pair, first_outcome))
    rewards = explicit.rewards.values()
    state_lines = _joined(
        "state ",
        np.arange(states.start, states.stop),
        *([] if exit_rates is None else [" !", exit_rates[states]]),
        *_brackets([reward.of_state for reward in rewards], states),
        *(
            pl.Series(["", _label(name)]).gather(mask[states].astype(np.uint32))
            for name, mask in explicit.labels.items()
        ),
    )
    words, codes = explicit.actions or ([""], np.zeros(pairs.stop, np.int32))
    action_lines = _joined(
        "\taction ",
        pl.Series([word or UNNAMED[1] for word in words]).gather(codes[pairs]),
        *_brackets([reward.of_pair for reward in rewards], pairs),
    )
    chance: list[Any] = [explicit.probabilities[outcomes]]
    if explicit.lower is not None:
        chance = ["[", explicit.lower[outcomes], ", ", *chance, "]"]
    outcome_lines = _joined("\t\t", explicit.targets[outcomes], " : ", *chance)
    # Before its first outcome come a pair's line and, before its first pair, a state's.
    pair_places = first_outcome[:-1] - outcomes.start
    places = [
        pair_places[first_pair[:-1] - pairs.start],
        pair_places,
        np.arange(len(outcome_lines)),
    ]
    order = np.argsort(np.concatenate(places), kind="stable")
    return pl.concat([state_lines, action_lines, outcome_lines], rechunk=True).gather(order)


def _label(name: str) -> str:
    return f" {name}" if name.isidentifier() else f' "{name}"'


def _brackets(parts: list[Floats | None], which: slice) -> list[Any]:
    pieces = [piece for part in parts for piece in (", ", "0" if part is None else part[which])]
    return [" [", *pieces[1:], "]"] if parts else []


def _joined(*pieces: Any) -> pl.Series:
    return pl.select(line=pl.concat_str(map(pl.lit, pieces))).to_series()
