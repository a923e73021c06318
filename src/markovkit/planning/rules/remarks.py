"""What a rule's sentence must add, so that whoever follows it does as the policy does."""

import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np

from markovkit.numerics.arrays import Floats, Integers, Mask
from markovkit.planning.rules.decision_list import Rule
from markovkit.planning.rules.variables import Feature, Variables

_FIGURE = re.compile(r"(?:(?<![\w.])-)?(?:[0-9]*\.?[0-9]+|\binf\b)")
MOST_PER_UNIT = 1.25  # an action that adds more than itself counts cases, and tops nothing up


class Stray(NamedTuple):
    """A name among numbers, such as 5+, which meets no threshold and is topped up by nothing."""

    tested: Feature | None  # None in the rule's choice
    part: Feature
    position: int


# hindered: the action is not always allowed. tied: two amounts are then as near. floored: the
# level is sometimes passed already. adds: the action does raise the feature, so it tops it up.
Remarks = set[Literal["hindered", "tied", "floored", "adds"] | Stray]


def remarks_on(
    rule: Rule, variables: Variables, is_reached: Mask, is_own: Mask, time: int = 0
) -> Remarks:
    """Those that the states' names call for. `is_reached` where no rule above decides."""
    found, (conditions, choice) = Remarks(), rule
    if choice.feature is not None:
        decided = np.flatnonzero(is_own)
        if (variables.values(choice.feature, decided, time) > choice.value).any():
            found.add("floored")
        found |= {Stray(None, *x[:2]) for x in _names_in(variables, choice.feature, decided)}
    tested = [x.feature for x in conditions if variables.named_parts(x.feature)]
    if not tested:
        return found
    reached = np.flatnonzero(is_reached)
    for condition in conditions:
        values = variables.values(condition.feature, reached, time)
        reached = reached[condition.holds(values) | np.isnan(values)]
    for feature in tested:
        for part, position, name in _names_in(variables, feature, reached):
            figures = _figures(name)
            may_hold = all(x.holds(figures).any() for x in conditions if x.feature == feature)
            if may_hold or (feature.is_derived and len(figures)):
                found.add(Stray(feature, part, position))
    return found


def _names_in(
    variables: Variables, feature: Feature, states: Integers
) -> Iterator[tuple[Feature, int, Any]]:
    for part in variables.named_parts(feature):
        names, positions = variables.names_of(part) or [], variables.values(part, states)
        for at in np.unique(positions[positions >= 0]).astype(int).tolist():
            yield part, at, names[at]


def _figures(name: Any) -> Floats:
    """The numbers that a reader sees in a name. A comma may be a point, a mark or a break."""
    texts = (str(name).replace(",", comma) for comma in (".", "", " "))
    return np.array([x for text in texts for x in _FIGURE.findall(text)], float)
