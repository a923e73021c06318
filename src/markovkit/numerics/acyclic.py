"""Values by backward induction, for models in which no state comes back once it is left."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from markovkit.numerics.arrays import Floats, Indices
from markovkit.numerics.jit import i64, kernel, u32, u64
from markovkit.numerics.pairs import Pairs, outcomes

_UNSEEN, _ON_THE_PATH, _DONE = range(3)
_MOST_SHARING = 8  # the pass sums a row for each pair that uses it, and a backup only once


class _Path(NamedTuple):
    """The states of a depth-first search, and the pair and outcome at which each one waits."""

    states: Indices
    pairs: Indices
    passed: Indices
    marks: NDArray[np.int8]  # by state


def acyclic_values(pairs: Pairs, rewards: Floats, discount: float) -> Floats | None:
    """The optimal values. None if backups cost less, or at the first cycle, which is soon met."""
    count, stored = pairs.n_states, len(pairs.targets) + pairs.n_pairs
    if pairs.n_rows < pairs.n_pairs and pairs.n_transitions() > _MOST_SHARING * stored:
        return None
    values = np.empty(count)
    states, at_pairs, passed = np.empty((3, count), np.int32)
    path = _Path(states, at_pairs, passed, np.zeros(count, np.int8))
    return values if _induct(pairs, rewards, discount, path, values) else None


@kernel
def _induct(pairs: Pairs, rewards: Floats, discount: float, path: _Path, values: Floats) -> bool:
    count = len(values)
    # Where states are numbered in time, starting from the right end leaves nothing to search.
    first, last = outcomes(pairs, pairs.first_pair[0]), count - 1
    runs_forwards = len(first) > 0 and pairs.targets[first.start] > 0
    for step in range(count):
        state, passed, depth = last - step if runs_forwards else step, 0, 0
        pair = pairs.first_pair[state]
        if path.marks[state] == _DONE:
            continue
        path.marks[state], values[state] = _ON_THE_PATH, -np.inf
        while True:
            row, unseen = outcomes(pairs, pair), -1
            # A long row is read for a way back, then for its unseen targets, then for its sum.
            ahead, leaving, is_resumed = 0.0, 0.0, passed > 0
            for outcome in range(u64(row.start) + u64(passed), u64(row.stop)):
                target = u32(pairs.targets[outcome])
                if path.marks[target] == _DONE:
                    ahead += pairs.probabilities[outcome] * values[target]
                    leaving += pairs.probabilities[outcome]
                elif path.marks[target] == _UNSEEN:
                    if unseen < 0:
                        unseen, passed = i64(target), i64(outcome) - i64(row.start)
                    if is_resumed:
                        break
                elif target != state:
                    return False
            if unseen >= 0:
                path.states[depth], path.pairs[depth], path.passed[depth] = state, pair, passed
                state, pair, passed, depth = unseen, pairs.first_pair[unseen], 0, depth + 1
                path.marks[state], values[state] = _ON_THE_PATH, -np.inf
                continue
            if passed:
                passed = 0
                continue
            escape = 1 - discount + discount * leaving if len(row) else 1.0
            worth = (rewards[u32(pair)] + discount * ahead) / escape
            values[u32(state)], pair = max(values[u32(state)], worth), pair + 1
            if pair == pairs.first_pair[u32(state + 1)]:
                path.marks[state], depth = _DONE, depth - 1
                if depth < 0:
                    break
                state, pair = i64(path.states[depth]), i64(path.pairs[depth])
                passed = i64(path.passed[depth])
    return True
