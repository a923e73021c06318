import pickle
from fractions import Fraction

import numpy as np
import polars as pl
import pytest
from command_line import answer
from scipy.sparse import csr_array

import markovkit as mk


def drawn(seed):
    """Arrays by step. Eighths are stored as they are, and some actions are out at some steps."""
    rng = np.random.default_rng(seed)
    steps, states, actions = rng.integers(1, 7), rng.integers(2, 5), rng.integers(1, 4)
    p = rng.multinomial(8, rng.dirichlet(np.ones(states) / 2, (steps, states, actions))) / 8
    shape = p.shape[: 2 + seed % 3]
    r = rng.normal(size=shape) * 10.0 ** rng.integers(-8, 9, shape if seed % 2 else 1)
    if r.ndim == 3:
        r[:, :, 1:][rng.random(r[:, :, 1:].shape) < 0.3] = -np.inf
    return p, np.abs(r) if seed % 5 == 0 and r.ndim != 3 else r, [states - 1] * (seed % 4 == 0)


def exact(p, r, ends, discount, final, choose, held=()):
    """The values from each step on. `choose(step, state, q)` gives a state's."""
    stages = [[Fraction(x) for x in final]]
    for t in reversed(range(len(p))):
        later, values = stages[0], []
        for s in range(len(final)):
            if s in held or s in ends:
                values.append(later[s] if s in held else Fraction(r[t, s] if r.ndim == 2 else 0))
                continue
            q = {}
            for a, row in enumerate(p[t, s]):
                paid = np.broadcast_to(r[t, s] if r.ndim == 2 else r[t, s, a], row.shape)
                if np.isfinite(paid).all():
                    terms = zip(map(Fraction, row), map(Fraction, paid), later, strict=True)
                    q[a] = sum(x * (y + Fraction(discount) * v) for x, y, v in terms)
            values.append(choose(t, s, q))
        stages.insert(0, values)
    return stages


def encloses(solution, stages):
    return all(
        Fraction(low) <= truth <= Fraction(high)
        for step, values in enumerate(stages)
        for low, truth, high in zip(
            solution.at(step).lower, values, solution.at(step).upper, strict=True
        )
    )


@pytest.mark.parametrize("seed", range(90))
def test_the_bounds_hold_at_every_step_and_the_policy_earns_them(seed):
    p, r, ends = drawn(seed)
    steps, count, discount = len(p), p.shape[1], [1.0, 0.9, 0.3][seed // 3 % 3]
    # An item that is not a plain array takes the way through the constructor.
    items = [item.view(np.recarray) for item in p] if seed % 7 < 3 else p
    model = mk.MDP.by_step(items, r, terminal=ends)
    final = np.where(np.isin(np.arange(count), ends), 0, np.arange(count) / 3)
    objective, terms = mk.Horizon(steps, discount, final), (p, r, ends, discount, final)
    best = mk.solve(model, objective, rtol=1e-14 if seed % 2 else None, seconds=60)
    assert encloses(best, exact(*terms, lambda t, s, q: max(q.values())))
    earned = exact(*terms, lambda t, s, q: q[best.policy.at(t)[s]])
    assert encloses(best, earned)
    assert encloses(mk.evaluate(model, best.policy, objective), earned)
    uniform = exact(*terms, lambda t, s, q: sum(q.values()) / len(q))
    assert encloses(mk.evaluate(model, "uniform", objective), uniform)
    last = best.at(steps - 1)
    assert last.q.max(axis=1) == pytest.approx(last.values, rel=1e-6)
    rest = mk.Horizon(1, discount, final)
    assert encloses(mk.solve(last.model, rest), earned[-2:])
    assert encloses(mk.evaluate(last.model, last.policy, rest), earned[-2:])


@pytest.mark.parametrize("seed", range(0, 60, 3))
@pytest.mark.parametrize("pick", [min, max])
def test_the_chance_of_reaching_in_time_is_enclosed(seed, pick):
    p, r, ends = drawn(seed)
    final, avoid = np.arange(p.shape[1]) == 0, [1] * (seed % 9 == 0)
    model = mk.MDP.by_step(p, terminal=ends)
    found = mk.solve(model, mk.Reach(0, avoid, within=len(p)), minimize=pick is min)
    terms = p, 0 * r, [], 1, final.astype(float)
    assert encloses(found, exact(*terms, lambda t, s, q: pick(q.values()), [0, *avoid, *ends]))


def test_rewards_that_cancel_to_nothing_converge():
    model = mk.MRP.by_step(lambda t: [[1]], [[0], [0.1], [-0.1]])
    assert mk.solve(model).lower <= 0 <= mk.solve(model).upper


def test_out_of_time_the_bounds_are_still_true():
    p, r, _ = drawn(3)
    model = mk.MDP.by_step(p, r)
    late, whole = mk.solve(model, seconds=1e-9), mk.solve(model)
    assert ((late.lower <= whole.values) & (whole.values <= late.upper)).all()


def test_a_function_may_fill_one_array_again_and_again():
    for count in (2, 20):
        buffer = np.zeros((count, count))

        def moves(step, buffer=buffer):
            buffer[:] = 0
            buffer[:, step // 2 % 2] = 1
            return buffer

        for form in (moves, lambda step, moves=moves: csr_array(moves(step))):
            path = mk.simulate(mk.Chain.by_step(form, 5, start=1), episodes=1)[0]
            assert path.states == [1, 0, 0, 1, 1, 0]


def large_forms(p):
    """Each way to give these matrices that is copied block by block."""
    wide = [csr_array(x) for x in p]
    for x in wide:
        x.indices, x.indptr = x.indices.astype(np.int64), x.indptr.astype(np.int64)
    yield from (p, list(p), p.__getitem__, wide, [csr_array(x) for x in p])
    yield lambda step: p[step].tolist() if step == 2 else np.asfortranarray(p[step])


@pytest.mark.parametrize("reward_shape", [(6, 20), (6, 20, 20)])
def test_large_steps_are_copied_whatever_their_form(reward_shape, monkeypatch):
    monkeypatch.setattr("markovkit.models.build.from_steps._FIRST_ROOM", 500)
    rng = np.random.default_rng(0)
    p = rng.multinomial(64, np.full(20, 0.05), (4, 20))[[0, 1, 0, 2, 3, 1]] / 64
    rewards, truth = rng.random(reward_shape), np.zeros(20)
    for moves, paid in zip(p[::-1], rewards[::-1], strict=True):
        truth = (moves * (paid.reshape(20, -1) + truth)).sum(axis=1)
    models = [mk.MRP.by_step(form, rewards) for form in large_forms(p)]
    p[:] = rewards[:] = 0
    for model in models:
        assert mk.solve(model).values == pytest.approx(truth, rel=1e-12)


@pytest.mark.parametrize("row", [(0.5, 0.4), (1.5, -0.5), (1, np.nan), (1, -0.25)])
def test_a_fault_in_a_large_step_is_named_whatever_its_form(row):
    p = np.array([np.eye(20)] * 4)
    p[3, 1, :2] = row
    for form in large_forms(p):
        with pytest.raises(mk.ModelError, match=r"Step 3: .*[Ss]tate 1"):
            mk.Chain.by_step(form, 4)


@pytest.mark.parametrize("target", [-1, 20, 2**32])
def test_a_sparse_step_cannot_lead_outside_the_states(target):
    steps = [csr_array(np.eye(20)) for _ in range(2)]
    steps[1].indices = np.append(target, steps[1].indices[1:])
    with pytest.raises(mk.ModelError, match="Step 1"):
        mk.Chain.by_step(steps)


def test_a_list_of_sparse_matrices_is_pointed_to_by_step():
    with pytest.raises(mk.ModelError, match="use by_step"):
        mk.Chain([csr_array(np.eye(2))] * 2)


@pytest.mark.parametrize("seed", [0, 4, 8, 10])
def test_episodes_earn_the_value_on_average(seed):
    p, r, ends = drawn(seed)
    model = mk.MDP.by_step(p, r, terminal=ends, start=0, discount=0.9)
    for policy in ("uniform", mk.solve(model).policy):
        value = mk.evaluate(model, policy).start.value
        returns = mk.simulate(model, policy, 20_000, seed=1).returns()
        assert abs(returns.mean() - value) <= 4 * returns.std() / 140 + 1e-9 * abs(value)
        found = mk.monte_carlo(model, policy, 2000, seed=1, confidence=0.9999)
        assert found.lower <= value <= found.upper


@pytest.mark.parametrize("seed", [1, 2, 4, 8])
@pytest.mark.parametrize("suffix", ["csv", "npz", "pickle"])
def test_a_model_comes_back_from_a_file(seed, suffix, tmp_path):
    p, r, ends = drawn(seed)
    model, path = mk.MDP.by_step(p, r, terminal=ends), tmp_path / f"model.{suffix}"
    if suffix == "pickle":
        again = pickle.loads(pickle.dumps(model))
    else:
        mk.write(model, path)
        again = mk.read(path, by_step=suffix == "csv")
        states = answer(f"solve {path} --by-step")["states"]
        assert [row["value"] for row in states] == pytest.approx(mk.solve(model).values)
    assert isinstance(again, mk.MDP)
    assert mk.solve(again).values == pytest.approx(mk.solve(model).values)


def table(steps=(0, 0, 1, 1), chances=(1, 1, 1, 1)):
    moves = {"state": [*"abab"], "next_state": [*"baaa"], "probability": list(chances)}
    return mk.Chain.from_table(pl.DataFrame({"step": steps, **moves}), by_step=True, start="a")


def test_the_rows_of_step_t_govern_the_move_from_it():
    assert mk.cohort(table(), 2).trace.tolist() == [[1, 0], [0, 1], [1, 0]]


STAY = [[1, 0], [0, 1]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: table([0, 0, 2, 2]), "step 1 is missing"),
        (lambda: table([1, 1, 2, 2]), "step 0 is missing"),
        (lambda: table([0, 0, 1, 2]), "step 1 is missing for state 'b'"),
        (lambda: table(chances=[1.0, 1, 1, 0.5]), r"step 1.*'b'"),
        (lambda: mk.solve(table(), mk.Reach("b", within=3)), "step 2 is missing"),
        (lambda: mk.simulate(table(), steps=3), "step 2 is missing"),
        (lambda: mk.cohort(table(), 3), "step 2 is missing"),
        (lambda: mk.MRP.by_step([STAY] * 3, [[0, 1]] * 2), "Step 2 is missing from the rewards"),
        (lambda: mk.Chain.by_step({0: STAY, 2: STAY}), "Step 1 is missing"),
        (lambda: mk.Chain.by_step([STAY, [[1, 0], [0, 0.5]]]), "Step 1: .*0.5"),
        (lambda: mk.Chain.by_step([STAY, [[1]]]), "Step 1 has the states"),
        (lambda: mk.Chain.by_step(lambda step: STAY), "steps="),
        (lambda: mk.MRP.by_step([STAY] * 2, [0, 1]), "lambda step"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(mk.ModelError, match=message):
        call()


@pytest.mark.parametrize(
    "call",
    [
        lambda m: mk.solve(m, mk.Discounted(0.9)),
        lambda m: mk.solve(m, mk.Reach(0)),
        lambda m: mk.solve(m, mk.Average()),
        lambda m: mk.iterates(m, mk.Discounted(0.9)),
        lambda m: mk.learn(m, mk.QLearning(), steps=10),
        lambda m: mk.report(m, "never.html"),
        lambda m: mk.write(m, "never.drn"),
        lambda m: mk.return_variance(m, "uniform"),
        lambda m: mk.TreeSearch(m),
        lambda m: m.follow("uniform"),
        lambda m: m.to_arrays(),
        lambda m: mk.Chain.by_step([STAY], rates=True),
        lambda m: mk.chains.stationary(table()),
        lambda m: mk.chains.mixing_time(table()),
        lambda m: mk.chains.hitting_time(table(), "b"),
        mk.to_env,
        mk.plot,
    ],
)
def test_what_is_not_served_is_refused(call):
    with pytest.raises(mk.ModelError, match="changes with the step"):
        call(mk.MDP.by_step(*drawn(1)[:2], start=0, discount=0.9))


@pytest.mark.parametrize("steps", [3, 400])
def test_a_stock_with_rows_that_repeat_is_worth_what_a_plain_loop_says(steps, tmp_path):
    count, rng = 60, np.random.default_rng(0)
    p = np.zeros((count, 3, count))
    for state, order, demand in np.ndindex(count, 3, 4):
        p[state, order, np.clip(state + order - demand, 0, count - 1)] += 0.25
    r, values, chances = rng.random((steps, count, 3)), np.zeros(count), np.eye(count)[0]
    for step in reversed(range(steps)):
        values = np.append(0, (r[step] + p @ values).max(axis=1)[1:])
        chances = np.append(1, (p @ chances).min(axis=1)[1:])
    for items in ([p] * steps, np.array([p] * steps)):
        mk.write(mk.MDP.by_step(items, r, terminal=0, start=5), tmp_path / "stock.npz")
        best = mk.solve(model := mk.read(tmp_path / "stock.npz"))
        assert best.values == pytest.approx(values)
        least = mk.solve(model, mk.Reach(0, within=steps), minimize=True)
        assert least.values == pytest.approx(chances)
        assert mk.cohort(model, steps, best.policy).totals["reward"] == pytest.approx(values[5])
        assert values[5] == pytest.approx(mk.monte_carlo(model, best.policy, seed=0).value, 0.1)
