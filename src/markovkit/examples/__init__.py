"""Ready-made models. The command line knows each as `example:NAME`."""

from collections.abc import Callable

from markovkit.examples.buses import bus_log
from markovkit.examples.cards import blackjack
from markovkit.examples.garnet import random_mdp
from markovkit.examples.grids import cliff, dyna_maze, grid_world, small_grid, windy_grid
from markovkit.examples.lessons import corridor, lane, restaurants, river_swim, tutor
from markovkit.examples.operations import forest, machine_replacement, queue, stock_control
from markovkit.examples.rover import mars_rover, mars_rover_chain, mars_rover_mrp
from markovkit.examples.sutton_barto import (
    baird,
    baird_features,
    car_rental,
    gambler,
    maximization_bias,
    random_walk,
)
from markovkit.examples.tiger import tiger
from markovkit.models.model import Model
from markovkit.models.pomdp import POMDP

__all__ = [
    "CATALOGUE",
    "baird",
    "baird_features",
    "blackjack",
    "bus_log",
    "car_rental",
    "cliff",
    "corridor",
    "dyna_maze",
    "forest",
    "gambler",
    "grid_world",
    "lane",
    "machine_replacement",
    "mars_rover",
    "mars_rover_chain",
    "mars_rover_mrp",
    "maximization_bias",
    "queue",
    "random_mdp",
    "random_walk",
    "restaurants",
    "river_swim",
    "small_grid",
    "stock_control",
    "tiger",
    "tutor",
    "windy_grid",
]

CATALOGUE: dict[str, Callable[..., Model | POMDP]] = {
    name: globals()[name]
    for name in __all__
    if name not in ("CATALOGUE", "baird_features", "bus_log")
}
