"""Env adapters: one interface for an episode on any env, or on the bare simulation.

`OneBody`, `Population`, `Batch` and `VecEnvBatch` play through the libraries' APIs, and `begin_episode` picks one.
`FirstBody` and `AllBodies` play straight on a simulation, from its present state. They need no env, and cost least.
"""

from __future__ import annotations

import math
import operator
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from statistics import fmean
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode

from berry_gym.agents.envs import AnyEnv, adapt, has_own, inner_of
from berry_gym.agents.protocol import Transition, changed_by, is_unchanged
from berry_gym.engine.simulation import Simulation
from berry_gym.play import Action, EnvAdapter
from berry_gym.types import Json, Observation

Info = Mapping[str, Any]
"""The `info` of one body's step."""

_MAX_RESETS = 100
_LATEST_EPISODES: WeakValueDictionary[int, GymAdapter] = WeakValueDictionary()
"""By the id of the unwrapped env."""


def begin_episode(env: AnyEnv, seeds: list[int], max_steps: int | None = None) -> GymAdapter:
    """Reset `env`. There is one seed; for a batch, up to one for each copy."""
    adapted = adapt(env)
    if adapted.is_batch:
        return (VecEnvBatch if adapted.api == "sb3" else Batch)(env, seeds, max_steps)
    if adapted.is_population:
        return Population(env, seeds[0], max_steps)
    return OneBody(env, seeds[0], max_steps)


def simulated(simulation: Simulation, limit: float = math.inf) -> EnvAdapter:
    """The rest of the episode that `simulation` is in."""
    return FirstBody(simulation, limit) if simulation.bodies == 1 else AllBodies(simulation, limit)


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
        ending = _ending(self._terminated, self._truncated)
        return PlayedEpisode(seed, self.reward, self.is_success, ending, self.actions)


class GymAdapter(EnvAdapter):
    """An episode that is played through an env's own API. Making one resets the env."""

    def __init__(self, env: AnyEnv, seed: Any, max_steps: int | None, **options: Json) -> None:
        self._adapted = adapted = adapt(env)
        _claim(adapted.unwrapped, self)
        self.env = env
        self.legend = adapted.legend
        self.seed = seed
        self.budget_steps = 0
        """Its steps as a budget counts them: ticks, but in a batch those of each copy."""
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
        is_described = any(has_own(wrapper, "legend") for wrapper in wrappers)
        can_be_read = self._adapted.world is not None or self._adapted.is_minigrid
        return self._check_observations if can_be_read and not is_described and self._adapted.wrapper_names else None

    def _check_observations(self) -> None:
        if is_unchanged(*self._given_and_own()):
            return
        # A wrapper that intervenes after the env's step hands on the observation from before, which is no change.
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
        self._choices = _actions_in(env.action_space)
        self._totals = EpisodeTotals()
        self._is_wrapped_world = env is not self._adapted.unwrapped and self._adapted.world is not None

    def observe(self) -> tuple[Observation, ...]:
        return (self.observation,)

    def step(self, action: Action) -> Transition:
        action = _checked(action, self._choices)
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
        self._choices = {name: _actions_in(env.action_space(name)) for name in env.possible_agents}
        self._totals = {name: EpisodeTotals() for name in env.possible_agents}
        self._actions: list[list[int | None]] = []
        self._ending = "cut"
        self._skips_in_turns = "FrameSkipV1" in self._adapted.wrapper_names

    def observe(self) -> tuple[Observation, ...]:
        names = self.env.agents
        return [self.observation[name] for name in names], np.array([self._numbers[name] for name in names])

    def step(self, actions: Action) -> Transition:
        pairs = zip(self.env.agents, actions, strict=True)
        chosen = {name: _checked(action, self._choices[name]) for name, action in pairs}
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
        self._ending = _ending(all(terminated[name] for name in chosen), self.is_over)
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


class Batch(GymAdapter):
    """A round of episodes on a vector env. Copy i is body i: it plays `seeds[i]`, and then waits for the others."""

    _FINAL_OBSERVATION = "final_obs"

    def __init__(self, env: AnyEnv, seeds: list[int], max_steps: int | None) -> None:
        try:
            super().__init__(env, seeds + [0] * (env.num_envs - len(seeds)), max_steps)
        except gym.error.Error as error:
            raise TypeError(
                'Each copy needs its own seed. Use gym.make_vec(..., vectorization_mode="sync").'
            ) from error
        self.observation = _as_array(self.observation)
        if not isinstance(self.observation, np.ndarray):
            raise TypeError(
                f"A batch's observations must be one array, and they are not{self._adapted.wrapped_by}. "
                "Wrap each copy in FlattenObservation."
            )
        self._choices = _actions_in(self._adapted.spaces[1])  # type: ignore[arg-type]
        self._resets_itself = env.metadata.get("autoreset_mode") is not AutoresetMode.DISABLED
        self._is_wrapped_world = bool(self._adapted.wrapper_names) and self._adapted.world is not None
        self._playing = np.arange(len(seeds))
        self._actions: list[np.ndarray] = []
        self._rewards = np.zeros(len(seeds))
        self._lengths = np.zeros(len(seeds), int)
        self._successes: list[float | None] = [None] * len(seeds)
        self._endings = ["cut"] * len(seeds)

    def limit_copies(self, copies: int) -> None:
        self._playing = self._playing[:copies]

    def observe(self) -> tuple[Observation, ...]:
        is_full = len(self._playing) == self.env.num_envs
        self._rows = slice(None) if is_full else self._playing  # A slice spares a copy of each array.
        self._seen = self.observation[self._rows]
        return self._seen, self._playing

    def step(self, actions: Action) -> Transition:
        bodies = self._bodies = self._playing
        rows = self._rows
        chosen = np.full(self.env.num_envs, self._choices[0])
        chosen[rows] = checked_actions(actions, len(bodies), self._choices)
        following, rewards, terminated, truncated = self._step_env(chosen)
        self.observation = following  # A copy that has ended is not observed again.
        self.steps += 1
        self.budget_steps += len(bodies)
        # A replay is of the bare world, and a wrapper may have changed the actions.
        self._actions.append(np.hstack(self._adapted.read_copies("last_action")) if self._is_wrapped_world else chosen)
        self._rewards[rows] += rewards[rows]
        self._lengths[rows] += 1

        truncated = truncated | (self.steps >= self.limit)
        has_ended = (terminated | truncated)[rows]
        for body in bodies[has_ended].tolist():
            info = _info_of_copy(self._info, body)
            if self._FINAL_OBSERVATION in info:  # The env has reset this copy already.
                following[body] = info[self._FINAL_OBSERVATION]
            success = info.get("final_info", info).get("is_success")
            self._successes[body] = None if success is None else float(success)
            self._endings[body] = _ending(terminated[body], truncated=True)
        self._playing = bodies[~has_ended]
        self.is_over = not len(self._playing)
        fields = (array[rows] for array in (chosen.copy(), rewards.copy(), following, terminated.copy(), truncated))
        return Transition._make((self._seen, *fields, bodies))

    def action_masks(self) -> np.ndarray | None:
        if not any(has_own(layer, "action_masks") for layer in self._adapted.layers()):
            return None
        return np.array(self._adapted.call_copies("action_masks"))[self._rows]

    def infos(self) -> list[Json]:
        infos = [_info_of_copy(self._info, body) for body in self._bodies.tolist()]
        infos = [dict(info.get("final_info", info)) for info in infos]  # The rest is from a same-step autoreset.
        for info in infos:
            if "events" in info and hasattr(self.env.unwrapped, "rule_names"):  # One env gives names, and not a mask.
                info["events"] = tuple(self.env.unwrapped.rule_names[rule] for rule in np.flatnonzero(info["events"]))
        return infos

    def played(self) -> list[PlayedEpisode]:
        actions = np.transpose(self._actions)
        return [
            PlayedEpisode(
                seed=self.seed[body],
                reward=reward,
                is_success=self._successes[body],
                ending=self._endings[body],
                actions=actions[body, : self._lengths[body]].tolist(),
            )
            for body, reward in enumerate(self._rewards.tolist())
        ]

    def _reset(self, seed: Any, options: Json) -> Observation:
        core = self.env.unwrapped
        resets_in_next_step = core.metadata.get("autoreset_mode") is AutoresetMode.NEXT_STEP
        if isinstance(core, AsyncVectorEnv) and not core.shared_memory and resets_in_next_step:
            _use_up_autoresets(core, seed)
        return super()._reset(seed, options)

    def _step_env(self, actions: np.ndarray) -> tuple[np.ndarray, ...]:
        """Step all copies. Returns the observations as a new array, the rewards, `terminated` and `truncated`."""
        observations, rewards, terminated, truncated, self._info = self.env.step(actions)
        following = _as_array(observations).copy()
        has_ended = terminated | truncated
        if not self._resets_itself and has_ended.any():
            self.env.reset(options={"reset_mask": has_ended})
        return following, rewards, terminated, truncated


class VecEnvBatch(Batch):
    """A round of episodes on an SB3 `VecEnv`."""

    _FINAL_OBSERVATION = "terminal_observation"

    def action_masks(self) -> np.ndarray | None:
        return np.array(self.env.env_method("action_masks"))[self._rows] if self.env.has_attr("action_masks") else None

    def _reset(self, seed: Any, options: Json) -> Observation:
        self.env.unwrapped._seeds = list(seed)  # Its `seed` can give the copies only consecutive numbers.
        return self.env.reset()

    def _step_env(self, actions: np.ndarray) -> tuple[np.ndarray, ...]:
        observations, rewards, has_ended, self._info = self.env.step(actions)
        truncated = np.zeros_like(has_ended)
        for body in np.flatnonzero(has_ended):
            truncated[body] = self._info[body].get("TimeLimit.truncated", False)
        return observations.copy(), rewards, has_ended & ~truncated, truncated


class AllBodies(EnvAdapter):
    """An episode of all living bodies in a simulation."""

    def __init__(self, simulation: Simulation, limit: float = math.inf) -> None:
        super().__init__(limit)
        self._simulation = simulation
        self.legend = simulation.legend
        self._choices = range(len(simulation.legend.actions))
        self._vectors = simulation.observations[0] if simulation.legend.is_vector else None
        self._actions = simulation.actions[0]
        self._alive = simulation.alive[0]
        self._outcomes = simulation.rewards[0], simulation.terminated[0], simulation.truncated[0]

    @property
    def _observations(self) -> np.ndarray:
        return self._simulation.seen()[0] if self._vectors is None else self._vectors

    def observe(self) -> tuple[Observation, ...]:
        (self._bodies,) = self._alive.nonzero()
        self._seen = self._observations.take(self._bodies, axis=0)
        return self._seen, self._bodies

    def step(self, actions: Action) -> Transition:
        bodies = self._bodies
        self._actions[bodies] = chosen = checked_actions(actions, len(bodies), self._choices)
        is_at_limit = self._advance()
        reward, terminated, truncated = (column[bodies] for column in self._outcomes)
        following = self._observations.take(bodies, axis=0)
        return Transition._make((self._seen, chosen, reward, following, terminated, truncated | is_at_limit, bodies))

    def _advance(self) -> bool:
        """Run one tick. Returns whether it reached the limit."""
        self._simulation.step()
        self.steps += 1
        is_at_limit = self.steps >= self.limit
        self.is_over = is_at_limit or not np.count_nonzero(self._alive)
        return is_at_limit


class FirstBody(AllBodies):
    """An episode in a simulation in which no other body lives."""

    is_single = True

    def observe(self) -> tuple[Observation, ...]:
        self._seen = self._observations[:1].copy()[0]
        return (self._seen,)

    def step(self, action: Action) -> Transition:
        self._actions[0] = chosen = _checked(action, self._choices)
        is_at_limit = self._advance()
        reward, terminated, truncated = (column.item(0) for column in self._outcomes)
        following = self._observations[:1].copy()[0]
        return Transition(self._seen, chosen, reward, following, terminated, truncated or is_at_limit)


def _actions_in(space: gym.spaces.Discrete[np.int64]) -> range:
    return range(int(space.start), int(space.start + space.n))


def _checked(action: Action, choices: range) -> int:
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
    return np.array([_checked(action, choices) for action in listed])


def _claim(unwrapped: AnyEnv, adapter: GymAdapter) -> None:
    """Refuse to reset an env in the middle of another episode that is being played on it."""
    latest = _LATEST_EPISODES.get(id(unwrapped))
    if not getattr(latest, "is_over", True):  # An adapter whose reset failed has no `is_over`.
        raise RuntimeError(
            "This env is in the middle of an episode, which a reset would cut short. To score an agent during a run, "
            "give it an env of its own, or do so in on_episode_end."
        )
    _LATEST_EPISODES[id(unwrapped)] = adapter


def _use_up_autoresets(envs: AsyncVectorEnv, seeds: list[int]) -> None:
    """Without shared memory, a worker keeps a pending autoreset through `reset`, and would drop the seeded episode."""
    actions = deepcopy(envs.action_space)
    actions.seed(0)
    for _ in range(_MAX_RESETS):
        envs.reset(seed=list(seeds))
        _, _, terminated, truncated, _ = envs.step(actions.sample())
        if not np.any(terminated | truncated):
            return
    raise TypeError(
        "Without shared memory, AsyncVectorEnv cannot be reset after episodes of one step. "
        "Give it autoreset_mode=AutoresetMode.SAME_STEP."
    )


def _copied(observation: Observation) -> Observation:
    """An env may write its next observation into the same buffer."""
    return observation.copy() if isinstance(observation, np.ndarray) else deepcopy(observation)


def _info_of_copy(info: Any, body: int) -> Json:
    """One copy's part of a vector env's `info`.

    Gymnasium has an array for each entry, with a mask `_name` beside it. SB3 and `DictInfoToList` have a list of dicts.
    """
    if isinstance(info, list | tuple):
        return info[body]
    names = [name for name in info if f"_{name}" in info and info[f"_{name}"][body]]
    own = {name: info[name][body] for name in names if not isinstance(info[name], dict)}
    if "final_info" in names:
        own["final_info"] = _info_of_copy(info["final_info"], body)
    return own


def _as_array(observations: Observation) -> Observation:
    """Gymnasium gives a batch of texts as a tuple."""
    is_text = isinstance(observations, tuple) and isinstance(observations[0], str)
    return np.array(observations, object) if is_text else observations


def _ending(terminated: bool, truncated: bool) -> str:
    if terminated:
        return "terminated"
    return "truncated" if truncated else "cut"
