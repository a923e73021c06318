"""A chain whose state is hidden, and seen only through what it emits."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar, NoReturn, Self, TypeVar, Unpack

import numpy as np

from markovkit.checks import checks_keywords
from markovkit.errors import ModelError
from markovkit.models.build.coerce import as_array, axis_labels, label_order
from markovkit.models.emissions import Emissions, checked_emissions, read_emissions
from markovkit.models.mdp import MDP, Chain
from markovkit.models.model import Changes, Model, facts_of
from markovkit.models.names import Names
from markovkit.models.observed import (
    LARGEST_VALUE,
    codes_of,
    joined,
    place_of,
    sequences_in,
    values_of,
)
from markovkit.models.pomdp import POMDP, Hidden
from markovkit.numerics.arrays import Floats, Offsets, offsets_from
from markovkit.numerics.read_only import ReadOnly
from markovkit.numerics.trellis.forward_backward import filtered, log_likelihood, smoothed
from markovkit.numerics.trellis.normal import normal_witness
from markovkit.numerics.trellis.steps import Impossible, Moves, Trellis, symbol_witness
from markovkit.numerics.trellis.viterbi import likeliest_path

Answer = TypeVar("Answer")


@dataclass(frozen=True, eq=False, init=False)
class Gaussian(ReadOnly):
    """Normal emissions: `means` are [state], or [state, column] for several measurements a step.

    The standard `deviations` have that shape, or are shared by the states: one number, or one for
    each column. Given the state, the columns are independent. A pandas index names the states.
    With `titles` for the columns, which a fit or a frame of means gives, frames go by name.
    """

    means: Floats
    deviations: Floats
    titles: tuple[str, ...]
    _index: ClassVar[tuple[Any, ...]] = ()  # the states' labels, set only if pandas gave them

    def __init__(self, means: Any, deviations: Any, *, titles: Iterable[str] = ()) -> None:
        titles = tuple(map(str, [*titles] or getattr(means, "columns", [])))
        axes, others = axis_labels(means), axis_labels(deviations)
        means = np.array(as_array(means, "the means"), np.float64)
        given = np.array(as_array(deviations, "the deviations"), np.float64)
        if means.ndim not in (1, 2) or not means.size:
            raise ModelError(
                f"The means have shape {means.shape}. Give [state] or [state, column]."
            )
        if given.shape not in ((), means.shape, means.shape[1:]):
            raise ModelError(
                f"The deviations have shape {given.shape}. Give one number, or an array of the "
                f"means' shape, {means.shape}."
            )
        if not (np.abs(means) <= LARGEST_VALUE).all():
            raise ModelError(f"The means must be numbers within +-{LARGEST_VALUE:g}. Check them.")
        if len(bad := given[~((given >= 1 / LARGEST_VALUE) & (given <= LARGEST_VALUE))]):
            raise ModelError(f"A deviation is {bad[0]:g}. Give a number from 1e-100 to 1e+100.")
        if any(a and b and a != b for a, b in zip(axes[::-1], others[::-1], strict=False)):
            raise ModelError(
                "The means and the deviations are labelled differently. Give them the same labels "
                "in the same order, or pass .to_numpy() to go by position."
            )
        if titles and len(titles) != means.size // len(means):
            raise ModelError(f"There are {len(titles)} titles. Give one for each column of means.")
        vars(self)["titles"] = titles
        if index := (axes or others * (given.shape == means.shape))[:1]:
            vars(self)["_index"] = tuple(index)
        vars(self).update(means=means, deviations=np.broadcast_to(given, means.shape).copy())
        self.__post_init__()

    def in_order(self, seen: Any) -> Any:
        """A frame's columns in the order of `titles`, if it has any of those."""
        known = {str(title): title for title in getattr(seen, "columns", ())}
        if not known.keys() & self.titles:
            return seen
        if lacking := [title for title in self.titles if title not in known]:
            raise ModelError(f"The frame has no column {lacking[0]!r}, which the model reads.")
        return seen[[known[title] for title in self.titles]]

    @property
    def by_column(self) -> tuple[Floats, Floats]:
        """The means and the deviations as [state, column], even if there is one column."""
        count = len(self.means)
        return self.means.reshape(count, -1), self.deviations.reshape(count, -1)


@dataclass(frozen=True, eq=False, repr=False, init=False)
class HMM(Hidden):
    """A hidden Markov model: a chain, and what each of its states emits.

    `emissions` are dense or sparse probabilities [state, observation], or a `Gaussian`. `names`
    names the observations, and `normalize` rescales rows whatever they sum to.

    The first observation is emitted by the first state. If the chain has no start, all states are
    equally likely. A terminal state emits once, and ends the sequence.

    The methods take a sequence of observations, with None or NaN for one that is missing. Given a
    list of sequences, they give a list of answers, or the sum of the log-likelihoods.
    """

    chain: Chain
    observations: Names | None  # None if they are measurements
    sensor: Emissions | Gaussian

    def __init__(
        self,
        chain: Chain,
        emissions: Any,
        *,
        names: Iterable[Any] | None = None,
        normalize: bool = False,
    ) -> None:
        chain, known = _checked_chain(chain), None
        if not isinstance(emissions, Gaussian):
            rows, known = read_emissions(emissions, chain, names)
            emissions = checked_emissions(rows, chain, known, normalize)
        elif names is not None or normalize:
            raise ModelError("names= and normalize= are for emissions of symbols. Leave them out.")
        elif len(emissions.means) != len(chain.states):
            raise ModelError(
                f"The means are for {len(emissions.means)} states, but the chain has "
                f"{len(chain.states)}. Give [state] or [state, column]."
            )
        elif emissions._index:
            order = label_order(emissions._index[0], chain.states, "the means") or slice(None)
            shapes = emissions.means[order], emissions.deviations[order]
            emissions = Gaussian(*shapes, titles=emissions.titles)
        vars(self).update(chain=chain, observations=known, sensor=emissions)

    @classmethod
    def from_parts(cls, chain: Chain, names: Names | None, sensor: Emissions | Gaussian) -> Self:
        """From emissions that are known to be valid."""
        hmm = cls.__new__(cls)
        sensor = sensor if isinstance(sensor, Gaussian) else Emissions.of(*sensor)
        vars(hmm).update(chain=_checked_chain(chain), observations=names, sensor=sensor)
        return hmm

    @property
    def states(self) -> Names:
        return self.chain.states

    @property
    def start(self) -> Floats:
        assert self.chain.start is not None
        return self.chain.start

    @property
    def discount(self) -> float | None:
        return self.chain.discount

    @property
    def emissions(self) -> Any:
        """The `Gaussian`, or the chances [state, observation]: a SciPy array if they are many."""
        return self.sensor if isinstance(self.sensor, Gaussian) else self._by_symbol.T.copy()

    def index(self, state: Any) -> int:
        """The position of a state in `states`, and its column in what `smooth` gives."""
        return self.chain.index(state)

    def log_likelihood(self, seen: Any) -> float:
        """The natural logarithm of the chance, or the density, of what was seen."""
        return self._run(log_likelihood, seen)[0]

    def filter(self, seen: Any) -> Any:
        """Each state's chance [step, state], given the observations up to that step."""
        return _by_sequence(*self._run(filtered, seen))

    def smooth(self, seen: Any) -> Any:
        """Each state's chance [step, state], given all the observations."""
        return _by_sequence(*self._run(smoothed, seen))

    def viterbi(self, seen: Any) -> Any:
        """The likeliest path, as a list of the states' names."""
        path, first = self._run(likeliest_path, seen)
        if not self.states.are_positions:
            path = np.fromiter(self.states, object)[path]
        return _by_sequence(path.tolist(), first)

    @checks_keywords
    def replace(self, **options: Unpack[Changes]) -> Self:
        """An HMM whose chain differs in any keyword of its constructor, such as `states`."""
        return self.from_parts(self.chain.replace(**options), self.observations, self.sensor)

    def refuse(self, task: str) -> NoReturn:
        raise ModelError(
            f"{task} needs a model whose state is seen, but this is an HMM. For the chain behind "
            "it, use hmm.chain (--observed)."
        )

    @cached_property
    def _moves(self) -> Moves:
        return Moves([self.chain.pairs.matrix()])

    @cached_property
    def _by_symbol(self) -> Any:
        assert isinstance(self.sensor, Emissions)
        return self.sensor.by_symbol(len(self.states), len(self.observations or ()))

    def _run(self, method: Callable[[Trellis], Answer], seen: Any) -> tuple[Answer, Offsets | None]:
        """The answer for all sequences end to end, and where each begins if there are several."""
        shapes = self.sensor.by_column if isinstance(self.sensor, Gaussian) else None
        if isinstance(self.sensor, Gaussian) and self.sensor.titles:
            are_frames = type(seen) in (list, tuple) and seen and hasattr(seen[0], "columns")
            seen = [*map(self.sensor.in_order, seen)] if are_frames else self.sensor.in_order(seen)
        sequences, are_many = sequences_in(seen, columns := shapes[0].shape[1] if shapes else 1)
        names, parts = self.observations, []
        for number, one in enumerate(sequences):
            try:
                parts.append(values_of(one, columns) if names is None else codes_of(one, names))
            except ModelError as error:
                raise ModelError(f"Sequence {number}: " * are_many + str(error)) from None
        steps, first = joined(parts), offsets_from(np.fromiter(map(len, parts), np.int64))
        witness = (
            normal_witness(*shapes, steps) if shapes else symbol_witness(self._by_symbol, steps)
        )
        try:
            answer = method(Trellis(self.start, self._moves, witness, first))
        except Impossible as error:
            what = "a further step"
            if names is not None and steps[error.step] >= 0:
                what = f"the observation {names[steps[error.step]]!r}"
            raise ModelError(
                f"{place_of(error.step, first)}: {what} is impossible in every state that the "
                "chain can be in by then. Check the sequence and the start, or give it a small "
                "chance in the model."
            ) from None
        return answer, first if are_many else None

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_parts, (self.chain, self.observations, self.sensor)

    def __repr__(self) -> str:
        facts = facts_of(self.chain, len(self.observations or ()))
        if isinstance(self.sensor, Gaussian):
            columns = self.sensor.by_column[0].shape[1]
            facts.append("Gaussian" + f" in {columns} columns" * (columns > 1))
        return f"<HMM: {', '.join(facts)}>"


def behind(model: Model | POMDP | HMM) -> Model:
    """The process behind what is observed, which is the model itself if its state is seen."""
    if isinstance(model, HMM):
        return model.chain
    return model.mdp if isinstance(model, POMDP) else model


def _by_sequence(steps: Any, first: Offsets | None) -> Any:
    return steps if first is None else [steps[begin:end] for begin, end in pairwise(first)]


def _checked_chain(chain: Any) -> Chain:
    if not isinstance(chain, Chain) or chain.rewards:
        hint = " With actions, make an mk.POMDP." * isinstance(chain, MDP)
        raise ModelError(f"An HMM is made of an mk.Chain and emissions, not {chain!r:.60}.{hint}")
    chain._require_steps("An HMM")
    chain._require_chances("An HMM")
    return chain if chain.start is not None else chain.replace(start=np.ones(len(chain.states)))
