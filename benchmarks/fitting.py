"""Count transitions beside deeptime, and fit a log of ten million rows.

    python benchmarks/fitting.py [counting | logs]

Each large log is fitted in a process of its own, so that its peak memory can be read.
"""

import subprocess
import sys
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import markovkit as mk

ROWS = 10_000_000


def paths(states, episodes, steps):
    """Walks round a ring, by up to five places either way."""
    generator = np.random.default_rng(0)
    moves = generator.integers(-5, 6, (episodes, steps))
    moves[:, 0] = generator.integers(0, states, episodes)
    return (moves.cumsum(axis=1) % states).astype(np.int32)


def counting():
    from deeptime.markov import TransitionCountEstimator

    def ours(log):
        return mk.fit(log).counts.matrix

    def theirs(log):
        estimator = TransitionCountEstimator(lagtime=1, count_mode="sliding", sparse=True)
        return estimator.fit_fetch(log).count_matrix

    print(" states  episodes       steps  markovkit   deeptime  ratio")
    for states, episodes, steps in [
        (10, 1, 10_000),
        (10, 1, ROWS),
        (1000, 1, ROWS),
        (100_000, 100, ROWS // 100),
        (1000, 100_000, 100),
    ]:
        log = list(paths(states, episodes, steps))
        seen = np.unique(np.concatenate(log))
        assert (ours(log) != theirs(log).tocsr()[seen][:, seen]).nnz == 0
        mine, other = (
            min(timeit.repeat(partial(f, log), number=1, repeat=3)) for f in (ours, theirs)
        )
        print(f"{states:7,}{episodes:10,}{steps:12,}{mine:10.4f}s{other:10.4f}s{other / mine:7.1f}")


def large_log():
    episodes, steps = ROWS // 100, 100
    names = pl.Series([f"state_{number}" for number in range(1000)])
    return pl.select(
        episode=np.repeat(np.arange(episodes), steps),
        step=np.tile(np.arange(steps), episodes),
        state=names.gather(paths(len(names), episodes, steps).ravel()),
        action=pl.Series(["wait", "call", "visit"]).gather(
            np.random.default_rng(2).integers(3, size=ROWS)
        ),
        reward=np.random.default_rng(1).normal(size=ROWS).round(4),
    )


def megabytes(field):
    """Of this process, as Linux reports them."""
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return int(status[field].split()[0]) / 1000


def fit_one(path, kind):
    small = pl.DataFrame({"state": ["a", "b", "a"], "action": [0, 1, 0], "reward": [1.0, 2, 3]})
    assert mk.fit(small).model.rewards  # loads the kernels
    log = pl.read_parquet(path) if "frame" in kind else path
    time.sleep(1)  # for the allocator to hand back what reading used
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
    before, began = megabytes("VmRSS"), time.perf_counter()
    model = mk.fit(log, terminated=False).model
    seconds, added = time.perf_counter() - began, megabytes("VmHWM") - before
    print(f"{kind:16}{seconds:6.2f} s{added:7.0f} MB more at the peak  {model}")


def logs():
    frame = large_log()
    with tempfile.TemporaryDirectory() as folder:
        parquet, text, shuffled = (
            Path(folder, name) for name in ("a.parquet", "a.csv", "b.parquet")
        )
        frame.write_parquet(parquet)
        frame.write_csv(text)
        frame.sample(fraction=1, shuffle=True, seed=0).write_parquet(shuffled)
        sizes = frame.estimated_size() / 1e6, text.stat().st_size / 1e6
        print("{:,} rows: {:.0f} MB as a frame, {:.0f} MB as CSV".format(ROWS, *sizes), flush=True)
        kinds = {"frame": parquet, "shuffled frame": shuffled, "Parquet": parquet, "CSV": text}
        for kind, path in kinds.items():
            subprocess.run([sys.executable, __file__, "one", path, kind], check=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["one"]:
        fit_one(*sys.argv[2:])
    else:
        for part in sys.argv[1:] or ["counting", "logs"]:
            {"counting": counting, "logs": logs}[part]()
