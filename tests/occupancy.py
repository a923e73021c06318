"""The occupancy programme for HiGHS, and random questions for it. Nothing here is the solver's."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linprog

import markovkit as mk

KINDS = ("discounted", "horizon", "total", "cost", "average")
DISCOUNT, STEPS = 0.9, 4


class Case(NamedTuple):
    """The last state is terminal under "total", and the goal under "cost"."""

    kind: str
    moves: np.ndarray  # [state, action, next state]
    rewards: dict[str, np.ndarray]  # [state, action]
    start: np.ndarray

    @property
    def ends(self):
        return self.kind in ("total", "cost")

    def model(self):
        n, m = self.moves.shape[:2]
        terminal = [n - 1] if self.kind == "total" else None
        rewards = {name: one.ravel() for name, one in self.rewards.items()}
        pairs = np.divmod(np.arange(n * m), m)
        rows = self.moves.reshape(-1, n)
        return mk.MDP.from_pairs(rows, rewards, *pairs, start=self.start, terminal=terminal)

    def objective(self):
        goal = mk.CostToReach(len(self.start) - 1)
        kinds = mk.Discounted(DISCOUNT), mk.Horizon(STEPS), mk.Total(), goal, mk.Average()
        return kinds[KINDS.index(self.kind)]

    def occupancy(self, policy):
        """Of shares [step, state, action]. Where nothing ends, by a long sum."""
        n, moves = len(self.start), self.moves.copy()
        moves[-1] *= not self.ends
        if self.kind == "horizon":
            here, total = self.start, 0
            for shares in policy:
                total = total + here[:, None] * shares
                here = np.einsum("s,sa,sat->t", here, shares, moves)
            return total
        chain = np.einsum("sa,sat->st", policy[0], moves)
        if self.kind == "discounted":
            visits = np.linalg.solve(np.eye(n) - DISCOUNT * chain.T, self.start)
        elif self.kind == "average":
            chain = (chain + np.eye(n)) / 2
            for _ in range(70):
                chain = chain @ chain
                chain /= chain.sum(axis=1, keepdims=True)
            visits = self.start @ chain
        else:
            visits = self.start
            for _ in range(45):
                visits, chain = visits + visits @ chain, chain @ chain
            visits = np.append(visits[:-1], 0)
        return visits[:, None] * policy[0]

    def optimum(self, gains, floors):
        """HiGHS's result for the most of `gains`, with each (reward, floor) reached."""
        n, m = gains.shape
        leave, enter = np.repeat(np.eye(n), m, axis=1), self.moves.reshape(-1, n).T
        table = np.array([gains.ravel(), *(reward.ravel() for reward, _ in floors)])
        right, most = self.start, None
        if self.kind == "discounted":
            balance = leave - DISCOUNT * enter
        elif self.kind == "horizon":
            balance = np.kron(np.eye(STEPS), leave) - np.kron(np.eye(STEPS, k=-1), enter)
            table, right = np.tile(table, STEPS), np.pad(right, (0, n * (STEPS - 1)))
        elif self.kind == "average":  # Hordijk and Kallenberg's, with the flow on the way
            balance = np.block([[leave - enter, 0 * leave], [leave, leave - enter]])
            table, right = np.pad(table, ((0, 0), (0, n * m))), np.pad(right, (n, 0))
        else:
            may_end, usable = self._finite((table == 0).all(axis=0).reshape(n, m))
            balance, table = np.hstack([leave - enter, np.eye(n)]), np.pad(table, ((0, 0), (0, n)))
            most = np.where(np.append(usable, may_end), np.inf, 0)
        bounds = (0, None) if most is None else np.column_stack([0 * np.isinf(most), most])
        limits = (-table[1:], [-floor for _, floor in floors]) if floors else (None, None)
        tight = dict.fromkeys(("primal_feasibility_tolerance", "dual_feasibility_tolerance"), 1e-10)
        return linprog(-table[0], *limits, balance, right, bounds, options=tight)

    def _finite(self, is_free):
        """Where flow may end, and the pairs that can carry some without trapping any."""
        n, can = len(self.start), self.moves > 0
        is_last = np.arange(n) == n - 1
        rests, safe = np.full(n, self.kind == "total"), np.ones(n, bool)
        for _ in range(n):
            rests = (is_free & ~(can & ~rests).any(axis=2)).any(axis=1) | is_last
        rests = rests if self.kind == "total" else is_last
        for _ in range(n):
            usable, safe = ~(can & ~safe).any(axis=2) & ~is_last[:, None], rests
            for _ in range(n):
                safe = safe | (usable & (can & safe).any(axis=2)).any(axis=1)
        reached = self.start > 0
        for _ in range(n):
            reached = reached | (can & (usable & reached[:, None])[..., None]).any(axis=(0, 1))
        return rests, usable & (reached & safe)[:, None]


def random_case(rng, kind, states):
    """Half have whole numbers, and so ties, free loops and several recurrent classes."""
    actions, is_whole = rng.integers(2, 4), rng.random() < 0.5
    moves = np.zeros((states, actions, states))
    for row in moves.reshape(-1, states):
        targets = rng.integers(states, size=rng.integers(1, 3 if is_whole else 5))
        np.add.at(row, targets, 1 if is_whole else rng.random(len(targets)) + 0.05)
    if kind in ("total", "cost"):
        moves[..., -1] += moves.sum(axis=2) * (rng.random((states, actions)) < rng.choice([0.3, 1]))
    rewards = {}
    for name in "rabc":
        numbers = rng.integers(3, size=moves.shape[:2]) if is_whole else rng.random(moves.shape[:2])
        rewards[name] = numbers - float(rng.random() < 0.2)
        rewards[name][-1] *= kind not in ("total", "cost")
    start = np.eye(states)[0] if rng.random() < 0.6 else rng.dirichlet(np.ones(states))
    return Case(kind, moves / moves.sum(axis=2, keepdims=True), rewards, start)


def random_limits(rng, case):
    """(name, sign, bound), near or at the totals of some policy."""
    n, m = case.moves.shape[:2]
    is_pure = rng.random() < 0.3
    policy = np.eye(m)[rng.integers(m, size=n)] if is_pure else rng.dirichlet(np.ones(m) / 2, n)
    flow, limits = case.occupancy([policy] * STEPS), []
    for name in rng.choice(list("rabc"), rng.integers(1, 4), False, [0.1, 0.3, 0.3, 0.3]).tolist():
        total, sign = (flow * case.rewards[name]).sum(), -1 if rng.random() < 0.7 else 1
        bound = total + (0 if is_pure else rng.normal() * 0.05 * (abs(total) + 0.1))
        limits.append((name, sign, float(bound) if abs(bound) < 1e4 else 3.0))
    return limits


def shares_of(policy):
    return [policy.at(step).to_matrix() for step in range(policy.horizon or 1)]


def check_limits(seed, kind, states):
    """Solves one random question and holds it against HiGHS. Tells how it came out."""
    rng = np.random.default_rng([seed, states])
    case = random_case(rng, kind, states)
    limits, way = random_limits(rng, case), -1 if rng.random() < 0.6 else 1

    def optimum(loosened=None, by=0.0):
        floors = [
            (s * case.rewards[x], s * bound - by * (loosened in (x, "all")))
            for x, s, bound in limits
        ]
        return case.optimum(way * case.rewards["r"], floors)

    given = {
        keyword: {name: bound for name, sign, bound in limits if sign == side}
        for keyword, side in (("at_most", -1), ("at_least", 1))
    }
    truth = optimum()
    try:
        solution = mk.solve(case.model(), case.objective(), reward="r", minimize=way < 0, **given)
    except mk.ModelError as error:
        return _check_refusal(str(error), case, truth)
    if not np.isfinite(
        [solution.start.value, *(solution.totals[x].value for x, _, _ in limits)]
    ).all():
        return "infinite"
    truth = truth if truth.status == 0 else optimum("all", 1e-9)
    best, (value, lower, upper) = -way * truth.fun, solution.start
    slack = 2e-9 * (1 + abs(best)) * (1 - truth.ineqlin.marginals.sum())
    assert lower - slack <= best <= upper + slack
    assert upper - lower <= 2e-6 * abs(best) + 1e-7
    flow = case.occupancy(shares_of(solution.policy))
    assert np.isclose((flow * case.rewards["r"]).sum(), value, 1e-6, 1e-8)
    for name, sign, bound in limits:
        total = (flow * case.rewards[name]).sum()
        assert sign * (total - bound) >= -1e-6 * abs(bound) - 1e-8
        assert solution.totals[name].lower - 1e-9 <= total <= solution.totals[name].upper + 1e-9
        # The optimum is concave in the room, so the price lies between these two slopes.
        step = 1e-4 * (abs(bound) + 0.01)
        further, nearer = optimum(name, step), optimum(name, step / 20)
        slope = (truth.fun - further.fun) / step
        assert slope - 1e-3 * (1 + slope) <= solution.prices[name]
        assert (
            solution.prices[name]
            <= -nearer.ineqlin.marginals[[x[0] for x in limits].index(name)] * 1.001 + 1e-6
        )
    if flow.max() < 1e9:
        assert np.allclose(solution.occupancy, flow, 1e-7, 1e-9)
    splits = sum(np.count_nonzero(x) - x.any(axis=1).sum() for x in shares_of(solution.policy))
    return "solved" if splits <= len(limits) else "solved with more draws"


def _check_refusal(message, case, truth):
    if "cannot be met" in message or "every policy may" in message:
        assert truth.status == 2
        return "out of reach"
    if "No stationary" in message:
        assert case.kind in ("total", "cost", "average")
        assert np.isclose(
            abs(float(message.split("which is ")[1].split(". ")[0])), abs(truth.fun), 1e-5, 1e-8
        )
        return "not stationary"
    if "no optimum" in message:
        assert truth.status in (3, 4)
    else:
        assert any(x in message for x in ("without end", "miss the goal", "told from zero")), (
            message
        )
    assert case.ends
    return "endless"
