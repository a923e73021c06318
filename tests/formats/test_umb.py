import io
import json
import tarfile

import numpy as np
import pytest

import markovkit as mk


def fractions(*pairs, size=8):
    return b"".join(n.to_bytes(size, "little", signed=True) for pair in pairs for n in pair)


def archive(path, system=(), members=(), mode="w"):
    """State 0 pays -1/3 and moves on with chance 3/4, in two branches. State 1 stays."""
    wide = {"type": "rational", "size": 256}
    index = {
        "format-version": 1,
        "transition-system": {
            "time": "discrete",
            "#players": 0,
            "#states": 2,
            "#choices": 2,
            "#branches": 4,
            "branch-probability-type": {"type": "rational", "size": 128},
            **dict(system),
        },
        "annotations": {
            "rewards": {"r": {"alias": "Pay", "applies-to": ["states"], "type": wide}},
            "aps": {"never": {"applies-to": ["states"]}},
        },
    }
    contents = {
        "index.json": json.dumps(index).encode(),
        "choice-to-branches.bin": np.array([0, 3, 4], "<u8").tobytes(),
        "branch-to-target.bin": np.array([1, 0, 1, 1], "<u8").tobytes(),
        "branch-to-probability.bin": fractions((1, 2), (1, 4), (2**60, 2**62), (1, 1)),
        "state-is-initial.bin": (2).to_bytes(8, "little"),
        "annotations/rewards/r/states/values.bin": fractions((-1, 3), (0, 1), size=16),
        **dict(members),
    }
    with tarfile.open(path, mode) as tar:
        for name, content in contents.items():
            header = tarfile.TarInfo(name)
            header.size = len(content)
            tar.addfile(header, io.BytesIO(content))
    return path


@pytest.mark.parametrize("mode", ["w", "w:gz", "w:xz"])
def test_an_archive_gives_its_fractions_aliases_and_start(tmp_path, mode):
    model = mk.read(archive(tmp_path / "model.umb", mode=mode))
    assert isinstance(model, mk.MRP)
    assert model.pairs.matrix().toarray().tolist() == [[0.25, 0.75], [0, 1]]
    assert model.reward("Pay").of_state.tolist() == [-1 / 3, 0]
    assert (model.start.tolist(), model.labels["never"].any()) == ([0, 1], False)


@pytest.mark.parametrize(
    ("system", "members", "message"),
    [
        ({"time": "urgent-stochastic"}, {}, "Markov automaton"),
        ({"time": "stochastic", "#players": 1}, {}, "continuous-time MDP"),
        ({"time": "stochastic"}, {}, "lacks 'exit-rate-type'"),
        ({"#players": 2}, {}, "game"),
        ({"#observations": 2}, {}, "POMDP"),
        ({"branch-probability-type": {"type": "rational-interval"}}, {}, "the index claims"),
        ({"#branches": 10**12}, {}, "the index claims"),
        ({"#states": 10**12, "#choices": 10**12}, {}, "the index claims"),
        ({"#states": 10**12}, {}, "no state-to-choices"),
        ({"#states": "two"}, {}, "not a whole UMB file"),
        ({}, {"choice-to-branches.bin": np.array([0, 9, 4], "<u8").tobytes()}, "does not rise"),
        ({}, {"branch-to-target.bin": np.full(4, 2**32, "<u8").tobytes()}, "numbered from 0"),
        ({}, {"branch-to-probability.bin": bytes(64)}, "division by zero"),
        ({}, {"index.json": b"{}"}, "lacks 'format-version'"),
    ],
)
def test_an_unusable_archive_says_why(tmp_path, system, members, message):
    with pytest.raises(mk.ModelError, match=message):
        mk.read(archive(tmp_path / "model.umb", system, members))


@pytest.mark.parametrize(("declared", "size"), [({}, 8), ({"size": 512}, 16)])
def test_an_archive_gives_its_intervals_of_fractions(tmp_path, declared, size):
    limits = [(1, 4), (1, 2), (1, 3), (2, 3), (0, 1), (1, 8), (1, 1), (1, 1)]
    system = {"branch-probability-type": {"type": "rational-interval"} | declared}
    members = {"branch-to-probability.bin": fractions(*limits, size=size)}
    model = mk.read(archive(tmp_path / "model.umb", system, members))
    assert model.lower_chances.tolist() == [1 / 4, 1 / 3, 0, 1]
    assert model.upper_chances.tolist() == [1 / 2, 2 / 3, 1 / 8, 1]


@pytest.mark.parametrize("most", [2, 3])
def test_a_reward_may_be_an_interval_only_if_that_is_a_point(tmp_path, most):
    with tarfile.open(archive(path := tmp_path / "model.umb")) as tar:
        index = json.load(tar.extractfile("index.json"))
    index["annotations"]["rewards"]["r"]["type"] = {"type": "double-interval", "size": 128}
    amounts = {"annotations/rewards/r/states/values.bin": np.array([2.0, most, 0, 0]).tobytes()}
    archive(path, members=amounts | {"index.json": json.dumps(index).encode()})
    if most == 2:
        assert mk.read(path).reward().of_state.tolist() == [2, 0]
    else:
        with pytest.raises(mk.ModelError, match="values.bin: .*interval in place of a reward"):
            mk.read(path)


def test_an_archive_cut_anywhere_is_refused(tmp_path):
    whole = archive(path := tmp_path / "model.umb").read_bytes()
    for length in range(0, len(whole.rstrip(b"\0")), 64):
        path.write_bytes(whole[:length])
        with pytest.raises(mk.ModelError, match="not a whole UMB file"):
            mk.read(path)


@pytest.mark.parametrize("name", ["brp-64-5", "consensus-2-16", "firewire-3"])
def test_storm_s_two_exports_of_a_model_agree(shared_data, name):
    binary = mk.read(shared_data / "checker" / "umb" / f"{name}.umb")
    text = mk.read(shared_data / "checker" / "drn" / f"{name}.drn.gz")
    assert binary.actions == text.actions
    assert abs(binary.pairs.matrix() - text.pairs.matrix()).max() < 1e-9
