"""Limits and prices, against the occupancy programme, fractions and published figures."""

import pickle
from collections import Counter
from fractions import Fraction
from itertools import product

import numpy as np
import pytest
from exact import chain_values, exact_rows, under
from occupancy import KINDS, check_limits, random_case
from scipy.optimize import linprog

import markovkit as mk
from markovkit.numerics.pairs import Pairs
from markovkit.planning.tradeoffs import constrained, limits, newton, visits


def tijms():
    """A First Course in Stochastic Models, Example 6.1.1."""
    wear = [[90, 10, 0, 0, 0, 0], [0, 80, 10, 5, 5, 0], [0, 0, 70, 10, 20, 0], [0, 0, 0, 50, 50, 0]]
    repairs = {1: (0, 7), 2: (0, 7), 3: (0, 5), 4: (5, 10), 5: (0, 0)}

    def outcomes(state, action):
        if action == "repair":
            return [(1, repairs[state][0], {"cost": repairs[state][1], "in_repair": 1})]
        return [(p / 100, to, {"cost": 0, "in_repair": 0}) for to, p in enumerate(wear[state]) if p]

    def actions(state):
        return ["run"] * (state < 4) + ["repair"] * (state > 0)

    return mk.MDP.from_function(0, actions, outcomes, costs=True)


def steps(table, **options):
    """From {state: {action: (next state, r, c)}}. It starts in the first, and ends in "end"."""

    def outcomes(state, action):
        to, r, c = table[state][action]
        return [(1, to, {"r": r, "c": c})]

    start = next(iter(table))
    return mk.MDP.from_function(
        start, table.get, outcomes, terminal=lambda x: x == "end", **options
    )


def draws(policy):
    return len(policy.pair_weights.pairs) - len(policy)


def test_tijms_machine_costs_more_if_it_may_be_in_repair_8_percent_of_the_time():
    free = mk.solve(tijms(), mk.Average(), reward="cost")
    held = mk.solve(tijms(), mk.Average(), reward="cost", at_most={"in_repair": 0.08})
    assert [round(x.start.value, 4) for x in (free, held)] == [0.4338, 0.4423]
    assert held.totals["in_repair"].upper <= 0.08 < free.totals["in_repair"].lower
    slope = (held.start.value - free.start.value) / (free.totals["in_repair"].value - 0.08)
    assert held.prices == {"in_repair": pytest.approx(slope, rel=1e-4)}
    assert draws(held.policy) == 1
    copy = pickle.loads(pickle.dumps(held))
    assert (copy.start, copy.prices, copy.totals["cost"]) == (
        held.start,
        held.prices,
        held.totals["cost"],
    )


@pytest.mark.parametrize("kind", KINDS)
def test_random_questions_match_the_occupancy_programme(kind):
    found = Counter(check_limits(seed, kind, 2 + seed % 5) for seed in range(12))
    assert found["solved"] >= 7


@pytest.fixture
def as_if_large(monkeypatch):
    for module, name in (constrained, "_TINY"), (constrained, "SMALL"), (limits, "SMALL"):
        monkeypatch.setattr(module, name, 0)
    monkeypatch.setattr(newton, "_MANY", 0)
    monkeypatch.setattr(visits, "_ELIMINATED", 0)


@pytest.mark.usefixtures("as_if_large")
@pytest.mark.parametrize("kind", KINDS)
def test_the_ways_of_large_models_match_it_too(kind):
    assert Counter(check_limits(seed, kind, 12) for seed in range(4))["solved"] >= 2


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_many_more_questions_match_it(kind):
    found = Counter(check_limits(seed, kind, 2 + seed % 5) for seed in range(12, 130))
    assert found["solved"] > 85
    assert found["out of reach"]


@pytest.mark.parametrize("kind", ["discounted", "horizon", "average"])
def test_policy_iteration_and_column_generation_each_answer_alone(kind, monkeypatch):
    case = random_case(np.random.default_rng(4), kind, 210)
    model, objective = case.model(), case.objective()
    free = mk.solve(model, objective, reward="r").totals
    kept = {name: free[name].value - 0.05 * abs(free[name].value) for name in "ab"}
    quick = mk.solve(model, objective, reward="r", at_most=kept)
    assert "column generation" not in [entry.method for entry in quick.trace]
    drawn = sum(draws(quick.policy.at(step)) for step in range(quick.policy.horizon or 1))
    assert drawn == np.count_nonzero(list(quick.prices.values())) > 0
    monkeypatch.setattr(newton, "_ROUNDS", 0)
    sure = mk.solve(model, objective, reward="r", at_most=kept)
    assert max(quick.start.lower, sure.start.lower) <= min(quick.start.upper, sure.start.upper)
    assert quick.prices == pytest.approx(sure.prices, rel=0.02)


@pytest.mark.parametrize("seed", range(6))
def test_the_bounds_hold_in_fractions_whatever_the_units(seed):
    rng = np.random.default_rng(seed)
    moves, (r, c) = rng.dirichlet(np.ones(3), 6), rng.random((2, 6))
    rewards = {"r": r * 10.0 ** rng.integers(-30, 30), "c": c * 10.0 ** rng.integers(-30, 30)}
    model = mk.MDP.from_pairs(moves, rewards, *np.divmod(np.arange(6), 2), start=0)

    def point(policy):
        return [chain_values(under(exact_rows(model, x), policy), 0.9)[0] for x in "rc"]

    points = [point(mk.Policy(model, list(each))) for each in product((0, 1), repeat=3)]
    limit = Fraction(
        float((max(points)[1] + 2 * min(c for _, c in points)) / 3 * Fraction(1.00001))
    )
    best = max(
        max(a for a, x in points if x <= limit),
        *(
            a + (b - a) * (limit - x) / (y - x)
            for (a, x), (b, y) in product(points, points)
            if x <= limit < y
        ),
    )
    solution = mk.solve(model, mk.Discounted(0.9), reward="r", at_most={"c": float(limit)})
    earned, used = point(solution.policy)
    assert solution.start.lower <= earned <= best <= solution.start.upper
    assert used <= limit


LADDER = {"s": {"rest": ("end", 0, 0), "walk": ("end", 3, 1), "run": ("end", 4, 2)}}


@pytest.mark.parametrize(
    ("limit", "action", "price"),
    [(0, "rest", 3), (1, "walk", 1), (2, "run", 0), (1 - 1e-13, "walk", 1)],
)
def test_at_a_kink_the_policy_is_sure_and_the_price_is_that_of_loosening(limit, action, price):
    solution = mk.solve(steps(LADDER), mk.Total(), reward="r", at_most={"c": limit})
    assert solution.policy["s"] == action
    assert solution.prices["c"] == pytest.approx(price)


def test_a_total_may_be_held_from_both_sides():
    solution = mk.solve(
        steps(LADDER),
        mk.Total(),
        reward="r",
        minimize=True,
        at_most={"c": 1.5},
        at_least={"c": 1.5},
    )
    assert solution.start.lower <= 3 <= solution.start.upper
    assert solution.prices == {"c": pytest.approx(2)}


def test_thousands_of_ties_leave_one_draw():
    count = 3000
    model = mk.MDP.from_function(
        list(range(count)), (0, 1), lambda s, a: [(1, (s + 1 + a) % count, {"r": a, "c": a})]
    )
    solution = mk.solve(model, mk.Discounted(0.9), reward="r", at_most={"c": np.pi})
    assert solution.start.lower <= np.pi <= solution.start.upper * (1 + 1e-15)
    assert draws(solution.policy) == 1


def test_a_limit_on_a_very_rare_event_is_met_to_its_own_digits():
    def outcomes(state, hurries):
        up = 0.12 if hurries else 0.1
        rewards = {"r": hurries, "lost": state == 25}
        return [
            (up, min(state + 1, 200), rewards),
            (0.3, max(state - 1, 0), rewards),
            (0.7 - up, state, rewards),
        ]

    model, objective = mk.MDP.from_function(0, (0, 1), outcomes), mk.Discounted(0.999)
    limit = mk.solve(model, objective, reward="r", atol=1e-20).totals["lost"].value / 3
    solution = mk.solve(model, objective, reward="r", at_most={"lost": limit}, atol=1e-20)
    assert limit < 1e-7
    assert solution.totals["lost"].value == pytest.approx(limit, rel=1e-6, abs=0)


def test_limits_out_of_reach_give_the_best_that_can_be_which_can_then_be_asked_for():
    def solve(**given):
        return mk.solve(tijms(), mk.Average(), reward="cost", **given)

    least = mk.solve(tijms(), mk.Average(), reward="in_repair").start.value
    with pytest.raises(mk.ModelError, match="keeps 'in_repair' at most 0.01: the best") as caught:
        solve(at_most={"in_repair": 0.01})
    told = float(str(caught.value).split("can be is ")[1].split(". ")[0])
    assert told == pytest.approx(least, rel=1e-6)
    assert solve(at_most={"in_repair": told}).converged
    assert solve(at_most={"in_repair": least * (1 - 3e-7)}).converged
    with pytest.raises(
        mk.ModelError, match="together. Beside the others, .* is '(r' at 3|c' at 1.5)"
    ):
        mk.solve(steps(LADDER), mk.Total(), reward="r", at_most={"c": 1}, at_least={"r": 3.5})


def test_a_ratio_is_limited_and_priced_as_a_ratio():
    def best(limit):
        return mk.solve(
            tijms(), mk.Average(), reward="in_repair", at_most={"cost/in_repair": limit}
        )

    solution, looser = best(5.2), best(5.2001)
    assert solution.totals["cost/in_repair"].value == pytest.approx(5.2)
    slope = (solution.start.value - looser.start.value) / 0.0001
    assert solution.prices["cost/in_repair"] == pytest.approx(slope, rel=1e-2)
    policies = ({1: a, 2: b, 3: c} for a, b, c in product(("run", "repair"), repeat=3))
    found = (mk.evaluate(tijms(), x, mk.Average(), reward="cost").totals for x in policies)
    least = min(totals["cost/in_repair"].value for totals in found)
    with pytest.raises(mk.ModelError, match=f"the best that can be is {least:.5g}"):
        best(1)


@pytest.mark.parametrize(
    ("table", "value"),
    [
        ({"s": {"work": ("s", 1, 1), "go": ("end", 0, 0)}}, 10),  # unlimited, it pays for ever
        (
            {
                "s": {"go": ("end", 0, 0), "in": ("t", 0, 0)},
                "t": {"go": ("end", 0, 0), "work": ("t", 1, 1)},
            },
            10,
        ),
        ({"s": {"trap": ("t", 0, 0), "go": ("end", 2, 1)}, "t": {"work": ("t", 9, 1)}}, 2),
        ({"s": {"wait": ("s", 0, 1), "go": ("end", -5, 0)}}, -5),  # free, but not of the limit
        (
            {
                "s": {"on": ("t", 0, 0), "go": ("end", 8, 20)},
                "t": {"on": ("s", 0, 0), "wait": ("t", 0, 0)},
            },
            4,
        ),
    ],
)
def test_loops_under_total_count_only_as_far_as_the_limit_allows(table, value):
    solution = mk.solve(steps(table), mk.Total(), reward="r", at_most={"c": 10})
    assert solution.start.lower <= value <= solution.start.upper
    assert solution.start.value == pytest.approx(value)
    assert solution.totals["c"].value <= 10 + 1e-5


def test_a_limited_reward_may_cancel_round_every_loop():
    table = {
        "low": {"up": ("high", 1, 1), "out": ("end", 5, 0)},
        "high": {"down": ("low", 1, -1), "out": ("end", 1, 0)},
    }
    model, objective = steps(table), mk.CostToReach("end")
    solution = mk.solve(model, objective, reward="r", at_most={"c": 0.25})
    assert solution.start.lower <= 4.25 <= solution.start.upper
    assert solution.prices == {"c": pytest.approx(3)}
    assert mk.solve(model, objective, reward="r", at_least={"c": 1}).start.value == pytest.approx(2)
    with pytest.raises(mk.ModelError, match="cannot be met.* at 1\\. "):
        mk.solve(model, objective, reward="r", at_least={"c": 1.5})


@pytest.mark.slow
@pytest.mark.parametrize("objective", [mk.Horizon(6), mk.CostToReach(0), mk.Average()])
def test_shared_and_shifted_rows_give_what_plain_ones_do(objective):
    stock, order = np.divmod(np.arange(120), 2)
    moves = np.zeros((120, 60))
    for demand, chance in enumerate([0.2, 0.3, 0.5]):
        np.add.at(moves, (np.arange(120), (stock + 2 * order - demand).clip(0, 59)), chance)
    rewards = {"r": 0.1 * stock + order, "c": (stock < 9) * (1.0 - order)}
    plain = mk.MDP.from_pairs(moves, rewards, stock, order, start=5, costs=True)
    inside = (stock >= 2) & (stock < 58)
    rows, shifts = np.where(inside, 4 + order, np.arange(120)), np.where(inside, stock - 2, 0)
    terms = {"first_pair": plain.pairs.first_pair, "row_of_pair": rows, "shift_of_pair": shifts}
    shifted = plain._from_fields(plain._fields() | {"pairs": Pairs.of(*plain.pairs[2:5], **terms)})
    free = mk.solve(plain, objective, reward="r").totals["c"].value
    kept = {"at_least": {"c": 1.1 * free}} if objective.stops_at else {"at_most": {"c": 0.9 * free}}
    one, other = (mk.solve(x, objective, reward="r", **kept) for x in (plain, shifted))
    assert one.start.value == pytest.approx(other.start.value)
    assert one.occupancy == pytest.approx(other.occupancy, abs=1e-7)


def test_an_infinite_optimum_is_an_answer_if_the_plain_policy_keeps_the_limits():
    model = steps({"s": {"work": ("s", 1, 0), "go": ("end", 0, 1)}})
    assert mk.solve(model, mk.Total(), reward="r", at_most={"c": 0.5}).start.value == np.inf
    with pytest.raises(mk.ModelError, match="gain without end"):
        mk.solve(model, mk.Total(), reward="r", at_least={"c": 0.5})


@pytest.mark.parametrize(
    ("objective", "table"),
    [
        (mk.Total(), {"s": {"wait": ("s", 0, 0), "go": ("end", 4, 1)}}),
        (mk.Average(), {"s": {"wait": ("s", 0, 0), "go": ("t", 0, 0)}, "t": {"work": ("t", 4, 1)}}),
    ],
)
def test_an_optimum_that_no_stationary_policy_attains_is_said_to_be_so(objective, table):
    with pytest.raises(mk.ModelError, match="No stationary policy attains .* which is 1\\. "):
        mk.solve(steps(table), objective, reward="r", at_most={"c": 0.25})


def test_the_way_to_one_class_avoids_the_other_if_it_can():
    table = {
        "s": {"near": ("idle", 9, -9), "far": ("busy", 0, 0)},
        "idle": {"stay": ("idle", 0, 0), "on": ("busy", 9, -9)},
        "busy": {"stay": ("busy", 4, 1)},
    }
    solution = mk.solve(steps(table), mk.Average(), reward="r", at_most={"c": 0.25})
    assert solution.policy["s"] == pytest.approx({"near": 0.75, "far": 0.25})


@pytest.mark.parametrize("timing", ["rates", "durations", "steps"])
@pytest.mark.parametrize("objective", [mk.Discounted(0.8), mk.Average(), mk.CostToReach(2)])
def test_timed_and_changing_models_reach_the_best_mixture_of_sure_policies(timing, objective):
    rng = np.random.default_rng(5)
    moves = rng.dirichlet(np.ones(3), (3, 2)) * (1 - np.eye(3))[:, None]
    moves /= moves.sum(axis=2, keepdims=True)
    rewards, lengths = dict(zip("rc", rng.random((2, 6)), strict=True)), rng.uniform(0.2, 3, (3, 2))
    rows, pairs = moves.reshape(6, 3), np.divmod(np.arange(6), 2)
    policies = [list(each) for each in product((0, 1), repeat=3)]
    if timing == "rates":
        model = mk.MDP.from_pairs(
            rows / lengths.reshape(6, 1), rewards, *pairs, start=0, rates=True
        )
    elif timing == "durations":
        model = mk.MDP.from_pairs(rows, rewards, *pairs, start=0, durations=lengths)
    else:
        each = [dict(zip("rc", rng.random((2, 3, 2)), strict=True)) for _ in range(2)]
        model = mk.MDP.by_step([moves, moves[::-1]], each, start=0)
        objective = mk.Horizon(
            2, objective.discount_or(None), final=np.arange(3) * objective.is_per_step
        )
        policies = [mk.Policy.by_step(model, [a, b]) for a in (0, 1) for b in policies]
    found = [mk.evaluate(model, policy, objective, reward="r", rtol=1e-9) for policy in policies]
    r, c = np.array([[one.start.value, one.totals["c"].value] for one in found]).T
    way = 1 if c[r.argmax()] > c[r.argmin()] else -1
    limit = c[(way * r).argmax()] * 0.6 + c.min() * 0.4
    truth = linprog(-way * r, [c], [limit], [np.ones(len(r))], [1])
    solution = mk.solve(model, objective, reward="r", minimize=way < 0, at_most={"c": limit})
    assert solution.start.value == pytest.approx(-way * truth.fun, rel=1e-6)
    assert solution.prices["c"] == pytest.approx(-truth.ineqlin.marginals[0], rel=1e-4)
    assert solution.prices["c"] > 0


@pytest.mark.parametrize("kind", KINDS)
def test_without_time_the_bounds_are_still_true(kind):
    case = random_case(np.random.default_rng(3), kind, 60)
    model, objective = case.model(), case.objective()
    limit = mk.evaluate(model, "uniform", objective, reward="a").start.value
    asked = {"reward": "r", "minimize": True, "at_most": {"a": limit}}
    best, hurried = (mk.solve(model, objective, **asked, seconds=x) for x in (None, 0))
    assert hurried.start.lower <= best.start.value <= hurried.start.upper
    assert not hurried.converged
    assert np.isnan(hurried.prices["a"])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"at_most": {"in_repar": 1}}, "Did you mean 'in_repair'"),
        ({"at_most": 0.08}, "takes a number for each reward's name"),
        ({"at_most": {"in_repair": "8%"}}, "The limit on 'in_repair' is '8%'"),
        ({"at_most": {"in_repair": np.nan}}, "The limit on 'in_repair' is nan"),
        ({"objective": mk.Reach(4)}, "not served for Reach"),
        ({"objective": mk.Total()}, "every policy may go on earning or paying for ever"),
        ({"objective": mk.Horizon(10**9)}, "Use a shorter horizon"),
        ({"objective": mk.Discounted(0.9), "method": "value_iteration"}, "takes no method="),
        ({"model": tijms().replace(start=None)}, "the model has none. Give it start="),
        (
            {"model": tijms().replace(durations=2), "objective": mk.Horizon(3)},
            "steps of one length",
        ),
    ],
)
def test_bad_limits_are_refused_with_the_remedy(changes, message):
    asked = {"model": tijms(), "objective": mk.Average(), "at_most": {"in_repair": 0.08}}
    with pytest.raises(mk.ModelError, match=message):
        mk.solve(**asked | changes, reward="cost")


def test_limits_are_for_solve_alone():
    asked = {"objective": mk.Discounted(0.9), "reward": "cost", "at_most": {"in_repair": 1}}
    with pytest.raises(mk.ModelError, match="are for solve"):
        mk.evaluate(tijms(), "uniform", **asked)
    with pytest.raises(mk.ModelError, match="takes no at_most"):
        mk.iterates(tijms(), **asked)
