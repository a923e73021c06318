"""A model in the model checkers' terms, and a remark that holds whatever they have no place for."""

import json
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from markovkit.errors import ModelError, note
from markovkit.formats.explicit import INIT, UNNAMED, ExplicitModel, model_of
from markovkit.formats.integrity import require
from markovkit.formats.stored_names import MALFORMED, StoredNames, encode_names
from markovkit.models.build.draft import Draft
from markovkit.models.model import Model
from markovkit.models.names import Names, all_plain, listing
from markovkit.models.rewards import Reward
from markovkit.numerics.arrays import Floats, Integers, Mask, offsets_from, row_indices
from markovkit.numerics.double_double import DoubleDouble

_NONE = r"(?!)"  # matches nothing


class Export:
    """`unfit_word` and `unfit_label` match the characters that the format cannot hold in a name.

    `changes` has a sentence for each change to the process, and `renamed` the names that changed.
    """

    def __init__(self, model: Model, *, unfit_word: str = _NONE, unfit_label: str = _NONE) -> None:
        _check_timing(model)
        self.model = model
        self.changes: list[str] = []
        self.renamed: list[str] = []
        self.initial = np.ones(len(model.states), np.bool_)
        if model.start is not None:
            self.initial = model.start > 0
        keeps_init = INIT in model.labels and np.array_equal(model.labels[INIT], self.initial)
        self.labels = self._spell(model.labels, unfit_label, () if keeps_init else [INIT])
        self.rewards = self._spell(model.rewards, unfit_word)
        self.actions = self._spell(model.actions, unfit_word, UNNAMED)
        self.explicit = self._merged(self._without_ends())

    def averaged(self, reward: Reward) -> Reward:
        """For a reader that takes rewards of states and pairs alone."""
        if reward.of_outcome is None:
            return reward
        first, weights = self.explicit.first_outcome, self.explicit.probabilities
        means = self._means(reward.of_outcome, weights, first[:-1], np.diff(first))
        return Reward(reward.of_state, means if reward.of_pair is None else means + reward.of_pair)

    def remark(self) -> dict[str, Any]:
        """What `restored` needs to give back the model as it was."""
        model = self.model
        named = not model.states.are_positions
        return {
            "count": len(model.states),
            "states": encode_names(model.states).tobytes().decode() if named else None,
            "actions": encode_names(model.actions).tobytes().decode(),
            "words": self.actions,
            "labels": dict(zip(self.labels, model.labels, strict=True)),
            "rewards": dict(zip(self.rewards, model.rewards, strict=True)),
            "terminal": np.flatnonzero(model.terminal).tolist(),
            "start": None if model.start is None else model.start[self.initial].tolist(),
            "discount": model.discount,
            "costs": model.costs,
        } | ({} if model.rates is None else {"idle": _idle_states(model, model.rates).tolist()})

    def warn(self, path: Path) -> None:
        model, sentences = self.model, list(dict.fromkeys(self.changes))
        if self.renamed:
            sentences.insert(0, f"Other tools will see names changed to {listing(self.renamed)}.")
        unseen = {
            "the discount": model.discount is not None,
            "the weights of the start states": model.start is not None
            and np.ptp(model.start[self.initial]) > 0,
            "that the rewards are costs": model.costs,
            "the names of the states": not model.states.are_positions,
        }
        if hidden := [what for what, holds in unseen.items() if holds]:
            sentences.append(f"Only markovkit will read {', '.join(hidden)}.")
        if sentences:
            message = f"{path} has no place for some of the model. {' '.join(sentences)}"
            note(message)

    def _spell(self, names: Iterable[Any], unfit: str, reserved: Iterable[str] = ()) -> list[str]:
        """A different word for each name, and the name itself wherever that can be."""
        texts, taken = [str(name) for name in names], set(reserved)
        words = [re.sub(unfit, "_", text) or "_" for text in texts]
        for at in sorted(range(len(words)), key=lambda at: words[at] != texts[at]):
            while words[at] in taken:
                words[at] += f"_{at}"
            taken.add(words[at])
        self.renamed += [word for word, text in zip(words, texts, strict=True) if word != text]
        return words

    def _without_ends(self) -> ExplicitModel:
        """Terminal states stay put. One that earns moves on to an added state, so it earns once."""
        model, draft = self.model, self.model._to_draft()
        count, ends = len(model.states), np.flatnonzero(model.terminal)
        earns = np.zeros(len(ends), np.bool_)
        for reward in model.rewards.values():
            earns |= reward.of_state is not None and reward.of_state[ends] != 0
        targets, added = np.where(earns, count, ends), int(earns.any())
        if added:
            self.changes.append(f"Terminal states that earn lead to an added state {count}.")
            ends, targets = np.append(ends, count), np.append(targets, count)

        def longer(of_state: Floats | Mask | None) -> Any:
            return None if of_state is None else np.pad(of_state, (0, added))

        codes, weights, rewards = draft.action_of_pair, draft.probabilities, draft.rewards
        if model.rates is not None:
            # Storm needs a move from every state, so it too gives a loop at the rate 1.
            weights = np.where(weights == 0, 1.0, weights)
            rewards = {name: _accruing_by_state(each, draft) for name, each in rewards.items()}
        labels = {INIT: self.initial} | dict(zip(self.labels, model.labels.values(), strict=True))
        explicit = ExplicitModel(
            offsets_from(np.bincount(draft.state_of_pair, minlength=count + added)),
            draft.first_outcome.astype(np.int64),
            draft.targets,
            weights,
            None if codes is None else (self.actions, codes.astype(np.int32)),
            {
                word: replace(reward, of_state=longer(reward.of_state))
                for word, reward in zip(self.rewards, rewards.values(), strict=True)
            },
            {word: longer(mask) for word, mask in labels.items()},
            has_rates=model.rates is not None,
            lower=draft.lower,
        )
        return explicit.with_sure_pairs(ends, targets) if len(ends) else explicit

    def _merged(self, explicit: ExplicitModel) -> ExplicitModel:
        """Each row with its targets in order and none repeated, as Storm's matrices need."""
        pair = row_indices(explicit.first_outcome)
        keys = pair * np.int64(explicit.n_states) + explicit.targets
        if (keys[1:] > keys[:-1]).all():
            return explicit
        order = np.argsort(keys, kind="stable")
        starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
        weights, sizes = explicit.probabilities[order], np.diff(starts, append=len(order))
        for name, reward in explicit.rewards.items():
            if reward.of_outcome is not None:
                means = self._means(reward.of_outcome[order], weights, starts, sizes)
                explicit.rewards[name] = replace(reward, of_outcome=means)

        def added(numbers: Floats) -> Floats:
            return np.add.reduceat(numbers, starts).clip(max=np.inf if explicit.has_rates else 1)

        return replace(
            explicit,
            first_outcome=np.searchsorted(starts, explicit.first_outcome),
            targets=explicit.targets[order[starts]],
            probabilities=added(weights),
            lower=None if explicit.lower is None else added(explicit.lower[order]),
        )

    def _means(self, amounts: Floats, weights: Floats, starts: Any, sizes: Any) -> Floats:
        """The mean of each run of outcomes, exact where they all earn the same."""
        first: Floats = amounts[starts]
        same = np.logical_and.reduceat(amounts == np.repeat(first, sizes), starts)
        if same.all():
            return first
        if self.model.has_intervals:
            raise ModelError(
                "This format would hold only the mean of rewards that depend on the outcome, and "
                "under intervals they have no one mean. Write .npz or a table."
            )
        self.changes.append(
            "Rewards that depend on the outcome were averaged, which keeps every expected value."
        )
        return np.where(same, first, DoubleDouble(amounts).means(offsets_from(sizes), weights).high)


def _check_timing(model: Model) -> None:
    problem = None
    if model.durations is not None:
        problem = "durations"
    elif model.rates is not None and model.actions:
        problem = "a model with both rates and actions, unless a policy is fixed by model.follow"
    elif model.rates is not None:
        for reward in model.rewards.values():
            if reward.of_state is not None and reward.of_state[model.terminal].any():
                problem = "a reward that a terminal state earns once, in a model with rates"
    if problem:
        raise ModelError(f"DRN and UMB have no place for {problem}. Write .npz or a table.")


def _accruing_by_state(reward: Reward, chain: Draft) -> Reward:
    """A pair's reward accrues for us, but the model checkers would pay it at each jump."""
    if reward.of_pair is None:
        return reward
    amounts = np.zeros(len(chain.states)) if reward.of_state is None else reward.of_state.copy()
    amounts[chain.state_of_pair] += reward.of_pair
    return Reward(amounts, None, reward.of_outcome)


def _idle_states(chain: Model, rates: Floats) -> Integers:
    first, outcomes, _, _ = chain.pairs.transitions()
    return np.asarray(row_indices(first)[rates[outcomes] == 0])


def restored(
    explicit: ExplicitModel, remark: str | bytes, place: str, options: dict[str, Any]
) -> Model:
    try:
        saved = json.loads(remark)
        draft, keywords = _draft(explicit, saved, place), _keywords(explicit, saved)
    except MALFORMED:
        raise ModelError(
            f"{place}: markovkit's remark does not fit the model, so one of them was edited. "
            "Delete the remark to read the file as other tools do."
        ) from None
    if "terminal" in options:
        ends = options.pop("terminal")
        return model_of(draft, keywords | options).replace(terminal=ends)
    return model_of(draft, keywords | options)


def _draft(explicit: ExplicitModel, saved: dict[str, Any], place: str) -> Draft:
    count, rewards = saved["count"], {}
    require(explicit.n_states - count in (0, 1))
    draft, states = replace(explicit, actions=None).draft(), Names(range(count))
    if saved["states"] is not None:
        states = Names(StoredNames(np.frombuffer(saved["states"].encode(), np.uint8), count, place))
    for word, reward in draft.rewards.items():
        of_state = None if reward.of_state is None else reward.of_state[:count]
        rewards[saved["rewards"].get(word, word)] = replace(reward, of_state=of_state)
    draft = replace(draft, states=states, rewards=rewards)
    if idle := saved.get("idle"):
        loops, rates = draft.first_outcome[idle], draft.probabilities.copy()
        require(np.array_equal(draft.targets[loops], idle))
        require(not any(paid[loops].any() for paid in draft.by_outcome().values()))
        rates[loops] = 0
        draft = replace(draft, probabilities=rates)
    if explicit.actions is not None:
        words, codes = explicit.actions
        known = {word: action for action, word in enumerate(saved["words"])}
        actions = np.array([known.get(word, -1) for word in words], np.int32)[codes]
        require(np.isin(draft.state_of_pair[actions < 0], [*saved["terminal"], count]).all())
        names = all_plain(json.loads(saved["actions"]))
        are_positions = names == list(range(len(known)))
        listed = Names.checked(range(len(known)) if are_positions else names, "action", len(known))
        draft = replace(draft, actions=listed, action_of_pair=actions)
    if count < explicit.n_states:  # without the state that `Export` added
        draft = draft.take(np.arange(explicit.first_pair[count]))
    return draft


def _keywords(explicit: ExplicitModel, saved: dict[str, Any]) -> dict[str, Any]:
    count, ends = saved["count"], np.array(saved["terminal"], np.int64)
    first, last = (explicit.first_outcome[explicit.first_pair[at]] for at in (ends, ends + 1))
    require((last - first == 1).all())
    require(((explicit.targets[first] == ends) | (explicit.targets[first] == count)).all())
    terminal = np.zeros(count, np.bool_)
    terminal[ends] = True
    labels = {name: np.zeros(count, np.bool_) for name in saved["labels"].values()}
    for word, mask in explicit.labels.items():
        if word != INIT or word in saved["labels"]:
            labels[saved["labels"].get(word, word)] = mask[:count]
    start, initial = None, explicit.labels[INIT][:count]
    if saved["start"] is not None or not initial.all():
        start = np.zeros(count)
        start[initial] = saved["start"] or 1
    kept = {name: saved[name] for name in ("discount", "costs")}
    return {"labels": labels, "terminal": terminal, "start": start, **kept}
