"""Prints a few numbers from each part of the library that has kernels."""

import warnings
from tempfile import TemporaryDirectory

import numpy as np
import scipy.sparse as sp

import markovkit as mk
from markovkit.linalg.minimum_degree import minimum_degree_order

warnings.simplefilter("ignore", mk.ModelNote)


def show(*numbers):
    print(*map(float, numbers))


rover, gambler, tiger = mk.examples.mars_rover(), mk.examples.gambler(12), mk.examples.tiger()
for objective in (mk.Discounted(1 - 1e-9), mk.Horizon(5), mk.Average(), mk.Reach(rover.states[0])):
    show(mk.solve(rover, objective).values[3], mk.evaluate(rover, "uniform", objective).values[3])
show(*mk.solve(gambler, mk.Total()).start, mk.solve(tiger, mk.Horizon(3)).start.value)
chain = rover.follow("uniform")
show(mk.chains.stationary(chain).values[0], mk.chains.hitting_time(chain, rover.states[0]).max())
show(*minimum_degree_order(sp.csr_array(np.eye(5, k=2) + np.eye(5, k=-1)), np.inf, lambda: None))
log = mk.simulate(gambler, "uniform", 200, seed=0).to_frame()
show(len(log), mk.solve(mk.fit(log).model, mk.Total()).start.value)
show(mk.monte_carlo(tiger, mk.solve(tiger, mk.Horizon(3)).policy, 20, 3, seed=0).value)
for suffix in ("csv", "npz", "mdp", "drn", "umb"):
    with TemporaryDirectory() as folder:
        mk.write(rover.replace(discount=0.5), path := f"{folder}/rover.{suffix}")
        show(mk.solve(mk.read(path), mk.Discounted(0.5)).values.sum())
for learner in (mk.QLearning(), mk.DynaQ(), mk.ActorCritic()):
    show(np.nanmax(mk.learn(gambler, learner, steps=300, seed=0).values))
