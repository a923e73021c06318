"""Names stay text, and old files stay whole, through every command and format that writes."""

import csv
import pathlib
import zipfile

import numpy as np
import pytest
from typer.testing import CliRunner

import markovkit as mk
from markovkit.cli import app

pytestmark = pytest.mark.filterwarnings("ignore::markovkit.errors.ModelNote")

NAMES = ["<script>", "=1+1", "$x^$"]
MODEL = mk.MDP(np.full((3, 3, 3), 1 / 3), np.eye(3), states=NAMES, actions=NAMES, start="=1+1")
OURS = [".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet", ".xlsx", ".npz"]
COMMANDS = [
    "solve m.npz --discount 0.5",
    "solve m.npz --horizon 2",
    "evaluate m.npz --policy uniform --discount 0.5",
    "analyze chain.npz",
    "simulate m.npz --policy uniform --steps 5 --episodes 5 --seed 0",
    "fit log.csv",
    "improve log.csv --discount 0.5",
    "convert m.npz",
]


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mk.write(MODEL, "m.npz")
    mk.write(mk.Chain(np.full((3, 3), 1 / 3), states=NAMES), "chain.npz")
    mk.simulate(MODEL, "uniform", episodes=20, steps=20, seed=0).to_frame().write_csv("log.csv")
    return lambda command: CliRunner().invoke(app, command.split())


@pytest.fixture
def interrupted(monkeypatch):
    """Every write is stopped at its last moment, when the new file is to take its place."""

    def interrupt(*_):
        raise KeyboardInterrupt

    return lambda: monkeypatch.setattr(pathlib.Path, "replace", interrupt)


@pytest.mark.parametrize("suffix", OURS)
def test_names_survive_our_formats(tmp_path, suffix):
    mk.write(MODEL, tmp_path / f"m{suffix}")
    back = mk.read(tmp_path / f"m{suffix}")
    assert (back.states, back.actions) == (NAMES, NAMES)


@pytest.mark.parametrize("command", COMMANDS)
def test_no_command_writes_a_formula(run, command):
    for out in ("out.csv", "out.xlsx"):
        result = run(f"{command} --out {out}")
        assert result.exit_code == 0, result.output
    with open("out.csv") as file:
        cells = {cell for row in csv.reader(file) for cell in row}
    assert {"<script>", "'=1+1'", "$x^$"} <= cells
    assert not any(cell.startswith("=") for cell in cells)
    with zipfile.ZipFile("out.xlsx") as book:
        sheet = book.read("xl/worksheets/sheet1.xml")
    assert b">=1+1<" in sheet
    assert b"<f>" not in sheet
    assert b"<script>" not in sheet


@pytest.mark.parametrize(
    ("command", "out"),
    [(command, "old.csv") for command in COMMANDS]
    + [(COMMANDS[0], "old.json"), (COMMANDS[3], "old.json")],
)
def test_an_interrupted_command_leaves_the_old_file(run, interrupted, tmp_path, command, out):
    (tmp_path / out).write_text("old")
    before = set(tmp_path.iterdir())
    interrupted()
    assert run(f"{command} --out {out}").exit_code == 130
    assert ((tmp_path / out).read_text(), set(tmp_path.iterdir())) == ("old", before)


@pytest.mark.parametrize("suffix", [*OURS, ".mdp", ".mdp.gz", ".drn", ".umb"])
def test_an_interrupted_format_leaves_the_old_file(interrupted, tmp_path, suffix):
    (path := tmp_path / f"old{suffix}").write_text("old")
    interrupted()
    with pytest.raises(KeyboardInterrupt):
        mk.write(mk.examples.forest(), path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_cell_that_is_code_is_only_a_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "(open('ran', 'w'), 1)"
    pathlib.Path("m.csv").write_text(f'state,next_state,probability\n"{code}","{code}",1\n')
    assert mk.read("m.csv").states == [code]
    assert not pathlib.Path("ran").exists()


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return pathlib.Path.touch, (self.path,)


def test_no_member_of_an_archive_is_unpickled(tmp_path):
    mk.write(MODEL, tmp_path / "m.npz")
    with np.load(tmp_path / "m.npz") as archive:
        members = dict(archive)
    for name in members:
        np.savez(tmp_path / "bad.npz", **members | {name: np.array([Trap(tmp_path / "ran")])})
        with pytest.raises(mk.ModelError):
            mk.read(tmp_path / "bad.npz")
    assert not (tmp_path / "ran").exists()
