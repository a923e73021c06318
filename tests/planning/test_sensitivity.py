import itertools
import math
import pickle

import numpy as np
import pytest

import markovkit as mk

NEAR = 1e-7


def choice(*payments, **options):
    """One decision, and then the end."""
    count = len(payments)
    options = {"start": 0, "discount": 0.9, "terminal": 1} | options
    return mk.MDP([[[0, 1]] * count] * 2, [payments, [0] * count], **options)


def same(build, three, objective=None, **options):
    found = mk.sensitivity(lambda x: build(x), {"x": three}, objective, **{"points": 8} | options)
    return found.swings["x"][-2:]


def test_the_frame_has_the_best_values_at_the_ends_with_the_others_at_base():
    build, ranges = mk.examples.machine_replacement, {"price": (10, 20, 50), "size": (4, 10, 12)}
    found = mk.sensitivity(build, ranges, mk.Discounted(0.9), points=4)
    frame = found.to_frame()
    assert frame.columns == ["parameter", "at_low", "at_high", "same_from", "same_to"]
    assert frame["parameter"].to_list() == ["price", "size"]
    for row, (name, (low, _, high)) in zip(frame.to_dicts(), ranges.items(), strict=True):
        for column, value in (("at_low", low), ("at_high", high)):
            model = build(**{"price": 20, "size": 10, name: value})
            assert row[column] == pytest.approx(
                mk.solve(model, mk.Discounted(0.9)).start.value, 2e-6
            )
    assert pickle.loads(pickle.dumps(found)).to_frame().equals(frame)


def test_people_read_the_ends_and_the_range():
    found = mk.sensitivity(lambda a, b: choice(a, 3), {"a": (1, 5, 6), "b": (0, 1, 2)}, points=2)
    assert repr(found) == (
        "<Sensitivity: 5 at base; a gives 3 to 6, same policy from 3 to 6; "
        "b gives 5 to 5, same policy throughout>"
    )
    assert "<th>same_from</th>" in found._repr_html_()


def random_family(seed):
    """Both the chances and the rewards move with x, and the start leaves some states alone."""
    rng = np.random.default_rng(seed)
    ends = rng.dirichlet([1, 1, 1, 1], (2, 4, 2)) * (rng.random((4, 2, 4)) < 0.4)
    ends[:, :, :, 1] += 0.1
    ends /= ends.sum(axis=-1, keepdims=True)
    pay, slope = rng.normal(size=(2, 4, 2))
    return lambda x: ((1 - x) * ends[0] + x * ends[1], pay + 3 * slope * x)


def plan_values(moves, pay, kind, plans):
    """From state 0, for an array [plan, step, state] of actions."""
    states = np.arange(4)
    chains, earned = moves[states, plans], pay[states, plans][..., None]
    if kind == "discounted":
        return np.linalg.solve(np.eye(4) - 0.9 * chains[:, 0], earned[:, 0])[:, 0, 0]
    if kind == "average":
        return (np.linalg.matrix_power(chains[:, 0], 2**10) @ earned[:, 0])[:, 0, 0]
    return (earned[:, 0] + chains[:, 0] @ earned[:, 1])[:, 0, 0]


@pytest.mark.parametrize("costs", [False, True])
@pytest.mark.parametrize("kind", ["discounted", "horizon", "average"])
def test_switches_match_the_enumeration_of_policies(kind, costs):
    objective = {"discounted": mk.Discounted(0.9), "horizon": mk.Horizon(2)}.get(kind, mk.Average())
    steps, sign, switches = 1 + (kind == "horizon"), -1 if costs else 1, 0
    plans = np.reshape(list(itertools.product([0, 1], repeat=4 * steps)), (-1, steps, 4))
    for seed in range(3):
        arrays = random_family(seed + 10 * costs)
        found = mk.sensitivity(
            lambda x, arrays=arrays: mk.MDP(*arrays(x), start=0, costs=costs),
            {"x": (0.0, 0.5, 1.0)},
            objective,
            points=6,
        )
        plan = np.array([[found.solution.policy.at(t).to_array() for t in range(steps)]])

        def lost(x, arrays=arrays, plan=plan):
            best = (sign * plan_values(*arrays(x), kind, plans)).max()
            return best - sign * plan_values(*arrays(x), kind, plan)[0]

        *_, begin, end = found.swings["x"]
        assert max(map(lost, np.linspace(begin + NEAR, end - NEAR, 20))) < 1e-11
        beyond = [x for x in (begin - NEAR, end + NEAR) if 0 < x < 1]
        assert all(lost(x) > 1e-11 for x in beyond)
        switches += len(beyond)
    assert switches >= 2


@pytest.mark.parametrize("rtol", [None, 0.1])
def test_a_switch_is_not_late_where_values_are_large_or_the_state_is_rare(rtol):
    assert same(lambda x: choice(1e6 + x, 1e6 + 1 / 3), (0, 1, 2), rtol=rtol)[0] == pytest.approx(
        1 / 3, abs=1e-6
    )

    def rare(x):
        moves = [[[1 - 1e-14, 1e-14]] * 2, [[1, 0]] * 2]
        return mk.MDP(moves, [[5, 5], [x, 1 / 3]], start=0, discount=0.99)

    assert same(rare, (0, 1, 2), rtol=rtol) == pytest.approx((1 / 3, 2), abs=NEAR)


def test_a_switch_is_accurate_in_a_wide_range_and_where_the_regret_is_curved():
    assert same(lambda x: choice(35.25, x), (1, 30, 10**9)) == (1, 35.25)
    assert same(lambda x: choice(2, math.sqrt(x)), (0.0, 1.0, 900.0)) == (0, 4)
    assert same(lambda x: choice(2, math.exp(x)), (0.0, 0.5, 200.0))[1] == pytest.approx(
        math.log(2)
    )
    assert same(lambda x: choice(0, x), (-3.0, -1.0, 2.1)) == (-3, 0)


def test_a_tie_is_no_switch_but_a_base_on_the_switch_ends_the_range():
    assert same(lambda x: choice(0.1 * x + 0.2 * x, 0.3 * x, 0.6), (1, 5, 9)) == (2, 9)
    assert same(lambda x: choice(x, 5), (1, 5, 9)) in ((5, 9), (1, 5))
    assert same(lambda x: choice(1 + x, 1), (-1, 0, 1)) in ((0, 1), (-1, 0))


@pytest.mark.parametrize("objective", [mk.Discounted(0.9), mk.Horizon(4), mk.Total()])
def test_states_that_the_base_policy_never_reaches_do_not_count(objective):
    def build(x):
        moves = np.eye(3)[[[2, 1], [2, 2], [2, 2]]]
        return mk.MDP(moves, [[9, 0], [x, 1], [0, 0]], start=0, terminal=2)

    high = 10 if objective == mk.Discounted(0.9) else 9
    assert same(build, (-5, 0, 20), objective) == (-5, high)


def test_nor_do_those_past_the_goal_or_behind_a_discount_of_0():
    def build(x):
        moves = [
            [[0, 0.5, 0, 0.5], [0, 0.4, 0, 0.6]],
            np.eye(4)[[2, 2]],
            [[0, x, 0, 1 - x], [0, 0.5, 0, 0.5]],
            np.eye(4)[[3, 3]],
        ]
        return mk.MDP(moves, [[1, 0], [x, 0.5], [0, 0], [0, 0]], start=0)

    for objective in (mk.Reach(1), mk.Reach(1, within=3), mk.Discounted(0), mk.Horizon(3, 0)):
        assert same(build, (0.1, 0.3, 0.9), objective) == (0.1, 0.9)


def test_a_policy_that_is_best_again_at_the_end_has_switched_on_the_way():
    found = same(lambda x: choice(0, 0.04 - (x - 7) ** 2), (0, 1, 10), points=None)
    assert found == (0, 6.8)


def test_a_price_in_integers_switches_at_a_fraction():
    assert same(lambda x: choice(x, 27.5), (20, 30, 50)) == (27.5, 50)
    assert same(lambda x: choice(x, 27), (20, 30, 50)) == (27, 50)
    assert same(lambda x: choice(max(x, 30.5), 30.9), (20, 30, 50)) == (20, 30.9)


@pytest.mark.parametrize(
    ("whole", "expected"),
    [(lambda n: len(range(n)), (3, 7)), (int, (3, 7)), (round, (3, 7)), (math.ceil, (3, 7))],
)
def test_a_build_that_refuses_or_rounds_a_fraction_gets_whole_answers(whole, expected):
    assert same(lambda n: choice(0, 2.5 - whole(n), whole(n) - 7.5), (0, 5, 40)) == expected


def test_a_capacity_and_an_annotated_count_are_only_ever_integers():
    seen = []

    def queue(size):
        seen.append(size)
        return mk.examples.queue(size)

    def annotated(n: int):
        seen.append(n)
        return choice(n, 2.5)

    found = mk.sensitivity(queue, {"size": (2, 20, 23)})
    longest = min(s for s, action in found.solution.policy.items() if action == "refuse")
    assert found.swings["size"][-2:] == (longest, 23)  # longer queues are never reached
    assert mk.sensitivity(annotated, {"n": np.array([0, 5, 6])}).swings["n"].same_from == 3
    assert set(map(type, seen)) == {int}


def test_actions_are_matched_by_name_as_they_come_and_go():
    def build(n):
        offers = list(range(n, 0, -1))
        return choice(*(-abs(a - 4) + 9 * (a == 8) for a in offers), actions=offers)

    assert same(build, (1, 5, 12)) == (4, 7)


def test_a_new_state_ends_the_range_only_if_it_is_reached_and_has_a_choice():
    def build(n):
        allowed = np.array([[True, s == 6] for s in range(n + 1)])
        moves = np.eye(n + 1)[np.minimum(np.arange(n + 1) + 1, n)][:, None].repeat(2, axis=1)
        return mk.MDP(moves, [[1, 0]] * (n + 1), allowed=allowed, start=0, terminal=n)

    assert same(build, (1, 3, 9), mk.Total()) == (1, 6)


def waiting(discount):
    """1 now, or 2 after two steps."""
    moves = np.eye(4)[[[3, 1], [2, 2], [3, 3], [3, 3]]]
    return mk.MDP(moves, [[1, 0], [0, 0], [2, 2], [0, 0]], start=0, terminal=3, discount=discount)


def test_the_discount_is_a_parameter_unless_the_objective_overrules_it():
    for objective in (None, mk.Horizon(5)):
        assert same(waiting, (0, 0.9, 1), objective) == pytest.approx((0.5**0.5, 1), abs=NEAR)
    with pytest.raises(mk.ModelError, match=r"With x=0\.5: .*Leave out the objective"):
        same(waiting, (0.5, 0.9, 1), mk.Discounted(0.9))


def test_a_switch_at_a_late_step_of_a_model_by_step():
    def build(x, steps=4):
        return mk.MDP.by_step(lambda t: [[[1], [1]]], lambda t: [[x, t]], steps=steps, start=0)

    assert same(build, (0, 5, 9)) == (3, 9)
    assert same(build, (0.0, 1.5, 9.0)) == (1, 2)
    assert same(lambda steps: build(5, steps), (2, 4, 9)) == (2, 4)


def test_with_rates():
    def build(x):
        return mk.MDP([[[0, x], [0, 2]], [[0, 0]] * 2], [[1, 3], [0, 0]], rates=True, start=0)

    assert same(build, (0.1, 1.0, 3.0), mk.CostToReach(1)) == pytest.approx((2 / 3, 3), abs=NEAR)


def test_a_policy_stays_best_where_all_miss_the_goal():
    def build(x):
        moves = [[[0, 0.5, 0, 0.5]] * 2, np.eye(4)[[2, 2]], np.eye(4)[[2, 2]], np.eye(4)[[3, 3]]]
        return mk.MDP(moves, [[1, 1], [x, 2], [0, 0], [1, 1]], start=0)

    found = mk.sensitivity(build, {"x": (1, 3, 4)}, mk.CostToReach(2), points=4)
    assert found.to_frame().row(0) == ("x", math.inf, math.inf, 1, 4)


def test_a_chain_is_built_only_at_the_three_values():
    seen = []

    def build(pay):
        seen.append(pay)
        return mk.MRP([[1]], [pay], start=0, discount=0.5)

    assert mk.sensitivity(build, {"pay": (1, 2, 4)}).to_frame().row(0) == ("pay", 2, 8, 1, 4)
    assert sorted(seen) == [1, 2, 4]


def gamble(sure):
    """10 or 0 at even odds, or a sure payment."""
    moves, pay = np.zeros((2, 3, 2, 3))
    moves[:, 0, 1:], moves[:, 1, 1], pay[0, 0, 1], pay[0, 1] = 0.5, 1, 10, sure
    return mk.MDP(moves, pay, start=0, terminal=[1, 2], discount=0.9)


def test_with_doubt_the_switch_is_at_the_certainty_equivalent():
    assert same(gamble, (0, 1, 9)) == (0, 5)
    assert same(gamble, (0, 1, 9), uncertainty=mk.Uncertainty(absolute=0.1)) == (0, 4)
    averse = same(gamble, (0, 1, 9), mk.Horizon(2), risk_aversion=0.2)
    assert averse == pytest.approx((0, -5 * math.log((1 + math.exp(-2)) / 2)), abs=NEAR)


def test_a_logit_stays_the_same_only_if_its_chances_do():
    found = mk.sensitivity(lambda x: choice(x, 1), {"x": (0, 2, 3)}, temperature=1)
    low, high = (math.log(math.exp(x) + math.e) for x in (0, 3))
    assert found.to_frame().row(0)[1:] == pytest.approx((low, high, 2, 2), abs=1e-5)
    assert found.swings["x"][-2:] == (2, 2)
    assert same(lambda x: choice(x, x + 1), (0, 2, 3), temperature=1) == (0, 3)


def menu(profit, risk=4):
    rewards = {"profit": [[profit, 3, 0], [0] * 3], "risk": [[risk, 2, 0], [0] * 3]}
    return mk.MDP([[[0, 1]] * 3] * 2, rewards, start=0, terminal=1, discount=0.9)


def test_with_weights():
    assert same(menu, (0, 9, 20), reward={"profit": 1, "risk": -0.25}) == (3.5, 20)


def test_under_a_limit_the_policy_must_stay_both_best_and_within_it():
    options = {"reward": "profit", "at_most": {"risk": 1}}
    # Half of the second dish, until the first earns more for each unit of risk.
    assert same(menu, (0, 5, 9), **options) == pytest.approx((0, 6), abs=1e-6)
    assert same(lambda risk: menu(9, risk), (3, 4, 5), **options) == pytest.approx((4, 4), abs=1e-6)
    options["at_most"] = {"risk": 4.5}
    assert same(lambda risk: menu(9, risk), (3, 4, 5), **options) == pytest.approx(
        (3, 4.5), abs=1e-6
    )


def test_an_error_of_build_keeps_its_cause_and_names_the_value():
    with pytest.raises(mk.ModelError, match="With x=0: build raised ZeroDivisionError") as caught:
        same(lambda x: choice(1 / x, 0), (0, 1, 2))
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    with pytest.raises(mk.ModelError, match=r"With fire=1\.5: .*probability -0"):
        mk.sensitivity(mk.examples.forest, {"fire": (0, 0.1, 1.5)})


@pytest.mark.parametrize(
    ("build", "parameters", "options", "message"),
    [
        (choice(1), {"x": (1, 2, 3)}, {}, "Give a function"),
        (choice, {}, {}, "Map names to values"),
        (choice, {"x": (1, 2)}, {}, "low, base and high"),
        (choice, {"x": (2, 1, 3)}, {}, "rising order"),
        (choice, {"x": (1, 2, math.nan)}, {}, "A value of 'x' is nan"),
        (lambda y: choice(y), {"x": (1, 2, 3)}, {}, "With x=2: .*unexpected keyword"),
        (lambda x: None, {"x": (1, 2, 3)}, {}, "build gave None"),
        (lambda x: choice(x, start=None), {"x": (1, 2, 3)}, {}, "start="),
        (lambda x: mk.examples.tiger(), {"x": (1, 2, 3)}, {}, "POMDP"),
        (lambda x: choice(x), {"x": (1, 2, 3)}, {"seconds": 1}, "no seconds="),
        (lambda x: choice(x), {"x": (1, 2, 3)}, {"points": 0}, "points="),
    ],
)
def test_bad_input_gets_its_remedy(build, parameters, options, message):
    with pytest.raises(mk.ModelError, match=message):
        mk.sensitivity(build, parameters, **options)
