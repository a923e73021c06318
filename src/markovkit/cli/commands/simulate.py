"""markovkit simulate"""

from dataclasses import dataclass
from typing import Annotated

from typer import BadParameter, Option

import markovkit as mk
from markovkit.cli.options import (
    ConfidenceOption,
    OtherwiseOption,
    PolicyOption,
    RewardOption,
    Source,
    ThreadsOption,
    parsed_rate,
)
from markovkit.cli.output import Output
from markovkit.cli.session import session


@dataclass(frozen=True)
class SamplingFlags:
    """What to run. The fields are keywords of `mk.simulate`."""

    episodes: Annotated[int, Option(metavar="N", help="How many episodes to run.")] = 1000
    steps: Annotated[
        int | None, Option(metavar="N", help="Cut episodes off; required unless they surely end.")
    ] = None
    until: Annotated[
        float | None, Option(metavar="T", help="With rates or durations: stop at this time.")
    ] = None
    seed: Annotated[int | None, Option(metavar="N", help="Repeat the run with this seed.")] = None
    reward: RewardOption = None
    threads: ThreadsOption = None


def _share(text: str) -> float:
    try:
        return parsed_rate(text)
    except BadParameter:
        raise BadParameter(f"{text!r} is no share. Write one like 5% or 0.05.") from None


CvarOption = Annotated[
    float | None,
    Option(metavar="P", parser=_share, help="Add the mean of the worst episodes, such as 5%."),
]


def simulate(
    source: Source,
    *,
    policy: PolicyOption = None,
    otherwise: OtherwiseOption = None,
    sampling: SamplingFlags,
    confidence: ConfidenceOption = 0.95,
    cvar: CvarOption = None,
    output: Output,
) -> None:
    """Run episodes, and write them as a log that fit reads."""
    with session():
        from markovkit.cli.policies import read_belief_policy, read_policy
        from markovkit.cli.views.simulation import run
        from markovkit.models.hmm import behind

        output.check_table(source.model, policy, otherwise)
        model = source.read_any()
        if isinstance(model, mk.POMDP):
            chosen = read_belief_policy(model, policy, otherwise)
        else:
            chosen = read_policy(behind(model), policy, otherwise)
        run(model, chosen, vars(sampling), confidence, cvar, output)
