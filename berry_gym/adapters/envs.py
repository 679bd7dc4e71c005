"""Episodes that are played through an env's own API: on one Gymnasium env, or on a PettingZoo env."""

from __future__ import annotations

import operator
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from statistics import fmean
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import gymnasium as gym
import numpy as np

from berry_gym.agents.envs import AnyEnv, adapt, has_own, inner_of
from berry_gym.agents.protocol import Transition, changed_by, is_unchanged
from berry_gym.play import Action, EnvAdapter
from berry_gym.types import Json, Observation

Info = Mapping[str, Any]
"""The `info` of one body's step."""

_LATEST_EPISODES: WeakValueDictionary[int, GymAdapter] = WeakValueDictionary()
"""The latest episode on each env, by the id of the unwrapped env."""


class PlayedEpisode(NamedTuple):
    """An episode's totals. `is_success` and `ending` are as in `EpisodeEnd`."""

    seed: int | None
    reward: float
    is_success: float | None
    ending: str
    actions: list[Action]


class EpisodeTotals:
    """Sums up one body's episode, step by step."""

    def __init__(self) -> None:
        self.reward = 0.0
        self.actions: list[int] = []
        self._terminated = False
        self._truncated = False
        self._success: float | None = None

    def add(self, transition: Transition, info: Info) -> None:
        self.reward += transition.reward
        self.actions.append(transition.action)
        self._terminated = transition.terminated
        self._truncated = transition.truncated
        self._success = info.get("is_success")

    @property
    def is_success(self) -> float | None:
        return None if self._success is None else float(self._success)

    def played(self, seed: int | None) -> PlayedEpisode:
        ending = ending_of(self._terminated, self._truncated)
        return PlayedEpisode(seed, self.reward, self.is_success, ending, self.actions)


class GymAdapter(EnvAdapter):
    """An episode that is played through an env's own API. Making one resets the env."""

    def __init__(self, env: AnyEnv, seed: Any, max_steps: int | None, **options: Json) -> None:
        self._adapted = adapted = adapt(env)
        _register_episode(adapted.unwrapped, self)
        self.env = env
        self.legend = adapted.legend
        self.seed = seed
        self.budget_steps = 0
        """The steps that count against a budget. In a batch, each copy's step counts."""
        self._infos: Sequence[Info] = ()
        self._interventions = 0
        self.observation = _copied(self._reset(seed, options))
        super().__init__(max_steps or adapted.step_limit)  # BabyAI sets its limit at each reset.

    @abstractmethod
    def played(self) -> list[PlayedEpisode]:
        """The episode so far; in a batch, each copy's."""

    @property
    def reward(self) -> float:
        """The reward so far, as a mean over bodies or copies."""
        return fmean(played.reward for played in self.played())

    def infos(self) -> Sequence[Info]:
        """The last step's `info`, for each body that took it."""
        return self._infos

    def limit_copies(self, copies: int) -> None:
        """Let only this number of a batch's copies play on. The others are cut short."""

    def observation_check(self) -> Callable[[], None] | None:
        wrappers = [layer for layer in self._adapted.layers() if inner_of(layer) is not None]
        has_own_legend = any(has_own(wrapper, "legend") for wrapper in wrappers)
        can_be_read = self._adapted.world is not None or self._adapted.is_minigrid
        needs_check = can_be_read and self._adapted.wrapper_names and not has_own_legend
        return self._check_observations if needs_check else None

    def _check_observations(self) -> None:
        if is_unchanged(*self._given_and_own()):
            return
        # A wrapper that intervenes after the env's step returns the earlier observation. That is not a changed one.
        interventions = sum(self._adapted.read_copies("interventions")) if self.legend else 0
        if interventions == self._interventions:
            raise changed_by(self._adapted.wrapper_names)
        self._interventions = interventions

    def _given_and_own(self) -> tuple[Observation, Observation]:
        """The next observations of the living bodies, as the wrappers give them and as the env does."""
        given, bodies = self.observe()
        return given, np.concatenate(self._adapted.read_copies("own_observations"))[bodies]

    def _reset(self, seed: Any, options: Json) -> Observation:
        return self.env.reset(seed=seed, **options)[0]


class OneBody(GymAdapter):
    """An episode on a Gymnasium env."""

    is_single = True

    def __init__(self, env: AnyEnv, seed: int | None, max_steps: int | None, **options: Json) -> None:
        super().__init__(env, seed, max_steps, **options)
        self._choices = actions_in(env.action_space)
        self._totals = EpisodeTotals()
        self._is_wrapped_world = env is not self._adapted.unwrapped and self._adapted.world is not None

    def observe(self) -> tuple[Observation, ...]:
        return (self.observation,)

    def step(self, action: Action) -> Transition:
        action = checked_action(action, self._choices)
        following, reward, terminated, truncated, info = self.env.step(action)
        self.steps += 1
        self.budget_steps = self.steps
        truncated = bool(truncated) or self.steps >= self.limit
        following = _copied(following)
        transition = Transition(self.observation, action, float(reward), following, bool(terminated), truncated)
        self.observation = following
        self._infos = (info,)
        self.is_over = transition.terminated or truncated
        self._totals.add(transition, info)
        if self._is_wrapped_world:  # A replay is of the bare world, and a wrapper may have changed the action.
            self._totals.actions[-1] = self.env.unwrapped.last_action
        return transition

    def played(self) -> list[PlayedEpisode]:
        return [self._totals.played(self.seed)]

    def action_masks(self) -> np.ndarray | None:
        if not self.env.has_wrapper_attr("action_masks"):
            return None
        return np.array([self.env.get_wrapper_attr("action_masks")()])

    def _given_and_own(self) -> tuple[Observation, Observation]:
        core = self.env.unwrapped
        if self.legend:
            return self.observation, core.own_observations[0]
        grid, is_visible = core.gen_obs_grid(len(self.observation["image"]))  # MiniGrid's, at any size of the view.
        return self.observation, {"image": grid.encode(is_visible), "direction": core.agent_dir}


class Population(GymAdapter):
    """An episode on a PettingZoo parallel env. Its reward and its success are means over all possible bodies."""

    def __init__(self, env: AnyEnv, seed: int, max_steps: int | None) -> None:
        super().__init__(env, seed, max_steps)
        self._numbers = {name: body for body, name in enumerate(env.possible_agents)}
        self._choices = {name: actions_in(env.action_space(name)) for name in env.possible_agents}
        self._totals = {name: EpisodeTotals() for name in env.possible_agents}
        self._actions: list[list[int | None]] = []
        self._ending = "cut"
        self._skips_in_turns = "FrameSkipV1" in self._adapted.wrapper_names

    def observe(self) -> tuple[Observation, ...]:
        names = self.env.agents
        return [self.observation[name] for name in names], np.array([self._numbers[name] for name in names])

    def step(self, actions: Action) -> Transition:
        pairs = zip(self.env.agents, actions, strict=True)
        chosen = {name: checked_action(action, self._choices[name]) for name, action in pairs}
        following, rewards, terminated, truncated, infos = self.env.step(chosen)
        if self._skips_in_turns and len({terminated[name] or truncated[name] for name in chosen}) > 1:
            raise TypeError(
                "FrameSkipV1 needs agents that take turns: when one ends before the others, their steps are lost here. "
                "Give a parallel env under FrameSkipParallelV1."
            )
        following = _copied(following)
        self.steps += 1
        self.budget_steps = self.steps
        is_at_limit = self.steps >= self.limit
        self.is_over = is_at_limit or not self.env.agents
        self._infos = [infos.get(name, {}) for name in chosen]
        self._actions.append([chosen.get(name) for name in self._numbers])
        transitions = []
        for name, info in zip(chosen, self._infos, strict=True):
            transition = Transition(  # By position, since keywords would slow each body's step.
                self.observation[name],
                chosen[name],
                float(rewards[name]),
                following[name],
                bool(terminated[name]),
                bool(truncated[name]) or is_at_limit,
                self._numbers[name],
            )
            self._totals[name].add(transition, info)
            transitions.append(transition)
        self.observation = following
        self._ending = ending_of(all(terminated[name] for name in chosen), self.is_over)
        return Transition._make(zip(*transitions, strict=True))

    def played(self) -> list[PlayedEpisode]:
        bodies = self._totals.values()
        has_goal = any(body.is_success is not None for body in bodies)
        success = fmean(body.is_success or 0 for body in bodies) if has_goal else None
        reward = fmean(body.reward for body in bodies)
        return [PlayedEpisode(self.seed, reward, success, self._ending, self._actions)]

    def _given_and_own(self) -> tuple[Observation, Observation]:
        given, own = super()._given_and_own()
        living = set(self.env.unwrapped.agents)  # A wrapper may keep finished bodies in the game.
        is_living = [name in living for name in self.env.agents]
        return np.array(given)[is_living], own[is_living]


def actions_in(space: gym.spaces.Discrete[np.int64]) -> range:
    return range(int(space.start), int(space.start + space.n))


def checked_action(action: Action, choices: range) -> int:
    try:
        if (number := operator.index(action)) in choices:
            return number
    except TypeError:
        pass
    raise ValueError(
        f"The agent chose {action!r}. An action here is a whole number from {choices[0]} to {choices[-1]}."
    )


def checked_actions(actions: Action, bodies: int, choices: range) -> np.ndarray:
    is_array = isinstance(actions, np.ndarray)
    listed = actions.tolist() if is_array else list(actions)
    if is_array and actions.dtype.kind in "iu" and actions.shape == (bodies,):  # The fast path.
        distinct = set(listed)
        if distinct and min(distinct) in choices and max(distinct) in choices:
            return actions
    if len(listed) != bodies:
        raise ValueError(f"The agent chose {listed!r}, and there are {bodies} bodies. Each needs one action.")
    return np.array([checked_action(action, choices) for action in listed])


def _register_episode(unwrapped: AnyEnv, adapter: GymAdapter) -> None:
    """Note the env's new episode. Raises if its previous episode is still being played."""
    latest = _LATEST_EPISODES.get(id(unwrapped))
    if not getattr(latest, "is_over", True):  # An adapter whose reset failed has no `is_over`.
        raise RuntimeError(
            "This env is in the middle of an episode, which a reset would cut short. To score an agent during a run, "
            "give it an env of its own, or do so in on_episode_end."
        )
    _LATEST_EPISODES[id(unwrapped)] = adapter


def _copied(observation: Observation) -> Observation:
    """A copy of the observation, since an env may write its next one into the same buffer."""
    return observation.copy() if isinstance(observation, np.ndarray) else deepcopy(observation)


def ending_of(terminated: bool, truncated: bool) -> str:
    if terminated:
        return "terminated"
    return "truncated" if truncated else "cut"
