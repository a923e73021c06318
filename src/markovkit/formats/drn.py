"""Storm's DRN: a header, then each state with its actions and their outcomes."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tarfile import TarError
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple

import numpy as np

from markovkit.errors import ModelError
from markovkit.formats import scanner
from markovkit.formats.archives import (
    is_compressed,
    is_tar,
    read_members,
    write_compressed,
    write_members,
)
from markovkit.formats.explicit import ExplicitModel, label_masks
from markovkit.formats.export import Export, restored
from markovkit.formats.scanner import NEWLINE, OPEN, QUOTE, byte, end_of_word, number, skip_blanks
from markovkit.formats.text import (
    A_RATE,
    INCOMPLETE,
    Text,
    check_type,
    marking_the_end,
    unsupported,
)
from markovkit.models.model import Model
from markovkit.models.names import listing
from markovkit.models.rewards import Reward
from markovkit.numerics.arrays import Floats, Indices, Offsets
from markovkit.numerics.jit import inline, kernel
from markovkit.tables.contents import unpacked

DONE, BAD_LINE, BAD_STATE, BAD_REWARDS, NO_ACTION, TOO_MANY = range(6)
_STATE, _ACTION = tuple(b"state"), tuple(b"action")
_EXIT_RATE = ord("!")
_ROUNDED = 1e-4  # of an exit rate, by which rates that were written to six digits may miss it

_REMARK = "// markovkit: "
# The brackets of the first state, or of its first action. An amount may be an interval.
_FIRST_AMOUNTS = re.compile(
    rb"(?:\s|//.*)*+state +0\b(?: *!\S+)?(?: *|.*+(?:\s|//.*)*+action[^\[\n]*)\["
    rb"((?:\[[^\]\n]*\]|[^\]\n])*+)"
)
_EXPECTED = {
    BAD_LINE: "'state 0', then 'action NAME', then outcomes such as '1 : 0.5'",
    BAD_STATE: "the states in order, numbered from 0",
    BAD_REWARDS: "a number in the brackets for each name under @reward_models",
    NO_ACTION: "an action for the state before it",
    TOO_MANY: "no more than @nr_states and @nr_choices say",
}


def read(path: Path, **options: Any) -> Model:
    text = Text(path, _content(path))
    text.require_end("//")
    header = _header(text)
    explicit = _explicit(text, header)
    options = explicit.with_timing(options, path)
    if (at := text.data.find(_REMARK.encode(), 0, header.end)) < 0:
        return explicit.model(options)
    return restored(explicit, text.line(at + len(_REMARK))[0], text.place(at), options)


def write(model: Model, path: Path) -> None:
    from markovkit.formats.drn_lines import write_lines

    unfit = r"\x00-\x1f\ud800-\udfff"
    export = Export(model, unfit_word=rf"[\s\[\]{unfit}]|^[@/]", unfit_label=rf'["\[\]{{}}{unfit}]')
    export.explicit.rewards = {
        name: export.averaged(reward) for name, reward in export.explicit.rewards.items()
    }
    if unused := [name for name, mask in export.explicit.labels.items() if not mask.any()]:
        export.changes.append(f"Other tools will miss {listing(unused)}, which no state has.")
    with _writing(path) as file, marking_the_end(file, "//"):
        write_lines(export.explicit, _REMARK + json.dumps(export.remark()), file)
    export.warn(path)


def _content(path: Path) -> bytes:
    if not is_tar(data := unpacked(path)):
        return data
    try:
        members = read_members(data)
    except TarError as error:
        raise ModelError(f"{path} is not a whole archive: {error}. {INCOMPLETE}") from None
    if len(members) != 1:
        raise ModelError(f"{path} is an archive of {len(members)} files. Unpack it, and read one.")
    return bytes(*members.values())


@contextmanager
def _writing(path: Path) -> Iterator[IO[bytes]]:
    """Storm unpacks only a tar archive, which has to know the length of the text beforehand."""
    with write_compressed(path) as file:
        if not is_compressed(path):
            yield file
            return
        with TemporaryFile(dir=path.parent) as text:
            yield text
            write_members({path.stem: text}, file)


class _Header(NamedTuple):
    kind: str
    rewards: list[str]
    states: int
    pairs: int | None
    end: int


def _header(text: Text) -> _Header:
    sections = _sections(text)
    end = sections["@model"][1]
    for needed in ("@type", "@nr_states"):
        if needed not in sections:
            raise text.fault(end - 1, f"the header has no {needed}. Add it before '@model'.")
    kind, at = sections["@type"][0].upper(), sections["@type"][1]
    check_type(kind, text.place(at))
    if kind not in ("DTMC", "CTMC", "MDP"):
        raise text.misread(at, "the type DTMC, CTMC or MDP")
    values, at = sections.get("@value_type", ("", 0))
    if "parametric" in values.lower():
        raise unsupported(text.place(at), "parametric")
    parameters, at = sections.get("@parameters", ("", 0))
    if parameters:
        raise unsupported(text.place(at), "parametric")
    rewards = []
    if "@reward_models" in sections:
        rewards = _reward_names(text, *sections["@reward_models"], end)

    def count(section: str) -> int:
        value, at = sections[section]
        if not (value.isdecimal() and len(value) < 100):
            raise text.misread(at, f"a whole number after {section}")
        if int(value) * (len("state 0") + len(rewards)) > len(text.data) - end:
            raise text.fault(at, f"{section} is {value}, but the file is too short. {INCOMPLETE}")
        return int(value)

    pairs = count("@nr_choices") if "@nr_choices" in sections else None
    return _Header(kind, rewards, count("@nr_states"), pairs, end)


def _sections(text: Text) -> dict[str, tuple[str, int]]:
    """The value and place of each "@section". A blank line is a value too."""
    sections, at = dict[str, tuple[str, int]](), 0
    while at < len(text.data):
        line, following = text.line(at)
        if line == "@model":
            return sections | {line: ("", following)}
        if line == "@placeholders":
            raise unsupported(text.place(at), "parametric")
        if line.startswith("@"):
            name, colon, value = line.partition(":")
            next_letter = text.data[following : following + 1]
            if not colon and next_letter not in (b"", b"@"):
                at, (value, following) = following, text.line(following)
            sections[name.strip()] = value.strip(), at
        elif line and not line.startswith("//"):
            raise text.misread(at, "a line of a DRN header, such as '@type: MDP'")
        at = following
    raise text.fault(at - 1, f"the file ends before '@model'. {INCOMPLETE}")


def _reward_names(text: Text, value: str, at: int, end: int) -> list[str]:
    """A reward without a name shows only in the blanks between names, and in the brackets."""
    names = value.split()
    if len(set(names)) < len(names):
        raise text.misread(at, "a different name for each reward")
    amounts = _FIRST_AMOUNTS.match(text.data, end)
    count = re.sub(rb"\[.*?\]", b"", amounts[1]).count(b",") + 1 if amounts else 0
    line = text.data[at : text.line(at)[1]].decode().rstrip("\r\n")
    words = line.split(" ")[:count]
    if count <= len(names) or list(filter(None, words)) != names:
        return names
    # Only PRISM can have several, and it lists its last reward first.
    several = words.count("") > 1 or "reward" in names
    for position, word in enumerate(words):
        if not word:
            words[position] = f"reward{len(words) - position}" if several else "reward"
            while words[position] in names:
                words[position] += "'"
    return words


def _explicit(text: Text, header: _Header) -> ExplicitModel:
    lines, words = scanner.count_tokens(text.bytes)
    n_states, n_rewards = header.states, len(header.rewards)
    room = text.data.count(b"action") if header.pairs is None else header.pairs
    first_pair, first_outcome = np.empty(n_states + 1, np.int64), np.empty(room + 1, np.int64)
    targets, probabilities = np.empty(lines, np.int32), np.empty(lines)
    amounts = np.zeros(n_rewards * (n_states + room))
    actions, labels = np.empty((room, 2), np.int64), np.empty((words, 2), np.int64)
    labelled = np.empty(words, np.int32)
    exit_rates = np.full(n_states if header.kind == "CTMC" else 0, np.inf)
    fault, at, states, pairs, outcomes, n_labels = _scan(
        *(text.bytes, header.end, n_rewards, first_pair, first_outcome, targets, probabilities),
        *(amounts, actions, labels, labelled, exit_rates),
    )
    if fault:
        raise text.misread(at, _EXPECTED[fault])
    if states < n_states or pairs < (header.pairs or 0) or first_pair[states - 1] == pairs > 0:
        raise text.fault(
            at,
            f"the file ends after {states:,} states and {pairs:,} choices, "
            f"which is fewer than its header says. {INCOMPLETE}",
        )
    if header.kind != "MDP" and pairs > states:
        second = first_pair[np.argmax(np.diff(first_pair) > 1)] + 1
        raise text.misread(actions[second, 0], f"one action for each state of a {header.kind}")
    if not pairs:
        raise ModelError(f"{text.path} holds no transitions. {INCOMPLETE}")
    table = text.limits(amounts, are_points=True)[1].reshape(n_rewards, n_states + room)
    lower, probabilities = text.limits(probabilities[:outcomes], header.kind == "CTMC")
    explicit = ExplicitModel(
        first_pair,
        first_outcome[: pairs + 1],
        targets[:outcomes],
        probabilities,
        text.words(actions[:pairs]) if header.kind == "MDP" else None,
        {
            name: Reward(table[row, :states], table[row, states : states + pairs])
            for row, name in enumerate(header.rewards)
        },
        label_masks(*text.words(labels[:n_labels]), labelled[:n_labels], states),
        lambda pair: text.place(actions[pair, 0]),
        has_rates=header.kind == "CTMC",
        lower=lower,
    )
    if explicit.has_rates:
        _check_rates(text, explicit, text.finish(exit_rates), actions[:, 0])
    return explicit


def _check_rates(text: Text, explicit: ExplicitModel, exit_rates: Floats, places: Offsets) -> None:
    """`places` are those of the actions. An exit rate that was not given is infinite."""
    if len(bad := np.flatnonzero(explicit.probabilities < 0)):
        at = places[np.searchsorted(explicit.first_outcome, bad[0], "right") - 1]
        found = re.compile(rb":[ \t]*-").search(text.data, text.line(at)[1])
        raise text.misread(found.start() if found else at, A_RATE)
    sums = explicit.sums()
    if len(bad := np.flatnonzero(abs(sums - exit_rates) > _ROUNDED * exit_rates)):
        raise text.fault(
            text.data.rfind(b"!", 0, places[bad[0]]),
            f"the exit rate of state {bad[0]} is {exit_rates[bad[0]]:.9g}, but its rates sum to "
            f"{sums[bad[0]]:.9g}. Make them agree: the outcomes of a CTMC hold rates.",
        )


@kernel
def _scan(
    text: scanner.Bytes,
    at: int,
    n_rewards: int,
    first_pair: Offsets,
    first_outcome: Offsets,
    targets: Indices,
    probabilities: Floats,
    rewards: Floats,
    action_spans: Offsets,
    label_spans: Offsets,
    labelled: Indices,
    exit_rates: Floats,
) -> tuple[int, int, int, int, int, int]:
    """Gives the fault and its place, and the numbers of states, pairs, outcomes and labels.

    `rewards` holds, for each reward in turn, an amount for each state and then for each pair.
    """
    most_states, most_pairs = len(first_pair) - 1, len(first_outcome) - 1
    step = most_states + most_pairs
    states = pairs = outcomes = labels = 0
    line, fault, acts = at, DONE, False
    while at < len(text) and fault == DONE:
        line = at = skip_blanks(text, at)
        target, after = scanner.index(text, at)
        if target >= 0 and byte(text, after) == scanner.COLON and acts:
            targets[outcomes] = target
            at = number(text, skip_blanks(text, after + 1), probabilities, outcomes)
            outcomes += 1
        elif _is_word(text, at, _ACTION) and states:
            if pairs == most_pairs:
                fault = TOO_MANY
                break
            start = skip_blanks(text, at + len(_ACTION))
            end = start if byte(text, start) == OPEN else end_of_word(text, start)
            action_spans[pairs, 0], action_spans[pairs, 1] = start, end
            first_outcome[pairs] = outcomes
            at = skip_blanks(text, end)
            at = _rewards(text, at, rewards, most_states + pairs, step, n_rewards)
            pairs, acts = pairs + 1, True
        elif _is_word(text, at, _STATE):
            state, at = scanner.index(text, skip_blanks(text, at + len(_STATE)))
            if state != states or states == most_states or (states and not acts):
                fault = BAD_STATE if state != states else TOO_MANY if acts else NO_ACTION
                break
            first_pair[states] = pairs
            if len(exit_rates) and byte(text, at) == _EXIT_RATE:
                at = number(text, at + 1, exit_rates, states)
            at = _rewards(text, at, rewards, states, step, n_rewards)
            while at >= 0 and byte(text, at) != NEWLINE:
                quoted = byte(text, at) == QUOTE
                end = scanner.find_in_line(text, at + 1, QUOTE) if quoted else end_of_word(text, at)
                if quoted and byte(text, end) != QUOTE:
                    break
                label_spans[labels, 0], label_spans[labels, 1] = at + quoted, end
                labelled[labels] = states
                labels, at = labels + 1, skip_blanks(text, end + quoted)
            states, acts = states + 1, False
        if at < 0:
            fault = -at
            break
        if byte(text, at) == scanner.SLASH and byte(text, at + 1) == scanner.SLASH:
            at = scanner.find_in_line(text, at, NEWLINE)
        if byte(text, at) != NEWLINE and fault == DONE:
            fault = BAD_LINE
        at += 1
    first_pair[states], first_outcome[pairs] = pairs, outcomes
    return fault, line, states, pairs, outcomes, labels


@inline
def _is_word(text: scanner.Bytes, at: int, word: tuple[int, ...]) -> bool:
    for letter in word:
        if byte(text, at) != letter:
            return False
        at += 1
    return bool(byte(text, at) <= scanner.SPACE)


@inline
def _rewards(
    text: scanner.Bytes, at: int, rewards: Floats, first: int, step: int, count: int
) -> int:
    """Read "[1, 2]" if it stands here, and say where the next word starts, or else the fault."""
    if byte(text, at) != OPEN:
        return at
    for reward in range(count):
        at = number(text, skip_blanks(text, at + 1), rewards, reward * step + first)
        if byte(text, at) != (scanner.COMMA if reward + 1 < count else scanner.CLOSE):
            return -BAD_REWARDS
    return skip_blanks(text, at + 1) if count else -BAD_REWARDS
