"""The command line: it parses, calls and prints.

A command's module imports the library inside its function, so that `--help` stays quick.
"""

import gc
import sys

import typer

from markovkit.cli.commands.analyze import analyze
from markovkit.cli.commands.compare import compare
from markovkit.cli.commands.compile import compile
from markovkit.cli.commands.convert import convert
from markovkit.cli.commands.fit import fit
from markovkit.cli.commands.frontier import frontier
from markovkit.cli.commands.improve import improve
from markovkit.cli.commands.learn import learn
from markovkit.cli.commands.report import report
from markovkit.cli.commands.sensitivity import sensitivity
from markovkit.cli.commands.simulate import simulate
from markovkit.cli.commands.solve import evaluate, solve
from markovkit.cli.parsing import Command, with_groups
from markovkit.cli.session import stop_at_lost_interrupt

app = typer.Typer(
    help="Solve finite Markov models, with bounds that hold.",
    epilog="Exit status: 0 done, 2 bad input, 3 not converged, 130 interrupted.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # Rich's help pages take longer to import than all the rest
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (
    solve,
    evaluate,
    frontier,
    sensitivity,
    analyze,
    simulate,
    compare,
    fit,
    improve,
    learn,
    convert,
    report,
    compile,
):
    app.command(cls=Command)(with_groups(command))


def main() -> None:
    sys.unraisablehook = stop_at_lost_interrupt
    # Numba's imports make many objects that are never garbage; do not keep searching them.
    gc.set_threshold(200_000)
    try:
        app(prog_name="markovkit")
    finally:
        gc.freeze()
