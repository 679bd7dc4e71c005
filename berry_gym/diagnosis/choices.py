"""Where rules are drawn: the draw to diagnose, and the draws in which one visible choice has another value."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from berry_gym.diagnosis.causes import Role
from berry_gym.engine.simulation import Simulation
from berry_gym.engine.view import View
from berry_gym.language import rules as r
from berry_gym.language.choices import Draw, choices_read_by, plain_world
from berry_gym.language.transition_model import Act, Facts, TransitionModel
from berry_gym.language.variables import changed_by
from berry_gym.language.world import World
from berry_gym.truth.contexts import transition_model_of
from berry_gym.truth.labels import Label, Labeller
from berry_gym.truth.scenarios import ProbeCase
from berry_gym.truth.truth import Truth


class OtherValue(NamedTuple):
    """One use, under the draw in which one visible choice has another value.

    Attributes:
        name: The choice and that value, as in "sign=plum".
        role: The choice's causal role in the use.
        flag: The flag that shows this value.
        flag_before: The flag that shows the value of the present draw.
        dynamics: The rules of that draw.
        relevant: The visible variables that the use's label then depends on.
        labels: Its label for each assignment of those.
    """

    name: str
    role: Role
    flag: str
    flag_before: str
    dynamics: TransitionModel
    relevant: list[str]
    labels: dict[Facts, Label]

    def twin(self, scene: ProbeCase) -> ProbeCase:
        """The same scene under this draw, whose rules may read a radius that those of the scene do not."""
        facts = set(scene.facts ^ {self.flag, self.flag_before})
        for name, near in self.dynamics.nears.items():
            cells = [cell for cell, kind in scene.layout.objects.items() if kind == near.kind]
            if any(abs(dx) + abs(dy) <= self.dynamics.world.radius(near) for dx, dy in cells):
                facts.add(name)
        label = self.labels[frozenset(facts.intersection(self.relevant))]
        return scene._replace(relevant=self.relevant, facts=frozenset(facts), label=label, scored=False)


def draw_of(simulation: Simulation, seed: int) -> Draw:
    """The draw of the first copy's episode. Before any reset, that of `reset(seed=seed)`."""
    if simulation.world.choices and not simulation.has_started(0):
        simulation = Simulation(simulation.world, simulation.legend, 1, simulation.bodies)
        simulation.seed(seed)
        simulation.reset()
    return View(simulation).choices


def other_values(truth: Truth, act: Act, dynamics: TransitionModel, tick: int) -> Iterator[OtherValue]:
    """Each other value that a visible choice has in the env's split. `dynamics` are the rules of the present draw."""
    family, legend = truth.simulation.world, truth.simulation.legend
    draw = dict(dynamics.world.chosen)
    own = {choice.name for choice in family.choices}
    for choice in (choice for choice in legend.choices if choice.name in own):
        values = next(each.of for each in family.choices if each.name == choice.name)
        worlds = {value: plain_world(family, draw | {choice.name: value}) for value in values}
        labellers = {key: Labeller(transition_model_of(each, dynamics.is_shared), tick) for key, each in worlds.items()}
        labels = {value: labeller.labels(act, anywhere=True) for value, labeller in labellers.items()}
        role = _role(family, choice.name, act, list(labels.values()))
        flag_of = dict(zip(choice.values, choice.flags, strict=True))
        in_split = {each[choice.name] for each in truth.draws}
        for value in (value for value in values if value in in_split and value != draw[choice.name]):
            flags = flag_of[value], flag_of[draw[choice.name]]
            labeller = labellers[value]
            relevant = labeller.relevant_to(act)
            yield OtherValue(f"{choice.name}={value}", role, *flags, labeller.dynamics, relevant, labels[value])


def _role(family: World, choice: str, act: Act, labels: list[dict[Facts, Label]]) -> Role:
    """A choice's causal role. `labels` has the use's labels under each of the choice's values.

    If all values pay the same, the choice may still be a cause of a later reward.
    """
    rewards = [
        {facts: label.reward for facts, label in each.items() if not math.isnan(label.reward)} for each in labels
    ]
    names = [frozenset().union(*each) for each in labels]
    for other, its_names in zip(rewards[1:], names[1:], strict=True):
        contexts = (pair for pair in product(rewards[0], other) if pair[0] & its_names == pair[1] & names[0])
        if any(rewards[0][first] != other[second] for first, second in contexts):
            return "direct"
    rules = [rule for rule in family.rules if rule.name not in family.ambient]
    own = [rule for rule in rules if TransitionModel.is_triggered(rule, act)]
    effects = [effect for rule in own for effect in rule.effects]
    has_later_effects = any(changed_by(effect) or isinstance(effect, r.Spawn | r.Replace) for effect in effects)
    conditions = [rule.when for rule in (rules if has_later_effects else own)] + [wire.when for wire in family.wires]
    return "possible" if choice in choices_read_by(conditions) else "none"
