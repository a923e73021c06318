import gymnasium
import matplotlib.pyplot as plt
import numpy as np
import pytest
import scipy.sparse
from matplotlib.quiver import Quiver
from matplotlib.text import Text

import markovkit as mk


def texts(ax):
    """Drawing fails if a name is taken for a formula."""
    ax.figure.canvas.draw()
    return {text.get_text() for text in ax.findobj(Text)}


def arrows(ax, which=0):
    """From each cell (row, column) to its arrow's (down, across). Ties come second."""
    quiver = ax.findobj(Quiver)[which]
    cells = np.column_stack([quiver.Y + quiver.V / 2, quiver.X + quiver.U / 2]).round()
    moves = np.sign([quiver.V, quiver.U]).T
    return dict(zip(map(tuple, cells), map(tuple, moves), strict=True))


def test_names_stay_text_in_every_picture(odd):
    solution, states = mk.solve(odd), set(odd.states)
    chain = odd.follow("uniform")
    for thing in (odd, solution, solution.policy):
        assert {*states, *odd.actions} <= texts(mk.plot(thing))
    assert states <= texts(mk.plot(chain, steps=5))
    assert states <= texts(mk.plot(mk.chains.stationary(chain)))
    assert states <= texts(mk.plot({name: mk.iterates(odd, rtol=0.1) for name in states}))
    fit = mk.fit(mk.simulate(odd, "uniform", episodes=100, steps=20, seed=0))
    assert "$x^$, _run → _hidden" in texts(mk.plot(fit))
    assert "$x^$: _run" in texts(mk.plot(mk.improve(fit)))
    hidden = mk.solve(mk.POMDP(odd, np.eye(3)))
    assert "belief in _hidden, against $x^$" in texts(mk.plot(hidden))


def test_a_diagram_adds_up_the_outcomes_that_share_an_arrow():
    def outcomes(state, action):
        return [(0.25, 1 - state, 0), (0.5, 1 - state, 1), (0.25, state, 0)]

    ax = mk.plot(mk.MDP.from_function(0, ["go"], outcomes))
    assert sorted(t.get_text() for t in ax.texts) == ["0", "0.25", "0.25", "0.75", "0.75", "1"]


def test_bars_show_the_values_on_the_axes_given(odd):
    solution, (_, ax) = mk.solve(odd), plt.subplots()
    assert mk.plot(solution, ax) is ax
    assert [bar.get_height() for bar in ax.patches] == pytest.approx(solution.values)


@pytest.mark.parametrize("size", [3, 3000])
def test_infinite_values_are_marked(size):
    rewards = np.resize([1.0, -1.0, 0.0], size)
    endless = mk.solve(mk.MRP(scipy.sparse.eye_array(size), rewards), mk.Total())
    assert {"∞", "-∞"} <= texts(mk.plot(endless))
    assert {"∞", "-∞"} <= texts(mk.plot(endless, shape=(3, size // 3)))


@pytest.mark.parametrize(
    "model",
    [
        mk.examples.windy_grid(),
        mk.examples.windy_grid(diagonals=True, gusts=True),
        mk.examples.dyna_maze(),
        mk.examples.small_grid(),
    ],
)
def test_arrows_point_where_the_actions_lead_without_wind(model):
    solution = mk.solve(model)
    expected = {
        cell: (("south" in action) - ("north" in action), ("east" in action) - ("west" in action))
        for cell, action in solution.policy.items()
        if action
    }
    assert arrows(mk.plot(solution)) == expected


def test_the_cliff_is_marked_and_the_cells_above_it_show_their_ties():
    ax = mk.plot(mk.solve(mk.examples.cliff()))
    best, tied = arrows(ax), arrows(ax, 1)
    assert set(tied) == {(row, column) for row in (0, 1) for column in range(11)}
    assert all({best[cell], tied[cell]} == {(0, 1), (1, 0)} for cell in tied)
    marked = [text.get_position() for text in ax.texts if text.get_text() == "cliff"]
    assert marked == [(column, 3) for column in range(1, 11)]
    assert (3, 5) not in best
    assert {"start", "goal"} <= texts(ax)


def test_blackjack_gets_a_grid_for_each_kind_of_hand():
    solution = mk.solve(mk.examples.blackjack())
    hard, soft = mk.plot(solution).child_axes
    assert (soft.get_title(), soft.get_xlabel()) == ("usable_ace = 1", "dealer")
    assert hard.get_ylabel() == "player"
    assert hard.images[0].get_clim() == soft.images[0].get_clim()
    assert soft.images[0].get_array()[1, 4] == solution[13, 5, 1].value
    written = {(text._x, round(text._y)): text.get_text() for text in soft.texts}
    assert (written[9, 18], written[8, 18]) == ("hit", "stick")


def test_blackjack_learned_in_gymnasium_is_cut_down_to_the_hands_that_occur():
    table = gymnasium.make("Blackjack-v1")
    learned = mk.learn(table, mk.QLearning(), steps=3000, discount=1, seed=0)
    panels = mk.plot(learned, grid=True).child_axes
    assert [panel.images[0].get_array().shape for panel in panels] == [(18, 10)] * 2


def test_iterates_are_drawn_by_state_or_one_on_a_grid():
    sweeps = list(mk.iterates(mk.examples.gambler()))
    ax = mk.plot(sweeps, measure="value")
    assert [text.get_text() for text in ax.get_legend().texts][:4] == ["0", "1", "2", "3"]
    assert ax.lines[1].get_ydata()[[49, 50]] == pytest.approx([0, 0.4])
    assert ax.lines[-1].get_ydata()[1:-1] == pytest.approx(sweeps[-1].values[1:-1])
    assert mk.plot(sweeps).lines[0].get_ydata()[0] == pytest.approx(sweeps[-1].values.max())
    _, _, second, *_ = mk.iterates(mk.examples.small_grid(), policy="uniform")
    assert {"Round 2: value and policy", "-1.75"} <= texts(mk.plot(second))


@pytest.mark.parametrize(("action", "move"), [*enumerate([(0, -1), (1, 0), (0, 1), (-1, 0)])])
def test_slippery_numbered_actions_get_their_arrows(action, move):
    policy = mk.Policy(mk.read("gym:FrozenLake-v1"), action)
    assert set(arrows(mk.plot(policy, shape=(4, 4))).values()) == {move}


def test_what_was_learned_in_an_environment_is_drawn_only_where_it_has_been():
    env, names = gymnasium.make("CliffWalking-v1"), ["up", "right", "down", "left"]
    learned = mk.learn(env, mk.QLearning(), discount=0.9, steps=20_000, seed=0)
    drawn = arrows(mk.plot(learned, shape=(4, 12), arrows=names))
    assert (drawn[3, 0], drawn[2, 5], drawn[2, 11]) == ((-1, 0), (0, 1), (1, 0))
    assert (3, 5) not in drawn  # the cliff


def test_the_distribution_over_time_follows_the_powers_of_the_matrix():
    matrix = np.array([[0.9, 0.1], [0.5, 0.5]])
    ax = mk.plot(mk.Chain(matrix), steps=6, start=1)
    powers = [np.linalg.matrix_power(matrix, step)[1, 0] for step in range(7)]
    assert ax.lines[0].get_ydata() == pytest.approx(powers)


def test_a_large_model_is_summarised_without_losing_its_extremes():
    size = 100_000
    rewards = np.where(np.arange(size) == 54_321, 7.0, 0)
    model = mk.MRP(scipy.sparse.eye_array(size), rewards, discount=0)
    ax = mk.plot(mk.solve(model))
    assert len(ax.lines[0].get_xdata()) <= 600
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(7)
    image = mk.plot(model).images[0].get_array()
    assert np.array_equal(image.filled(0), np.eye(150))


def test_curves_carry_their_bands():
    regret = mk.regret(mk.examples.restaurants(), mk.UCB(), steps=50, runs=5, seed=0)
    ax = mk.plot(regret)
    assert np.array_equal(ax.lines[0].get_ydata(), regret.mean)
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == regret.upper.max()
    runs = mk.learn_many(mk.examples.mars_rover().replace(discount=0.9), mk.QLearning(), steps=400)
    ax = mk.plot(runs, measure="gap")
    assert np.array_equal(ax.lines[0].get_ydata(), runs.curve["gap"])
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == runs.curve["gap_upper"].max()


def test_the_alpha_vectors_envelope_has_the_tigers_published_value():
    thick = [line for line in mk.plot(mk.solve(mk.examples.tiger())).lines if line.get_lw() == 3]
    assert np.nanmax([line.get_ydata()[250] for line in thick]) == pytest.approx(19.37, abs=0.03)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda model: mk.plot([1, 2]), "mk.plot draws a model, a solution"),
        (lambda model: mk.plot({"a": 1}), "mk.plot draws"),
        (lambda model: mk.plot(model, label="a"), "no use for 'label'"),
        (lambda model: mk.plot(model, steps=3), "mdp.follow"),
        (lambda model: mk.plot(mk.solve(model), shape=(2, 2)), "4 cells, but there are 3 states"),
        (lambda model: mk.plot(mk.solve(model), grid=True), "Give shape="),
    ],
)
def test_what_cannot_be_drawn_is_refused_and_leaves_no_figure(odd, draw, message):
    with pytest.raises(mk.ModelError, match=message):
        draw(odd)
    assert not plt.get_fignums()


def test_a_model_of_which_one_rank_holds_a_part_is_not_drawn(tmp_path):
    def part_of(model):
        return type(model)._from_fields(model._fields() | {"_local_states": range(1)})

    whole = mk.solve(mk.examples.forest())
    forest, chain = part_of(whole.model), part_of(mk.examples.mars_rover_chain())
    for call in (
        lambda: mk.plot(forest),
        lambda: mk.plot(mk.Policy.from_weights(forest, whole.policy.pair_weights)),
        lambda: mk.plot(chain, steps=3),
        lambda: mk.report(forest, tmp_path / "forest.html"),
    ):
        with pytest.raises(mk.ModelError, match="only its own rows"):
            call()


@pytest.mark.parametrize("side", [4, 40])
def test_a_grid_of_spaces_names_its_variables_and_spells_out_the_actions(side):
    states, actions = mk.Space(shop=side, depot=side), mk.Space(order=12, ship=11)
    model = mk.MDP.from_blocks(states, actions, lambda s, a: (1, s, a[0] + a[1]), discount=0.5)
    ax = mk.plot(mk.solve(model).policy)
    assert (ax.get_ylabel(), ax.get_xlabel()) == ("shop", "depot")
    assert {text.get_text() for text in ax.texts} == {"11,10"}
    assert "(order, ship)" in ax.get_title()


def test_a_chain_with_rates_shows_them_and_runs_in_time():
    chain = mk.Chain([[0, 7.5, 0], [0.004, 0, 2], [0, 0, 0]], rates=True, start=0)
    assert {text.get_text() for text in mk.plot(chain).texts} == {"0", "1", "2", "7.5", "0.004"}
    times, chances = (
        mk.plot(mk.Chain([[0, 2], [0, 0]], rates=True, start=0), steps=1.5).lines[0].get_data()
    )
    assert chances == pytest.approx(np.exp(-2 * times))
    assert times[-1] == 1.5


def test_learning_is_drawn_by_episode():
    runs = mk.learn_many(mk.examples.windy_grid(), mk.QLearning(), episodes=6, seeds=3)
    ax = mk.plot(runs, measure="steps")
    assert ax.get_xlabel() == "episode"
    assert ax.lines[0].get_xdata().tolist() == [1, 2, 3, 4, 5, 6]
    steps = np.array([run.episodes["steps"] for run in runs])
    assert ax.lines[0].get_ydata() == pytest.approx(steps.mean(axis=0))
    assert mk.plot(runs[0], by="episode").lines[0].get_ydata() == pytest.approx(-steps[0])
    assert mk.plot(runs[0], measure="gap", by="episode").lines[0].get_xdata()[-1] == 6
    for asked in {"by": "hour"}, {"by": "step", "measure": "steps"}, {"measure": "error"}:
        with pytest.raises(mk.ModelError, match="episode"):
            mk.plot(runs, **asked)


def test_a_seed_whose_policy_loops_leaves_the_others_in_the_picture():
    learner = mk.SARSA(step_size=0.5, exploration=0.1)
    runs = mk.learn_many(mk.examples.cliff(), learner, steps=20_000, seeds=9)
    values = np.sort([run.curve["value"] for run in runs], axis=0)
    assert (np.isinf(values[0]) & np.isfinite(values[4])).sum() > 5
    ax = mk.plot(runs)
    assert ax.lines[0].get_ydata()[-10:] == pytest.approx(values[4, -10:])
    assert "median of 9 runs, with a 95% band" in ax.get_title()
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == values[7].max()
    assert ax.get_ylim()[0] > -40


def test_a_learner_that_knows_nothing_shows_all_its_actions_as_tied():
    learned = mk.learn(mk.examples.dyna_maze(), mk.QLearning(), episodes=1, seed=0)
    (quiver,) = mk.plot(learned, grid=True).findobj(Quiver)
    assert len(quiver.U) == 4 * (np.count_nonzero(learned.visits) - 1) + 1
