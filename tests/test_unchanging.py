"""A model or result never changes once made, whatever is done with it or to what it came from."""

import copy
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from itertools import count

import numpy as np
import pytest
import scipy.sparse as sp

import markovkit as mk
from markovkit.bounds.bellman import Bellman

ROVER, TIGER = mk.examples.mars_rover(), mk.examples.tiger()
CHAIN, RUIN = mk.examples.mars_rover_chain(), mk.examples.gambler(8).follow("uniform")


@cache
def log():
    return mk.simulate(mk.examples.gambler(8), "uniform", 300, seed=0).to_frame()


RESULTS = {
    "model": lambda: RUIN,
    "pomdp": lambda: TIGER,
    "belief": lambda: TIGER.belief().update("listen", "hear-left"),
    "average": lambda: mk.solve(ROVER, mk.Average()),
    "plan": lambda: mk.solve(ROVER, mk.Horizon(9, final=np.arange(7.0))),
    "later": lambda: mk.solve(ROVER, mk.Horizon(9)).at(3),
    "reach": lambda: mk.evaluate(ROVER, "uniform", mk.Reach(np.arange(7) > 5)),
    "beliefs": lambda: mk.solve(TIGER),
    "belief plan": lambda: mk.solve(TIGER, mk.Horizon(2)).policy.at(1),
    "classes": lambda: mk.chains.classify(RUIN),
    "stationary": lambda: mk.chains.stationary(CHAIN),
    "absorption": lambda: mk.chains.absorption(RUIN),
    "evolved": lambda: mk.chains.evolve(CHAIN, 3, start=CHAIN.states[0]),
    "hitting": lambda: mk.chains.hitting_time(CHAIN, CHAIN.states[0]),
    "episodes": lambda: mk.simulate(RUIN, episodes=5, seed=0),
    "monte carlo": lambda: mk.monte_carlo(RUIN, episodes=50, seed=0),
    "variance": lambda: mk.return_variance(RUIN),
    "fit": lambda: mk.fit(log()),
    "intervals": lambda: mk.fit(log()).intervals(),
    "improvement": lambda: mk.improve(mk.fit(log()), mk.Discounted(0.9)),
}


def arrays(result, path="", depth=4):
    """All that public attributes lead to."""
    if isinstance(result, np.ndarray):
        yield path, result
    elif sp.issparse(result):
        yield path, result.data
    elif depth and type(result).__module__.startswith("markovkit"):
        for name in (name for name in dir(result) if name[0] != "_"):
            with suppress(mk.ModelError):  # such as the totals of a chance
                yield from arrays(getattr(result, name, None), f"{path}.{name}", depth - 1)
    elif hasattr(result, "items") and not isinstance(result, type):
        for key, item in result.items():
            yield from arrays(item, f"{path}[{key!r}]", depth)
    elif type(result) in (tuple, list):
        for at, item in enumerate(result[:3]):
            yield from arrays(item, f"{path}[{at}]", depth)


@pytest.mark.parametrize("name", RESULTS)
def test_no_array_that_a_result_keeps_can_be_written_to(name):
    with warnings.catch_warnings(action="ignore", category=mk.ModelNote):
        made = RESULTS[name]()
        assert list(arrays(made))
        for result in (made, pickle.loads(pickle.dumps(made)), copy.deepcopy(made)):
            twice = zip(arrays(result), arrays(result), strict=True)
            kept = [(at, one) for (at, one), (_, two) in twice if np.shares_memory(one, two)]
            assert " ".join(at for at, array in kept if array.flags.writeable) == ""


def test_changing_what_was_given_changes_no_later_answer():
    def answers(spoil):
        moves, rewards = (
            np.tile(np.eye(3)[[1, 2, 0], None], (1, 2, 1)),
            np.arange(6.0).reshape(3, 2),
        )
        final, goal, weights = np.ones(3), np.arange(3) == 2, np.full((3, 2), 0.5)
        model = mk.MDP(moves, rewards)
        found = [
            mk.solve(model, mk.Horizon(30, final=final)),
            mk.evaluate(model, weights, mk.Horizon(30)),
            mk.solve(model, mk.CostToReach(goal)),
            mk.solve(model, mk.Reach(goal, within=30)),
        ]
        objectives = [each.objective for each in found]
        for given in (moves, rewards, final, goal, weights) * spoil:
            given[:] = 0
        found += [mk.solve(model, objective) for objective in objectives]
        return [each.at(step).q.tolist() for each in found for step in (1, 29)]

    assert answers(spoil=True) == answers(spoil=False)


@pytest.mark.parametrize("title", ["reward", "count"])
def test_changing_a_log_after_fitting_it_changes_no_model(title):
    table = {"state": np.arange(40) % 2, "next_state": np.arange(40) // 20}
    table |= {"reward": np.arange(40.0), "count": np.arange(1, 41)}
    fits = [mk.fit(table, count="count") for _ in range(2)]
    before = fits[0].model.to_frame()
    table[title][:] = 7
    assert fits[1].model.to_frame().equals(before)


def steps_of(plan, order):
    return {step: plan.at(step).values.tolist() for step in order}


def test_threads_that_share_a_plan_get_what_one_alone_does():
    model, orders = mk.examples.random_mdp(size=8000), [range(60), range(60)[::-1]] * 2
    alone = steps_of(mk.solve(model, mk.Horizon(60, 0.999), rtol=1e-13), range(60))
    shared = mk.solve(model, mk.Horizon(60, 0.999), rtol=1e-13)
    with ThreadPoolExecutor(4) as pool:
        assert all(found == alone for found in pool.map(steps_of, [shared] * 4, orders))


@pytest.mark.parametrize("calls", [0, 1, 3])
def test_a_plan_is_whole_after_an_interrupt(calls, monkeypatch):
    model = mk.examples.queue()
    plan, made, repeat = mk.solve(model, mk.Horizon(60)), count(), Bellman.repeat
    plan.at(50)

    def interrupted(*arguments):
        step = repeat(*arguments)
        if next(made) == calls:
            raise KeyboardInterrupt
        return step

    monkeypatch.setattr(Bellman, "repeat", interrupted)
    with pytest.raises(KeyboardInterrupt):
        plan.at(13)
    assert steps_of(plan, range(60)) == steps_of(mk.solve(model, mk.Horizon(60)), range(60))
