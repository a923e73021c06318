"""Logs without columns: lists or arrays of states, and simulated episodes."""

from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from markovkit.errors import ModelError
from markovkit.estimation.layouts.options import Reading
from markovkit.estimation.layouts.state_codes import code_array, code_objects
from markovkit.estimation.log import UNKNOWN, Log, log_of
from markovkit.models.names import Names
from markovkit.models.observed import is_sequence, items_of
from markovkit.numerics.arrays import Indices, Integers, offsets_from
from markovkit.simulation.simulate import Episodes


def log_of_sequences(
    states: Names, codes: Indices, lengths: Integers, reading: Reading, **columns: Any
) -> Log:
    """From sequences end to end. Blanks may pad one at either end."""
    begins = np.zeros(len(codes), np.bool_)
    begins[offsets_from(lengths)[:-1][lengths > 0]] = True
    if codes.min(initial=0) == UNKNOWN:
        known = np.flatnonzero(codes != UNKNOWN)
        episode = begins.cumsum(dtype=np.int32)[known]
        if gaps := int(np.count_nonzero((np.diff(known) > 1) & (np.diff(episode) == 0))):
            reading.note(
                f"Blank states interrupt the episodes in {gaps:,} place{'s' * (gaps > 1)}. "
                "No step is counted across a blank."
            )
    return log_of(states, codes, begins, **columns)


def read_simulated(episodes: Episodes, reading: Reading) -> Log:
    """The states that were visited, in the model's order."""
    model, tape = episodes.model, episodes.tape
    reading.allow((), "simulated episodes")
    if episodes.clock is not None:
        raise ModelError(
            "These episodes have times, which a fit of their steps would lose. For the chances of "
            "the jumps alone, fit episodes.to_frame()."
        )
    acts = bool(model.actions) and reading.layout.get("action") is not False
    visited, codes = code_array(tape.states)
    positions = np.fromiter(visited, np.int64)
    is_whole = len(positions) == len(model.states)
    states = model.states if is_whole else Names(model.states.take(positions))
    earns = bool(model.rewards) and reading.layout.get("cost" if model.costs else "reward") is None
    reward = tape.rewards.copy() if earns else None
    if reward is not None:
        # An episode that runs out of steps collects nothing where it stops, even if it ends there.
        last = tape.offsets[1:] - 1
        reward[last[reward[last] == 0]] = np.nan
    log = log_of_sequences(states, codes, np.diff(tape.offsets), reading, reward=reward)
    if acts:
        log = replace(log, action=tape.actions, actions=model.actions)
    return replace(log, terminal=model.terminal[positions], costs=model.costs and earns)


def code_sequences(items: Any) -> tuple[Names, Indices, Integers]:
    if isinstance(items, np.ndarray) and items.ndim > 1:
        if items.ndim > 2:
            raise ModelError(f"An array of shape {items.shape} is no log. Give [episode, step].")
        rows = items.T if items.shape[1] == 1 else items
        return *code_array(rows.ravel()), np.full(len(rows), rows.shape[1])
    if not (len(items) and is_sequence(items[0])):
        coded = code_array(items) if isinstance(items, np.ndarray) else code_objects(items)
        return *coded, np.array([len(items)])
    if not all(isinstance(item, tuple) or is_sequence(item) for item in items):
        raise ModelError("The log mixes sequences and single states. Make each episode a list.")
    episodes = [items_of(item) for item in items]
    lengths = np.fromiter(map(len, episodes), np.int64, len(episodes))
    kinds = {(e.dtype.kind, e.ndim) if isinstance(e, np.ndarray) else None for e in episodes}
    if kinds in ({("i", 1)}, {("u", 1)}, {("f", 1)}):
        join: Any = np.ma.concatenate if any(map(np.ma.isMA, episodes)) else np.concatenate
        return *code_array(join(episodes), overwrite=True), lengths
    cells = chain.from_iterable(e.tolist() if isinstance(e, np.ndarray) else e for e in episodes)
    return *code_objects(list(cells)), lengths


def refuse_padding(array: np.ndarray) -> None:
    """For an array whose least state is -1, which is suspect if it only ever ends rows."""
    if array.ndim == 2 and array.shape[1] > 1 and not np.ma.isMA(array):
        is_filler = array == -1
        if not (is_filler[:, 0].any() or (is_filler[:, :-1] & ~is_filler[:, 1:]).any()):
            raise ModelError(
                "The rows of this array seem to be padded with -1. Mask the padding with "
                "np.ma.masked_equal(array, -1). If -1 is a state, list the states with states=."
            )
