"""markovkit evaluate"""

from functools import partial
from typing import Annotated

from typer import Option

import markovkit as mk
from markovkit.cli.groups import with_groups
from markovkit.cli.options import Effort, Output, Question, Scale, Source
from markovkit.cli.ranks import session_on_ranks

PolicyOption = Annotated[
    str,
    Option(
        "--policy",
        metavar="POLICY",
        help="A table of state, action and perhaps probability; one action's name; or 'uniform'.",
    ),
]
OtherwiseOption = Annotated[
    str | None,
    Option(metavar="POLICY", help="What to do in the states that --policy leaves out."),
]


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
        from markovkit.cli.answers import answer, check_output
        from markovkit.cli.policies import read_policy
        from markovkit.numerics.team import Team

        check_output(output, source.model, policy, otherwise or policy)
        model = source.read(world)
        method = partial(
            mk.evaluate,
            policy=read_policy(model, policy, otherwise),
            **scale.keywords(model, world),
        )
        answer(method, model, source, question, effort, output, Team(world).rank)
