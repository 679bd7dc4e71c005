"""Paired probe cases: scenes that the world may produce, and for each a twin in which one variable is changed."""

from __future__ import annotations

import random
from typing import NamedTuple

import numpy as np

from berry_gym.diagnosis.causes import Role, UseTruth
from berry_gym.diagnosis.choices import OtherValue
from berry_gym.engine.compiler import stream
from berry_gym.engine.legend import Legend
from berry_gym.language import rules as r
from berry_gym.truth.contexts import Support
from berry_gym.truth.labels import HEALTH
from berry_gym.truth.markov_chain import FULL_HEALTH
from berry_gym.truth.scenarios import LayoutSampler, ProbeCase

NO_TWIN = -1


class PairedCases(NamedTuple):
    """The cases of one use.

    Attributes:
        cases: The scenes; the same scenes again, which measure a policy's own noise; and then the twins.
        twins: For each variable, the index of each scene's twin. It is NO_TWIN where no map has that twin.
        roles: The causal role of each of those variables.
    """

    cases: list[ProbeCase]
    twins: dict[str, np.ndarray]
    roles: dict[str, Role]


def paired_cases(
    truth: UseTruth, others: list[OtherValue], support: Support, legend: Legend, pairs: int, seed: int
) -> PairedCases:
    """Draw `pairs` scenes, which cover the use's contexts equally, and their twins."""
    rng = random.Random(stream("diagnosis", seed, truth.act))
    sampler = LayoutSampler(support, legend, truth.act, truth.relevant, varied=list(truth.roles))
    world = support.world
    health_varies = world.hunger or world.find(r.Health)
    scenes: list[ProbeCase] = []
    contexts = rng.sample(truth.contexts, len(truth.contexts))
    for context, share in zip(contexts, np.array_split(np.arange(pairs), len(contexts)), strict=True):
        first = rng.getrandbits(48)  # Each context gets its own layouts, so that the pairs are independent.
        for facts, layout in sampler.sample(context, range(first, first + len(share))):
            label = truth.label(facts)
            health = rng.randint(HEALTH, int(FULL_HEALTH)) if health_varies else FULL_HEALTH
            scenes.append(
                ProbeCase(truth.act, truth.relevant, facts, label, label.is_scorable, layout, len(scenes), health)
            )
    cases = [*scenes, *scenes]
    twins = {name: np.full(pairs, NO_TWIN) for name in truth.roles}
    for name, indices in twins.items():
        for scene in scenes:
            if moved := sampler.twin(scene.facts, scene.layout, name, rng):
                indices[scene.repeat] = len(cases)
                facts = scene.facts ^ {name}
                cases.append(scene._replace(facts=facts, layout=moved, label=truth.label(facts), scored=False))
    for other in others:
        twins[other.name] = np.arange(len(cases), len(cases) + pairs)
        cases += map(other.twin, scenes)
    return PairedCases(cases, twins, truth.roles | {other.name: other.role for other in others})
