"""Time the whole public surface on a small input, a large one, and one ten times as large.

    python benchmarks/surface.py [WORD ...] [--names text] [--large N] [--profile]

A case is a Python expression over the attributes of `Inputs`, or a command after "$". Words pick
the cases that contain one of them. Times are CPU milliseconds after a warming call. Commands run
in this process, so start-up is left out. A growth near 10 is linear, and near 100 quadratic.
"""

import argparse
import contextlib
import cProfile
import gc
import io
import pickle
import pstats
import shlex
import tempfile
import time
import warnings
from functools import cached_property, partial

import gymnasium
import matplotlib.figure
import numpy as np
import polars as pl
import scipy.sparse

import markovkit as mk
from markovkit.cli import app

SMALL, LARGE = 20, 20_000
NAMINGS = {"none": None, "text": "s{}".format, "tuple": lambda at: divmod(at, 100)}
SUFFIXES = ["npz", "csv", "csv.gz", "parquet", "xlsx", "mdp", "drn", "umb"]

# These are timed with each kind of name.
NAMED = """
mk.Chain(matrix, states=names); mk.MRP(matrix, by_state, states=names)
mk.MDP.from_action_matrices([matrix, matrix], gains, states=names)
mk.MDP.from_function(first, [0, 1], outcomes); mk.MDP.from_table(table); mk.Chain.from_table(edges)
mdp.replace(discount=0.5); mdp.replace(terminal=last); mdp.select(states); mdp.select(bool)
pickle.loads(pickle.dumps(mdp)); mdp._repr_html_()
mk.Policy(mdp, choices); mk.Policy(mdp, chances); mk.Policy(mdp, choices.get)
mk.Policy(mdp, frame); mk.Policy(twin, policy); mk.Policy(mdp, {first: 'a'}, 'b')
policy.to_dict(); uniform.to_dict(); solution.to_frame(); solution._repr_html_(); solution[last]
mk.solve(twin, warm_start=solution); shares.to_dict(); shares.to_frame(); classes.to_frame()
chains.classify(chain).classes; chains.log_likelihood(chain, path); episodes.to_frame()
episodes[0].states; mk.run_episode(mk.to_env(mdp, steps=n // 10), policy, seed=0)
mk.fit(path); mk.fit(log); mk.fit(episodes); fit.to_frame(); mk.appraise(fit, choices, objective)
pomdp.belief(by_state).to_dict(); mk.plot(solution, axes); mk.report(mdp, 'out.html')
$ solve in.npz; $ solve in.npz --json; $ solve in.npz --out out.csv
$ evaluate in.npz --policy policy.csv; $ analyze in.npz --policy a --json
$ evaluate in.npz --policy policy.json; $ solve in.npz --warm-start policy.json
$ fit log.csv --json; $ learn in.npz --steps {n} --seed 0 --json
$ simulate in.npz --policy uniform --episodes {n} --steps 5 --out out.csv; $ fit log.csv
""" + "\n".join(f"mk.write(mdp, 'out.{each}'); mk.read('in.{each}')" for each in SUFFIXES)

# These do no work on names.
PLAIN = """
mk.MDP.from_pairs(matrix, gains, np.arange(n)); mk.MDP(cube, cube); mk.POMDP(mdp, sensor)
mk.MDP.from_blocks(mk.Space(a=n // 10, b=10), 2, block); mdp.replace(rewards=gains)
mk.Policy(mdp, 'uniform'); mk.Policy(mdp, ['a'] * n); mk.Policy.by_step(mdp, ['a', 'b'])
mdp.follow(policy); mdp.follow(uniform); policy.to_matrix(); mk.solve(mdp); mk.solve(mdp).q
mk.evaluate(mdp, uniform); next(mk.iterates(mdp, method='value_iteration'))
mk.solve(mdp, mk.Horizon(10)); mk.solve(mdp, mk.Average()); mk.solve(mdp, mk.Reach(last))
mk.solve(mdp, mk.CostToReach(last)); mk.solve(ending, mk.Total())
chains.stationary(chain); chains.long_run(chain); chains.return_time(chain)
chains.evolve(chain, 100); chains.absorption(ruin).values; chains.expected_visits(ruin)
chains.hitting_probability(chain, last); chains.hitting_time(chain, last)
chains.hitting_distribution(chain, last, 100); chains.is_reversible(chain)
chains.entropy_rate(chain); chains.spectral_gap(little); chains.mixing_time(little)
mk.simulate(mdp, policy, episodes=n, steps=10); mk.simulate(pomdp, 'a', episodes=n, steps=10)
mk.monte_carlo(mdp, policy, episodes=n, steps=10); mk.return_variance(mdp, policy)
mk.returns(gains, 0.9); mk.horizon_for(0.01, 0.9, largest_reward=1); episodes.returns(0.9)
fit.intervals().to_frame(); mk.fit(log, unseen='stay').model; mk.improve(fit, objective)
mk.learn(mdp, mk.QLearning(), steps=10 * n, seed=0); mk.learn(mdp, mk.DynaQ(), steps=n, seed=0)
mk.learn_many(mdp, mk.SARSA(), steps=n, seeds=2); mk.TreeSearch(mdp, simulations=100).search(first)
mk.regret(mk.BernoulliBandit([0.3, 0.5]), mk.UCB(), steps=n, runs=10)
pomdp.filter([('a', 0)] * 10); mk.solve(pomdp, method='qmdp'); mk.plot(chain, axes)
mk.write(pomdp, 'out.pomdp'); mk.read('in.pomdp'); mk.read('in.tra')
mk.read(f'example:forest,size={n}'); mk.MDP.from_gymnasium(mk.to_env(thin))
mk.solve(pomdp, mk.Horizon(2))
examples.car_rental(side // 20 + 2); examples.tutor(n); examples.restaurants(n)
examples.forest(n); examples.random_mdp(n); examples.machine_replacement(n); examples.queue(n)
examples.grid_world(side); examples.gambler(side); examples.cliff(n // 4); examples.lane(n // 4)
examples.corridor(n); examples.stock_control(n // 10); examples.bus_log(n // 10, 100)
$ convert in.npz out.npz; $ analyze in.npz --policy a; $ improve log.csv --discount 0.9
$ improve log.csv --discount 0.9 --json; $ learn in.npz --steps {n} --seed 0
$ report in.npz --out out.html
mk.solve(depot, **limit); mk.solve(depot, mk.Average(), **limit); mk.solve(depot, ten, **limit)
mk.solve(depot, reward='cost', at_least={'sold/asked': 0.7, 'sold': 26})
mk.solve(depot, **cost).occupancy; mk.solve(depot, **cost).totals['sold']
mk.frontier(depot, objective, 'cost', 'sold', minimize='cost')
mk.solve(depot, uncertainty=off, **cost).nature; mk.solve(depot, ten, uncertainty=off, **cost)
mk.solve(depot, uncertainty=mk.Uncertainty(total_variation=0.1), **cost); mk.solve(vague)
mk.solve(depot, mk.Reach((0, 0)), uncertainty=off); mk.solve(timed, **limit)
mk.solve(depot, temperature=1, **cost); mk.solve(depot, ten, temperature=1, **cost)
mk.solve(depot, ten, risk_aversion=0.1, **cost); mk.sensitivity(rebuilt, ranges, **cost)
mk.solve(depot, **cost).rules(); mk.solve(depot, ten, **cost).rules()
mk.solve(depot, **limit).rules(); mk.report(depot, 'out.html', **cost)
mk.report(depot, 'out.html', **limit); mk.report(vague, 'out.html'); mk.report(ruin, 'out.html')
mk.report(fit, 'out.html', objective); mk.report(hmm, 'out.html'); depot.to_frame()
depot.to_arrays(); mk.MDP.from_table(limits); mk.fit(paths).removal_effects()
mk.fit(sensed, state=['wear', 'load'], bins={'wear': 8, 'load': 5})
mk.solve(timed, mk.Discounted(0.9), **cost); mk.solve(timed, mk.Average(), **cost)
mk.solve(flow, mk.Horizon(2.5)); mk.solve(flow, mk.Reach(last, within=2.5))
chains.stationary(flow); chains.evolve(flow, 7.5); mk.simulate(flow, episodes=n, until=10)
chains.rescale(grades, 1 / 12); mk.fit(visits, episode='id', time='years')
mk.cohort(care, 50).to_frame(); mk.cohort(ageing, 20); mk.solve(ageing, reward='cost')
mk.MRP.by_step([matrix] * 20, [gains] * 20); ageing.to_frame(); mk.simulate(ageing, episodes=n)
mk.compare({'a': care, 'b': care}, 50); mk.compare(strategies, 50, draws=draws).evpi(1)
mk.report(mk.compare(strategies, 50, draws=draws), 'out.html')
mk.report(mk.cohort(care, 50), 'out.html')
hmm.smooth(seen); hmm.viterbi(seen); mk.simulate(hmm, episodes=1, steps=n)
mk.fit(seen, hidden=3); mk.fit(listened, hidden=2); pomdp.smooth([('a', 0)] * 10)
mk.learn(depot, mk.SARSA(), features=mk.TileCoding(), steps=10 * n, seed=0, **cost)
mk.learn(depot, mk.QLearning(), features=lambda x: [1, x[0] / 500], steps=10 * n, seed=0, **cost)
mk.learn(mdp, mk.ActorCritic(), steps=10 * n, seed=0)
mk.learn(mdp, mk.ModelBased(), steps=n, seed=0); mk.learn(mdp, mk.Reinforce(), steps=n, seed=0)
mk.learn(depot, mk.FittedQ(Line()), steps=n, seed=0, **cost)
mk.learn(sensed, mk.FittedQ(Line()), state=['wear', 'load'], discount=0.9)
mk.learn(car, mk.SARSA(), features=mk.TileCoding(), steps=n, seed=0, discount=1)
$ solve depot.npz --reward cost; $ solve depot.csv --costs --discount 0.98 --reward cost
$ solve depot.npz --reward cost --at-least sold/asked=90% --out out.csv
$ solve depot.npz --reward cost --occupancy --json; $ solve depot.npz --reward cost --rules 4
$ frontier depot.npz --reward cost --reward sold --lower cost --discount 0.9
$ solve depot.npz --reward cost --relative 10% --nature out.csv; $ solve vague.csv --discount 0.9
$ solve depot.npz --reward cost --temperature 1 --out out.csv
$ solve depot.npz --reward cost --horizon 10 --risk-aversion 0.1 --out out.csv
$ sensitivity depot.npz --reward cost --vary cost=0.8,1,1.5 --vary-rate 1%,5%,10%
$ report depot.npz --reward cost --out out.html; $ report log.csv --discount 0.9 --out out.html
$ solve timed.npz --reward cost --average; $ analyze flow.npz --time 2.5
$ simulate flow.npz --until 10 --episodes {n} --out out.csv
$ fit visits.csv --episode id --time years
$ solve ageing.csv --by-step --reward cost; $ compare care.csv other.csv --start 0 --steps 50
$ fit seen.csv --hidden 3 --regimes out.csv; $ fit listened.csv --hidden 2; $ fit paths.csv
$ fit log.xlsx; $ learn depot.npz --reward cost --learner sarsa --tilings 8 --steps {n} --seed 0
"""


def lazy(**makers):
    """A class with an attribute for each maker, made when it is first needed."""
    return type("Lazy", (), {name: cached_property(make) for name, make in makers.items()})


Made = lazy(
    states=lambda it: it.names or list(range(it.n)),
    first=lambda it: it.states[0],
    last=lambda it: it.states[-1],
    side=lambda it: round(it.n**0.5),
    gains=lambda it: np.random.default_rng(0).random(it.n).round(3),
    by_state=lambda it: dict(zip(it.states, it.gains.tolist(), strict=True)),
    position=lambda it: {state: at for at, state in enumerate(it.states)},
    matrix=lambda it: ring(it.n, 0.75),
    cube=lambda it: np.full((it.side, 2, it.side), 1 / it.side),
    sensor=lambda it: np.column_stack([it.gains, 1 - it.gains]),
    chain=lambda it: mk.Chain(it.matrix, states=it.names, start=it.first),
    little=lambda it: mk.Chain(ring(it.side, 0.75)),
    thin=lambda it: mk.examples.forest(it.n // 10 + 1).replace(start=0),
    ruin=lambda it: it.chain.replace(terminal=[it.states[it.n // 2], it.last]),
    mdp=lambda it: it.decision_process(),
    twin=lambda it: it.decision_process(),
    ending=lambda it: it.mdp.replace(terminal=np.arange(1, it.n, 3), discount=1, costs=True),
    pomdp=lambda it: mk.POMDP(it.mdp, it.sensor),
    objective=lambda it: mk.Discounted(0.9),
    solution=lambda it: mk.solve(it.mdp),
    policy=lambda it: it.solution.policy,
    uniform=lambda it: mk.Policy(it.mdp, "uniform"),
    choices=lambda it: it.policy.to_dict(),
    chances=lambda it: {state: {"a": 0.5, "b": 0.5} for state in it.states},
    frame=lambda it: it.solution.to_frame(),
    table=lambda it: pl.read_parquet(it.file("in.parquet")),
    edges=lambda it: it.table.filter(action="a").select("state", "next_state", "probability"),
    shares=lambda it: mk.chains.stationary(it.chain),
    classes=lambda it: mk.chains.classify(it.chain),
    path=lambda it: it.states * 10,
    episodes=lambda it: mk.simulate(
        it.mdp.replace(start=np.ones(it.n)), "uniform", episodes=it.n // 2, steps=20, seed=0
    ),
    log=lambda it: it.episodes.to_frame(),
    fit=lambda it: mk.fit(it.log),
    axes=lambda it: matplotlib.figure.Figure().subplots(),
    depot=lambda it: depot(it.side),
    timed=lambda it: depot(it.side, rates=True),
    rebuilt=lambda it: partial(depot, it.side),
    flow=lambda it: mk.MRP(3 * it.matrix, it.gains, rates=True, start=0),
    limits=lambda it: it.table.rename({"probability": "lower"}).with_columns(
        lower=0.9 * pl.col("lower"), upper=1.1 * pl.col("lower")
    ),
    vague=lambda it: mk.MDP.from_table(it.limits, discount=0.9, start=0),
    care=lambda it: mk.MRP(it.matrix, {"cost": it.gains, "qaly": 1 - it.gains}, start=0),
    other=lambda it: it.care.replace(rewards={"cost": 2 * it.gains, "qaly": 2 - it.gains}),
    ageing=lambda it: mk.MRP.by_step(
        lambda step: ring(it.n, 0.5 + step / 64), {"cost": lambda _: it.gains}, 20, start=0
    ),
    draws=lambda it: pl.DataFrame({"effect": it.gains[: it.n // 10]}),
    grades=lambda it: mk.Chain(0.8 * np.eye(count := min(it.side, 200)) + 0.2 * ring(count, 0.75)),
    hmm=lambda it: mk.HMM(mk.Chain(GRADES), mk.Gaussian([0, 1, 3], [1, 1, 2])),
    seen=lambda it: mk.simulate(it.hmm, episodes=1, steps=it.n, seed=0)[0].observations,
    listened=lambda it: (
        mk.simulate(mk.examples.tiger(), "uniform", episodes=it.n // 10 + 9, steps=10, seed=0)
        .to_frame()
        .select("episode", "action", "observation", "reward")
    ),
    visits=lambda it: visits(it.n),
    paths=lambda it: paths(it.n),
    sensed=lambda it: sensed(it.n),
    car=lambda it: gymnasium.make("MountainCar-v0"),
)
GRADES = [[0.9, 0.08, 0.02], [0.1, 0.8, 0.1], [0.05, 0.15, 0.8]]
FILES = [f"in.{each}" for each in (*SUFFIXES, "pomdp", "tra")]
FILES += ["log.csv", "log.xlsx", "policy.csv", "policy.json", "depot.npz", "timed.npz", "flow.npz"]
FILES += [f"{each}.csv" for each in ("depot", "vague", "ageing", "care", "other", "seen")]
FILES += ["listened.csv", "visits.csv", "paths.csv"]


def ring(n, onward):
    """Each state leads to the next, or a few back."""
    at = np.arange(n)
    targets = np.column_stack([at + 1, at - 2]).ravel() % n
    return scipy.sparse.csr_array((np.tile([onward, 1 - onward], n), (at.repeat(2), targets)))


def depot(side, demand=0.35, rates=False):
    """Two stocks, of which one may be refilled at a time, from about `side` squared states."""

    def outcomes(stock, refilled):
        for asked, chance in enumerate((demand, 0.2, 0.8 - demand)):
            sold = [(asked == at) & (stock[at] > 0) for at in (0, 1)]
            after = (stock[at] - sold[at] + 2 * (refilled == at + 1) for at in (0, 1))
            cost = (stock[0] + 2 * stock[1]) / side + 2 * (refilled > 0)
            lost = (asked < 2) - 1 * sum(sold)
            paid = {"cost": cost + 2.5 * lost, "sold": 1 * sum(sold), "asked": 1 * (asked < 2)}
            yield chance, tuple(np.minimum(x, side - 1) for x in after), paid

    terms = {"costs": True, "start": (1, 1), "discount": 0.98}
    model = mk.MDP.from_blocks(mk.Space(a=side, b=side), 3, outcomes, **terms)
    if rates:
        table = model.to_frame().with_columns(rate=2 * pl.col("probability")).drop("probability")
        return mk.MDP.from_table(table, **terms)
    return model


def strategies(effect):
    rewards = {"cost": [1, 2 + effect, 3], "qaly": [1, effect, 0]}
    return {at: mk.MRP(np.roll(GRADES, at, 1), rewards, start=0) for at in range(2)}


def visits(n):
    """Ten for each patient, at odd times."""
    seen = mk.simulate(mk.Chain(GRADES, start=0), episodes=n // 10 + 5, steps=10, seed=0).to_frame()
    years = seen["step"] + 0.9 * np.random.default_rng(0).random(len(seen))
    return seen.select("state", id="episode", years=years)


def paths(n):
    rng = np.random.default_rng(0)
    walks = (rng.zipf(1.5, rng.integers(1, 9)) % round(n**0.5) for _ in range(n))
    texts = [" > ".join(f"c{at}" for at in walk) for walk in walks]
    return pl.DataFrame({"path": texts, "conversions": rng.poisson(1, n), "nulls": [3] * n})


def sensed(n):
    wear, load, coin = np.random.default_rng(0).random((3, 10 * n))
    after = {"next_wear": np.where(coin < 0.5, 0, 0.2 + 0.8 * wear), "next_load": load[::-1]}
    paid = {"action": np.where(coin < 0.5, "renew", "run"), "cost": np.where(coin < 0.5, 3, wear)}
    return pl.DataFrame({"wear": wear, "load": load} | paid | after)


class Line:
    def fit(self, features, values):
        self.weights = np.linalg.lstsq(np.c_[features, np.ones(len(features))], values)[0]

    def predict(self, features):
        return np.c_[features, np.ones(len(features))] @ self.weights


CONSTANTS = {
    "mk": mk,
    "chains": mk.chains,
    "examples": mk.examples,
    "np": np,
    "pickle": pickle,
    "Line": Line,
    "strategies": strategies,
    "ranges": {"demand": (0.2, 0.35, 0.5)},
    "ten": mk.Horizon(10),
    "off": mk.Uncertainty(relative=0.1),
    "cost": {"reward": "cost"},
    "limit": {"reward": "cost", "at_least": {"sold/asked": 0.9}},
}


class Inputs(Made):
    def __init__(self, n, naming, folder):
        self.n, self.folder, self.written = n, tempfile.mkdtemp(dir=folder), set()
        self.names = naming and [naming(at) for at in range(n)]

    def decision_process(self):
        matrices = {"a": self.matrix, "b": ring(self.n, 0.875)}
        return mk.MDP.from_action_matrices(
            matrices, self.sensor, states=self.names, start=self.first, discount=0.9
        )

    def outcomes(self, state, action):
        return (0.5, state, 0), (0.5, self.states[(self.position[state] + 1) % self.n], action)

    def block(self, state, action):
        yield 0.5, (state[0] // 2, state[1]), action
        yield 0.5, (state[0], state[1] // 2), 1

    def file(self, name):
        if name not in self.written:
            if name == "in.tra":
                with open(name, "w") as file:
                    file.write(f"{self.n} {len(self.edges)}\n")
                    file.write(self.edges.write_csv(separator=" ", include_header=False))
            elif name == "policy.json":
                command(["solve", self.file("in.npz"), "--out", name])
            elif name.startswith("in."):
                mk.write(self.pomdp if name == "in.pomdp" else self.mdp, name)
            else:
                self.write(getattr(self, name.partition(".")[0].replace("policy", "frame")), name)
            self.written.add(name)
        return name

    def write(self, made, name):
        if isinstance(made, mk.Model):
            mk.write(made, name)
        elif name.endswith("xlsx"):
            made.write_excel(name)
        else:
            pl.DataFrame(made).write_csv(name)

    def ready(self, case):
        """The case as a function, with all that it needs made beforehand."""
        for name in set(FILES) & set(case.replace("'", " ").split()):
            self.file(name)
        if case.startswith("$"):
            return lambda: command(shlex.split(case.format(n=self.n))[1:])
        code = compile(case, case, "eval")
        ours = set(code.co_names) & set(dir(self))
        scope = CONSTANTS | {name: getattr(self, name) for name in ours if is_input(name, case)}
        return lambda: eval(code, scope)


def is_input(name, case):
    return case.count(name) > case.count(f".{name}")


def command(words):
    out, complaint = io.TextIOWrapper(io.BytesIO()), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(complaint):
        status = app(words, standalone_mode=False)
    if status:
        raise RuntimeError(complaint.getvalue())


def milliseconds(case, inputs, *, repeats=1, profile=False):
    with contextlib.chdir(inputs.folder):
        call, times = inputs.ready(case), []
        gc.freeze()  # or a collection would charge this case for the other cases' inputs
        for _ in range(repeats):
            began = time.process_time()
            call()
            times.append(1000 * (time.process_time() - began))
        if profile:
            with cProfile.Profile(time.process_time) as found:
                call()
            pstats.Stats(found).sort_stats("cumulative").print_stats("markovkit", 16)
    return min(times)


def figures(case, sizes, options):
    small = milliseconds(case, sizes[0], repeats=3)
    large = milliseconds(case, sizes[1], profile=options.profile)
    if large > options.patience or "xlsx" in case:  # a sheet holds only a million rows
        return f"{small:8.2f}{large:9.1f}{'-':>9}{'-':>7}"
    tenfold = milliseconds(case, sizes[2])
    return f"{small:8.2f}{large:9.1f}{tenfold:9.1f}{tenfold / large:7.1f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("words", nargs="*")
    parser.add_argument("--names", choices=NAMINGS, action="append")
    parser.add_argument("--large", type=int, default=LARGE, help="its states, or rows of a log")
    parser.add_argument("--patience", type=float, default=100, help="no tenfold past this many ms")
    parser.add_argument("--profile", action="store_true", help="of the large input")
    options = parser.parse_args()
    warnings.simplefilter("ignore", mk.ModelNote)
    print(f"{'names':6}{'small':>8}{'large':>9}{'tenfold':>9}{'growth':>7}  case")
    with tempfile.TemporaryDirectory() as folder:
        for naming in options.names or NAMINGS:
            sizes = [
                Inputs(n, NAMINGS[naming], folder)
                for n in (SMALL, options.large, 10 * options.large)
            ]
            cases = NAMED + PLAIN if naming == "none" else NAMED
            for case in filter(None, cases.replace("; ", "\n").splitlines()):
                if not options.words or any(word in case for word in options.words):
                    try:
                        found = figures(case, sizes, options)
                    except (mk.ModelError, RuntimeError) as error:
                        found = f"  refused: {error}"
                    print(f"{naming:6}{found}  {case}", flush=True)


if __name__ == "__main__":
    main()
