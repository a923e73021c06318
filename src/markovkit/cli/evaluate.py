"""markovkit evaluate"""

from functools import partial

import markovkit as mk
from markovkit.cli.groups import with_groups
from markovkit.cli.options import Effort, OtherwiseOption, PolicyOption, Question, Scale, Source
from markovkit.cli.output import Output
from markovkit.cli.ranks import session_on_ranks


@with_groups
def evaluate(
    source: Source,
    *,
    policy: PolicyOption,
    otherwise: OtherwiseOption = None,
    question: Question,
    effort: Effort,
    scale: Scale,
    output: Output,
) -> None:
    """Find the value of every state under a policy of your own."""
    with session_on_ranks(scale.mpi) as world:
        from markovkit.cli.answers import answer
        from markovkit.cli.policies import read_policy
        from markovkit.numerics.team import Team

        output.check_table(source.model, policy, otherwise, or_json=True)
        model = source.read(world)
        chosen = read_policy(model, policy, otherwise)
        solver = partial(mk.evaluate, policy=chosen, **scale.keywords(model, world))
        answer(solver, model, source, question, effort, output, Team(world).rank)
