"""Jobs that between them call every kernel, with the types that users' models give it.

`markovkit compile` runs them. Most are small; the large ones reach the methods for large models.
"""

import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import gymnasium
import numpy as np
import scipy.sparse as sp

import markovkit as mk
from markovkit import chains, examples


def rehearse(topic: str) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", mk.ModelNote)
        JOBS[topic]()


def _queues(*lengths: int, arrival: float = 0.45) -> mk.MDP:
    """One server picks among some queues, and pays for all who wait."""
    each = range(len(lengths))

    def outcomes(state: Any, served: Any) -> Iterator[Any]:
        cost = sum((1 + k) * state[k] for k in each)
        for joined in each:
            longer = (np.minimum(state[k] + (k == joined), lengths[k] - 1) for k in each)
            yield arrival / len(lengths), tuple(longer), cost
        yield 1 - arrival, tuple(np.maximum(state[k] - (served == k), 0) for k in each), cost

    space = mk.Space(**{f"queue_{k}": lengths[k] for k in each})
    return mk.MDP.from_blocks(space, len(lengths), outcomes, costs=True, start=(0,) * len(lengths))


def _shop(size: int, **options: Any) -> mk.MDP:
    """Stock control, whose rows are long and shared."""

    def week(stock: Any, order: Any) -> Any:
        demand, shelf = np.arange(20), np.minimum(stock + order, size - 1)
        sold = np.minimum(shelf, demand)
        return 0.05, shelf - sold, {"cost": 9.0 * (order > 0) + shelf - sold, "sold": sold}

    return mk.MDP.from_blocks(size, 20, week, start=0, **options)


def _maze(side: int) -> mk.MDP:
    """A slippery grid with walls, whose corner is the exit."""
    is_open = np.pad(np.random.default_rng(0).random((side, side)) > 0.2, 1).ravel()
    steps, corner = np.array([1, side + 2, -1, -side - 2]), side + 3
    is_open[corner : corner + side] = True

    def outcomes(cell: Any, heading: Any) -> Iterator[Any]:
        for turn, chance in ((0, 0.8), (1, 0.1), (3, 0.1)):
            ahead = (cell + steps[(heading + turn) % 4]) % len(is_open)
            yield chance, np.where(is_open[ahead], ahead, cell), -1.0

    return mk.MDP.from_blocks(len(is_open), 4, outcomes, terminal=corner)


def _kinds() -> Iterator[tuple[mk.MDP, dict[str, Any]]]:
    """Models in each of the ways that rows and rewards are stored, with the reward to use."""
    yield examples.machine_replacement(), {}
    yield examples.gambler(12), {}
    yield _shop(30), {"reward": "sold"}
    yield _queues(12, 12), {}
    yield _queues(70, 70), {}
    yield examples.random_mdp(600), {}
    yield _shop(1200, mean_rewards=True), {"reward": "sold"}


def _building() -> None:
    for size in (3, 120):
        rows, rewards = np.full((2, size, size), 1 / size), np.ones((size, 2))
        for given in (rows, [sp.csr_array(matrix) for matrix in rows]):
            mk.MDP.from_action_matrices(given, rewards)
            mk.MDP.by_step([rows.swapaxes(0, 1)] * 2, [rewards] * 2)
        mk.MDP(rows.swapaxes(0, 1).copy(), rewards).to_frame()
        mk.Chain.by_step([sp.csr_array(rows[0])] * 2)
    mk.MDP.from_blocks(200, 50, _sell, decide=lambda stock, order: ((stock + order) % 200, -order))
    for model, _ in _kinds():
        repr(model)
        model.to_arrays()
    for model in (examples.forest(), examples.random_mdp(3000)):
        mk.MDP.from_pairs(*model.to_arrays()[:3])


def _sell(shelf: Any) -> Any:
    demand = np.arange(10)
    return 0.1, np.maximum(shelf - demand, 0), np.minimum(shelf, demand)


_WRITTEN_BY_OTHERS = {
    "plain.tra": "2 2 3\n0 0 0 1/4 go\n0 0 1 0.75 go\n1 0 1 1\n",
    "plain.lab": '0="init" 1="goal"\n0: 0\n1: 1\n',
    "plain.srew": "2 1\n0 2\n",
    "rows.tra": "2 2 3\n0 0.25:0 0.75:1 go\n1 1:1\n",
    "doubted.tra": "2 3\n0 0 [0.4,0.6]\n0 1 [0.4,0.6]\n1 1 [1,1]\n",
}


def _files() -> None:
    rover, tiger = examples.mars_rover(discount=0.9), examples.tiger()
    doubted = mk.fit(mk.simulate(rover, "uniform", 50, 20, seed=0))
    with TemporaryDirectory() as folder:
        for suffix in ("csv", "npz", "mdp", "drn", "umb"):
            mk.write(rover, path := Path(folder, f"rover.{suffix}"))
            mk.read(path)
        mk.write(_shop(1200), path := Path(folder, "shop.npz"))
        mk.read(path)
        mk.write(tiger, path := Path(folder, "tiger.pomdp"))
        mk.read(path)
        for name, text in _WRITTEN_BY_OTHERS.items():
            Path(folder, name).write_text(text)
        for name in ("plain.tra", "rows.tra", "doubted.tra"):
            mk.read(Path(folder, name))
        mk.report(rover, Path(folder, "rover.html"))
        mk.report(doubted, Path(folder, "log.html"), mk.Discounted(0.9))


def _discounted() -> None:
    for model, reward in _kinds():
        for objective in (mk.Discounted(0.9), mk.Discounted(0.9999), mk.Horizon(20)):
            solution = mk.solve(model, objective, **reward)
            mk.evaluate(model, "uniform", objective, **reward)
        mk.evaluate(model, solution.policy, objective, **reward)
    mk.solve(examples.grid_world()).rules(2)
    for model in (examples.machine_replacement(), examples.gambler(12)):
        mk.solve(model, mk.Discounted(1 - 1e-12))
        mk.solve(model, mk.Discounted(0.9)).rules(2)
        for method in ("value_iteration", "policy_iteration"):
            mk.solve(model, mk.Discounted(0.9), method=method)


def _drift(place: Any, push: Any) -> Any:
    return 1 / 40, (place + 50 * push + np.arange(40)) % 3000, np.sin(place / 99)


def _large() -> None:
    models = [
        examples.random_mdp(12_000),
        examples.forest(12_000),
        _maze(50),
        _maze(400),
        examples.car_rental(),
        _queues(110, 110, arrival=0.5),
        _queues(24, 24, 24, arrival=0.5),
        _queues(12_000, arrival=0.5),
        _queues(6000, 20),
        _queues(30_000, 3, arrival=0.5)._unshared(),
        mk.MDP.from_blocks(3000, 2, _drift),
    ]
    for model in models:
        for discount in (0.99, 0.9999):
            mk.solve(model, mk.Discounted(discount))
    mk.solve(examples.random_mdp(4000), mk.Discounted(0.9)).rules(2)


def _undiscounted() -> None:
    for model, reward in _kinds():
        goal = model.states[len(model.states) // 2]
        for objective in (mk.Average(), mk.CostToReach(model.states[0])):
            mk.solve(model, objective, **reward)
            mk.evaluate(model, "uniform", objective, **reward)
        mk.solve(model, mk.Reach(goal, avoid=model.states[0]))
        mk.solve(model, mk.Reach(goal, within=5))
        mk.solve(model, mk.Reach(goal), minimize=True)
    for model in (examples.gambler(), examples.windy_grid(gusts=True), examples.small_grid(40)):
        mk.solve(model, mk.Total())
        mk.evaluate(model, "uniform", mk.Total())
    for side in (45, 150):  # on which one can linger for ages
        ice = np.where(np.random.default_rng(0).random((side, side)) < 0.08, "H", "F")
        ice[:2, :2], ice[0, 0], ice[-2:, -2:], ice[-1, -1] = "F", "S", "F", "G"
        lake = mk.MDP.from_gymnasium(gymnasium.make("FrozenLake-v1", desc=ice))
        mk.solve(lake, mk.Reach(ice.size - 1))


def _doubt() -> None:
    for model, reward in list(_kinds())[:-1]:
        for doubt in (mk.Uncertainty(relative=0.1), mk.Uncertainty(total_variation=0.1)):
            for objective in (mk.Discounted(0.99), mk.Horizon(3)):
                mk.solve(model, objective, uncertainty=doubt, **reward)
        mk.solve(model, mk.Discounted(0.9), temperature=1, **reward)
        mk.solve(model, mk.Horizon(3), risk_aversion=0.1, **reward)
    gambler, doubt = examples.gambler(12), mk.Uncertainty(relative=0.1)
    mk.solve(gambler, mk.Reach(12), uncertainty=doubt)
    mk.solve(_queues(4, 4), mk.CostToReach((0, 0)), uncertainty=doubt)


def _limits() -> None:
    for shop in (_shop(30), _shop(1200)):
        for objective in (mk.Discounted(0.9), mk.Average(), mk.Horizon(5)):
            free = mk.solve(shop, objective, reward="sold")
            most = {"cost": 0.5 * free.totals["cost"].value}
            mk.solve(shop, objective, reward="sold", at_most=most).occupancy.sum()
    mk.frontier(_shop(8), mk.Discounted(0.9), "cost", "sold", minimize="cost")


def _chains() -> None:
    models = (examples.mars_rover(), examples.gambler(12), _queues(5, 5), _queues(60, 60))
    for chain in (model.follow("uniform") for model in models):
        first, goal = chain.states[1], chain.states[0]
        classes = chains.classify(chain)
        classes[first]
        chains.absorption(chain)
        chains.long_run(chain, start=first)
        chains.evolve(chain, 20, start=first)
        chains.hitting_time(chain, goal)
        chains.hitting_distribution(chain, goal, 20, start=first)
    chains.stationary(examples.random_mdp(12_000).follow("uniform"))
    chains.evolve(examples.random_mdp(12_000).follow("uniform"), 2, start=0)
    chains.stationary(mk.Chain([[1, 1e-200, 0], [1, 0, 1e-200], [1e-250, 0, 1]]))
    chains.stationary(examples.random_mdp(600).follow("uniform"))


def _time() -> None:
    rates = [[0, 0.2, 0.02], [0.1, 0, 0.3], [0, 0, 0]]
    care = mk.MRP(rates, [1, 0.5, 0], rates=True, start=0)
    for objective in (mk.Discounted(0.9), mk.Horizon(2.5), mk.Horizon(1e5), mk.Reach(2, within=3)):
        mk.solve(care, objective)
    repaired = mk.MRP([[0, 1], [2, 0]], [1, 0], rates=True, start=0)
    for question in (mk.Average(), mk.Horizon(2.5)):
        mk.solve(repaired, question)
    walk = np.eye(80, k=1) + np.eye(80, k=-1)
    mk.solve(mk.MRP(walk, np.arange(80), rates=True), mk.Horizon(2.5e4))
    chains.evolve(care, 2.5)
    mk.simulate(care, episodes=5, until=10, seed=0)
    yearly = mk.MRP([[0.9, 0.1], [0, 1]], {"cost": [1, 0], "qaly": [1, 0]}, start=0)
    ageing = mk.MRP.by_step([[[0.9, 0.1], [0, 1]]] * 3, [[1, 0]] * 3, start=0)
    mk.cohort(yearly, 5, correction="half_cycle")
    mk.cohort(ageing, 3)
    mk.cohort(_shop(1200), 2, policy="uniform", correction="half_cycle")
    mk.solve(ageing, mk.Horizon(3))
    rng = np.random.default_rng(0)
    for size in (60, 12_000):
        visits = {"id": np.arange(size) // 6, "years": rng.uniform(0.5, 1.5, size).cumsum()}
        mk.fit(visits | {"state": rng.random(size).cumsum() // 3 % 2}, episode="id", time="years")


def _simulation() -> None:
    for model, reward in _kinds():
        for policy in ("uniform", mk.solve(model, mk.Discounted(0.9), **reward).policy):
            start = model.replace(discount=0.9, start=model.states[1])
            mk.simulate(start, policy, 5, 10, seed=0, **reward).to_frame()
            mk.monte_carlo(start, policy, 200, 10, seed=0, **reward)
    chain = examples.mars_rover_chain()
    mk.simulate(chain, episodes=1, steps=1_000_000, seed=0)
    mk.monte_carlo(examples.gambler(12), "uniform", 100, seed=0).cvar(0.1)
    mk.returns([0, 1], 0.9)
    mk.return_variance(examples.mars_rover(discount=0.9), "uniform")


def _logs() -> None:
    for model in (examples.mars_rover(), examples.gambler(12), _queues(30, 30)):
        fit = mk.fit(mk.simulate(model, "uniform", 100, 20, seed=0).to_frame(), unseen="stay")
        mk.solve(fit.model, mk.Discounted(0.9), uncertainty=fit.intervals())
        mk.improve(fit, mk.Discounted(0.9))
    mk.appraise(fit, "uniform", mk.Discounted(0.9), method="doubly_robust")
    mk.fit({"episode": [1, 2, 1, 2], "step": [1, 1, 0, 0], "state": [0, 1, 1, 0]})
    mk.fit(list("aabac" * 20), order="bic")
    for count in (7, 3000, 50_000):
        mk.fit([np.arange(count + 1) % count * 2])


def _hidden() -> None:
    tiger, weather = examples.tiger(), mk.Chain([[0.9, 0.1], [0.2, 0.8]], start=0)
    for objective in (None, mk.Horizon(3)):
        policy = mk.solve(tiger, objective).policy
        mk.monte_carlo(tiger, policy, 5, 3, seed=0)
    mk.solve(tiger, method="qmdp")
    mk.solve(tiger).at_belief(tiger.belief())
    tiger.belief().update("listen", "hear-left")
    log = mk.simulate(tiger, "uniform", 10, 10, seed=0).to_frame()
    mk.fit(log.select("episode", "action", "observation", "reward"), hidden=2, starts=1, seed=0)
    for emissions in ([[0.9, 0.1], [0.2, 0.8]], mk.Gaussian([0, 3], [1, 1])):
        hmm = mk.HMM(weather, emissions)
        seen = mk.simulate(hmm, episodes=1, steps=50, seed=0)[0].observations
        for ask in (hmm.log_likelihood, hmm.filter, hmm.smooth, hmm.viterbi):
            ask(seen)
        mk.fit(seen, hidden=2, starts=1, seed=0)
    mk.HMM(mk.Chain(np.eye(2)), mk.Gaussian([0, 100], [1, 1])).smooth([0.0, 100.0, 1e50])


def _learning() -> None:
    grid = examples.small_grid(discount=0.9)
    tabular = [mk.DoubleQLearning(), mk.DynaQ(), mk.ModelBased(), mk.MonteCarloControl()]
    tabular += [mk.Reinforce(), mk.ActorCritic(), mk.SARSA(n_steps=2), mk.ExpectedSARSA()]
    usual = [mk.QLearning(), mk.SARSA(), mk.QLearning(trace_decay=0.5), mk.SARSA(trace_decay=0.5)]
    for learner in usual + tabular:
        mk.learn(grid, learner, steps=50, seed=0)
        mk.learn(mk.to_env(grid, steps=10), learner, steps=50, seed=0)
    for learner in (mk.TD(), mk.TD(n_steps=2), mk.TD(trace_decay=0.5), mk.MonteCarloPrediction()):
        mk.learn(grid, learner, steps=50, seed=0, policy="uniform")
    for learner in usual:
        for world in (grid, gymnasium.make("MountainCar-v0")):
            mk.learn(world, learner, steps=50, seed=0, features=mk.TileCoding())
    mk.TreeSearch(grid, simulations=5, seed=0).search(grid.states[1])
    strategies = [mk.Greedy(), mk.EpsilonGreedy(), mk.UCB(), mk.GradientBandit()]
    for bandit in (mk.BernoulliBandit([0.3, 0.5]), mk.GaussianBandit([0.3, 0.5])):
        for strategy in (*strategies, mk.ThompsonSampling()):
            mk.regret(bandit, strategy, steps=10, runs=2, seed=0)
    mk.learn(grid, mk.TreeSearch(grid, simulations=2, seed=0), steps=5, seed=0)


JOBS: dict[str, Callable[[], None]] = {
    "building models": _building,
    "discounts and horizons": _discounted,
    "large models": _large,
    "totals, goals and averages": _undiscounted,
    "uncertainty and risk": _doubt,
    "limits": _limits,
    "chains": _chains,
    "rates and cohorts": _time,
    "simulation": _simulation,
    "logs": _logs,
    "hidden states": _hidden,
    "learning": _learning,
    "files and reports": _files,
}
