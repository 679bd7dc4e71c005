"""Env adapters: one interface for an episode on any env, or on the bare simulation."""

from __future__ import annotations

import math
import operator
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from copy import deepcopy
from statistics import fmean
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode

from berry_gym.agents.envs import adapt
from berry_gym.agents.protocol import Transition
from berry_gym.engine.simulation import Simulation
from berry_gym.play import EnvAdapter

# Checks what an agent chose.


def choices_in(space: Any) -> range:
    return range(int(space.start), int(space.start + space.n))


def checked(action: Any, choices: range) -> int:
    try:
        if (number := operator.index(action)) in choices:
            return number
    except TypeError:
        pass
    raise ValueError(
        f"The agent chose {action!r}. An action here is a whole number from {choices[0]} to {choices[-1]}."
    )


def all_checked(actions: Any, bodies: int, choices: range) -> np.ndarray:
    are_whole = isinstance(actions, np.ndarray) and actions.dtype.kind in "iu" and actions.shape == (bodies,)
    if are_whole and (distinct := set(actions.tolist())) and min(distinct) in choices and max(distinct) in choices:
        return actions
    listed = actions.tolist() if isinstance(actions, np.ndarray) else list(actions)
    if len(listed) != bodies:
        raise ValueError(f"The agent chose {listed!r}, and there are {bodies} bodies. Each needs one action.")
    return np.array([checked(action, choices) for action in listed])


# Episodes played through Gymnasium's and PettingZoo's APIs, on any env.


class Played(NamedTuple):
    seed: int
    reward: float
    is_success: float | None
    ending: str
    actions: list[Any]


class GymAdapter(EnvAdapter):
    """Resets the env."""

    def __init__(self, env: Any, seed: Any, max_steps: int | None, **options: Any) -> None:
        _claim(env, self)
        self.env = env
        self.legend = adapt(env).legend
        self.seed = seed
        self.counted = 0
        """Its steps as a budget counts them: ticks, but in a batch those of each copy."""
        self._infos: Sequence[Mapping[str, Any]] = ()
        self.observation = _kept(env.reset(seed=seed, **options)[0])
        super().__init__(max_steps or adapt(env).step_limit)  # BabyAI sets its limit at each reset.

    @abstractmethod
    def played(self) -> list[Played]:
        """The episode so far; in a batch, each copy's."""

    @property
    def reward(self) -> float:
        """So far, as a mean over bodies or copies."""
        return fmean(played.reward for played in self.played())

    def infos(self) -> Sequence[Mapping[str, Any]]:
        """Of the last step, for each body that took it."""
        return self._infos

    def allow(self, steps: int) -> None:
        """The next tick may count as so many steps at most. A batch cuts short the copies that are too many."""


class OneBody(GymAdapter):
    is_single = True

    def __init__(self, env: Any, seed: int | None, max_steps: int | None, **options: Any) -> None:
        super().__init__(env, seed, max_steps, **options)
        self._choices = choices_in(env.action_space)
        self._tally = Tally()
        self._is_wrapped = adapt(env).world is not None and env is not env.unwrapped

    def observe(self) -> tuple[Any, ...]:
        return (self.observation,)

    def step(self, action: Any) -> Transition:
        action = checked(action, self._choices)
        following, reward, terminated, truncated, info = self.env.step(action)
        self.counted = self.steps = self.steps + 1
        truncated = bool(truncated) or self.steps >= self.limit
        transition = Transition(self.observation, action, float(reward), _kept(following), bool(terminated), truncated)
        self.observation = transition.next_observation
        self._infos = (info,)
        self.is_over = transition.terminated or truncated
        self._tally.add(transition, info)
        if self._is_wrapped:  # A replay is of the bare world, and a wrapper may have changed the action.
            self._tally.actions[-1] = self.env.unwrapped.last_action
        return transition

    def played(self) -> list[Played]:
        return [self._tally.played(self.seed)]


class Population(GymAdapter):
    """Of a PettingZoo parallel env. Its reward and its success are means over all possible bodies."""

    def __init__(self, env: Any, seed: int, max_steps: int | None) -> None:
        super().__init__(env, seed, max_steps)
        self._numbers = {name: body for body, name in enumerate(env.possible_agents)}
        self._choices = {name: choices_in(env.action_space(name)) for name in env.possible_agents}
        self._tallies = {name: Tally() for name in env.possible_agents}
        self._actions: list[list[int | None]] = []
        self._ending = "cut"

    def observe(self) -> tuple[Any, ...]:
        names = self.env.agents
        return [self.observation[name] for name in names], np.array([self._numbers[name] for name in names])

    def step(self, actions: Any) -> Transition:
        pairs = zip(self.env.agents, actions, strict=True)
        chosen = {name: checked(action, self._choices[name]) for name, action in pairs}
        following, rewards, terminated, truncated, infos = self.env.step(chosen)
        following = _kept(following)
        self.counted = self.steps = self.steps + 1
        self.is_over = self.steps >= self.limit or not self.env.agents
        self._infos = [infos.get(name, {}) for name in chosen]
        self._actions.append([chosen.get(name) for name in self._numbers])
        transitions = []
        for name, info in zip(chosen, self._infos, strict=True):
            transition = Transition(
                self.observation[name],
                chosen[name],
                float(rewards[name]),
                following[name],
                bool(terminated[name]),
                bool(truncated[name]) or self.steps >= self.limit,
                self._numbers[name],
            )
            self._tallies[name].add(transition, info)
            transitions.append(transition)
        self.observation = following
        self._ending = ending_of(all(terminated[name] for name in chosen), self.is_over)
        return Transition._make(zip(*transitions, strict=True))

    def played(self) -> list[Played]:
        tallies = self._tallies.values()
        has_goal = any(tally.is_success is not None for tally in tallies)
        success = fmean(tally.is_success or 0 for tally in tallies) if has_goal else None
        return [Played(self.seed, fmean(tally.reward for tally in tallies), success, self._ending, self._actions)]


class Tally:
    """Of one body's episode."""

    def __init__(self) -> None:
        self.reward = 0.0
        self.actions: list[int] = []
        self._last = Transition(None, 0, 0, None, False, False)
        self._info: Mapping[str, Any] = {}

    def add(self, transition: Transition, info: Mapping[str, Any]) -> None:
        self.reward += transition.reward
        self.actions.append(transition.action)
        self._last = transition
        self._info = info

    @property
    def is_success(self) -> float | None:
        return float(self._info["is_success"]) if "is_success" in self._info else None

    def played(self, seed: Any) -> Played:
        ending = ending_of(self._last.terminated, self._last.truncated)
        return Played(seed, self.reward, self.is_success, ending, self.actions)


_LATEST: WeakValueDictionary[int, GymAdapter] = WeakValueDictionary()


def _claim(env: Any, adapter: GymAdapter) -> None:
    """Refuse to reset an env in the middle of another episode that is being played on it."""
    key = id(getattr(env, "unwrapped", env))
    if not getattr(_LATEST.get(key), "is_over", True):
        raise RuntimeError(
            "This env is in the middle of an episode, which a reset would cut short. To score an agent during a run, "
            "give it an env of its own, or do so in on_episode_end."
        )
    _LATEST[key] = adapter


def _kept(observation: Any) -> Any:
    """An env may write its next observation into the same buffer."""
    return observation.copy() if isinstance(observation, np.ndarray) else deepcopy(observation)


def ending_of(terminated: bool, truncated: bool) -> str:
    if terminated:
        return "terminated"
    return "truncated" if truncated else "cut"


# A round of episodes on a Gymnasium vector env, one for each copy.


class Batch(GymAdapter):
    """Copy i is body i. It plays the episode of `seeds[i]`, and then waits for the others."""

    def __init__(self, env: Any, seeds: list[int], max_steps: int | None) -> None:
        try:
            super().__init__(env, seeds + [0] * (env.num_envs - len(seeds)), max_steps)
        except gymnasium.error.Error as error:
            raise TypeError(
                'Each copy needs its own seed. Use gym.make_vec(..., vectorization_mode="sync").'
            ) from error
        self.observation = _as_array(self.observation)
        if not isinstance(self.observation, np.ndarray):
            raise TypeError("A batch's observations must be one array. Wrap each copy in FlattenObservation.")
        self._choices = choices_in(env.single_action_space)
        self._resets_itself = env.metadata.get("autoreset_mode") is not AutoresetMode.DISABLED
        self._playing = np.arange(len(seeds))
        self._actions: list[np.ndarray] = []
        self._rewards = np.zeros(len(seeds))
        self._lengths = np.zeros(len(seeds), int)
        self._ends: list[tuple[float | None, str]] = [(None, "cut")] * len(seeds)

    def allow(self, steps: int) -> None:
        self._playing = self._playing[:steps]

    def observe(self) -> tuple[Any, ...]:
        is_full = len(self._playing) == self.env.num_envs
        self._rows = slice(None) if is_full else self._playing  # A slice spares a copy of each array.
        self._seen = self.observation[self._rows]
        return self._seen, self._playing

    def step(self, actions: Any) -> Transition:
        bodies = self._bodies = self._playing
        rows = self._rows
        chosen = np.full(self.env.num_envs, self._choices[0])
        chosen[rows] = all_checked(actions, len(bodies), self._choices)
        observations, rewards, terminated, truncated, self._info = self.env.step(chosen)
        self.observation = _as_array(observations).copy()
        self._was_reset = (terminated | truncated) & ("final_obs" in self._info)  # With same-step autoreset.
        following = self.observation.copy() if self._was_reset.any() else self.observation
        for body in np.flatnonzero(self._was_reset):
            following[body] = self._info["final_obs"][body]
        if not self._resets_itself and (terminated | truncated).any():
            self.env.reset(options={"reset_mask": terminated | truncated})
        self.steps += 1
        self.counted += len(bodies)
        self._actions.append(chosen)
        self._rewards[rows] += rewards[rows]
        self._lengths[rows] += 1
        truncated = truncated | (self.steps >= self.limit)
        has_ended = (terminated | truncated)[rows]
        has_goal = "is_success" in self._info.keys() | self._info.get("final_info", ())
        for body in bodies[has_ended].tolist():
            success = self._info_of(body).get("is_success") if has_goal else None
            self._ends[body] = None if success is None else float(success), ending_of(terminated[body], True)
        self._playing = bodies[~has_ended]
        self.is_over = not len(self._playing)
        fields = (array[rows] for array in (chosen.copy(), rewards.copy(), following, terminated.copy(), truncated))
        return Transition._make((self._seen, *fields, bodies))

    def infos(self) -> list[dict[str, Any]]:
        return [self._info_of(body) for body in self._bodies.tolist()]

    def played(self) -> list[Played]:
        actions = np.transpose(self._actions)
        return [
            Played(self.seed[body], reward, *self._ends[body], actions[body, :length].tolist())
            for body, (reward, length) in enumerate(zip(self._rewards.tolist(), self._lengths, strict=True))
        ]

    def _info_of(self, body: int) -> dict[str, Any]:
        """As one env would give it. A vector env has a mask `_name` beside each entry."""
        info = self._info["final_info"] if self._was_reset[body] else self._info
        names = [name for name in info if f"_{name}" in info and info[f"_{name}"][body]]
        own = {name: info[name][body] for name in names if not isinstance(info[name], dict)}
        if "events" in own and hasattr(self.env.unwrapped, "rule_names"):
            own["events"] = tuple(self.env.unwrapped.rule_names[rule] for rule in np.flatnonzero(own["events"]))
        return own


def _as_array(observations: Any) -> Any:
    """Gymnasium gives a batch of texts as a tuple."""
    is_text = isinstance(observations, tuple) and isinstance(observations[0], str)
    return np.array(observations, object) if is_text else observations


# Begins an episode on an env of any sort.


def begin_episode(env: Any, seeds: list[int], max_steps: int | None = None) -> GymAdapter:
    """There is one seed; for a batch, up to one for each copy."""
    if adapt(env).is_batch:
        return Batch(env, seeds, max_steps)
    if adapt(env).is_population:
        return Population(env, seeds[0], max_steps)
    return OneBody(env, seeds[0], max_steps)


# Episodes played straight on the simulation, from its present state. They need no env, and cost least.


class AllBodies(EnvAdapter):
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

    def observe(self) -> tuple[Any, ...]:
        (self._bodies,) = self._alive.nonzero()
        self._seen = self._observations.take(self._bodies, axis=0)
        return self._seen, self._bodies

    def step(self, actions: Any) -> Transition:
        bodies = self._bodies
        self._actions[bodies] = chosen = all_checked(actions, len(bodies), self._choices)
        is_late = self._advance()
        reward, terminated, truncated = (column[bodies] for column in self._outcomes)
        following = self._observations.take(bodies, axis=0)
        return Transition._make((self._seen, chosen, reward, following, terminated, truncated | is_late, bodies))

    def _advance(self) -> bool:
        self._simulation.step()
        self.steps += 1
        is_late = self.steps >= self.limit
        self.is_over = is_late or not np.count_nonzero(self._alive)
        return is_late


class FirstBody(AllBodies):
    """For a simulation in which no other body lives."""

    is_single = True

    def observe(self) -> tuple[Any, ...]:
        self._seen = self._observations[:1].copy()[0]
        return (self._seen,)

    def step(self, action: Any) -> Transition:
        self._actions[0] = chosen = checked(action, self._choices)
        is_late = self._advance()
        reward, terminated, truncated = (column.item(0) for column in self._outcomes)
        return Transition(
            self._seen, chosen, reward, self._observations[:1].copy()[0], terminated, truncated or is_late
        )


def simulated(simulation: Simulation, limit: float = math.inf) -> EnvAdapter:
    return FirstBody(simulation, limit) if simulation.bodies == 1 else AllBodies(simulation, limit)
