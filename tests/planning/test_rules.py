import pickle
import re
from itertools import product

import numpy as np
import pytest
from stocks import lead_time

import markovkit as mk
from markovkit import examples

DISCOUNTED = mk.Discounted(0.9)


def one_shot(states, actions, pay, **options):
    """Each state stays as it is, and pays `pay(state, action)` at every step."""
    rewards = np.array([[pay(state, action) for action in actions] for state in states], float)
    rows = np.repeat(np.arange(len(states)), len(actions))
    moves = np.eye(len(states))[rows].reshape(len(states), len(actions), -1)
    return mk.MDP(moves, rewards, states=states, actions=actions, **options)


def tangle(seed, size=(4, 5), count=3, **options):
    """No rule fits it well, and some actions are not allowed."""
    rng, space = np.random.default_rng(seed), mk.Space(x=size[0], y=size[1])
    moves = rng.dirichlet(np.full(len(space), 0.2), (len(space), count)).clip(1e-3)
    allowed = rng.random((len(space), count)) < 0.7
    allowed[np.arange(len(space)), rng.integers(count, size=len(space))] = True
    moves, rewards = moves / moves.sum(2, keepdims=True), rng.random((len(space), count))
    options.setdefault("rewards", rewards)
    return mk.MDP(moves, states=space, allowed=allowed, **options), moves, rewards, allowed


def obeyed(sentences, variables, allowed):
    """What a reader of the sentences does, given the variables and the allowed actions in order."""

    def term(text):
        return eval(text.replace("the state", "state"), {}, variables)

    def holds(text):
        left, how, right = re.fullmatch(r"(.+?) is (at most |at least |from |)(.+)", text).groups()
        low, _, high = right.partition(" to ")
        return (how == "at most " or term(left) >= term(low)) and (
            how == "at least " or term(left) <= term(high or low)
        )

    for sentence in sentences:
        sentence = sentence.replace(" (0 if that is negative)", "")
        parts = re.fullmatch(
            r"(?:(?:Else if|If) (.+?),|\w+) ((?:choose|top) [^,]+)(.*)\.", sentence
        )
        test, deed, aside = parts.groups()
        if test and not all(map(holds, test.split(" and "))):
            continue
        if found := re.fullmatch(r"top (.+) up to (.+)", deed):
            wanted = max(term(found[2]) - term(found[1]), 0)
        elif found := re.fullmatch(r"choose (.+ - .+)", deed):
            wanted = max(term(found[1]), 0)
        else:
            wanted = deed.split()[1]
            wanted = int(wanted) if wanted.lstrip("-").isdigit() else wanted
        if wanted in allowed:
            return wanted
        if "as near" in aside:
            gaps = [abs(action - wanted) for action in allowed]
            assert gaps.count(min(gaps)) == 1 or "the smaller in a tie" in aside
            return min(zip(gaps, allowed, strict=True))[1]
        if "the first" in aside:
            return allowed[0]
        assert deed.endswith(" where allowed")
    (only,) = allowed
    return only


def assert_words_are_the_policy(solution, rules):
    for state in solution.model.states:
        variables = dict(zip(solution.model.states.titles, state, strict=True))
        assert obeyed(rules.words(), variables, list(solution.q_of(state))) == rules[state]


@pytest.mark.parametrize("size", [3, 4, 5, 7, 10, 33, 500, 40_000])
def test_a_machine_is_replaced_from_one_level_on(size):
    solution = mk.solve(examples.machine_replacement(size))
    rules, best = solution.rules(), solution.policy.to_array()
    assert rules.words("wear") == [
        f"If wear is at least {best.argmax()}, choose replace.",
        "Otherwise choose keep.",
    ]
    assert (rules.to_array() == best).all()
    assert (len(rules), rules.is_exact, rules.loss[:2]) == (2, True, (0, 0))


@pytest.mark.parametrize(("size", "delivery"), [(30, 6), (60, 12), (20, 3)])
@pytest.mark.parametrize("objective", [mk.Discounted(0.97), mk.Average()])
def test_an_s_s_policy_is_two_rules(size, delivery, objective):
    model = examples.stock_control(size, delivery_cost=delivery, largest_order=size)
    solution = mk.solve(model, objective)
    orders = solution.policy.to_array()
    point = np.flatnonzero(orders)[-1]
    assert solution.rules().words("stock", "order") == [
        f"If stock is at most {point}, top stock up to {orders[0]} with order.",
        "Otherwise set order to 0.",
    ]


def test_rules_keep_the_value_and_not_the_most_states():
    """Most states prefer "a" by a crumb, or are never seen."""
    crumbs = one_shot(range(9), ["a", "b"], lambda s, a: (a == "b") * (5 if s == 4 else -0.1))
    unseen = one_shot(range(9), ["a", "b"], lambda s, a: (a == "b") == (s == 4), start=4)
    for model, loss in ((crumbs, 8 / 9), (unseen, 0)):
        rules = mk.solve(model, DISCOUNTED).rules(1)
        assert str(rules) == "Always choose b."
        assert rules.loss.lower <= loss <= rules.loss.upper < loss + 1e-4
        assert not rules.is_exact


@pytest.mark.parametrize("seed", range(6))
def test_the_loss_has_true_bounds_and_the_words_are_the_policy(seed):
    is_cost, has_start, names = seed % 2, seed % 3, ["p", "q", "r"] if seed < 3 else [0, 1, 2]
    start = np.arange(20.0) / 190 if has_start else None
    model, moves, rewards, allowed = tangle(seed, costs=is_cost, start=start, actions=names)
    solution = mk.solve(model, DISCOUNTED)
    rules, states = solution.rules(2 + seed % 3), np.arange(20)

    def worth(policy):
        taken = states, policy.to_array()
        values = np.linalg.solve(np.eye(20) - 0.9 * moves[taken], rewards[taken])
        return np.average(values, weights=start)

    assert len(rules) == len(str(rules).splitlines()) <= 2 + seed % 3
    assert allowed[states, rules.to_array()].all()
    loss = abs(worth(solution.policy) - worth(rules))
    assert 0 < rules.loss.lower <= loss <= rules.loss.upper < loss + 1e-4
    assert_words_are_the_policy(solution, rules)


def test_two_rules_do_as_well_as_the_best_threshold():
    model = examples.queue(12, discount=0.9).replace(start=list(range(13)))
    noisy = np.random.default_rng(0).normal(size=(13, 2))
    solution = mk.solve(model := model.replace(rewards=noisy))
    thresholds = (
        {s: "admit" if s < 12 and (s < level) == is_below else "refuse" for s in range(13)}
        for level, is_below in product(range(13), (True, False))
    )
    best = max(mk.evaluate(model, policy).start.value for policy in thresholds)
    assert solution.start.value > solution.rules(2).value.start.value >= best - 1e-4


@pytest.mark.parametrize("seed", range(4))
def test_planted_rules_are_found_again(seed):
    low, gap, total = np.random.default_rng(seed).integers(2, 5, 3)

    def wanted(x, y, z):
        return "p" if x <= low and y - z >= gap else "q" if x + y + z >= 3 * total else "r"

    model = one_shot(mk.Space(x=7, y=7, z=5), ["p", "q", "r"], lambda s, a: a == wanted(*s))
    rules = (solution := mk.solve(model, DISCOUNTED)).rules()
    assert (len(rules), rules.is_exact) == (3, True)
    assert all(rules[state] == wanted(*state) for state in model.states)
    assert_words_are_the_policy(solution, rules)


def test_a_few_rules_run_a_pipeline_of_orders():
    solution = mk.solve(lead_time(24, 10, 2), mk.Discounted(0.98))
    rules = solution.rules(3)
    assert "top stock + coming0 up to" in str(rules)
    assert rules.loss.upper < 0.005 * solution.start.value
    assert_words_are_the_policy(solution, rules)


@pytest.mark.parametrize(
    ("states", "chosen", "test"),
    [
        (
            ["new", "worn", "very bad", "odd", "fine"],
            ["worn", "very bad"],
            'the state is worn or "very bad"',
        ),
        ([0, 1, 2, 3, "broken"], ["broken"], "the state is broken"),
        ([0, 1, 2, 3, "broken"], [2, 3], "the state is at least 2"),
        ([0, 1, 2, 3, 4, "5+"], [3, 4], "the state is at least 3 (but not 5+)"),
        (["<1", 1, 2, 3, 4, 5, "6+"], [1, 2, 3], "the state is at most 3 (but not <1)"),
        ([0, 1, 2, 3, np.inf], [2, 3], "the state is at least 2 (but not inf)"),
        ([0, "0.5", 1, "1.50", 2, "+2.5"], ["1.50", 2, "+2.5"], "the state is at least 1.5"),
        (["1.1", "1.10", "2.5"], ["1.10"], "the state is 1.10"),
        (["007", "008", "009"], ["009"], "the state is 009"),
        ([1 / 3, 2 / 3, 4 / 3], [2 / 3, 4 / 3], "the state is at least 0.6666"),
        (
            [*product([0, 1, 2], "uvw"), "end"],
            [(1, "v"), (2, "v")],
            "state[0] is at least 1 and state[1] is v",
        ),
        (
            [*product([0.1, 0.2, 0.3], repeat=2)],
            [(0.2, 0.1), (0.3, 0.2), (0.3, 0.1)],
            "state[0] - state[1] is at least 0.1",
        ),
        (["a\nb", "c", "d"], ["a\nb"], r"the state is 'a\nb'"),
    ],
)
def test_any_names_can_be_tested(states, chosen, test):
    model = one_shot(states, ["rest", "act"], lambda s, a: (a == "act") == (s in chosen))
    rules = mk.solve(model, DISCOUNTED).rules()
    assert str(rules) == f"If {test}, choose act.\nOtherwise choose rest."


@pytest.mark.parametrize(("unit", "order"), [(1, 1), (1, -1), (0.1, 1), (0.1, -1)])
def test_of_two_amounts_as_near_the_smaller_is_taken_and_said(unit, order):
    states = [round(unit * x, 1) for x in range(13)]
    amounts = [round(unit * x, 1) for x in range(0, 24, 2)]
    model = one_shot(states, amounts[::order], lambda s, a: -abs(s + a - 11.9 * unit))
    rules = mk.solve(model, DISCOUNTED).rules(1)
    assert str(rules).endswith(", or as near as is allowed (the smaller in a tie).")
    assert [rules[state] for state in states] == [amounts[(12 - at) // 2] for at in range(13)]


@pytest.mark.parametrize(
    ("after", "deed"),
    [
        (lambda s, a: min(s + a, 30) - (s + a > 0), "top stock up to 12 with x"),
        (lambda s, a: max(s - 1, 0), "set x to 12 - stock (0 if that is negative)"),
        (lambda s, a: max(s - a, 0), "set x to 12 - stock (0 if that is negative)"),
        (lambda s, a: max(s - 12 + a, 0), "set x to 12 - stock (0 if that is negative)"),
        (lambda s, a: min(s + 2 * a, 29), "set x to 12 - stock (0 if that is negative)"),
    ],
)
def test_only_an_action_that_adds_itself_tops_up(after, deed):
    state, action = np.indices((30, 13))
    following, pay = np.vectorize(after)(state, action), action == (12 - state).clip(0)
    model = mk.MDP(np.eye(30)[following], 1.0 * pay)
    assert mk.solve(model, DISCOUNTED).rules().words("stock", "x") == [f"Always {deed}."]
    columns = {"state": state, "action": action, "next_state": following, "reward": 1.0 * pay}
    log = {title: np.tile(cells.ravel(), 40) for title, cells in columns.items()}
    fit = mk.fit(log | {"episode": range(30 * 13 * 40)}, terminated=False)
    assert mk.improve(fit, mk.Discounted(0.1)).words("stock", "x") == [f"Always {deed}."]


def test_a_name_among_numbers_is_no_level_to_subtract():
    model = one_shot([*range(12), "12+"], range(16), lambda s, a: a == (s != "12+" and 15 - s))
    words = mk.solve(model, DISCOUNTED).rules().words("stock", "price")
    assert words == ["Always set price to 15 - stock (0 where stock is 12+)."]


@pytest.mark.parametrize("barred", [101, 102])
def test_an_action_barred_at_one_step_of_many_is_said_to_be(barred):
    rewards = [np.array([[0, -np.inf if step == barred else 1]]) for step in range(300)]
    model = mk.MDP.by_step([np.ones((1, 2, 1))] * 300, rewards, actions=["wait", "sell"])
    assert mk.solve(model).rules().words() == ["Always choose sell where allowed."]


def test_a_loss_that_is_only_bounded_is_captioned_so(monkeypatch):
    monkeypatch.setattr("markovkit.tuning.SMALL_STATES", 0)  # or the bounds would be tight
    pay = 1e6 + np.eye(2) / 2  # one action everywhere loses 0.25 a step
    rules = mk.solve(mk.MDP(np.full((2, 2, 2), 0.5), pay), mk.Discounted(0.99)).rules(1)
    assert 25 <= rules.loss.upper <= float(re.search(r"loss at most ([\d.]+):", repr(rules))[1])


def test_the_last_steps_of_a_horizon_have_rules_of_their_own():
    solution = mk.solve(examples.machine_replacement(), mk.Horizon(200))
    rules = solution.rules()
    assert rules.is_exact
    assert "the number of steps left" in str(rules)
    for step in (0, *range(190, 200)):
        assert rules.at(step).to_dict() == solution.policy.at(step).to_dict()
    assert solution.at(198).rules().words() == ["Always choose keep."]


def test_a_model_by_step_has_rules_by_step():
    stay = np.eye(2)[[[0, 0], [1, 1]]]
    model = mk.MDP.by_step(lambda _: stay, lambda step: np.array([[2.5, step]] * 2), steps=6)
    solution = mk.solve(model)
    for rules in (solution.rules(), solution.at(1).rules()):
        assert rules.words() == ["If the step is at least 3, choose 1.", "Otherwise choose 0."]
    assert rules.value.values == pytest.approx([2.5 * 2 + 12] * 2)


GOAL, TWO = (
    (3, 4),
    {"gain": np.arange(60).reshape(20, 3) % 7, "wear": np.arange(60).reshape(20, 3) % 5},
)
DOUBT = {"uncertainty": mk.Uncertainty(relative=0.5)}


@pytest.mark.parametrize(
    ("built", "objective", "options"),
    [
        ({"rewards": TWO}, DISCOUNTED, {"reward": {"gain": 1, "wear": -2}}),
        ({"rewards": TWO}, mk.Average(), {"reward": "wear", "minimize": True}),
        ({"rewards": TWO}, mk.Horizon(4, final=np.arange(20.0)), {"reward": "wear"}),
        ({"rewards": TWO, "terminal": [GOAL]}, mk.Total(), {"reward": "wear"}),
        ({"rewards": TWO}, mk.CostToReach(GOAL), {"reward": "wear"}),
        ({}, mk.Reach(GOAL, avoid=(1, 1)), {}),
        ({}, mk.Reach(GOAL, within=3), {}),
        ({}, DISCOUNTED, DOUBT),
        ({}, mk.Horizon(3), DOUBT),
        ({}, mk.Horizon(3), {"risk_aversion": 2}),
        pytest.param({}, mk.CostToReach(GOAL), DOUBT, marks=pytest.mark.slow),
        ({"rewards": TWO, "durations": 1 + TWO["gain"]}, DISCOUNTED, {"reward": "wear"}),
        ({"rewards": TWO, "durations": 1 + TWO["gain"]}, mk.Average(), {"reward": "wear"}),
    ],
)
def test_rules_are_valued_as_the_solution_was(built, objective, options):
    model = tangle(0, start=(0, 0), **built)[0]
    solution = mk.solve(model, objective, **options)
    rules = solution.rules(2)
    value = mk.evaluate(model, rules, objective, **options)
    assert rules.value.values == pytest.approx(value.values, rel=1e-5)
    assert rules.loss.value == pytest.approx(
        abs(solution.start.value - value.start.value), abs=1e-3
    )
    assert 0 < rules.loss.lower <= rules.loss.value <= rules.loss.upper


@pytest.mark.parametrize("objective", [DISCOUNTED, mk.Average()])
def test_rules_keep_limits_as_well_as_the_best_threshold(objective):
    wear, is_new = np.indices((10, 2))
    rewards = {"faults": wear * (1 - is_new), "bought": is_new}
    model = examples.machine_replacement().replace(rewards=rewards)
    each = [
        mk.evaluate(model, (np.arange(10) >= level) * 1, objective, reward="faults").totals
        for level in range(11)
    ]
    most = (each[3]["bought"].value + each[4]["bought"].value) / 2
    solution = mk.solve(model, objective, reward="faults", at_most={"bought": most})
    rules = solution.rules(2)
    assert rules.value.totals["bought"].upper <= most
    loss = each[4]["faults"].value - solution.start.value
    assert rules.loss.value == pytest.approx(loss, rel=1e-3)


def test_a_limit_that_needs_a_lottery_is_refused():
    model = mk.MDP(np.ones((1, 2, 1)), {"x": [[0, 1]], "y": [[1, 0]]}, start=0)
    solution = mk.solve(model, mk.Average(), reward="x", at_least={"x": 0.3, "y": 0.3})
    with pytest.raises(mk.ModelError, match="draws lots"):
        solution.rules()


def test_a_queue_with_rates_has_a_threshold():
    rates = np.zeros((8, 2, 8))
    rates[np.arange(1, 8), :, np.arange(7)], rates[np.arange(7), 1, np.arange(1, 8)] = 1, 0.9
    rewards = np.outer(np.arange(8) < 7, [0, 5.0]) - np.arange(8)[:, None]
    solution = mk.solve(mk.MDP(rates, rewards, rates=True, actions=["shut", "open"]), mk.Average())
    last = np.flatnonzero(solution.policy.to_array()[:7])[-1]
    assert solution.rules().words("length")[0] == f"If length is at most {last}, choose open."


def test_tied_actions_that_never_arrive_are_not_taken_for_exact():
    """Every action keeps the goal sure, but only one in each state gets any nearer."""
    onwards = np.array([0, 1, 1, 0, 0])
    moves = np.eye(5)[np.minimum(np.arange(5)[:, None] + (onwards[:, None] == [0, 1]), 4)]
    solution = mk.solve(mk.MDP(moves, np.zeros((5, 2)), start=0), mk.Reach(4))
    assert solution.rules().value.values == pytest.approx(np.ones(5))
    assert solution.rules(1).loss.value == pytest.approx(1)
    assert (
        mk.solve(solution.model.replace(rewards=np.ones((5, 2))), mk.CostToReach(4)).rules(1).loss
        == (np.inf,) * 3
    )


def test_rules_serve_as_any_policy_and_pickle():
    model = examples.stock_control()
    for objective in (DISCOUNTED, mk.Horizon(3)):
        rules = mk.solve(model, objective).rules()
        again = pickle.loads(pickle.dumps(rules))
        assert isinstance(again, mk.Rules)
        assert (str(again), again.loss, again.at(2).to_dict()) == (
            str(rules),
            rules.loss,
            rules.at(2).to_dict(),
        )
        assert not again.pair_weights.pairs.flags.writeable
        assert mk.simulate(model, again, steps=3, seed=0).to_frame()["action"][0] == rules[0]
    assert len(list(rules)) == 31


def test_names_stay_text_in_a_notebook():
    model = one_shot(["<b>", "c", "d"], ["rest", "<i>"], lambda s, a: (a == "<i>") == (s == "<b>"))
    assert "&lt;b&gt;, choose &lt;i&gt;" in mk.solve(model, DISCOUNTED).rules()._repr_html_()


def test_what_rules_do_not_serve_is_refused_by_name():
    model = examples.forest()
    for solution, words in [
        (mk.solve(examples.mars_rover_mrp(), DISCOUNTED), "no actions"),
        (mk.evaluate(model, "cut"), "one that was given"),
        (mk.solve(model, temperature=1), "temperature="),
        (mk.solve(model, mk.Horizon(0)), "horizon of 1 to 10,000"),
    ]:
        with pytest.raises(mk.ModelError, match=words):
            solution.rules()
    for most in (0, 2.5, 51, None):
        with pytest.raises(mk.ModelError, match="most="):
            mk.solve(model).rules(most)
    with pytest.raises(mk.ModelError, match="state_name="):
        mk.solve(model).rules().words(3)
