"""Time whole commands on classroom models, with an empty cache and with the installed one.

    markovkit compile
    python benchmarks/startup.py [WORD ...]

Words pick the commands that hold them. Each time is the least of `--repeats`, and stands beside
that of `python -c "import quantecon"`. A command that had to compile is marked.
"""

import argparse
import os
import shlex
import subprocess
import sys
import time
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import markovkit as mk

COMMANDS = """
solve example:mars_rover --discount 0.9
solve example:mars_rover --discount 0.999999
solve example:mars_rover --horizon 20
solve example:mars_rover --average
solve example:gambler --total
solve example:grid_world --discount 0.9 --method value_iteration
solve example:machine_replacement --discount 0.95 --relative 20%
solve example:machine_replacement --discount 0.95 --temperature 1
solve example:machine_replacement --horizon 20 --risk-aversion 0.1
solve example:machine_replacement --rules 3
solve example:blackjack --total
solve example:car_rental
solve example:tiger
solve gym:FrozenLake-v1 --discount 0.99
solve gym:FrozenLake-v1 --reach 15
solve gym:FrozenLake8x8-v1 --reach 63
solve gym:CliffWalking-v1 --total
solve gym:Taxi-v4 --discount 0.99
solve rover.csv --discount 0.9
solve rover.xlsx --discount 0.9
solve rover.drn --discount 0.9
solve shop.csv --start 0 --discount 0.9 --reward sold --at-most cost=60
evaluate example:mars_rover --policy uniform --discount 0.9
frontier shop.csv --start 0 --discount 0.9 --reward cost --reward sold --lower cost
sensitivity example:machine_replacement --vary-rate 1%,5%,10%
analyze example:mars_rover_chain --steps 10 --hit s7
simulate example:mars_rover --policy uniform --steps 20 --seed 1 --out out.csv
simulate example:mars_rover --policy TryRight --discount 0.9 --steps 100 --seed 1
simulate example:gambler --policy uniform --seed 1
simulate example:tiger --policy uniform --episodes 200 --steps 20 --seed 0
compare usual.csv new.csv --start well --steps 50 --rate 3%
fit log.csv --discount 0.9
fit sales.csv --hidden 2 --seed 0
fit heard.csv --hidden 2 --seed 0
improve log.csv --discount 0.9
learn example:cliff --episodes 500 --seed 0
learn example:grid_world --steps 50000 --seed 0
learn gym:FrozenLake-v1 --discount 0.99 --seed 0
convert example:mars_rover out.npz
report example:machine_replacement --out out.html
report log.csv --discount 0.9 --out out.html
""".strip().splitlines()

COHORT = """state,next_state,probability,cost,qaly
well,well,{stay},{cost},1
well,ill,{leave},{cost},1
ill,ill,0.8,900,0.6
ill,dead,0.2,900,0.6
dead,dead,1,0,0
"""


def write_inputs(folder: Path) -> None:
    warnings.simplefilter("ignore", mk.ModelNote)
    rover = mk.examples.mars_rover()
    for suffix in ("csv", "xlsx", "drn"):
        mk.write(rover, folder / f"rover.{suffix}")
    mk.simulate(rover, "uniform", 300, 30, seed=1).to_frame().write_csv(folder / "log.csv")
    heard = mk.simulate(mk.examples.tiger(), "uniform", 20, 20, seed=0)
    heard.to_frame().write_csv(folder / "heard.csv")
    seasons = mk.HMM(mk.Chain([[0.9, 0.1], [0.2, 0.8]], start=0), mk.Gaussian([20, 35], [4, 6]))
    sales = mk.simulate(seasons, episodes=1, steps=199, seed=0)[0].observations
    (folder / "sales.csv").write_text("\n".join(["sales", *map(str, sales)]))
    (folder / "usual.csv").write_text(COHORT.format(stay=0.9, leave=0.1, cost=100))
    (folder / "new.csv").write_text(COHORT.format(stay=0.95, leave=0.05, cost=400))
    rows = [
        f"{stock},{order},{max(stock + order - demand, 0)},0.25,"
        f"{stock + 2 * order + 3 * (order > 0)},{min(stock + order, demand)}"
        for stock in range(8)
        for order in range(8 - stock)
        for demand in range(4)
    ]
    header = "state,action,next_state,probability,reward:cost,reward:sold"
    (folder / "shop.csv").write_text("\n".join([header, *rows]))


def timed(arguments: list[str], folder: str, *, is_cold: bool = False) -> tuple[float, bool]:
    """The seconds of one run of Python, and whether it compiled."""
    with TemporaryDirectory() as empty:
        variables = os.environ | ({"NUMBA_CACHE_DIR": empty} if is_cold else {})
        began = time.perf_counter()
        done = subprocess.run(
            [sys.executable, *arguments], cwd=folder, env=variables, capture_output=True, text=True
        )
        seconds = time.perf_counter() - began
    if done.returncode:
        sys.exit(f"{shlex.join(arguments)}\n{done.stderr}")
    return seconds, "Compiling" in done.stderr


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("words", nargs="*")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    os.environ.pop("MARKOVKIT_COMPILE", None)
    laps = range(options.repeats)
    with TemporaryDirectory() as folder:
        write_inputs(Path(folder))
        peer, _ = min(timed(["-c", "import quantecon"], folder) for _ in laps)
        print(f"import quantecon: {peer:.2f} s\n   empty  ratio  installed")
        for command in COMMANDS:
            if not options.words or any(word in command for word in options.words):
                arguments = ["-m", "markovkit", *shlex.split(command)]
                cold, compiles = min(timed(arguments, folder, is_cold=True) for _ in laps)
                warm, _ = min(timed(arguments, folder) for _ in laps)
                row = f"{cold:6.2f} s {cold / peer:5.1f}x {warm:8.2f} s  {command}"
                print(row + "  (compiles)" * compiles, flush=True)


if __name__ == "__main__":
    main()
