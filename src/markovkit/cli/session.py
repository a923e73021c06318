"""What surrounds every command: notes, errors and the exit status."""

import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import typer

from markovkit.cli.terminal import note, tell
from markovkit.errors import ModelError, ModelNote

BAD_INPUT, NOT_CONVERGED, INTERRUPTED = 2, 3, 130

_COLOUR = re.compile(r"\x1b\[\d+m")  # Gymnasium paints its warnings


@contextmanager
def session() -> Iterator[None]:
    try:
        with _warnings_as_notes(), _announcing_compilation():
            yield
    except ModelError as error:
        _leave(f"Error: {error}", BAD_INPUT)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        _leave(f"Error: {place}{error.strerror or error}", BAD_INPUT)
    except MemoryError:
        _leave("Error: there is not enough memory for a model of this size.", BAD_INPUT)
    except BaseException as error:
        # Ctrl-C during an import or a compiled call arrives wrapped in another error.
        if not _was_interrupted(error):
            raise
        _leave("Interrupted.", INTERRUPTED)


def stop_at_lost_interrupt(unraisable: Any) -> None:
    """For `sys.unraisablehook`. Python drops a Ctrl-C that lands in a callback of the compiler."""
    if isinstance(unraisable.exc_value, KeyboardInterrupt):
        tell("Interrupted.")
        os._exit(INTERRUPTED)
    sys.__unraisablehook__(unraisable)


def _leave(message: str, status: int) -> NoReturn:
    tell(message)
    raise typer.Exit(status)


def _was_interrupted(error: BaseException | None) -> bool:
    if error is None or isinstance(error, KeyboardInterrupt):
        return error is not None
    return _was_interrupted(error.__cause__ or error.__context__)


@contextmanager
def _warnings_as_notes() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter("always", ModelNote)
        warnings.showwarning = lambda message, *_: note(_COLOUR.sub("", str(message)))
        yield


def _announcing_compilation() -> Any:
    from numba.core import event

    class Announcer(event.Listener):  # type: ignore[misc]
        has_spoken = False

        def on_start(self, _: Any) -> None:
            if not self.has_spoken:
                self.has_spoken = True
                tell("Compiling kernels on their first use. Once saved, they load at once.")

        def on_end(self, _: Any) -> None:
            pass

    return event.install_listener("numba:compile", Announcer())
