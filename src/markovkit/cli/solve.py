"""markovkit solve"""

from functools import partial

import markovkit as mk
from markovkit.cli.groups import with_groups
from markovkit.cli.options import Effort, Output, Question, Scale, Source
from markovkit.cli.ranks import session_on_ranks


@with_groups
def solve(source: Source, question: Question, effort: Effort, scale: Scale, output: Output) -> None:
    """Find the best policy, and the value of every state."""
    with session_on_ranks(scale.mpi) as world:
        from markovkit.cli.answers import answer, check_output
        from markovkit.cli.belief_answers import check_policy_target
        from markovkit.numerics.team import Team

        model = source.read_any(world)
        check = check_policy_target if isinstance(model, mk.POMDP) else check_output
        check(output, source.model)
        method = partial(mk.solve, **scale.keywords(model, world))
        answer(method, model, source, question, effort, output, Team(world).rank)
