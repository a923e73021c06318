"""Rules in plain words."""

from collections.abc import Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from itertools import groupby
from typing import Any

import numpy as np

from markovkit.errors import ModelError
from markovkit.numerics.arrays import Floats
from markovkit.planning.rules.decision_list import AS_BEFORE, Choice, Condition, DecisionList
from markovkit.planning.rules.remarks import Remarks, Stray
from markovkit.planning.rules.variables import Feature, Variables, numbers_of
from markovkit.tables.name_text import name_to_text

_MOST_LISTED = 6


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

    def sentences(
        self, rules: DecisionList, remarks: Sequence[Remarks], no_advice: Sequence[Any] = ()
    ) -> list[str]:
        """`no_advice` are states that the rules do not speak for."""
        found = [f"If {self._among(no_advice)}, there is no advice."] if no_advice and rules else []
        for at, ((conditions, choice), said) in enumerate(zip(rules, remarks, strict=True)):
            is_last, is_hindered = at == len(rules) - 1, "hindered" in said
            deed = self._deed(choice, said)
            if is_hindered and (choice.feature is not None or (is_last and self._is_numeric)):
                deed += ", or as near as is allowed" + " (the smaller in a tie)" * ("tied" in said)
            elif is_hindered and is_last and len(self._actions) > 2:
                deed += ", or else the first action that is allowed"
            elif is_hindered:
                deed += " where allowed"
            if conditions:
                test = self._test(conditions, said)
                found.append(f"{'Else if' if found else 'If'} {test}, {deed}.")
            elif is_last:
                found.append(f"{'Otherwise' if found else 'Always'} {deed}.")
            else:
                found.append(f"{'Else' if found else 'First'} {deed}.")
        return found

    def _among(self, states: Sequence[Any]) -> str:
        if len(states) > _MOST_LISTED:
            return f"the log never acts in the state ({len(states):,}, such as {_name(states[0])})"
        is_whole = not any(isinstance(state, tuple) for state in states)
        terms = {self._term(feature) for feature in self._variables.features}
        term = terms.pop() if is_whole and len(terms) == 1 else _one_line(self._state_name)
        return f"{term} is {_listed(list(states), True)}"

    def _test(self, conditions: Sequence[Condition], said: Remarks) -> str:
        found = []
        for feature, group in groupby(conditions, lambda condition: condition.feature):
            strays = self._strays(feature, said)
            found.append(self._about(feature, list(group)) + f" (but not {strays})" * bool(strays))
        return " and ".join(found)

    def _strays(self, tested: Feature | None, said: Remarks) -> str:
        """Such as "5+", or "where a is 5+" unless a is itself what was tested."""
        strays = sorted(x[1:] for x in said if isinstance(x, Stray) and x.tested == tested)
        found = []
        for part, group in groupby(strays, lambda stray: stray[0]):
            names = [(self._variables.names_of(part) or [])[at] for _, at in group]
            is_long = len(names) > _MOST_LISTED
            text = f"a name such as {_name(names[0])}" if is_long else _listed(names, True)
            is_plain = tested is not None and not tested.is_derived
            found.append(text if is_plain else f"where {self._term(part)} is {text}")
        return " or ".join(found)

    def _deed(self, choice: Choice, said: Remarks) -> str:
        titles: Sequence[str] = getattr(self._actions, "titles", ())
        title = self._action_name or (titles[0] if len(titles) == 1 else None)
        if choice.feature is not None:
            term, level = self._term(choice.feature), _number(choice.value)
            zeros = [self._strays(None, said)]
            if "adds" in said:
                means = f" with {self._action_name}" if self._action_name else ""
                deed = f"top {term} up to {level}{means}"
            else:
                rest = f"{level} - ({term})" if choice.feature.is_derived else f"{level} - {term}"
                deed = f"set {title} to {rest}" if title else f"choose {rest}"
                zeros.insert(0, "if that is negative" * ("floored" in said))
            return deed + f" (0 {' or '.join(filter(None, zeros))})" * any(zeros)
        if choice == AS_BEFORE:
            return "do as before"
        action = self._actions[int(choice.value)]
        if isinstance(action, str) and not self._is_numeric:
            return f"choose {_name(action)}"
        if isinstance(action, tuple) and len(action) == len(titles):
            parts = zip(titles, map(_name, action), strict=True)
            return "set " + " and ".join(f"{title} to {value}" for title, value in parts)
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
