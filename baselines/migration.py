"""Reads format 1, which held the records of compiled code, as the `state_dict` of today.

There a set of variables was the bits of a number, and a table's key was `bits << 8 | code`.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from baselines.walking.observer import situation_names

# A code below these is a kind, whose advantage the entry holds.
_FAILURES = 64
"""Plus a kind: the share of errands that fail."""
_VALUE = 128


def from_format_1(arrays: Mapping[str, np.ndarray], settings: Mapping[str, Any], legend: Any) -> dict[str, Any]:
    learned: dict[str, Any] = {
        name: array.item() for name, array in arrays.items() if not array.dtype.names and array.shape == (1,)
    }
    learned |= {"values": [], "uses": [], "failure_rates": [], "replay_draws": learned.get("draws", 0) // 2}
    entries = arrays["entries"][1:].tolist() if "entries" in arrays else []
    if settings.get("over") == "moves":
        return learned | {
            "pairs": [(key, value, reward, after, bool(ended)) for key, _, after, ended, value, reward in entries]
        }

    def names(bits: int) -> list[str]:
        return [name for bit, name in enumerate(situation_names(legend)) if bits >> bit & 1]

    for key, count, after, won, value, reward in entries:
        bits, code = divmod(key, 256)
        if code == _VALUE:
            learned["values"].append((names(bits), value))
        elif code >= _FAILURES:
            learned["failure_rates"].append((legend.kinds[code - _FAILURES], names(bits), value, count))
        else:
            learned["uses"].append((legend.kinds[code], names(bits), value, count, reward, names(after), bool(won)))
    if "effects" in arrays:
        learned["by_use"], learned["by_entering"] = arrays["effects"].T.tolist()
    if len(arrays.get("coefficients", ())):
        learned["weights"] = dict(zip(legend.kinds, arrays["coefficients"], strict=True))
        learned["covariance"] = dict(zip(legend.kinds, arrays["covariance"], strict=True))
    if "clock" in arrays:
        learned["model"] = _causal_model(arrays, legend, names)
    return learned


def _causal_model(arrays: Mapping[str, np.ndarray], legend: Any, names: Any) -> dict[str, Any]:
    steps, uses, live, prize = arrays["clock"].item()
    outcomes = ["reward", *legend.table.names("item", "timer")]
    kinds = {}
    for k, (count, fitted, levels, changed, _, passed) in enumerate(arrays["histories"].tolist()):
        if not 0 <= fitted <= count <= arrays["trials"].shape[1]:
            raise ValueError("It counts more trials than it holds.")
        kinds[legend.kinds[k]] = {
            "trials": [
                (
                    names(situation),
                    reward,
                    names(moved),
                    step,
                    level,
                    [o for n, o in enumerate(outcomes) if odd >> n & 1],
                )
                for situation, moved, level, odd, step, reward in arrays["trials"][k, :count].tolist()
            ],
            "fitted": fitted,
            "levels": arrays["rewards"][k, :levels].tolist(),
            "starts": {
                outcome: start
                for outcome, start in zip(outcomes, arrays["mechanisms"]["start"][k].tolist(), strict=True)
                if outcome == "reward" or outcome in names(changed)
            },
            "passes": [
                (names(situation), reward, names(moved), step)
                for situation, moved, _, _, step, reward in _oldest_first(arrays["passes"][k], passed)
            ],
        }
    recent = _oldest_first(arrays["recent"], uses)
    return {
        "steps": steps,
        "uses": uses,
        "live": names(live),
        "prize": prize,
        "kinds": kinds,
        "recent": [(legend.kinds[kind], names(situation), step) for kind, situation, step, _ in recent],
        "timers": dict(zip(legend.timers, arrays["timers"].tolist(), strict=True)),
    }


def _oldest_first(ring: np.ndarray, written: int) -> list[Any]:
    return np.roll(ring[:written], -written).tolist()
