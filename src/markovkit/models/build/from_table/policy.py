"""A policy as a table of state, action and perhaps probability and step."""

from dataclasses import replace
from typing import Any

import numpy as np

from markovkit.models.build.from_table.roles import TITLES
from markovkit.models.build.policy_input import Choices
from markovkit.models.model import Model
from markovkit.models.names import Names
from markovkit.numerics.arrays import Integers
from markovkit.tables.files import read_table
from markovkit.tables.name_columns import name_column
from markovkit.tables.name_text import name_from_text, name_to_text
from markovkit.tables.table import Table


def table_choices(path_or_frame: Any, model: Model) -> Choices | list[Choices]:
    """The choices by position, or those of each step if the table has steps."""
    table = read_table(path_or_frame, expected=("step", "state", "action", "probability"))
    table = _with_states(table, model.states)
    state, action = (_column(table, title) for title in ("state", "action"))
    table.require(state, "Name the state.")
    states = _positions(table, state, model.states)
    actions = _positions(table, action, model.actions)
    acts, weights = actions >= 0, np.ones(len(table))
    if (probability := table.find(*TITLES["probability"])) is not None:
        table.require(probability, "Give the action's probability.", acts)
        [weights] = table.numbers(probability)
    choices = Choices(states, actions, weights)
    if (step := table.find("step")) is None or not len(table):
        return choices.where(acts)
    return [choices.where(rows[acts[rows]]) for rows in _rows_of_each_step(table, step)]


def _with_states(table: Table, known: Names) -> Table:
    """A column for each variable serves for the column of states."""
    columns = [table.find(title) for title in known.titles]
    if not columns or None in columns or table.find(*TITLES["state"]) not in (None, *columns):
        return table
    parts = [table.names(at) for at in columns if at is not None]
    values = ([[*names, None][code] for code in codes] for [codes], names in parts)
    states = name_column(
        "state", next(values) if known.is_one_variable else [*zip(*values, strict=True)]
    )
    titles = ("" if at in columns else title for at, title in enumerate(table.titles))
    return replace(table, cells=table.cells.with_columns(states), titles=(*titles, "state"))


def _column(table: Table, title: str) -> int:
    found = table.find(*TITLES[title])
    return table.position(title) if found is None else found


def _positions(table: Table, column: int, known: Names) -> Integers:
    """Each cell's position among the model's names, or -1 where it is empty."""
    [codes], names = table.names(column)
    found = known.find_all(Names(names))
    if len(unknown := np.flatnonzero(found < 0)):
        # A float, for one, comes back from a table as text.
        spelt = {name_from_text(name_to_text(name)): at for at, name in enumerate(known)}
        spelt |= {str(name).lower(): at for at, name in enumerate(known) if type(name) is bool}
        found[unknown] = [spelt.get(names[at], -1) for at in unknown.tolist()]
    if len(unknown := np.flatnonzero(found < 0)):
        name = names[code := int(unknown[0])]
        raise table.fault(
            int(np.argmax(codes == code)),
            f"the model has no {known.kind} {name!r}. {known.suggest(name)}",
        )
    positions: Integers = np.append(found, -1)[codes]
    return positions


def _rows_of_each_step(table: Table, column: int) -> list[Integers]:
    table.require(column, "Give the step, counted from 0.")
    [steps] = table.numbers(column)
    order = np.argsort(steps, kind="stable")
    distinct, begins = np.unique(steps[order], return_index=True)
    if len(gaps := np.flatnonzero(distinct != np.arange(len(distinct)))):
        raise table.fault(
            int(order[begins[gaps[0]]]),
            f"step {distinct[gaps[0]]:g} comes where step {gaps[0]} should. "
            "Count the steps from 0, and leave none out.",
        )
    return np.split(order, begins[1:])
