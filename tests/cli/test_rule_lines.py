import numpy as np
import pytest
from command_line import answer, run

import markovkit as mk


def test_solve_prints_short_exact_rules_unasked():
    summary = run("solve example:machine_replacement").stdout
    assert "As 2 rules, with nothing given up:\n  If " in summary
    assert "is at least 5, choose replace.\n  Otherwise choose keep.\n" in summary


@pytest.mark.parametrize(
    "line",
    [
        "solve example:machine_replacement --rules 0",
        "solve example:machine_replacement --temperature 1",
        "solve example:random_mdp",
        "evaluate example:machine_replacement --policy uniform",
    ],
)
def test_rules_that_are_long_or_unwanted_are_not_printed(line):
    assert "rule" not in run(line).stdout


def test_the_flag_gives_rules_that_lose_something():
    model, line = mk.examples.machine_replacement(), "solve example:machine_replacement --rules 1"
    loss = mk.evaluate(model, "keep").start.value - mk.solve(model).start.value
    assert f"As a rule, giving up {loss:.3g} at the start:" in run(line).stdout
    found = answer(line)["rules"]
    assert (found["words"], found["exact"]) == (["Always choose keep."], False)
    assert found["loss"]["value"] == pytest.approx(loss, rel=1e-4)
    assert "state is seen" in run("solve example:tiger --rules 2", 2).stderr


def log_with_best(best, count):
    """Each state has seen each action, and only the best pays. Where it is None, none does."""
    state, action = np.tile(np.indices((len(best), count)).reshape(2, -1), 40)
    reward = [float(best[s] == a) for s, a in zip(state, action, strict=True)]
    return {"episode": range(len(state)), "state": state, "action": action, "reward": reward}


@pytest.mark.parametrize(
    ("best", "count", "words"),
    [
        ([None] * 3 + [1] * 3, 2, ["If x is at least 3, choose 1.", "Otherwise do as before."]),
        ([9, 8, 7, 6, 0, 0, 0], 10, ["If x is at most 3, choose 9 - x.", "Otherwise choose 0."]),
        ([None] * 4, 2, []),
        ([0, 1, 2] * 5, 3, []),
    ],
)
def test_changes_are_worded_as_rules_if_a_few_match_them(best, count, words):
    fit = mk.fit(log_with_best(best, count), terminated=True)
    assert mk.improve(fit, mk.Total()).words("x") == words


def test_rules_say_where_there_is_no_advice():
    log = log_with_best([1] * 3, 2)
    fit = mk.fit(log | {"next_state": np.array([0, 1, 5])[log["state"]]}, terminated=False)
    assert mk.improve(fit, mk.Discounted(0.9)).words("x") == [
        "If x is 5, there is no advice.",
        "Otherwise choose 1.",
    ]


def test_improve_prints_its_changes_as_rules(tmp_path):
    rows = zip(*log_with_best([None] * 3 + [1] * 3, 2).values(), strict=True)
    lines = ["episode,state,action,reward", *(",".join(map(str, row)) for row in rows)]
    (log := tmp_path / "log.csv").write_text("\n".join(lines))
    summary = run(f"improve {log} --ended --total").stdout
    assert "  If the state is at least 3, choose 1.\n  Otherwise do as before.\n" in summary
