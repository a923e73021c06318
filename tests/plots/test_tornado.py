import numpy as np
import pytest
from matplotlib.text import Text

import markovkit as mk


def texts(ax):
    ax.figure.canvas.draw()
    return {text.get_text() for text in ax.findobj(Text)}


def test_the_widest_bar_is_on_top_and_the_switch_is_marked():
    def build(**values):
        pay = [[values["$x^$"] + values["_bonus"], 27.5], [0, 0]]
        return mk.MDP([[[0, 1]] * 2] * 2, pay, start=0, terminal=1, discount=0.9)

    found = mk.sensitivity(build, {"_bonus": (-1, 0, 1), "$x^$": (20, 30, 50)}, points=2)
    ax = mk.plot(found)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["$x^$", "_bonus"]
    assert [bar.get_x() + bar.get_width() for bar in ax.patches] == pytest.approx(
        [27.5, 50, 29, 31]
    )
    (ranges,) = ax.child_axes
    (mark,) = (line for line in ranges.lines if line.get_marker() == "v")
    assert mark.get_xydata().tolist() == [[0.25, 0]]
    assert {"27.5", "20", "50"} <= texts(ranges)


@pytest.mark.parametrize("base", [0.0, 0.5])
def test_an_infinite_value_is_drawn_and_a_chain_has_no_ranges(base):
    def build(p):
        return mk.Chain([[1 - p, p], [0, 1]], start=0)

    ax = mk.plot(mk.sensitivity(build, {"p": (0.0, base, 1.0)}, mk.CostToReach(1)))
    assert {"∞", "1"} <= texts(ax)
    assert np.isfinite(ax.get_xlim()).all()
    assert not ax.child_axes


def test_a_small_swing_gets_the_digits_that_show_it():
    found = mk.sensitivity(
        lambda x: mk.MRP([[1]], [5000 + x], start=0), {"x": (0, 1, 3)}, mk.Horizon(1)
    )
    assert {"5,000", "5,001 at base", "5,003"} <= texts(mk.plot(found))
