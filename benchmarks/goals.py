"""Time markovkit beside Storm's default (sound) solver on the QComp queries.

    python benchmarks/goals.py FOLDER

Needs stormpy. The folder holds the models as gzipped DRN files, and an expected.csv with the
columns file, objective, reward_model, goal_label, avoid_label, start, value and property.

Only solving is timed, on a freshly read model each time; reading is shown beside it.
Both answer to a relative 1e-6, and an answer counts only if it matches the published value.
"""

import argparse
import csv
import gzip
import math
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

Query = dict[str, str]
Solver = Callable[[], float]


def markovkit(path: str, query: Query) -> Solver:
    import markovkit as mk

    model = mk.read(path)
    if "reach" in query["objective"]:
        objective = mk.Reach(query["goal_label"], avoid=query["avoid_label"] or None)
    else:
        objective = mk.CostToReach(query["goal_label"])
    minimize, reward = query["objective"].startswith("min"), query["reward_model"] or None
    return lambda: mk.solve(model, objective, reward=reward, minimize=minimize).start.value


def storm(path: str, query: Query) -> Solver:
    import stormpy

    model = stormpy.build_model_from_drn(path)
    formula = stormpy.parse_property(query["property"])
    return lambda: stormpy.model_checking(model, formula).get_value(model.initial_states[0])


def best_times(read: Callable[[str, Query], Solver], path: str, query: Query) -> list[float]:
    """The fastest solve and read of three; a wrong answer takes for ever."""
    laps = []
    for _ in range(3):
        started = time.perf_counter()
        solve = read(path, query)
        loaded = time.perf_counter()
        right = math.isclose(float(solve()), float(query["value"]), rel_tol=2e-6)
        laps.append((time.perf_counter() - loaded if right else math.inf, loaded - started))
    return [min(times) for times in zip(*laps, strict=True)]


def queries(folder: Path) -> list[Query]:
    """Those with one start state that Storm finishes in floating point."""
    with (folder / "expected.csv").open() as file:
        return [
            row
            for row in csv.DictReader(file)
            if row["file"].endswith(".drn.gz")
            and row["objective"].endswith(("reach_prob", "reward_until"))
            and row["start"] == "init"
            and "haddad-monmege-100" not in row["file"]
        ]


def race(folder: Path, only: str = "") -> list[float]:
    ratios = []
    for query in queries(folder):
        if only not in query["file"]:
            continue
        with tempfile.NamedTemporaryFile(suffix=".drn") as file:
            with gzip.open(folder / query["file"]) as packed:
                shutil.copyfileobj(packed, file)
            file.flush()
            theirs, their_read = best_times(storm, file.name, query)
            ours, our_read = best_times(markovkit, file.name, query)
        ratios.append(theirs / ours)
        print(
            f"{Path(query['file']).name:28}{query['property'][:44]:45} storm {theirs:8.4f} s"
            f"  markovkit {ours:8.4f} s {ratios[-1]:7.1f}x  reading {their_read / our_read:5.1f}x",
            flush=True,
        )
    return ratios


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="", help="race the files whose names contain this")
    options = parser.parse_args()
    if not (found := race(options.folder, options.only)):
        parser.error("no query matches")
    mean = statistics.geometric_mean(found) if all(found) else 0.0
    print(f"worst {min(found):.1f}x, geometric mean {mean:.1f}x")
