"""Rules in plain words."""

from collections.abc import Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from itertools import groupby
from typing import Any

import numpy as np

from markovkit.errors import ModelError
from markovkit.numerics.arrays import Floats
from markovkit.planning.rules.decision_list import AS_BEFORE, Choice, Condition, DecisionList
from markovkit.planning.rules.variables import Feature, Variables, numbers_of
from markovkit.tables.name_text import name_to_text


class Wording:
    def __init__(
        self,
        variables: Variables,
        actions: Sequence[Any],
        state_name: str | None = None,
        action_name: str | None = None,
    ) -> None:
        for keyword, given in (("state_name", state_name), ("action_name", action_name)):
            if not isinstance(given, str | None):
                raise ModelError(f"{keyword}= is {given!r:.60}. Give a word or two, as text.")
        self._variables, self._actions = variables, actions
        self._state_name, self._action_name = (
            state_name or "the state",
            action_name and _one_line(action_name),
        )
        self._is_numeric = not np.isnan(numbers_of(actions)).any()

    def sentences(self, rules: DecisionList, hindered: Sequence[bool]) -> list[str]:
        """`hindered` marks the rules whose action is not allowed in all their states."""
        found = []
        for at, ((conditions, choice), is_hindered) in enumerate(zip(rules, hindered, strict=True)):
            is_last, deed = at == len(rules) - 1, self.deed(choice)
            if is_hindered and (choice.feature is not None or (is_last and self._is_numeric)):
                deed += ", or as near as is allowed"
            elif is_hindered and is_last and len(self._actions) > 2:
                deed += ", or else the first action that is allowed"
            elif is_hindered:
                deed += " where allowed"
            if conditions:
                found.append(f"{'Else if' if at else 'If'} {self.test(conditions)}, {deed}.")
            elif is_last:
                found.append(f"{'Otherwise' if at else 'Always'} {deed}.")
            else:
                found.append(f"{'Else' if at else 'First'} {deed}.")
        return found

    def test(self, conditions: Sequence[Condition]) -> str:
        groups = groupby(conditions, lambda condition: condition.feature)
        return " and ".join(self._about(feature, list(group)) for feature, group in groups)

    def deed(self, choice: Choice) -> str:
        if choice.feature is not None:
            means = f" with {self._action_name}" if self._action_name else ""
            return f"top {self._term(choice.feature)} up to {_number(choice.value)}{means}"
        if choice == AS_BEFORE:
            return "do as before"
        action = self._actions[int(choice.value)]
        if isinstance(action, str):
            return f"choose {_name(action)}"
        titles: Sequence[str] = getattr(self._actions, "titles", ())
        if isinstance(action, tuple) and len(action) == len(titles):
            parts = zip(titles, map(_name, action), strict=True)
            return "set " + " and ".join(f"{title} to {value}" for title, value in parts)
        title = self._action_name or (titles[0] if len(titles) == 1 else None)
        return f"set {title} to {_name(action)}" if title else f"choose {_name(action)}"

    def _about(self, feature: Feature, conditions: list[Condition]) -> str:
        term = self._term(feature)
        if (names := self._variables.names_of(feature)) is not None:
            return " and ".join(
                f"{term} is {_listed([names[int(at)] for at in values], test == 'in')}"
                for _, test, values in conditions
            )
        low = max((x.values[0] for x in conditions if x.test == "at least"), default=None)
        high = min((x.values[0] for x in conditions if x.test == "at most"), default=None)
        if feature.less is not None:
            first, second = (self._term(Feature((at,))) for at in (feature.added[0], feature.less))
            if {low, high} <= {0, None}:
                relation = "at most " if low is None else "at least " if high is None else ""
                return f"{first} is {relation}{second}"
            if all(x is None or x < 0 for x in (low, high)):  # the other way round needs no sign
                term = f"{second} - {first}"
                low, high = (None if x is None else -x for x in (high, low))
        known = self._variables.known_values(feature)
        is_end = len(known) and (high == known.min() or low == known.max() == 1)
        if low == high or is_end:
            return f"{term} is {_number(high if low is None else low)}"
        if low is None:
            return f"{term} is at most {_short(high, known, 1)}"
        if high is None:
            return f"{term} is at least {_short(low, known, -1)}"
        return f"{term} is from {_short(low, known, -1)} to {_short(high, known, 1)}"

    def _term(self, feature: Feature) -> str:
        def title(at: int) -> str:
            return _one_line(self._variables[at].title or self._state_name)

        less = "" if feature.less is None else f" - {title(feature.less)}"
        return " + ".join(map(title, feature.added)) + less


def _listed(names: list[Any], is_among: bool) -> str:
    *most, last = map(_name, names)
    if not most:
        return last if is_among else f"not {last}"
    return f"{', '.join(most)} or {last}" if is_among else f"neither {', '.join(most)} nor {last}"


def _name(name: Any) -> str:
    """Text is quoted where it could be taken for a part of the sentence."""
    if isinstance(name, float):
        return _number(name)
    text = name_to_text(name)
    is_plain = not isinstance(name, str) or text != name or not {" ", ","} & set(text)
    return _one_line(text if is_plain else f'"{text}"')


def _one_line(text: str) -> str:
    return text if text.isprintable() else repr(text)


def _short(threshold: Any, known: Floats, side: int) -> str:
    """With fewer digits, rounded outwards by less than would take in another value."""
    if threshold.is_integer() or not len(known):
        return _number(threshold)
    room = (gaps := side * (known - threshold))[gaps > 0].min(initial=np.inf)
    for digits in range(4, 16):
        context = Context(digits, ROUND_CEILING if side > 0 else ROUND_FLOOR)
        if abs((short := float(context.create_decimal(repr(threshold)))) - threshold) < room / 2:
            return _number(short)
    return _number(threshold)


def _number(number: Any) -> str:
    return str(int(number)) if number.is_integer() and abs(number) < 1e15 else repr(number)
