"""Exact effects and probabilities. Where the rules alone do not give one, the refusal names what it depends on."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

from berry_gym.engine.legend import Legend
from berry_gym.engine.odds import Odds
from berry_gym.engine.reading import REWARD, Act, Facts, Reading
from berry_gym.engine.variables import holding
from berry_gym.engine.world import World
from berry_gym.spelling import unknown
from berry_gym.truth.causes import mark_links
from berry_gym.truth.contexts import Possible, mixes, phases, reward_name, use_name
from berry_gym.truth.course import Course
from berry_gym.truth.paths import Paths


def exact_effect(
    reading: Reading,
    legend: Legend,
    treatment: str,
    outcome: str,
    given: Mapping[str, float],
    tick: int | None,
    after: int | None = None,
) -> float:
    world = reading.world
    uses = {use_name(reading, act): act for act in reading.acts}
    rewards = {reward_name(reading, act): act for act in (*reading.acts, None)}
    flags = [flag.name for flag in world.flags]
    causes = list(dict.fromkeys([*uses, *legend.variables, *sorted(reading.odds.hidden), *reading.nears]))
    _check_names("treatment", [treatment], causes)
    _check_names("outcome", [outcome], [*rewards, *sorted(holding(world.items)), *world.timers, *flags])
    _check_values(given, causes)
    if treatment in reading.held:
        raise ValueError(f"{treatment} is held by an intervention on this env. Ask an env without that change.")
    question = _Question(reading, treatment, outcome, {name: given[name] for name in given if name != treatment}, after)
    paths = Paths(reading, tick, treatment, outcome, question.held - {treatment})
    for cause, mark in mark_links(world):
        follows = cause == treatment or cause in reading.odds.descendants(treatment)
        if follows and mark in legend.marks and mark not in given and paths.leads_on(mark):
            raise ValueError(
                f"{treatment} also acts on {outcome} through {mark}; pass given={{{mark!r}: 1}}, or with 0."
            )
    effects: dict[tuple[int, Facts], float] = {}
    for at in phases(world, tick):
        for steps in question.courses(uses, rewards):
            effects |= {(at, facts): effect for facts, effect in question.contrasts(steps, at, rewards).items()}
    if len(set(effects.values())) > 1:
        raise ValueError(f"The effect of {treatment} on {outcome} depends on {_deciders(effects)}.")
    value = next(iter(effects.values()))
    if not value and (way := paths.not_taken(len(steps), after is not None)):
        # The release answered 0 in these two cases, where the question may well be about one step.
        if after is None and (paths.has_direct_link or not paths.not_taken(len(steps), False, avoiding=given)):
            warnings.warn(f"The effect is 0 in this step, but {way}", stacklevel=3)
        else:
            raise ValueError(way)
    return value


@dataclass(frozen=True)
class _Question:
    reading: Reading
    treatment: str
    outcome: str
    given: Mapping[str, float]
    after: int | None

    @property
    def held(self) -> set[str]:
        """A treatment that is a flag, a wire or a mark; and what is given of all that follows from it."""
        world = self.reading.world
        own = {part.name for part in (*world.flags, *world.marks) if part.name == self.treatment}
        return own | self.reading.odds.descendants(self.treatment) & self.given.keys()

    def _untelling(self, kind: str | None) -> set[str]:
        """The marks that are simply set, since seeing them on the first object tells nothing of what is hidden."""
        odds = self.reading.odds
        stated = [mark for mark in self.reading.world.marks if not mark.hidden or mark.name in self.given]
        return {
            mark.name
            for mark in stated
            if self.after or kind not in mark.on or not odds.hidden & odds.ancestors([mark.name])
        }

    def courses(self, uses: Mapping[str, Act], rewards: Mapping[str, Act | None]) -> list[list[Act | None]]:
        """What is used in each step. Where the question leaves that open, the answer must be the same for each."""
        named: list[Act | None] = [
            uses[name] for name in (self.treatment, *self.given) if name in uses and self.given.get(name, 1)
        ]
        last = rewards.get(self.outcome)
        if self.after:
            return [[named[0] if named else None, *[None] * (self.after - 1), last]]
        if self.outcome in rewards:  # A reward belongs to one object, which is taken to be used.
            return [[last]]
        if not named and self.after is None and self.outcome in self.reading.odds.descendants(self.treatment):
            return [[]]
        return [[act] for act in named[:1] or [*self.reading.acts, None] if self._uses(act)]

    def contrasts(self, steps: list[Act | None], tick: int, rewards: Mapping[str, Act | None]) -> dict[Facts, float]:
        """The effect in each context that the question leaves open."""
        reading = self.reading
        odds = reading.odds
        first = steps[0] if steps else None
        use = first and use_name(reading, first)
        treated = [first if self._uses(first) else None, *steps[1:]] if steps else []
        control = [None, *steps[1:]] if use == self.treatment else treated
        subject = REWARD if self.outcome in rewards else self.outcome
        marks = [mark.name for mark in reading.world.marks if not mark.hidden]
        held = self.held | self._untelling(first and first.kind)
        courses = [Course(reading, each, tick, subject, held) for each in (treated, control)]
        evidence = [name for name in self.given if name in odds.parts and name not in held]
        needs = odds.ancestors([*courses[0].needs, *courses[1].needs, *evidence], held)
        free = sorted(needs - self.given.keys() - {self.treatment} - (odds.parts.keys() - set(marks)))
        evidence += [name for name in free if name in odds.parts and name not in held]
        stated = frozenset(name for name, value in self.given.items() if value).union([use] if use else [])
        at_object = first or next(filter(None, steps), None)

        def effect(facts: Facts, fixed: set[str], observed: Sequence[str]) -> float | None:
            means = []
            for course, each in zip(courses, (facts | {self.treatment}, facts - {self.treatment}), strict=True):
                situations = odds.situations(first and first.kind, each, tick, course.needs, fixed, observed)
                if not situations:
                    return None
                means.append(course.mean(situations))
            return round(means[0] - means[1], 12)

        contexts = [facts | stated for facts in Possible(reading, tick).contexts(at_object, free) or mixes(free)]
        found = {facts: effect(facts, held, evidence) for facts in contexts}
        if all(value is None for value in found.values()):  # What is given never comes about, so it is set.
            found = {facts: effect(facts, held.union(evidence), ()) for facts in contexts}
        return {facts: value for facts, value in found.items() if value is not None}

    def _uses(self, act: Act | None) -> bool:
        return act is None or bool(self.given.get(use_name(self.reading, act), 1))


def exact_probability(world: World, name: str, given: Mapping[str, float], do: Mapping[str, float]) -> float:
    flags = [flag.name for flag in world.flags]
    _check_names("flag", [name], flags)
    _check_values({**given, **do}, flags)
    facts = frozenset(each for each, value in {**given, **do}.items() if value)
    observed = given.keys() - do.keys()
    situations = Odds(world, at_start=True).situations(None, facts, 0, [name], do.keys(), observed)
    if not situations:
        raise ValueError(f"{dict(given)} never comes about at the start of an episode. To set it, use do=.")
    return round(sum(weight for situation, weight in situations.items() if name in situation), 14)


def _check_names(what: str, names: Sequence[str], choices: Sequence[str]) -> None:
    for name in names:
        if name not in choices:
            raise ValueError(unknown(what, name, choices))


def _check_values(given: Mapping[str, float], choices: Sequence[str]) -> None:
    _check_names("variable", list(given), choices)
    for name, value in given.items():
        if value not in (0, 1):
            raise ValueError(f"{name} is 0 or 1, not {value!r}.")


def _deciders(effects: dict[tuple[int, Facts], float]) -> str:
    """What to give so that the effect has one value."""
    at_one_tick = [
        one ^ other
        for ((tick, one), first), ((other_tick, other), second) in combinations(effects.items(), 2)
        if tick == other_tick and first != second
    ]
    if not at_one_tick:
        return f"the tick, as the rules change at {sorted({tick for tick, _ in effects} - {0})}; pass tick="
    fewest = min(map(len, at_one_tick))
    names = sorted({name for differing in at_one_tick if len(differing) == fewest for name in differing})
    return f"{' and '.join(names)}; pass given={dict.fromkeys(names, 1)}, or with 0"
