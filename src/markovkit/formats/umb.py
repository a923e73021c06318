"""UMB, the model checkers' binary format: a tar archive of arrays, and an index in JSON."""

import io
import json
import tarfile
import zlib
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from markovkit.errors import ModelError
from markovkit.formats.archives import read_members, write_compressed, write_members
from markovkit.formats.explicit import INIT, ExplicitModel
from markovkit.formats.export import Export, restored
from markovkit.formats.stored_names import MALFORMED
from markovkit.formats.text import INCOMPLETE, unsupported
from markovkit.models.build.validation import sum_to_one
from markovkit.models.model import Model
from markovkit.models.names import listing
from markovkit.models.rewards import Reward
from markovkit.numerics.arrays import Floats, Indices, Mask, Offsets, offsets_from, row_indices
from markovkit.tables.contents import unpacked

_KINDS = {"double": "f", "int": "i", "uint": "u"}

VERSION = 1

_REMARK = "markovkit.json"
_EXIT_RATES = "state-to-exit-rate.bin"
_RATES = "markovkit/rates.bin"  # as given, since a probability times an exit rate is rounded
_PARTS = {"of_state": "states", "of_pair": "choices", "of_outcome": "branches"}
_CHANCES, _INTERVAL = "branch-to-probability.bin", "-interval"
_INTERVALS = {"type": "double-interval", "size": 128}
_DOUBLE, _BOOL = {"type": "double", "size": 64}, {"type": "bool", "size": 1}


def read(path: Path, **options: Any) -> Model:
    try:
        archive = _Archive(path)
        explicit = _explicit(archive, json.loads(bytes(archive.content("index.json"))))
        if _REMARK in archive.members:
            explicit.rewards = _rewards_as_given(archive, explicit)
    except ModelError:
        raise
    except (tarfile.TarError, ArithmeticError, *MALFORMED) as error:
        cause = f"its index lacks {error}" if isinstance(error, KeyError) else error
        raise ModelError(f"{path} is not a whole UMB file: {cause}. {INCOMPLETE}") from None
    options = explicit.with_timing(options, path)
    explicit = explicit.without_deadlocks(path)
    if _REMARK in archive.members:
        return restored(explicit, bytes(archive.content(_REMARK)), f"{path}, {_REMARK}", options)
    return explicit.model(options)


def write(model: Model, path: Path) -> None:
    not_text = "[\ud800-\udfff]"
    export = Export(model, unfit_word=not_text, unfit_label=not_text)
    given = export.explicit.rewards
    shown = replace(export.explicit, rewards={name: _placed(given[name], export) for name in given})
    members = _members(shown) | {_REMARK: json.dumps(export.remark()).encode()}
    for name, folder in _own_folders(shown).items():
        if shown.rewards[name] is not given[name]:
            for part, values in given[name].parts().items():
                members[f"{folder}/{_PARTS[part]}.bin"] = values.astype("<f8")
    if negative := [name for name, reward in shown.rewards.items() if _has_negative(reward)]:
        export.changes.append(
            f"PRISM takes no negative rewards, so it will refuse {listing(negative)}. "
            "Storm reads them."
        )
    with write_compressed(path) as file:
        write_members({name: io.BytesIO(members.pop(name)) for name in list(members)}, file)
    export.warn(path)


class _Archive:
    """Members as arrays of the lengths that the index gives. Raises ValueError at any other."""

    def __init__(self, path: Path) -> None:
        self.path, self.members = path, read_members(unpacked(path))

    def content(self, name: str) -> memoryview:
        if name not in self.members:
            raise ValueError(f"it has no {name}")
        return self.members[name]

    def array(self, name: str, dtype: str, count: int) -> NDArray[Any]:
        content, size = self.content(name), count * np.dtype(dtype).itemsize
        if len(content) != size:
            raise ValueError(f"{name} has {len(content):,} bytes, where the index claims {size:,}")
        return np.frombuffer(content, dtype)

    def offsets(self, name: str, groups: int, items: int) -> Offsets:
        """Without the member, each group has one item."""
        if name not in self.members and groups == items:
            return np.arange(groups + 1)
        offsets = self.array(name, "<i8", groups + 1)
        if offsets[0] != 0 or offsets[-1] != items or (offsets[1:] < offsets[:-1]).any():
            raise ValueError(f"{name} does not rise from 0 to {items:,}")
        return offsets

    def bits(self, name: str, count: int) -> Mask:
        if name not in self.members:
            return np.zeros(count, np.bool_)
        packed = self.array(name, "<u8", (count + 63) // 64).view(np.uint8)
        return np.unpackbits(packed, count=count, bitorder="little").view(np.bool_)

    def numbers(self, name: str, declared: dict[str, Any], count: int) -> Floats:
        kind, size = declared["type"], declared.get("size", 64)
        if kind.endswith(_INTERVAL):
            lower, upper = self.limits(name, declared, count)
            if not np.array_equal(lower, upper, equal_nan=True):
                raise unsupported(f"{self.path}, {name}", "interval")
            return upper
        if kind == "rational":
            size = declared.get("size", 128)
            return _quotients(self.array(name, "<u8", count * size // 64).reshape(count, 2, -1))
        return self.array(name, f"<{_KINDS[kind]}{size // 8}", count).astype(float, copy=False)

    def limits(self, name: str, declared: dict[str, Any], count: int) -> tuple[Floats, Floats]:
        """Of an interval type: each lower limit is followed by its upper one."""
        half = {"type": declared["type"].removesuffix(_INTERVAL)}
        half |= {"size": declared["size"] // 2} if "size" in declared else {}
        lower, upper = self.numbers(name, half, 2 * count).reshape(count, 2).T.copy()
        return lower, upper


def _quotients(words: NDArray[np.uint64]) -> Floats:
    """From a signed numerator and an unsigned denominator of several words each."""
    small = (words[:, :, 0] < 2**53).all(axis=1) & ~words[:, :, 1:].any(axis=(1, 2))
    small &= words[:, 1, 0] > 0
    quotients = np.empty(len(words))
    quotients[small] = words[small, 0, 0] / words[small, 1, 0]
    distinct, codes = np.unique(words[~small], axis=0, return_inverse=True)
    exact = [
        int.from_bytes(above.tobytes(), "little", signed=True)
        / int.from_bytes(below.tobytes(), "little")
        for above, below in distinct
    ]
    quotients[~small] = np.array(exact)[codes.ravel()]
    return quotients


def _check_kind(index: dict[str, Any], path: Path) -> None:
    if index["format-version"] != VERSION:
        raise ModelError(
            f"{path} has version {index['format-version']!r:.20} of UMB. Export version {VERSION}."
        )
    system = index["transition-system"]
    others = {
        "automaton": system["time"] not in ("discrete", "stochastic"),
        "ctmdp": system["time"] == "stochastic" and system["#players"] == 1,
        "game": system["#players"] > 1,
        "pomdp": system.get("#observations", 0) > 0,
    }
    for kind, holds in others.items():
        if holds:
            raise unsupported(path, kind)


def _explicit(archive: _Archive, index: dict[str, Any]) -> ExplicitModel:
    _check_kind(index, archive.path)
    system, annotations = index["transition-system"], index.get("annotations") or {}
    counts = {items: system[f"#{items}"] for items in _PARTS.values()}
    states, pairs, outcomes = counts.values()
    # In this order, each count is checked against a member before it is used to allocate.
    targets = archive.array("branch-to-target.bin", "<u8", outcomes)
    first_outcome = archive.offsets("choice-to-branches.bin", pairs, outcomes)
    first_pair = archive.offsets("state-to-choices.bin", states, pairs)
    if not system["#players"] and np.diff(first_pair).max(initial=0) > 1:
        raise ValueError("it has no players, yet a state has several choices")

    def reward(key: str, entry: dict[str, Any]) -> Reward:
        parts = {
            part: archive.numbers(member, entry["type"], counts[items])
            for part, items in _PARTS.items()
            if (member := f"annotations/rewards/{key}/{items}/values.bin") in archive.members
        }
        return Reward(**parts or {"of_state": np.zeros(states)})

    labels = {
        name: archive.bits(f"annotations/aps/{key}/states/values.bin", states)
        for name, (key, _) in _by_name(annotations.get("aps")).items()
    }
    lower, kind = None, system["branch-probability-type"]
    if kind["type"].endswith(_INTERVAL) and system["time"] == "discrete":
        lower, probabilities = archive.limits(_CHANCES, kind, outcomes)
    else:
        probabilities = archive.numbers(_CHANCES, kind, outcomes)
    explicit = ExplicitModel(
        first_pair,
        first_outcome,
        targets,
        probabilities,
        _actions(archive, system.get("#choice-actions", 0), pairs) if system["#players"] else None,
        {name: reward(*entry) for name, entry in _by_name(annotations.get("rewards")).items()},
        labels | {INIT: archive.bits("state-is-initial.bin", states)},
        lambda _: str(archive.path),
        lower=lower,
    )
    if system["time"] == "discrete":
        return explicit
    exit_rates = archive.numbers(_EXIT_RATES, system["exit-rate-type"], states)
    return _with_rates(archive, explicit, exit_rates[row_indices(first_pair)])


def _with_rates(archive: _Archive, jumps: ExplicitModel, exit_rates: Floats) -> ExplicitModel:
    """A CTMC is stored as its jump chain, and the rate at which each state is left."""
    sums = jumps.sums()
    if len(
        bad := np.flatnonzero((exit_rates != 0) & ~(sum_to_one(sums, False) & (exit_rates > 0)))
    ):
        raise ModelError(
            f"{archive.path}: state {row_indices(jumps.first_pair)[bad[0]]} has the exit rate "
            f"{exit_rates[bad[0]]:g}, and probabilities that sum to {sums[bad[0]]:.9g}. The rate "
            f"cannot be negative, and the sum must be 1. {INCOMPLETE}"
        )
    rates = jumps.probabilities * np.repeat(exit_rates, np.diff(jumps.first_outcome))
    if len(archive.members.get(_RATES, b"")) == rates.nbytes > 0:
        given = archive.numbers(_RATES, _DOUBLE, len(rates))
        rates = given if np.allclose(given, rates, rtol=1e-15, atol=0) else rates
    return replace(jumps, probabilities=rates, has_rates=True)


def _rewards_as_given(archive: _Archive, explicit: ExplicitModel) -> dict[str, Reward]:
    """Undo `_placed`, with the members that only markovkit reads."""
    counts = explicit.n_states, int(explicit.first_pair[-1]), len(explicit.targets)
    rewards = dict(explicit.rewards)
    for name, folder in _own_folders(explicit).items():
        if parts := {
            part: archive.numbers(member, _DOUBLE, count)
            for (part, items), count in zip(_PARTS.items(), counts, strict=True)
            if (member := f"{folder}/{items}.bin") in archive.members
        }:
            rewards[name] = Reward(**parts)
    return rewards


def _own_folders(explicit: ExplicitModel) -> dict[str, str]:
    """A folder's name has a checksum of what other tools read, so an edit there disables it."""
    folders = {}
    for key, (name, reward) in enumerate(explicit.rewards.items()):
        checksum = 0
        for numbers in (explicit.probabilities, *reward.parts().values()):
            checksum = zlib.crc32(np.ascontiguousarray(numbers, "<f8").data, checksum)
        folders[name] = f"markovkit/reward-{key}-{checksum:08x}"
    return folders


def _by_name(entries: dict[str, Any] | None) -> dict[str, tuple[str, Any]]:
    named = {str(entry.get("alias") or key): (key, entry) for key, entry in (entries or {}).items()}
    if len(named) < len(entries or {}):
        raise ValueError("two of its labels or rewards have the same name")
    return named


def _actions(archive: _Archive, count: int, pairs: int) -> tuple[list[str], Indices]:
    codes = np.zeros(pairs, np.uint32)
    if "actions/choices/values.bin" in archive.members:
        codes = archive.array("actions/choices/values.bin", "<u4", pairs)
    if "actions/choices/strings.bin" not in archive.members:
        if count <= 1:
            return [""], np.zeros(pairs, np.int32)
        used, places = np.unique(codes, return_inverse=True)
        return [str(code) for code in used], places.astype(np.int32)
    text = archive.content("actions/choices/strings.bin")
    offsets = archive.offsets("actions/choices/string-mapping.bin", count, len(text))
    if codes.max(initial=0) >= count:
        raise ValueError(f"a choice has action {codes.max()}, but there are only {count}")
    return [str(text[a:b], "utf-8") for a, b in pairwise(offsets.tolist())], codes.astype(np.int32)


def _placed(reward: Reward, export: Export) -> Reward:
    """The same expected rewards, which PRISM either reads rightly or refuses.

    Storm adds up those of states, choices and branches. PRISM skips an MDP's branches and a chain's
    choices. It refuses a negative reward of a state, but takes any other negative one for 0.
    """
    explicit, is_chain = export.explicit, export.explicit.actions is None
    if explicit.has_rates:
        return _accruing(reward, export)
    # Under intervals, Storm gets the rewards of branches wrong, and `averaged` refuses them.
    if not is_chain or _has_negative(reward) or explicit.lower is not None:
        reward = export.averaged(reward)
    if reward.of_pair is None or not (is_chain or _has_negative(reward)):
        return reward
    totals = reward.by_pair(explicit.first_pair)
    if is_chain:
        return Reward(of_state=totals, of_outcome=reward.of_outcome)
    return _with_negative_states(totals, explicit.first_pair)


def _accruing(reward: Reward, export: Export) -> Reward:
    """In a CTMC, PRISM skips the rewards of choices, and Storm fails on those of branches."""
    if reward.of_outcome is None:
        return reward
    export.changes.append(
        "What jumps pay was written as its mean for each unit of time, which keeps every "
        "expected total and average, but not the instantaneous rewards."
    )
    explicit = export.explicit
    flows = np.add.reduceat(reward.of_outcome * explicit.probabilities, explicit.first_outcome[:-1])
    return Reward(flows if reward.of_state is None else flows + reward.of_state)


def _has_negative(reward: Reward) -> bool:
    return any(part.min() < 0 for part in reward.parts().values())


def _with_negative_states(totals: Floats, first_pair: Offsets) -> Reward:
    """A state with a negative choice takes over an amount too small to cost any of them digits."""
    starts = first_pair[:-1]
    smallest = np.minimum.reduceat(np.where(totals == 0, np.inf, abs(totals)), starts)
    of_state = np.where(np.minimum.reduceat(totals, starts) < 0, -smallest, 0.0)
    return Reward(of_state, totals - of_state[row_indices(first_pair)])


def _members(explicit: ExplicitModel) -> dict[str, Any]:
    members = {
        "state-to-choices.bin": explicit.first_pair.astype("<u8"),
        "state-is-initial.bin": _packed(explicit.labels[INIT]),
        "choice-to-branches.bin": explicit.first_outcome.astype("<u8"),
        "branch-to-target.bin": explicit.targets.astype("<u8"),
        _CHANCES: explicit.probabilities.astype("<f8"),
    }
    if explicit.lower is not None:
        members[_CHANCES] = (
            np.column_stack([explicit.lower, members[_CHANCES]]).astype("<f8").ravel()
        )
    if explicit.has_rates:
        members[_RATES], exit_rates = members[_CHANCES], explicit.sums()
        shares = explicit.probabilities / np.repeat(exit_rates, np.diff(explicit.first_outcome))
        members[_CHANCES] = shares.astype("<f8")
        members[_EXIT_RATES] = exit_rates.astype("<f8")
    if explicit.actions is not None:
        words = [word.encode() for word in explicit.actions[0]]
        offsets = offsets_from(np.array([len(word) for word in words]))
        members["actions/choices/values.bin"] = explicit.actions[1].astype("<u4")
        members["actions/choices/string-mapping.bin"] = offsets.astype("<u8")
        members["actions/choices/strings.bin"] = np.frombuffer(b"".join(words), np.uint8)
    annotations: dict[str, dict[str, Any]] = {}

    def annotate(group: str, name: str, kind: object, parts: dict[str, NDArray[Any]]) -> None:
        key = str(len(entries := annotations.setdefault(group, {})))
        entries[key] = {"alias": name, "applies-to": list(parts), "type": kind}
        for items, values in parts.items():
            members[f"annotations/{group}/{key}/{items}/values.bin"] = values

    # PRISM respells "a b" as "a_b", and gives that name to whichever label asks for it first.
    for name in sorted(
        explicit.labels, key=lambda name: not (name.isascii() and name.isidentifier())
    ):
        if name != INIT:
            annotate("aps", name, _BOOL, {"states": _packed(explicit.labels[name])})
    for name, reward in explicit.rewards.items():
        parts = {_PARTS[part]: values.astype("<f8") for part, values in reward.parts().items()}
        annotate("rewards", name, _DOUBLE, parts)
    index = {"format-version": VERSION, "format-revision": 0, "file-data": {"tool": "markovkit"}}
    index |= {"transition-system": _system(explicit), "annotations": annotations}
    return {"index.json": json.dumps(index).encode()} | members


def _system(explicit: ExplicitModel) -> dict[str, Any]:
    return {
        "time": "discrete",
        "#players": int(explicit.actions is not None),
        "#states": explicit.n_states,
        "#initial-states": int(explicit.labels[INIT].sum()),
        "#choices": int(explicit.first_pair[-1]),
        "#choice-actions": 0 if explicit.actions is None else len(explicit.actions[0]),
        "#branches": len(explicit.targets),
        "#branch-actions": 0,
        "#observations": 0,
        "branch-probability-type": _DOUBLE if explicit.lower is None else _INTERVALS,
    } | ({"time": "stochastic", "exit-rate-type": _DOUBLE} if explicit.has_rates else {})


def _packed(mask: Mask) -> NDArray[np.uint8]:
    return np.packbits(np.pad(mask, (0, -len(mask) % 64)), bitorder="little")
