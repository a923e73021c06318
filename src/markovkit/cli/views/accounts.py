"""What a solution's policy does from the start: other rewards' totals, prices and the occupancy."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from markovkit.cli.terminal import aligned
from markovkit.cli.views.json import array, record
from markovkit.display import amount, outward, supported
from markovkit.errors import ModelError
from markovkit.planning.solution import Estimate, NotConverged, Solution
from markovkit.tables.name_text import name_to_text

if TYPE_CHECKING:
    import polars as pl

_MOST_ROWS = 30


class Accounts:
    def __init__(
        self, solution: Solution, keywords: Mapping[str, Any], has_occupancy: bool
    ) -> None:
        self._solution, self._limits = solution, dict[str, list[str]]()
        for keyword in ("at_least", "at_most"):
            for name, bound in (keywords.get(keyword) or {}).items():
                self._limits.setdefault(name, []).append(
                    f"{keyword.replace('_', ' ')} {bound:.10g}"
                )
        rewards, self._totals = solution.model.rewards, dict[str, Estimate | None]()
        others = [name for name in rewards if len(rewards) > 1 and name != keywords["reward"]]
        if keywords.get("temperature") or keywords.get("risk_aversion"):  # the value is no mean
            others = list(rewards)
        with suppress(ModelError):  # they have no meaning without a start, say
            totals = solution.totals
            self._totals = {name: _total(totals, name) for name in [*self._limits, *others]}
        self._used = np.nonzero(solution.occupancy) if has_occupancy else None

    def facts(self) -> dict[str, Any]:
        prices = {name: None if math.isnan(x) else x for name, x in self._solution.prices.items()}
        return {"totals": {name: record(x) for name, x in self._totals.items()}, "prices": prices}

    def lines(self) -> Iterator[str]:
        if self._used is not None and (count := len(self._used[0])):
            rows = [
                {key: name_to_text(x) for key, x in row.items()}
                | {"occupancy": amount(row["occupancy"])}
                for row in self._rows(slice(_MOST_ROWS))
            ]
            yield from aligned(rows, {"occupancy"}, count, "; --out and --json give them all")
            yield ""
        if self._totals:
            yield from aligned([self._line(name) for name in self._totals], {"total", "price"})
            if self._limits:
                yield "A price is what a whole unit more of room in the limit is worth."
            yield ""

    def _line(self, name: str) -> dict[str, str]:
        total, price = self._totals[name], self._solution.prices.get(name, math.nan)
        row = {"reward": name, "total": "undefined" if total is None else _shown(total)}
        if self._limits:
            row["limit"] = ", ".join(self._limits.get(name, ()))
            row["price"] = "" if math.isnan(price) else amount(price)
        return row

    def _rows(self, part: slice) -> list[dict[str, Any]]:
        assert self._used is not None
        model, (states, actions) = self._solution.model, (x[part].tolist() for x in self._used)
        return [
            {"state": model.states[state]}
            | ({"action": model.actions[action]} if model.actions else {})
            | {"occupancy": float(self._solution.occupancy[state, action])}
            for state, action in zip(states, actions, strict=True)
        ]

    def occupancy_json(self) -> Iterator[bytes]:
        """One more entry of an open object."""
        if self._used is not None:
            yield b',"occupancy":'
            yield from array(len(self._used[0]), self._rows)

    def frame(self) -> "pl.DataFrame":
        """A row for each state and action that is used."""
        import polars as pl

        from markovkit.tables.name_columns import name_column, state_columns

        assert self._used is not None
        model, (states, actions) = self._solution.model, self._used
        columns = state_columns(model.states, states)
        columns += [name_column("action", model.actions, actions)] if model.actions else []
        return pl.DataFrame(
            [*columns, pl.Series("occupancy", self._solution.occupancy[self._used])]
        )


def _shown(total: Estimate) -> str:
    """Its bounds, where a run that was cut short has left less than two digits."""
    value, lower, upper = total
    is_rough = upper - lower > max(0.1 * abs(value), 1e-6) or upper - lower == math.inf
    return "{} to {}".format(*outward(lower, upper)) if is_rough else supported(*total)


def _total(totals: Mapping[str, Estimate], name: str) -> Estimate | None:
    """A reward that was not asked about must not cost the answer."""
    try:
        return totals[name]
    except NotConverged as error:
        return None if "/" in name else Estimate(*error.solution.start)
    except ModelError:
        return None
