from itertools import combinations

import numpy as np
import polars as pl
import pytest
import sick_sicker as darth
import xlsxwriter
from command_line import answer, run
from matplotlib.figure import Figure

import markovkit as mk

STATUSES = ["frontier", "dominated", "frontier", "frontier"]


def check_table(frame, costs, effects, icers):
    assert frame["strategy"].to_list() == list(darth.STRATEGIES)
    assert frame["cost"].round().to_list() == costs
    assert frame["effect"].round(3).to_list() == effects
    assert frame["icer"].round().to_list() == [None, None, *icers]
    assert frame["status"].to_list() == STATUSES


def check_constant(frame):
    costs, effects = [151_580, 284_805, 259_100, 378_875], [20.711, 21.499, 22.184, 23.137]
    check_table(frame, costs, effects, [72_988, 125_764])


def test_the_constant_darth_table_comes_out():
    check_constant(mk.compare(darth.constant(), 75, rate=0.03, correction=darth.WEIGHTS).to_frame())
    run = mk.cohort(darth.constant()["Usual care"], 75, rate=0.03, correction="half_cycle")
    assert run.totals == pytest.approx({"cost": 152_262.29, "qaly": 21.038151}, rel=4e-8)
    assert run.trace[75] == pytest.approx(
        np.linalg.matrix_power(darth.transitions(0.002, 0), 75)[0]
    )
    assert run.to_frame().columns == ["step", *darth.STATES]


def test_the_darth_table_by_age_comes_out(shared_data):
    life = pl.read_csv(shared_data / "logs" / "us_life_table_2015.csv")
    strategies = darth.by_age(life.filter(pl.col("Age").is_between(25, 99))["Total"])
    names = ["cost", "event cost"], ["qaly", "event qaly"]
    frame = mk.compare(strategies, 75, *names, rate=0.03, correction=darth.WEIGHTS).to_frame()
    costs, effects = [116_374, 218_789, 202_536, 296_300], [18.879, 19.636, 20.199, 21.097]
    check_table(frame, costs, effects, [65_288, 104_461])


@pytest.mark.parametrize("changes", [False, True])
@pytest.mark.parametrize("policy", ["uniform", "best"])
def test_without_a_correction_the_totals_are_those_of_a_horizon(changes, policy):
    rng = np.random.default_rng(1)
    p = rng.dirichlet(np.ones(4), (6, 4, 2))
    shapes = {"a": (6, 4), "b": (6, 4, 2), "c": (6, 4, 2, 4)}
    r, rates = {k: rng.normal(size=x) for k, x in shapes.items()}, {"a": 0.1, "b": 0, "c": 0.5}
    options = {"terminal": 3, "start": {0: 1, 3: 1}}
    model = mk.MDP.by_step(p, r, **options)
    model = model if changes else model.at(0)
    if policy == "best":
        policy = mk.solve(model, mk.Horizon(5), reward="b").policy
    run = mk.cohort(model, 5, policy, rate=rates)
    assert run.trace.sum(axis=1) == pytest.approx(1)
    for name, rate in rates.items():
        value = mk.evaluate(model, policy, mk.Horizon(5, rate=rate), reward=name).start.value
        assert run.totals[name] == pytest.approx(value, rel=1e-12)


def fixed(cost, effect):
    return mk.MRP([[1]], {"cost": [cost], "qaly": [effect]}, start=0)


@pytest.mark.parametrize("seed", range(30))
def test_dominance_is_that_of_the_definitions(seed):
    points = np.unique(np.random.default_rng(seed).integers(0, 9, (7, 2)), axis=0)[::-1].tolist()
    frame = mk.compare({at: fixed(*point) for at, point in enumerate(points)}, 1).to_frame()
    for (c, e), status in zip(points, frame["status"], strict=True):
        is_beaten = any(x <= c and y >= e and (x, y) != (c, e) for x, y in points)
        by_a_blend = any(
            y < e < v and (c - x) * (v - y) > (u - x) * (e - y)
            for (x, y), (u, v) in combinations(sorted(points, key=lambda p: p[1]), 2)
        )
        assert status == (
            "dominated" if is_beaten else "extended dominated" if by_a_blend else "frontier"
        )


def test_rounding_gives_no_icer():
    frame = mk.compare({"a": fixed(1, 0.3), "b": fixed(2, 0.1 + 0.2)}, 1).to_frame()
    assert frame["status"].to_list() == ["frontier", "dominated"]


def draws_of_gain():
    draws = pl.DataFrame({"gain": [0.0, 1.0, 2.0, 4.0]})
    return mk.compare(lambda gain: {"old": fixed(0, 0), "new": fixed(10, gain)}, 1, draws=draws)


def test_acceptability_and_evpi_are_those_worked_by_hand():
    psa = draws_of_gain()  # at 10 a unit, the new one nets -10, 0, 10 and 30
    assert psa.acceptability(10) == {"old": 1.5 / 4, "new": 2.5 / 4}
    assert psa.evpi(10) == psa.evpi_interval(10).value == 2.5
    assert psa.acceptability_intervals(0)["new"] == pytest.approx((0, 0, 1 - 0.025**0.25))


@pytest.mark.parametrize("measure", ["plane", "acceptability", "evpi"])
def test_a_comparison_is_drawn(measure):
    assert mk.plot(draws_of_gain(), Figure().add_subplot(), measure=measure).lines


def test_a_trace_is_drawn_with_a_line_for_each_state():
    run = mk.cohort(darth.constant()["A"], 10)
    lines = mk.plot(run, Figure().add_subplot()).lines
    assert np.array_equal([line.get_ydata() for line in lines], run.trace.T)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mk.cohort(fixed(1, 1), 3, correction=[1, 1, 1]), "4 weights"),
        (lambda: mk.cohort(fixed(1, 1), 3, rate=3), "rate=0.03"),
        (lambda: mk.cohort(fixed(1, 1), 3, rate={"cost": 0.03}), "no rate for 'qaly'"),
        (lambda: mk.cohort(mk.Chain([[1]]), 3), "start="),
        (lambda: mk.cohort(mk.Chain([[0]], rates=True, start=0), 3), "mk.chains.rescale"),
        (lambda: mk.compare({"a": fixed(1, 1)}, 3, effect="ly"), "Strategy 'a': No reward is 'ly'"),
        (lambda: mk.compare({"a": fixed(1, 1)}, 3).evpi(1), "draws="),
        (lambda: mk.compare(lambda x: {x: fixed(1, 1)}, 3, draws={"x": [1, 2]}), "Draw 1"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(mk.ModelError, match=message):
        call()


def test_the_command_compares_the_sheets_of_a_workbook_or_several_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with xlsxwriter.Workbook("care.xlsx") as book:
        book.add_worksheet("Notes").write_row(0, 0, ["Made by", "us"])
        book.add_worksheet("Empty")
        for name, model in darth.constant().items():
            frame = model.to_frame().rename({"reward:cost": "Cost", "reward:qaly": "QALYs"})
            frame.write_excel(book, name)
            frame.write_csv(f"{name}.csv")
    weights = ",".join(f"{round(3 * weight)}/3" for weight in darth.WEIGHTS)
    flags = f"--steps 75 --start H --rate 3% --correction {weights}"
    for files in ("care.xlsx", "'Usual care.csv' A.csv B.csv AB.csv"):
        check_constant(pl.DataFrame(answer(f"compare {files} {flags}")["strategies"]))
    shown = run(f"compare care.xlsx {flags}")
    assert "72,988" in shown.stdout
    assert "skipped the sheet 'Notes'" in shown.stderr
    assert "--start" in run("compare care.xlsx --steps 5", 2).stderr
    run(f"compare care.xlsx {flags} --out care.html")
    assert "72,988" in (tmp_path / "care.html").read_text(encoding="utf-8")


def test_a_sheet_may_be_square_and_a_fault_is_told_by_its_own_title(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with xlsxwriter.Workbook("care.xlsx") as book:
        for name, cost in (("old", 10), ("new", "much")):
            sheet = book.add_worksheet(name)
            sheet.write_row(0, 0, ["", "Well", "Dead", "Cost", "QALY", "Life years"])
            sheet.write_row(1, 0, ["Well", 0.5, 0.5, cost, 1, 1])
            sheet.write_row(2, 0, ["Dead", 0, 1, 0, 0, 0])
    [old] = answer("compare care.xlsx --sheet old --steps 2 --start Well")["strategies"]
    assert (old["cost"], old["effect"]) == (15, 1.5)
    told = run("compare care.xlsx --steps 2 --start Well", 2).stderr
    assert "sheet 'new', row 2: 'much' in column 'Cost'" in told
    assert "'Life years' will not count" in told


def test_a_policy_that_ends_with_the_cohort_earns_the_next_steps_rewards():
    model = mk.MDP.by_step([np.ones((1, 2, 1))] * 3, [[[1, 0]], [[10, 0]], [[100, 0]]], start=0)
    for policy in (0, mk.solve(model).policy, mk.solve(model, mk.Horizon(2)).policy):
        assert mk.cohort(model, 2, policy, correction="half_cycle").totals["reward"] == 60.5
    assert mk.cohort(model, 2, 0, correction="end").totals["reward"] == 110


def test_a_formulas_rounding_leaves_a_cost_with_its_state_and_a_slip_is_named():
    def total(second):
        moves = {"state": [*"aabbd"], "next_state": [*"abbdd"], "probability": [0.5] * 4 + [1]}
        model = mk.read(moves | {"cost": [0.3, second, 20, 20, 0]}, start="a")
        return mk.cohort(model, 1, correction="half_cycle").totals["cost"]

    assert total(0.3) == total(0.1 + 0.2) == pytest.approx(0.3 / 2 + (0.3 + 20) / 4)
    with pytest.warns(mk.ModelNote, match="from 'a' it is 0.3 or 0.31"):
        total(0.31)


def test_a_reward_by_outcome_counts_on_arrival_however_it_is_stored(tmp_path):
    from stocks import lead_time, sharing_from

    mk.write(lead_time(), tmp_path / "shared.npz")
    with sharing_from(10**9):
        plain = lead_time()
    shared = mk.read(tmp_path / "shared.npz")
    assert shared.reward().of_pair.any()
    ours, theirs = (mk.cohort(x, 5, 4, 0.1, "half_cycle").totals["cost"] for x in (shared, plain))
    assert ours == pytest.approx(theirs, rel=1e-12)
    with pytest.raises(mk.ModelError, match="without mean_rewards"):
        mk.cohort(lead_time(mean_rewards=True), 5, 4, correction="half_cycle")


def test_what_a_table_cannot_hold_is_told_as_it_is_written(tmp_path):
    with pytest.warns(mk.ModelNote, match="paid on arrival"):
        mk.write(mk.MRP([[0, 1], [0, 1]], [[0, 100], [0, 0]]), tmp_path / "tunnel.csv")
    ending = mk.MRP.by_step([[[0.5, 0.5], [0, 1]]] * 2, [[1, 10], [1, 20]], terminal=[1])
    with pytest.raises(mk.ModelError, match="changes with the step"):
        mk.write(ending, tmp_path / "ending.csv")
