"""Steps of the compiled scanners. Their text ends in a newline, at which every step stops.

Numbers take Clinger's fast path (Clinger 1990, "How to read floating point numbers accurately"):
one operation on two exact floats is correctly rounded. The others are left to `Text.finish`.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from markovkit.numerics.arrays import MAX_INDEX, Floats, Indices, Offsets
from markovkit.numerics.jit import allocating_kernel, i64, inline, kernel, u64

Bytes: TypeAlias = NDArray[np.uint8]

NEWLINE, SPACE, QUOTE, PLUS, COMMA, MINUS, POINT, SLASH, ZERO, COLON, OPEN, CLOSE = b'\n "+,-./0:[]'
_LETTER_E, _LOWER_CASE = ord("e"), 32
_EXACT_POWERS = np.array([float(10**power) for power in range(23)])
_EXACT_INTEGERS = 2**53
SLOW_PATH = 0x7FF8 << 48  # a NaN, whose low bits say where the number stands in the text


@inline
def byte(text: Bytes, at: int) -> Any:
    return i64(text[u64(at)])


@inline
def skip_blanks(text: Bytes, at: int) -> int:
    while byte(text, at) <= SPACE and byte(text, at) != NEWLINE:
        at += 1
    return at


@inline
def end_of_word(text: Bytes, at: int) -> int:
    while byte(text, at) > SPACE:
        at += 1
    return at


@inline
def find_in_line(text: Bytes, at: int, wanted: int) -> int:
    """Where this byte comes next, or else where the line ends."""
    while byte(text, at) != wanted and byte(text, at) != NEWLINE:
        at += 1
    return at


@inline
def is_digit(code: int) -> bool:
    return ZERO <= code <= ZERO + 9


@inline
def digits(text: Bytes, at: int, value: int) -> tuple[int, int]:
    """Append digits to a value, which saturates at 2**53. Also gives their end."""
    while is_digit(byte(text, at)):
        value = min(value * 10 + byte(text, at) - ZERO, _EXACT_INTEGERS)
        at += 1
    return value, at


@inline
def index(text: Bytes, at: int) -> tuple[int, int]:
    """A whole number, or -1 if there is none, and where the next word starts."""
    value, end = digits(text, at, 0)
    return (min(value, MAX_INDEX + 1) if end > at else -1), skip_blanks(text, end)


@inline
def _ends_number(code: int) -> bool:
    return code <= SPACE or code in (COMMA, CLOSE, COLON)


@inline
def _end_of_number(text: Bytes, at: int) -> int:
    while not _ends_number(byte(text, at)):
        at += 1
    return at


@inline
def number(text: Bytes, start: int, values: Floats, place: int) -> int:
    """Store a decimal or a fraction, or else a SLOW_PATH mark. Says where the next word starts."""
    negative = byte(text, start) == MINUS
    whole, at = digits(text, start + negative, 0)
    easy, power, divisor = at > start + negative, 0, 1
    if byte(text, at) == SLASH:
        divisor, at = digits(text, at + 1, 0)
    else:
        if byte(text, at) == POINT:
            whole, end = digits(text, at + 1, whole)
            power, at = at + 1 - end, end
        if byte(text, at) | _LOWER_CASE == _LETTER_E:
            sign = byte(text, at + 1)
            at += 2 if sign in (PLUS, MINUS) else 1
            easy &= is_digit(byte(text, at))
            exponent, at = digits(text, at, 0)
            power += -exponent if sign == MINUS else exponent
    easy &= whole < _EXACT_INTEGERS and 0 < divisor < _EXACT_INTEGERS
    if easy and abs(power) < len(_EXACT_POWERS) and _ends_number(byte(text, at)):
        scale = _EXACT_POWERS[abs(power)]
        value = whole * scale if power > 0 else whole / (scale * divisor)
        values[place] = -value if negative else value
    else:
        values[place] = np.int64(SLOW_PATH | start).view(np.float64)
        if byte(text, start) == OPEN:  # an interval, which is left to `read_intervals`
            at = find_in_line(text, at, CLOSE)
            at += byte(text, at) == CLOSE
        else:
            at = _end_of_number(text, at)
    return skip_blanks(text, at)


@kernel
def read_intervals(text: Bytes, starts: Offsets, limits: Floats) -> int:
    """Store both numbers of each "[0.1, 0.3]". Gives the place of one that is not so, or -1."""
    at = 0
    for place in range(len(limits)):
        is_upper = place & 1
        at = at if is_upper else starts[place >> 1]
        at = number(text, skip_blanks(text, at + 1), limits, place)
        if byte(text, at) != (CLOSE if is_upper else COMMA):
            return at
    return -1


@kernel
def count_tokens(text: Bytes) -> tuple[int, int]:
    """The number of lines, and a bound on that of words and numbers."""
    lines = gaps = 0
    for at in range(len(text)):
        code = text[at]
        lines += code == NEWLINE
        gaps += (code <= SPACE) | (code == COMMA) | (code == COLON) | (code == QUOTE)
    return lines, gaps


@allocating_kernel
def slow_path_words(text: Bytes, values: Floats) -> Bytes:
    """The text of each number that is marked SLOW_PATH, followed by a space."""
    bits, size = values.view(np.int64), 0
    for code in bits:
        if code & SLOW_PATH == SLOW_PATH:
            size += _end_of_number(text, code - SLOW_PATH) - (code - SLOW_PATH) + 1
    words, size = np.empty(size, np.uint8), 0
    for code in bits:
        if code & SLOW_PATH == SLOW_PATH:
            for at in range(code - SLOW_PATH, _end_of_number(text, code - SLOW_PATH)):
                words[size] = text[at]
                size += 1
            words[size] = SPACE
            size += 1
    return words


@inline
def _same(text: Bytes, spans: Offsets, one: int, other: int) -> bool:
    length = spans[one, 1] - spans[one, 0]
    differences = length ^ (spans[other, 1] - spans[other, 0])
    if differences == 0:
        for step in range(length):
            differences |= byte(text, spans[one, 0] + step) ^ byte(text, spans[other, 0] + step)
    return bool(differences == 0)


@allocating_kernel
def distinct_words(text: Bytes, spans: Offsets, codes: Indices) -> Offsets:
    """The spans of the distinct words among these. `codes` gets each word's place among them."""
    size = 2
    while size < 2 * len(spans):
        size *= 2
    table, found, count = np.zeros(size, np.int32), np.empty((len(spans), 2), np.int64), 0
    for word in range(len(spans)):
        if word > 0 and _same(text, spans, word, word - 1):
            codes[word] = codes[word - 1]
            continue
        mixed = 0
        for at in range(spans[word, 0], spans[word, 1]):
            mixed = i64((mixed ^ byte(text, at)) * 0x2545F4914F6CDD1D)
        slot = (mixed >> 31) & (size - 1)
        while table[slot] and not _same(text, spans, word, table[slot] - 1):
            slot = (slot + 1) & (size - 1)
        if table[slot]:
            codes[word] = codes[table[slot] - 1]
        else:
            table[slot], codes[word] = word + 1, count
            found[count, 0], found[count, 1] = spans[word, 0], spans[word, 1]
            count += 1
    return found[:count]
