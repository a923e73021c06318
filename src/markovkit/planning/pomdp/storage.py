"""The file of a policy over beliefs. Files of every earlier version must stay readable."""

import json
import os
import zlib
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np

from markovkit.errors import ModelError
from markovkit.models.names import Names
from markovkit.models.pomdp import POMDP
from markovkit.numerics.arrays import Floats, Indices
from markovkit.tables.replacing import replacing

VERSION = 1

Stage = tuple[Floats, Indices]  # the vectors of one step, and their actions

_HEADER = "markovkit_belief_policy"
# What zipfile, NumPy and our own checks raise at bytes that make no sense.
_DAMAGE = (
    *(BadZipFile, EOFError, OSError, RuntimeError, zlib.error),
    *(LookupError, MemoryError, TypeError, ValueError),
)


def write_stages(
    path: str | os.PathLike[str],
    model: POMDP,
    stages: list[Stage],
    minimize: bool,
    horizon: int | None,
) -> None:
    header = {
        "version": VERSION,
        "minimize": minimize,
        "horizon": horizon,
        "states": _spelt(model.states),
        "actions": _spelt(model.actions),
    }
    arrays: dict[str, Any] = {_HEADER: np.frombuffer(json.dumps(header).encode(), np.uint8)}
    for step, (vectors, actions) in enumerate(stages):
        arrays |= {f"vectors_{step}": vectors, f"actions_{step}": actions}
    with replacing(path) as unfinished, unfinished.open("wb") as file:
        np.savez(file, **arrays)


def read_stages(path: str | os.PathLike[str], model: POMDP) -> tuple[list[Stage], bool, int | None]:
    """The stages, whether they minimise, and the horizon."""
    try:
        with ZipFile(path) as archive:
            header = json.loads(_array(archive, _HEADER).tobytes())
            _check_header(header, model, path)
            horizon = header["horizon"]
            stages = [_stage(archive, step, model) for step in range(horizon or 1)]
            if not stages:
                raise ValueError("it has no steps")
            return stages, bool(header["minimize"]), horizon
    except ModelError:
        raise
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except _DAMAGE as error:
        raise ModelError(
            f"{path} is not a saved POMDP policy, or is damaged: {error}. "
            "Solve the POMDP and save its policy again."
        ) from None


def _spelt(names: Names) -> list[str]:
    return list(map(str, names))


def _array(archive: ZipFile, name: str) -> Any:
    with archive.open(f"{name}.npy") as member:
        return np.lib.format.read_array(member, allow_pickle=False)


def _check_header(header: Any, model: POMDP, path: object) -> None:
    if header["version"] > VERSION:
        raise ModelError(
            f"{path} has version {header['version']} of the policy format, and this markovkit "
            f"reads up to version {VERSION}. Upgrade markovkit."
        )
    for kind, names in (("state", model.states), ("action", model.actions)):
        saved, own = header[f"{kind}s"], _spelt(names)
        if saved == own:
            continue
        difference = f"it has {len(saved):,} {kind}s and this one {len(own):,}"
        if len(saved) == len(own):
            theirs, ours = next((a, b) for a, b in zip(saved, own, strict=True) if a != b)
            difference = f"it has the {kind} {theirs!r} where this one has {ours!r}"
        raise ModelError(
            f"{path} is a policy for another POMDP: {difference}. "
            "Load it with the POMDP that it was solved for."
        )


def _stage(archive: ZipFile, step: int, model: POMDP) -> Stage:
    vectors, actions = _array(archive, f"vectors_{step}"), _array(archive, f"actions_{step}")
    if not (
        (vectors.dtype.kind, actions.dtype.kind, actions.ndim) == ("f", "i", 1)
        and vectors.shape == (len(actions), len(model.states))
        and np.isfinite(vectors).all()
        and 0 <= actions.min() <= actions.max() < len(model.actions)
    ):
        raise ValueError("its vectors and actions do not fit the model")
    return vectors, actions
