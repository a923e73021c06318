"""Logs that would give confident, harmful advice if a column or an ending were overlooked."""

import ast
import re

import numpy as np
import polars as pl
import pytest
from workshop import HABIT, breakdowns, confounded, drifting, noise, pump_model, pumps, shop

import markovkit as mk

pytestmark = pytest.mark.filterwarnings("ignore::markovkit.ModelNote")

WEEKLY, MONTHLY = mk.Discounted(0.98), mk.Discounted(0.99)
PLANT = {"state": "Condition", "episode": "Pump", "action": "Work"}
PROFIT = {"episode": "Customer", "reward": "Revenue", "cost": "Cost"}


def advised(log, objective, **options):
    """The improvement after following the first remedy of each refusal, and those remedies."""
    followed = []
    for _ in range(5):
        try:
            return mk.improve(mk.fit(log, **options), objective), followed
        except mk.ModelError as error:
            remedy = re.search(r"(?:[Pp]ass|with) (?:just )?(\w+=.+?) \(--", str(error))[1]
        call = ast.parse(f"fit({remedy})", mode="eval").body
        followed.append({word.arg: ast.literal_eval(word.value) for word in call.keywords})
        options |= followed[-1]
    raise AssertionError(f"The remedies lead nowhere: {followed}")


@pytest.mark.parametrize("seed", range(3))
def test_a_state_of_two_columns_leads_near_the_optimum(seed):
    model = pump_model()
    result, followed = advised(pumps(seed), WEEKLY, state=["Condition", "Duty"], action="Work")
    assert followed == [{"episode": "Pump"}]
    habit = mk.Policy(model, np.repeat(HABIT, 2, axis=0))
    assert mk.solve(model).start.value == pytest.approx(1764, abs=1)
    assert mk.evaluate(model, result.policy, otherwise=habit).start.value < 2100
    assert result.verdict == "confirmed"
    assert "Not used: 'Vibration', 'Crew'." in result.fit.reading
    assert result.to_frame().columns[:4] == ["state", "Condition", "Duty", "action"]


@pytest.mark.parametrize("dropped", [[], ["Date"]])
@pytest.mark.parametrize("title", ["Pump", "x"])
def test_interleaved_journeys_are_found_whatever_their_title(title, dropped):
    log = pumps(0).drop(dropped).rename({"Pump": title})
    with pytest.raises(mk.ModelError, match=f"episode='{title}'"):
        mk.fit(log, state="Condition", action="Work")


def test_an_id_that_repeats_across_sites_needs_the_site_too():
    log = pl.concat([pumps(seed, 10).with_columns(Site=pl.lit(f"s{seed}")) for seed in range(2)])
    result, followed = advised(log.sort("Date"), WEEKLY, **PLANT | {"state": ["Condition", "Duty"]})
    assert followed == [{"episode": ["Pump", "Site"]}]
    assert result.fit.counts.steps == 20 * 103


def test_dates_that_mostly_tie_are_not_read_as_one_journey():
    with pytest.raises(mk.ModelError, match="same 'Date'"):
        mk.fit(pumps(0).select("Date", "Condition"))


def test_a_date_of_birth_does_not_vouch_for_the_order():
    log = pumps(0, 5, 9).select("Pump", pl.date(2020, 1, 1).alias("Built"), "Date", "Condition")
    with pytest.raises(mk.ModelError, match="'Date' goes back"):
        mk.fit(log.reverse(), state="Condition", episode="Pump")


@pytest.mark.parametrize("is_graded", [False, True])
def test_a_confounder_is_refused_and_in_the_state_it_reverses_the_advice(is_graded):
    log = confounded(0, is_graded)
    with pytest.raises(mk.ModelError, match="'Duty' foretells both"):
        mk.appraise(mk.fit(log, **PLANT), None, WEEKLY)
    assert mk.improve(mk.fit(log, **PLANT, ignore="Duty"), WEEKLY).policy["OK"] == "Run"
    result, followed = advised(log, WEEKLY, **PLANT)
    assert {*followed[0]} == {"bins" if is_graded else "state"}
    assert {change.action for change in result.changes} == {"Service"}


def test_a_confounder_is_found_among_many_thin_states():
    generator = np.random.default_rng(0)
    state, is_frail = generator.integers(2000, size=10_000), generator.random(10_000) < 0.5
    log = {"episode": range(10_000), "state": state, "frail": is_frail * 1}
    log["action"] = (generator.random(10_000) < 0.4 + 0.2 * is_frail) * 1
    log["reward"] = generator.normal(-0.3 * is_frail)
    with pytest.raises(mk.ModelError, match="'frail' foretells both"):
        mk.improve(mk.fit(log, terminated=True), mk.Total())


def test_the_period_is_a_confounder_too():
    log = drifting(0)
    result, followed = advised(log, WEEKLY, **PLANT)
    assert followed == [{"bins": {"Date": ["2024-01-01"]}}]
    assert "Service" not in [change.action for change in result.changes]
    for options in ({}, {"sort_by": "Date"}):
        assert mk.improve(mk.fit(log, **PLANT, ignore="Date", **options), WEEKLY).changes
    with pytest.raises(mk.ModelError, match="place in the episode"):
        mk.improve(mk.fit(log.drop("Date"), **PLANT), WEEKLY)
    assert mk.improve(mk.fit(log.drop("Date"), **PLANT, ignore="step"), WEEKLY).changes


def test_ignoring_the_dates_does_not_let_their_order_pass():
    with pytest.raises(mk.ModelError, match="goes back"):
        mk.fit(drifting(0).reverse(), **PLANT, ignore="Date")


def harmless_columns(log, generator):
    size, episode = len(log), log["episode"].to_numpy()
    is_a = (log["action"] == "a").to_numpy()
    return {
        "numbers": generator.lognormal(3, 1, size).round(2),
        "words": generator.choice(list("uvwxyz"), size),
        "a trait": generator.normal(size=episode.max() + 1)[episode],
        "a rare flag": (generator.random(size) < 0.005) * 1,
        "of the action alone": np.where(is_a ^ (generator.random(size) < 0.2), "p", "q"),
        "of the outcome alone": np.where(generator.normal(log["reward"]) > 0, "p", "q"),
    }


@pytest.mark.slow
def test_a_harmless_column_passes_19_times_in_20():
    refused = dict.fromkeys(harmless_columns(noise(0), np.random.default_rng(0)), 0)
    for seed in range(40):
        log = noise(seed)
        for kind, cells in harmless_columns(log, np.random.default_rng([seed, 1])).items():
            try:
                mk.appraise(mk.fit(log.with_columns(x=cells)), None, WEEKLY)
            except mk.ModelError:
                refused[kind] += 1
    assert max(refused.values()) <= 2, refused


@pytest.mark.parametrize(
    ("title", "noisy"), [("Customer revenue", 0), ("Umsatz", 0), ("Umsatz", 0.5)]
)
def test_revenue_is_not_overlooked_and_those_who_leave_are_not_immortal(title, noisy):
    log = shop(0)
    scatter = np.random.default_rng(0).lognormal(-(noisy**2) / 2, noisy, len(log))
    log = log.with_columns(log["Revenue"] * scatter).rename({"Revenue": title})
    with pytest.raises(mk.ModelError, match=f"'{title}' looks like an amount"):
        _ = mk.fit(log, episode="Customer").model
    result, followed = advised(log, MONTHLY, episode="Customer", reward=title)
    assert followed == [{"reward": title, "cost": "Cost"}, {"ended_before": "2024-12-01"}]
    assert result.baseline.lower < 443 < result.baseline.upper < 480
    assert result.policy["At risk"] == "Voucher"


def test_a_profit_needs_neither_of_its_parts_but_they_do_not_stand_for_it():
    log = shop(0, 300).with_columns(Profit=pl.col("Revenue") - pl.col("Cost"))
    whole = mk.fit(log, episode="Customer", reward="Profit").log.reward
    assert mk.fit(log, **PROFIT).log.reward.tolist() == whole.tolist()
    for options in ({}, {"reward": "Revenue"}):
        with pytest.raises(mk.ModelError, match="pass just reward='Profit'"):
            mk.fit(log, episode="Customer", **options)


def test_costs_that_are_written_as_negative_are_not_taken_off():
    log = shop(0, 300).with_columns(-pl.col("Cost"))
    with pytest.raises(mk.ModelError, match="costs in 'Cost' are negative"):
        mk.fit(log, **PROFIT)
    result, followed = advised(log, MONTHLY, episode="Customer", reward="Revenue", terminated=True)
    assert followed == [{"reward": ["Revenue", "Cost"]}]
    assert result.fit.log.reward.min() == 15


@pytest.mark.parametrize("dropped", [[], ["Month"]])
def test_nothing_is_valued_until_it_is_told_how_episodes_end(dropped):
    fit = mk.fit(shop(0, 300).drop(dropped), **PROFIT)
    assert fit.counts["Active", "Nothing", "Active"] > 0
    for value in (lambda: fit.model, lambda: mk.appraise(fit, None, MONTHLY)):
        with pytest.raises(mk.ModelError, match="stop before the log does"):
            value()
    assert mk.appraise(mk.fit(shop(0, 300), **PROFIT, terminated=False), None, MONTHLY).value > 3000


@pytest.mark.parametrize(
    ("words", "remedy"),
    [((1, 0), "x"), (("yes", None), "x"), ((0, 1), "x=0"), (("left", "here"), "x=left")],
)
def test_a_column_that_marks_the_ends_is_found_by_its_cells(words, remedy):
    log = shop(0, 300)
    last = pl.col("Month").max().over("Customer")
    leaves = (pl.col("Month") == last) & (last < pl.date(2024, 12, 1))
    marked = log.with_columns(x=pl.when(leaves).then(pl.lit(words[0])).otherwise(pl.lit(words[1])))
    result, followed = advised(marked, MONTHLY, **PROFIT)
    assert followed == [{"terminated": remedy}]
    dated = mk.fit(log, **PROFIT, ended_before="2024-12")
    assert result.fit.counts.toarray().tolist() == dated.counts.toarray().tolist()


def test_a_mark_on_all_of_a_customers_rows_ends_only_the_last():
    log = shop(0, 300).with_columns(Churned=pl.col("Month").max().over("Customer").dt.year() < 2024)
    result, followed = advised(log, MONTHLY, **PROFIT)
    assert followed == [{"terminated": "Churned"}]
    dated = mk.fit(log.drop("Churned"), **PROFIT, ended_before="2024-01-01")
    assert result.fit.counts.toarray().tolist() == dated.counts.toarray().tolist()


def test_no_change_is_advised_unless_the_check_measures_a_gain():
    results = [mk.improve(mk.fit(noise(seed)), WEEKLY) for seed in range(30)]
    for result in results:
        assert str(result).lower().startswith(result.verdict)
        assert (result.gain.value > 0) == bool(result.changes)
        if not result.changes:
            assert result.policy.to_dict() == result.fit.behaviour.to_dict()
    verdicts = [result.verdict for result in results]
    assert verdicts.count("no change") >= 15 > verdicts.count("promising") > 0
    assert verdicts.count("confirmed") <= 1


def test_the_verdict_says_what_an_unseen_disaster_could_do():
    log = {"episode": range(200), "state": [0] * 200, "action": ["safe", "bold"] * 100}
    result = mk.improve(mk.fit(log | {"reward": [1, 2] * 100}, terminated=True), mk.Total())
    chance = 1 - 0.05 ** (1 / 100)
    # The gain is all from the half of the steps that were safe, and so is the new risk.
    assert result.blindspot == (0, "bold", pytest.approx(chance), pytest.approx(1 / chance, 0.15))
    assert "once in 34 tries" in str(result)


def test_the_order_of_the_rows_changes_nothing():
    options = PLANT | {"state": ["Condition", "Duty"], "sort_by": "Date"}
    log = pumps(0, 40, 40)
    steps = mk.simulate(pump_model(), "uniform", episodes=900, steps=1, seed=0).to_frame()
    for rows, given in ((log, options), (steps.drop("episode", "step"), {})):
        first, second = (mk.improve(mk.fit(x, **given), WEEKLY) for x in (rows, rows.reverse()))
        assert first.gain == pytest.approx(second.gain)
        assert first.changes


@pytest.mark.parametrize("kind", ["%Y-%m-%d", "%Y%m", "%b-%y", "%m/%Y", "%a %d/%m/%Y"])
def test_a_minority_that_leaves_is_asked_about_where_it_changes_the_answer(kind):
    log = shop(0).filter(pl.col("Month") < pl.date(2023, 7, 1))
    log = log.with_columns(pl.col("Month").dt.strftime(kind)).rename({"Month": "x"})
    if kind.endswith("%d/%m/%Y"):  # six days in January would fit as well
        log = log.with_columns(pl.col("x").str.replace(" 01/", " 15/"))
    assert mk.appraise(mk.fit(log, **PROFIT), None, mk.Discounted(0.5)).value < 100
    result, followed = advised(log, MONTHLY, **PROFIT)
    assert [*followed[0]] == ["ended_before"]
    assert result.baseline.lower < 443 < result.baseline.upper < 520


def test_stray_rows_past_the_end_do_not_move_it():
    log = shop(0, 600)
    strays = log.tail(3).with_columns(Month=pl.date(2025, 1, 1))
    assert advised(pl.concat([log, strays]), MONTHLY, **PROFIT)[1] == [
        {"ended_before": "2024-12-01"}
    ]
    with pytest.raises(
        mk.ModelError, match=r"every 'Month' is before .* ended_before='2024-12-01'"
    ):
        mk.fit(log, **PROFIT, ended_before="2024-12-31")


@pytest.mark.parametrize("title", ["Pump", "Date"])
def test_a_confounder_that_is_fixed_by_the_pump_or_comes_round_is_found(title):
    generator, (week, pump) = np.random.default_rng(0), np.indices((104, 200))
    is_heavy = generator.random(200)[pump] < 0.5 if title == "Pump" else week % 4 == 0
    risk = np.where(is_heavy, 0.4, 0.06)
    log = breakdowns(generator, np.where(is_heavy, 0.9, 0.1), [risk, risk / 2])
    with pytest.raises(mk.ModelError, match=f"'{title}' foretells both"):
        mk.improve(mk.fit(log, **PLANT), WEEKLY)
