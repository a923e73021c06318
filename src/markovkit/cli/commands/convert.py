"""markovkit convert"""

from pathlib import Path
from typing import Annotated

from typer import Argument

import markovkit as mk
from markovkit.cli.options import Source, flag, local_path
from markovkit.cli.output import Output, check_target
from markovkit.cli.session import session
from markovkit.cli.terminal import caption

Target = Annotated[
    Path | None, Argument(metavar="[FILE]", parser=local_path, help="The same as --out.")
]
Middle = Annotated[bool, flag("--middle", "Write the chances midway in the model's intervals.")]


def convert(
    source: Source, target: Target = None, *, middle: Middle = False, output: Output
) -> None:
    """Write a model in the format that a file's suffix names."""
    with session():
        from markovkit.cli.views.json import line
        from markovkit.formats import format_of
        from markovkit.models.hmm import behind

        path = target or output.out
        if path is None or (target and output.out):
            raise mk.ModelError("Name one file to write, as in: markovkit convert in.csv out.npz")
        format_of(path)
        check_target(path, source.model)
        model = source.read_any()
        if middle and isinstance(model, mk.Model):
            model = model.middle()
        mk.write(model, path)
        seen = behind(model)
        facts = {
            "out": str(path),
            "kind": type(model).__name__,
            "states": len(model.states),
            "actions": len(seen.actions),
            "transitions": seen.pairs.n_transitions(),
        }
        if not isinstance(model, mk.Model) and model.observations is not None:
            facts["observations"] = len(model.observations)
        output.print(line(facts), [f"Wrote {path} ({caption(model)})."])
