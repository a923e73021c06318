"""Families of discounted MDPs, in a module for each kind.

`GROUPS` are the tables of docs/performance.md. Never tune the solver on the held-out families.
"""

from families import economics, marketing, navigation, queues, stocks, synthetic, upkeep

_GROUPS = {
    "main": "small garnet dense maze tandem inventory savings replacement epidemic",
    "held-out": """
        portfolio darts fishery thermostat trial dairy inspection elevator racetrack collision
    """,
    "further": """
        parking liquidation mothball hanoi platelets playlist freshness monetary links option
        drone pricing admission impatient courier treatment roads regimes fitted forest river
        gambler growth search car airline scheduling warehouse myopic hydropower bidding dividends
        rideshare battery sysadmin coupons pendulum routing workshop
        sovereign blockchain quotes flashcards trunks turbine transplant sailing habitat generator
        sourcing bikeshare autoscale mortgage climate cricket insulin weeds advertising relay
    """,
}
_MAKERS = {
    name: maker
    for kind in (economics, marketing, navigation, queues, stocks, synthetic, upkeep)
    for name, maker in vars(kind).items()
}

GROUPS = {group: names.split() for group, names in _GROUPS.items()}
FAMILIES = {name: _MAKERS[name] for names in GROUPS.values() for name in names}
