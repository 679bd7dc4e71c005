"""From a policy's choices in paired cases to an effect, an interval and a verdict for each variable."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from berry_gym.diagnosis.causes import Role, UseTruth, best_choice
from berry_gym.diagnosis.pairs import NO_TWIN, PairedCases
from berry_gym.intervals import ALPHA

RELIES = 0.1
"""A policy relies on a variable if some effect's lower bound is above this. Good networks have effects of 0.05."""
IGNORES = 0.2
"""A policy ignores a variable if every effect's upper bound is below this."""
WEAK = 0.5
"""A policy may be undertrained if it has less than this share of a perfect chooser's effect, or of its uses.

To be ignored, a non-cause must also have less than this share of the policy's effect on the cause.
"""
TOO_FEW_PAIRS = "too weak an effect, or too few pairs, to tell"
TOO_FEW_USES = "it uses too few of these objects to tell"
FAULTS = ("relies on a non-cause", "misreads a cause", "ignores a cause", "erratic")
_ONE_SIDED = NormalDist().inv_cdf(1 - ALPHA)
_IS_CAUSE: dict[Role, bool | None] = {"none": False, "evidence": False, "possible": None}
_NOTES: dict[Role, str] = {
    "indirect": "a cause through another visible variable",
    "later": "a cause of what the use brings later",
    "earlier": "a cause only earlier in an episode",
    "evidence": "no cause itself, but a sign of a hidden one",
    "possible": "not shown by the rules to be a cause, or to be none",
}


class Row(NamedTuple):
    """A row of `Diagnosis.table`, which describes the fields."""

    kind: str
    variable: str
    effect: float
    low: float
    high: float
    is_cause: bool | None
    verdict: str
    context: str
    average: float
    ideal: float
    used: float
    good_used: float
    note: str

    @property
    def is_weak(self) -> bool:
        """Whether it relies on a cause, but far less than a perfect chooser."""
        return self.verdict == "relies on a cause" and abs(self.effect) < WEAK * abs(self.ideal)

    @property
    def verdict_text(self) -> str:
        """The verdict as a figure or a table shows it."""
        return "relies weakly on a cause" if self.is_weak else self.verdict


class Contrast(NamedTuple):
    """The mean of paired differences, each -1, 0 or 1, with the centre and standard error of its interval.

    The interval is Bonett and Price's (2012): one pair is added that rises, and one that falls.
    """

    mean: float
    centre: float
    error: float

    @classmethod
    def of(cls, differences: np.ndarray) -> Contrast:
        pairs = len(differences) + 2
        up, down = ((np.count_nonzero(differences == sign) + 1) / pairs for sign in (1, -1))
        return cls(float(differences.mean()), up - down, math.sqrt((up + down - (up - down) ** 2) / pairs))

    def lower_bound(self, z: float) -> float:
        """The lower confidence bound of the absolute effect."""
        return abs(self.centre) - z * self.error

    def upper_bound(self, z: float) -> float:
        """The upper confidence bound of the absolute effect."""
        return abs(self.centre) + z * self.error


class Effect(NamedTuple):
    """The effect of turning a variable on, in one context.

    Attributes:
        context: The values of other variables, as text. It is empty for the average over all pairs.
        contrast: The change in the chance of use.
        ideal: That of a perfect chooser, or NaN.
        fixes_causes: Whether the context fixes all else that the best choice depends on.
    """

    context: str
    contrast: Contrast
    ideal: float
    fixes_causes: bool


class Measured(NamedTuple):
    """What one variable does to one use.

    Attributes:
        kind: The name of the use.
        variable: The variable's name.
        role: What the variable truly is to the use.
        effects: Its effect on average, and then in each context that is looked at.
        ideals: For each pair, the change in a perfect chooser's choice.
        flips: The share of pairs whose choices differ, less the share of scenes whose two plays do.
        used: The share of scenes in which the policy made the use.
        good_used: That share among the scenes in which a perfect chooser does. NaN if there are none.
    """

    kind: str
    variable: str
    role: Role
    effects: list[Effect]
    ideals: np.ndarray
    flips: Contrast
    used: float
    good_used: float

    @property
    def decides(self) -> bool:
        """Whether the best choice depends on the variable. A cause may change only the reward's size."""
        return bool(np.nansum(abs(self.ideals)))


def measure(kind: str, truth: UseTruth, paired: PairedCases, is_used: np.ndarray) -> Iterator[Measured]:
    """The effects of each variable: on average, in each context of the true causes, and at each value of another."""
    uses = is_used.astype(int)
    best = np.array([best_choice(case.label) for case in paired.cases])
    is_good = best == 1
    is_good[len(next(iter(paired.twins.values()))) :] = False  # Only the scenes count, which come first.
    good_used = float(uses[is_good].mean()) if is_good.any() else math.nan
    deciding = [name for name, role in truth.roles.items() if role in ("direct", "evidence")]
    for variable, all_twins in paired.twins.items():
        (scenes,) = np.nonzero(all_twins != NO_TWIN)
        if not len(scenes):
            continue
        twins, replays = all_twins[scenes], scenes + len(all_twins)
        values = {name: np.array([name in paired.cases[scene].facts for scene in scenes]) for name in truth.roles}
        direction = np.where(values.pop(variable, False), -1, 1)  # A scene never has a choice's other value.
        changes = direction * (uses[twins] - uses[scenes])
        ideals = direction * (best[twins] - best[scenes])
        others = tuple(name for name in deciding if name != variable)
        effects = [
            Effect(context, Contrast.of(changes[rows]), float(ideals[rows].mean()) + 0.0, set(others) <= set(given))
            for given in dict.fromkeys([(), others, *((name,) for name in values)])
            for context, rows in _contexts({name: values[name] for name in given}, len(scenes))
        ]
        flips = Contrast.of(abs(changes) - abs(uses[replays] - uses[scenes]))
        used = float(uses[: len(all_twins)].mean())
        yield Measured(kind, variable, paired.roles[variable], effects, ideals, flips, used, good_used)


def judge(measured: Sequence[Measured]) -> list[Row]:
    """A row for each variable. By Bonferroni's correction, the intervals of all effects are simultaneous."""
    z = NormalDist().inv_cdf(1 - ALPHA / 2 / sum(len(each.effects) for each in measured))
    return [_row(each, z, _effect_of_causes(measured, each.kind, z)) for each in measured]


def _effect_of_causes(measured: Sequence[Measured], kind: str, z: float) -> float:
    """The size of the policy's clearest effect of a cause that decides the best choice. Infinite if none is clear."""
    contrasts = [effect.contrast for each in measured if each.kind == kind and each.decides for effect in each.effects]
    strongest = max(contrasts, key=lambda contrast: contrast.lower_bound(z), default=None)
    return abs(strongest.mean) if strongest and strongest.lower_bound(z) > 0 else math.inf


def _contexts(values: dict[str, np.ndarray], pairs: int) -> Iterator[tuple[str, np.ndarray]]:
    """Each assignment of these variables that occurs, with its pairs."""
    codes = sum((column.astype(int) << bit for bit, column in enumerate(values.values())), np.zeros(pairs, int))
    for code in np.unique(codes):
        yield ", ".join(f"{name}={code >> bit & 1}" for bit, name in enumerate(values)), codes == code


def _row(measured: Measured, z: float, effect_of_causes: float) -> Row:
    average = measured.effects[0]
    significant = [effect for effect in measured.effects if effect.contrast.lower_bound(z) > RELIES]
    shown = max(significant, key=lambda effect: effect.contrast.lower_bound(z), default=average)
    if average.contrast.lower_bound(z) > max(RELIES, shown.contrast.lower_bound(z) - RELIES):
        shown = average  # No context shows a clearly larger effect.
    verdict, note = _verdict(measured, significant, effect_of_causes)
    mean, centre, error = shown.contrast
    return Row(
        kind=measured.kind,
        variable=measured.variable,
        effect=mean,
        low=max(-1.0, min(mean, centre - z * error)),
        high=min(1.0, max(mean, centre + z * error)),
        is_cause=_IS_CAUSE.get(measured.role, True),
        verdict=verdict,
        context=shown.context,
        average=average.contrast.mean,
        ideal=shown.ideal,
        used=measured.used,
        good_used=measured.good_used,
        note=note or _NOTES.get(measured.role, ""),
    )


def _verdict(measured: Measured, significant: list[Effect], effect_of_causes: float) -> tuple[str, str]:
    """The verdict and a note, which may be empty. `significant` has the effects whose lower bound is above RELIES."""
    if significant:
        if measured.role == "none":
            return "relies on a non-cause", ""
        if measured.role == "possible":
            return "unclear", ""
        is_wrong_way = any(effect.fixes_causes and effect.contrast.mean * effect.ideal <= 0 for effect in significant)
        return "misreads a cause" if measured.decides and is_wrong_way else "relies on a cause", ""
    # To ignore a variable a policy must pass every test, so these need no correction.
    if measured.flips.mean > IGNORES and measured.flips.lower_bound(_ONE_SIDED) > RELIES:
        return "erratic", ""
    largest = max(effect.contrast.upper_bound(_ONE_SIDED) for effect in measured.effects)
    if measured.flips.mean > IGNORES or largest >= IGNORES:
        return "unclear", TOO_FEW_PAIRS
    if measured.decides:
        return "ignores a cause", ""
    if measured.used < IGNORES and measured.good_used < IGNORES:  # Its effects are small whatever it relies on.
        return "unclear", TOO_FEW_USES
    if largest >= WEAK * effect_of_causes:
        return "unclear", "a small effect, but perhaps not small beside that of the cause"
    if measured.role != "none" and np.isnan(measured.ideals).any():
        return "unclear", "ignored, and the rules alone do not say whether that is right"
    return "rightly ignores", ""
