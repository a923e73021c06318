"""Public models against their published values."""

import csv
import functools

import numpy as np
import pytest
from conftest import SHARED_DATA

import markovkit as mk

read = functools.cache(mk.read)


def rows():
    table = SHARED_DATA / "checker" / "expected.csv"
    return list(csv.DictReader(table.read_text().splitlines())) if table.exists() else []


def title(row):
    return "-".join(filter(None, map(row.get, ("file", "objective", "reward_model", "goal_label"))))


@pytest.mark.parametrize("row", rows(), ids=title)
def test_a_model_checker_s_query_has_its_published_value(row, shared_data):
    model = read(shared_data / "checker" / row["file"].partition("+")[0])
    question, goal = row["objective"], row["goal_label"].split("|")
    if question.endswith("reach_prob"):
        objective = mk.Reach(goal, avoid=row["avoid_label"] or None)
    elif question.endswith("reward_until"):
        objective = mk.CostToReach(goal)
    elif question.endswith("discounted"):
        objective = mk.Discounted(float(row["discount"]))
    else:
        objective = mk.Average()
    if question.endswith("long_run_fraction"):
        model = model.replace(rewards=model.select(goal).astype(float))
    minimize, reward = question.startswith("min"), row["reward_model"] or None
    found, value = mk.solve(model, objective, reward=reward, minimize=minimize).start, row["value"]
    assert found.value == pytest.approx(float(value), rel=2e-6, abs=0)
    # DRN files round to ten digits, so the published value is not quite that of the file.
    assert found.lower * (1 - 1e-8) <= float(value) <= found.upper * (1 + 1e-8)


@pytest.fixture(scope="module")
def sepsis(shared_data):
    with np.load(shared_data / "icu" / "icu_sepsis.npz") as arrays:
        keywords = {name: arrays[name] for name in ("start", "terminal")}
        return mk.MDP(arrays["transitions"], arrays["rewards"], **keywords), arrays["expert_policy"]


def test_survival_of_sepsis_at_random_and_under_the_clinicians(sepsis):
    model, clinicians = sepsis
    at_random = np.full(clinicians.shape, 1 / clinicians.shape[1])
    for policy, survival in ((at_random, 0.7800709046121403), (clinicians, 0.7818448902556911)):
        assert mk.evaluate(model, policy, mk.Total()).start.value == pytest.approx(survival)


@pytest.mark.parametrize(
    ("minimize", "survival"), [(False, 0.8751416996099328), (True, 0.6329899317012746)]
)
def test_survival_of_sepsis_at_best_and_at_worst(sepsis, minimize, survival):
    model, _ = sepsis
    solution = mk.solve(model, mk.Total(), minimize=minimize)
    assert solution.start.value == pytest.approx(survival)
    assert mk.evaluate(model, solution.policy, mk.Total()).start.value == pytest.approx(survival)
