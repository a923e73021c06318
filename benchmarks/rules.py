"""What rules lose, and how long they take beside a solve, in CPU seconds on one thread.

    python benchmarks/rules.py [NAME ...]

Rules for a million states should take less time than five solves. The discount is 0.98, and a
name that ends in "steps" has a horizon of 20. Times are the least of three.
"""

import sys
import time

import numpy as np
from scipy import stats

import markovkit as mk


def routing(room, service=(1, 0.5, 0.8), load=0.9):
    """Each arrival joins one of some queues, and is lost at a price if that is full."""
    count, arrival = len(service), load * sum(service)
    clock = arrival + sum(service)

    def outcomes(queues, chosen):
        is_lost = sum((chosen == at) & (length == room - 1) for at, length in enumerate(queues))
        cost = sum(queues) + 3 * room * arrival * is_lost
        joined = (np.minimum(x + (chosen == at), room - 1) for at, x in enumerate(queues))
        yield arrival / clock, tuple(joined), cost
        for served, rate in enumerate(service):
            left = (np.maximum(x - (served == at), 0) for at, x in enumerate(queues))
            yield rate / clock, tuple(left), cost

    space = mk.Space(**dict.fromkeys("abcdef"[:count], room))
    return mk.MDP.from_blocks(space, count, outcomes, costs=True, start=(0,) * count)


def pipeline(lead, orders=12, mean=5, penalty=9):
    """Stock with lost sales, whose orders take `lead` steps to arrive."""
    demand = np.arange(20)
    chance = stats.poisson(mean).pmf(demand) / stats.poisson(mean).cdf(19)

    def outcomes(state, order):
        left, coming = np.maximum(state[0] - demand, 0), (*state[1:], order)
        cost = left + penalty * np.maximum(demand - state[0], 0)
        return chance, (np.minimum(left + coming[0], 49), *coming[1:]), cost

    space = mk.Space(stock=50, **{f"due{at}": orders for at in range(1, lead)})
    return mk.MDP.from_blocks(space, orders, outcomes, costs=True, start=(0,) * lead)


MODELS = {
    "routing": lambda: routing(14),
    "four-queues": lambda: routing(8, (1, 0.3, 0.6, 0.9), 0.8),
    "pipeline": lambda: pipeline(3),
    "dear-shortage": lambda: pipeline(4, 8, 3, 39),
    "car-rental": mk.examples.car_rental,
    "machine-million": lambda: mk.examples.machine_replacement(10**6),
    "queue-million": lambda: mk.examples.queue(10**6),
    "routing-million": lambda: routing(100),
    "pipeline-million": lambda: pipeline(5),
    "random-million": lambda: mk.examples.random_mdp(10**6),
    "machine-steps": lambda: mk.examples.machine_replacement(10**6, price=5),
    "queue-steps": lambda: mk.examples.queue(10**6),
    "routing-steps": lambda: routing(100),
}


def timed(call, *arguments, **options):
    began = time.process_time()
    return call(*arguments, **options), time.process_time() - began


def main(names):
    discounted, limited = mk.Discounted(0.98), mk.Horizon(20)
    for small in (routing(30), pipeline(2), mk.examples.machine_replacement(20_000)):  # compiles
        for objective in (discounted, limited):
            mk.solve(small, objective).rules(2)
    print(f"{'model':18}{'states':>10}{'rules':>7}{'loss':>9}{'solve':>8}{'rules':>8}{'solves':>8}")
    for name in names or MODELS:
        model, objective = MODELS[name](), limited if name.endswith("steps") else discounted
        solving = fitting = np.inf
        for _ in range(3):
            solution = rules = None  # so that no round needs the memory of two
            solution, seconds = timed(mk.solve, model, objective, threads=1)
            rules, more = timed(solution.rules)
            solving, fitting = min(solving, seconds), min(fitting, more)
        best = solution.values.mean() if solution.start is None else solution.start.value
        loss = "exact" if rules.is_exact else f"{rules.loss.value / abs(best):.2%}"
        print(
            f"{name:18}{len(model.states):>10,}{len(rules):>7}{loss:>9}"
            f"{solving:>8.2f}{fitting:>8.2f}{fitting / solving:>8.1f}",
            flush=True,
        )


if __name__ == "__main__":
    main(sys.argv[1:])
