"""What markovkit raises and warns of when the input is at fault."""

import os
import sys
import warnings
from collections.abc import Sequence

_PACKAGE = os.path.dirname(__file__) + os.sep


class ModelError(ValueError):
    """Bad input. The message says where, what is wrong and what to do about it.

    `unmatched` holds the names of states that were given but not found, where that is the fault.
    """

    def __init__(self, message: str, *, unmatched: Sequence[object] = ()) -> None:
        super().__init__(message)
        self.unmatched = unmatched


class ModelNote(UserWarning):
    """Input was accepted after a repair or a choice that its owner should know of."""


def note(message: str) -> None:
    """Warn at the user's own line, which Python shows with the note."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, ModelNote, stacklevel=level)
