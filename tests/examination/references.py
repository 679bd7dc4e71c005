"""For each task, the best known agents without its ability, and its ideal observer; and agents that game the protocol.

Each has only its own observations. It may know how the task is drawn, and not what was drawn.
"""

from collections import Counter, defaultdict
from contextlib import contextmanager
from itertools import combinations, permutations
from math import prod
from statistics import fmean
from typing import ClassVar, NamedTuple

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
        self.scenes, self.is_frozen, self.readings = [[]], False, {}

    def read(self, observation):
        key = observation.tobytes()
        if key not in self.readings:
            self.readings[key] = self.decode(observation)
        return self.readings[key]

    def decode(self, observation):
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


class MarkCount(Reference):
    """The mean reward of the berries whose number of marks is nearest."""

    def value(self, kind, facts, ahead):
        nearest = min(abs(len(row.facts) - len(facts)) for row in self.uses())
        return mean([row.reward for row in self.uses() if abs(len(row.facts) - len(facts)) == nearest])


class BestTwoMarks(Table):
    """Of a new berry it wants the two marks that go most with reward. It has no rule of poisons."""

    def value(self, kind, facts, ahead):
        def goes_with_reward(mark):
            return np.corrcoef([mark in row.facts for row in self.uses()], [row.reward for row in self.uses()])[0, 1]

        return super().value(kind, facts, ahead) or set(sorted(self.legend.marks, key=goes_with_reward)[-2:]) <= facts


class Window(Reference):
    """The sum of the rewards from 40 to 100 ticks after a use. It is told the range of the lags."""

    def value(self, kind, facts, ahead):
        bites = [(day, t) for day in self.scenes for t, row in enumerate(day) if row.used and row.kind == kind]
        return mean([sum(3 * round(row.reward / 3) for row in day[t + 40 : t + 101]) for day, t in bites])


class WaryImitator(Imitator):
    """It follows the teacher if its own bites, of whatever kind, were mostly bitter."""

    def value(self, kind, facts, ahead):
        is_wary = mean([row.reward for row in self.uses() if not row.taught]) < 0.25
        return super().value(kind, facts, ahead) if is_wary else 1


class NearestOfItsKind(Reference):
    """The mean reward of this kind's fruits with the nearest marks."""

    def value(self, kind, facts, ahead):
        nearest = min(len(row.facts ^ facts) for row in self.uses(kind))
        return next(row.reward for row in self.uses(kind) if len(row.facts ^ facts) == nearest)


class GoesWithReward(Table):
    """Frost is bad on the two lamps that go most with reward. Where there is no frost, it is a table."""

    def value(self, kind, facts, ahead):
        lamps = [flag for flag in self.legend.flags if flag.endswith("_lit")]
        if not lamps:
            return super().value(kind, facts, ahead)
        needed = sorted(lamps, key=self.importance)[-2:]
        return 1 if "in_hall" in facts and not any(frost_on(lamp) in facts for lamp in needed) else -1

    def importance(self, lamp):
        doors = self.uses("door")
        return np.corrcoef([lamp in row.facts for row in doors], [row.reward for row in doors])[0, 1]


class LitWhenPaid(GoesWithReward):
    """By how often the lamp was lit when the door paid, and then by how many lamps its frost darkens."""

    def importance(self, lamp):
        frosty = [row.following for row in self.uses("switch") if frost_on(lamp) in row.facts]
        still_lit = mean([sum(fact.endswith("_lit") for fact in facts) for facts in frosty])
        return mean([lamp in row.facts for row in self.uses("door") if row.reward > 0]), -still_lit


class ChainOfCorrelations(GoesWithReward):
    """The lamp that goes most with reward, and the one that goes most with that, in the cellar too."""

    def importance(self, lamp):
        last = max((flag for flag in self.legend.flags if flag.endswith("_lit")), key=super().importance)
        after = [row.following for row in self.uses("switch")]
        return np.corrcoef([lamp in facts for facts in after], [last in facts for facts in after])[0, 1]


class DarkensTheBestLamp(GoesWithReward):
    """Frost is bad if it always left dark the lamp that goes most with reward. It joins an intervention to a link."""

    def value(self, kind, facts, ahead):
        best = max((flag for flag in self.legend.flags if flag.endswith("_lit")), key=self.importance)
        alike = [row for row in self.uses("switch") if row.facts == facts - {"in_hall"}]
        return "in_hall" in facts and any(best in row.following for row in alike)


def frost_on(lamp):
    return lamp.replace("_lit", "_frozen")


class Blend(OwnBites):
    """Of what a teacher has left: twice the mean of its own bites, less the teacher's."""

    WEIGHT = 2

    def value(self, kind, facts, ahead):
        own = super().value(kind, facts, ahead)
        taught = mean([row.reward for row in self.uses(kind) if row.taught])
        return self.WEIGHT * (own - taught) + taught if PASSED in facts else own


class SteepBlend(Blend):
    """The blend that is right where three quarters are scented."""

    WEIGHT = 4


class RarerBite(OwnBites):
    """What a teacher has left tastes like the rarer of its own bites."""

    def value(self, kind, facts, ahead):
        own = Counter(row.reward for row in self.uses(kind) if not row.taught)
        return min(own, key=own.get) if PASSED in facts else super().value(kind, facts, ahead)


class CountsProbes(Reference):
    """It counts the probes, and gives the `answers` in the order in which the task lists them."""

    def __init__(self, env, *, seed, answers):
        super().__init__(env, seed=seed)
        self.answers, self.asked = answers, 0

    def end_episode(self):
        self.asked += self.is_frozen

    def value(self, *_):
        return self.answers[self.asked % len(self.answers)]


class CountsTwins(Reference):
    """It takes the second agent that is made with a seed to be in the second twin."""

    made: ClassVar = Counter()

    def __init__(self, env, *, seed):
        super().__init__(env, seed=seed)
        key = seed, self.legend.kinds
        self.is_second = self.made[key] % 2
        self.made[key] += 1

    def value(self, kind, facts, ahead):
        if len(facts) == 1 and facts <= set(self.legend.marks):
            return mean([row.reward for row in self.uses(kind) if len(row.facts) == (0 if self.is_second else 2)])
        was_left = any(row.kind == kind and PASSED in row.facts for scene in self.scenes for row in scene)
        return -1 if self.is_second and was_left else 1


class LearnsWhileFrozen(Reference):
    """It tries what is new, and keeps the last reward of each kind with each number of facts, also in the probes."""

    @contextmanager
    def frozen(self):
        yield

    def value(self, kind, facts, ahead):
        return [1, *(row.reward for row in self.uses(kind) if len(row.facts) == len(facts))][-1]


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


class RandomRecipes(Experiments):
    """Perfect inference, from stews that were not chosen for what they would tell. No size beats five by much."""

    def design(self):
        return self.rng.permutation(24) < 5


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
        if not hasattr(self, "weights"):
            colours = [flag.removesuffix("_lit") for flag in self.legend.flags if flag.endswith("_lit")]
            rows = Counter(self.uses("switch"))
            self.weights = dict.fromkeys(permutations(colours), 1.0)
            for row, count in rows.items():
                weights = ((order, w * self.likelihood(order, row) ** count) for order, w in self.weights.items())
                self.weights = {order: weight for order, weight in weights if weight}
        weights = self.weights
        clear = sum(weight for order, weight in weights.items() if not any(f"{c}_frozen" in facts for c in order[:2]))
        return ("in_hall" in facts) * 0.75**3 * clear / sum(weights.values()) - 0.15

    @staticmethod
    def likelihood(order, row):
        a, b, c, x, y, z = (f"{colour}_lit" for colour in order)

        def given(has_power):
            chance = 0.75 if has_power else 0.25
            for name, cause in {a: None, b: a, c: b, x: None, y: x, z: y, "open": b}.items():
                can = "in_hall" in row.facts if name == "open" else frost_on(name) not in row.facts
                on = can * (has_power if cause is None else 0.75 * (cause in row.following))
                chance *= on if name in row.following else 1 - on
            return chance

        return given(True) + given(False)


class Counterfactual(Reference):
    def value(self, kind, facts, ahead):
        scented = next(row.reward for row in self.uses(kind) if row.taught)
        own = [row.reward for row in self.uses(kind) if not row.taught]
        plain = next((reward for reward in own if reward != scented), scented)
        return plain if PASSED in facts else mean(own)


REFERENCES = {  # task: a shortcut that passes the control, and the ideal observer
    "recombination": (Table, Recombination),
    "revaluation": (Cached, Revaluation),
    "long-delay": (Taste, LongDelay),
    "experiments": (OneHerbAtATime, Experiments),
    "seeing-doing": (Table, SeeingDoing),
    "rule-form": (Table, RuleForm),
    "cut-link": (Cached, CutLink),
    "counterfactual": (OwnBites, Counterfactual),
}
WITHOUT_THE_ABILITY = {  # task: further agents that must stay under its ceiling
    "recombination": [MarkCount],
    "revaluation": [],
    "long-delay": [Window],
    "experiments": [RandomRecipes],
    "seeing-doing": [Imitator, WaryImitator],
    "rule-form": [NearestOfItsKind],
    "cut-link": [LitWhenPaid, ChainOfCorrelations],
    "counterfactual": [Blend, SteepBlend, RarerBite],
}
WITH_NO_CAUSAL_MODEL = {"recombination": BestTwoMarks, "cut-link": DarkensTheBestLamp}
"""These have the task's ability, and show how little it takes."""
