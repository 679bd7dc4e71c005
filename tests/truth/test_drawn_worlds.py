"""Truth and the oracle on worlds drawn from the whole language."""

import random
import warnings
from collections import Counter
from copy import deepcopy
from dataclasses import replace
from itertools import product

import networkx as nx
import numpy as np
import pytest

import berry_gym
from berry_gym.engine import rules
from berry_gym.engine.reading import OBJECT, REWARD, Reading
from berry_gym.engine.world import walk
from berry_gym.envs.catalogue import make_world
from berry_gym.truth.contexts import reward_name, use_name
from berry_gym.worlds import Flag, Mark, Succeed, Wire
from tests.engine.drawn_worlds import FLAGS, SETTABLE, random_world
from tests.engine.plain import STEPS, plain_game
from tests.truth.brute_force import mean

WORLDS = [random_world(random.Random(seed), (2, 3, 5), has_chain=seed % 3) for seed in range(24)]
QUESTIONS = 20
VARIABLES = ["holds_a", "holds_b", "t", "u", "shiny", "secret", "tell", *FLAGS]


def without_growth(world):
    """It tosses coins, and bears on no answer."""
    return replace(world, rules=[rule for rule in world.rules if rule.name not in world.ambient])


def test_every_construct_comes_up_and_half_the_worlds_have_a_long_path():
    counts = Counter(type(part) for world in WORLDS for part in walk(world))
    parts = [*rules.Trigger.__args__, *rules.Condition.__args__, *rules.Effect.__args__, Flag, Wire, Mark]
    assert {part.__name__: counts[part] for part in parts if counts[part] < 3 and part is not Succeed} == {}
    assert counts[Succeed]
    for sort in (Flag, Wire, Mark):
        assert {part.hidden for world in WORLDS for part in world.find(sort)} == {False, True}
    assert {name for world in WORLDS for name in world.hidden} == {"a", "b", "t", "u"}
    assert {type(mark.follows).__name__ for world in WORLDS for mark in world.marks} >= {"Near", "On", "Marked"}
    graphs = [make_world(world).truth.graph(hidden=True) for world in WORLDS]
    longest = [max(max(lengths.values()) for _, lengths in nx.all_pairs_shortest_path_length(g)) for g in graphs]
    assert np.mean(np.array(longest) >= 3) >= 0.5


def questions(env, draws):
    """Each says all that has no odds of its own, and now and then a wire or a drawn flag too."""
    reading = Reading(env.world)
    uses = {use_name(reading, act): act for act in reading.acts}
    rewards = {reward_name(reading, act): act for act in (*reading.acts, None)}
    states = ["holds_a", "holds_b", "t", "u", "lever", "latch"]
    drawn = ["fate", "spark", "glow", "secret"]
    graph = env.truth.graph(hidden=True)
    for _ in range(QUESTIONS):
        treatment = draws.choice([*uses, *uses, *states, *drawn, "shiny", "tell", *reading.nears])
        outcomes = [name for name in (*rewards, *states, "spark", "glow") if name != treatment]
        downstream = [name for name in outcomes if treatment in graph and name in nx.descendants(graph, treatment)]
        outcome = draws.choice(downstream if downstream and draws.random() < 0.5 else outcomes)
        stated = [*states, "shiny", "tell", *reading.nears, *(name for name in drawn if draws.random() < 0.2)]
        given = {name: draws.randrange(2) for name in stated if name != treatment}
        after = draws.choice([0, 0, 1, 2])
        first = uses.get(treatment)
        if first is None and uses and (outcome not in rewards or after):
            given[name := draws.choice(list(uses))] = 1
            first = uses[name]
        last = rewards.get(outcome)
        steps = [first, *[None] * (after - 1), last] if after else [last if outcome in rewards else first]
        always_uses = uses.get(treatment) != steps[0]
        asked = treatment, outcome, 1, given, draws.choice([2, 7, 14]), after
        yield asked, steps, always_uses, None if outcome in rewards else outcome


def test_every_answer_is_that_of_brute_force_and_few_questions_are_refused():
    tally = Counter()
    for seed, world in enumerate(WORLDS):
        env, bare = make_world(world), without_growth(world)
        for asked, steps, always_uses, subject in questions(env, random.Random(seed)):
            treatment, _, _, given, tick, after = asked
            tally["asked"] += 1
            try:
                answer = env.truth.effect(*asked)
            except ValueError as error:
                assert "in later steps, through" in str(error), (seed, asked)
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
    assert tally["refused"] <= tally["asked"] / 10
    assert tally["not 0"] > tally["asked"] / 15
    assert tally["not 0, and later"] > 10


def flipped(game, name, cell):
    """A copy in which this variable alone has changed. The wires are held as they were."""
    game = copy_of(game)
    body = game.bodies[0]
    if name in FLAGS:
        game.flags ^= {name}
    elif name in ("t", "u"):
        body.timers.pop(name, None) or body.timers.update({name: 5})
    elif name.startswith("holds_"):
        body.items ^= {name.removeprefix("holds_")}
    elif cell in game.objects and any(m.name == name and game.objects[cell][0] in m.on for m in game.world.marks):
        kind, marks, expires = game.objects[cell]
        game.objects[cell] = kind, marks ^ {name}, expires
    return game


def copy_of(game):
    return deepcopy(game, {id(game.world): game.world, id(game.kinds): game.kinds})


def after_step(game, action, reading, act):
    """All that a step leads to, by node: doses count for their effects, and new objects for their uses."""
    game = copy_of(game)
    before = len(game.doses)
    found = {reward_name(reading, act): game.step([action])[0]}
    found |= {f"holds_{item}": item in game.bodies[0].items for item in "ab"}
    found |= {timer: game.started.get(timer) for timer in "tu"} | {flag: flag in game.flags for flag in SETTABLE}
    for *_, arrival in game.doses[before:]:
        for subject in map(reading.subject_of, arrival.then):
            name = "reward_on_ticks" if subject == REWARD else subject
            found[name] = found.get(name), arrival.name
    for other in reading.acts:
        if other != act:
            found[use_name(reading, other)] = sum(kind == other.kind for kind, *_ in game.objects.values())
    return found


def test_in_play_no_change_of_a_parent_shows_in_a_child_without_an_edge():
    shown = set()
    for seed, world in enumerate(WORLDS):
        env, draws = make_world(world), random.Random(seed)
        reading, graph = Reading(world), env.truth.graph(hidden=True)
        game = plain_game(env.truth.simulation, seed)
        game.world = without_growth(replace(world, hunger=0))
        while game.bodies[0].alive and game.tick < 25:
            body, action = game.bodies[0], draws.choice([0, 0, 1, 3, 3])
            cell = (body.x + STEPS[body.heading][0] * (not action), body.y + STEPS[body.heading][1] * (not action))
            act = next(
                (a for a in reading.acts if (a.kind, a.enters) == (game.objects.get(cell, [0])[0], not action)), None
            )
            act = act if action in (0, 3) else None
            base = after_step(game, action, reading, act)
            changes = {name: after_step(flipped(game, name, cell), action, reading, act) for name in VARIABLES}
            if act:
                changes[use_name(reading, act)] = after_step(game, 2, reading, act)
            for parent, after in changes.items():
                for child in (base.keys() | after.keys()) - {parent, "", OBJECT}:
                    if base.get(child) != after.get(child):
                        shown.add((seed, parent, child))
                        assert graph.has_edge(parent, child), (seed, game.tick, parent, child)
            for wire, parent in product(world.wires, FLAGS):
                other = flipped(game, parent, cell)
                if game.all_hold(wire.when, ("wire", wire.name)) != other.all_hold(wire.when, ("wire", wire.name)):
                    shown.add((seed, parent, wire.name))
                    assert graph.has_edge(parent, wire.name), (seed, parent, wire.name)
            game.step([action])
    assert len(shown) > 4 * len(WORLDS)


@pytest.mark.parametrize("seed", range(12))
def test_the_oracle_is_never_behind_random_or_greedy(seed):
    env = make_world(WORLDS[seed], movement=("turn", "compass")[seed // 2 % 2])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        oracle = berry_gym.make_agent("oracle", env)
    if oracle.cannot_plan:
        pytest.skip(oracle.cannot_plan)
    ceiling = berry_gym.evaluate(oracle, env, 6).episodes.reward
    for rival in ("random", "greedy"):
        lead = ceiling - berry_gym.evaluate(berry_gym.make_agent(rival, env), env, 6).episodes.reward
        assert lead.mean() >= -2.57 * lead.sem() - 1e-9, (rival, lead.tolist())
