"""Time markovkit on POMDP files, beside SARSOP if its `pomdpsol` program is given.

    python benchmarks/pomdp.py FOLDER [POMDPSOL]

The folder holds the files named below. Both solvers stop at a gap of 0.001 between their bounds at
the start, or when their time is up, and markovkit gets half the time that SARSOP does. Reading the
file and compiling are not timed; SARSOP's figures are the last that it prints.
"""

import argparse
import gzip
import re
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import markovkit as mk

FILES = [
    "4x3.95.pomdp",
    "RockSample_4_4.pomdp.gz",
    "network.pomdp",
    "Hallway.pomdp",
    "TagAvoid.pomdp.gz",
]
GAP = 0.001


class Result(NamedTuple):
    seconds: float
    lower: float
    upper: float

    def __str__(self) -> str:
        gap = self.upper - self.lower
        return f"{self.seconds:8.3f} {self.lower:10.4f} {self.upper:10.4f} {gap:8.4f}"


def markovkit(path: Path, seconds: float) -> Result:
    pomdp = mk.read(path)
    began = time.perf_counter()
    start = mk.solve(pomdp, rtol=0, atol=GAP / 2, seconds=seconds).start
    return Result(time.perf_counter() - began, start.lower, start.upper)


def sarsop(program: Path, path: Path, seconds: float) -> Result:
    text = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    command = [program.resolve(), "--precision", str(GAP), "--timeout", str(seconds), "model.pomdp"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.pomdp").write_bytes(text)
        log = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout
    # The columns are the time, the trials, the backups, the two bounds and more.
    rows = re.findall(r"^ *([\d.]+) +\d+ +\d+ +(\S+) +(\S+) ", log, re.MULTILINE)
    return Result(*map(float, rows[-1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("pomdpsol", type=Path, nargs="?")
    parser.add_argument("--seconds", type=float, default=10, help="SARSOP's time for each file")
    arguments = parser.parse_args()
    mk.solve(mk.read(arguments.folder / FILES[0]))  # compiles
    print(f"{'model':16}{'solver':10}{'seconds':>8} {'lower':>10} {'upper':>10} {'gap':>8}")
    for name in FILES:
        path, title = arguments.folder / name, name.partition(".pomdp")[0]
        print(f"{title:16}{'markovkit':10}{markovkit(path, arguments.seconds / 2)}", flush=True)
        if arguments.pomdpsol:
            result = sarsop(arguments.pomdpsol, path, arguments.seconds)
            print(f"{'':16}{'SARSOP':10}{result}", flush=True)


if __name__ == "__main__":
    main()
