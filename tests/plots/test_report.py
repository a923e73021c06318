import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import sick_sicker
from bs4 import BeautifulSoup
from typer.testing import CliRunner

import markovkit as mk
from markovkit.cli import app
from markovkit.html_report.plans import Plan, against
from markovkit.html_report.wording import Words, column, one_step, value_text
from markovkit.models.objectives import Unit

# Cashing in pays 3 once. Waiting pays 1 for ever, and is better from a discount of 2/3.
SAVER = "state,action,next_state,probability,reward\na,cash,z,1,3\na,wait,a,1,1\nz\n"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("saver.csv").write_text(SAVER)


def run(command):
    return CliRunner().invoke(app, ["report", *command.split()])


def opened(path="page.html"):
    return BeautifulSoup(Path(path).read_text(encoding="utf-8"), "html.parser")


def tables(heading, path="page.html"):
    """Those of the first section whose heading has these words."""
    section = next(one for one in opened(path).select("section") if heading in one.h2.text)
    return [
        [[cell.text for cell in row.select("td")] for row in body.select("tr")]
        for body in section.select("tbody")
    ]


def states():
    return tables("each state")[0]


def figures(row):
    return [float(re.sub("[,%]", "", cell)) for cell in row[1:]]


def worth(model, actions, chances=None):
    """From the start, by linear algebra alone."""
    moves, rewards, *_ = model.to_arrays()
    pairs = 2 * np.arange(len(actions)) + actions
    chances = moves.toarray()[pairs] if chances is None else chances
    return np.linalg.solve(np.eye(len(actions)) - model.discount * chances, rewards[pairs])[0]


def test_the_page_gives_action_margin_worth_and_the_discounts_effect():
    assert run("saver.csv --discount 0.9").exit_code == 0
    (advice,), (discounts, changes) = (tables(x, "saver-report.html") for x in ("each", "future"))
    assert advice == [["a", "wait", "10", "cash", "7", "clear"], ["z", "", "0", "", "", "finished"]]
    assert [row[1] for row in discounts] == ["1", "0", "0", "0", "0", "0"]
    assert changes == [["a", "cash", *["wait"] * 5]]


def test_the_headline_gives_the_rule_its_worth_and_the_worst_of_chances_10_percent_off():
    model = mk.examples.machine_replacement()
    page = mk.report(model, "page.html", state_name="wear", step_name="month", about="In euros.")
    assert page.findings[:2] == mk.solve(model).rules().words("wear")
    actions = np.arange(10) >= 5
    # Wear is bad, so nature takes a tenth from adding none, and gives it to adding one or two.
    worst = np.zeros((10, 10))
    for wear, jump in np.ndindex(10, 3):
        worst[wear, min(wear * (wear < 5) + jump, 9)] += (0.45, 0.44, 0.11)[jump]
    best, shaken = worth(model, actions), worth(model, actions, worst)
    single = min(worth(model, np.full(10, action)) for action in (0, 1))
    assert f"each month counts 95% as much as the one before it, is {best:.2f}" in page.findings[2]
    assert f"saves {single - best:.1f} (43%) against the best single action" in page.findings[3]
    assert f"10% off, the cost may come to {shaken:.2f} in place of {best:.2f}" in page.findings[4]
    assert opened().select_one(".about").text.strip() == "In euros."
    assert opened().select_one("section .x-title").text == "Wear"


def test_present_practice_takes_the_place_of_the_single_action():
    Path("now.csv").write_text("state,action\na,cash\n")
    flags = "--current now.csv --state-name pot --action-name move --step-name day --about Ours"
    assert run(f"saver.csv --discount 0.9 --start a --out page.html {flags}").exit_code == 0
    assert tables("worth") == [[["The best plan", "10"], ["Present practice", "3"]]]
    for text in ("gains 7 against present practice", "from pot “a”", "each day", "Move", "Ours"):
        assert text in opened().text


def test_rules_that_lose_something_say_how_much_and_the_map_has_every_state():
    model = mk.examples.car_rental(10)
    page = mk.report(model, "page.html")
    solution, said = mk.solve(model), page.findings[: page.leading]
    rules = next(x for x in map(solution.rules, (8, 4)) if x.words() == said)
    assert not rules.is_exact
    loss = solution.start.value - mk.evaluate(model, rules).start.value
    assert f"gives up {loss:.3g}" in page.findings[page.leading + 1]
    figure, drawn = opened().figure, {}
    names = {x.span["style"].split(":")[1]: int(x.text) for x in figure.select("li:has(span)")}
    for path in figure.select("path.cells"):
        for box in re.findall(r"M([\d.]+) ([\d.]+)H([\d.]+)", path["d"]):
            left, row, right = (round(float(x) * 11 / 100) for x in box)
            drawn |= {(row, at): names[path["color"]] for at in range(left, right)}
    assert drawn == solution.policy.to_dict()
    assert [x.text for x in figure.select(".y-title, .x-title")] == list(model.states.titles)


def test_limits_get_their_totals_their_price_and_the_lots_to_draw():
    # Fast earns 3 and wears 1 a step, and slow earns 1. Wear of 0.5 in 2 steps allows 25% fast.
    rewards = {"pay": [[3, 1]], "wear": [[1, 0]]}
    model = mk.MDP([[[1], [1]]], rewards, actions=["fast", "slow"], start=0, discount=0.5)
    mk.write(model, "limited.npz")
    assert run("limited.npz --reward pay --at-most wear=0.5 --out page.html").exit_code == 0
    assert tables("limits") == [[["wear", "at most 0.5", "0.5", "2 a unit"]]]
    assert states() == [["0", "“fast” 25% of the time, “slow” 75% of the time", "3"]]
    assert "gives up 3 (50%) against the best plan without limits" in opened().text


@pytest.mark.parametrize("form", ["--relative 50%", ""])
def test_under_uncertainty_the_guarded_plan_meets_the_trusting_one(form):
    # The bet pays 10 at even odds, which may be as poor as 1 in 4. The safe way pays 4.
    odds = ["probability", "0.5", "0.5", "1"]
    odds = odds if form else ["lower,upper", "0.25,0.75", "0.25,0.75", "1,1"]
    rows = "state,action,next_state,reward", "a,bet,won,10", "a,bet,lost,0", "a,safe,won,4"
    Path("bet.csv").write_text("\n".join([*map("{},{}".format, rows, odds), "won", "lost"]))
    assert run(f"bet.csv --discount 0.5 --start a --out page.html {form}").exit_code == 0
    guarded, trusting = tables("worth")[0]
    assert (figures(guarded), figures(trusting)) == ([4, 4], [2.5, 5])
    assert states()[0] == ["a", "safe", "4", "bet", "1.5", "clear"]


def test_a_rating_matrix_gives_the_chance_of_default_by_year():
    moves = np.array([[0.9, 0.09, 0.01], [0.1, 0.7, 0.2], [0, 0, 1]])
    page = mk.report(mk.Chain(moves, states=["A", "B", "D"]), "page.html", step_name="year")
    powers = [np.linalg.matrix_power(moves, years)[:2, 2] for years in (1, 2, 3, 5, 10, 20)]
    shown = [*map(figures, tables("reaching “D”, by year")[0])]
    assert shown == pytest.approx(100 * np.transpose(powers), abs=0.005)
    assert "within 1 year lies between 1% from state “A” and 20% from state “B”" in page.findings[0]


def test_paths_give_conversions_by_channel():
    # All 40 conversions need the shop, 30 the ad and 10 the mail: shares of 4 to 3 to 1.
    Path("paths.csv").write_text("path,won,lost\nad > shop,30,30\nmail > shop,10,10\n")
    assert run("paths.csv --endings won --endings lost --out page.html").exit_code == 0
    shown = {row[0]: figures(row) for row in tables("by channel")[0]}
    assert shown == {"shop": [20, 50, 100], "ad": [15, 37.5, 75], "mail": [5, 12.5, 25]}


def test_a_comparison_and_a_cohort_give_the_published_figures():
    strategies, terms = sick_sicker.constant(), {"rate": 0.03, "correction": sick_sicker.WEIGHTS}
    page = mk.report(mk.compare(strategies, 75, **terms), "page.html")
    assert page.findings[1] == "If it is worth 72,988 to 125,764, choose “B”."
    assert page.findings[3] == "Never choose “A”."
    assert tables("Costs")[0][1] == ["B", "259,100", "22.18", "72,988", "efficient"]
    page = mk.report(mk.cohort(strategies["B"], 75, **terms), "page.html", step_name="year")
    assert "75 years, a member comes to 259,100 of “cost”, 22.18 of “qaly”" in page.findings[0]
    assert figures(tables("Year by year")[0][1]) == [85.9, 13.9, 0, 0.2]
    with pytest.raises(mk.ModelError, match="A cohort has no use for rtol="):
        mk.report(mk.cohort(strategies["B"], 1), "page.html", rtol=0.1)


def test_draws_give_the_chance_that_the_choice_is_right():
    def build(price):
        pays = {"old": (0, 0), "new": (price, 1)}
        return {n: mk.MRP([[1]], {"cost": [c], "qaly": [q]}, start=0) for n, (c, q) in pays.items()}

    mk.report(mk.compare(build, 1, draws={"price": [1, 1, 1, 13]}), "page.html")
    worth, choice, sure, regret = tables("sure")[0][-1]
    assert (worth, choice, sure[:6], regret[:4]) == ("6", "new", "75.00%", "1.75")


def test_hidden_regimes_get_their_means_and_lengths():
    seen = np.tile([0.0] * 20 + [10.0] * 5, 8) + np.tile([-0.5, 0.5, 0.1, -0.1, 0], 40)
    np.savetxt("seen.csv", seen, "%.1f", header="level", comments="")
    said = run("seen.csv --hidden 2 --starts 2 --out page.html").stdout
    low, high = sorted(map(figures, tables("is like")[0]))
    assert [*low, *high] == pytest.approx([0, 0.3225, 20, 10, 0.3225, 40 / 7], abs=0.16)
    assert "At the end of the log, the chance of regime" in said
    chain = mk.Chain([[0.75, 0.25], [0, 1]], states=["calm", "wild"])
    page = mk.report(mk.HMM(chain, [[1, 0], [0.4, 0.6]], names=["up", "down"]), "page.html")
    assert page.findings == [
        "Sooner or later it ends in “wild”.",
        "Regime “calm” shows “up” 100% of the time, and lasts 4 steps on average.",
        "Regime “wild” shows “down” 60%, “up” 40% of the time, and lasts for ever.",
    ]
    mk.report(mk.HMM(mk.Chain([[0.75, 0.25], [1, 0]]), mk.Gaussian([0, 0], [1, 3])), "page.html")
    assert [figures(row)[-1] for row in tables("is like")[0]] == [80, 20]
    assert "of 0 with a spread of 3" in opened().text


def test_a_column_has_even_decimals_and_only_certainty_is_100_percent():
    assert column([1234.56, 7, -0.01, np.nan]) == ["1,234.6", "7.0", "about 0", ""]
    shares = column([0.5, 1 - 1e-9, 1e-9, 0, 1], is_share=True)
    assert shares == ["50.00%", "over 99.99%", "under 0.01%", "0.00%", "100.00%"]


def test_a_loss_is_called_a_loss(monkeypatch):
    log = mk.fit(mk.simulate(mk.examples.forest(), "uniform", episodes=40, steps=20, seed=0))
    found = mk.improve(log)
    doubtful = replace(found, gain=type(found.gain)(1, -0.375, 2))
    monkeypatch.setattr("markovkit.html_report.write.improve", lambda *_, **__: doubtful)
    assert "from a loss of 0.375 to a gain of 2" in " ".join(mk.report(log, "page.html").findings)


def test_a_tie_is_called_a_tie_and_never_a_change():
    mk.report(mk.MDP([[[1], [1]]], [[2, 2]]), "page.html", mk.Discounted(0.5))
    assert states()[0][2:] == ["4", "1", "0", "tie"]
    assert {row[1] for row in tables("future")[0]} == {"0"}


def test_a_horizon_shows_the_later_steps():
    assert run("saver.csv --horizon 5 --out page.html").exit_code == 0
    assert states()[0] == ["a", "wait", "7", "cash", "4", "clear"]
    assert tables("time runs out")[1] == [["a", "wait", "wait", "cash"]]


def test_an_unfinished_calculation_says_so():
    flags = "--discount 0.999999 --method value_iteration --seconds 0.001 --out page.html"
    assert run(f"example:queue,size=3000 {flags}").exit_code == 3
    assert "stopped before it was finished" in opened().select_one(".cautions").text
    assert " to " in states()[0][2]


def test_a_range_has_four_digits_and_holds_the_bounds():
    rng, solution = np.random.default_rng(0), mk.solve(mk.examples.forest())
    assert value_text(solution, 2358, 2352.7, 2364.3) == "2,352 to 2,365"
    assert value_text(solution, 0, -np.inf, 1.25501) == "minus unlimited to 1.256"
    for ends in rng.normal(size=(500, 2)) * 10.0 ** rng.integers(-3, 20, (500, 1)):
        lower, upper = sorted(ends.tolist())
        least, most = value_text(solution, lower, lower, upper).replace(",", "").split(" to ")
        assert float(least) <= lower <= upper <= float(most)


def test_a_new_objective_is_shown_in_its_own_words(monkeypatch):
    class Revenue(mk.Discounted):
        unit = Unit(of_difference=" euros", in_full=" euros")

        def measure(self, model, any_of):
            return "revenue"

        def title(self, model):
            return "Takings"

        def axis_label(self, model):
            return "euros"

    solution = replace(mk.solve(mk.read("saver.csv"), mk.Discounted(0.9)), objective=Revenue(0.9))
    monkeypatch.setattr("markovkit.html_report.question.solve", lambda *_, **__: solution)
    page = mk.report(solution.model, "page.html", solution.objective)
    assert "The revenue lies between" in page.findings[1]
    assert opened().select(".lookup th")[2].text == "Takings"
    assert states()[0][4] == "7 euros"
    assert mk.plot(solution).get_ylabel() == "euros"


def test_a_chain_gets_its_analysis():
    ruin = [[1, 0, 0, 0], [0.5, 0, 0.5, 0], [0, 0.5, 0, 0.5], [0, 0, 0, 1]]
    page = mk.report(mk.Chain(ruin, states=["broke", "1", "2", "rich"], start="1"), "page.html")
    assert "66.67% for “broke”, 33.33% for “rich”" in page.findings[1]
    assert tables("State by")[0][2] == ["2", "temporary", "2", "33.33%", "66.67%"]


def test_a_huge_table_keeps_the_largest_margins_and_says_that_it_is_cut():
    size = 2500
    model = mk.MDP.from_function(
        0, ["a", "b"], lambda at, action: [(1, (at + 1) % size, at * (action == "a"))], discount=0.5
    )
    mk.report(model, "page.html")
    assert [int(row[0]) for row in states()] == [0, *range(501, size)]
    assert "only 2,000 of the 2,500 states" in opened().text


def test_a_lucky_action_in_a_log_is_not_advised():
    rng = np.random.default_rng(0)
    steps = [("lucky", 100)] * 2 + [("poor", 0), ("sound", 1)] * 100
    rows = [f"{n},s,{a},{r + rng.normal(0, 0.1)},end,true" for n, (a, r) in enumerate(steps)]
    header = "episode,state,action,reward,next_state,terminated"
    Path("log.csv").write_text("\n".join([header, *rows]))
    assert mk.solve(mk.fit("log.csv").model, mk.Total()).policy["s"] == "lucky"
    assert run("log.csv --total --out page.html").exit_code == 0
    assert {row[0]: row[1] for row in states()}["s"] != "lucky"


def test_a_log_without_actions_is_fitted():
    Path("log.csv").write_text("sky\n" + "sun\nsun\nsun\nrain\n" * 25 + "sun\n")
    assert run("log.csv --state sky --out page.html").exit_code == 0
    (shares,), (moves,) = tables("State by"), tables("log shows")
    assert [row[-1] for row in shares] == ["25%", "75%"]
    assert moves[0][:4] == ["rain", "sun", "25", "100.00%"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("saver.csv", "say what to solve for"),
        ("saver.csv --total --out saver.csv", "must end in .html"),
        ("either.csv", "may be a model or a log"),
        ("saver.csv --discount 0.9 --temperature 1", "does not take temperature="),
        ("example:mars_rover_chain --current left", "no use for current="),
        ("example:tiger", "POMDP"),
        ("example:forest", "is no report"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(command, message):
    Path("either.csv").write_text("state,next_state,chance\na,a,0.9\na,b,0.1\nb,a,1\n")
    Path("forest-report.html").write_text("my own page")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = run(command)
    assert (result.exit_code, message in result.stderr) == (2, True)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_the_page_names_a_log_but_not_its_folder(tmp_path):
    (log := tmp_path / "weather.csv").write_text("state\n" + "dry\nwet\nwet\n" * 20)
    page = mk.report(log, tmp_path / "page.html").html()
    assert "weather.csv: 60 rows" in page
    assert tmp_path.name not in page


def said(subject, *objective, **options):
    return " ".join(mk.report(subject, "page.html", *objective, **options).findings)


@pytest.mark.parametrize("optimistic", [False, True])
@pytest.mark.parametrize("has_action", [False, True])
def test_with_nothing_to_choose_both_ends_are_given(has_action, optimistic):
    # Default has a chance of 0.18 to 0.22 a step, so of 1 - 0.82² to 1 - 0.78² in two.
    moves, goal = np.array([[0.8, 0.2], [0, 1]]), mk.Reach(1, within=2)
    model = mk.MDP(moves[:, None], [[0], [0]], start=0) if has_action else mk.Chain(moves, start=0)
    text = said(model, goal, uncertainty=mk.Uncertainty(relative=0.1, optimistic=optimistic))
    assert "lies between 32.76% and 39.16%" in text
    assert not re.search("(worst|best) case", opened().text)
    if has_action:
        assert "10% off, the chance lies between 32.76% and 39.16%" in said(model, goal)
    else:
        assert figures(tables("State by")[0][0][1:5]) == [36, 32.76, 39.16]


def test_a_chain_with_intervals_gets_both_ends():
    rows = "state,next_state,lower,upper", "a,a,0.7,0.9", "a,z,0.1,0.3", "z,z,1,1"
    Path("vague.csv").write_text("\n".join(rows))
    text = said(mk.read("vague.csv", start="a"), mk.Reach("z", within=1))
    assert "between 10% and 30%" in text
    assert "midway, it is 20%" in text


def test_a_decision_with_intervals_says_which_case_its_figures_are_for():
    rows = "a,go,a,0.7,0.9,1", "a,go,z,0.1,0.3,1", "a,quit,z,1,1,0", "z,quit,z,1,1,0"
    Path("vague.csv").write_text("\n".join(["state,action,next_state,lower,upper,reward", *rows]))
    text = said(mk.read("vague.csv", start="a"), mk.Discounted(0.5))
    assert "as well as planning for the chances midway" in text
    assert "worst case of chances within their intervals, and so is the margin" in opened().text


def stall(costs=False):
    """Opening sells 2 a step at a cost of 3, with two steps' worth of future."""
    rewards = {"cost": [[3, 0]], "sold": [[2, 0]]}
    return mk.MDP(
        [[[1], [1]]], rewards, actions=["open", "shut"], start=0, discount=0.5, costs=costs
    )


@pytest.mark.parametrize("costs", [False, True])
@pytest.mark.parametrize(
    ("reward", "minimize", "aim", "measure", "value", "is_perverse"),
    [
        ("sold", False, "total “sold” as high", "“sold”", 4, False),
        ("cost", True, "cost as low", "cost", 0, False),
        ("cost", False, "cost as high", "cost", 6, True),
        ({"sold": 5, "cost": -1}, False, "sum as high", "(5 times “sold” - “cost”)", 14, False),
        ({"sold": 1, "cost": -1}, True, "sum as low", "(“sold” - “cost”)", -2, True),
    ],
)
def test_the_reward_and_direction_are_named(
    costs, reward, minimize, aim, measure, value, is_perverse
):
    page = mk.report(stall(costs), "page.html", reward=reward, minimize=minimize)
    assert f"{aim} as possible" in page.findings[1]
    assert (
        f"{measure}, where each step counts 50% as much as the one before it, is {value},"
        in page.findings[1]
    )
    assert any("more “cost” as better" in one for one in page.cautions) == is_perverse
    assert ("Cost" in [x.text for x in opened().select("th")]) == (reward == "cost")


def test_a_limit_is_priced_by_easing_it_and_present_practice_is_held_to_it():
    # The last half point of fill costs 100, and the rest is free: the slope is 200 a point.
    rewards = {"cost": [[100, 0, 0]], "sold": [[1, 0.995, 0.5]], "demand": [[1, 1, 1]]}
    moves = np.full((2, 3, 2), 0.5)
    rewards = {name: 2 * row for name, row in rewards.items()}
    model = mk.MDP(moves, rewards, actions=["all", "most", "half"], start=0, costs=True)
    asked = {"reward": "cost", "at_least": {"sold/demand": 1}}
    text = said(model, mk.Discounted(0.5), current=lambda _: "half", **asked)
    assert "A limit of 99% saves 200 against this one." in text
    assert "present practice breaks the limit of at least 100% on “sold/demand”, with 50%" in text
    assert "The limits may then be missed." in text
    assert "breaks" not in said(model, mk.Discounted(0.5), current=lambda _: "all", **asked)
    text = said(stall(), reward="sold", at_most={"cost": 3}, current=lambda _: "open")
    assert "breaks the limit of at most 3 on “cost”, with 6" in text
    assert "A limit of 4 gains 0.667" in text


def test_a_strategy_that_equals_an_efficient_one_is_not_ruled_out():
    pays = {"a": (1, 1), "twin": (1, 1), "poor": (2, 1), "poor twin": (2, 1)}
    models = {n: mk.MRP([[1]], {"cost": [c], "qaly": [q]}, start=0) for n, (c, q) in pays.items()}
    text = said(mk.compare(models, 1))
    assert "“twin” has the same cost and effect as “a”" in text
    assert "Never choose “poor” or “poor twin”." in text
    assert [row[-1] for row in tables("Costs")[0]] == ["efficient", "as good", "beaten", "beaten"]


@pytest.mark.parametrize(
    "forms",
    [
        "year,years",
        "day,days",
        "century,centuries",
        "pass,passes",
        "batch,batches",
        "epoch,epochs",
        "phase,phases",
        "ms,ms",
        "unit of time,units of time",
    ],
)
def test_a_step_is_named_in_the_singular_or_the_plural(forms):
    one, several = forms.split(",")
    for given in (one, several):
        words = Words(step=one_step(given))
        assert (words.steps(1), words.steps(2)) == (f"1 {one}", f"2 {several}")


@pytest.mark.parametrize(("discount", "share"), [(1 / 1.03, "97.09"), (0.9999999, "99.99999")])
def test_a_discount_is_rounded_but_never_to_1(discount, share):
    text = said(mk.read("saver.csv"), mk.Discounted(discount), step_name="years")
    assert f"each year counts {share}% as much" in text
    assert "0.97087" not in opened().text


@pytest.mark.parametrize(("size", "last"), [(5, "Regime 4 shows"), (10, "2 more regimes")])
def test_no_regime_is_left_out_in_silence(size, last):
    hmm = mk.HMM(mk.Chain(np.full((size, size), 1 / size)), np.eye(size))
    assert last in mk.report(hmm, "page.html").findings[-1]


def test_plans_that_only_the_bounds_tell_apart_do_as_well():
    found = mk.solve(stall(), reward="cost", minimize=True)
    plan = Plan("that", replace(found, lower=found.lower - 4e-11, upper=found.upper + 4e-11))
    assert against("This", plan, plan, Words()) == "This does as well as that."
