"""markovkit solve"""

import markovkit as mk
from markovkit.cli.groups import with_groups
from markovkit.cli.options import Effort, Output, Question, Source
from markovkit.cli.session import session


@with_groups
def solve(source: Source, question: Question, effort: Effort, output: Output) -> None:
    """Find the best policy, and the value of every state."""
    with session():
        from markovkit.cli.answers import answer, check_output
        from markovkit.cli.belief_answers import check_policy_target

        model = source.read_any()
        check = check_policy_target if isinstance(model, mk.POMDP) else check_output
        check(output, source.model)
        answer(mk.solve, model, source, question, effort, output)
