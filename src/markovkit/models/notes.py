"""Tell users of a repair or a choice that was made for them."""

import os
import sys
import warnings
from pathlib import Path

from markovkit.errors import ModelNote

_PACKAGE = f"{Path(__file__).parents[1]}{os.sep}"


def note(message: str) -> None:
    """Warn at the user's own line, which Python shows with the note."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, ModelNote, stacklevel=level)
