"""The Bayesian network of a world's marks, wires and unset flags, with exact inference on it."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sized

from berry_gym.language import rules as r
from berry_gym.language.declarations import Flag, Mark, Wire
from berry_gym.language.variables import hidden_in, read_by, tested_by
from berry_gym.language.world import World, WorldError

Facts = frozenset[str]
"""An assignment of binary variables, as the names of those that are true."""
MAX_CASES = 20_000
"""The most assignments that an exact computation may hold at once."""


class NoExactAnswer(WorldError):
    """The error for a valid question that the rules alone do not settle, or that is past a limit."""


def chance_of(world: World, condition: r.Conditions, facts: Facts) -> float:
    """The probability that a condition holds, given the facts. Each `Chance` in it is independent."""

    def of_test(test: r.Test, _: bool) -> float:
        return float(test.probability if isinstance(test, r.Chance) else tested_by(world, test) in facts)

    return r.fold(condition, of_test, _chance_of_all, _chance_of_any, lambda chance: 1 - chance)


def check_cases(cases: Sized) -> None:
    """Refuse an exact computation that has grown past `MAX_CASES`."""
    if len(cases) > MAX_CASES:
        raise NoExactAnswer(
            f"An exact answer would tell more than {MAX_CASES:,} cases apart, which is the limit. "
            "Estimate it by replay, with episode_effect."
        )


class BayesianNetwork:
    """The variables that are drawn at random or computed from others: marks, wires, and the flags that no rule sets.

    With `at_start`, it is the network at the start of an episode, where the flags that rules set are nodes too.
    """

    def __init__(self, world: World, at_start: bool = False) -> None:
        if world.choices:
            raise NoExactAnswer(f"The rules of {world.name} depend on the draw. Ask about view.plain_world.")
        self.world = world
        self.hidden = hidden_in(world)
        held = dict(world.held)
        flags = [flag for flag in world.find(Flag) if at_start or flag.name not in world.settable]
        parts: list[Flag | Wire | Mark] = [*flags, *world.wires, *world.marks]
        self.parts: dict[str, Flag | Wire | Mark] = {
            part.name: Flag(part.name, held[part.name]) if part.name in held else part for part in parts
        }
        """The nodes, each after its parents."""
        self.parents = {name: self._parents_of(part) for name, part in self.parts.items()}

    def chance(self, name: str, kind: str | None, facts: Facts, tick: float) -> float:
        """The probability that a node is true, given its parents. A mark is that of a new object of this `kind`."""
        match part := self.parts[name]:
            case Wire():
                return chance_of(self.world, part.when, facts)
            case Mark() if kind not in part.on:
                return 0.0
            case Mark() if part.follows is not None and (part.until is None or tick < part.until):
                return float(part.agreement if tested_by(self.world, part.follows) in facts else 1 - part.agreement)
        return float(part.chance)

    def ancestors(self, names: Iterable[str], cut: Collection[str] = ()) -> set[str]:
        """These variables and their ancestors. Those in `cut` count as having no parents."""
        found = set(names)
        for name in reversed(self.parts):
            if name in found and name not in cut:
                found.update(self.parents[name])
        return found

    def descendants(self, name: str) -> set[str]:
        found = {name}
        for child, parents in self.parents.items():
            if not found.isdisjoint(parents):
                found.add(child)
        return found - {name}

    def markov_blanket(self, names: Iterable[str]) -> list[str]:
        """The visible variables that carry information about the hidden ones among `names`."""
        latent = {name for name in names if name in self.hidden and name in self.parts}
        families = [{name, *parents} for name, parents in self.parents.items()]
        found: set[str] = set()
        while adjacent := [family for family in families if not latent.isdisjoint(family)]:
            families = [family for family in families if family not in adjacent]
            found = found.union(*adjacent)
            latent |= found & self.hidden & self.parts.keys()
        return sorted(found - self.hidden)

    def distribution(
        self,
        kind: str | None,
        facts: Facts,
        tick: float,
        wanted: Collection[str],
        fixed: Collection[str] = (),
        observed: Collection[str] = (),
    ) -> dict[Facts, float]:
        """The joint distribution of the `wanted` variables, by variable elimination.

        `facts` gives the values of the variables that are `fixed` by an intervention, of those that are `observed`, and
        of all that are not nodes. The result is empty if the observed values are impossible.
        """
        needed = self.ancestors([*wanted, *observed], cut=fixed)
        order = [name for name in self.parts if name in needed and name not in fixed]
        unknown = self.parts.keys() - {*fixed, *observed}
        cases = {facts - unknown: 1.0}
        for place, name in enumerate(order):
            still_needed = {*wanted, *(parent for later in order[place + 1 :] for parent in self.parents[later])}
            summed_out = unknown - still_needed
            following: dict[Facts, float] = defaultdict(float)
            for case, weight in cases.items():
                chance = self.chance(name, kind, case, tick)
                if name in observed:
                    following[case - summed_out] += weight * (chance if name in case else 1 - chance)
                else:
                    following[(case | {name}) - summed_out] += weight * chance
                    following[case - summed_out] += weight * (1 - chance)
            cases = {case: weight for case, weight in following.items() if weight}
            check_cases(cases)
        total = sum(cases.values())
        return {case: weight / total for case, weight in cases.items()}

    def posterior(
        self, kind: str | None, facts: Facts, tick: float, names: Iterable[str], known: Facts
    ) -> dict[Facts, float]:
        """The distribution of the hidden variables among `names`, given all visible ones and those `known`."""
        wanted = [name for name in names if name in self.hidden and name not in known]
        seen = [name for name in self.parts if name not in self.hidden or name in known]
        # Only a child of a hidden variable is evidence. The parents of the others need not be among the facts.
        children = {name for name, parents in self.parents.items() if not self.hidden.isdisjoint(parents)}
        observed = [name for name in self.markov_blanket(wanted) if name in children]
        fixed = [name for name in seen if name not in observed]
        # If the evidence is impossible, as in a probe that sets it freely, it counts as an intervention.
        conditioned = self.distribution(kind, facts, tick, wanted, fixed, observed)
        return conditioned or self.distribution(kind, facts, tick, wanted, seen)

    def _parents_of(self, part: Flag | Wire | Mark) -> list[str]:
        if isinstance(part, Mark) and part.follows is not None:
            return read_by(self.world, part.follows)
        return part.parents if isinstance(part, Wire) else []


def _chance_of_all(chances: Iterable[float]) -> float:
    return math.prod(chances)


def _chance_of_any(chances: Iterable[float]) -> float:
    return 1 - math.prod(1 - chance for chance in chances)
