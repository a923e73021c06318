"""What each column of a model's table is for."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace

from markovkit.display import closest
from markovkit.errors import ModelError, note
from markovkit.models.build.assembly import NamingOptions
from markovkit.models.build.intervals import timed_intervals
from markovkit.models.names import listing
from markovkit.tables.header import has_word, title_key, unit_of
from markovkit.tables.table import Table

TITLES = {
    "state": ("state", "from", "from_state", "current_state"),
    "action": ("action", "decision"),
    "next_state": ("next_state", "to", "to_state", "next"),
    "probability": ("probability", "prob", "p"),
}
RATE_TITLES = ("rate", "rates", "transition_rate", "intensity")
LIMIT_TITLES = (
    ("lower", "lower_bound", "lower_probability", "min_probability", "lo", "low", "min", "p_min"),
    ("upper", "upper_bound", "upper_probability", "max_probability", "hi", "high", "max", "p_max"),
)
EXPECTED = (*(title for titles in TITLES.values() for title in titles), "rate", "reward", "cost")
REMARKS = {
    *("", "id", "index", "unnamed0", "description"),
    *("note", "notes", "comment", "comments", "remark", "remarks"),
}

NET = "profit|net|margin"
EARNED = "revenue|sale|income|earning|turnover|taking|reward|payoff|bonus|benefit|gain|proceed"
PAID = "cost|expense|expenditure|spend|spent|penalty|penalties|loss|losses|fine|refund|outlay"
# Words for amounts that, unlike "loss" or "sale", never name a state.
AMOUNT = "profit|revenue|income|expense|payoff|utility|utilities|qaly|life ?year|^ly$"

_NAMED_REWARD = re.compile(r"(reward|cost)s?([ _-]?rates?)?\s*:\s*(.+)", re.IGNORECASE | re.DOTALL)
_PLAIN_REWARD = re.compile(r"(reward|cost)s?(rates?)?")
_TIME_UNITS = (
    "(?P<second>sec(ond)?|s)|(?P<minute>min(ute)?)|(?P<hour>hour|hr?)|(?P<day>day|d)|"
    "(?P<week>week|wk)|(?P<month>month|mo)|(?P<quarter>quarter)|(?P<year>year|yr?|annum)"
)
_PER = (
    r"(per[ _]?|/ ?)(unit[ _](of[ _])?|(?P<count>[\d,.]+) ?)?((person|patient)[ -])?"
    rf"(?:time|{_TIME_UNITS})s?\b"
)
_PER_TIME = re.compile(_PER, re.IGNORECASE)
_BY_TIME = re.compile(rf"(cost|reward).*{_PER}", re.IGNORECASE)


@dataclass(frozen=True)
class RewardColumns:
    """The columns of amounts, and that of durations."""

    positions: dict[str, int]
    kinds: set[str]  # of "reward" and "cost"
    accruing: dict[str, int]  # for each unit of time
    duration: int | None

    @property
    def every(self) -> list[int]:
        durations = [] if self.duration is None else [self.duration]
        return [*self.positions.values(), *self.accruing.values(), *durations]

    @classmethod
    def of(cls, table: Table, among: Collection[int]) -> "RewardColumns":
        positions, accruing, kinds = dict[str, int](), dict[str, int](), set[str]()
        for at in among:
            if named := _NAMED_REWARD.fullmatch(table.titles[at]):
                kind, name = named[1].lower(), named[3]
            elif named := _PLAIN_REWARD.fullmatch(title_key(table.titles[at])):
                kind = name = named[1]
            else:
                continue
            if (accruing if named[2] else positions).setdefault(name, at) != at:
                raise ModelError(
                    f"{table.source}: two columns hold the {kind} {name!r}. "
                    f"Remove one, or title them {kind}:NAME with different names."
                )
            kinds.add(kind)
        duration = table.find("duration", "durations")
        return cls(positions, kinds, accruing, duration if duration in among else None)

    def check_rates(self, table: Table, rates: int | None) -> None:
        """Nothing is converted, so the titles must agree on the unit of time."""
        # Beside a square table, plain amounts accrue too.
        others = self.positions.values() if rates is None else [rates]
        titles = [table.titles[at] for at in (*others, *self.accruing.values())]
        units = {unit: title for title in titles if (unit := _time_unit(title))}
        if len(units) > 1:
            (one, first), (other, second), *_ = units.items()
            raise ModelError(
                f"{table.source}: {first!r} is per {one}, but {second!r} is per {other}. "
                "Convert the numbers of one, and its title, so that both have one unit of time."
            )

    def check_steps(self, table: Table) -> None:
        for title in (table.titles[at] for at in self.positions.values()):
            if self.duration is not None and _time_unit(title):
                raise ModelError(
                    f"{table.source}: {title!r} looks like an amount that accrues over time, but "
                    "would be paid once for each step. Multiply it by the duration, and take the "
                    "unit of time out of its title."
                )
        for at in self.accruing.values():
            raise ModelError(
                f"{table.source}: {table.titles[at]!r} accrues over time, which needs rates. Give "
                f"rates=True (--rates) if the table holds them, or title it {min(self.kinds)!r} "
                "if it is the amount for one step."
            )

    def are_costs(self, table: Table) -> bool:
        if len(self.kinds) > 1:
            raise ModelError(
                f"{table.source} has both rewards and costs, but a model is either maximised or "
                "minimised. Put their difference in one column, or title each reward:NAME and "
                "pick one when solving, with reward= and minimize= (--reward, --minimize)."
            )
        return self.kinds == {"cost"}


@dataclass(frozen=True)
class Columns:
    state: int
    action: int | None
    next_state: int
    probability: int
    rewards: RewardColumns
    unused: list[int]
    has_rates: bool  # in the column `probability`
    lower: int | None  # with it, the column `probability` holds the upper limits

    @property
    def chances(self) -> list[int]:
        return [self.probability] if self.lower is None else [self.lower, self.probability]

    @classmethod
    def of(cls, table: Table, options: NamingOptions) -> "Columns":
        if len(table.titles) == 1:
            raise ModelError(
                f"{table.source} has only one column, {table.listing()}. "
                "Separate the cells with commas, semicolons or tabs."
            )
        found = {role: table.find(*titles) for role, titles in TITLES.items()}
        rewards = RewardColumns.of(table, range(len(table.titles)))
        has_rates = bool(is_asked := options.get("rates"))
        may_have_rates = found["probability"] is None if is_asked is None else has_rates
        if may_have_rates and (rate := table.find(*RATE_TITLES)) is not None:
            found["probability"], has_rates = rate, True
        if has_rates:
            _refuse_units_of_time(table, rewards)
        if has_rates or options.get("durations") is not None:
            rewards = replace(rewards, duration=None)
        lower, upper = _limits(table) if found["probability"] is None else (None, None)
        if lower is not None and (has_rates or rewards.duration is not None):
            raise timed_intervals(table.source)
        used = {*found.values(), *rewards.every, lower, upper}
        unused = [at for at in range(len(table.titles)) if at not in used]
        unknown = [table.titles[at] for at in unused]
        _check_spelling(table, unknown, [role for role, at in found.items() if at is None])
        if lower is not None:
            found["probability"] = upper
        state, action, next_state, probability = found.values()
        if state is None or next_state is None or probability is None:
            missing = next(role for role, at in found.items() if at is None and role != "action")
            table.names(0)  # a failed formula may be why a square table's edges do not match
            raise ModelError(
                f"{table.source} has no column {missing!r}; its columns are {table.listing()}. "
                "Give it the columns state, action, next_state, probability (or rate, or lower and "
                "upper) and reward "
                "(or cost), or make it a square table with the states on both edges."
            )
        refuse_amounts(table, unused if rewards.kinds else [])
        if ignored := [title for title in unknown if title_key(title) not in REMARKS]:
            hint = ""
            if lower is None and not has_rates and all(limits := limit_titles(table)):
                hint = (
                    f" To solve for the worst chances from {limits[0]!r} to {limits[1]!r}, "
                    f"remove the column {table.titles[probability]!r}."
                )
            note(f"{table.source}: ignored {listing(ignored)}, which a model has no use for.{hint}")
        if action is not None and table.blank(action).all():
            action = None
        return cls(state, action, next_state, probability, rewards, unused, has_rates, lower)


def limit_titles(table: Table) -> list[str | None]:
    """The title of the lower limits and that of the upper, where a list of moves has them."""
    titles = {title_key(title): title for title in table.titles}
    state, *limits = (
        next((titles[key] for key in map(title_key, known) if key in titles), None)
        for known in (TITLES["state"], *LIMIT_TITLES)
    )
    return limits if state else [None, None]  # the states of a square table may be so named


def _limits(table: Table) -> tuple[int | None, int | None]:
    if not any(titles := limit_titles(table)) or table.find(*TITLES["next_state"]) is None:
        return None, None
    if not all(titles):
        given, lacking = (titles[0], "upper") if titles[0] else (titles[1], "lower")
        raise ModelError(
            f"{table.source} has the column {given!r}, but neither {lacking!r} nor 'probability'. "
            f"Give it one of those; its columns are {table.listing()}."
        )
    return table.find(*LIMIT_TITLES[0]), table.find(*LIMIT_TITLES[1])


def _time_unit(title: str) -> str | None:
    """`year` for `Rate (1/yr)`."""
    found = _PER_TIME.search(unit_of(title))
    if not (found and found.lastgroup):
        return None
    return found.lastgroup + f" ({found['count']} of them)" * (found["count"] not in (None, "1"))


def _refuse_units_of_time(table: Table, rewards: RewardColumns) -> None:
    """A title's unit is otherwise passed over, and `cost (per day)` would be paid at each jump."""
    settled = {rewards.positions.get(name) for name in rewards.accruing}
    for at, title in enumerate(table.titles):
        if at not in {*settled, *rewards.accruing.values()} and (found := _BY_TIME.search(title)):
            kind = found[1].lower()
            raise ModelError(
                f"{table.source}: {title!r} looks like an amount that accrues over time. Title it "
                f"'{kind}_rate' or '{kind}_rate:NAME', in the rates' unit of time. A plain "
                f"{kind!r} is paid at each jump."
            )


def refuse_amounts(table: Table, columns: Collection[int]) -> None:
    """For columns that would be left out, or taken for a state's."""
    for title in (table.titles[at] for at in columns if has_word(table.titles[at], AMOUNT)):
        raise ModelError(
            f"{table.source}: the column {title!r} looks like an amount, which would not be "
            f"counted. Title it 'reward:{title}' and any cost 'reward:cost', and pick one when "
            "solving (--reward NAME, with --minimize for a cost). Or put the difference of the "
            "two in one column, or remove this one."
        )


def _check_spelling(table: Table, unknown: list[str], absent: list[str]) -> None:
    roles = {title_key(role): role for role in (*absent, "reward", "cost")}
    for title in unknown:
        key = title_key(title.partition(":")[0])
        words = re.split(r"[\W_]+", title.casefold())
        if close := closest(key, roles, 0.75) or [word for word in words if word in roles]:
            role = roles[close[0]]
            named = f", or '{role}:NAME' for one of several" * (role in ("reward", "cost"))
            raise ModelError(
                f"{table.source}: the column {title!r} is unknown. Did you mean {role!r}{named}? "
                "Rename it, or remove it."
            )
