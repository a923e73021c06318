"""Hunt for a false bound, with a checker that shares no code with markovkit."""

import random
import traceback
import warnings
from unittest.mock import patch

import markovkit as mk
from hunt.checks import Failure
from hunt.doubt import doubt_case
from hunt.ending import ending_case
from hunt.hidden import hidden_case
from hunt.large import large_case
from hunt.small import plateau_case, small_case
from markovkit import tuning
from markovkit.bounds import bellman

FAMILIES = {
    "small": small_case,
    "large": large_case,
    "hidden": hidden_case,
    "doubt": doubt_case,
    "plateau": plateau_case,
    "ending": ending_case,
}


def fault_in(family, number):
    """What went wrong with the model of this number, or None."""
    asked = [""]

    def describe(q, options, what):
        shown = {k: f"~{abs(v).max():.0e}" if k == "warm_start" else v for k, v in options.items()}
        asked.append(f"{what}, {tuple(q)}, {shown}".replace("frozenset", ""))

    # Every other small model takes the routes of the large ones.
    routes = patch.object(tuning, "SMALL_STATES", tuning.SMALL_STATES * (number % 2))
    few, groups = bellman._FEW_TRANSITIONS * (number % 4), number % 8 // 4
    least = {"_LEAST_GROUPS": 1, "_LEAST_BITS": 1} if groups else {}
    skipping = patch.multiple(bellman, _FEW_TRANSITIONS=few, **least)
    try:
        with routes, skipping, warnings.catch_warnings(action="ignore", category=mk.ModelNote):
            FAMILIES[family](random.Random(number), describe)
    except Failure as failure:
        return f"{failure.args[0]}: {family} {number}, {asked[-1]}: {failure.args[1]}"
    except Exception:
        return f"crash: {family} {number}, {asked[-1]}\n{traceback.format_exc(-3)}"
    return None
