"""Policy iteration with floors, which is Newton's method on the programme.

With A the advantages over any values V, a policy's totals are  start . V + (its flow) . A.  Each
round holds the visits to the states as they are, and takes the best shares for that linear
programme. Its vertex is random in no more states than there are tight floors. From far away this
may wander, so it only proposes.
"""

from collections.abc import Iterator

import numpy as np

from markovkit import tuning
from markovkit.numerics.arrays import Floats, largest_magnitude
from markovkit.options import Options, OutOfTime, Progress
from markovkit.planning.convergence import Stall
from markovkit.planning.tradeoffs.columns import MARGIN, Proposal, count_splits
from markovkit.planning.tradeoffs.limits import Goal
from markovkit.planning.tradeoffs.programme import Programme
from markovkit.planning.tradeoffs.simplex import Linear, Vertex
from markovkit.planning.tradeoffs.visits import Equations, recurrent_classes, stationary_shares

_ROUNDS, _SETBACKS = 50, 8
_LOOSEST, _TIGHTEST = 0.1, 0.02  # the factor by which a round shrinks each residual
_MANY = 200  # states, for which prices are found before pivots


def proposals(
    programme: Programme, goal: Goal, shares: Floats, weights: Floats | None = None
) -> Iterator[Proposal]:
    """`weights` come with a policy that is near the best already."""
    run = _Run(programme, goal, shares, weights)
    try:
        yield from _rounds(run, programme.options)
    except OutOfTime:
        if run.shares is not shares:
            yield run.proposal()
        raise


def _rounds(run: "_Run", options: Options) -> Iterator[Proposal]:
    setbacks, stall = 0, Stall(patience=6, factor=0.8)
    for _ in range(_ROUNDS):
        options.check_deadline()
        options.trace.begin("policy iteration with limits")
        options.reached = Progress(options.reached.rounds + 1)
        if not run.evaluate():
            if run.shares is run.before:
                return
            run.shares, setbacks = (run.shares + run.before) / 2, setbacks + 1
        elif not run.improve():
            setbacks += 1
        elif run.has_landed():
            yield run.proposal()
            run.is_careful, run.is_settled, setbacks = True, False, setbacks + _SETBACKS // 2
        if setbacks > _SETBACKS or stall.is_reached([run.moved], 0.0, 0.0):
            return


class _Run:
    def __init__(
        self, programme: Programme, goal: Goal, shares: Floats, weights: Floats | None
    ) -> None:
        self.shares = self.before = shares
        self._programme, self._goal, table = programme, goal, programme.table
        self._is_large = programme.pairs.n_states >= _MANY
        self._weights = np.eye(len(table))[0] if weights is None else weights
        self._reduction = _LOOSEST if weights is None else 1e-6
        self._values = np.zeros((len(table), programme.pairs.n_states))
        self._advantages, self._base, self._visits = table.copy(), np.zeros(len(table)), np.zeros(0)
        self.is_careful = not self._is_large  # or else a floor that is far off needs no values
        self.is_settled = False  # so that only the floors are left to meet
        self.moved, (self._surplus, self._step) = 1.0, np.zeros((2, len(goal.floors)))

    def evaluate(self) -> bool:
        programme, weights, values = self._programme, self._weights, self._values
        if (equations := self._follow()) is None:
            return False
        self._totals = programme.totals(self.shares, self._visits)
        self._sought = self._goal.sought(self._totals, weights)
        self._least = 0.12 * self._sought[0] / self._visits.sum()  # a gain that is worth a switch
        room = self._totals.values[1:] - self._goal.floors - 0.02 * self._totals.sizes[1:]
        self._rows = rows = np.flatnonzero(
            (weights > 0) | np.append(True, room < 0) | self.is_careful
        )
        used = np.flatnonzero(self.shares > 0)
        residuals, owners, shares = np.zeros_like(values), programme.owner[used], self.shares[used]
        for row in rows:
            residuals[row] = np.bincount(owners, self._advantages[row][used] * shares)
        if programme.is_long_run:
            residuals -= np.einsum("ij,j", residuals, self._visits)[:, None]

        # Solving for the weighted reward as one keeps the others' errors out of the choices.
        rest = np.einsum("i,ij", weights, residuals)
        self._noise = 0.3 * self._reduction * np.abs(rest - rest.mean()).mean()
        if not self.is_settled and largest_magnitude(rest) > self._least:
            values[0] += equations.values(rest, self._reduction)
        for row in rows[1:]:
            values[row] += (change := equations.values(residuals[row], self._reduction))
            values[0] -= weights[row] * change
        for row in rows:
            ahead = programme.pairs.expect(
                programme.discount * values[row], programme.options.threads
            )
            np.add(programme.table[row], ahead, out=self._advantages[row])
            self._advantages[row] -= values[row].take(programme.owner)
            self._base[row] = np.einsum("i,i", values[row], programme.start)
            if programme.is_long_run:  # the gain takes the place of the start's value
                amounts = shares * self._visits[owners]
                self._base[row] = np.einsum("i,i", self._advantages[row][used], amounts)
                self._advantages[row] -= self._base[row]
        return bool(largest_magnitude(values) < 1e280)

    def _follow(self) -> Equations | None:
        """Finds the visits, if the policy ends, or in the long run has just one class."""
        programme, chain = self._programme, self._programme.chain(self.shares)
        guess = self._visits if len(self._visits) else None
        reduction = self._reduction if guess is None else max(self._reduction, 0.2)
        if programme.is_long_run:
            if (classes := recurrent_classes(chain)).max() != 0 or chain.terminal().any():
                return None
            terms = programme.options, programme.is_direct, guess, reduction
            self._visits, equations = stationary_shares(chain, classes, *terms)
        elif programme.has_loops and recurrent_classes(chain).max() >= 0:
            return None
        else:
            equations = programme.equations(chain)
            self._visits = equations.visits(programme.start, guess, reduction)
        return equations

    def improve(self) -> bool:
        """False if the linear programme cannot reach the floors."""
        programme, advantages, visits = self._programme, self._advantages, self._visits
        amounts = self.shares * visits.clip(1e-30).take(programme.owner)
        floors, scales = self._goal.floors - self._base[1:], self._goal.scales(self._totals)
        self._linear = Linear(programme.pairs.first_pair, advantages, floors, scales)
        was, self._surplus = self._surplus, np.einsum("ij,j", advantages[1:], amounts) - floors
        vertex = self._vertex(amounts, self._surplus - was)
        changes = vertex.amounts - amounts
        self._amounts, steps = vertex.amounts, np.einsum("ij,j", advantages, changes)
        self.moved, self._step = np.abs(changes).sum() / (2 * visits.sum()), steps[1:]
        self.before, self.shares = self.shares, programme.normalised(vertex.amounts, self.shares)
        if not vertex.weights[0]:
            self.moved = 1.0
            return False
        gain = max(self._weights @ steps, self._noise * visits.sum())
        if not self.is_settled:
            self._weights = vertex.weights
        is_busy = self._is_large and self.moved * len(visits) > 10
        self.is_settled |= bool(is_busy and gain < 0.5 * self._sought[0])
        share = tuning.EVALUATION_SCALE * self.moved**tuning.EVALUATION_POWER
        self._reduction = min(max(share, _TIGHTEST), _LOOSEST)
        return True

    def _vertex(self, amounts: Floats, change: Floats) -> Vertex:
        """`change` is what the last step really did to the totals."""
        linear, weights, threshold = self._linear, self._weights, max(self._least, self._noise)
        if self.is_settled:  # among many near ties, switches that gain nothing would never cease
            table, threshold = linear.table.copy(), self._least
            reduced = np.einsum("i,ij", weights, table)
            table[0] -= reduced + np.abs(reduced) * (amounts == 0)
            linear = linear._replace(table=table)
        if not (self._is_large and self.moved * len(self._visits) > 2):
            return linear.solve(amounts, threshold)
        if self.is_settled:  # a switch changes its own state's visits, which a secant allows for
            step = self._step / linear.scales
            if 0.3 < (told := (change / linear.scales) @ step / (step @ step or 1.0)) < 2:
                beyond = self._surplus * (1 / told - 1) * (weights[1:] > 0)
                linear = linear._replace(floors=linear.floors - beyond)
        return linear.solve(linear.approach(amounts, weights, threshold), 3 * threshold)

    def has_landed(self) -> bool:
        """The totals err by the visits' error times what the advantages leave in each state."""
        owner, visits = self._programme.owner, self._visits
        used = np.flatnonzero(self.shares != self.before)
        counts = visits[owner[used]] > 1e-9 * visits.mean()
        jump = np.abs(self.shares[used] - self.before[used]).max(initial=0.01, where=counts)
        if jump > 0.3 or (self._noise > 2 * self._least and not self.is_settled):
            return False
        rows = self._advantages[self._rows]
        left = np.array([np.abs(np.bincount(owner, row * self._amounts)).sum() for row in rows])
        room = np.maximum(MARGIN * self._sought, np.append(0, self._surplus + self._step))
        return bool((jump * left <= 0.3 * room[self._rows]).all())

    def proposal(self) -> Proposal:
        linear, (values, sizes) = self._linear, self._totals
        inside = linear.inside(self._amounts, MARGIN * self._sought[1:] * (sizes[1:] > 0))
        values = np.append(values[0], self._goal.floors + self._surplus + self._step)
        return Proposal(
            self._programme.normalised(inside, self.shares),
            self._weights,
            self._totals._replace(values=values),
            count_splits(linear, self._amounts),
            self._values.copy(),
        )
