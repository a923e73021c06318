import gzip
import io
import random
import subprocess
import sys
import tarfile
from fractions import Fraction

import numpy as np
import pytest

import markovkit as mk

MACHINE = """\
// a comment
@type: MDP
@parameters

@reward_models
cost time
@nr_states
2
@nr_choices
4
@model
state 0 [0, 1] init "in use"
\taction go [50, 0]
\t\t0 : 1/4
\t\t1 : 0.75
\taction go [-2.5e1, 0]
\t\t1 : 1
\taction __NOLABEL__
\t\t0 : 1
state 1 [0, 0] done
\taction __NOLABEL__ [0, 0]
\t\t1 : 1
"""


def tarred(*texts):
    """As Storm compresses a file."""
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w:gz") as archive:
        for number, text in enumerate(texts):
            header = tarfile.TarInfo(f"{number}.drn")
            header.size = len(text)
            archive.addfile(header, io.BytesIO(text.encode()))
    return file.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(text, name="model.drn", **options):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return mk.read(tmp_path / name, **options)

    return read


@pytest.mark.parametrize(
    "text",
    [
        MACHINE,
        MACHINE.rstrip(),
        MACHINE.replace("@nr_choices\n4\n", ""),
        MACHINE.replace("\t", "  ").replace("state 1", "\n//[x=1]\nstate 1"),
        "\ufeff" + MACHINE.replace("\n", "\r\n"),
        gzip.compress(MACHINE.encode(), mtime=0),
        tarred(MACHINE),
    ],
    ids=["plain", "no last newline", "older", "typed", "windows", "gzipped", "tarred"],
)
def test_a_file_gives_its_transitions_rewards_labels_and_start(read, text):
    model = read(text)
    assert list(model.actions) == ["go", "go#2", 0]
    assert model.pairs.matrix().toarray().tolist() == [[0.25, 0.75], [0, 1], [1, 0], [0, 1]]
    assert model.reward("cost").expected(model.pairs).high.tolist() == [50, -25, 0, 0]
    assert model.reward("time").expected(model.pairs).high.tolist() == [1, 1, 1, 0]
    assert list(model.labels) == ["init", "in use", "done"]
    assert model.labels["done"].tolist() == [False, True]
    assert model.start.tolist() == [1, 0]


def loops(amounts):
    states = [f"state {n} [{x}]\naction 0\n{n} : 1\n" for n, x in enumerate(amounts)]
    return f"@type: DTMC\n@reward_models\n \n@nr_states\n{len(states)}\n@model\n{''.join(states)}"


def test_numbers_are_correctly_rounded(read):
    rng = random.Random(0)

    def whole():
        return rng.randrange(1, 10 ** rng.randrange(1, 24))

    spelt = ["9007199254740993", "1e23", ".5", "5.", "+2", "-0.1", "5e-324", "1E+2", "0.000"]
    for _ in range(1500):
        spelt += [f"{whole()}/{whole()}", f"-{whole()}e{rng.randrange(-30, 30)}", f"0.0{whole()}"]
    model = read(loops(spelt))
    assert isinstance(model, mk.MRP)
    assert model.reward().of_state.tolist() == [float(Fraction(text)) for text in spelt]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("MDP", "Markov Automaton", "line 2: this is a Markov automaton"),
        ("MDP", "POMDP", "line 2: this is a POMDP"),
        ("MDP", "DTMC", "line 16: .*one action for each state"),
        ("@parameters\n", "@parameters\np q", "line 4: this is a parametric"),
        ("0.75", "[0.8, 0.7]", "line 13: state 0, action 'go' leads to 1 .*above the upper"),
        ("0.75", "[0.6, 0.7]", "line 13: the upper limits of state 0, action 'go' sum to 0.95"),
        ("0.75", "[0.7 0.8]", "line 15: .*an interval such as"),
        ("0.75", "[0.7, 0.8", "line 15: .*an interval such as"),
        ("0.75", "[0.7,", "line 15: .*an interval such as"),
        ("0.75", "[0.7, p]", "line 15: .*parametric"),
        ("[50, 0]", "[[50, 60], 0]", "line 13: this is an interval"),
        ("0.75", "1-p", "line 15: .*parametric"),
        ("0.75", "nan", "line 15: cannot read"),
        ("1/4", "1/0", "line 14: cannot read"),
        ("0.75", "0,75", "line 15: cannot read"),
        ("0.75", "", "line 15: cannot read"),
        ("0.75", "0.5", "line 13: .*state 0, action 'go' sum to 0.75"),
        ("1 : 0.75", "4294967297 : 0.75", "line 13: .*numbered from 0 to 1"),
        ("[50, 0]", "[50]", "line 13: .*each name under @reward_models"),
        ("state 1", "state 2", "line 20: .*in order"),
        ('use"', "use", "line 12: cannot read"),
        ("\n2\n", "\n2000000000000\n", "line 8: .*too short"),
        ("\n2\n", "\n1\n", "line 20: .*no more than"),
        ("\n4\n", "\n3\n", "line 21: .*no more than"),
        ("\n4\n", "\n5\n", "fewer than its header"),
    ],
)
def test_a_fault_is_named_with_its_line(read, old, new, message):
    with pytest.raises(mk.ModelError, match=message):
        read(MACHINE.replace(old, new))


def test_a_file_cut_anywhere_is_refused(read):
    for whole in (MACHINE.rstrip().encode(), gzip.compress(MACHINE.encode())):
        for length in range(len(whole)):
            with pytest.raises(mk.ModelError):
                read(whole[:length], "model.drn.gz")


def test_keywords_override_the_file(read):
    model = read(MACHINE, terminal="done", start=1, discount=0.5)
    assert (model.terminal.tolist(), model.start.tolist()) == ([False, True], [0, 1])


def test_an_edit_that_contradicts_our_remark_is_refused(read, tmp_path):
    mk.write(mk.Chain(np.array([[0, 1], [0, 1]]), terminal=1), tmp_path / "ends.drn")
    head, _, tail = (tmp_path / "ends.drn").read_text().rpartition("1 : 1")
    with pytest.raises(mk.ModelError, match="line 2: .*Delete the remark"):
        read(f"{head}0 : 1{tail}")


def test_an_archive_must_hold_one_whole_file(read):
    with pytest.raises(mk.ModelError, match="archive of 2 files"):
        read(tarred(MACHINE, MACHINE), "model.drn.gz")
    with pytest.raises(mk.ModelError, match="not a whole archive"):
        read(gzip.decompress(tarred(MACHINE))[:700])


@pytest.mark.parametrize(
    ("line", "names"),
    [
        ("", ["reward"]),  # PRISM joins the names with spaces
        (" time", ["reward", "time"]),
        ("time ", ["time", "reward"]),
        (" time ", ["reward3", "time", "reward1"]),
        (" ", ["reward"]),  # Storm puts a space after each
        ("time  ", ["time", "reward"]),
        ("time ", ["time"]),
        ("reward  ", ["reward", "reward1"]),
        ("  cost   time", ["cost", "time"]),  # a person puts them anywhere
    ],
)
@pytest.mark.parametrize("body", ["state 0 {} init\naction 0", "state 0\n//[x=1]\naction 0 {}"])
def test_rewards_without_names_keep_their_places(read, line, names, body):
    amounts = list(range(1, len(names) + 1))
    head = f"@type: DTMC\n@reward_models\n{line}\n@nr_states\n1\n@model\n"
    model = read(f"{head}{body.format(amounts)}\n0 : 1\n")
    found = [(name, one.expected(model.pairs).high[0]) for name, one in model.rewards.items()]
    assert found == list(zip(names, amounts, strict=True))


def test_reading_does_not_import_polars(tmp_path):
    (path := tmp_path / "model.drn").write_text(MACHINE)
    code = "import sys, markovkit as mk; mk.read(sys.argv[1]); assert 'polars' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, path], check=True)
