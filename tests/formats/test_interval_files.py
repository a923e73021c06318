"""Interval models in the model checkers' files and in .npz."""

import json
from pathlib import Path

import numpy as np
import pytest

import markovkit as mk

pytestmark = pytest.mark.filterwarnings("ignore::markovkit.ModelNote")

VERSION_3 = Path(__file__).with_name("version_3.npz")
DRN = """\
@type: MDP
@value_type: rational-interval
@parameters

@reward_models
 time
@nr_states
2
@model
state 0 [[2, 2], [1,1]] init
\taction go [0, [5, 5]]
\t\t0 : [1/4, 0.50000000000000000000001]
\t\t1 : [ 0.5,3/4 ] // a comment
\taction stay [0, 0]
\t\t0 : 1.00000000000000000000000
state 1 [0, 0]
\taction stay [0, 0]
\t\t1 : [1, 1]
"""


def ferry():
    """version_3.npz was written from it, so it must not change."""
    rows = [
        ("port", "sail", "lost", 0.05, 0.1, 3, 1),
        ("port", "sail", "home", 0.2, 1 / 3, 3, 1),
        ("port", "sail", "port", 0.3, 0.7, 3, 1),
        ("port", "sail", "home", 0.1, 0.2, 3, 1),
        ("port", "drift", "home", 0.1, 0.9, 1, 2),
        ("port", "drift", "lost", 0.1, 0.9, 1, 2),
        ("home", None, None, None, None, 0, 0),
        ("lost", None, None, None, None, 0, 0),
    ]
    titles = "state", "action", "next_state", "lower", "upper", "reward:fuel", "reward:days"
    table = dict(zip(titles, map(list, zip(*rows, strict=True)), strict=True))
    return mk.read(table, start="port", labels={"goal": "home"})


def limits(model):
    """[lower or upper, pair, next state]"""
    rows = (
        model.pairs._replace(probabilities=x) for x in (model.lower_chances, model.upper_chances)
    )
    return np.array([each.matrix().toarray() for each in rows])


def test_drn_holds_intervals_beside_numbers_and_rewards_that_are_points(tmp_path):
    (tmp_path / "m.drn").write_text(DRN)
    model = mk.read(tmp_path / "m.drn")
    assert model.to_frame().rows() == [
        (0, "go", 0, 0.25, 0.5, 2, 6),
        (0, "go", 1, 0.5, 0.75, 2, 6),
        (0, "stay", 0, 1, 1, 2, 1),
        (1, "stay", 1, 1, 1, 0, 0),
    ]
    assert list(model.rewards) == ["reward", "time"]


@pytest.mark.parametrize(
    "text",
    [
        "# Transitions (IMDP)\n3 2 3\n1 0 2 1 b\n0 0 1 [0.1,0.4] a\n0 0 0 [3/5,0.9] a\n",
        "# Transitions (IDTMC)\n3 3\n0 1 [0.1,0.4]\n0 0 [0.6, 0.9] a\n1 2 [1,1]\n",
        "3 2 3\n0 [0.1,0.4]:1 [0.6,0.9]:0 a\n1 [1,1]:2 b\n",
    ],
)
def test_prism_s_transitions_hold_intervals(tmp_path, text):
    (tmp_path / "m.tra").write_text(text)
    (tmp_path / "m.srew").write_text("3 1\n1 [4,4]\n")
    model = mk.read(tmp_path / "m.tra")
    lower, upper = limits(model).tolist()
    assert lower == [[0.6, 0.1, 0], [0, 0, 1], [0, 0, 1]]
    assert upper == [[0.9, 0.4, 0], [0, 0, 1], [0, 0, 1]]
    assert model.reward().of_state.tolist() == [0, 4, 0]


@pytest.mark.parametrize("kind", ["npz", "csv", "parquet", "drn", "umb"])
@pytest.mark.parametrize("make", [ferry, lambda: ferry().follow({"port": "sail"})])
def test_the_limits_come_back_bit_for_bit(tmp_path, kind, make):
    mk.write(model := make(), tmp_path / f"m.{kind}")
    copy = mk.read(tmp_path / f"m.{kind}")
    assert np.array_equal(limits(copy), limits(model))
    assert (type(copy), copy.states, copy.terminal.tolist()) == (
        type(model),
        model.states,
        [0, 1, 1],
    )
    assert copy.reward("fuel").expected(copy.pairs).high[0] == 3


@pytest.mark.parametrize("kind", ["drn", "umb"])
def test_rewards_by_outcome_are_never_averaged_under_intervals(tmp_path, kind):
    model = ferry().replace(rewards=np.arange(18).reshape(3, 2, 3))
    for each in model, model.follow({"port": "sail"}):
        with pytest.raises(mk.ModelError, match="no one mean"):
            mk.write(each, tmp_path / f"m.{kind}")
    assert not list(tmp_path.iterdir())


def test_only_a_model_with_intervals_needs_version_3(tmp_path):
    assert mk.read(VERSION_3).to_frame().equals(ferry().to_frame())
    for model, version in (ferry(), 3), (ferry().middle(), 2):
        mk.write(model, tmp_path / "m.npz")
        with np.load(tmp_path / "m.npz") as members:
            assert json.loads(members["markovkit"].tobytes())["version"] == version


@pytest.mark.parametrize(
    ("member", "edit", "message"),
    [
        ("lower_chances", lambda x: x + 0.5, "a limit is out of range"),
        ("upper_chances", lambda x: x * np.nan, "a limit is out of range"),
        ("upper_chances", lambda x: x[1:], "wrong length"),
        ("row_of_pair", lambda x: x[[0, 0, 2, 3]], "shared rows"),
    ],
)
def test_wrong_limits_in_an_npz_file_are_refused(tmp_path, member, edit, message):
    with np.load(VERSION_3) as members:
        np.savez(tmp_path / "m.npz", **{**members, member: edit(members[member])})
    with pytest.raises(mk.ModelError, match=message):
        mk.read(tmp_path / "m.npz")


@pytest.mark.parametrize("kind", ["drn", "umb"])
def test_storm_agrees_on_the_intervals_that_either_of_us_writes(tmp_path, kind):
    stormpy = pytest.importorskip("stormpy")
    mk.write(ferry(), ours := tmp_path / f"ours.{kind}")
    builders = {"drn": stormpy.build_model_from_drn[stormpy.Interval]}
    loaded = builders.get(kind, stormpy.build_model_from_umb)(str(ours))
    question, worst = 'Pmax=? [F<=1 "goal"]', stormpy.UncertaintyResolutionMode.ROBUST
    found = stormpy.model_checking(
        loaded, stormpy.parse_property(question), uncertainty_resolution_mode=worst
    )
    assert found.get_value(0) == pytest.approx(0.3)
    getattr(stormpy.core._io, f"export_to_{kind}")(loaded, theirs := tmp_path / f"theirs.{kind}")
    copy = mk.read(theirs)
    assert limits(copy)[:, :2] == pytest.approx(limits(ferry())[:, :2], abs=1e-10)
    assert [copy.reward(name).of_pair[:2].tolist() for name in ("fuel", "days")] == [[3, 1], [1, 2]]


def test_the_public_robots_have_their_intervals_and_the_published_chance(shared_data):
    robot = mk.read(shared_data / "checker" / "interval" / "robot.umb")
    assert repr(robot) == "<MDP: 207 states, 4 actions, 2,784 transitions, intervals>"
    worst = mk.solve(robot, mk.Reach("goal", within=200), rtol=1e-10)[0]
    assert worst.lower <= 0.894662982579 <= worst.upper
    small = mk.read(shared_data / "checker" / "umb" / "umbi-robot.umb")
    assert limits(small)[:, 2, [1, 4]] == pytest.approx(np.array([[0.1, 0.8], [0.2, 0.9]]))
    assert small.reward("time").of_state.tolist() == [1] * 6
