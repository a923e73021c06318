"""markovkit analyze"""

from typing import Annotated, Any

from typer import Exit, Option

import markovkit as mk
from markovkit.cli.evaluate import OtherwiseOption
from markovkit.cli.groups import with_groups
from markovkit.cli.options import Output, Source
from markovkit.cli.session import NOT_CONVERGED, session
from markovkit.cli.terminal import emit, show, tell
from markovkit.tables.spelling import name_from_text

Steps = Annotated[int | None, Option(metavar="N", help="Add the distribution after N steps.")]
Goal = Annotated[
    list[str] | None,
    Option(
        "--hit",
        "--reach",
        metavar="NAME",
        help="Add the chance of this state or label, and the mean time to it. Repeat for several.",
    ),
]
Followed = Annotated[
    str | None,
    Option(
        "--policy", metavar="POLICY", help="For an MDP: a table, an action's name or 'uniform'."
    ),
]


@with_groups
def analyze(
    source: Source,
    *,
    steps: Steps = None,
    hit: Goal = None,
    policy: Followed = None,
    otherwise: OtherwiseOption = None,
    output: Output,
) -> None:
    """Describe a chain: its classes, long run and absorption."""
    with session():
        from markovkit.cli.analyze_account import account
        from markovkit.cli.analyze_findings import Findings
        from markovkit.cli.answers import check_output
        from markovkit.cli.progress import showing_progress

        check_output(output, *filter(None, (source.model, policy, otherwise)))
        model = source.read()
        chosen = policy_if_given(model, policy, otherwise)
        chain = model if chosen is None else chosen.model.follow(chosen)
        goal = [name_from_text(name) for name in hit or ()]
        try:
            with showing_progress("Analysing") as announce:
                findings = Findings(chain, steps, goal, announce)
        except mk.NotConverged as error:
            tell(f"Error: {error}")
            raise Exit(NOT_CONVERGED) from None
        if output.out is not None:
            findings.write(output.out)
        if output.json:
            emit(findings.json())
        else:
            show(account(findings))


def policy_if_given(model: "mk.Model", policy: str | None, otherwise: str | None) -> Any:
    from markovkit.cli.policies import read_policy

    if policy is None and otherwise is not None:
        raise mk.ModelError("--otherwise fills the gaps in --policy. Give that too.")
    if policy is not None and not model.actions:
        raise mk.ModelError("This model has no actions. Leave out --policy.")
    return None if policy is None else read_policy(model, policy, otherwise)
