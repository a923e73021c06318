"""Model checkers tell a state's choices apart by position. We need a name for each."""

import re

import numpy as np

from markovkit.models.names import Names
from markovkit.numerics.arrays import Indices, Offsets
from markovkit.numerics.jit import allocating_kernel

UNNAMED = ("", "__NOLABEL__")
_INTEGER = re.compile(r"0|[1-9][0-9]{0,17}")


def distinct_actions(
    first_pair: Offsets, words: list[str], word_of_pair: Indices
) -> tuple[Names, Indices]:
    """Within a state, a repeated "go" becomes "go#2", and unnamed choices are 0, 1, 2."""
    action_of_pair = np.empty(len(word_of_pair), np.int32)
    repeats = _number_repeats(first_pair, word_of_pair, len(words), action_of_pair).tolist()
    names: dict[int | str, None] = {}
    for code, repeat in repeats:
        name = _name(words[code], repeat)
        while name in names:
            name = f"{name}'"
        names[name] = None
    listed, positions = list(names), range(len(names))
    return Names(positions if listed == list(positions) else listed, "action"), action_of_pair


def _name(word: str, repeat: int) -> int | str:
    if word in UNNAMED:
        return repeat
    if repeat:
        return f"{word}#{repeat + 1}"
    return int(word) if _INTEGER.fullmatch(word) else word


@allocating_kernel
def _number_repeats(
    first_pair: Offsets, word_of_pair: Indices, n_words: int, action_of_pair: Indices
) -> Indices:
    """Make an action of each word's first use in a state, another of its second, and so on.

    Gives each action's word, and how many uses come before it.
    """
    found, following = np.empty((len(word_of_pair), 2), np.int32), np.empty_like(word_of_pair)
    first, latest = np.full(n_words, -1, np.int32), np.full(n_words, -1, np.int64)
    count = 0
    for state in range(len(first_pair) - 1):
        for pair in range(first_pair[state], first_pair[state + 1]):
            word = word_of_pair[pair]
            before = action_of_pair[latest[word]] if latest[word] >= first_pair[state] else -1
            action = first[word] if before < 0 else following[before]
            if action < 0:
                action, count = count, count + 1
                found[action, 0], following[action] = word, -1
                if before < 0:
                    first[word], found[action, 1] = action, 0
                else:
                    following[before], found[action, 1] = action, found[before, 1] + 1
            action_of_pair[pair], latest[word] = action, pair
    return found[:count]
