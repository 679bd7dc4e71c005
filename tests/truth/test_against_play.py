"""On generated worlds, every effect, edge and probe label agrees with paired play in the kernel."""

import random
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest

from berry_gym.engine.arrays import State
from berry_gym.envs.catalogue import make_world
from berry_gym.language import rules
from berry_gym.language.network import NoExactAnswer
from berry_gym.language.transition_model import TransitionModel
from berry_gym.language.variables import changed_by, read_by
from berry_gym.language.world import walk
from berry_gym.truth.contexts import reward_name, transition_model_of, use_name
from berry_gym.truth.labels import HEALTH, ticks_left
from berry_gym.truth.scenarios import probe_cases
from berry_gym.worlds import After, Drawn, Flag, Health, Mark, Reward, Rooms, Start, Wire, WorldError
from tests.truth.generated_worlds import TICKS, generated_world
from tests.truth.paired_play import FORWARD, USE, WAIT, Copies, after_random_play, differs, taken

COPIES = 2000
FEWEST = 60
"""Copies that must be left to compare with."""


def playable(first_seed, count, copies=4 * COPIES, has_choices=False):
    """Some drawn maps cannot be won, and some rooms are too full. With choices, the truth is that of one draw."""
    seed = first_seed
    while count:
        with suppress(WorldError):
            env = make_world(generated_world(seed, has_choices))
            env.reset(seed=seed)
            Copies.new(env.view.plain_world, env.legend, copies, 0)
            yield (
                seed,
                SimpleNamespace(world=env.view.plain_world, family=env.world, legend=env.legend, truth=env.truth),
            )
            count -= 1
        seed += 1


def action_of(act):
    return WAIT if act is None else FORWARD if act.enters else USE


def follows(world, name, cause):
    part = next((part for part in (*world.flags, *world.marks) if part.name == name), None)
    parents = read_by(
        world, part.when if isinstance(part, Wire) else [] if getattr(part, "follows", None) is None else part.follows
    )
    return any(parent == cause or follows(world, parent, cause) for parent in parents)


def named_after(dynamics, name):
    """What the rules that name this variable or use go on to name, two rules deep. It makes fewer effects 0."""
    found = {name}
    for _ in range(2):
        for act, rule in product([*dynamics.acts, None], dynamics.rules):
            causes = {*read_by(dynamics.world, rule.when), use_name(dynamics, act) if act and rule.kinds else ""}
            if dynamics.is_triggered(rule, act) and not found.isdisjoint(causes - {""}):
                found |= {changed_by(effect) or reward_name(dynamics, act) for effect in rule.effects}
                found |= {"reward_on_ticks"} if rule.each(After) else set()
    return found


# Effects


class EffectQuery:
    """Drawn at random. What it gives is what holds in one game, at an object, after random play."""

    def __init__(self, env, rng, tick):
        world, dynamics = env.world, TransitionModel(env.world)
        uses = {use_name(dynamics, act): act for act in dynamics.acts}
        rewards = {reward_name(dynamics, act): act for act in (*dynamics.acts, None)}
        own = [rule for rule in dynamics.rules if rule.name != "names"]
        changed = sorted({changed_by(effect) for rule in own for effect in rule.effects} - {""})
        read = read_by(world, [rule.when for rule in own])
        self.env, self.tick = env, tick
        self.treatment = rng.choice([*uses, *uses, *read, *changed[:1]] or ["fate"])
        outcomes = [name for name in (*rewards, *changed, "glow") if name != self.treatment]
        self.outcome = rng.choice(
            [name for name in outcomes if name in named_after(dynamics, self.treatment)] * 5 + outcomes
        )
        self.after = rng.choice([None, 0, 1, 2, 3, 3])
        self.last = rewards.get(self.outcome)
        self.is_reward = self.outcome in rewards
        if self.treatment in uses and self.is_reward and not self.after:
            self.last = uses[self.treatment]
            self.outcome = reward_name(dynamics, self.last)
        self.first = self.last if self.is_reward and not self.after else uses.get(self.treatment)
        self.given = {}
        if self.first is None and not (self.is_reward and not self.after):
            self.first = rng.choice([*uses.values(), None])
            self.given = {name: int(act == self.first) for name, act in uses.items() if self.first in (None, act)}
        self.is_at_once = self.after is None and self.first is None and follows(world, self.outcome, self.treatment)
        is_random = {"fate", "spark", "glow", "secret"}
        names = [*env.truth.simulation.variables.names("item", "timer", "flag", "mark"), *dynamics.nears]
        self.names = [n for n in names if n != self.treatment and rng.random() < (0.3 if n in is_random else 0.93)]
        self.sets = rng.random() < 0.7
        self.passes_tick = rng.random() < 0.9 or not self.sets  # A 0 that is seen in play needs its tick.

    def ask(self):
        tick = self.tick if self.passes_tick else None
        return self.env.truth.effect(self.treatment, self.outcome, 1, self.given, tick, self.after)

    def play(self, copies, stood):
        """The outcome with the treatment less that without, in each copy that agrees with what is given."""
        copies = self._at_the_object(copies, stood)
        if len(copies.all) < FEWEST:
            return None
        world = copies.world
        cell = copies.ahead(int(bool(self.first and self.first.enters)))
        if not self.given.keys() >= set(self.names):
            self.given |= {name: int(copies.get(name, cell)[0]) for name in self.names}
        values = {name: self.given[name] for name in self.names}
        held = {name: value for name, value in values.items() if follows(world, name, self.treatment)}
        state = {*world.settable, *world.timers, "holds_key", "holds_cup"}
        for name in state & values.keys() if self.sets else ():
            copies.set(name, values[name])
        copies.settle()
        marks = {mark.name: mark for mark in world.marks}
        if self.first:  # Its marks follow what was set.
            copies.put(self.first.kind, cell, held={n: v for n, v in held.items() if n in marks})
        agrees = np.ones(len(copies.all), bool)
        for name in values.keys() - held.keys():
            if name not in marks or (self.first and self.first.kind in marks[name].on):
                for each in self._cells(copies) if name in copies.nears else [cell]:
                    agrees &= copies.get(name, each) == values[name]
        if agrees.sum() < FEWEST:
            return None
        copies = copies.take(np.flatnonzero(agrees))
        for name in set(world.timers) & values.keys():
            copies.set(name, values[name])  # It has just begun.
        seen = {name: value for name, value in values.items() if name in marks and name not in held}
        treated, control = (self._outcomes(copies, value, held, seen) for value in (1, 0))
        return treated - control

    def _cells(self, copies):
        entries = sum(act.enters for act in (self.first, self.last if self.after else None) if act)
        return [copies.ahead(cells) for cells in range(entries + 1)]

    def _at_the_object(self, copies, stood):
        """The agent goes to a cell where the kind has stood, and a new one is put there."""
        copies = copies.take(copies.all)
        fits = np.ones(len(copies.all), bool)
        if self.first:
            cells = stood[self.first.kind] & np.isin(copies.map(), [0, copies.game.number_of(self.first.kind)])
            cells = cells.reshape(len(cells), -1)
            fits = cells.any(axis=1)
            y, x = np.divmod((cells * (1 + copies.rng.random(cells.shape))).argmax(axis=1), copies.world.size[0])
            copies.body["x"], copies.body["y"] = x, y
            copies.put(self.first.kind, (x, y))
            if self.first.enters:
                copies.body["x"], copies.body["y"] = copies.ahead(-1)
        for number, cell in enumerate(self._cells(copies)):
            if not self.first or number != self.first.enters:
                fits &= copies.on_map(*cell) & (copies.kinds_at(*cell) == 0)
        return copies.take(np.flatnonzero(fits)) if fits.any() else copies.take([0])

    def _outcomes(self, copies, value, held, seen):
        world, treatment = copies.world, self.treatment
        flags = {flag.name for flag in world.flags}
        marks = {mark.name for mark in world.marks}
        held = held | {treatment: value}
        copies = copies.holding({name: v for name, v in held.items() if name in flags or name in copies.nears})
        copies.world = world
        if treatment in (*world.timers, "holds_key", "holds_cup"):
            copies.set(treatment, value)
        copies.settle()
        if self.first and any(name == treatment or follows(world, name, treatment) for name in marks):
            cell = copies.ahead(int(self.first.enters))
            kept = {name: copies.get(name, cell) for name in marks if not follows(world, name, treatment)}
            copies.put(self.first.kind, cell, held=kept | held)
        if self.is_at_once:
            return copies.get(self.outcome).astype(float)
        is_left = treatment.startswith(("use_", "enter_")) and not value
        rewards = copies.step(WAIT if is_left else action_of(self.first))
        for step in range(self.after or 0):
            act = self.last if step == self.after - 1 else None
            if act:
                copies.put(act.kind, copies.ahead(int(act.enters)), held, seen)
            rewards = copies.step(action_of(act))
        if self.outcome in world.timers and not self.after:
            starters = [n for n, rule in enumerate(world.ordered_rules) if rule.each(Start)]
            return (copies.body["fired"][:, 0] & sum(1 << n for n in starters) != 0).astype(float)
        return rewards if self.is_reward else copies.get(self.outcome).astype(float)


def check_effects(seed, env, tally):
    rng = random.Random(seed)
    tick = rng.choice([0, 4, 8, 12])
    played = after_random_play(env.world, env.legend, COPIES, tick, seed)
    for _ in range(12):
        question = EffectQuery(env, rng, tick)
        if (samples := question.play(*played)) is None:
            continue
        tally["questions"] += 1
        is_not_0 = bool(differs(samples, 0))
        tally["not 0"] += is_not_0
        try:
            answer = question.ask()
        except NoExactAnswer:
            tally["not 0, and refused"] += is_not_0
            continue
        if differs(samples, answer):
            samples = question.play(*after_random_play(env.world, env.legend, 4 * COPIES, tick, seed + 10**6))
            assert not differs(samples, answer), (seed, vars(question), answer, samples.mean())


# The graph


def situations_in_play(env, count, seed):
    """Copies from random play: a few of each combination of objects, variables and ticks that came about.

    After each tick the living copies are drawn anew, the rare ones more often, so that long chains are met.
    """
    copies = Copies.new(env.world, env.legend, count, seed)
    dynamics = TransitionModel(env.world)
    names = variables_of(env)
    parts, counts = [], Counter()
    for tick in range(TICKS):
        keys = [copies.kinds_at(*copies.ahead(cells)) for cells in (0, 1)]
        keys += [codes(copies, names, copies.ahead(cells)) for cells in (0, 1)]
        waited = copies.take(copies.all)
        waited.step(WAIT)
        keys.append(waited.body["fired"][:, 0] >> len(env.world.ordered_rules))  # The doses that arrive next.
        kept = []
        rows = np.transpose(keys).tolist()
        living = np.flatnonzero(copies.state.copies["living"] > 0).tolist()
        if not living:
            break
        for copy in living:
            key = dynamics.phase(tick), *rows[copy]
            counts[key] += 1
            kept += [copy] * (counts[key] <= 2)
        parts.append([taken(array, kept) for array in copies.state] if kept else None)
        cells = copies.body["x"].tolist(), copies.body["y"].tolist()
        states = [(*rows[copy], cells[0][copy], cells[1][copy]) for copy in living]
        sizes = Counter(states)
        rarity = np.array([1 / sizes[state] for state in states])
        copies = copies.take(copies.rng.choice(living, count, p=rarity / rarity.sum()))
        copies.state.copies["seed"] = copies.rng.integers(2**63, size=count)
        copies.step(copies.random_actions())
    return copies.with_state(State(*map(np.concatenate, zip(*filter(None, parts), strict=True))))


def variables_of(env):
    own = [rule for rule in env.world.rules if rule.name != "names"]
    changed = {changed_by(effect) for rule in own for effect in rule.effects} - {""}
    return sorted(changed.union(read_by(env.world, [part.when for part in (*own, *env.world.wires)])))


def codes(copies, names, cell):
    return sum(copies.get(name, cell) << bit for bit, name in enumerate(names)) + 0 * copies.all


def children_after(copies, action, dynamics, act):
    """What a step leads to, by the name of the child. Doses are under (child, delay)."""
    world = copies.world
    found = {reward_name(dynamics, act): copies.step(action).round(9)}
    found |= {name: copies.get(name) for name in ("holds_key", "holds_cup", *world.settable)}
    fired = copies.body["fired"][:, 0]
    arrivals = [delay.arrival for delay in world.delays]
    for number, rule in enumerate([*world.ordered_rules, *arrivals]):
        has_fired = fired >> number & 1
        for start in rule.each(Start):
            found["ache"] = np.maximum(found.get("ache", 0), has_fired * start.ticks)
        for after in rule.each(After):
            for effect in after.then:
                pays = isinstance(effect, Health | Reward)
                if child := "reward_on_ticks" if pays else changed_by(effect):
                    key = child, after.ticks, None if pays else effect
                    known = found.get(key, 0)
                    rate = world.reward_per_health if isinstance(effect, Health) else 1
                    found[key] = (known + has_fired * effect.amount * rate).round(9) if pays else known | has_fired
    return found


def moves_the_mean(changes, repeats):
    """For each copy, whether the mean change over the repeats of its situation is not 0."""
    return np.tile([differs(each, 0) for each in changes.reshape(repeats, -1).T], repeats)


def links_in_play(env, count, seed, uses=True, repeats=None):
    """Those where a change of the parent alone shows in the child; and those where the changed context occurs too.

    Two rules with equal chances toss two coins, so a pair of copies can differ where the distribution does not.
    With `repeats`, each situation is played so often, and only a change of the mean counts.
    """
    dynamics, names = TransitionModel(env.world), variables_of(env)
    pool = situations_in_play(env, count, seed)
    shown, within_play = set(), set()
    for act in [*dynamics.acts, None]:
        cells = int(bool(act and act.enters))
        at_it = pool.kinds_at(*pool.ahead(cells)) == pool.game.number_of(act.kind) if act else pool.all >= 0
        if not at_it.any():
            continue
        copies = pool.take(np.tile(np.flatnonzero(at_it), repeats or max(2, count // at_it.sum())))
        copies.state.copies["seed"] = copies.rng.integers(2**63, size=len(copies.all))
        cell = copies.ahead(cells)
        phase = np.array([dynamics.phase(tick) for tick in range(TICKS)])[copies.state.copies["tick"]]
        context = (
            phase << 40
            | codes(copies, names, cell) << 20
            | codes(copies, [n for n in names if n in copies.nears], None)
        )
        action = action_of(act) if uses else WAIT
        base = children_after(copies.take(copies.all), action, dynamics, act)
        changes = (
            {use_name(dynamics, act): (children_after(copies.take(copies.all), WAIT, dynamics, act), context)}
            if act
            else {}
        )
        for bit, name in enumerate(names):
            values = copies.get(name, cell)
            other_context = context ^ 1 << 20 + bit
            if name in copies.nears:
                other_context ^= 1 << [n for n in names if n in copies.nears].index(name)
                on, off = (children_after(copies.holding({name: v}), action, dynamics, act) for v in (1, 0))
                after = {child: np.where(on[child] != off[child], base[child] + 1.0, base[child]) for child in base}
            else:
                flipped = copies.take(copies.all)
                flipped.set(name, ~values, cell)
                after = children_after(flipped, action, dynamics, act)
            changes[name] = after, other_context
        for parent, (after, other_context) in changes.items():
            for child in base:
                link = parent, child if isinstance(child, str) else child[0]
                moved = base[child] != after[child]
                if repeats and moved.any():
                    moved = moves_the_mean(1.0 * after[child] - base[child], repeats)
                shown |= {link} if moved.any() else set()
                within_play |= {link} if (moved & np.isin(other_context, context)).any() else set()
    few = pool.take(np.zeros(200, int))
    few.state.copies["seed"] = few.rng.integers(2**63, size=200)
    for wire in env.world.wires:
        occurring = set(zip(*(pool.get(name).tolist() for name in wire.parents), strict=True))
        on = {}
        for values in product((False, True), repeat=len(wire.parents)):
            held = few.holding(dict(zip(wire.parents, map(int, values), strict=True)))
            held.settle()
            on[values] = held.get(wire.name)
        for values, (place, parent) in product(occurring, enumerate(wire.parents)):
            other = (*values[:place], not values[place], *values[place + 1 :])
            if (on[values] != on[other]).any():
                shown.add((parent, wire.name))
                within_play |= {(parent, wire.name)} if other in occurring else set()
    return shown, {(parent, child) for parent, child in within_play if parent != child}


def check_graph(seed, env, tally):
    graph = env.truth.graph(hidden=True)
    marks = {mark.name for mark in env.world.marks}
    certain = {(parent, child) for parent, child, possible in graph.edges(data="possible") if not possible}
    certain = {link for link in certain if link[1] not in marks}
    shown, within_play = links_in_play(env, COPIES // 4, seed)
    if not certain <= shown:
        shown |= links_in_play(env, COPIES, seed, uses=False)[0]  # A step at an object need not use it.
    if not certain <= shown:
        shown = shown.union(*(links_in_play(env, 10 * COPIES, seed + 10**6, uses)[0] for uses in (True, False)))
    assert certain <= shown, (seed, "never shows", certain - shown)
    if not within_play <= set(graph.edges):
        within_play = links_in_play(env, COPIES // 4, seed, repeats=200)[1]
    assert within_play <= set(graph.edges), (seed, "left out", within_play - set(graph.edges))
    tally["certain edges"] += len(certain)
    tally["edges that play shows"] += len(within_play)
    tally["edges that play shows, only possible"] += len(within_play - certain)


# The probe's labels


def gains_in_play(env, situation, tick, hunger, seed):
    """The rewards to the episode's end with the use, less those without. What is hidden is as random play left it."""
    world = env.world
    played, _ = after_random_play(world, env.legend, COPIES, tick, seed)
    still = [replace(rule, until=0) if rule.name in world.ambient else rule for rule in world.rules]
    kinds = [replace(kind, count=0, **({"lasts": None} if hasattr(kind, "lasts") else {})) for kind in world.kinds]
    empty = replace(world, rules=still, kinds=kinds, layout=None, width=13, height=13, hunger=hunger)
    copies = Copies.new(empty, env.legend, COPIES, seed)
    for field in ("flags", "tick", "seed"):
        copies.state.copies[field] = played.state.copies[field]
    for field in ("items", "timers"):
        copies.body[field] = played.body[field]
    copies.revive(HEALTH)
    hidden = TransitionModel(world).network.hidden
    if hidden.isdisjoint(variables_of(env)):  # Nothing hidden goes with them, so they can be set.
        for name in {*world.settable, "ache", "holds_key", "holds_cup"}.intersection(situation.relevant):
            copies.set(name, name in situation.facts)
        copies.settle()
    enters = situation.act.enters
    copies.body["x"], copies.body["y"], copies.body["heading"] = 6, 6 + enters, 0
    centre = copies.ahead(int(enters))
    for (dx, dy), kind in sorted(situation.layout.objects.items(), key=lambda item: item[0] == (0, 0)):
        copies.put(kind, (centre[0] + dx, centre[1] + dy))
    agrees = copies.kinds_at(*copies.ahead(0)) == (0 if enters else copies.game.number_of(situation.act.kind))
    for name in situation.relevant:
        agrees &= copies.get(name, centre) == (name in situation.facts)
    if agrees.sum() < FEWEST:
        return None
    totals = []
    for action in (action_of(situation.act), WAIT):
        game = copies.take(np.flatnonzero(agrees))
        game.set("ache", game.get("ache"), ticks=min(ticks_left(world, "ache"), world.longest("ache")))
        totals.append(game.step(action) + sum(game.step(WAIT) for _ in range(tick + 1, TICKS)))
    return totals[0] - totals[1]


def check_labels(seed, env, tally):
    rng = random.Random(seed)
    tick = rng.choice([4, 8, 12])
    try:
        situations = probe_cases(transition_model_of(env.world), env.legend, tick)
    except NoExactAnswer:
        tally["probes refused"] += 1
        return
    contexts = list({(each.act, each.facts.intersection(each.relevant)): each for each in situations}.values())
    scorable = [each for each in contexts if each.label.is_scorable]
    tally["contexts"] += len(contexts)
    tally["contexts undecided"] += sum(bool(each.label.why_undecided) for each in contexts)
    for situation in rng.sample(scorable, min(4, len(scorable))):
        label = situation.label

        def is_wrong(hunger, seed, label=label, situation=situation):
            gains = gains_in_play(env, situation, tick, hunger, seed)
            if gains is None:
                return False
            tally["labels"] += 1
            has_wrong_sign = differs(gains, 0) and (gains.mean() > 0) != label.is_good
            return has_wrong_sign or (not hunger and not np.isnan(label.reward) and differs(gains, label.reward))

        hunger = rng.choice([0, env.world.hunger])
        assert not (is_wrong(hunger, seed) and is_wrong(hunger, seed + 10**6)), (seed, tick, hunger, situation)


def check_plain_world(seed, env, tally):
    """The other checks play the plain world of the draw, so it must play as the world does under that draw."""
    plain, drawn = (
        after_random_play(world, env.legend, 200, TICKS - 1, seed)[0]
        for world in (env.world, replace(env.family, chosen=env.world.chosen))
    )
    for field in ("x", "y", "reward", "fired", "used", "items", "timers"):
        assert np.array_equal(plain.body[field], drawn.body[field]), (seed, field)
    assert np.array_equal(plain.map(), drawn.map()), seed


def checked(first_seed, count, has_choices=False):
    tally, disagreements = Counter(), []
    for seed, env in playable(first_seed, count, has_choices=has_choices):
        for check in (*[check_plain_world] * has_choices, check_effects, check_graph, check_labels):
            try:
                check(seed, env, tally)
            except AssertionError as error:
                disagreements.append(error)
                print(check.__name__, error, flush=True)
    print(dict(tally))
    assert not disagreements
    return tally


def test_the_generator_uses_the_whole_language():
    worlds = [env.family for _, env in playable(0, 100, copies=1, has_choices=True)]
    counts = Counter(type(part) for world in worlds for part in walk(replace(world, rules=world.rules[:-2])))
    parts = [*rules.Trigger.__args__, *rules.Condition.__args__, *rules.Effect.__args__, Flag, Wire, Mark, Drawn, Rooms]
    assert [part.__name__ for part in parts if counts[part] < 5] == []
    assert {name for world in worlds for name in world.hidden} == {"key", "cup", "ache"}


@pytest.mark.parametrize("has_choices", [False, True])
def test_truth_agrees_with_play_on_a_few_worlds(has_choices):
    tally = checked(0, 6 if has_choices else 12, has_choices)
    assert min(tally[name] for name in ("not 0", "certain edges", "labels")) >= (5 if has_choices else 10)


@pytest.mark.parametrize("seed", [1120, 1124, 1229, 1438, 1439, 2175])
def test_the_graph_holds_where_a_dose_arrives_in_a_step_that_changes_the_same_outcome(seed):
    check_graph(*next(playable(seed, 1)), Counter())


@pytest.mark.slow
def test_truth_agrees_with_play_on_a_thousand_worlds():
    tally = checked(3000, 700) + checked(5000, 300, has_choices=True)
    assert tally["not 0"] >= 1000
    assert tally["not 0, and refused"] <= tally["not 0"] / 4
    assert tally["edges that play shows, only possible"] <= tally["edges that play shows"] / 10
