"""When a kernel is interpreted, when it is loaded from the disk, and when it is compiled.

A kernel that is on the disk is loaded. Any other is interpreted, until that has cost the process a
share of what compiling would have (ski rental). From then on the process compiles whatever it
lacks. Numba asks here only for arguments that it has no code for, so compiled calls pay nothing.
"""

import logging
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property, partial
from types import FunctionType
from typing import Any

import numpy as np
from numba import types
from numba.core import caching, config, dispatcher, event, registry

from markovkit.numerics.interpreter import MOST_CREDIT, interpret

_FEW_ITEMS = 10_000  # reordering a sum of no more saves a few microseconds
_FEW_TRANSITIONS = 10_000  # in all the models that a program solves before it counts as a loop
_FEW_SOLVES = 20  # so many are a lesson and no loop, whatever their size

_is_asked_to_compile = os.environ.get("MARKOVKIT_COMPILE", "0") not in ("", "0")
_may_interpret = not _is_asked_to_compile
_transitions_left: float = _FEW_TRANSITIONS
_interpreted: set["Kernel"] = set()


def stop_interpreting(*, quietly: bool = False) -> None:
    """Compile every kernel that is called from now on."""
    global _may_interpret, _is_asked_to_compile
    _may_interpret, _is_asked_to_compile = False, _is_asked_to_compile or quietly


def foresee(kernel: Any, work: float) -> None:
    """Do not begin to interpret a kernel whose work is known to be too much."""
    if work > MOST_CREDIT:
        kernel.is_hot = True


def count_solve(transitions: int) -> None:
    """A program that keeps on solving is worth compiling for, however little it still lacks.

    Only what it has used so far is compiled: a small job of another kind need not wait.
    """
    global _transitions_left
    _transitions_left -= min(transitions, _FEW_TRANSITIONS // _FEW_SOLVES)
    if _transitions_left < 0:
        _transitions_left = _FEW_TRANSITIONS
        for kernel in _interpreted.copy():  # another thread may be adding to it
            kernel.is_hot = True


def expect_one_question() -> None:
    """The process ends with its answer, so several solves are no sign of a loop."""
    global _transitions_left
    _transitions_left = np.inf


def can_save() -> bool:
    """Whether kernels are compiled at all, and some folder will take them."""
    return not config.DISABLE_JIT and isinstance(Kernel(can_save)._cache, _Cache)


def is_cold(kernel: Callable[..., Any]) -> bool:
    """Whether this is a kernel that has never been compiled, and may yet be interpreted."""
    return _may_interpret and isinstance(kernel, Kernel) and not kernel.has_code()


@cache
def _explain_the_wait() -> None:
    if not _is_asked_to_compile:
        later = (
            "they are kept for later runs. `markovkit compile` does all of them ahead."
            if can_save()
            else "will in every run, until NUMBA_CACHE_DIR names a folder that you may write to."
        )
        logging.getLogger("markovkit").warning(
            "Compiling kernels for this much work. It takes some seconds, and %s", later
        )


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    """A damaged file or a full disk only costs compiling again."""

    def exists(self) -> bool:
        return os.path.exists(self._cache_file._index_path)

    def holds(self, signature: Any, codegen: Any) -> bool:
        try:
            return self._index_key(signature, codegen) in self._cache_file._load_index()
        except Exception:  # unpickling may raise anything
            return False

    def load_overload(self, *signature: Any) -> Any:
        try:
            return super().load_overload(*signature)
        except Exception:
            return self._forget()

    def save_overload(self, *compiled: Any) -> None:
        try:
            super().save_overload(*compiled)
        except OSError:
            self._forget()  # the index may now name a file that holds other code
        except RuntimeError as error:
            if "no compiled object" in str(error):  # LLVM's callback swallowed a Ctrl-C
                raise KeyboardInterrupt from None
            raise

    def _forget(self) -> None:
        with suppress(OSError):
            os.unlink(self._cache_file._index_path)


class Kernel(registry.CPUDispatcher):  # type: ignore[misc]
    is_hot = False

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        with suppress(RuntimeError):  # raised where no cache folder is writable
            self._cache = _Cache(self.py_func)

    def has_code(self) -> bool:
        """For any arguments, in memory or on the disk."""
        return bool(self.overloads) or (isinstance(self._cache, _Cache) and self._cache.exists())

    def _has_code_for(self, signature: tuple[Any, ...]) -> bool:
        return signature in self.overloads or (
            isinstance(self._cache, _Cache)
            and self._cache.holds(signature, self.targetctx.codegen())
        )

    def for_arguments(self, examples: tuple[Any, ...]) -> Callable[..., Any]:
        signature = self._signature(examples)
        if not self._is_interpreted(examples):
            return self.compile(signature)  # type: ignore[no-any-return]
        return partial(self._interpret, cache(lambda: self.compile(signature)))

    def _compile_for_args(self, *arguments: Any) -> Any:
        """What Numba is to call with these arguments."""
        compiled = partial(super()._compile_for_args, *arguments)
        if self._is_interpreted(arguments):
            return partial(self._interpret, compiled)
        return compiled()

    def _signature(self, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(
            types.Omitted(x.value) if isinstance(x, dispatcher.OmittedArg) else self.typeof_pyval(x)
            for x in arguments
        )

    def _is_interpreted(self, arguments: tuple[Any, ...]) -> bool:
        if _is_asked_to_compile:
            return False
        if self.has_code() and self._has_code_for(self._signature(arguments)):
            return False
        if _may_interpret and not self.is_hot:
            _interpreted.add(self)
            return True
        _explain_the_wait()
        return False

    def _interpret(self, compiled: Callable[[], Any], *arguments: Any) -> Any:
        if _may_interpret:
            given = tuple(x.value if isinstance(x, dispatcher.OmittedArg) else x for x in arguments)
            _stopwatch.on_start()
            try:
                return interpret(self, given)
            except Exception:  # nothing was changed, and the compiled kernel has the last word
                stop_interpreting()
            finally:
                _stopwatch.on_end()
        _explain_the_wait()
        return compiled()(*arguments)


class ReorderingKernel(Kernel):
    """Sums are reordered only in large arguments, so small ones get one result in either tier."""

    def __call__(self, *arguments: Any) -> Any:
        if _has_long_array(arguments):
            return Kernel.__call__(self, *arguments)
        return self.in_order(*arguments)

    def has_code(self) -> bool:
        return super().has_code() or self.in_order.has_code()

    @cached_property
    def in_order(self) -> Kernel:
        loop = self.py_func
        steps = {name: step.in_order for name, step in reordering_steps(loop).items()}
        copy = FunctionType(loop.__code__, loop.__globals__ | steps, None, loop.__defaults__)
        copy.__qualname__ = f"{loop.__qualname__}_in_order"
        return Kernel(copy, targetoptions=self.targetoptions | {"fastmath": False})


def reordering_steps(loop: Any) -> dict[str, ReorderingKernel]:
    named = {name: loop.__globals__.get(name) for name in loop.__code__.co_names}
    return {name: step for name, step in named.items() if isinstance(step, ReorderingKernel)}


def _has_long_array(arguments: tuple[Any, ...]) -> bool:
    for argument in arguments:
        if isinstance(argument, np.ndarray):
            if argument.size > _FEW_ITEMS:
                return True
        elif isinstance(argument, tuple) and _has_long_array(argument):
            return True
    return False


class _Stopwatch(event.Listener):  # type: ignore[misc]
    """Adds up the time for which any thread is interpreting, compiling or loading a kernel."""

    def __init__(self) -> None:
        self.seconds, self.depth, self.since, self._lock = 0.0, 0, 0.0, threading.Lock()

    def on_start(self, _: Any = None) -> None:
        with self._lock:
            self.since = self.since if self.depth else time.monotonic()
            self.depth += 1

    def on_end(self, _: Any = None) -> None:
        with self._lock:
            self.depth = max(self.depth - 1, 0)
            self.seconds += 0.0 if self.depth else time.monotonic() - self.since


_stopwatch = _Stopwatch()
event.register("numba:compiler_lock", _stopwatch)


def clock() -> float:
    """Seconds on a clock that does not count what a warm cache would have saved."""
    return time.monotonic() - _stopwatch.seconds
