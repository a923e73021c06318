"""A table with a row for each step."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from markovkit.errors import ModelError
from markovkit.estimation.layouts import unused as audit
from markovkit.estimation.layouts.amounts import net_amounts, refuse_amounts
from markovkit.estimation.layouts.cells import amounts_in, as_weights, counted_rows
from markovkit.estimation.layouts.columns import TITLES, account_for, others, spare, titles_of
from markovkit.estimation.layouts.endings import Endings, endings_in, find_dropouts
from markovkit.estimation.layouts.journeys import journeys_in
from markovkit.estimation.layouts.options import Reading
from markovkit.estimation.layouts.roles import Roles, roles_in, used_in
from markovkit.estimation.layouts.row_order import RowOrder, order_rows
from markovkit.estimation.layouts.unused import covariates_in
from markovkit.estimation.layouts.variables import bins_of, variables_in
from markovkit.estimation.log import UNKNOWN, Log, log_of
from markovkit.models.build.draft import no_actions
from markovkit.numerics.arrays import Floats, Mask
from markovkit.tables.table import Table
from markovkit.tables.times import is_date

_Fault = Callable[[Mask, str], ModelError]  # an error at these rows of the log

WORDS = {
    "state": "State",
    "parts": "Its parts",
    "action": "Action",
    "next_state": "Next state",
    "episode": "Episode",
    "sort_by": "Order",
    "reward": "Reward",
    "cost": "Cost",
    "terminated": "Ended",
    "truncated": "Cut off",
    "count": "Count",
    "weight": "Weight",
}


def read_long(table: Table, reading: Reading, state: list[int]) -> Log:
    keywords = {*TITLES, "sheet", "bins", "ignore", "ended_before"} - {"path"}
    reading.allow(keywords, "a table with a row per step")
    bins = bins_of(table, reading)
    roles = roles_in(table, reading, state, bins)
    table, counts = counted(table, roles)
    order = journeys_in(table, reading, roles)
    unused = spare(table, reading, used_in(roles))
    clocks = [] if order.clock is None else [order.clock]
    clocks += [at for at in others(table, used_in(roles)) if is_date(table, at)]
    endings = endings_in(table, reading, order, clocks)

    sides = [roles[role] for role in ("state", "next_state") if roles[role]]
    states, codes = variables_in(table, reading, bins, *sides)
    codes = [column[order.rows] for column in codes]
    if not (known := codes[0] != UNKNOWN).all():
        place = table.place(order.table_rows(~known))
        reading.note(f"{place}: the state is blank. No step is counted to, from or across it.")
    actions, action = no_actions(), None
    if roles["action"]:
        actions, (taken,) = variables_in(table, reading, bins, roles["action"], kind="action")
        action = taken[order.rows]
    paid = roles["reward"] + roles["cost"]
    reward = net_amounts(table, roles["reward"], roles["cost"])[order.rows] if paid else None

    begins = order.begins.copy()
    if endings.truncated is not None:
        begins[1:] |= endings.truncated[:-1]
    # Steps that are merely listed, or summed up, do not say which came before which.
    is_listing = len(codes) > 1 and bool(roles["count"])
    if len(codes) > 1 and order.time is None and not roles["episode"]:
        goes_on = (codes[1][:-1] == codes[0][1:]) | begins[1:]
        goes_on |= False if endings.terminated is None else endings.terminated[:-1]
        is_listing |= not goes_on.all()
    if is_listing and action is not None and reward is not None:
        is_open = known & (codes[1] == UNKNOWN) & (action != UNKNOWN)
        endings = _with_blank_outcomes(table, reading, order, endings, is_open, reward)
    log = log_of(
        states,
        codes[0],
        begins,
        next_state=codes[1] if len(codes) > 1 else None,
        terminated=endings.terminated,
        reward=reward,
        time=order.time,
        action=action,
        **as_weights(None if counts is None else counts[order.rows], reading),
    )
    log = replace(log, actions=actions, costs=bool(roles["cost"] and not roles["reward"]))

    def fault(bad: Mask, message: str) -> ModelError:
        return table.fault(order.table_rows(known)[bad], message)

    if action is not None:
        _check_actions(table, roles, log, fault)
    if log.reward is not None and not np.isfinite(log.reward).all():
        for column in paid:
            amounts = amounts_in(table, column)[order.rows][known]
            _check_amounts(table.titles[column], amounts, log, fault)
    audit.refuse_endings(table, reading, unused, order, log, known)
    if counts is None:
        _refuse_counts(table, reading, roles, unused, order)
    if is_listing:
        log = replace(log, first_row=np.arange(len(log.state) + 1), start=None)
    elif not endings.is_told:
        reading.dropouts = find_dropouts(table, order, clocks, known, endings.truncated)
        is_dated = any(is_date(table, at) for at in clocks)
        if not (is_dated or roles["truncated"] or roles["next_state"]):
            _note_last_decisions(table, reading, log)
    if paid or action is not None:
        rows = audit.sample_of(log)
        sampled = table.take(order.table_rows(rows if known.all() else np.flatnonzero(known)[rows]))
        if paid and unused:
            copies = refuse_amounts(sampled, reading, unused, roles, log, rows)
            unused = [at for at in unused if at not in copies]
        if action is not None:
            reading.covariates = covariates_in(sampled, reading, unused, roles, bins, log, rows)
    _account_for(table, reading, roles, log)
    return log


def counted(table: Table, roles: Roles) -> tuple[Table, Floats | None]:
    if not (columns := roles["count"] + roles["weight"]):
        return table, None
    happened, (counts,) = counted_rows(table, *columns)
    if len(happened) < len(table) and not roles["next_state"]:
        # To drop a row from within an episode would join its neighbours.
        order = order_rows(table, roles["episode"], [])
        is_dropped = amounts_in(table, columns[0])[order.rows] == 0
        if (partly := (is_dropped[1:] != is_dropped[:-1]) & ~order.begins[1:]).any():
            at = int(partly.argmax())
            raise table.fault(
                order.table_rows(np.array([at, at + 1])),
                f"{table.titles[columns[0]]!r} is 0 on only some rows of an episode. Give those "
                "the episode's weight, and blank the state where it was not observed.",
            )
    return happened, counts


def _refuse_counts(
    table: Table, reading: Reading, roles: Roles, unused: list[int], order: RowOrder
) -> None:
    is_listed = bool(roles["next_state"]) and not roles["episode"]
    keys = roles["state"] + roles["action"] + roles["next_state"]
    is_tabulated = is_listed and audit.is_tabulation(table, keys, unused, 0)
    audit.refuse_counts(table, reading, unused, is_tabulated, None if is_listed else order)


def _check_actions(table: Table, roles: Roles, log: Log, fault: _Fault) -> None:
    assert log.action is not None
    is_step, is_blank = log.next_state != UNKNOWN, log.action == UNKNOWN
    idle = is_blank & is_step
    bad = idle & (log.next_state != log.state)
    if idle.any() and not bad.any():  # a log may go on showing a state in which nobody ever acts
        bad = idle & np.isin(log.state, log.state[is_step & ~is_blank], kind="table")
    if bad.any():
        raise fault(
            bad,
            f"{titles_of(table, roles['action'])} is blank. Name each step's action, even if it "
            "was to do nothing, or fit without actions with action=False (--pool-actions).",
        )


def _with_blank_outcomes(
    table: Table, reading: Reading, order: RowOrder, endings: Endings, is_open: Mask, reward: Floats
) -> Endings:
    """Among listed steps, a paid decision without a next state may be an ending, and must count."""
    given = reading.layout.get("terminated")
    for marks in (endings.terminated, endings.truncated):
        is_open = is_open if marks is None else is_open & ~marks
    if given is True and endings.terminated is not None:
        return endings._replace(terminated=endings.terminated | is_open)
    if given is None and np.count_nonzero(is_paid := is_open & (np.nan_to_num(reward) != 0)) > 1:
        raise table.fault(
            order.table_rows(is_paid),
            "there is an action and a reward, but no next state. If the process ended there, pass "
            "terminated=True (--ended). If only the record did, pass terminated=False (--cut-off).",
        )
    return endings


def _note_last_decisions(table: Table, reading: Reading, log: Log) -> None:
    if log.action is None or log.reward is None:
        return
    last = log.first_row[1:] - 1
    is_paid = (log.action[last] != UNKNOWN) & (np.nan_to_num(log.reward[last]) != 0)
    if (cut := np.count_nonzero(is_paid)) > 1:
        reading.note(
            f"{table.source}: the last row of {cut:,} episodes has an action and a reward, but "
            "no outcome. Unless its state is terminal, the episode counts as cut off before "
            "it. If it ended there, pass terminated=True (--ended), or a column that says so."
        )


def _check_amounts(title: str, amounts: Floats, log: Log, fault: _Fault) -> None:
    if (bad := np.isinf(amounts) | (np.isnan(amounts) & (log.next_state != UNKNOWN))).any():
        raise fault(
            bad,
            f"{title!r} is empty or infinite. Give each step what it earned on "
            "leaving its row's state, 0 if nothing. Only an episode's last row may go without.",
        )


def _account_for(table: Table, reading: Reading, roles: Roles, log: Log) -> None:
    count = len(log.first_row) - 1
    kind = "in no order" if log.start is None else f"in {count:,} episode{'s' * (count != 1)}"
    words = WORDS | ({"cost": "Taken off it"} if roles["reward"] else {})
    uses = {words[role]: roles[role] for role in words if role in roles}
    account_for(table, reading, f"a step each, {kind}", uses)
