from fractions import Fraction

from bs4 import BeautifulSoup

import markovkit as mk


def rows(thing):
    page = BeautifulSoup(thing._repr_html_(), "html.parser")
    assert {tag.name for tag in page.find_all()} <= {"div", "p", "b", "table", "tr", "th", "td"}
    return [[cell.text for cell in row] for row in page.select("tr")]


def test_names_stay_text(odd):
    chain, solution = odd.follow("uniform"), mk.solve(odd)
    fit = mk.fit(mk.simulate(odd, "uniform", episodes=300, steps=20, seed=0))
    results = mk.chains.stationary(chain), mk.chains.hitting_time(chain, "_hidden")
    for thing in (odd, solution, solution.policy, mk.chains.classify(chain), fit, *results):
        assert {row[0] for row in rows(thing)[1:]} == set(odd.states)
    assert ["$x^$", "_run"] in [row[:2] for row in rows(mk.improve(fit))]


def test_printed_bounds_still_hold():
    _, (_, _, lower, upper) = rows(mk.solve(mk.MRP([[1]], [1], discount=0.25), rtol=1e-12))
    assert Fraction(lower) < Fraction(4, 3) < Fraction(upper)


def test_a_long_table_is_cut():
    model = mk.examples.queue(1000)
    for thing in (model, mk.solve(model)):
        assert len(rows(thing)) == 14
        assert set(rows(thing)[-1]) == {"…"}


def test_several_stationary_distributions_can_be_shown():
    assert rows(mk.chains.stationary(mk.Chain([[1, 0], [0, 1]])))[1:] == [["0", "1"], ["1", "1"]]
