"""Walk the pieces of one long path at the same time, with the very result of walking it in order.

Each piece starts from a guessed state, with the random numbers of its own steps. Two walks that
share their numbers stay together once they meet, so a piece is mended by walking from its true
start until it meets the guess. In a dense chain that takes only a few steps.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from markovkit.numerics.arrays import Indices
from markovkit.numerics.jit import kernel, u64
from markovkit.numerics.rollouts import Chooser, Tape, World, walk
from markovkit.numerics.sampling import Words, draw, pick, skipped

_FEW_PATHS, _PIECES = 8, 64
_FIRST_LENGTH, _LONGEST = 501, 30_011  # odd, or the pieces would compete for the same cache lines


def walk_in_pieces(
    world: World, chooser: Chooser, walkers: Any, tape: Tape, *, until: int, **terms: Any
) -> Iterator[int]:
    """`walk` for a lockstep tape."""
    length, step = _FIRST_LENGTH, 0
    has_few_paths = len(walkers) < _FEW_PATHS
    while has_few_paths and length >= _FIRST_LENGTH and step + _PIECES * length <= until:
        starts, mended = np.arange(_PIECES) * length, 0
        for episode in range(len(walkers)):
            pieces = np.repeat(walkers[episode : episode + 1], _PIECES)
            pieces["stream"], pieces["steps"] = skipped(pieces["stream"], starts), 0
            first = tape.offsets[episode] + step
            # One step short, so that no two pieces write to the same place.
            cut = tape._replace(offsets=first + starts)
            own = terms | {"work": _PIECES * length}
            yield from walk(world, chooser, pieces, cut, until=length - 1, **own)
            path = tape.states[first:]
            mended += _mend(world.slots, world.pairs.targets, walkers, episode, pieces, path)
        step += _PIECES * length
        yield _PIECES * len(walkers)
        if 2 * mended > _PIECES * length * len(walkers):  # walks hardly meet in this chain
            break
        length = min(8 * length + 1, _LONGEST, (until - step) // _PIECES)
    yield from walk(world, chooser, walkers, tape, until=until, **terms)


@kernel
def _mend(
    slots: Words, targets: Indices, walkers: Any, episode: int, pieces: Any, path: Indices
) -> int:
    """Take the walker through all the pieces, and say how many steps it had to take itself."""
    walker, length, mended = walkers[episode], pieces[0].steps + 1, 0
    stream, row, state = walker.stream, walker.row, walker.state
    for piece in range(len(pieces)):
        step, last = piece * length, (piece + 1) * length - 1
        while step <= last:
            if path[u64(step)] == state:
                stream, row, state = pieces[piece].stream, pieces[piece].row, pieces[piece].state
                step = last
            path[u64(step)] = state
            stream, bits = draw(stream)
            outcome, row = pick(slots, row, bits)
            state, step, mended = targets[outcome], step + 1, mended + 1
    walker.stream, walker.row, walker.state = stream, row, state
    walker.steps += len(pieces) * length
    return mended
