"""markovkit solve"""

from functools import partial

import markovkit as mk
from markovkit.cli.groups import with_groups
from markovkit.cli.options import Effort, Question, Scale, Source
from markovkit.cli.output import Output
from markovkit.cli.ranks import session_on_ranks


@with_groups
def solve(source: Source, question: Question, effort: Effort, scale: Scale, output: Output) -> None:
    """Find the best policy, and the value of every state."""
    with session_on_ranks(scale.mpi) as world:
        from markovkit.cli.answers import answer
        from markovkit.numerics.team import Team

        model = source.read_any(world)
        if isinstance(model, mk.POMDP):
            output.check([".npz"], source.model)
        else:
            output.check_table(source.model, or_json=True)
        solver = partial(mk.solve, **scale.keywords(model, world))
        answer(solver, model, source, question, effort, output, Team(world).rank)
