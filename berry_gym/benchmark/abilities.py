"""What the scorecard measures: tasks to train on, and the abilities that are read from them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Task:
    """One training of each agent for each seed."""

    world: str
    first_half: Mapping[str, Any] = field(default_factory=dict)
    """World arguments that hold only for the first half of training."""
    seeded: str | None = None
    """A world argument that takes the run's seed."""
    floor: str = "random"
    """The agent whose reward counts as 0."""


@dataclass(frozen=True)
class Ability:
    name: str
    tasks: tuple[str, ...]
    metric: str
    """A column of `results.csv`."""
    about: str


NEVER = 1_000_000
TASKS = {
    "BerrySmall": Task("BerrySmall"),
    "CrystalSmall": Task("CrystalSmall"),
    "OrangeBoostSmall": Task("OrangeBoostSmall", floor="oracle:ignore=boosted"),
    "ToolCrafting": Task("ToolCrafting"),
    "DrunkDwarf": Task("DrunkDwarf"),
    "BerrySmall-late": Task("BerrySmall", first_half={"toxic_since": NEVER}),
    "Confounded": Task("Confounded"),
    "Mystery": Task("Mystery", seeded="rules_seed"),
}

ABILITIES = (
    Ability("foraging", ("BerrySmall",), "reward", "Finds and eats food."),
    Ability("context", ("BerrySmall",), "probe", "Leaves blue berries near water, and eats them elsewhere."),
    Ability("exception", ("CrystalSmall",), "probe", "Eats blue berries near water where a crystal makes them safe."),
    Ability(
        "delay",
        ("OrangeBoostSmall",),
        "reward",
        "Eats orange berries, which pay only later. Here 0 is the oracle that ignores the boost, so a poor forager "
        "is far below 0.",
    ),
    Ability(
        "sequence",
        ("ToolCrafting", "DrunkDwarf"),
        "success_rate",
        "Completes a chain of prerequisites. Trying each object in turn does that too, so this shows walking and "
        "exploring, and not that the order is understood.",
    ),
    Ability(
        "recovery",
        ("BerrySmall-late",),
        "probe_after_change",
        "Adapts when blue berries near water turn poisonous half-way through training.",
    ),
    Ability(
        "confounding",
        ("Confounded",),
        "probe_confounded",
        "Goes by the water, which causes harm, and not by the spots that mostly go with it.",
    ),
    Ability("unseen-rules", ("Mystery",), "probe", "Learns rules that are drawn anew for each seed."),
)


def abilities_of(tasks: list[str]) -> list[Ability]:
    """Those that can be read from `tasks`. Any other world is scored by its reward, under its own name."""
    known = [(ability, tuple(task for task in ability.tasks if task in tasks)) for ability in ABILITIES]
    return [
        *(Ability(ability.name, held, ability.metric, ability.about) for ability, held in known if held),
        *(Ability(task, (task,), "reward", "Earns reward in this world.") for task in tasks if task not in TASKS),
    ]
