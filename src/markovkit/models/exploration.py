"""A draft from functions, by visiting every state that the start can lead to."""

from array import array
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from markovkit.errors import ModelError
from markovkit.models.assembly import Options
from markovkit.models.draft import Draft
from markovkit.models.names import Names, listing, plain
from markovkit.models.rewards import Reward

MAX_STATES = 1_000_000
_OUTCOMES_PER_STATE = 100  # of `max_states`, so that an endless generator is stopped too


class _Numbering(dict[Any, int]):
    """Gives each name a position when it is first looked up."""

    def __init__(self, limit: int, kind: str) -> None:
        self.names: list[Any] = []
        self.limit, self.kind = limit, kind

    def __missing__(self, name: Any) -> int:
        if len(self) == self.limit:
            raise ModelError(
                f"from_function found more than {self.limit:,} {self.kind}s, the latest being "
                f"{listing([*self.names[-2:], name])}. Cap the variable that keeps growing, or "
                "raise max_states= if the model really is this large."
            )
        self[name] = position = len(self)
        self.names.append(name)
        return position


def explore(
    start: Any,
    actions: Callable[[Any], Iterable[Any]] | Iterable[Any],
    outcomes: Callable[[Any, Any], Iterable[tuple[Any, Any, Any]]],
    max_states: int,
    options: Options,
) -> Draft:
    """Also puts the start, and the terminal states that it came upon, in `options`."""
    offered = actions if callable(actions) else (lambda _, fixed=list(actions): fixed)
    is_terminal = _terminal_test(options.get("terminal"), options.get("labels") or {})
    states, action_names = _Numbering(max_states, "state"), _Numbering(max_states, "action")
    for state in start if isinstance(start, list | set | Mapping) else [start]:
        states[plain(state)]
    state_of_pair, action_of_pair, targets = array("i"), array("i"), array("i")
    first_outcome, probabilities = array("q", [0]), array("d")
    rewards, ends = _RewardColumns("cost" if options.get("costs") else "reward"), []
    most_outcomes = _OUTCOMES_PER_STATE * max_states

    for position, state in enumerate(states.names):  # the list grows as states are found
        if is_terminal(state):
            ends.append(position)
            continue
        for action in _iterable(offered(state), "actions", state):
            for outcome in _iterable(outcomes(state, action), "outcomes", state, action):
                try:
                    probability, next_state, reward = outcome
                    if probability == 0:
                        continue
                    probabilities.append(probability)
                    targets.append(states[next_state])
                    rewards.append(reward)
                except ModelError:
                    raise
                except (TypeError, ValueError, KeyError) as error:
                    raise _bad_outcome(state, action, outcome, error) from None
                if len(targets) > most_outcomes:
                    raise ModelError(
                        f"from_function found more than {most_outcomes:,} outcomes, the latest in "
                        f"state {state!r}, action {action!r}. Make `outcomes` stop, or raise "
                        "max_states= if the model really is this large."
                    )
            state_of_pair.append(position)
            action_of_pair.append(action_names[plain(action)])
            first_outcome.append(len(targets))

    names = Names([plain(state) for state in states.names])
    options["start"] = start
    if callable(options.get("terminal")):
        options["terminal"] = np.array(ends, np.int64)
    return Draft(
        names,
        np.asarray(state_of_pair),
        np.asarray(first_outcome),
        np.asarray(targets),
        np.asarray(probabilities),
        Names(action_names.names, "action"),
        np.asarray(action_of_pair),
        {name: Reward(of_outcome=np.asarray(column)) for name, column in rewards.columns.items()},
    )


class _RewardColumns:
    """A reward is a number, or a mapping with the same names at every outcome."""

    def __init__(self, default_name: str) -> None:
        self.default_name = default_name
        self.columns: dict[str, array[float]] = {}

    def append(self, reward: Any) -> None:
        named = reward if isinstance(reward, dict) else {self.default_name: reward}
        if not self.columns:
            self.columns = {name: array("d") for name in named}
        if named.keys() != self.columns.keys():
            raise ValueError(f"earlier rewards were named {listing(list(self.columns))}")
        for name, column in self.columns.items():
            column.append(named[name])


def _terminal_test(terminal: Any, labels: Mapping[str, Any]) -> Callable[[Any], bool]:
    if callable(terminal):
        return terminal  # type: ignore[no-any-return]
    if isinstance(terminal, np.ndarray):
        raise ModelError("from_function has no positions yet. Give terminal= names or a function.")
    names = set(terminal) if isinstance(terminal, list | set | range) else {terminal}
    tests = [_terminal_test(labels[name], {}) for name in names if name in labels]
    if terminal is None or not tests:
        return (set() if terminal is None else names).__contains__
    return lambda state: state in names or any(test(state) for test in tests)


def _iterable(result: Any, call: str, *arguments: Any) -> Iterable[Any]:
    if hasattr(result, "__iter__") and not isinstance(result, str):
        return result  # type: ignore[no-any-return]
    raise ModelError(
        f"{call}({listing(arguments)}) returned {result!r}. Return a list, or yield the items."
    )


def _bad_outcome(state: Any, action: Any, outcome: Any, error: Exception) -> ModelError:
    return ModelError(
        f"outcomes({state!r}, {action!r}) gave {outcome!r} ({error}). Each outcome must be "
        "(probability, next_state, reward), with a hashable state such as a tuple."
    )
