"""PRISM's explicit files: transitions, with labels, state variables and rewards beside them.

The parts are files side by side, or the sections of one .pexp. Each compiled scan gives the number
of entries that it stored, or -1 minus the place of a fault.
"""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from markovkit.errors import ModelError
from markovkit.formats import scanner
from markovkit.formats.explicit import INIT, ExplicitModel, label_masks
from markovkit.formats.scanner import NEWLINE, Bytes, byte, end_of_word, index, number, skip_blanks
from markovkit.formats.stored_names import StoredNames
from markovkit.formats.text import A_RATE, INCOMPLETE, Text, check_type, unsupported
from markovkit.models.model import Model
from markovkit.models.rewards import Reward
from markovkit.numerics.arrays import Floats, Mask, Offsets, offsets_from, row_indices
from markovkit.numerics.jit import inline, kernel

_TITLES = {
    "# Transitions": "tra",
    "# States": "sta",
    "# Labels": "lab",
    "# State rewards": "srew",
    "# Transition rewards": "trew",
}
_STATE_ALONE = re.compile(rb"[0-9]+[ \r]*\n")  # in the rows form, a choice that earns nothing
_COMMENTS = re.compile(rb"(?:[ \t\r]*(?:#.*)?\n)*+")

_MOST_UNMENTIONED = 100_000  # states that no transition enters or leaves


def read(path: Path, **options: Any) -> Model:
    sections = _sections_of(path)
    by_kind = {section.kind: section for section in sections}
    explicit = _transitions(by_kind["tra"], bool(options.get("rates")))
    options = explicit.with_timing(options, path)
    count = explicit.n_states
    explicit.rewards = _rewards([part for part in sections if part.kind.endswith("rew")], explicit)
    explicit.labels = {INIT: np.arange(count) == 0}
    if "lab" in by_kind:
        explicit.labels = _labels(by_kind["lab"], count)
    if "sta" in by_kind:
        explicit.states = _states(by_kind["sta"], count)
    try:
        return explicit.without_deadlocks(path).model(options)
    except ModelError as error:
        is_declared = "# Transitions (" in by_kind["tra"].comments
        is_known = explicit.actions or is_declared or explicit.lower is not None
        if is_known or "sum to" not in str(error) or "rates=True" in str(error):
            raise
        hint = "If this is a CTMC, whose numbers are rates, give rates=True (--rates)."
        raise ModelError(f"{error} {hint}") from None


def write(model: Model, path: Path) -> None:
    raise ModelError(f"{path}: PRISM's explicit files are only read. Write .umb, which it imports.")


class _ScannedRows(NamedTuple):
    keys: Offsets  # the whole numbers at the start of each row
    values: Floats
    words: Offsets  # the span of each row's last word, which may be empty
    lower: Floats | None  # if the values are the upper limits of intervals


class _FileSection(NamedTuple):
    """Comments, a first line at `start`, and rows up to `end`."""

    text: Text
    comments: str
    start: int
    end: int
    kind: str = ""  # the suffix of its file
    group: str = ""  # shared by the two halves of a reward

    @classmethod
    def at(cls, text: Text, at: int, end: int | None = None) -> "_FileSection":
        start = comments.end() if (comments := _COMMENTS.match(text.data, at)) else at
        if start == len(text.data):
            raise text.fault(start - 1, f"the file ends before its first row. {INCOMPLETE}")
        end = end or text.data.find(b"\n#", start) + 1 or len(text.data)
        return cls(text, text.data[at:start].decode(), start, end)

    @property
    def reward_name(self) -> str | None:
        named = re.search(r'# Reward structure:? *"(.+)"', self.comments)
        return named and named[1]

    def counts(self, *lengths: int) -> list[int]:
        line, _ = self.text.line(self.start)
        if not (
            re.fullmatch(r"([0-9]{1,30}\s+)*[0-9]{1,30}", line) and len(line.split()) in lengths
        ):
            many = " or ".join(map(str, lengths))
            raise self.text.misread(self.start, f"a line of {many} counts, as PRISM writes first")
        return [int(word) for word in line.split()]

    def entries(self, limits: list[int], claimed: int, are_points: bool = True) -> _ScannedRows:
        """Rows that start with a whole number below each limit."""
        text, at = self.text, self.text.line(self.start)[1]
        lines, gaps = scanner.count_tokens(text.bytes[at : self.end])
        by_choice = self.kind != "srew" and (
            text.data.find(b":", at, self.end) >= 0 or bool(_STATE_ALONE.match(text.data, at))
        )
        room = gaps if by_choice else lines
        keys, words = (np.empty((room, width), np.int64) for width in (len(limits), 2))
        scan = _scan_choices if by_choice else _scan_entries
        count = scan(text.bytes, at, self.end, keys, values := np.empty(room), words)
        if count < 0:
            shape = "0 0.5:1 0.5:2" if by_choice else "0 " * len(limits) + "0.5"
            raise text.misread(-count - 1, f"a row such as '{shape}'")
        lower, values = text.limits(values[:count], are_points)
        found = _ScannedRows(keys[:count], values, words[:count], lower)
        self.check_count(claimed, count, "entries")
        self.check_limits(found.keys, limits, found.words[:, 0])
        return found

    def check_count(self, claimed: int, found: int, what: str) -> None:
        if claimed != found:
            message = f"this line counts {claimed:,} {what}, but there are {found:,}. {INCOMPLETE}"
            raise self.text.fault(self.start, message)

    def check_limits(self, keys: Offsets, limits: list[int], places: Offsets) -> None:
        for column, limit in enumerate(limits):
            if len(bad := np.flatnonzero(keys[:, column] >= limit)):
                raise self.text.misread(places[bad[0]], f"numbering from 0 to {limit - 1}")


def _sections_of(path: Path) -> list[_FileSection]:
    stem, suffix = re.split(r"\.(tra|pexp)(?:\.gz)?$", path.name, flags=re.IGNORECASE)[:2]
    if suffix.lower() == "pexp":
        return list(_within(Text(path)))
    return [_whole(path, "tra"), *_beside(path.parent, stem)]


def _whole(path: Path, kind: str, group: str = "") -> _FileSection:
    text = Text(path)
    section = _FileSection.at(text, 0, len(text.data))._replace(kind=kind, group=group)
    if text.line(section.start)[0].lower() in ("dtmc", "mdp", "ctmc", "ma"):
        raise text.fault(
            section.start,
            "this is Storm's explicit format, not PRISM's. "
            "Have Storm export the model as .drn or .umb, and read that.",
        )
    return section


def _beside(folder: Path, stem: str) -> Iterator[_FileSection]:
    """For robot.tra: robot.lab, robot.srew, robot2.srew and so on, but not those of robot2.tra."""
    pattern = re.compile(rf"{re.escape(stem)}([0-9]*)\.(?i:(tra|lab|sta|srew|trew)(?:\.gz)?)")
    files: dict[tuple[str, str], Path] = {}
    for path in sorted(folder.iterdir(), reverse=True):  # a plain file wins over its gzipped copy
        if match := pattern.fullmatch(path.name):
            files[match[1], match[2].lower()] = path
    for digits, kind in sorted(files, key=lambda key: (len(key[0]), key)):
        is_reward = kind.endswith("rew") and (digits, "tra") not in files
        if kind != "tra" and (is_reward or not digits):
            yield _whole(files[digits, kind], kind, digits)


def _within(text: Text) -> Iterator[_FileSection]:
    at, unnamed = 0, Counter[str]()
    while at < len(text.data):
        section = _FileSection.at(text, at)
        kind = next((kind for title, kind in _TITLES.items() if title in section.comments), None)
        if kind is None and "# Observations" not in section.comments:
            raise text.misread(at, "a title such as '# Transitions (MDP)' or '# Labels'")
        if kind is not None:
            unnamed[kind] += section.reward_name is None
            yield section._replace(kind=kind, group=section.reward_name or str(unnamed[kind]))
        at = section.end
    if not unnamed["tra"]:
        raise ModelError(f"{text.path} has no section '# Transitions'. {INCOMPLETE}")


def _transitions(section: _FileSection, has_rates: bool) -> ExplicitModel:
    """Only a comment tells a CTMC from a DTMC. Without one, `has_rates` does."""
    text, declared = section.text, re.search(r"# Transitions \((\w+)\)", section.comments)
    if declared:
        check_type(declared[1], text.place(section.start - 1))
        has_rates = declared[1] == "CTMC"
    if len(text.line(section.start)[0].split()) == 4 and section.counts(4):
        raise unsupported(text.place(section.start), "pomdp")
    n_states, *n_pairs, n_outcomes = section.counts(2, 3)
    counts = [n_states, *n_pairs, n_states]
    keys, probabilities, words, lower = section.entries(counts, n_outcomes, are_points=has_rates)
    if has_rates and n_pairs:
        raise unsupported(text.place(section.start), "ctmdp")
    if has_rates and (probabilities < 0).any():
        raise text.misread(words[np.argmax(probabilities < 0), 0], A_RATE)
    if n_states > 2 * n_outcomes + _MOST_UNMENTIONED:
        message = f"{n_outcomes:,} transitions cannot link {n_states:,} states. {INCOMPLETE}"
        raise text.fault(section.start, message)
    pairs = keys[:, 0] << 32 | (keys[:, 1] if n_pairs else 0)
    if (pairs[1:] < pairs[:-1]).any():
        order = np.argsort(pairs, kind="stable")
        pairs, keys = pairs[order], keys[order]
        probabilities, words = probabilities[order], words[order]
        lower = None if lower is None else lower[order]
    firsts = np.flatnonzero(np.diff(pairs, prepend=-1))
    first_pair = offsets_from(np.bincount(keys[firsts, 0], minlength=n_states))
    if n_pairs:
        section.check_count(n_pairs[0], len(firsts), "choices")
        positions = np.arange(len(firsts)) - first_pair[keys[firsts, 0]]
        if len(bad := firsts[keys[firsts, 1] != positions]):
            raise text.misread(words[bad[0], 0], "each state's choices to be numbered 0, 1, 2")
    return ExplicitModel(
        first_pair,
        np.append(firsts, n_outcomes),
        keys[:, -1],
        probabilities,
        text.words(words[firsts]) if n_pairs else None,
        {},
        {},
        lambda pair: text.place(words[firsts[pair], 0]),
        has_rates=has_rates,
        lower=lower,
    )


def _labels(section: _FileSection, n_states: int) -> dict[str, Mask]:
    text = section.text
    line, at = text.line(section.start)
    declared = re.findall(r'([0-9]{1,9})="([^"]*)"', line)
    names = list(dict.fromkeys(name for _, name in declared))
    if not names or [int(number) for number, _ in declared] != list(range(len(names))):
        raise text.misread(section.start, 'the labels in order, as in 0="init" 1="goal"')
    found = np.empty((scanner.count_tokens(text.bytes[at : section.end])[1], 3), np.int64)
    if (count := _scan_labels(text.bytes, at, section.end, found)) < 0:
        raise text.misread(-count - 1, "a state and the numbers of its labels, as in '4: 0 2'")
    section.check_limits(found[:count], [n_states, len(names)], found[:count, 2])
    return label_masks(names, found[:count, 1], found[:count, 0], n_states)


def _states(section: _FileSection, n_states: int) -> StoredNames:
    """Each state is named by the tuple of its variables, or by the value of the only one."""
    text = section.text
    variables, at = text.line(section.start)
    rows = re.compile(rb"^ *([0-9]{1,10}):\((.*)\)\s*$", re.MULTILINE).findall(
        text.data, at, section.end
    )
    numbers, values = zip(*rows, strict=True) if rows else ((), ())
    if list(map(int, numbers)) != list(range(n_states)):
        message = f"rows such as '0:(1,true)' must follow for states 0 to {n_states - 1}, in order."
        raise text.fault(section.start, f"{message} {INCOMPLETE}")
    listed = b"[[%b]]" % b"],[".join(values) if "," in variables else b"[%b]" % b",".join(values)
    return StoredNames(np.frombuffer(listed, np.uint8), n_states, str(text.path))


def _rewards(sections: list[_FileSection], explicit: ExplicitModel) -> dict[str, Reward]:
    names = {section.group: section.reward_name for section in sections if section.reward_name}
    several = len({section.group for section in sections}) > 1
    readers = {"srew": ("of_state", _state_rewards), "trew": ("of_outcome", _outcome_rewards)}
    parts: dict[str, dict[str, Floats]] = {}
    for section in sections:
        unnamed = f"reward{section.group}" if several else "reward"
        name = section.reward_name or names.get(section.group, unnamed)
        part, read_part = readers[section.kind]
        if part in parts.setdefault(name, {}):
            message = f"the reward {name!r} is given twice. Rename or remove one of them."
            raise section.text.fault(section.start, message)
        parts[name][part] = read_part(section, explicit)
    return {name: Reward(**given) for name, given in parts.items()}


def _state_rewards(section: _FileSection, explicit: ExplicitModel) -> Floats:
    n_states, count = section.counts(2)
    section.check_count(n_states, explicit.n_states, "states")
    keys, amounts, *_ = section.entries([n_states], count)
    return np.bincount(keys[:, 0], amounts, n_states).astype(float)


def _outcome_rewards(section: _FileSection, explicit: ExplicitModel) -> Floats:
    n_states, *n_pairs, count = section.counts(2 if explicit.actions is None else 3)
    section.check_count(n_states, explicit.n_states, "states")
    for claimed in n_pairs:
        section.check_count(claimed, explicit.first_pair[-1], "choices")
    keys, amounts, words, _ = section.entries([n_states, *n_pairs, n_states], count)
    pairs = explicit.first_pair[keys[:, 0]] + (keys[:, 1] if n_pairs else 0)
    wanted = pairs * n_states + keys[:, -1]
    held = row_indices(explicit.first_outcome) * np.int64(n_states) + explicit.targets
    distinct, codes, sizes = np.unique(held, return_inverse=True, return_counts=True)
    places = np.searchsorted(distinct, wanted)
    is_choice = pairs < explicit.first_pair[keys[:, 0] + 1]
    known = is_choice & (np.append(distinct, -1)[places] == wanted)
    if not known.all():
        expected = "a transition of the model; export both files at once"
        raise section.text.misread(words[np.argmin(known), 0], expected)
    # A chain has a transition for each action that leads to a target, and their rewards follow
    # in the same order, without actions and without zeros. A choice has one reward for all.
    given = np.bincount(places, minlength=len(distinct))
    is_shared = (given == 1) & bool(n_pairs)
    if len(bad := np.flatnonzero(((given != sizes) & ~is_shared)[places])):
        (source, *_, target), place = keys[bad[0]], places[bad[0]]
        raise section.text.fault(
            words[bad[0], 0],
            f"the transitions from state {source} to {target} number {sizes[place]} and their "
            f"rewards {given[place]}, so it is not clear which earns what. Give each a row, "
            "with 0 if it earns nothing, or export the model as .umb.",
        )
    rows, outcomes = np.argsort(places, kind="stable"), np.argsort(codes, kind="stable")
    served = np.where(is_shared, sizes, 1)[places[rows]]
    rewards = np.zeros(len(held))
    rewards[outcomes[given[codes[outcomes]] > 0]] = np.repeat(amounts[rows], served)
    return rewards


@kernel
def _scan_entries(
    text: Bytes, at: int, end: int, keys: Offsets, values: Floats, words: Offsets
) -> int:
    """Rows of a whole number for each column of `keys`, any number, and perhaps a word."""
    count, at = 0, _next_row(text, at, end)
    while at < end:
        for column in range(keys.shape[1]):
            key, after = index(text, at)
            if key < 0 or after != skip_blanks(text, end_of_word(text, at)):
                return -at - 1
            keys[count, column], at = key, after
        at = number(text, at, values, count)
        words[count, 0], words[count, 1] = at, end_of_word(text, at)
        at = skip_blanks(text, words[count, 1])
        if byte(text, at) != NEWLINE or scanner.is_digit(byte(text, words[count, 0])):
            return -at - 1
        count, at = count + 1, _next_row(text, at, end)
    return count


@kernel
def _scan_choices(
    text: Bytes, at: int, end: int, keys: Offsets, values: Floats, words: Offsets
) -> int:
    """Rows of a state, each "number:target", and perhaps a word; stored as entries."""
    count, previous, choice, at = 0, -1, 0, _next_row(text, at, end)
    while at < end:
        state, at = index(text, at)
        if state < max(previous, 0):
            return -at - 1
        first, previous, choice = count, state, choice + 1 if state == previous else 0
        while scanner.is_digit(byte(text, at)) or byte(text, at) in (scanner.OPEN, scanner.MINUS):
            at = number(text, at, values, count)
            if byte(text, at) != scanner.COLON or not scanner.is_digit(byte(text, at + 1)):
                return -at - 1
            keys[count, 0], keys[count, 1] = state, choice
            keys[count, -1], at = index(text, at + 1)
            count += 1
        for entry in range(first, count):
            words[entry, 0], words[entry, 1] = at, end_of_word(text, at)
        at = skip_blanks(text, end_of_word(text, at))
        if byte(text, at) != NEWLINE:
            return -at - 1
        at = _next_row(text, at, end)
    return count


@kernel
def _scan_labels(text: Bytes, at: int, end: int, found: Offsets) -> int:
    """Rows of "state: label label". Each label is stored with its state and its place."""
    count, at = 0, _next_row(text, at, end)
    while at < end:
        state, at = index(text, at)
        if state < 0 or byte(text, at) != scanner.COLON:
            return -at - 1
        at = skip_blanks(text, at + 1)
        while scanner.is_digit(byte(text, at)):
            found[count, 0], found[count, 2] = state, at
            found[count, 1], at = index(text, at)
            count += 1
        if byte(text, at) != NEWLINE:
            return -at - 1
        at = _next_row(text, at, end)
    return count


@inline
def _next_row(text: Bytes, at: int, end: int) -> int:
    while at < end and byte(text, skip_blanks(text, at)) == NEWLINE:
        at = skip_blanks(text, at) + 1
    return skip_blanks(text, at) if at < end else end
