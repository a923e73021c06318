"""Hidden chains and a POMDP whose truth is known, to fit from their own episodes."""

import numpy as np

import markovkit as mk


def random_hmm(seed):
    """Two to six states, slow or quick to change, with symbols or one to three measurements."""
    rng = np.random.default_rng(seed)
    n, staying = rng.integers(2, 7), rng.choice([0.3, 0.7, 0.9])
    chain = mk.Chain(staying * np.eye(n) + (1 - staying) * rng.dirichlet(np.full(n, 0.7), n))
    if seed % 2:
        return mk.HMM(chain, rng.dirichlet(np.full(rng.integers(n, 13), 0.4), n))
    shape = n, rng.integers(1, 4)
    return mk.HMM(chain, mk.Gaussian(rng.normal(0, 2, shape), rng.uniform(0.4, 1.5, shape)))


def lead_over_the_truth(seed, steps=2000):
    """How much likelier the default fit is than the model that made the data."""
    truth = random_hmm(seed)
    seen = mk.simulate(truth, episodes=1, steps=steps, seed=seed)[0].observations
    return mk.fit(seen, hidden=len(truth.states)).log_likelihood - truth.log_likelihood(seen)


def maintenance():
    """A machine wears unseen. Running it tells little, and an inspection much."""
    mdp = mk.MDP.from_action_matrices(
        {
            "inspect": np.eye(3),
            "repair": [[1, 0, 0], [0.95, 0.05, 0], [0.9, 0.05, 0.05]],
            "run": [[0.9, 0.09, 0.01], [0, 0.8, 0.2], [0, 0, 1]],
        },
        [[-1, -15, 10], [-1, -15, 5], [-1, -20, -10]],
        states=["good", "worn", "broken"],
        start="good",
        discount=0.95,
    )
    vague = [[0.7, 0.2, 0.1], [0.3, 0.5, 0.2], [0.1, 0.3, 0.6]]
    sharp = 0.05 + 0.85 * np.eye(3)
    return mk.POMDP(mdp, [sharp, vague, vague], names=["calm", "humming", "rattling"])


def true_value(truth, policy, episodes=2000, steps=120):
    """What a policy earns in the true POMDP, while it keeps its beliefs by its own model."""

    def arrays(pomdp):
        n, count = len(pomdp.states), len(pomdp.actions)
        moves, rewards, *_ = pomdp.mdp.to_arrays()
        sights = pomdp.emissions.probabilities.reshape(count, n, -1)
        return moves.toarray().reshape(n, count, n), rewards.reshape(n, count), sights

    def draw(rows):
        return (rows.cumsum(axis=1)[:, :-1] < rng.random((len(rows), 1))).sum(axis=1)

    rng, total = np.random.default_rng(0), 0.0
    (moves, rewards, sights), (own_moves, _, own_sights) = arrays(truth), arrays(policy.model)
    state = draw(np.tile(truth.start, (episodes, 1)))
    belief = np.tile(policy.model.start, (episodes, 1))
    for step in range(steps):
        action = policy.actions[(belief @ policy.vectors.T).argmax(axis=1)]
        total += truth.discount**step * rewards[state, action].mean()
        state = draw(moves[state, action])
        seen = draw(sights[action, state])
        belief = np.einsum("es,set->et", belief, own_moves[:, action]) * own_sights[action, :, seen]
        belief /= belief.sum(axis=1, keepdims=True)
    return total


def gap_closed(seed, noise=0.0):
    """From 2,000 random episodes: the share of the way from that policy's value to the best."""
    truth = maintenance()
    log = mk.simulate(truth, "uniform", episodes=2000, steps=30, seed=seed).to_frame()
    blur = noise * np.random.default_rng(seed).standard_normal(len(log))
    log = log.select("episode", "action", "observation", reward=log["reward"] + blur)
    learned = mk.fit(log, hidden=3, discount=truth.discount).model
    best, found = (true_value(truth, mk.solve(one, rtol=1e-2).policy) for one in (truth, learned))
    chance = mk.evaluate(truth.mdp, "uniform").start.value
    return (found - chance) / (best - chance)
