"""Runs a kernel without compiling it, and gets the very bits that the compiled one would.

NumPy's scalars are slow, and promote and overflow otherwise than Numba's. So the kernel's source is
rewritten to work on Python's own numbers, which it reads from views of its arrays. Integers are
exact until they are cast: a kernel that means one to wrap round says `u64(a * b)`.

The work is metered. A call that runs out of credit, or meets anything else that it cannot do, is
undone and raises, and the caller compiles the kernel instead.
"""

import ast
import builtins
import inspect
import math
from collections.abc import Callable
from functools import partial
from textwrap import dedent
from threading import RLock
from types import ModuleType
from typing import Any

import numpy as np

from markovkit.numerics.plain_views import (
    Single,
    Unfit,
    as_numpy,
    as_plain,
    meter,
    single,
    to_fill,
    to_slice,
    undone_on_failure,
)
from markovkit.numerics.plain_views import by_numpy as by_numpy

# Work is counted in nodes of syntax trees, of which Python goes through 2 x 10^8 in a second.
_CREDIT_PER_NODE = 300_000  # that a kernel's source earns: about what compiling it takes
MOST_CREDIT = 300_000_000  # rather than wait longer each time, wait for the compiler once
_CALL = 3_000  # the work of getting in and out

# What kernels run in place of a function. One that is not listed must have a `py_func`.
BODIES: dict[Any, Callable[..., Any]] = {}
STAND_INS: dict[Any, Callable[..., Any]] = {}  # these are called as they are

_one_at_a_time = RLock()


def interpret(kernel: Any, arguments: tuple[Any, ...]) -> Any:
    """The kernel's result. If this raises, the arguments are as they were."""
    with _one_at_a_time, undone_on_failure():
        function = _translated(kernel)
        meter.credit -= _CALL
        if meter.credit < 0:
            raise Unfit
        return as_numpy(function(*as_plain(arguments)))


# Operations


def _method(name: str, value: Any, *arguments: Any) -> Any:
    return by_numpy(getattr(np.asarray(value), name), *arguments)


def _size(value: Any) -> Any:
    return len(value) if type(value) is memoryview else value.size


def _by_zero(top: float, zero: float) -> float:
    return top * math.copysign(math.inf, zero)


def _power(base: Any, exponent: Any) -> Any:
    """Numba takes whole powers by repeated squaring."""
    if not isinstance(exponent, int):
        return math.pow(base, exponent)
    if not 0 <= exponent <= 0x10000:
        raise Unfit
    result = 1
    while exponent:
        result *= base if exponent & 1 else 1
        base, exponent = base * base, exponent >> 1
    return result


def _of_libm(name: str) -> Callable[[float], float]:
    """Compiled code calls the C library as `math` does, but raises nothing. NumPy has its own."""
    function = getattr(math, name)

    def quietly(number: float) -> Any:
        if type(number) is Single:
            raise Unfit
        try:
            return function(number)
        except (ValueError, OverflowError):
            return by_numpy(getattr(np, name), float(number))

    return quietly


STAND_INS |= {
    getattr(module, name): _of_libm(name)
    for name in ("sqrt", "exp", "expm1", "log", "log1p", "log2")
    for module in (math, np)
}
STAND_INS |= {np.float64: float, np.float32: single, np.isnan: math.isnan}
# Others may round otherwise than Numba's, as `np.sum` does.
_EXACT = (np.empty, np.empty_like, np.zeros, np.zeros_like, np.ones, np.full, np.arange)
STAND_INS |= {same: partial(by_numpy, same) for same in (*_EXACT, np.sort, np.sign, np.hypot)}
_BUILTINS = (range, len, enumerate, zip, min, max, abs, int, float, bool, complex)
STAND_INS |= {same: same for same in (*_BUILTINS, math.isnan, math.isinf, math.isfinite, math.gcd)}
_METHODS = {"copy", "view", "astype"}
_CASTS = {kind: np.iinfo(kind) for kind in (np.uint32, np.uint64, np.int32, np.int64)}


# Translation

_functions: dict[Any, Any] = {}


def _translated(kernel: Any) -> Any:
    """The function that stands for a kernel. Its `work` is that of a call, apart from its loops."""
    if kernel not in _functions:
        if getattr(kernel, "targetoptions", {}).get("fastmath"):
            raise Unfit  # only the compiler knows the order of its sums
        source = BODIES.get(kernel) or kernel.py_func
        translator = _Translator(source)
        tree: Any = ast.parse(dedent(inspect.getsource(source.__code__)))
        [definition] = tree.body
        definition.decorator_list, definition.returns, definition.args.defaults = [], None, []
        for argument in definition.args.args:
            argument.annotation = None
        translator.generic_visit(definition)
        code = compile(ast.fix_missing_locations(tree), f"<{definition.name}>", "exec")
        exec(code, translator.names)
        function = translator.names[definition.name]
        function.__defaults__, function.work = source.__defaults__, translator.work
        _functions[kernel] = function
    return _functions[kernel]


_NO_VALUE = object()


class _Translator(ast.NodeTransformer):
    def __init__(self, source: Any) -> None:
        self._locals = {*source.__code__.co_varnames, *source.__code__.co_cellvars}
        self._globals = source.__globals__
        self.names: dict[str, Any] = {}  # the translation's globals
        self.work = 0  # of the loop or the function that is being read

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.expr | ast.stmt):
            self.work += 1
            meter.credit = min(meter.credit + _CREDIT_PER_NODE, MOST_CREDIT)
            if (value := self._global(node)) is not _NO_VALUE:
                return self._constant(as_plain(value))
        return super().visit(node)

    def _global(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Name) and node.id not in self._locals:
            return self._globals[node.id] if node.id in self._globals else vars(builtins)[node.id]
        if isinstance(node, ast.Attribute):
            module = self._global(node.value)
            return getattr(module, node.attr) if isinstance(module, ModuleType) else _NO_VALUE
        return _NO_VALUE

    def _constant(self, value: Any) -> ast.expr:
        if isinstance(value, int | float):
            return ast.Constant(value)
        self.names[name := f"_{len(self.names)}"] = value
        return ast.Name(name, ast.Load())

    def _call(self, function: Any, *arguments: ast.expr) -> ast.expr:
        return ast.Call(self._constant(function), list(arguments), [])

    def _kept(self, node: ast.expr) -> tuple[ast.expr, ast.expr]:
        """An expression, and one that gives its value again."""
        if isinstance(node, ast.Name | ast.Constant):
            return node, node
        self.names[name := f"_{len(self.names)}"] = None  # so that no other takes the name
        return ast.NamedExpr(ast.Name(name, ast.Store()), node), ast.Name(name, ast.Load())

    def visit_For(self, node: ast.For | ast.While) -> Any:
        outside, self.work = self.work, 0
        self.generic_visit(node)
        self.names.update(_meter=meter, _Unfit=Unfit)
        toll = f"_meter.credit -= {self.work}\nif _meter.credit < 0: raise _Unfit"
        node.body, self.work = ast.parse(toll).body + node.body, outside
        return node

    visit_While = visit_For

    def visit_Call(self, node: ast.Call) -> Any:
        callee, method = self._global(node.func), node.func
        node.args = arguments = [self.visit(argument) for argument in node.args]
        node.keywords = [self.visit(keyword) for keyword in node.keywords]
        if callee is _NO_VALUE:
            if not isinstance(method, ast.Attribute) or method.attr not in _METHODS:
                raise Unfit
            return self._call(partial(_method, method.attr), self.visit(method.value), *arguments)
        if callee in _CASTS:
            return self._cast(arguments[0], _CASTS[callee].min, _CASTS[callee].max)
        if callee in (min, max) and len(arguments) == 2:  # a call takes five times as long
            (a, a_again), (b, b_again) = map(self._kept, arguments)
            test = ast.Compare(a, [ast.Lt() if callee is max else ast.Gt()], [b])
            return ast.IfExp(test, b_again, a_again)
        if not (isinstance(callee, type) and issubclass(callee, tuple)):
            callee = STAND_INS.get(callee) or _translated(callee)
        self.work += getattr(callee, "work", 10)
        node.func = self._constant(callee)
        return node

    def _cast(self, number: ast.expr, least: int, most: int) -> ast.expr:
        if not (isinstance(number, ast.Constant) and type(number.value) is int):
            number = self._call(int, number)
        mask, shift = ast.Constant(most - least), ast.Constant(least)
        if not least:
            return ast.BinOp(number, ast.BitAnd(), mask)
        unsigned = ast.BinOp(ast.BinOp(number, ast.Sub(), shift), ast.BitAnd(), mask)
        return ast.BinOp(unsigned, ast.Add(), shift)

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        self.generic_visit(node)
        is_size = node.attr == "size" and isinstance(node.ctx, ast.Load)
        return self._call(_size, node.value) if is_size else node

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        self.generic_visit(node)
        indices = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        if not any(isinstance(index, ast.Slice) for index in indices):
            for index in indices[:-1]:
                node.value = ast.Subscript(node.value, index, ast.Load())
            return ast.Subscript(node.value, indices[-1], node.ctx)
        self.work += 40
        view = to_fill if isinstance(node.ctx, ast.Store) else to_slice
        return ast.Subscript(self._call(view, node.value), node.slice, node.ctx)

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        self.generic_visit(node)
        if isinstance(node.op, ast.Pow) and not isinstance(node.left, ast.Constant):
            return self._call(_power, node.left, node.right)
        if isinstance(node.op, ast.Div) and not isinstance(node.right, ast.Constant):
            (top, top_again), (bottom, bottom_again) = map(self._kept, (node.left, node.right))
            # `is not None` only has the numerator worked out first.
            first = ast.Compare(top, [ast.IsNot()], [ast.Constant(None)])
            test = bottom if top is top_again else ast.BoolOp(ast.And(), [first, bottom])
            quotient = ast.BinOp(top_again, ast.Div(), bottom_again)
            return ast.IfExp(test, quotient, self._call(_by_zero, top_again, bottom_again))
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        if not isinstance(node.op, ast.Div):
            return self.generic_visit(node)
        target = ast.unparse(node.target)
        return self.visit(ast.parse(f"{target} = {target} / ({ast.unparse(node.value)})").body[0])

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        return self.visit(ast.Assign([node.target], node.value) if node.value else ast.Pass())

    def visit_Invert(self, _: ast.Invert) -> Any:
        raise Unfit  # Python's ~True is -2
