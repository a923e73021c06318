"""Put back what `Export.remark` saved, in a file that markovkit wrote."""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from markovkit.errors import ModelError
from markovkit.formats.checkers.contents import INIT, Contents, model_of
from markovkit.formats.stored_names import StoredNames
from markovkit.models.draft import Draft
from markovkit.models.model import Model
from markovkit.models.names import Names, all_plain


def restored(contents: Contents, remark: str | bytes, place: str, options: dict[str, Any]) -> Model:
    try:
        saved = json.loads(remark)
        draft, keywords = _draft(contents, saved, place), _keywords(contents, saved)
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError):
        raise ModelError(
            f"{place}: markovkit's remark does not fit the model, so one of them was edited. "
            "Delete the remark to read the file as other tools do."
        ) from None
    if "terminal" in options:
        ends = options.pop("terminal")
        return model_of(draft, keywords | options).replace(terminal=ends)
    return model_of(draft, keywords | options)


def _draft(contents: Contents, saved: dict[str, Any], place: str) -> Draft:
    count, rewards = saved["count"], {}
    _require(contents.n_states - count in (0, 1))
    draft, states = replace(contents, actions=None).draft(), Names(range(count))
    if saved["states"] is not None:
        states = Names(StoredNames(np.frombuffer(saved["states"].encode(), np.uint8), count, place))
    for word, reward in draft.rewards.items():
        of_state = None if reward.of_state is None else reward.of_state[:count]
        rewards[saved["rewards"].get(word, word)] = replace(reward, of_state=of_state)
    draft = replace(draft, states=states, rewards=rewards)
    if contents.actions is not None:
        words, codes = contents.actions
        known = {word: action for action, word in enumerate(saved["words"])}
        actions = np.array([known.get(word, -1) for word in words], np.int32)[codes]
        _require(np.isin(draft.state_of_pair[actions < 0], [*saved["terminal"], count]).all())
        names = all_plain(json.loads(saved["actions"]))
        are_positions = names == list(range(len(known)))
        listed = Names.checked(range(len(known)) if are_positions else names, "action", len(known))
        draft = replace(draft, actions=listed, action_of_pair=actions)
    if count < contents.n_states:  # without the state that `Export` added
        draft = draft.take(np.arange(contents.first_pair[count]))
    return draft


def _keywords(contents: Contents, saved: dict[str, Any]) -> dict[str, Any]:
    count, ends = saved["count"], np.array(saved["terminal"], np.int64)
    first, last = (contents.first_outcome[contents.first_pair[at]] for at in (ends, ends + 1))
    _require((last - first == 1).all())
    _require(((contents.targets[first] == ends) | (contents.targets[first] == count)).all())
    terminal = np.zeros(count, np.bool_)
    terminal[ends] = True
    labels = {name: np.zeros(count, np.bool_) for name in saved["labels"].values()}
    for word, mask in contents.labels.items():
        if word != INIT or word in saved["labels"]:
            labels[saved["labels"].get(word, word)] = mask[:count]
    start, initial = None, contents.labels[INIT][:count]
    if saved["start"] is not None or not initial.all():
        start = np.zeros(count)
        start[initial] = saved["start"] or 1
    kept = {name: saved[name] for name in ("discount", "costs")}
    return {"labels": labels, "terminal": terminal, "start": start, **kept}


def _require(holds: object) -> None:
    if not holds:
        raise ValueError
