"""Each route of the default solver alone, and the trace of those that it takes."""

import decimal

import numpy as np
import pytest
import scipy.sparse as sp
from grids import slippery_box

import markovkit as mk
from markovkit import tuning
from markovkit.bounds import bellman, rational
from markovkit.linalg import jacobi
from markovkit.linalg.auto import Allowance, PolicySolver
from markovkit.linalg.direct import DirectSolver
from markovkit.linalg.ordering import BREADTH_FIRST, downwind_order, is_scattered
from markovkit.linalg.strategies import LOW_FILL_LU, LU, starting_at
from markovkit.numerics import threads
from markovkit.numerics.double_double import DoubleDouble
from markovkit.numerics.pairs import Pairs
from markovkit.options import Options
from markovkit.planning.discounted import auto, gauss_seidel
from markovkit.planning.undiscounted import ssp

ACYCLIC, ABSORBING, RENUMBERED, SOLVES, JACOBI = auto.ROUTES


def downhill(size=2000):
    steps = [sp.eye_array(size, k=by) + 1e-9 * sp.eye_array(size) for by in (1, 7)]
    rewards, states = np.random.default_rng(0).random(2 * size), np.tile(np.arange(size), 2)
    return mk.MDP.from_pairs(sp.vstack(steps, "csr"), rewards, states, normalize=True)


def maze():
    return slippery_box((50, 50), slip=0.1, ending="terminal")


CASES = {
    "backward induction, if acyclic": (ACYCLIC, downhill, 0.999, 2),
    "modified policy iteration": (JACOBI, lambda: mk.examples.random_mdp(1500), 0.99, 10),
    "Gauss-Seidel value iteration": (ABSORBING, maze, 0.99, 2),
    "Gauss-Seidel": (SOLVES, lambda: mk.examples.random_mdp(1500), 0.99, 10),
}


@pytest.mark.parametrize("method", CASES)
def test_a_route_alone_reaches_the_optimum_in_few_rounds(method, monkeypatch):
    route, make, discount, most = CASES[method]
    monkeypatch.setattr(auto, "ROUTES", (route,))
    monkeypatch.setattr(auto.Race, "_evidence", lambda *_: np.inf)
    monkeypatch.setattr(auto.Race, "_forecast", lambda *_: 1e9)
    monkeypatch.setattr(auto.Race, "_is_slow", lambda *_: True)
    model, objective = make(), mk.Discounted(discount)
    solution = mk.solve(model, objective, rtol=1e-3)
    assert solution.rounds <= most
    assert [entry.method for entry in solution.trace] == ["Bellman backup", method]
    truth = mk.solve(model, objective, method="value_iteration", rtol=1e-9).values
    assert solution.values == pytest.approx(truth, rel=2e-3)


@pytest.mark.parametrize("ending", ["plain", "restart", "terminal"])
def test_a_shuffled_grid_is_solved_on_a_renumbered_copy(ending, monkeypatch):
    monkeypatch.setattr(auto, "ROUTES", (RENUMBERED, JACOBI))
    monkeypatch.setattr(tuning, "RENUMBERING_COST", 0)
    copies, hand_over = [], auto.Race._hand_over
    monkeypatch.setattr(auto.Race, "_hand_over", lambda *x: copies.append(x[1]) or hand_over(*x))
    model, objective = slippery_box((70, 70), slip=0.5, ending=ending), mk.Discounted(0.99)
    solution = mk.solve(model, objective)
    assert [is_scattered(each.pairs) for each in (model, *copies)] == [True, False]
    truth = mk.solve(model, objective, method="value_iteration", rtol=1e-9).values
    assert solution.values == pytest.approx(truth, rel=2e-6)


def test_a_shuffled_strip_is_eliminated_along_its_length():
    model = slippery_box((6, 3000), slip=0.9, ending="plain")
    pairs, choices = model.pairs, np.arange(0, 72_000, 4, dtype=np.int32)
    solver = PolicySolver(pairs, 0.9999, Options(), (LOW_FILL_LU,))
    solver.use(choices)
    solver._equations._ordered_for = choices  # so that no downwind order is tried
    x = solver.solve((b := np.sin(np.arange(18_000))).copy(), 1e-9)
    assert x - 0.9999 * (pairs.matrix()[choices] @ x) == pytest.approx(b, abs=1e-9)


def corridor(length, actions, slip=0.0, moods=10, toll=0.0):
    """Action 1 walks on towards a prize at the far end. The others pay a little at once."""

    def outcomes(state, action):
        (place, mood), walks = state, 1 * (action == 1)
        reward = (0.1 + mood / 990) * (1 - walks) + (place == length - 1)
        for step in (-1, 1):
            for chance, move in ((1 - slip, walks), (slip, -1)):
                after = np.clip(place + move, 0, length - 1), np.clip(mood + step, 0, moods - 1)
                yield chance / 2, after, reward - action / 1000 - toll

    return mk.MDP.from_blocks(mk.Space(place=length, mood=moods), actions, outcomes)


@pytest.mark.parametrize("actions", [2, 20])
@pytest.mark.parametrize("may_copy", [True, False])
def test_choices_that_spread_a_state_a_round_are_followed_to_the_end(
    actions, may_copy, monkeypatch
):
    monkeypatch.setattr(tuning, "LARGEST_COPY", tuning.LARGEST_COPY * may_copy)
    allowed, sweep = [], auto.PartialEvaluation.sweep
    monkeypatch.setattr(
        auto.PartialEvaluation,
        "sweep",
        lambda *x: allowed.append(x[3] * bool(x[1].switches)) or sweep(*x),
    )
    solution = mk.solve(corridor(150, actions), mk.Discounted(0.999))
    prize, walk = (1.1 + 4.5 / 990) / 0.001, 1 - 0.999**149
    assert solution.values[:10].mean() == pytest.approx((1 - walk) * prize - walk, rel=1e-6)
    assert (solution.rounds < 40) == may_copy
    assert max(allowed) <= 2 * allowed[0]


@pytest.mark.parametrize("discount", [0.99999, 0.999999])
def test_tied_actions_in_rooms_without_a_way_out_do_not_switch_for_ever(discount):
    is_wall = np.random.default_rng(0).random((8, 2500)) < 0.25
    is_wall[0, 0] = False

    def outcomes(state, action):
        (row, column), is_playing = state, sum(state) > 0
        for turn, chance in ((0, 0.8), (1, 0.1), (3, 0.1)):
            down, right = np.array([(-1, 0, 1, 0), (0, 1, 0, -1)])[:, (action + turn) % 4]
            after = np.clip(row + down, 0, 7), np.clip(column + right, 0, 2499)
            yield (
                chance,
                tuple(np.where(is_playing & ~is_wall[after], after, state)),
                -1 * is_playing,
            )

    model = mk.MDP.from_blocks(mk.Space(row=8, column=2500), 4, outcomes)
    solution = mk.solve(model, mk.Discounted(discount))
    assert solution.values[-1] == pytest.approx(-1 / (1 - discount), rel=1e-6)
    assert solution.rounds < 60


def test_a_long_line_is_eliminated_without_a_trial_of_sweeps():
    size = 30_000

    def outcomes(state, action):
        (wealth,), win, skip = state, np.array([0.45, 0.5, 0.48])[action], action / 10
        stake = 1 * ((wealth > 0) & (wealth < size))
        for chance, gain in ((win * (1 - skip), 1), ((1 - win) * (1 - skip), -1), (skip, 0)):
            yield chance, (wealth + gain * stake,), 0.0

    model = mk.MDP.from_blocks(mk.Space(wealth=size + 1), 3, outcomes)
    solution = mk.solve(model, mk.Reach(np.arange(size + 1) == size))
    assert solution.values == pytest.approx(np.arange(size + 1) / size, rel=2e-6)
    assert max(entry.calls for entry in solution.trace) < 60


def test_logit_converges_where_rough_newton_steps_diverge():
    model, objective = corridor(150, 15, 0.05, moods=1, toll=2), mk.Discounted(1 - 1 / 150_000)
    plain = mk.solve(model, objective).values
    cold, default = (
        mk.solve(model, objective, temperature=1e-3, **start)
        for start in ({"warm_start": np.zeros(150)}, {})
    )
    for solution in (cold, default):
        assert (plain - 1 <= solution.values).all()
        assert (solution.values <= plain + 150 * np.log(15)).all()
    assert 5 * default.rounds < cold.rounds


def test_runs_of_shifted_rows_are_swept_as_packed_rows_are(monkeypatch):
    monkeypatch.setattr(auto, "ROUTES", (JACOBI,))
    monkeypatch.setattr(tuning, "BACKUP_COST", 0)
    monkeypatch.setattr(jacobi, "_MOSTLY", 0)
    grid = slippery_box((120, 120), slip=0.2, ending="plain", shuffle=False)
    grid = grid.replace(
        rewards=np.add.outer(np.sin(np.arange(120) / 9), np.arange(120) / 99).ravel()
    )
    assert grid.pairs.shift_of_pair is not None
    swept, plain = (mk.solve(model, mk.Discounted(0.98)) for model in (grid, grid._unshared()))
    assert swept.rounds == plain.rounds
    assert np.array_equal(swept.values, plain.values)


def test_ordered_sweeps_in_a_pipeline_settle_alone_and_ignore_the_number_of_threads(monkeypatch):
    monkeypatch.setattr(gauss_seidel, "_CHUNK_BITS", 3)
    monkeypatch.setattr(threads, "SMALLEST_BLOCK", 100)
    model, found = slippery_box((60, 60), slip=0.1, ending="terminal"), []
    pairs = model.pairs.take(np.arange(model.pairs.n_pairs), model.pairs.first_pair)
    order = downwind_order(pairs, BREADTH_FIRST, np.flatnonzero(model.terminal))
    targets = pairs.targets.copy()
    targets[::997] = np.random.default_rng(0).integers(3600, size=len(targets[::997]))  # long moves
    pairs, rewards = pairs._replace(targets=targets), -1.0 * ~model.terminal[pairs.state_of_pair()]
    pairs.targets.setflags(write=False)
    for count in (1, 2):
        sweeper = gauss_seidel.GaussSeidelVI(pairs, rewards, 0.99, order, count)
        found.append(sweeper.sweep(np.full(3600, -100.0), 0.0))
        for _ in range(30):
            found[-1] = sweeper.sweep(found[-1], 0.0)
        assert (sweeper._workers, len(sweeper._far) > 0) == (count, True)
    assert np.array_equal(*found)
    q = rewards + 0.99 * (pairs.matrix() @ found[0])
    assert np.maximum.reduceat(q, pairs.first_pair[:-1]) == pytest.approx(found[0], abs=1e-8)


def test_on_a_cube_other_methods_waste_only_a_share_of_the_sweeps_work(monkeypatch):
    races, begin = [], auto.Race.__init__
    monkeypatch.setattr(auto.Race, "__init__", lambda *x: races.append(x[0]) or begin(*x))
    cube = slippery_box((16, 16, 16), slip=0.9, ending="plain")
    mk.solve(cube, mk.Discounted(0.9999))
    assert races[0]._solver.account.wasted <= 0.5 * races[0]._rounds.work


def test_a_chain_affords_one_elimination_and_a_refused_one_waits(monkeypatch):
    """Groups of 20 states are rarely left, for any state: sweeps are slow, and factors are full."""
    rng, states = np.random.default_rng(0), np.arange(1500, dtype=np.int32)
    targets = states[:, None] // 20 * 20 + rng.integers(20, size=(1500, 4))
    targets[:, 0] = rng.integers(1500, size=1500)
    chances = rng.dirichlet([1, 1, 1, 1], 1500) * [1e-4, 1, 1, 1]
    moves = sp.csr_array((chances.ravel(), targets.ravel(), 4 * np.arange(1501)))
    model = mk.MRP(moves, rng.random(1500), normalize=True)
    solver = PolicySolver(model.pairs, 1 - 1e-8, Options(), starting_at(LU))
    solver.use(states)
    assert not solver.solve(np.ones(1500), 0.1, Allowance(waste=1e5, rival=1)).any()
    assert [solver.can_try(1e5), solver.can_try(2e5)] == [False, True]
    monkeypatch.setattr(auto, "STRATEGIES", starting_at(LU))
    solved, improve = [], DirectSolver.improve
    monkeypatch.setattr(DirectSolver, "improve", lambda *x: solved.append(x) or improve(*x))
    mk.solve(model, mk.Discounted(1 - 1e-8))
    assert solved


def test_refinement_goes_on_while_it_gains_digits():
    """A walk on a line, whose policy is evaluated by the Thomas algorithm with 80 digits."""
    rng, states = np.random.default_rng(7), np.repeat(np.arange(1000), 3)
    targets = (states[:, None] + rng.integers(-1, 2, (3000, 3))).clip(0, 999)
    chances, discount = rng.dirichlet(np.ones(3), 3000), 1 - 1e-13
    moves = sp.csr_array((chances.ravel(), targets.ravel(), 3 * np.arange(3001)))
    model = mk.MDP.from_pairs(moves, -1.0 * (states > 0), states)
    solution = mk.solve(model, mk.Discounted(discount))
    with decimal.localcontext(prec=80):
        g, share, rest = decimal.Decimal(discount), 0, 0  # v[s] = share * v[s + 1] + rest
        for s, pair in enumerate(3 * np.arange(1000) + solution.policy.to_array()):
            down, up = (
                g * decimal.Decimal(chances[pair] @ (targets[pair] == s + by)) for by in (-1, 1)
            )
            pivot = 1 - g + up + down * (1 - share)
            share, rest = up / pivot, (down * rest - (s > 0)) / pivot
    assert solution.lower[-1] - 1 <= float(rest) <= solution.upper[-1] + 1


def tried(*question, **options):
    return {entry.method: entry.gave_way for entry in mk.solve(*question, **options).trace}


def test_the_trace_tells_what_gave_way():
    assert tried(mk.examples.random_mdp(1500), mk.Discounted(0.99)) == {
        "Bellman backup": False,
        "backward induction, if acyclic": True,
        "modified policy iteration": False,
    }
    diffusing = tried(slippery_box((70, 70), slip=0.95, ending="terminal"), mk.Discounted(1 - 1e-8))
    assert diffusing["Gauss-Seidel"]
    assert not diffusing["modified policy iteration"]


def test_a_named_method_is_traced_round_by_round_and_nothing_gives_way_to_it():
    solution = mk.solve(mk.examples.queue(), method="value_iteration")
    assert [entry[:2] for entry in solution.trace] == [("value iteration", solution.rounds)]
    assert not any(tried(mk.examples.gambler(20), mk.Reach(20), method="policy_iteration").values())
    assert "QMDP" in tried(mk.examples.tiger(), method="qmdp")


@pytest.mark.parametrize(
    ("objective", "method"),
    [
        (mk.Horizon(30), "backward induction"),
        (mk.Total(), "topological value iteration"),
        (mk.Reach(8), "graph analysis"),
        (mk.Average(), "best bias"),
        (mk.Discounted(1 - 2**-53), "Bellman backup"),
    ],
)
def test_every_objective_leaves_a_trace_that_later_questions_do_not_change(objective, method):
    solution = mk.solve(mk.examples.gambler(8), objective)
    assert method in [entry.method for entry in solution.trace]
    assert all(entry.calls >= 1 and entry.seconds >= 0 for entry in solution.trace)
    assert solution.at(7).trace == solution.trace


def test_a_subclass_of_an_objective_is_solved_as_its_base():
    class Yearly(mk.Discounted):
        pass

    assert mk.solve(mk.MRP([[1]], [1]), Yearly(0.5)).values == pytest.approx([2])


@pytest.mark.parametrize("objective", [mk.CostToReach("corner"), mk.Total()])
@pytest.mark.parametrize("method", ["topological value iteration", "perturbed policy iteration"])
def test_an_undiscounted_method_alone_meets_the_bellman_equation(method, objective, monkeypatch):
    monkeypatch.setattr(rational, "_MOST_STATES", -1)
    if method.startswith("topological"):
        monkeypatch.setattr(ssp, "SccSolver", None)
    else:
        monkeypatch.setitem(ssp._SWEEP_BUDGETS, "auto", ssp.SweepBudget(0.0, 0.0))
    monkeypatch.setattr(ssp, "direct_policy_iteration", lambda *_: None)
    model = slippery_box((12, 12), slip=0.2, ending="terminal")
    if isinstance(objective, mk.CostToReach):
        model = model.replace(rewards=np.ones((144, 4)))
    solution = mk.solve(model, objective)
    best = solution.q.min(axis=1) if solution.minimize else solution.q.max(axis=1)
    assert best == pytest.approx(solution.values, rel=1e-5)
    assert (method, False) in [(entry.method, entry.gave_way) for entry in solution.trace]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("most_actions", "rows"), [(8, None), (150, None), (8, 9), (150, 9)])
def test_skipping_pairs_changes_no_bit_of_a_backup_even_among_ties(seed, most_actions, rows):
    rng = np.random.default_rng(seed)
    first_pair = np.append(0, rng.integers(1, most_actions + 1, 60).cumsum())
    length, count = 32 if most_actions < 9 else 2, first_pair[-1]
    shared = rows and rng.integers(rows, size=count)
    first = length * np.arange((rows or count) + 1)
    moves = first, rng.integers(60, size=first[-1]), np.full(first[-1], 1 / length)
    pairs = Pairs.of(*moves, first_pair=first_pair, row_of_pair=shared)
    rewards = rng.integers(3, size=count) + rng.integers(-9, 1, count // 40 + 1).repeat(40)[:count]
    operator, values = bellman.Bellman(pairs, DoubleDouble(rewards * 1.0), 0.9), np.zeros(60)
    assert len(operator._q_bounds) < count or most_actions < 9
    for _ in range(30):
        step, q = operator.backup(values), rewards + 0.9 * pairs.expect(values)
        each = np.split(q, first_pair[1:-1])
        assert step.Tv.tolist() == [own.max() for own in each]
        assert (step.choices - first_pair[:-1]).tolist() == [own.argmax() for own in each]
        near = np.flatnonzero(q >= (step.Tv - 0.5)[pairs.state_of_pair()])
        assert operator.near_best(step, 0.5, near[:0]).tolist() == near.tolist()
        values = step.Tv + (rng.random(60) < 0.02)


def test_values_settle_outwards_from_all_the_states_of_a_goal():
    layer = slippery_box((40, 40), slip=0.1, ending="terminal")
    moves, rewards, states = layer.to_arrays()[:3]
    ends = np.tile(layer.terminal, 3)
    layers = sp.block_diag([moves] * 3, "csr"), np.tile(rewards, 3)
    model = mk.MDP.from_pairs(*layers, np.r_[states, states + 1600, states + 3200], terminal=ends)
    solution = mk.solve(model, mk.Discounted(0.999))
    assert solution.rounds <= 5
    alone = mk.solve(layer, mk.Discounted(0.999), method="policy_iteration").values
    assert solution.values == pytest.approx(np.tile(alone, 3), rel=1e-5)
