"""Our own lossless format: a model's arrays as they are, and a JSON header that lists them.

Files of every earlier version must stay readable. docs/formats.md describes the members.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from markovkit.checks import checked_discount
from markovkit.errors import ModelError, note
from markovkit.formats.integrity import check_emissions, check_layout, check_outcomes, check_sensor
from markovkit.formats.stored_names import StoredNames, encode_names
from markovkit.models.build.memory_limits import shortage
from markovkit.models.by_step import ANNOTATIONS, ByStep, bare, not_served, stacked
from markovkit.models.emissions import Emissions
from markovkit.models.hmm import HMM, Gaussian, behind
from markovkit.models.mdp import KINDS, MDP, Chain, changing
from markovkit.models.model import LIMITS, Model
from markovkit.models.names import Names, Space
from markovkit.models.pomdp import POMDP
from markovkit.models.rewards import Reward
from markovkit.numerics.arrays import frozen
from markovkit.numerics.memory import size_text
from markovkit.numerics.pairs import Pairs
from markovkit.numerics.parallel import SERIAL, RowDistribution, own_rows
from markovkit.tables.npz import ZippedArrays, json_bytes, open_npz, write_npz

VERSION = 4  # 3 added intervals, and 4 HMMs. A model is written in the oldest from 2 that holds it

_HEADER = "markovkit"
_ADDED_SINCE_VERSION_1 = {
    "shifts": False,
    "mean_rewards": False,
    "averaged_rewards": False,
    "split_rewards": [],
    "timing": [],
    "steps": None,
    "intervals": False,
}
_TIMING = ("rates", "durations")
_WITH_SOLVING = 5 / 3  # times the memory of the model alone
_KINDS: dict[str, type[Model]] = KINDS | {"POMDP": MDP, "HMM": Chain}
_TRANSITIONS: dict[str, type[np.generic]] = {
    "first_pair": np.int64,
    "row_of_pair": np.int32,
    "first_outcome": np.int64,
    "targets": np.int32,
    "probabilities": np.float64,
}
_EMISSIONS: dict[str, type[np.generic]] = {
    "first_emission": np.int64,
    "emitted": np.int32,
    "emission_probabilities": np.float64,
}


def read(
    path: Path, comm: RowDistribution = SERIAL, mapped: bool | None = None, **options: Any
) -> Model | POMDP | HMM:
    if mapped is None:
        mapped = _is_too_large_to_copy(path, comm)
    remedy = "Copy it again, or write it again from its source."
    with open_npz(path, "is damaged or incomplete", remedy, mapped) as arrays:
        if _HEADER not in arrays:
            raise ModelError(
                f"{path} was not written by markovkit. Open it with numpy.load, give its arrays to "
                "mk.MDP, mk.MRP or mk.Chain, and save that model with mk.write."
            )
        header = arrays.header(_HEADER, VERSION, "format")
        hidden = {"POMDP": "A POMDP", "HMM": "An HMM"}.get(header["kind"])
        if hidden and not comm.is_serial:
            raise ModelError(
                f"{hidden} is not solved across ranks. Leave out communicator= (--mpi)."
            )
        layout = named = _layout(header, arrays, path)
        if (steps := header.get("steps")) is not None:
            if not comm.is_serial:
                raise not_served("Solving across ranks")
            layout = named._from_fields(named._fields() | bare(steps * len(named.states)))
        check_layout(layout)
        check_outcomes(seen := _with_outcomes(layout, arrays, comm))
        wrap = {"POMDP": _pomdp, "HMM": _hmm}.get(header["kind"])
        model: Any = seen if wrap is None else wrap(seen, header, arrays, path)
        if steps is not None:
            model = _by_step(seen, named)
    options.pop("normalize", None)  # the rows sum to one already
    return cast(Model | POMDP | HMM, model.replace(**options) if options else model)


def write(given: Model | POMDP | HMM, path: Path) -> None:
    model, steps = behind(given), None
    if isinstance(given, ByStep):  # the stack's arrays, under the names of one step
        steps, stack = given.steps, given.stack
        if given.origin:
            stack = stacked([given.at(step) for step in range(steps)])
        model = stack._from_fields(stack._fields() | {x: vars(given)[x] for x in ANNOTATIONS})
    arrays: dict[str, NDArray[Any]] = {name: getattr(model.pairs, name) for name in _TRANSITIONS}
    arrays["action_of_pair"] = model.action_of_pair
    if model.pairs.shift_of_pair is not None:
        arrays["shift_of_pair"] = model.pairs.shift_of_pair
    timing = {name: x for name in _TIMING if (x := getattr(model, name)) is not None}
    arrays |= timing
    header: dict[str, Any] = {
        "version": 2,
        "kind": next(name for name, kind in _KINDS.items() if isinstance(model, kind)),
        "discount": model.discount,
        "costs": model.costs,
        "shifts": model.pairs.shift_of_pair is not None,
        "mean_rewards": model.mean_rewards,
        "averaged_rewards": model.averaged_rewards,
        "split_rewards": model.split_rewards,
        "timing": list(timing),
        "steps": steps,
        "start": model.start is not None,
        "labels": list(model.labels),
        "rewards": [{"name": name, "parts": [*r.parts()]} for name, r in model.rewards.items()],
    }
    if model.has_intervals:
        header |= {"version": 3, "intervals": True}
        arrays |= {name: getattr(model, name) for name in LIMITS}
    named = {"states": model.states, "actions": model.actions}
    if isinstance(given, POMDP):
        named["observations"] = given.observations
        header |= {"kind": "POMDP", "sighting_rewards": given.sighting_rewards is not None}
        arrays.update(zip(_EMISSIONS, given.emissions, strict=True))
        if given.sighting_rewards is not None:
            arrays["sighting_rewards"] = given.sighting_rewards
    if isinstance(given, HMM):
        header |= {"version": VERSION, "kind": "HMM", "gaussian": None}
        if isinstance(sensor := given.sensor, Gaussian):
            header |= {"gaussian": sensor.means.shape, "titles": sensor.titles}
            arrays |= {"means": sensor.means.ravel(), "deviations": sensor.deviations.ravel()}
        elif given.observations is not None:
            named["observations"] = given.observations
            arrays.update(zip(_EMISSIONS, sensor, strict=True))
    for member, names in named.items():
        header[member] = {"count": len(names), "named": not names.are_positions}
        if isinstance(names, Space):
            ranges = names.variables.items()
            header[member]["variables"] = {name: [r.start, r.stop, r.step] for name, r in ranges}
        elif not names.are_positions:
            arrays[member] = encode_names(names)
        if names.titles and not isinstance(names, Space):
            header[member]["titles"] = names.titles
    if model.start is not None:
        arrays["start"] = model.start
    for number, mask in enumerate(model.labels.values()):
        arrays[f"label_{number}"] = mask
    for number, reward in enumerate(model.rewards.values()):
        arrays |= {f"reward_{number}_{part}": numbers for part, numbers in reward.parts().items()}
    write_npz(path, {_HEADER: json_bytes(header), **arrays}, aligned=True)


def _is_too_large_to_copy(path: Path, comm: RowDistribution) -> bool:
    size = path.stat().st_size
    if not shortage(int(size * _WITH_SOLVING) // comm.size, comm):
        return False
    note(
        f"{path} has {size_text(size)}, and a copy would leave too little memory for solving. It "
        "is mapped instead, so do not overwrite it while the model is in use."
    )
    return True


def _layout(header: Any, arrays: ZippedArrays, path: Path) -> Model:
    """The model, with its arrays by outcome still empty."""

    def get(name: str, dtype: type[np.generic] = np.float64) -> NDArray[Any]:
        is_by_outcome = name in ("targets", "probabilities", *LIMITS) or name.endswith(
            "_of_outcome"
        )
        return frozen([], dtype) if is_by_outcome else arrays.get(name, dtype)

    def reward(number: int, parts: list[str]) -> Reward:
        return Reward(**{part: get(f"reward_{number}_{part}") for part in parts})

    header = _ADDED_SINCE_VERSION_1 | header
    members = _TRANSITIONS | ({"shift_of_pair": np.int32} if header["shifts"] else {})
    fields = {
        "pairs": Pairs(**{name: get(name, dtype) for name, dtype in members.items()}),
        "mean_rewards": bool(header["mean_rewards"]),
        "averaged_rewards": bool(header["averaged_rewards"]),
        "split_rewards": tuple(header["split_rewards"]),
        **{name: get(name) for name in _TIMING if name in header["timing"]},
        **{name: get(name) for name in LIMITS if header["intervals"]},
        "action_of_pair": arrays.get("action_of_pair", np.int32),
        "states": _names("state", header, arrays, path),
        "actions": _names("action", header, arrays, path),
        "rewards": {r["name"]: reward(n, r["parts"]) for n, r in enumerate(header["rewards"])},
        "discount": None if header["discount"] is None else checked_discount(header["discount"]),
        "costs": bool(header["costs"]),
        "start": arrays.get("start", np.float64) if header["start"] else None,
        "labels": {
            name: arrays.get(f"label_{n}", np.bool_) for n, name in enumerate(header["labels"])
        },
    }
    return _KINDS[header["kind"]]._from_fields(fields)


def _with_outcomes(layout: Model, arrays: ZippedArrays, comm: RowDistribution) -> Model:
    """A rank reads only those of its own rows."""
    pairs, own, local = layout.pairs, slice(None), None
    if not comm.is_serial:
        local = comm.divide(pairs.work_before())
        pairs, own = own_rows(pairs, comm)

    def get(name: str, dtype: type[np.generic] = np.float64) -> NDArray[Any]:
        if len(stored := arrays.stored(name, dtype, comm)) != layout.pairs.first_outcome[-1]:
            raise ValueError(f"{name} has the wrong length")
        return stored[own]

    pairs = pairs._replace(targets=get("targets", np.int32), probabilities=get("probabilities"))
    rewards = dict(layout.rewards)
    for number, (name, reward) in enumerate(layout.rewards.items()):
        if reward.of_outcome is not None:
            rewards[name] = replace(reward, of_outcome=get(f"reward_{number}_of_outcome"))
    limits = {name: get(name) for name in LIMITS if layout.has_intervals}
    return layout._from_fields(
        layout._fields() | {"pairs": pairs, "rewards": rewards, "_local_states": local} | limits
    )


def _by_step(stack: Model, named: Model) -> Model:
    """From a stack that has passed as one model."""
    ends = stack.terminal.reshape(-1, count := len(named.states))
    is_plain = not (stack.is_timed or stack.has_intervals)
    if not is_plain or stack.pairs.reach()[1] > count or (ends != ends[0]).any():
        raise ValueError("the steps do not fit together")
    check_layout((model := changing((stack, vars(named)))).at(0))
    return model


def _pomdp(mdp: Any, header: Any, arrays: ZippedArrays, path: Path) -> POMDP:
    pomdp = POMDP.from_parts(
        mdp,
        _names("observation", header, arrays, path),
        Emissions(*(arrays.get(name, dtype) for name, dtype in _EMISSIONS.items())),
        arrays.get("sighting_rewards", np.float64) if header["sighting_rewards"] else None,
    )
    check_emissions(pomdp)
    return pomdp


def _hmm(chain: Any, header: Any, arrays: ZippedArrays, path: Path) -> HMM:
    try:
        if (shape := header["gaussian"]) is not None:
            parts = (
                arrays.get(name, np.float64).reshape(shape) for name in ("means", "deviations")
            )
            return HMM(chain, Gaussian(*parts, titles=header["titles"]))
        names = _names("observation", header, arrays, path)
        emissions = Emissions(*(arrays.get(name, dtype) for name, dtype in _EMISSIONS.items()))
        check_sensor(emissions, len(chain.states), len(names))
        return HMM.from_parts(chain, names, emissions)
    except ModelError:
        raise ValueError("the chain and its emissions do not fit together") from None


def _names(kind: str, header: Any, arrays: ZippedArrays, path: Path) -> Names:
    member, count = f"{kind}s", header[f"{kind}s"]["count"]
    titles = tuple(map(str, header[member].get("titles", ())))
    if not header[member]["named"]:
        return Names(range(count), kind, titles)
    if "variables" in header[member]:
        try:
            ranges = dict(header[member]["variables"]).items()
            space = Space.of({name: range(*ends) for name, ends in ranges}, kind)
        except ModelError:
            space = None
        if space is None or len(space) != count:
            raise ValueError(f"the variables of the {member} are wrong")
        return space
    return Names(StoredNames(arrays.get(member, np.uint8), count, str(path)), kind, titles)
