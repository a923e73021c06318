"""Ready-made models. The command line knows each as `example:NAME`."""

from collections.abc import Callable

from markovkit.examples.forestry import forest
from markovkit.examples.garnet import random_mdp
from markovkit.examples.grid import grid_world
from markovkit.examples.machine import machine_replacement
from markovkit.examples.patrol import corridor
from markovkit.examples.queueing import queue
from markovkit.examples.rover import mars_rover, mars_rover_chain, mars_rover_mrp
from markovkit.examples.stock import stock_control
from markovkit.models.model import Model

__all__ = [
    "CATALOGUE",
    "corridor",
    "forest",
    "grid_world",
    "machine_replacement",
    "mars_rover",
    "mars_rover_chain",
    "mars_rover_mrp",
    "queue",
    "random_mdp",
    "stock_control",
]

CATALOGUE: dict[str, Callable[..., Model]] = {
    name: globals()[name] for name in __all__ if name != "CATALOGUE"
}
