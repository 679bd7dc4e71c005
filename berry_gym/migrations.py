"""Upgrades stored records as they are read, so that no other module knows what an earlier release wrote.

Each function takes a record of any format, and returns it as today's code would have written it. Files are not changed.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from berry_gym.types import Json

# A comparison of `scoring` 1 probed Confounded only where the spots mislead. Today's score cannot be worked out again.
_MISLEADING_SPOTS = {
    "name": "misleading-spots",
    "metric": "probe_misleading_spots",
    "about": "Relies on the water where the spots disagree with it. Cases where the two agree were not probed.",
}
# A comparison of `scoring` 1 or 2 did not probe before the change.
_AFTER_THE_CHANGE = {
    "metric": "probe_after_change",
    "about": "Follows a rule that starts half-way through training. The agent may have followed it all along.",
}
_SAME_SITUATIONS = (
    "Every seed had the same probe situations, so the intervals leave out their noise. "
    "Recovery counts only the probes after the change."
)
EARLIER_SCORINGS = {
    1: f"These scores have the definitions of scoring 1. {_SAME_SITUATIONS} Only misleading spots were probed.",
    2: f"These scores have the definitions of scoring 2. {_SAME_SITUATIONS}",
}
"""What a comparison's report says of each earlier value of its plan's `scoring`."""
# The codes in the keys of format 1's tables. A lower code is the index of a kind, and its entry holds an advantage.
_FAILURE_RATE_CODE = 64
"""Plus the index of a kind: the entry holds the share of subgoals that fail."""
_VALUE_CODE = 128
"""The entry holds the value of a status."""


def upgrade_plan(plan: Json) -> Json:
    """The `plan.json` of a comparison, an exam or a study."""
    fixed = plan["fixed"]
    added: Json = {}
    if plan["kind"] == "comparison":
        added = {"checkpoints": 0, "copies": 1, "scoring": 1}
        for name, task in fixed.items():
            if name.startswith("task ") and "ceiling" in task:
                added["oracle"] = task["ceiling"]
        if "scoring" not in fixed:
            added["ability confounding"] = _MISLEADING_SPOTS
        if (added | fixed)["scoring"] in EARLIER_SCORINGS:
            added["ability recovery"] = _AFTER_THE_CHANGE
    elif plan["kind"] == "exam":
        added = {"protocol": 1}
        fixed = {name: {"version": 1} | each if name.startswith("task ") else each for name, each in fixed.items()}
    elif plan["kind"] == "study":
        added = {"further controls": {"metrics": {}, "comparisons": []}}
        if "group eat-none" in fixed:  # It was named by the module that held its class.
            fixed = fixed | {"group eat-none": fixed["group eat-none"] | {"name": "eat-none"}}
    return {"planned": []} | plan | {"fixed": added | fixed}


def upgrade_result(plan: Json, result: Json) -> Json:
    """A file under `results/`, in the folder of this upgraded `plan`."""
    if plan["kind"] != "comparison" or "reward" not in (result["value"] or {}):
        return result
    value = dict(result["value"])
    if "probe_confounded" in value and plan["fixed"].get("scoring") == 1:
        value[_MISLEADING_SPOTS["metric"]] = value.pop("probe_confounded")
    # Where only the means over a run's episodes were kept, each is the run's one sample.
    value.setdefault("samples", {metric: [value.get(metric)] for metric in ("reward", "success_rate")})
    return result | {"value": value}


def upgrade_nars_agent(version: int, record: Json) -> Json:
    """The `agent.json` of a NARS agent."""
    if version == 1:
        record = record | {"settings": record["settings"] | {"thrift": False}, "setbacks": {}}
    if version <= 2:
        settings = {"cache" if name == "thrift" else name: value for name, value in dict(record["settings"]).items()}
        has_grid = isinstance(record.get("actions"), list) and not settings["perception"]
        if has_grid and (settings["preset"], settings["beliefs"]) == ("default", None):
            # It has no rules for the words of the families that are now on by default.
            settings["beliefs"] = ["direction", "reached", "blocked", "contexts", "status"]
        # Its rules name each object with all its contexts, as an agent without the veto does.
        added = {"trials": [], "deaths": {}, "veto": {"paid": [], "failed": [], "features": {}, "untold": []}}
        record = added | record | {"settings": settings | {"veto": False}}
    return record


def upgrade_agent(version: int, record: Json, class_names: Collection[str]) -> Json:
    """The JSON file of any other agent, of a network or of a causal model, apart from what it has `learned`.

    Args:
        version: The file's format.
        record: Its content.
        class_names: The names of the class that loads it, and of its bases.
    """
    settings = dict(record["settings"])
    if settings.get("planning") == 0 and "DynaQAgent" not in class_names:
        del settings["planning"]
    if version == 1 and "senses" in record:
        made_for = {name: value for name, value in record["senses"].items() if value != [] or name == "shape"}
        record = record | {"senses": made_for}
    elif version == 1:
        # A network did not say what it had learned on.
        record = record | {"senses": None}
    if "Sb3Learner" in class_names:
        record = {"statistics": {}} | record
    return record | {"settings": settings}


def upgrade_learned(learned: Json) -> Json:
    """The `state_dict` of an agent or of a causal model."""
    if "model" not in learned:
        return learned
    model = learned["model"]
    idle_rewards = [step for kind in model["kinds"].values() for _, reward, _, step in kind["passes"] if reward]
    added: Json = {
        "last_idle_reward": max(idle_rewards, default=0),
        "last_shared": model["steps"] if learned.get("last_body") else 0,
    }
    if "ticks" in model:
        added["supply"] = {}
    return learned | {"model": added | model}


def learned_from_arrays(
    arrays: Mapping[str, np.ndarray], settings: Json, legend: Any, variables: Sequence[str]
) -> Json:
    """The `state_dict` of an agent or a causal model of format 1, which stored the arrays of compiled code.

    There a set of variables was the bits of a number, and a table's key was `bits << 8 | code`.

    Args:
        arrays: The content of its `.npz` file.
        settings: Its stored settings.
        legend: The legend of the env that it is loaded for.
        variables: The name of each bit, lowest first.
    """
    learned: Json = {
        name: array.item() for name, array in arrays.items() if not array.dtype.names and array.shape == (1,)
    }
    learned |= {"values": [], "uses": [], "failure_rates": [], "replay_draws": learned.get("draws", 0) // 2}
    entries = arrays["entries"][1:].tolist() if "entries" in arrays else []
    if settings.get("over") == "moves":
        return learned | {
            "pairs": [(key, value, reward, after, bool(ended)) for key, _, after, ended, value, reward in entries]
        }

    def names(bits: int) -> list[str]:
        return [name for bit, name in enumerate(variables) if bits >> bit & 1]

    for key, count, after, won, value, reward in entries:
        bits, code = divmod(key, 256)
        if code == _VALUE_CODE:
            learned["values"].append((names(bits), value))
        elif code >= _FAILURE_RATE_CODE:
            learned["failure_rates"].append((legend.kinds[code - _FAILURE_RATE_CODE], names(bits), value, count))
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


def _causal_model(arrays: Mapping[str, np.ndarray], legend: Any, names: Callable[[int], list[str]]) -> Json:
    """The `model` entry of the `state_dict` of a causal agent or model, from format 1's arrays."""
    steps, uses, live, max_reward = arrays["clock"].item()
    outcomes = ["reward", *legend.table.names("item", "timer")]

    def outcome_names(bits: int) -> list[str]:
        return [outcome for bit, outcome in enumerate(outcomes) if bits >> bit & 1]

    kinds = {}
    for k, (count, fitted, levels, changed, _, passed) in enumerate(arrays["histories"].tolist()):
        if not 0 <= fitted <= count <= arrays["trials"].shape[1]:
            raise ValueError("It counts more trials than it holds.")
        kinds[legend.kinds[k]] = {
            "trials": [
                (names(situation), reward, names(moved), step, level, outcome_names(surprises))
                for situation, moved, level, surprises, step, reward in arrays["trials"][k, :count].tolist()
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
        "prize": max_reward,
        "kinds": kinds,
        "recent": [(legend.kinds[kind], names(situation), step) for kind, situation, step, _ in recent],
        "timers": dict(zip(legend.timers, arrays["timers"].tolist(), strict=True)),
    }


def _oldest_first(ring: np.ndarray, written: int) -> list[Any]:
    """The records of a ring buffer, oldest first. `written` counts all that were ever written to it."""
    return np.roll(ring[:written], -written).tolist()
