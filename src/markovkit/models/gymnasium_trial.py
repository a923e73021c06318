"""Check that a Gymnasium environment steps as its table `P` says."""

from collections import Counter
from collections.abc import Mapping
from copy import deepcopy
from math import isclose
from typing import Any

from markovkit.errors import ModelError
from markovkit.models.names import listing, plain

_TRIAL_STEPS = 1000
_TRIAL_EPISODE = 50  # steps, so that at least 20 starts are seen


def title_of(env: Any) -> str:
    return str(getattr(env.spec, "id", type(env.unwrapped).__name__))


def entries_of(table: Any) -> Any:
    """`P` and each state's part of it may be a mapping or a list."""
    return table.items() if isinstance(table, Mapping) else enumerate(table)


def try_steps(env: Any, table: Any) -> list[Any]:
    """Check steps of a copy, wrappers and all, against `P`. Returns where its episodes began."""
    try:
        trial = deepcopy(env, {id(table): table})
    except TypeError as error:
        raise ModelError(f"Cannot copy {title_of(env)} ({error}). Give a newly made one.") from None
    trial.unwrapped.render_mode = None
    rows_of = {state: list(entries_of(rows)) for state, rows in entries_of(table)}
    visits: Counter[Any] = Counter()
    starts: list[Any] = []
    state, is_over = None, True
    for step in range(_TRIAL_STEPS):
        if is_over or step % _TRIAL_EPISODE == 0:
            state = plain(trial.reset(seed=None if starts else 0)[0])
            starts.append(state)
        if isinstance(state, Mapping) or not rows_of.get(state):
            raise _disagreement(env, f"it came to {state!r:.60}, which has no actions in `P`")
        action, row = rows_of[state][visits[state] % len(rows_of[state])]  # each in its turn
        visits[state] += 1
        observation, reward, terminated, truncated, _ = trial.step(action)
        after = plain(observation)
        if not any(
            p > 0 and plain(to) == after and isclose(r, reward, rel_tol=1e-6) and ends == terminated
            for p, to, r, ends in row
        ):
            raise _disagreement(
                env,
                f"in state {state!r}, action {action!r} led to {after!r:.60} with reward {reward} "
                f"and terminated={terminated}, but `P` lists {listing(plain(list(row)))}",
            )
        state, is_over = after, terminated or truncated
    return starts


def _disagreement(env: Any, detail: str) -> ModelError:
    return ModelError(
        f"`P` of {title_of(env)} disagrees with `step`: {detail}. If a wrapper changes "
        "observations, actions or rewards, give env.unwrapped; otherwise correct `P`."
    )
