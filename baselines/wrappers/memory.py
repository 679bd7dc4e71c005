"""Wrappers that add a memory of the episode to each observation, so that a network can adapt within it."""

from __future__ import annotations

import numpy as np

from baselines.walking.observer import Observer
from baselines.walking.perception import NONE, Transitions
from baselines.wrappers.apis import AnyApiWrapper
from baselines.wrappers.logic import Logic, readable_legend
from berry_gym.types import Env


class _LastStep(Logic):
    def __init__(self, env: Env, count: int) -> None:
        super().__init__(env, count)
        self.add_features(shares=int(self.action_space.n), rewards=1)
        self._last = np.zeros((count, self.added_features), np.float32)

    def begin(self, copies: np.ndarray, seed: int | None) -> None:
        self._last[copies] = 0

    def follow(self, steps: Transitions) -> None:
        self._last[steps.bodies] = 0
        self._last[steps.bodies, steps.actions - self.action_space.start] = 1
        self._last[steps.bodies, -1] = steps.rewards

    def observe(self, observations: np.ndarray, copies: np.ndarray) -> np.ndarray:
        return np.concatenate([observations, self._last[copies]], axis=1, dtype=np.float32)


class LastActionAndReward(AnyApiWrapper):
    """A wrapper that adds the last action, as a one-hot, and the last reward to the end of each observation.

    Both are 0 after a reset. A recurrent policy needs them to learn within an episode.

    Args:
        env: Any env with vector observations and `Discrete` actions. It may be one env, a Gymnasium vector env or an
            SB3 `VecEnv`, and the wrapper is then one too.

    Raises:
        ValueError: If its observations are not vectors.
    """

    LOGIC = _LastStep


class _Tally(Logic):
    scripted_inference = True

    def __init__(self, env: Env, count: int) -> None:
        legend = readable_legend(env, "BiteTally")
        super().__init__(env, count)
        self._observer = Observer(legend)
        self._size = len(legend.features)
        self._use = legend.actions.index("use")
        columns = self._observer.columns
        self._things = self._observer.index.kinds[[legend.kinds.index(kind) for kind in legend.things]]
        # Each tally's name, its thing, and the column of the variable that splits its bites.
        entries = [
            (f"{kind}_by_{name}", thing, columns[feature])
            for thing, kind in enumerate(legend.things)
            for name in legend.variables
            if (feature := legend.table[name].feature(kind)) in columns
        ]
        entries += [(f"{kind}_overall", thing, NONE) for thing, kind in enumerate(legend.things)]
        self.tallies = tuple(name for name, _, _ in entries)
        self._owners = np.array([thing for _, thing, _ in entries], np.int64)
        self._columns = np.array([column for _, _, column in entries], np.int64)
        self.add_features(rewards=len(entries))
        self._at_start = np.zeros((2, len(entries), 2), np.float32)
        """[total or count, tally, the variable's value]: what an episode begins with."""
        self._sums = np.zeros((count, *self._at_start.shape), np.float32)
        self._means = np.zeros((count, len(entries), 2), np.float32)

    def keep_memory(self) -> None:
        self._at_start = self._sums[0].copy()

    def begin(self, copies: np.ndarray, seed: int | None) -> None:
        self._sums[copies] = self._at_start
        self._update_means(copies)

    def follow(self, steps: Transitions) -> None:
        (using,) = np.nonzero(steps.actions == self._use)
        if not len(using):
            return
        rows = self._observer.rows(steps.observations[using, : self._size])
        seen, forward, sideways = (rows[:, self._things[name]] for name in ("seen", "forward", "sideways"))
        is_underfoot = (seen > 0) & (forward == 0) & (sideways == 0)
        bite, tally = np.nonzero(is_underfoot[:, self._owners])
        copies = steps.bodies[using[bite]]
        side = self._sides(rows)[bite, tally].astype(np.int64)
        self._sums[copies, 0, tally, side] += steps.rewards[using[bite]]
        self._sums[copies, 1, tally, side] += 1
        self._update_means(steps.bodies[using])

    def observe(self, observations: np.ndarray, copies: np.ndarray) -> np.ndarray:
        means = self._means[copies]
        sides = self._sides(self._observer.rows(observations[:, : self._size]))
        return np.concatenate([observations, np.where(sides, means[..., 1], means[..., 0])], axis=1, dtype=np.float32)

    def _sides(self, rows: np.ndarray) -> np.ndarray:
        """[row, tally]: the value of the tally's variable, for the nearest thing of its kind."""
        return (rows[:, self._columns] > 0) & (self._columns != NONE)

    def _update_means(self, copies: np.ndarray) -> None:
        sums = self._sums[copies]
        self._means[copies] = sums[:, 0] / (sums[:, 1] + 1)


class BiteTally(AnyApiWrapper):
    """A wrapper that adds a tally of the episode's bites, by context, to the end of each observation.

    A bite is the action "use" on a thing, with that step's reward. For each kind of thing and each visible variable,
    the tally has a mean reward. For example, if the nearest blue berry is near water, "blue_by_near_water" is the mean
    reward of the blue berries that were eaten near water; if it is not, of those that were eaten elsewhere. The tally
    also has the mean of all bites of each kind. Each mean counts one extra bite of reward 0, so it grows with the
    evidence. The tally reads no rule, but it does part of the inference, so scores are labelled "scripted inference".

    Args:
        env: A berry-gym world with `observation="objects"` or `"grid"`, or `"polar"` with compass moves. It may be one
            env, a Gymnasium vector env or an SB3 `VecEnv`, and the wrapper is then one too.

    Attributes:
        tallies: The name of each added feature, such as "blue_by_near_water" or "blue_overall".

    Raises:
        ValueError: If the observation shows no objects, or a wrapper has changed it or the actions.
    """

    LOGIC = _Tally
    SHARED = ("tallies", "scripted_inference")
    tallies: tuple[str, ...]
    scripted_inference = True

    def keep_memory(self) -> None:
        """Begin each later episode with the present tally, until the present `frozen()` ends."""
        self._logic.keep_memory()  # type: ignore[attr-defined]
