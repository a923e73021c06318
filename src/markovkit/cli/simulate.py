"""markovkit simulate"""

from dataclasses import dataclass
from typing import Annotated

from typer import Option

import markovkit as mk
from markovkit.cli.analyze import Followed, policy_if_given
from markovkit.cli.evaluate import OtherwiseOption
from markovkit.cli.groups import with_groups
from markovkit.cli.options import Output, Source
from markovkit.cli.session import session


@dataclass(frozen=True)
class Sampling:
    """What to run. The fields are keywords of `mk.simulate`."""

    episodes: Annotated[int, Option(metavar="N", help="How many episodes to run.")] = 1000
    steps: Annotated[
        int | None, Option(metavar="N", help="Cut episodes off; required unless they surely end.")
    ] = None
    seed: Annotated[int | None, Option(metavar="N", help="Repeat the run with this seed.")] = None
    reward: Annotated[
        str | None, Option(metavar="NAME", help="The reward to record, if there are several.")
    ] = None
    threads: Annotated[
        int | None, Option(metavar="N", help="Threads to use; they do not change the episodes.")
    ] = None


@with_groups
def simulate(
    source: Source,
    *,
    policy: Followed = None,
    otherwise: OtherwiseOption = None,
    sampling: Sampling,
    confidence: Annotated[
        float, Option(metavar="P", help="The level of the interval for the mean return.")
    ] = 0.95,
    output: Output,
) -> None:
    """Run episodes, and write them as a log that fit reads."""
    with session():
        from markovkit.cli.belief_answers import read_belief_policy
        from markovkit.cli.simulate_report import check_log, run

        check_log(output, source.model, *filter(None, (policy, otherwise)))
        model = source.read_any()
        if isinstance(model, mk.POMDP):
            chosen = read_belief_policy(model, policy, otherwise)
        else:
            chosen = policy_if_given(model, policy, otherwise)
        run(model, chosen, vars(sampling), confidence, output)
