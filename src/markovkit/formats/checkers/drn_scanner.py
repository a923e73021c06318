"""One pass over the states of a DRN file."""

from markovkit.formats.checkers.scanning import (
    CLOSE,
    COLON,
    COMMA,
    NEWLINE,
    OPEN,
    QUOTE,
    SLASH,
    SPACE,
    Bytes,
    byte,
    end_of_word,
    find_in_line,
    index,
    number,
    skip_blanks,
)
from markovkit.numerics.arrays import Floats, Indices, Offsets
from markovkit.numerics.jit import inline, kernel

DONE, BAD_LINE, BAD_STATE, BAD_REWARDS, NO_ACTION, TOO_MANY, INTERVAL = range(7)
_STATE, _ACTION = tuple(b"state"), tuple(b"action")


@inline
def _is_word(text: Bytes, at: int, word: tuple[int, ...]) -> bool:
    for letter in word:
        if byte(text, at) != letter:
            return False
        at += 1
    return bool(byte(text, at) <= SPACE)


@inline
def _rewards(text: Bytes, at: int, rewards: Floats, first: int, step: int, count: int) -> int:
    """Read "[1, 2]" if it stands here, and say where the next word starts, or else the fault."""
    if byte(text, at) != OPEN:
        return at
    for reward in range(count):
        at = skip_blanks(text, at + 1)
        if byte(text, at) == OPEN:
            return -INTERVAL
        at = number(text, at, rewards, reward * step + first)
        if byte(text, at) != (COMMA if reward + 1 < count else CLOSE):
            return -BAD_REWARDS
    return skip_blanks(text, at + 1) if count else -BAD_REWARDS


@kernel
def scan(
    text: Bytes,
    at: int,
    n_rewards: int,
    first_pair: Offsets,
    first_outcome: Offsets,
    targets: Indices,
    probabilities: Floats,
    rewards: Floats,
    action_spans: Offsets,
    label_spans: Offsets,
    labelled: Indices,
) -> tuple[int, int, int, int, int, int]:
    """Gives the fault and its place, and the numbers of states, pairs, outcomes and labels.

    `rewards` holds, for each reward in turn, an amount for each state and then for each pair.
    """
    most_states, most_pairs = len(first_pair) - 1, len(first_outcome) - 1
    step = most_states + most_pairs
    states = pairs = outcomes = labels = 0
    line, fault, acts = at, DONE, False
    while at < len(text) and fault == DONE:
        line = at = skip_blanks(text, at)
        target, after = index(text, at)
        if target >= 0 and byte(text, after) == COLON and acts:
            at = skip_blanks(text, after + 1)
            if byte(text, at) == OPEN:
                fault = INTERVAL
            targets[outcomes] = target
            at = number(text, at, probabilities, outcomes)
            outcomes += 1
        elif _is_word(text, at, _ACTION) and states:
            if pairs == most_pairs:
                fault = TOO_MANY
                break
            start = skip_blanks(text, at + len(_ACTION))
            end = start if byte(text, start) == OPEN else end_of_word(text, start)
            action_spans[pairs, 0], action_spans[pairs, 1] = start, end
            first_outcome[pairs] = outcomes
            at = skip_blanks(text, end)
            at = _rewards(text, at, rewards, most_states + pairs, step, n_rewards)
            pairs, acts = pairs + 1, True
        elif _is_word(text, at, _STATE):
            state, at = index(text, skip_blanks(text, at + len(_STATE)))
            if state != states or states == most_states or (states and not acts):
                fault = BAD_STATE if state != states else TOO_MANY if acts else NO_ACTION
                break
            first_pair[states] = pairs
            at = _rewards(text, at, rewards, states, step, n_rewards)
            while at >= 0 and byte(text, at) != NEWLINE:
                quoted = byte(text, at) == QUOTE
                end = find_in_line(text, at + 1, QUOTE) if quoted else end_of_word(text, at)
                if quoted and byte(text, end) != QUOTE:
                    break
                label_spans[labels, 0], label_spans[labels, 1] = at + quoted, end
                labelled[labels] = states
                labels, at = labels + 1, skip_blanks(text, end + quoted)
            states, acts = states + 1, False
        if at < 0:
            fault = -at
            break
        if byte(text, at) == SLASH and byte(text, at + 1) == SLASH:
            at = find_in_line(text, at, NEWLINE)
        if byte(text, at) != NEWLINE and fault == DONE:
            fault = BAD_LINE
        at += 1
    first_pair[states], first_outcome[pairs] = pairs, outcomes
    return fault, line, states, pairs, outcomes, labels
