"""A table with a row for each step."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from markovkit.errors import ModelError
from markovkit.estimation.log import UNKNOWN, Log, log_of
from markovkit.estimation.reading.cells import amounts_in, counted_rows, flags_in, states_in
from markovkit.estimation.reading.columns import TITLES, find, note_unused, others, titles_of
from markovkit.estimation.reading.layout import Reading
from markovkit.estimation.reading.ordering import (
    Order,
    confirming_time,
    note_uneven_gaps,
    order_rows,
    refuse_unnamed_episodes,
)
from markovkit.models.draft import no_actions
from markovkit.numerics.arrays import Mask
from markovkit.tables.table import Table

Roles = dict[str, int]
Fault = Callable[[Mask, str], ModelError]  # an error at these rows of the log


def read_long(table: Table, reading: Reading, state: int) -> Log:
    reading.allow({*TITLES, "sheet"} - {"path"}, "a table with a row per step")
    roles = _roles(table, reading, state)
    if table.column(state).null_count() == len(table):
        raise ModelError(
            f"{table.source}: the column {table.titles[state]!r} is empty. Fill in the states, or "
            "name the column that holds them with state= (--state)."
        )
    weight = None
    if "count" in roles:
        table, (weight,) = counted_rows(table, roles["count"])
    rows, begins, time = order = _order(table, reading, roles)
    named = [roles[role] for role in ("state", "next_state") if role in roles]
    states, codes = states_in(table, reading, *named)
    codes = [column[rows] for column in codes]
    if (is_blank := codes[0] == UNKNOWN).any():
        place = table.place(order.table_rows()[is_blank])
        reading.note(f"{place}: the state is blank. No step is counted to, from or across it.")
    terminated = flags_in(table, roles["terminated"])[rows] if "terminated" in roles else None
    if reading.layout.get("terminated") is True:
        terminated = np.append(begins[1:], True)
    actions, action = no_actions(), None
    if "action" in roles:
        actions, (taken,) = states_in(table, reading, roles["action"], kind="action")
        action = taken[rows]
    paid = roles.get("reward", roles.get("cost"))
    reward = None if paid is None else amounts_in(table, paid)[rows]

    # Steps that are merely listed, or summed up, do not say which came before which.
    is_listing = weight is not None
    if len(codes) > 1 and time is None and "episode" not in roles:
        goes_on = codes[1][:-1] == codes[0][1:]
        is_listing |= not (goes_on if terminated is None else goes_on | terminated[:-1]).all()
    log = log_of(
        states,
        codes[0],
        begins | is_listing,
        next_state=codes[1] if len(codes) > 1 else None,
        terminated=terminated,
        reward=reward,
        weight=None if weight is None else weight[rows],
        time=time,
        action=action,
    )

    def fault(bad: Mask, message: str) -> ModelError:
        return table.fault(order.table_rows()[~is_blank][bad], message)

    if action is not None:
        _check_actions(table, reading, roles, log, fault)
    if paid is not None:
        _check_rewards(table.titles[paid], log, fault)
    return replace(
        log, actions=actions, costs="cost" in roles, start=None if is_listing else log.start
    )


def _roles(table: Table, reading: Reading, state: int) -> Roles:
    layout = reading.layout
    found = {role: find(table, reading, role) for role in TITLES.keys() - {"path", "state"}}
    roles = {role: at for role, at in found.items() if at is not None} | {"state": state}
    # A column that was only found by its title gives way if it is empty, or its rival was named.
    for role, rival in (("reward", "cost"), ("cost", "reward"), ("action", "")):
        is_empty = role in roles and table.column(roles[role]).null_count() == len(table)
        if not layout.get(role) and (is_empty or layout.get(rival)):
            roles.pop(role, None)
    if "reward" in roles and "cost" in roles:
        raise ModelError(
            f"{table.source} has both rewards and costs. Pick one with reward= or cost= "
            "(--reward, --cost)."
        )
    if "next_state" not in roles and roles.pop("count", None) is not None and layout.get("count"):
        raise ModelError(f"{table.source}: count= counts steps, so it needs a next_state column.")
    is_uncounted = "next_state" in roles and "count" not in roles
    if (is_uncounted and table.find("probability") is not None) or _is_square(table, state):
        raise ModelError(
            f"{table.source} looks like a model, and not a log. Open it with "
            "mk.read, or with the commands solve and analyze."
        )
    if len(set(roles.values())) < len(roles):
        raise ModelError(f"{table.source}: one column is named for two purposes. Name each once.")
    return roles


def _is_square(table: Table, state: int) -> bool:
    """Whether the states down the edge are the titles of the other columns."""
    edge = set(table.column(state).head(len(table.titles)).cast(str))
    return len(table) == len(edge) == len(table.titles) - 1 and edge < set(table.titles)


def _order(table: Table, reading: Reading, roles: Roles) -> Order:
    unused = others(table, roles.values())
    unused = [at for at in unused if table.column(at).null_count() < len(table)]
    is_paired, time = "next_state" in roles, roles.get("sort_by")
    may_join = not (is_paired or "episode" in roles or reading.layout.get("episode") is False)
    is_sorted_whole = reading.layout.get("sort_by") and reading.layout.get("episode") is None
    if may_join or (is_sorted_whole and "episode" not in roles):
        refuse_unnamed_episodes(table, unused)
    if is_paired and "episode" not in roles and not reading.layout.get("sort_by"):
        time = None  # each row is a whole step, and `step` may count within unnamed episodes
    order = order_rows(table, roles.get("episode"), time)
    may_be_unsorted = time is None and not is_paired and reading.layout.get("sort_by") is None
    if may_be_unsorted and (confirmed := confirming_time(table, order, unused)):
        time, order = confirmed
        unused.remove(time)
    if time is not None and order.time is not None:
        gaps = np.diff(order.time)[~order.begins[1:]]
        note_uneven_gaps(gaps, titles_of(table, [time]), table, reading)
    doubts = ["as one journey (see episode=)"] * may_join
    doubts += ["in their own order (see sort_by=)"] * (may_be_unsorted and time is None)
    if doubts:
        note_unused(table, reading, unused, f"The rows are read {' and '.join(doubts)}.")
    if may_join and time is None:
        _cut_at_blank_rows(table, reading, order)
    return order


def _cut_at_blank_rows(table: Table, reading: Reading, order: Order) -> None:
    """With nothing else to go by, an empty row is a blank state or lies between two journeys."""
    if not isinstance(table.lines, range) and (skips := np.diff(table.lines) > 1).any():
        order.begins[1:] |= skips
        reading.note(
            f"{table.place(np.flatnonzero(skips) + 1)}: the row above is blank, so a new episode "
            "starts here. Pass episode=False (--one-episode) to read across blank rows."
        )


def _check_actions(table: Table, reading: Reading, roles: Roles, log: Log, fault: Fault) -> None:
    assert log.action is not None
    is_step, is_blank = log.next_state != UNKNOWN, log.action == UNKNOWN
    idle = is_blank & is_step
    bad = idle & (log.next_state != log.state)
    if idle.any() and not bad.any():  # a log may go on showing a state in which nobody ever acts
        bad = idle & np.isin(log.state, log.state[is_step & ~is_blank], kind="table")
    if bad.any():
        raise fault(
            bad,
            f"{table.titles[roles['action']]!r} is blank. Name each step's action, even if it was "
            "to do nothing, or fit without actions with action=False (--pool-actions).",
        )
    is_told = "terminated" in roles or reading.layout.get("terminated") is not None
    if not (is_told or "next_state" in roles or log.reward is None):
        last = log.first_row[1:] - 1
        if (cut := np.count_nonzero(~is_blank[last] & (np.nan_to_num(log.reward[last]) != 0))) > 1:
            reading.note(
                f"{table.source}: the last row of {cut:,} episodes has an action and a reward, but "
                "no outcome. Unless its state is terminal, the episode counts as cut off before "
                "it. If it ended there, pass terminated=True (--ended), or a column that says so."
            )


def _check_rewards(title: str, log: Log, fault: Fault) -> None:
    if log.reward is None or np.isfinite(log.reward).all():
        return
    bad = np.isinf(log.reward) | (np.isnan(log.reward) & (log.next_state != UNKNOWN))
    if bad.any():
        raise fault(
            bad,
            f"{title!r} is empty or infinite. Give each step what it earned on "
            "leaving its row's state, 0 if nothing. Only an episode's last row may go without.",
        )
