"""Ready-made models. The command line knows each as `example:NAME`."""

from collections.abc import Callable

from markovkit.examples.buses import bus_log
from markovkit.examples.cliff_walk import cliff
from markovkit.examples.dining import restaurants
from markovkit.examples.driving import lane
from markovkit.examples.forestry import forest
from markovkit.examples.gambling import gambler
from markovkit.examples.garnet import random_mdp
from markovkit.examples.grid import grid_world
from markovkit.examples.machine import machine_replacement
from markovkit.examples.patrol import corridor
from markovkit.examples.queueing import queue
from markovkit.examples.rental import car_rental
from markovkit.examples.rover import mars_rover, mars_rover_chain, mars_rover_mrp
from markovkit.examples.stock import stock_control
from markovkit.examples.tiger import tiger
from markovkit.examples.tutoring import tutor
from markovkit.models.model import Model
from markovkit.models.pomdp import POMDP

__all__ = [
    "CATALOGUE",
    "bus_log",
    "car_rental",
    "cliff",
    "corridor",
    "forest",
    "gambler",
    "grid_world",
    "lane",
    "machine_replacement",
    "mars_rover",
    "mars_rover_chain",
    "mars_rover_mrp",
    "queue",
    "random_mdp",
    "restaurants",
    "stock_control",
    "tiger",
    "tutor",
]

CATALOGUE: dict[str, Callable[..., Model | POMDP]] = {
    name: globals()[name] for name in __all__ if name not in ("CATALOGUE", "bus_log")
}
