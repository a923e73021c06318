import json
import mmap
import pickle
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import markovkit as mk
from markovkit.formats import npz
from markovkit.models.rewards import Reward
from markovkit.numerics import memory
from markovkit.numerics.pairs import Pairs
from markovkit.tables import npz as container

VERSION_1 = Path(__file__).with_name("version_1.npz")


def rich_model():
    """Every feature of the format. version_1.npz was written from it, so it must not change."""
    named = mk.MDP(
        np.full((4, 2, 4), 0.25),
        states=["né", 7, (1, ("a", 2.5)), "7"],
        actions=["wait", (0, 1)],
        discount=0.9,
        start={7: 1, "7": 3},
        labels={"odd/ones": [7, "7"], "none": []},
        costs=True,
    )
    shared_rows = Pairs.of(
        np.array([0, 2, 3, 3]),
        [0, 3, 1],
        [1 / 3, 2 / 3, 1],
        first_pair=np.array([0, 2, 3, 5, 6]),
        row_of_pair=np.array([0, 1, 0, 1, 0, 2]),
    )
    rewards = {
        "money": Reward(
            np.arange(4.0), np.array([1, 2, 3, 4, 5.5, 0]), np.array([0.1, -0.2, 1e-300])
        ),
        "time": Reward(of_state=np.ones(4)),
    }
    return mk.MDP._from_fields(
        named._fields()
        | {
            "pairs": shared_rows,
            "action_of_pair": np.array([0, 1, 1, 0, 1, -1], np.int32),
            "rewards": rewards,
        }
    )


def contents(model):
    return {
        "kind": type(model),
        "names": repr((list(model.states), list(model.actions))),
        "arrays": [
            (a.dtype, a.tolist()) for a in (*model.pairs, model.action_of_pair) if a is not None
        ],
        "rewards": [
            (name, {part: numbers.tolist() for part, numbers in reward.parts().items()})
            for name, reward in model.rewards.items()
        ],
        "labels": [(name, mask.tolist()) for name, mask in model.labels.items()],
        "start": None if model.start is None else model.start.tolist(),
        "settings": (model.discount, model.costs),
    }


def edited(path, **changes):
    """The version 1 file with other members, packed by NumPy with correct checksums."""
    with np.load(VERSION_1) as members:
        header = json.loads(members["markovkit"].tobytes()) | changes.pop("header", {})
        text = np.frombuffer(json.dumps(header).encode(), np.uint8)
        typed = {name: np.array(new, members[name].dtype) for name, new in changes.items()}
        np.savez(path, **{**members, "markovkit": text, **typed})
    return path


@pytest.mark.parametrize(
    "make",
    [
        rich_model,
        lambda: mk.Chain([[0.1, 0.9], [1, 0]], states=range(5, 7)),
        lambda: mk.Chain(np.eye(4), states=[2**80, 1.0, None, ()]),
        lambda: mk.MRP([[1.0]], [3], terminal=0),
        lambda: mk.examples.mars_rover(),
        lambda: mk.examples.random_mdp().follow("uniform"),
    ],
)
def test_a_model_comes_back_bit_for_bit(make, tmp_path):
    mk.write(make(), tmp_path / "model.npz")
    assert contents(mk.read(tmp_path / "model.npz")) == contents(make())


def shifted_model():
    """What version 2 added. version_2.npz was written from it, so it must not change."""
    pairs = Pairs.of(
        np.array([0, 2]),
        [0, 1],
        [0.25, 0.75],
        row_of_pair=np.zeros(3, int),
        shift_of_pair=np.array([0, 1, 1]),
    )
    plain = mk.MRP(np.eye(3), [1, 2, 4], durations=[1, 2, 0.5])
    return mk.MRP._from_fields(plain._fields() | {"pairs": pairs, "mean_rewards": True})


def test_a_version_2_file_still_opens():
    model = mk.read(VERSION_1.with_stem("version_2"))
    assert contents(model) == contents(shifted_model())
    assert (model.mean_rewards, model.durations.tolist()) == (True, [1, 2, 0.5])
    # States 1 and 2 take 1/4 and 3/4 of the decisions.
    assert mk.solve(model, mk.Average()).values == pytest.approx(3.5 / 0.875)


def test_a_version_1_file_still_opens():
    assert contents(mk.read(VERSION_1)) == contents(rich_model())


def is_mapped(array):
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array.obj, mmap.mmap)


def test_mapped_arrays_are_aligned_views_of_the_file_and_names_wait(tmp_path):
    mk.write(rich_model(), tmp_path / "model.npz")
    model = mk.read(tmp_path / "model.npz", mapped=True)
    for array in (*model.pairs[:5], model.start, *model.rewards["money"].parts().values()):
        assert array.ctypes.data % 64 == 0
        assert is_mapped(array)
    assert "_decoded" not in vars(model.states._names)
    assert contents(pickle.loads(pickle.dumps(model))) == contents(rich_model())


def test_a_mapped_model_survives_our_writing_over_its_file(tmp_path):
    path = tmp_path / "model.npz"
    mk.write(rich_model(), path)
    model = mk.read(path, mapped=True)
    mk.write(mk.Chain([[1.0]]), path)
    assert contents(model) == contents(rich_model())


def test_what_was_read_stays_when_another_file_is_copied_over_it(tmp_path, monkeypatch):
    monkeypatch.setattr(container, "_CHUNK", 50)
    tiger, paths = mk.examples.tiger(), [tmp_path / f"{name}.npz" for name in "abc"]
    policy = mk.solve(tiger, mk.Horizon(2)).policy
    mk.write(rich_model(), paths[0])
    mk.write(tiger, paths[1])
    policy.save(paths[2])
    read = mk.read(paths[0]), mk.read(paths[1]), mk.BeliefPolicy.load(paths[2], tiger)
    mk.write(mk.examples.forest(1000), other := tmp_path / "other.npz")
    for path in paths:
        shutil.copy(other, path)
    assert contents(read[0]) == contents(rich_model())
    np.testing.assert_equal(read[1].emissions, tiger.emissions)
    for step in range(2):
        assert np.array_equal(read[2].at(step).vectors, policy.at(step).vectors)


def test_a_file_that_changes_while_it_is_read_is_refused(tmp_path, monkeypatch):
    shutil.copy(VERSION_1, path := tmp_path / "model.npz")
    monkeypatch.setattr(npz, "check_outcomes", lambda _: path.write_bytes(b"another"))
    with pytest.raises(mk.ModelError, match="changed while it was read"):
        mk.read(path)


def test_reading_holds_the_model_once(tmp_path):
    mk.write(mk.Chain(np.random.default_rng(0).dirichlet(np.ones(600), 600)), tmp_path / "m.npz")
    mk.read(VERSION_1)
    tracemalloc.start()
    mk.read(tmp_path / "m.npz", mapped=False)  # or room is reserved, and counted though unused
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.1 * (tmp_path / "m.npz").stat().st_size


def test_a_file_is_mapped_unasked_only_if_a_copy_leaves_no_room(monkeypatch):
    monkeypatch.setattr(memory, "installed_memory", lambda: VERSION_1.stat().st_size)
    with pytest.warns(mk.ModelNote, match="mapped instead, so do not overwrite"):
        assert is_mapped(mk.read(VERSION_1).pairs.targets)
    assert not is_mapped(mk.read(VERSION_1, mapped=False).pairs.targets)
    with pytest.raises(mk.ModelError, match="Only an .npz file"):
        mk.read("example:forest", mapped=True)


def test_keywords_override_the_file():
    model = mk.read(VERSION_1, discount=0.5, start="né", terminal=7, costs=None)
    assert (model.discount, model.costs) == (0.5, True)
    assert model.start.tolist() == [1, 0, 0, 0]
    assert model.terminal.tolist() == [False, True, False, True]


def test_no_flipped_byte_gives_a_different_model(tmp_path):
    original, path, refused = VERSION_1.read_bytes(), tmp_path / "model.npz", 0
    expected, places = contents(rich_model()), range(0, len(original), 7)
    for at in places:
        bit = at // 7 % 8
        path.unlink(missing_ok=True)
        path.write_bytes(original[:at] + bytes([original[at] ^ 1 << bit]) + original[at + 1 :])
        try:
            assert contents(mk.read(path)) == expected
        except mk.ModelError:
            refused += 1
    assert refused > len(places) / 2


@pytest.mark.parametrize("kept", [0, 3, 500, -1])
def test_a_truncated_file_is_refused(kept, tmp_path):
    (tmp_path / "cut.npz").write_bytes(VERSION_1.read_bytes()[:kept])
    with pytest.raises(mk.ModelError, match="cut.npz is damaged or incomplete"):
        mk.read(tmp_path / "cut.npz")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"header": {"version": 5}}, "Upgrade markovkit"),
        ({"header": {"discount": 1.5}}, "discount is 1.5"),
        ({"header": {"kind": "Tree"}}, "damaged"),
        ({"header": {"states": {"count": 10**12, "named": False}}}, "number of states"),
        ({"targets": [0, 4, 1]}, "unknown state"),
        ({"targets": [0, -1, 1]}, "unknown state"),
        ({"probabilities": [0.5, 0.5 + 1e-12, 1]}, "does not sum to 1"),
        ({"probabilities": [np.nan, 0.5, 1]}, "not a positive number"),
        ({"probabilities": [-0.5, 1.5, 1]}, "not a positive number"),
        ({"probabilities": [0.5, 0.5]}, "wrong length"),
        ({"targets": [0, 3, 1, 1]}, "wrong length"),
        ({"reward_0_of_outcome": [0, 1]}, "wrong length"),
        ({"first_outcome": [0, 9, 3, 3]}, "first_outcome does not rise"),
        ({"first_pair": [0, 2, 2, 5, 6]}, "first_pair does not rise"),
        ({"row_of_pair": [0, 1, 0, 3, 0, 2]}, "unknown row"),
        ({"row_of_pair": [0, 2, 0, 1, 0, 2]}, "no outcomes"),
        ({"action_of_pair": [0, 2, 1, 0, 1, -1]}, "unknown action"),
        ({"action_of_pair": [1, 0, 1, 0, 1, -1]}, "out of order"),
        ({"action_of_pair": [0, 1, -1, 0, 1, -1]}, "misplaced"),
        ({"reward_0_of_outcome": [0, np.nan, 0]}, "not a number"),
        ({"reward_0_of_pair": [0, 1]}, "wrong length"),
        ({"reward_0_of_pair": [1] * 6}, "terminal state"),
        ({"start": [0.5, 0, 0, 0]}, "start"),
        ({"label_0": [True]}, "label"),
        ({"states": list(b"[1,1,2,3]")}, "4 distinct names"),
    ],
)
def test_wrong_contents_are_refused_even_with_right_checksums(changes, message, tmp_path):
    with pytest.raises(mk.ModelError, match=message):
        list(mk.read(edited(tmp_path / "model.npz", **changes)).states)


@pytest.mark.parametrize("pack", [np.savez, np.savez_compressed])
def test_a_file_that_numpy_packed_again_is_the_same_model(pack, tmp_path):
    with np.load(VERSION_1) as members:
        pack(tmp_path / "again.npz", **members)
    assert contents(mk.read(tmp_path / "again.npz")) == contents(rich_model())


def test_a_foreign_file_is_named_as_such(tmp_path):
    np.savez(tmp_path / "other.npz", P=np.eye(2))
    with pytest.raises(mk.ModelError, match="not written by markovkit"):
        mk.read(tmp_path / "other.npz")


def test_a_name_that_cannot_be_saved_leaves_the_old_file_alone(tmp_path):
    (path := tmp_path / "model.npz").write_bytes(b"old")
    with pytest.raises(mk.ModelError, match="cannot be saved"):
        mk.write(mk.Chain([[1.0]], states=[frozenset({1})]), path)
    assert path.read_bytes() == b"old"
