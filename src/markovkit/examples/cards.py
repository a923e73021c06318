"""Blackjack as in Sutton and Barto 2018, example 5.1, with every chance worked out."""

from collections import defaultdict
from dataclasses import replace
from fractions import Fraction
from functools import cache
from itertools import product
from typing import Any

import numpy as np

from markovkit.examples.building import regular_draft
from markovkit.models.mdp import MDP

_CARDS = {card: Fraction(4 if card == 10 else 1, 13) for card in range(1, 11)}
_NATURAL = 2 * _CARDS[1] * _CARDS[10]
_Hand = tuple[int, int]  # its sum, and 1 if an ace counts 11 in that


def blackjack(*, discount: float | None = 1.0) -> MDP:
    """Example 5.1. States are (player, dealer, usable_ace), and the actions "stick" and "hit".

    `player` is a sum from 12 to 21, since less is always hit, and `dealer` the card shown, with 1
    for an ace. The deck is endless, and the dealer sticks from 17. A win pays 1 and a loss -1.
    Who is dealt 21 starts in "natural", which has already won, or in "end" if the dealer is too.
    """
    states: list[Any] = [*product(range(12, 22), _CARDS, (0, 1)), "natural", "end"]
    places = {state: at for at, state in enumerate(states)}
    shape = len(states), 2, len(_CARDS)
    targets, chances, rewards = np.full(shape, places["end"]), np.zeros(shape), np.zeros(shape)
    rewards[:, 0, :3] = -1, 0, 1
    for at, (player, dealer, ace) in enumerate(states[:-2]):
        for (total, _), chance in _drawn_to(17, _plus((0, 0), dealer)).items():
            chances[at, 0, 2 if total > 21 else 1 + np.sign(player - total)] += chance
        for draw, (card, chance) in enumerate(_CARDS.items()):
            total, usable = _plus((player, ace), card)
            targets[at, 1, draw] = places.get((total, dealer, usable), places["end"])
            chances[at, 1, draw], rewards[at, 1, draw] = chance, -(total > 21)
    chances[-2:, :, 0] = 1
    variables = "player", "dealer", "usable_ace"
    draft = regular_draft(
        targets, chances, rewards, actions=["stick", "hit"], states=states, variables=variables
    )
    start = {state: float(chance) for state, chance in _deals().items()}
    paid = replace(
        draft.rewards["reward"], of_state=1.0 * (np.arange(len(states)) == places["natural"])
    )
    draft = replace(draft, rewards={"reward": paid}).merged()
    return MDP._from_draft(draft, start=start, terminal=["natural", "end"], discount=discount)


def _deals() -> dict[Any, Fraction]:
    """The chances of the first state."""
    hands = _drawn_to(12, (0, 0))
    hands = hands | {(21, 1): hands[21, 1] - _NATURAL}
    played = {
        (player, dealer, ace): chance * _CARDS[dealer]
        for ((player, ace), chance), dealer in product(hands.items(), _CARDS)
    }
    return {**played, "natural": _NATURAL * (1 - _NATURAL), "end": _NATURAL**2}


def _plus(hand: _Hand, card: int) -> _Hand:
    least = hand[0] - 10 * hand[1] + card
    return (least + 10, 1) if least <= 11 and (hand[1] or card == 1) else (least, 0)


@cache
def _drawn_to(enough: int, hand: _Hand) -> dict[_Hand, Fraction]:
    """The chances of the hand that one has on first holding `enough`."""
    if hand[0] >= enough:
        return {hand: Fraction(1)}
    found: defaultdict[_Hand, Fraction] = defaultdict(Fraction)
    for card, chance in _CARDS.items():
        for last, onward in _drawn_to(enough, _plus(hand, card)).items():
            found[last] += chance * onward
    return dict(found)
