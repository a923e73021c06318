"""Show on standard error how long work is going. Short work shows nothing."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from time import monotonic
from typing import Any

from markovkit.cli.terminal import tell
from markovkit.planning.settings import Progress

QUIET_SECONDS = 1.0
_SECONDS_BETWEEN_LINES = 5.0  # in a log, where a line cannot be redrawn


@contextmanager
def showing_progress() -> Iterator[Callable[[Progress], None]]:
    began = monotonic()
    due = began + QUIET_SECONDS

    @cache
    def spinner() -> Any:
        from rich.console import Console

        return stack.enter_context(Console(stderr=True).status(""))

    def update(progress: Progress) -> None:
        nonlocal due
        if (now := monotonic()) < due:
            return
        if sys.stderr.isatty():
            spinner().update(_describe(progress, now - began))
        else:
            tell(_describe(progress, now - began))
            due = now + _SECONDS_BETWEEN_LINES

    with ExitStack() as stack:
        yield update


def _describe(progress: Progress, seconds: float) -> str:
    facts = [f"{seconds:.0f} s", f"round {progress.rounds:,}"]
    if progress.fraction is not None:
        facts.append(f"{progress.fraction:.0%} done")
    if progress.error is not None:
        facts.append(f"error at most {progress.error:.1e}")
    return f"Solving: {', '.join(facts)}"
