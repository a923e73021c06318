"""markovkit convert"""

from pathlib import Path
from typing import Annotated

from typer import Argument

import markovkit as mk
from markovkit.cli.groups import with_groups
from markovkit.cli.options import Output, Source, check_target
from markovkit.cli.session import session
from markovkit.cli.terminal import show

Target = Annotated[Path | None, Argument(metavar="[FILE]", help="The same as --out.")]


@with_groups
def convert(source: Source, target: Target = None, *, output: Output) -> None:
    """Write a model in the format that a file's suffix names."""
    with session():
        import json

        from markovkit.formats import format_of

        path = target or output.out
        if path is None or (target and output.out):
            raise mk.ModelError("Name one file to write, as in: markovkit convert in.csv out.npz")
        format_of(path)
        check_target(path, source.model)
        model = source.read_any()
        mk.write(model, path)
        seen = model.mdp if isinstance(model, mk.POMDP) else model
        summary = {
            "out": str(path),
            "kind": type(model).__name__,
            "states": len(model.states),
            "actions": len(model.actions),
            "transitions": len(seen.pairs.targets),
        }
        if isinstance(model, mk.POMDP):
            summary["observations"] = len(model.observations)
        show([json.dumps(summary) if output.json else f"Wrote {path} ({repr(model)[1:-1]})."])
