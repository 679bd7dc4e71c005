"""Effects on worlds drawn from the whole language, against a brute-force sum over every coin."""

import random
from collections import Counter
from dataclasses import replace

import networkx as nx
import numpy as np
import pytest

from berry_gym.envs.catalogue import make_world
from berry_gym.language import rules
from berry_gym.language.network import NoExactAnswer
from berry_gym.language.transition_model import TransitionModel
from berry_gym.language.world import walk
from berry_gym.truth.contexts import reward_name, use_name
from berry_gym.worlds import Flag, Mark, Succeed, Wire
from tests.engine.drawn_worlds import FLAGS, random_world
from tests.truth.brute_force import mean

WORLDS = [random_world(random.Random(seed), (2, 3, 5), has_chain=seed % 3) for seed in range(24)]
WITH_CHOICES = [random_world(random.Random(seed), (5, 8), has_choices=True) for seed in range(12)]
QUESTIONS = 20
VARIABLES = ["holds_a", "holds_b", "t", "u", "shiny", "secret", "tell", *FLAGS]


def without_growth(world):
    """It tosses coins, and bears on no answer."""
    return replace(world, rules=[rule for rule in world.rules if rule.name not in world.ambient])


def test_every_construct_comes_up():
    counts = Counter(type(part) for world in WORLDS + WITH_CHOICES for part in walk(world))
    parts = [*rules.Trigger.__args__, *rules.Condition.__args__, *rules.Effect.__args__, Flag, Wire, Mark]
    assert {part.__name__: counts[part] for part in parts if counts[part] < 3 and part is not Succeed} == {}
    assert counts[Succeed]
    for sort in (Flag, Wire, Mark):
        assert {part.hidden for world in WORLDS for part in world.find(sort)} == {False, True}
    assert {name for world in WORLDS for name in world.hidden} == {"a", "b", "t", "u"}
    assert {type(mark.follows).__name__ for world in WORLDS for mark in world.marks} >= {"Near", "On", "Marked"}


@pytest.mark.slow
def test_half_the_worlds_have_a_long_path():
    graphs = [make_world(world).truth.graph(hidden=True) for world in WORLDS]
    longest = [max(max(lengths.values()) for _, lengths in nx.all_pairs_shortest_path_length(g)) for g in graphs]
    assert np.mean(np.array(longest) >= 3) >= 0.5


def questions(env, rng):
    """Each says all that has no probability of its own, and now and then a wire or a drawn flag too."""
    dynamics = TransitionModel(env.truth.world)
    uses = {use_name(dynamics, act): act for act in dynamics.acts}
    rewards = {reward_name(dynamics, act): act for act in (*dynamics.acts, None)}
    states = ["holds_a", "holds_b", "t", "u", "lever", "latch"]
    drawn = ["fate", "spark", "glow", "secret"]
    graph = env.truth.graph(hidden=True)
    for _ in range(QUESTIONS):
        treatment = rng.choice([*uses, *uses, *states, *drawn, "shiny", "tell", *dynamics.nears])
        outcomes = [name for name in (*rewards, *states, "spark", "glow") if name != treatment]
        downstream = [name for name in outcomes if treatment in graph and name in nx.descendants(graph, treatment)]
        outcome = rng.choice(downstream if downstream and rng.random() < 0.5 else outcomes)
        stated = [*states, "shiny", "tell", *dynamics.nears, *(name for name in drawn if rng.random() < 0.2)]
        given = {name: rng.randrange(2) for name in stated if name != treatment}
        after = rng.choice([0, 0, 1, 2])
        first = uses.get(treatment)
        if first is None and uses and (outcome not in rewards or after):
            given[name := rng.choice(list(uses))] = 1
            first = uses[name]
        last = rewards.get(outcome)
        steps = [first, *[None] * (after - 1), last] if after else [last if outcome in rewards else first]
        always_uses = uses.get(treatment) != steps[0]
        asked = treatment, outcome, 1, given, rng.choice([2, 7, 14]), after
        yield asked, steps, always_uses, None if outcome in rewards else outcome


def checked(worlds):
    """Holds each answer against brute force, and counts the sorts of answer."""
    tally = Counter()
    for seed, world in enumerate(worlds):
        env = make_world(world)
        env.reset(seed=seed)
        bare = without_growth(env.truth.world)
        for asked, steps, always_uses, subject in questions(env, random.Random(seed)):
            treatment, _, _, given, tick, after = asked
            tally["asked"] += 1
            try:
                answer = env.truth.effect(*asked)
            except NoExactAnswer:
                tally["refused"] += 1
                continue
            for observes in (True, False):
                means = [
                    mean(bare, treatment, v, given, steps, subject, tick, observes, v or always_uses) for v in (1, 0)
                ]
                if None not in means:
                    break
            assert answer == pytest.approx(means[0] - means[1], abs=1e-9), (seed, asked)
            tally["not 0"] += answer != 0
            tally["not 0, and later"] += bool(answer and after)
    return tally


def test_every_answer_is_that_of_brute_force_on_a_few_worlds():
    tally = checked(WORLDS[:6])
    assert tally["not 0"] > 5
    assert tally["not 0, and later"] > 1


@pytest.mark.slow
def test_every_answer_about_a_draw_is_that_of_brute_force():
    assert checked(WITH_CHOICES)["not 0"] > 5


@pytest.mark.slow
def test_every_answer_is_that_of_brute_force_and_few_questions_are_refused():
    tally = checked(WORLDS)
    assert tally["refused"] <= tally["asked"] / 10
    assert tally["not 0"] > tally["asked"] / 15
    assert tally["not 0, and later"] > 10
