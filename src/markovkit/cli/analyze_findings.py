"""What `analyze` works out, as columns with a row for each state."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from markovkit import chains
from markovkit.chains.results import frame_of
from markovkit.chains.visits import class_probabilities
from markovkit.cli.json_pieces import numbers, record, with_rows
from markovkit.models.model import Model
from markovkit.numerics.arrays import Floats

if TYPE_CHECKING:
    import polars as pl

MOST_CLASSES_TABULATED = 10


class Findings:
    """`numbers` has a column for each figure. Those that come with bounds are in `bounded` too."""

    def __init__(
        self, chain: Model, steps: int | None, goal: list[Any], announce: Callable[[str], None]
    ) -> None:
        self.chain, self.steps, self.goal = chain, steps, goal
        self.bounded: dict[str, chains.BoundedValues] = {}
        self.ending: Floats | None = None  # the chance of each recurrent class, from the start
        asked = self._asked(announce)
        announce("the long run")
        absorption = chains.absorption(chain)
        self.classes = classes = absorption.classification
        stationary = chains.Stationary(classes)
        self.numbers = {"stationary": stationary.within_class}
        if classes.n_recurrent > 1 and chain.start is not None:
            self.ending = class_probabilities(classes, chain.start)
            self.numbers["long_run"] = stationary.mixed(self.ending).values
        if not classes.is_recurrent.all():
            announce("absorption")
            self.bounded["absorption_time"] = absorption.time
            if 1 < classes.n_recurrent <= MOST_CLASSES_TABULATED:
                for number, leader in enumerate(classes.leaders[: classes.n_recurrent].tolist()):
                    self.bounded[f"into_class_{number}"] = absorption.into(chain.states[leader])
        self.numbers |= {title: found.values for title, found in self.bounded.items()} | asked

    def _asked(self, announce: Callable[[str], None]) -> dict[str, Floats]:
        """These come first, so that a mistake in a flag is told before the long work."""
        if self.goal:
            announce("hitting the goal")
            self.bounded["hit_probability"] = chains.hitting_probability(self.chain, self.goal)
            self.bounded["hit_time"] = chains.hitting_time(self.chain, self.goal)
        if self.steps is None:
            return {}
        announce(f"the distribution at step {self.steps:,}")
        return {"after_steps": chains.evolve(self.chain, self.steps).values}

    def _columns(self) -> dict[str, Any]:
        classes = self.classes
        columns: dict[str, Any] = {
            "class": classes.values,
            "recurrent": classes.is_recurrent,
            "period": classes.periods[classes.values],
        }
        for title, values in self.numbers.items():
            columns[title] = values
            if (found := self.bounded.get(title)) is not None:
                columns |= {f"{title}_lower": found.lower, f"{title}_upper": found.upper}
        return columns

    def json(self) -> Iterator[bytes]:
        starts = {title: record(found.start) for title, found in self.bounded.items()}
        head = {
            "irreducible": self.classes.is_irreducible,
            "aperiodic": self.classes.is_aperiodic,
            "classes": len(self.classes.leaders),
            "recurrent_classes": self.classes.n_recurrent,
            "steps": self.steps,
            "start": None if self.chain.start is None else starts,
        }
        columns = self._columns()
        titles = ["state", *columns]

        def rows(part: slice) -> list[dict[str, Any]]:
            figures = (numbers(column[part]) for column in columns.values())
            cells = zip(self.chain.states[part], *figures, strict=True)
            return [dict(zip(titles, row, strict=True)) for row in cells]

        yield from with_rows(head, "states", len(self.chain.states), rows)

    def to_frame(self) -> "pl.DataFrame":
        return frame_of(self.chain.states, self._columns())
