"""A clone of an expert does well until it strays into states that the expert never showed it.

The expert drives on a calm day, so the log has only the middle of the lane. In a wind the clone
is blown aside, where it has no advice and just drives on. A log from a windy day mends that.
"""

import markovkit as mk

calm, windy = mk.examples.lane(wind=0), mk.examples.lane(wind=0.1)
expert = mk.solve(windy).policy
clones = {
    f"clone of a {day} day": mk.fit(mk.simulate(road, expert, episodes=200, seed=0)).behaviour
    for day, road in (("calm", calm), ("windy", windy))
}

print(f"{'driver':22}{'calm':>6}{'windy':>7}  advice at the edge of the lane")
for name, driver in {"expert": expert, **clones}.items():
    in_calm, in_wind = (
        mk.evaluate(road, driver, otherwise="straight").start.value for road in (calm, windy)
    )
    print(f"{name:22}{in_calm:6.1f}{in_wind:7.1f}  {driver[10, 1] or 'none'}")
