import gzip

import pytest

import markovkit as mk

FILES = {
    "m.tra": "# Transitions (MDP)\n2 3 4\n0 0 0 1/4 go\n0 0 1 0.75 go\n0 1 1 1 go\n1 0 1 1\n",
    "m.sta": "# States\n(x,up)\n0:(1,true)\n1:(-2,false)\n",
    "m.lab": '# Labels\n0="init" 1="deadlock" 2="goal"\n1: 0 2\n',
    "m1.srew": '# Reward structure "time"\n# State rewards\n2 1\n0 2\n',
    "m1.trew": '# Reward structure "time"\n# Transition rewards\n2 3 2\n0 0 0 8\n0 0 1 8\n',
    "m2.trew": '# Reward structure "none"\n# Transition rewards\n2 3 0\n',
}


@pytest.fixture
def read(tmp_path):
    def read(files):
        for name, text in files.items():
            pack = gzip.compress if name.endswith(".gz") else bytes
            (tmp_path / name).write_bytes(pack(text.encode()))
        return mk.read(tmp_path / next(iter(files)))

    return read


@pytest.mark.parametrize(
    "files",
    [
        FILES,
        {f"{name}.gz": text.replace("\n", "\r\n") for name, text in FILES.items()},
        FILES | {"m.tra": "2 3 4\n0 1/4:0 0.75:1 go\n0 1:1 go\n1 1:1"},
        FILES | {"m.tra": "2 3 4\n1 0 1 1\n0 0 0 .25 go\n\n0 1 1 1 go\n0 0 1 0.75 go\n"},
        FILES | {"m3.tra": "1 1\n0 0 1\n", "m3.srew": "1 0\n"},
        {"m.pexp": "\n".join(FILES.values())},
    ],
    ids=["plain", "gzipped", "rows", "unsorted", "beside another model", "one file"],
)
def test_an_export_gives_its_states_labels_and_rewards(read, files):
    model = read(files)
    assert list(model.states) == [(1, True), (-2, False)]
    assert list(model.actions) == ["go", "go#2", 0]
    assert model.pairs.matrix().toarray().tolist() == [[0.25, 0.75], [0, 1], [0, 1]]
    assert list(model.rewards) == ["time", "none"]
    assert model.reward("time").expected(model.pairs).high.tolist() == [10, 2, 0]
    assert model.start.tolist() == model.labels["goal"].tolist() == [0, 1]


def test_a_state_without_a_row_stays_where_it_is(read):
    with pytest.warns(mk.ModelNote, match="no transition leaves state 0, 2"):
        model = read({"m.tra": "3 2\n1 0 0.5 a\n1 2 0.5 a\n", "m.trew": "3 1\n1 2 4\n"})
    assert model.pairs.matrix().toarray().tolist() == [[1, 0, 0], [0.5, 0, 0.5], [0, 0, 1]]
    assert model.reward().expected(model.pairs).high.tolist() == [0, 2, 0]
    assert (type(model), model.start.tolist()) == (mk.MRP, [1, 0, 0])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("m.tra", "# Transitions (CTMC)\n2 2\n0 0 1\n0 1 -1\n", "line 4: .*never negative"),
        ("m.tra", "# Transitions (CTMC)\n1 1 1\n0 0 0 3\n", "line 2: .*continuous-time MDP"),
        ("m.tra", "1 1\n0 0 [0.4;0.6]\n", "line 2: .*an interval such as"),
        ("m.tra", "# Transitions (CTMC)\n1 1\n0 0 [4,6]\n", "line 3: .*interval in place of"),
        ("m1.srew", "2 1\n0 [4,6]\n", "m1.srew, line 2: .*interval in place of"),
        ("m.tra", "1 1\n0 0 p\n", "line 2: .*parametric"),
        ("m.tra", "1 1 1 1\n- - 0 - 0\n", "line 1: this is a POMDP"),
        ("m.tra", "dtmc\n0 0 1\n", "line 1: this is Storm's explicit format"),
        ("m.tra", "1 9999999999999\n0 0 1\n", "line 1: .*but there are 1"),
        ("m.tra", "2000000000 1\n0 0 1\n", "line 1: .*cannot link"),
        ("m.tra", "1 1\n0 0 0 1\n", "line 2: cannot read"),
        ("m.tra", "1 1\n0 1 1\n", "line 2: .*from 0 to 0"),
        ("m.lab", '0="init"\n0: 1\n', "m.lab, line 2"),
        ("m.sta", "(x)\n0:(1)\n", "m.sta, line 1: .*states 0 to 1"),
        ("m1.srew", "5 0\n", "m1.srew, line 1: .*5 states"),
        ("m1.trew", "2 3 1\n0 1 0 8\n", "m1.trew, line 2: .*a transition of the model"),
        ("m2.trew", FILES["m1.trew"], "'time' is given twice"),
    ],
)
def test_a_fault_is_named_with_its_line(read, name, text, message):
    with pytest.raises(mk.ModelError, match=message):
        read(FILES | {name: text})


def test_transitions_cut_anywhere_are_refused(read):
    for length in range(len(FILES["m.tra"]) - 1):
        with pytest.raises(mk.ModelError):
            read({"m.tra": FILES["m.tra"][:length]})


# Three actions lead from 0 to 1, and one to 2.
SHARED_TARGET = "3 6\n0 1 0.125 a\n0 1 0.25 b\n0 1 0.125 c\n0 2 0.5 a\n1 1 1\n2 2 1\n"


@pytest.mark.parametrize(
    ("rows", "mean"),
    [("3 4\n0 1 8\n0 1 16\n0 1 0\n0 2 64\n", 37), ("3 1\n0 2 64\n", 32)],
)
def test_a_chains_actions_that_share_a_target_each_earn_their_own_reward(read, rows, mean):
    model = read({"m.tra": SHARED_TARGET, "m.trew": rows})
    assert model.reward().expected(model.pairs).high.tolist() == [mean, 0, 0]


@pytest.mark.parametrize("count", [1, 2, 4])
def test_rewards_that_cannot_be_told_to_their_actions_are_refused(read, count):
    with pytest.raises(mk.ModelError, match="m.trew, line 2: .*from state 0 to 1 .*as .umb"):
        read({"m.tra": SHARED_TARGET, "m.trew": f"3 {count}\n" + "0 1 8\n" * count})


@pytest.mark.parametrize(
    ("transitions", "rewards", "means"),
    [
        ("2 3\n0 0.25:0 0.75:1\n1 1:1\n", "2 2\n0 -8:0 4:1\n1\n", [1, 0]),
        ("2 3\n0 0.25:0 0.75:1\n1 1:1\n", "2 0\n0\n1\n", [0, 0]),
        ("2 3 3\n0 1:1 a\n0 1:1 b\n1 1:1\n", "2 3 1\n0\n0 5:1\n1\n", [0, 5, 0]),
        ("1 1 2\n0 0.5:0 0.5:0\n", "1 1 1\n0 5:0\n", [5]),
    ],
)
def test_rewards_may_be_in_the_rows_form_too(read, transitions, rewards, means):
    model = read({"m.tra": transitions, "m.trew": rewards})
    assert model.reward().expected(model.pairs).high.tolist() == means
