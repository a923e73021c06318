"""The forward-backward algorithm (Rabiner 1989, "A tutorial on hidden Markov models").

    alpha_t = (alpha_{t-1} P) * e_t        beta_{t-1} = P (e_t * beta_t)

Ours rescales each step, and smooths in the array that the filter filled. Rescaling alone can round
a state to zero that later evidence would bring back. So the filter gives up where a state's
predicted chance is under 1e-80, or a step's under 1e-40, and the passes run on logarithms instead.
Short of that nothing underflows, and raising evidence to 1e-140 moves no prediction by 1e-20 of it.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from markovkit.numerics.arrays import Floats, Indices, frozen
from markovkit.numerics.jit import fma, i64, inline, kernel, u64
from markovkit.numerics.trellis.steps import BEGINS, Impossible, Matrices, Moves, Trellis

_LEAST_PREDICTED, _LEAST_STEP = 1e-80, 1e-40
_MOST_COUNTED_IN_PLACE = 16  # states; the flows among more are a product of matrices


class Expectations(NamedTuple):
    log_likelihood: float
    posteriors: Floats  # [step, state]
    flows: Floats  # [move, state, next state]: how often each is expected to have been made


def log_likelihood(trellis: Trellis) -> float:
    return _filter(trellis, None)[0]


def filtered(trellis: Trellis) -> Floats:
    """Each state's chance [step, state], given what was seen up to that step."""
    beliefs = np.empty((len(trellis), len(trellis.start)))
    if _filter(trellis, beliefs)[1]:
        return np.exp(beliefs, out=beliefs)
    for part in trellis.stretches:
        beliefs[part] /= (beliefs[part] @ np.ones(beliefs.shape[1]))[:, None]
    return beliefs


def smoothed(trellis: Trellis) -> Floats:
    """The same, given the whole sequence."""
    beliefs = np.empty((len(trellis), len(trellis.start)))
    if not _filter(trellis, beliefs)[1]:
        _smooth(trellis, beliefs, np.empty((0, 0, 0)), np.empty(0))
        return beliefs
    matrices, carried = trellis.moves.backward.logs(), np.zeros((2, len(trellis.start)))
    for part in reversed(trellis.stretches):
        table, codes, _ = trellis.witness(part, True)
        _backward_logs(matrices, trellis.moves_in(part), table, codes, carried, beliefs[part])
    return beliefs


def expectations(trellis: Trellis, weights: Floats | None = None) -> Expectations:
    """The E step, for dense moves whose chances are not extreme. `weights` are by step."""
    beliefs = np.empty((len(trellis), len(trellis.start)))
    weights = np.empty(0) if weights is None else weights
    total, flows = _scaled_filter(trellis, beliefs, weights), np.zeros(trellis.moves.matrices.shape)
    if total is None:
        return Expectations(-np.inf, beliefs, flows)
    _smooth(trellis, beliefs, flows, weights)
    return Expectations(total, beliefs, flows * trellis.moves.matrices)


def predicted_logs(moves: Moves, move: int, logs: Floats) -> Floats:
    """The filter's step on logarithms, before anything is seen."""
    after = np.empty(len(logs))
    _log_product(moves.forward_logs, move, np.array(logs), after)
    return after


def _filter(trellis: Trellis, beliefs: Floats | None) -> tuple[float, bool]:
    """The log-likelihood, and whether `beliefs` hold logarithms rather than multiples."""
    if trellis.moves.least >= _LEAST_STEP:
        total = _scaled_filter(trellis, beliefs, np.empty(0))
        if total is not None:
            return total, False
    with np.errstate(divide="ignore"):
        start, total = np.log(trellis.start), 0.0
    matrices, carried = trellis.moves.forward_logs, np.zeros((2, len(start)))
    for part in trellis.stretches:
        table, codes, shifts = trellis.witness(part, True)
        kept = np.empty((len(codes), len(start))) if beliefs is None else beliefs[part]
        moves = trellis.moves_in(part)
        done, gain = _forward_logs(matrices, start, moves, table, codes, carried, kept)
        if done < len(codes):
            raise Impossible(part.start + done)
        total += gain + float(shifts.sum())
    return total, True


def _scaled_filter(trellis: Trellis, beliefs: Floats | None, weights: Floats) -> float | None:
    start, total = frozen(trellis.start, np.float64), 0.0
    fixed, carried = (trellis.unrolled(), trellis.moves.forward, start), np.ones((2, len(start)))
    for part in trellis.stretches:
        (table, codes, shifts), moves = trellis.scaled(part)
        kept = np.empty((len(codes), len(start))) if beliefs is None else beliefs[part]
        total += _forward(*fixed, moves, table, codes, carried, kept)
        if math.isnan(total):
            return None
        total += float(shifts.sum())
        if len(weights):  # a step's belief adds up to its chance
            logs = np.log(kept.sum(axis=1)) + (shifts if len(shifts) else 0)
            total += float((weights[part] - 1) @ logs)
    return total


def _smooth(trellis: Trellis, beliefs: Floats, flows: Floats, weights: Floats) -> None:
    n = beliefs.shape[1]
    is_product = len(flows) == 1 and n > _MOST_COUNTED_IN_PLACE
    fixed, carried = (trellis.unrolled(), trellis.moves.backward), np.ones((2, n))
    following = BEGINS
    for part in reversed(trellis.stretches):
        (table, codes, _), moves = trellis.scaled(part)
        moves = np.concatenate((moves, [following]), dtype=np.int32)
        factors = np.zeros((2, len(codes) * is_product, n))
        counts = flows[: 0 if is_product else None], factors, frozen(weights[part], np.float64)
        _backward(*fixed, moves, table, codes, carried, beliefs[part], *counts)
        following = moves[0]
        if is_product:
            flows[0] += factors[0].T @ factors[1]


@inline
def _product(unrolled: Any, matrices: Matrices, move: int, vector: Floats, out: Floats) -> None:
    n, dense = len(unrolled) or len(out), matrices.dense
    base = u64(move * n * n)
    if len(unrolled) or (n < 8 and len(dense)):
        for j in range(n):
            total = vector[0] * dense[base + u64(j)]
            for i in range(1, n):
                total = fma(vector[i], dense[base + u64(i * n + j)], total)
            out[j] = total
    elif len(dense):
        for j in range(n):
            out[j] = 0.0
        for i in range(0, n - 3, 4):  # four rows for each pass over `out`
            a, b, c, d = vector[i], vector[i + 1], vector[i + 2], vector[i + 3]
            row, w = base + u64(i * n), u64(n)
            for k in range(w):
                at = row + k
                total = fma(b, dense[at + w], fma(a, dense[at], out[k]))
                out[k] = fma(d, dense[at + w + w + w], fma(c, dense[at + w + w], total))
        for i in range(n - n % 4, n):
            a, row = vector[i], base + u64(i * n)
            for k in range(u64(n)):
                out[k] = fma(a, dense[row + k], out[k])
    else:
        for j in range(n):
            total, column = 0.0, u64(move * n + j)
            for at in range(u64(matrices.first[column]), u64(matrices.first[column + u64(1)])):
                total = fma(vector[u64(matrices.rows[at])], matrices.entries[at], total)
            out[j] = total


@kernel
def _forward(
    unrolled: Any,
    matrices: Matrices,
    start: Floats,
    moves: Indices,
    table: Floats,
    codes: Indices,
    carried: Floats,
    beliefs: Floats,
) -> float:
    """The log-likelihood, or NaN. A belief is rescaled a step late, while the product runs."""
    belief, ahead = carried[0], carried[1]
    n, total, chance, logs = len(unrolled) or len(start), 0.0, 1.0, 0.0
    for j in range(n):
        total += belief[j]
    for step in range(len(codes)):
        scale, code, is_faint = 1 / total, codes[step], False
        if moves[step] == BEGINS:
            scale = 1.0
            for j in range(n):
                ahead[j] = start[j]
        else:
            _product(unrolled, matrices, moves[step], belief, ahead)
        total = 0.0
        for j in range(n):
            predicted = ahead[j] * scale
            is_faint |= (predicted > 0) & (predicted < _LEAST_PREDICTED)
            belief[j] = beliefs[step, j] = joint = predicted * table[code, j]
            total += joint
        if is_faint or total < _LEAST_STEP:
            return np.nan
        chance *= total
        if chance < 1e-250:
            chance, logs = 1.0, logs + math.log(chance)
    return logs + math.log(chance)


@kernel
def _backward(
    unrolled: Any,
    matrices: Matrices,
    moves: Indices,
    table: Floats,
    codes: Indices,
    carried: Floats,
    beliefs: Floats,
    flows: Floats,
    factors: Floats,
    weights: Floats,
) -> None:
    """`later` is the next step's evidence times its beta, and `moves` has that step's too."""
    later, beta = carried[0], carried[1]
    n = len(unrolled) or len(beta)
    for back in range(len(codes)):
        step = u64(len(codes) - 1 - back)
        move, code, total = moves[step + u64(1)], codes[step], 0.0
        if move == BEGINS:
            for i in range(n):
                beta[i] = 1.0
        else:
            _product(unrolled, matrices, move, later, beta)
        for i in range(n):
            total = fma(beliefs[step, i], beta[i], total)
        scale = 1 / total
        share = scale * weights[step] if len(weights) else scale
        if move != BEGINS and len(flows):
            for i in range(n):
                mass = beliefs[step, i] * share
                for j in range(n):
                    flows[u64(move), i, j] = fma(mass, later[j], flows[u64(move), i, j])
        elif move != BEGINS and factors.shape[1]:
            for i in range(n):
                factors[0, step, i], factors[1, step, i] = beliefs[step, i] * share, later[i]
        for i in range(n):
            mass, rest = beliefs[step, i], beta[i]
            # The beta of a state that cannot be reached might overflow.
            later[i] = (rest * table[code, i] if mass > 0 else 0.0) * scale
            beliefs[step, i] = mass * rest * share


@kernel
def _log_product(matrices: Matrices, move: int, vector: Floats, out: Floats) -> None:
    n, is_dense = len(out), len(matrices.dense) > 0
    for j in range(n):
        first = 0 if is_dense else matrices.first[move * n + j]
        largest, total = -np.inf, 0.0
        for at in range(first, n if is_dense else matrices.first[move * n + j + 1]):
            if is_dense:
                term = vector[at] + matrices.dense[(move * n + at) * n + j]
            else:
                term = vector[matrices.rows[at]] + matrices.entries[at]
            if term > largest:
                largest, total = term, total * math.exp(largest - term) + 1
            elif term > largest - 40:
                total += math.exp(term - largest)
        out[j] = largest + math.log(total) if total else -np.inf


@inline
def _normalize_logs(logs: Floats) -> float:
    """Take off the logarithm of the sum, and return it."""
    largest, total = -np.inf, 0.0
    for log in logs:
        largest = max(largest, log)
    for log in logs:
        total += math.exp(log - largest)
    rest = math.log(total)
    for i in range(len(logs)):
        logs[i] = logs[i] - largest - rest
    return largest + rest


@kernel
def _forward_logs(
    matrices: Matrices,
    start: Floats,
    moves: Indices,
    table: Floats,
    codes: Indices,
    carried: Floats,
    beliefs: Floats,
) -> tuple[int, float]:
    """The steps that were possible, and their log-likelihood."""
    belief, ahead, total = carried[0], carried[1], 0.0
    for step in range(len(codes)):
        if moves[step] != BEGINS:
            _log_product(matrices, i64(moves[step]), belief, ahead)
        for j in range(len(start)):
            belief[j] = (start[j] if moves[step] == BEGINS else ahead[j]) + table[codes[step], j]
        total += _normalize_logs(belief)
        if math.isnan(total):
            return step, total
        for j in range(len(start)):
            beliefs[step, j] = belief[j]
    return len(codes), total


@kernel
def _backward_logs(
    matrices: Matrices,
    moves: Indices,
    table: Floats,
    codes: Indices,
    carried: Floats,
    beliefs: Floats,
) -> None:
    beta, later = carried[0], carried[1]
    for step in range(len(codes) - 1, -1, -1):
        for i in range(len(beta)):
            beliefs[step, i] += beta[i]
        total = _normalize_logs(beliefs[step])
        for i in range(len(beta)):
            beliefs[step, i] = math.exp(beliefs[step, i])
            later[i], beta[i] = beta[i] - total + table[codes[step], i], 0.0
        if moves[step] != BEGINS:
            _log_product(matrices, i64(moves[step]), later, beta)
