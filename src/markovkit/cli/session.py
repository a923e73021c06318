"""What surrounds every command, in one process or on MPI ranks: notes, errors, exit status."""

import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from typing import Any, NoReturn

import typer

import markovkit as mk
from markovkit.cli.terminal import note, tell
from markovkit.errors import ModelError, ModelNote

BAD_INPUT, NOT_CONVERGED, INTERRUPTED = 2, 3, 130
_COLOUR = re.compile(r"\x1b\[\d+m")  # Gymnasium paints its warnings
_ONE_NAME = 'A flag takes one name, such as 4 or "(0, 2)". Repeat the flag for several.'


@contextmanager
def session() -> Iterator[None]:
    from markovkit.numerics.dispatch import expect_one_question

    expect_one_question()
    try:
        with _warnings_as_notes():
            yield
    except ModelError as error:
        from markovkit.models.build.coerce import TUPLE_HINT

        hint = f"\n{_ONE_NAME}" if _has_joined_names(error) else ""
        _leave(f"Error: {str(error).replace(TUPLE_HINT, _ONE_NAME)}{hint}", BAD_INPUT)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        _leave(f"Error: {place}{error.strerror or error}", BAD_INPUT)
    except MemoryError:
        _leave("Error: there is not enough memory for a model of this size.", BAD_INPUT)
    except BaseException as error:
        # Ctrl-C during an import or a compiled call arrives wrapped in another error.
        if any(isinstance(cause, KeyboardInterrupt) for cause in _causes(error)):
            _leave("Interrupted.", INTERRUPTED)
        if isinstance(error, mk.NotConverged):
            _leave(f"Error: {error}", NOT_CONVERGED)
        raise


@contextmanager
def session_on_ranks(uses_mpi: bool) -> Iterator[Any]:
    """Yield the communicator, or None. Rank 0 alone is heard, and tells of any rank's error."""
    from markovkit.numerics.parallel import RowDistribution

    with session():
        communicator = _world() if uses_mpi else None
    with ExitStack() as stack:
        if (comm := RowDistribution(communicator)).rank:
            nowhere = stack.enter_context(open(os.devnull, "w"))
            stack.enter_context(redirect_stdout(nowhere))
            stack.enter_context(redirect_stderr(nowhere))
        with session(), comm.collective_errors():
            yield communicator


def _world() -> Any:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # the second if it finds no MPI library
        raise ModelError(
            f"--mpi needs mpi4py and an MPI library ({str(error).splitlines()[0]}). "
            "Install them with: pip install 'markovkit[mpi]' mpich"
        ) from None
    return MPI.COMM_WORLD


def stop_at_lost_interrupt(unraisable: Any) -> None:
    """For `sys.unraisablehook`. Python drops a Ctrl-C that lands in a callback of the compiler."""
    if isinstance(unraisable.exc_value, KeyboardInterrupt):
        tell("Interrupted.")
        os._exit(INTERRUPTED)
    sys.__unraisablehook__(unraisable)


def _leave(message: str, status: int) -> NoReturn:
    tell(message)
    raise typer.Exit(status)


def _has_joined_names(error: ModelError) -> bool:
    """Whether a name that was not found looks like several, as in --avoid 4,8."""
    faults = (cause for cause in _causes(error) if isinstance(cause, ModelError))
    return any(
        isinstance(name, str) and "," in name for fault in faults for name in fault.unmatched
    )


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error itself, and those that it wraps."""
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


@contextmanager
def _warnings_as_notes() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter("always", ModelNote)
        warnings.showwarning = lambda message, *_: note(_COLOUR.sub("", str(message)))
        yield
