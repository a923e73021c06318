"""markovkit compile"""

from markovkit.cli.session import session
from markovkit.cli.terminal import show, tell


def compile() -> None:
    """Compile all kernels now, so that no later run waits."""
    with session():
        from markovkit.errors import ModelError
        from markovkit.numerics.dispatch import can_save, stop_interpreting
        from markovkit.rehearsal import JOBS, rehearse

        if not can_save():
            raise ModelError(
                "Compiled kernels cannot be kept. Set NUMBA_CACHE_DIR to a folder that you may "
                "write to, and leave NUMBA_DISABLE_JIT unset."
            )
        stop_interpreting(quietly=True)
        for number, topic in enumerate(JOBS, 1):
            tell(f"Compiling {number} of {len(JOBS)}: {topic}")
            rehearse(topic)
        show(["The kernels are compiled."])
