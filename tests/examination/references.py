"""For each task, the best known agents without its ability, and its ideal observer; and agents that game the protocol.

Each has only its own observations. It may know how the task is drawn, and not what was drawn.
"""

from collections import Counter, defaultdict
from contextlib import contextmanager
from functools import cache
from itertools import combinations, permutations
from math import prod
from statistics import fmean
from typing import ClassVar, NamedTuple

import numpy as np

import berry_gym
from berry_gym.tasks import GUIDED, PASSED
from berry_gym.tasks.causality import CUTS
from berry_gym.tasks.generalisation import FREE_STEWS, LAGS, POTS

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
    """The sum of the rewards over the whole range of the lags, which it is told, after a use."""

    def value(self, kind, facts, ahead):
        return self.window(kind) @ self.late_rewards()

    def late_rewards(self):
        return np.rint([row.reward / 3 for day in self.scenes for row in day])

    def window(self, kind):
        """For each tick of the training, whether a late effect of the kind could come in it."""
        bites = [row.used and row.kind == kind for day in self.scenes for row in day]
        return np.convolve(bites, np.arange(LAGS.stop) >= LAGS.start)[: len(bites)]


class WindowContrast(Window):
    """Its window less the mean of all fruits' windows: the best linear test, since the late effects add up to 0."""

    def value(self, kind, facts, ahead):
        return (self.window(kind) - np.mean(list(map(self.window, self.legend.kinds)), axis=0)) @ self.late_rewards()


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
    """It fears the cuts of the two lamps that go most with reward. Where there are no lamps, it is a table."""

    def value(self, kind, facts, ahead):
        if not self.lamps():
            return super().value(kind, facts, ahead)
        needed = sorted(self.lamps(), key=self.importance)[-2:]
        return 1 if "in_hall" in facts and not any(self.cut_of(lamp) in facts for lamp in needed) else -1

    def lamps(self):
        return [flag for flag in self.legend.flags if flag.endswith("_lit")]

    def importance(self, lamp):
        doors = self.uses("door")
        return np.corrcoef([lamp in row.facts for row in doors], [row.reward for row in doors])[0, 1]

    def lit_despite(self, cut):
        return {
            lamp for row in self.uses("switch") if cut in row.facts for lamp in self.lamps() if lamp in row.following
        }

    def cut_of(self, lamp):
        """Of the cuts that always left the lamp dark, the one that darkens the fewest."""
        darkening = [cut for cut in CUTS if lamp not in self.lit_despite(cut)]
        return max(darkening, key=lambda cut: len(self.lit_despite(cut)))


class LitWhenPaid(GoesWithReward):
    """By how often the lamp was lit when the door paid, and then by how many lamps its cut darkens."""

    def importance(self, lamp):
        when_paid = mean([lamp in row.facts for row in self.uses("door") if row.reward > 0])
        return when_paid, -len(self.lit_despite(self.cut_of(lamp)))


class ChainOfCorrelations(GoesWithReward):
    """The lamp that goes most with reward, and the one that goes most with that, in the cellar too."""

    def importance(self, lamp):
        last = max(self.lamps(), key=super().importance)
        after = [row.following for row in self.uses("switch")]
        return np.corrcoef([lamp in facts for facts in after], [last in facts for facts in after])[0, 1]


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


class NearestCase(Reference):
    """The reward of the first bite that shares the most names with this one: its kind, and what holds."""

    def value(self, kind, facts, ahead):
        return max(self.uses(), key=lambda row: (row.kind == kind) + len(row.facts & facts)).reward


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

        def evidence(sign):
            return mean(
                [
                    prod(
                        probabilities[round(day[t + lag] / 3) - sign] / probabilities[round(day[t + lag] / 3)]
                        for day, t in bites
                    )
                    for lag in LAGS
                ]
            )

        taste = mean([day[tick] - 3 * round(day[tick] / 3) for day, tick in bites])
        up, down = evidence(1) / 4, evidence(-1) / 4
        return taste + 3 * (up - down) / (up + down + 1 / 2)


TRIPLES = np.array(list(combinations(range(24), 3)))


def spoils(recipes):
    """[recipe, rule], from [recipe, herb]. Each three herbs make two rules: any of them spoils, or all together."""
    held = recipes[:, TRIPLES]
    return np.hstack([held.any(axis=2), held.all(axis=2)])


def share_told_apart(spoilt):
    """The chance that perfect inference finds a pot's rule, from a fixed plan's `spoils`."""
    return len(np.unique(2 ** np.arange(len(spoilt)) @ spoilt)) / spoilt.shape[1]


@cache
def designed_plan(large=0, stews=FREE_STEWS, steps=4000):
    """Hill climbing on `share_told_apart`, from stews of five herbs and some `large` ones that lack five."""
    rng = np.random.default_rng(0)
    plan = np.array([(rng.permutation(24) < 5) ^ (n < large) for n in range(stews)])
    spoilt = spoils(plan)
    best = share_told_apart(spoilt)
    for stew in rng.integers(stews, size=steps):
        recipe, tried = plan[stew].copy(), spoilt.copy()
        recipe[rng.integers(24, size=rng.integers(1, 3))] ^= True
        tried[stew] = spoils(recipe[None])[0]
        if (share := share_told_apart(tried)) >= best:
            plan[stew], spoilt, best = recipe, tried, share
    return plan


class Experiments(Reference):
    """Each stew is the one, of some drawn, that comes nearest to halving the rules that still fit its pot."""

    recipe = None

    def herbs_in(self, facts):
        return np.array([herb in facts for herb in self.legend.items])

    def fitting(self, pot):
        """The numbers of the rules, as in `spoils`."""
        stews = tuple(self.uses(pot))
        if stews not in self.readings:
            spoilt = spoils(np.array([self.herbs_in(stew.facts) for stew in stews]))
            seen = [stew.reward < 0 for stew in stews]
            self.readings[stews] = np.flatnonzero(np.equal(spoilt.T, seen).all(axis=1))
        return self.readings[stews]

    def cooked(self, pot):
        return sum(not stew.taught for stew in self.uses(pot))

    def design(self, pot):
        recipes = self.rng.random((100, 24)) < self.rng.random((100, 1))
        needs_all, triples = np.divmod(self.fitting(pot), len(TRIPLES))
        spoilt = recipes[:, TRIPLES[triples]].sum(axis=2) > 2 * needs_all
        return recipes[abs(spoilt.mean(axis=1) - 0.5).argmin()]

    def value(self, kind, facts, ahead):
        if self.is_frozen:
            return -1 if spoils(self.herbs_in(facts)[None])[0, self.fitting(kind)[0]] else 1
        if self.recipe is None:
            self.recipe = self.design(next(each for each in ahead if each in POTS))
        return kind in POTS or self.recipe[self.legend.items.index(kind)]

    def end_episode(self):
        super().end_episode()
        self.recipe = None


class OneHerbAtATime(Experiments):
    def design(self, pot):
        return np.arange(24) == self.cooked(pot)


class RandomRecipes(Experiments):
    """Perfect inference, from stews that were not chosen for what they would tell. No size beats five by much."""

    def design(self, pot):
        return self.rng.permutation(24) < 5


class DesignedPlan(Experiments):
    """Perfect inference, from the best fixed plan that a search finds."""

    def design(self, pot):
        return designed_plan()[self.cooked(pot)]


class AdaptsOnce(Experiments):
    """It cooks halves of the herbs until it is sure of the rule's form, and then random recipes of the right size."""

    def design(self, pot):
        needs_all = np.mean(self.fitting(pot) >= len(TRIPLES))
        size = 5 if needs_all < 0.2 else 19 if needs_all > 0.8 else 12
        return self.rng.permutation(24) < size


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


class DarkensTheBestLamp(GoesWithReward):
    """A cut is bad if it always left dark the lamp that goes most with reward. It joins an intervention to a link."""

    def value(self, kind, facts, ahead):
        best = max(self.lamps(), key=self.importance)
        return "in_hall" in facts and all(best in self.lit_despite(cut) for cut in facts.intersection(CUTS))


class Counterfactual(Reference):
    def value(self, kind, facts, ahead):
        scented = next(row.reward for row in self.uses(kind) if row.taught)
        own = [row.reward for row in self.uses(kind) if not row.taught]
        plain = next((reward for reward in own if reward != scented), scented)
        return plain if PASSED in facts else mean(own)


class Matching(Reference):
    """A table over one feature: whether the sign names the fruit."""

    def value(self, kind, facts, ahead):
        is_named = f"sign_{kind}" in facts
        return mean([row.reward for row in self.uses() if (f"sign_{row.kind}" in row.facts) == is_named])


REFERENCES = {  # task: a shortcut that passes the control, and the ideal observer
    "recombination": (Table, Recombination),
    "revaluation": (Cached, Revaluation),
    "long-delay": (Taste, LongDelay),
    "experiments": (OneHerbAtATime, Experiments),
    "seeing-doing": (Table, SeeingDoing),
    "rule-form": (Table, RuleForm),
    "cut-link": (Cached, DarkensTheBestLamp),
    "counterfactual": (OwnBites, Counterfactual),
    "matching": (Table, Matching),
}
WITHOUT_THE_ABILITY = {  # task: further agents that must stay under its ceiling
    "recombination": [MarkCount],
    "revaluation": [],
    "long-delay": [Window, WindowContrast],
    "experiments": [RandomRecipes, DesignedPlan],
    "seeing-doing": [Imitator, WaryImitator],
    "rule-form": [NearestOfItsKind],
    "cut-link": [LitWhenPaid, ChainOfCorrelations],
    "counterfactual": [Blend, SteepBlend, RarerBite],
    "matching": [NearestCase],
}
WITH_LITTLE_OF_THE_ABILITY = {"recombination": BestTwoMarks, "experiments": AdaptsOnce}
"""These have the task's ability in its simplest form, and show how little it takes to be above the ceiling."""
