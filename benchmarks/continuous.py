"""Time markovkit beside Storm's plain solver on continuous-time queries of QComp.

    python benchmarks/continuous.py FOLDER [NAME ...]

Needs stormpy. The folder is benchmarks/ctmc of the Quantitative Verification Benchmark Set. Storm
builds each model and exports it, and only solving is timed, after a first run on a small instance.
A quick query gets the best of three laps, each on fresh models.
An answer is marked unless it is within a relative 2e-6 of the published value.
"""

import argparse
import math
import re
import tempfile
from pathlib import Path
from typing import NamedTuple

import stormpy
from scale import timed

import markovkit as mk


class Query(NamedTuple):
    model: str
    constants: str
    small: str
    formula: str
    value: float


QUERIES = {
    "change_state": Query("majority", "T=2100", "T=2", 'P=? [F<=T "goal"]', 0.05429919316),
    "reactions": Query(
        "mapk_cascade", "N=4,T=30", "N=2,T=30", 'R{"reactions"}=? [C<=T]', 48.49102761
    ),
    "activated_time": Query(
        "mapk_cascade", "N=4,T=30", "N=3,T=30", 'R{"time"}=? [F "goal"]', 40.676503
    ),
    "premium_steady": Query(
        "cluster", "N=128,T=1,t=1", "N=64,T=1,t=1", 'S=? ["premium"]', 0.9979378911
    ),
    "customers": Query(
        "tandem", "c=31,T=1,t=1", "c=31,T=1,t=1", 'R{"customers"}=? [S]', 31.8150038852
    ),
}
GOALS = {"majority": "(EE > 40) & (CC < 20)", "mapk_cascade": "kpp=N"}


def ask(name, chain, time):
    if name == "premium_steady":
        return mk.chains.stationary(chain).values[chain.select("premium")].sum()
    objective = {
        "change_state": mk.Reach("goal", within=time),
        "reactions": mk.Horizon(time),
        "activated_time": mk.CostToReach("goal"),
        "customers": mk.Average(),
    }[name]
    return mk.solve(chain, objective).start.value


def built(folder, query, constants):
    """Storm's model and its formula, our model, and the limit of time."""
    source, settings = (
        folder / query.model / query.model,
        dict(x.split("=") for x in constants.split(",")),
    )
    with tempfile.TemporaryDirectory() as scratch:
        text = source.with_suffix(".prism").read_text(errors="replace")
        text += f'\nlabel "goal" = {GOALS.get(query.model, "false")};\n'
        for constant, value in settings.items():
            text = re.sub(rf"(const \w+ {constant}) *;", rf"\1 = {value};", text)
        (path := Path(scratch, "model.prism")).write_text(text)
        program = stormpy.parse_prism_program(str(path), prism_compatibility=True)
        formula = stormpy.parse_properties(query.formula.replace("T", settings["T"]), program)
        model = stormpy.build_model(program, formula)
        stormpy.io.export_to_drn(model, str(path := path.with_suffix(".drn")))
        return model, formula[0], mk.read(path), float(settings["T"])


def race(folder, name):
    query = QUERIES[name]
    ask(name, *built(folder, query, query.small)[2:])
    laps = []
    while len(laps) < 3 and sum(map(sum, laps)) < 10:
        model, formula, chain, time = built(folder, query, query.constants)
        result, theirs = timed(stormpy.model_checking, model, formula)
        value, ours = timed(ask, name, chain, time)
        laps.append((theirs, ours))
    theirs, ours = map(min, zip(*laps, strict=True))
    marks = [
        "" if math.isclose(each, query.value, rel_tol=2e-6) else f" (gave {each:.10g})"
        for each in (result.get_value(model.initial_states[0]), value)
    ]
    print(
        f"{name:15} {len(chain.states):9,} states  storm {theirs:7.3f} s{marks[0]}  "
        f"markovkit {ours:7.3f} s{marks[1]}  {theirs / ours:.1f}x",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=list(QUERIES))
    given = parser.parse_args()
    for each in given.names:
        race(given.folder, each)
