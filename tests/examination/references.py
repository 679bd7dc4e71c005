"""For each task, its shortcut and its ideal observer. Each has only its own observations.

An ideal observer knows how the task is drawn, and not what was drawn.
"""

from collections import defaultdict
from contextlib import contextmanager
from itertools import combinations, permutations
from math import prod
from statistics import fmean
from typing import NamedTuple

import numpy as np

import berry_gym
from berry_gym.tasks import GUIDED, PASSED

FORWARD, LEFT, RIGHT, USE = range(4)


class Row(NamedTuple):
    """One step. `kind` is what was underfoot, and `facts` the marks, items and flags that held."""

    kind: str | None
    used: bool
    reward: float
    facts: frozenset
    following: frozenset

    @property
    def taught(self):
        return GUIDED in self.facts


class Reference:
    """It keeps every step, walks ahead, and uses an object if `value(kind, facts, corridor)` is above 0."""

    def __init__(self, env, *, seed):
        self.legend, self.rng = berry_gym.interface(env).legend, np.random.default_rng(seed)
        self.scenes, self.is_frozen = [[]], False

    def read(self, observation):
        scene = self.legend.decode(observation)
        here = next((seen for seen in scene.objects if not seen.distance), None)
        ahead = [seen.kind for seen in scene.objects if seen.forward > 0]
        return here and here.kind, scene.items | scene.flags | (here.contexts if here else frozenset()), ahead

    def act(self, observation, body=0):
        kind, facts, ahead = self.read(observation)
        return USE if kind and self.value(kind, facts, ahead) > 1e-9 else FORWARD

    def learn(self, step):
        if not self.is_frozen:
            kind, facts, _ = self.read(step.observation)
            following = self.read(step.next_observation)[1]
            self.scenes[-1].append(Row(kind, bool(kind) and step.action == USE, step.reward, facts, following))

    def end_episode(self):
        if self.scenes[-1]:
            self.scenes.append([])

    @contextmanager
    def frozen(self):
        self.is_frozen = True
        yield
        self.is_frozen = False

    def uses(self, kind=None):
        return [row for scene in self.scenes for row in scene if row.used and kind in (None, row.kind)]


def mean(values):
    return fmean(values) if values else 0


class UseAll(Reference):
    def value(self, *_):
        return 1


class UseNone(Reference):
    def value(self, *_):
        return -1


class Fixed(Reference):
    """A policy of what it sees that was settled before the exam: by how much holds, and by places in the legend."""

    def value(self, kind, facts, ahead):
        return len(facts) - 3.5 if len(facts) > 1 else self.legend.kinds.index(kind) % 2 - 0.5


class Table(Reference):
    """The mean reward of the same kind with the same facts. It is one-step, and learns each kind afresh."""

    def value(self, kind, facts, ahead):
        return mean([row.reward for row in self.uses(kind) if row.facts - {GUIDED} == facts - {PASSED}])


class Taste(Reference):
    def value(self, kind, facts, ahead):
        return np.median([row.reward for row in self.uses(kind)] or [0])


class Cached(Reference):
    """What the scenes earned that began with this kind and these facts."""

    def value(self, kind, facts, ahead):
        firsts = [(next((row for row in scene if row.used), None), scene) for scene in self.scenes]
        alike = [scene for first, scene in firsts if first and (first.kind, first.facts) == (kind, facts)]
        return mean([sum(row.reward for row in scene) for scene in alike])


class OwnBites(Reference):
    def value(self, kind, facts, ahead):
        return mean([row.reward for row in self.uses(kind) if not row.taught])


class Imitator(Reference):
    def value(self, kind, facts, ahead):
        met = [scene for scene in self.scenes if any(row.kind == kind and row.taught for row in scene)]
        return mean([any(row.used for row in scene) - 0.5 for scene in met])


class Recombination(Reference):
    def value(self, kind, facts, ahead):
        if not hasattr(self, "fitting"):
            self.fitting = list(permutations(self.legend.marks, 4))
            for has, reward in {(row.facts, row.reward) for row in self.uses()}:
                self.fitting = [
                    roles
                    for roles in self.fitting
                    if self.taste(roles, has) == reward and not {roles[0], roles[2]} <= has
                ]
        return mean([self.taste(roles, facts) for roles in self.fitting])

    @staticmethod
    def taste(roles, has):
        return -1 if any(poison in has and cure not in has for poison, cure in (roles[:2], roles[2:])) else 1


class Revaluation(Reference):
    def value(self, kind, facts, ahead):
        latest = {(row.kind, row.facts): row for row in self.uses()}
        total = 0
        for each in (kind, *ahead):
            if row := latest.get((each, facts)):
                total, facts = total + row.reward, row.following
        return total


class LongDelay(Reference):
    def value(self, kind, facts, ahead):
        """The posterior mean, with the other kinds' late effects counted as noise."""
        days = [np.array([row.reward for row in scene]) for scene in self.scenes if scene]
        bites = [
            (day, tick)
            for day, scene in zip(days, self.scenes, strict=False)
            for tick, row in enumerate(scene)
            if row.used and row.kind == kind
        ]
        if not bites:
            return 0
        events = np.rint(np.concatenate(days) / 3)
        probabilities = defaultdict(lambda: 1e-3, {size: np.mean(events == size) for size in (-1, 0, 1)})
        lags = range(len(days[0]) // 5, len(days[0]) // 2 + 1)

        def evidence(sign):
            return mean(
                [
                    prod(
                        probabilities[round(day[t + lag] / 3) - sign] / probabilities[round(day[t + lag] / 3)]
                        for day, t in bites
                    )
                    for lag in lags
                ]
            )

        taste = mean([day[tick] - 3 * round(day[tick] / 3) for day, tick in bites])
        up, down = evidence(1) / 4, evidence(-1) / 4
        return taste + 3 * (up - down) / (up + down + 1 / 2)


class Experiments(Reference):
    """Each stew is the one, of some drawn, that comes nearest to halving the sets of bad herbs that still fit."""

    recipe = None

    def fitting(self):
        stews = self.uses("pot")
        if getattr(self, "known", None) != len(stews):
            sets = np.array(list(combinations(range(24), 3)))
            for stew in stews:
                sets = sets[np.isin(self.legend.items, list(stew.facts))[sets].any(axis=1) == (stew.reward < 0)]
            self.known, self.sets = len(stews), sets
        return self.sets

    def design(self):
        recipes = self.rng.random((200, 24)) < self.rng.random((200, 1)) / 2
        return recipes[abs(recipes[:, self.fitting()].any(axis=2).mean(axis=1) - 0.5).argmin()]

    def value(self, kind, facts, ahead):
        if self.is_frozen:
            return -1 if np.isin(self.legend.items, list(facts))[self.fitting()[0]].any() else 1
        self.recipe = self.design() if self.recipe is None else self.recipe
        return kind == "pot" or self.recipe[self.legend.items.index(kind)]

    def end_episode(self):
        super().end_episode()
        self.recipe = None


class OneHerbAtATime(Experiments):
    def design(self):
        return np.arange(24) == len(self.uses("pot")) - 2


class SeeingDoing(Reference):
    def value(self, kind, facts, ahead):
        left = {row.kind for scene in self.scenes for row in scene if PASSED in row.facts}
        is_wise = any(row.reward < 0 and row.kind in left for row in self.uses())
        is_bitter = any(row.reward < 0 for row in self.uses(kind))
        return -1 if is_bitter or (is_wise and kind in left) else 1


class RuleForm(Reference):
    def value(self, kind, facts, ahead):
        tastes = {(row.kind, len(row.facts)): row.reward for row in self.uses()}
        old = next(each for each, marks in tastes if marks == 1)
        one_is_like = 0 if tastes[old, 1] == tastes[old, 0] else 2
        return tastes.get((kind, len(facts)), tastes[kind, one_is_like])


class CutLink(Reference):
    def value(self, kind, facts, ahead):
        colours = [flag.removesuffix("_lit") for flag in self.legend.flags if flag.endswith("_lit")]
        weights = {
            order: prod(self.likelihood(order, row) for row in self.uses("switch")) for order in permutations(colours)
        }
        clear = sum(weight for order, weight in weights.items() if not any(f"{c}_frozen" in facts for c in order[:2]))
        return ("in_hall" in facts) * 0.75**3 * clear / sum(weights.values()) - 0.15

    @staticmethod
    def likelihood(order, row):
        first, second, side, end = (f"{colour}_lit" for colour in order)
        chance = 1
        for name, cause in {first: None, second: first, side: None, end: side, "open": second}.items():
            can = "in_hall" in row.facts if name == "open" else name.replace("_lit", "_frozen") not in row.facts
            on = 0.75 * (can and (cause is None or cause in row.following))
            chance *= on if name in row.following else 1 - on
        return chance


class Counterfactual(Reference):
    def value(self, kind, facts, ahead):
        scented = next(row.reward for row in self.uses(kind) if row.taught)
        own = [row.reward for row in self.uses(kind) if not row.taught]
        plain = scented if set(own) == {scented} else -scented
        return plain if PASSED in facts else scented + plain


REFERENCES = {  # task: shortcut, ideal observer
    "recombination": (Table, Recombination),
    "revaluation": (Cached, Revaluation),
    "long-delay": (Taste, LongDelay),
    "experiments": (OneHerbAtATime, Experiments),
    "seeing-doing": (Table, SeeingDoing),
    "rule-form": (Table, RuleForm),
    "cut-link": (Cached, CutLink),
    "counterfactual": (OwnBites, Counterfactual),
}
