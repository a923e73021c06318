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

        check_output(output, source.model)
        answer(mk.solve, source.read(), source, question, effort, output)
