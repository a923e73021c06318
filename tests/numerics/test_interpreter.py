"""The interpreter is held to the compiled kernels, bit for bit."""

import importlib
import math
import pkgutil
from collections import Counter
from itertools import product

import numpy as np
import pytest

import markovkit
from markovkit.numerics import interpreter, threads
from markovkit.numerics.dispatch import Kernel, ReorderingKernel
from markovkit.numerics.interpreter import interpret
from markovkit.numerics.jit import fastmath_kernel, fma, i32, i64, kernel, record, u32, u64
from markovkit.numerics.plain_views import Unfit, meter
from markovkit.planning.pomdp import hsvi
from markovkit.rehearsal import JOBS, rehearse

AWKWARD = [0.0, -0.0, 0.1, -3.7, 1e-160, 5e-324, 1e300, -1.7e308, np.inf, -np.inf, np.nan]
FOR_RARE_MODELS = {"_move_up"}  # it waits for a POMDP that fills a gigabyte


@pytest.fixture(autouse=True)
def _credit(monkeypatch):
    monkeypatch.setattr(meter, "credit", 10**8)


@kernel
def arithmetic(a, b, c):
    ratios = a / b, (a + c) / (b * c), a**3, fma(a, b, c), fma(a, b, -(a * b))
    return ratios, min(a, b), max(a, b), np.log(a), math.exp(a), math.sqrt(b)


def test_floats_are_those_of_the_compiled_kernel():
    for numbers in product(AWKWARD, repeat=3):
        assert repr(interpret(arithmetic, numbers)) == repr(arithmetic(*numbers)), numbers


@kernel
def singles(numbers, double):
    numbers[2] = numbers[0] * numbers[1] + numbers[0] / numbers[1]
    mixed = numbers[0] * double, np.float32(double) + numbers[2]
    return -numbers[0] * numbers[1] - numbers[1], mixed


def test_single_precision_is_that_of_the_compiled_kernel():
    for numbers in np.random.default_rng(0).normal(size=(50, 3)).astype(np.float32):
        assert interpret(singles, (numbers.copy(), 0.1)) == singles(numbers, 0.1)


@kernel
def integers(small, words, flags):
    wrapped = u64(words[0] * words[0]) >> u64(7), i64(words[0]), i32(words[0]), u32(small[1])
    return wrapped, small[0] * small[0], u32(small[2]) - 1, flags[0] + flags[0], small[1] // 2


def test_integers_widen_and_wrap_as_in_the_compiled_kernel():
    given = np.int32([2**31 - 1, -5, 0]), np.uint64([2**64 - 3]), np.array([True])
    assert repr(interpret(integers, given)) == repr(integers(*given))


@kernel
def scribble(short, part, long, table, records, rounds):
    for at in range(rounds):
        short[at % 4] += 1
        part[0] += 1
        long[at % 3] += 1
        table[1, 1] += 1
        table[:, 0] = at
        records[at % 2].count += 1
        records[2] = records[0]


def test_a_call_that_runs_out_of_credit_changes_nothing(monkeypatch):
    short, records = np.zeros(4), np.zeros(3, record([("flag", "i4"), ("count", "f8")]))
    arrays = short, short[2:], np.zeros(100_000), np.zeros((2, 2)), records
    interpret(scribble, (*arrays, 5))
    before = [array.tobytes() for array in arrays]
    assert all(map(any, before))
    monkeypatch.setattr(meter, "credit", 100_000)
    with pytest.raises(Unfit):
        interpret(scribble, (*arrays, 10**12))
    assert [array.tobytes() for array in arrays] == before


@fastmath_kernel
def total(numbers):
    result = 0.0
    for at in range(len(numbers)):
        result += numbers[at]
    return result


def test_a_short_sum_is_never_reordered():
    numbers = np.random.default_rng(0).normal(size=5000)
    assert total(numbers) == interpret(total.in_order, (numbers,)) == numbers.cumsum()[-1]
    with pytest.raises(Unfit):
        interpret(total, (numbers,))


def all_kernels():
    for found in pkgutil.walk_packages(markovkit.__path__, "markovkit."):
        if not found.name.endswith("__main__"):
            names = vars(importlib.import_module(found.name))
            yield from (value for value in names.values() if isinstance(value, Kernel))


def arrays_in(value):
    if isinstance(value, tuple):
        return [array for item in value for array in arrays_in(item)]
    return [value] if isinstance(value, np.ndarray) else []


def bits(value):
    if isinstance(value, tuple | list):
        return [bits(item) for item in value]
    if not isinstance(value, np.ndarray):
        return repr(value)
    if value.dtype.names:
        return [bits(value[name]) for name in value.dtype.names]
    return (np.where(np.isnan(value), np.nan, value) if value.dtype == float else value).tobytes()


def with_steps(function, reached):
    """Add the function's code, and that of all that it names, to those reached."""
    body = getattr(function, "py_func", None)
    if body is not None:
        reached.add(body.__code__)
        for name in body.__code__.co_names:
            step = body.__globals__.get(name)
            if hasattr(step, "py_func") and step.py_func.__code__ not in reached:
                with_steps(step, reached)


@pytest.mark.slow
def test_the_rehearsal_reaches_every_kernel_and_the_interpreter_agrees_on_each(monkeypatch):
    calls, compared, reached, compiled = Counter(), set(), set(), Kernel.__call__

    def both(self, *arguments):
        calls[self] += 1
        arrays = [array for array in arrays_in(arguments) if array.flags.writeable]
        is_small = sum(array.nbytes for array in arrays) < 2**24
        if isinstance(self, ReorderingKernel) or calls[self] not in (1, 2, 10) or not is_small:
            return compiled(self, *arguments)
        before = [array.copy() for array in arrays]
        interpreter._translated(self)  # which must not fail
        meter.credit = 5_000_000
        try:
            expected = bits((interpret(self, arguments), arrays))
        except Unfit:
            return compiled(self, *arguments)
        for array, old in zip(arrays, before, strict=True):
            array[...] = old
        result = compiled(self, *arguments)
        assert bits((result, arrays)) == expected, self
        compared.add(self)
        return result

    monkeypatch.setattr(Kernel, "__call__", both)
    monkeypatch.setattr(Kernel, "for_arguments", lambda self, _: self)
    monkeypatch.setattr(threads, "is_cold", lambda _: True)  # so that blocks take turns
    monkeypatch.setattr(hsvi, "MEMORY", 2**20)
    for topic in JOBS:
        rehearse(topic)
        for called in calls:
            with_steps(called, reached)
        calls.clear()
    called_by_python = {k for k in all_kernels() if "no_cpython_wrapper" not in k.targetoptions}
    missed = {k.__name__ for k in called_by_python if k.py_func.__code__ not in reached}
    assert missed <= FOR_RARE_MODELS
    assert len(compared) > 100
