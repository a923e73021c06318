"""Run a command on all the ranks that mpiexec started."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from typing import Any

from markovkit.cli.session import session
from markovkit.errors import ModelError


@contextmanager
def session_on_ranks(uses_mpi: bool) -> Iterator[Any]:
    """Yield the communicator, or None. Rank 0 alone is heard, and tells of any rank's error."""
    from markovkit.numerics.team import Team

    with session():
        communicator = _world() if uses_mpi else None
    with ExitStack() as stack:
        if (team := Team(communicator)).rank:
            nowhere = stack.enter_context(open(os.devnull, "w"))
            stack.enter_context(redirect_stdout(nowhere))
            stack.enter_context(redirect_stderr(nowhere))
        with session(), team.together():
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
