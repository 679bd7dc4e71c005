"""The Agent protocol, all that an agent may take from an env, and the check that the two share a legend."""

from __future__ import annotations

import inspect
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from copy import deepcopy
from dataclasses import fields
from functools import lru_cache
from itertools import takewhile
from typing import Any, NamedTuple, Protocol, SupportsIndex, runtime_checkable

import gymnasium as gym
import numpy as np

from berry_gym.agents.envs import AdaptedEnv, AnyEnv, adapt, has_own
from berry_gym.engine.legend import Legend
from berry_gym.randomness import global_generators_restored
from berry_gym.types import Json, Observation, Space

_KEEP_MINIGRIDS_VIEW = ("ViewSizeWrapper", "DirectionObsWrapper", "DictObservationSpaceWrapper")
"""MiniGrid's observation wrappers under which `image` is still the agent's own view."""
_MINIGRID_ACTIONS = 7
_ACTION_TRIES = 1000
"""If a wrapper passes each action on unchanged at least once in this many tries, it counts as noise and is allowed."""
_FIRST_LEGENDS: dict[int, Legend] = {}
"""Each agent's first legend, by the agent's id. It is not set on the agent, which may save all of its attributes."""


class Transition(NamedTuple):
    """One step of one body. It has no `info`, which would tell a learner the rules.

    In `learn_many`, each field is an array with an entry for each living body.

    Attributes:
        observation: What the body saw before the step.
        action: The action that it took.
        reward: The step's reward.
        next_observation: What it saw after the step.
        terminated: Whether the episode reached a terminal state.
        truncated: Whether the episode was ended by a time limit.
        body: The body's number in a population, or the copy's in a batch.
    """

    observation: Observation
    action: int
    reward: float
    next_observation: Observation
    terminated: bool
    truncated: bool
    body: int = 0


class Learner(Protocol):
    """Anything that is given each step of an episode."""

    def learn(self, transition: Transition) -> None: ...


@runtime_checkable
class Agent(Protocol):
    """An agent: any object with `act` and `learn`, made as `Class(env, *, seed, **settings)`.

    Each step calls `act` and then `learn`. With several bodies, all of them act before any learns. When a teacher or
    the exam chooses the action, only `learn` is called.

    `evaluate`, `collect`, `truth.probe` and the exam's probes play all their episodes inside one `frozen()`, and so
    does a teacher. Each scenario of a probe is one episode. `truth.replay`, `counterfactual`, `episode_effect` and
    `berry-gym replay --policy` enter `frozen()` once for each episode. Where a policy is expected, `agent.act` stands
    for the whole agent. To play an agent unfrozen there, pass a function of your own that calls it.

    Optional methods:
        frozen(): A context manager in which the agent neither learns nor explores. It restores the agent's state on
            exit, including its random generator, and it may be nested. `learn` is still called inside it. An agent
            without `frozen` gets no `learn` while it is scored, and keeps exploring.
        begin(total_steps): Called before a training run, with the most transitions that the run can give.
        end_episode(): Called after each episode.
        end_run(): Called after a training run that raised no error.
        close(): Called by the code that made the agent, when it is done with the agent.
        save(folder), load(folder, env): Store and restore the agent. `load` is a class method.
        stats(): Returns numbers by name, for the result, the run folder, the trackers and the scorecard.
        explain(), causal_graph(): Return what the agent has learned, as text and as a NetworkX graph.
        reasons(body): Returns why the agent chose its last action, for `watch`: a dict with a line or a list of lines
            under each heading. It is called after `act` and before `learn`.
        act_many(observations, bodies), learn_many(transition): Faster forms for several bodies. They take arrays with
            an entry for each living body. A subclass that overrides only `act` or `learn` gets those calls instead.
        train_on(envs, steps): The agent's own training loop, which `compare` calls in place of the Runner. It gets one
            Gymnasium env for each copy, with the Runner's episode seeds. A step past the budget raises an error, which
            `compare` catches.
        keep_memory(): For an agent that adapts within an episode. `after_episode` calls it inside `frozen()`, before
            `end_episode`. Until that `frozen()` ends, each episode must begin with the present memory.

    Optional attributes:
        settings, versions, prior_knowledge: Stored in the run's record.
        privileged, pretrained, scripted_navigation, scripted_inference: If true, a label beside the agent's scores. A
            privileged agent that holds the `view` of one env is refused on any other env.
        takes_masks: If true, `act` and `act_many` get `masks=`: a row of the env's `action_masks()` for each body, or
            None if the env has no masks.
        made_for: The result of `interface(env)`. The agent is refused on an env with other observations or actions.
            An agent that reads observations by the legend stores `interface(env, decodes=True)`, and is then also
            refused under wrappers that change them. Without `made_for`, an agent whose class takes `env` first is tied
            to the legend of its first env. `made_for = None` lets it play any env.

    A package gives its agent a short name with an entry point in `pyproject.toml`:

        [project.entry-points."berry_gym.agents"]
        bandit = "my_package:Bandit"
    """

    def act(self, observation: Observation, body: int = 0) -> SupportsIndex:
        """Choose an action.

        Args:
            observation: What the body sees.
            body: The body's number in a population, or the copy's in a batch.

        Returns:
            One of the env's actions.
        """

    def learn(self, transition: Transition) -> None:
        """Learn from a step.

        Args:
            transition: The step. In a demonstration, `act` was not called and the action is the teacher's.
        """


class Interface(NamedTuple):
    """All that a learner may take from an env.

    Attributes:
        observation_space: The space of one body's observations.
        action_space: The space of one body's actions.
        legend: The names of features and actions. None for an env that is not one of ours.
    """

    observation_space: Space
    action_space: gym.spaces.Discrete[Any]
    legend: Legend | None

    def as_env(self) -> SpacesOnlyEnv:
        """An env that has these spaces and this legend, and no world."""
        return SpacesOnlyEnv(self)


class DecodedInterface(Interface):
    """The interface of an agent that reads observations by their meaning, and so cannot play changed ones."""

    __slots__ = ()


class SpacesOnlyEnv(gym.Env[Observation, int]):
    """An env with spaces and a legend, and no world. Agents and SB3 models can be made from it.

    It cannot be played. To run wrappers on given data, set `observation` or `transition`, and call `reset` or `step`.
    """

    def __init__(self, offered: Interface) -> None:
        self.observation_space, self.action_space, self.legend = offered
        self.observation: Observation = None
        """What `reset` returns."""
        self.transition: Transition | None = None
        """What `step` returns."""

    def reset(self, *, seed: int | None = None, options: Json | None = None) -> tuple[Observation, Json]:
        if self.observation is None:
            raise self._refusal()
        return self.observation, {}

    def step(self, action: int) -> tuple[Observation, float, bool, bool, Json]:
        if (given := self.transition) is None:
            raise self._refusal()
        return given.next_observation, given.reward, given.terminated, given.truncated, {}

    def _refusal(self) -> TypeError:
        return TypeError("Here an agent learns from act and learn alone. Its env has only spaces, and cannot play.")


def interface(
    env: AnyEnv,
    *,
    decodes: bool = False,
    needs_vectors: bool = False,
    extra_features: bool = True,
    decodes_minigrid: bool = False,
) -> Interface:
    """The spaces and legend of a Gymnasium env, of one copy in a vector env, or of one body in a PettingZoo env.

    An agent that `decodes` is refused under a wrapper that changes observations or remaps actions: here if possible,
    or else at the first observation that differs from the env's own. Wrappers that keep each value, such as
    `FlattenObservation` of a vector, are accepted. A wrapper with a `legend` of its own is trusted to describe its
    output. The wrappers in a `SubprocVecEnv` cannot be tested, so there every `ActionWrapper` is refused.

    Args:
        env: The env, with its wrappers.
        decodes: Whether the agent reads observations and actions by the legend. If it keeps the result as its
            `made_for`, each observation that it is given under a wrapper is checked too.
        needs_vectors: Whether the agent can read only vectors of numbers.
        extra_features: Whether an agent that decodes can ignore features that a wrapper adds after the legend's.
        decodes_minigrid: As `decodes`, for MiniGrid's own `image`, `direction` and actions.

    Returns:
        A named tuple of `observation_space`, `action_space` and `legend`. The legend is None for another library's env.

    Raises:
        TypeError: If `env` is no env, or its actions are not `Discrete`.
        ValueError: If the agent cannot read this env's pixels or text, or it `decodes` what a wrapper has changed.
    """
    adapted = adapt(env)
    observations, actions = adapted.spaces
    if not isinstance(actions, gym.spaces.Discrete):
        raise TypeError(f"Agents here need a Discrete action space, and this env has {actions}{adapted.wrapped_by}.")
    legend = adapted.legend
    is_raw = isinstance(observations, gym.spaces.Text) or observations.dtype == "uint8"  # No wrapper has embedded it.
    is_unreadable = decodes or (needs_vectors and is_raw)
    if legend and not legend.is_vector and is_unreadable:
        other = 'sb3_agent(PPO, "CnnPolicy")' if legend.observation == "pixels" else "an agent of your own"
        raise ValueError(f"This agent cannot read {legend.observation}. Use observation='objects', or {other}.")
    if not (decodes if legend else decodes_minigrid and adapted.is_minigrid):
        return Interface(observations, actions, legend)
    _refuse_changing_wrappers(adapted, extra_features)
    return DecodedInterface(observations, actions, legend)


def decodes(agent: object) -> bool:
    """Whether the agent reads observations by their meaning."""
    return isinstance(getattr(agent, "made_for", None), DecodedInterface)


def changed_by(wrappers: list[str]) -> ValueError:
    """The error for an agent that decodes observations, if one of these wrappers changes them."""
    return ValueError(
        f"This agent reads the env's own observations and actions, and {' or '.join(wrappers)} changes them. "
        "Take it off, or use an agent that learns what they mean, such as dqn or q:over=moves."
    )


def is_unchanged(given: Observation, own: Observation) -> bool:
    """Whether an observation, or rows of them, still has the env's own values, apart from rounding and additions."""
    if isinstance(own, dict):  # MiniGrid's.
        return all(np.array_equal(given[key], own[key]) for key in ("image", "direction"))
    kept = np.asarray(given)[..., : own.shape[-1]]
    return kept.shape == own.shape and np.allclose(kept, own, rtol=1e-3, atol=1e-6)


def refuse_changed_actions(layers: Iterable[AnyEnv]) -> None:
    """Refuse action wrappers under which, taken together, some action never reaches the env as itself."""
    layers = list(layers)
    if walkers := [type(layer).__name__ for layer in layers if has_own(layer, "scripted_navigation")]:
        raise changed_by(walkers)
    wrappers = [layer for layer in layers if isinstance(layer, gym.ActionWrapper | gym.vector.VectorActionWrapper)]
    if not wrappers:
        return

    def gets_through(action: int) -> bool:
        copies = list(map(_copy_of, wrappers))
        return any(_passed_through(copies, "action", action) == action for _ in range(_ACTION_TRIES))

    space: Any = adapt(wrappers[0]).spaces[1]
    with suppress(Exception), global_generators_restored():
        if space == adapt(wrappers[-1].env).spaces[1] and all(map(gets_through, range(space.n))):
            return
    raise changed_by([type(wrapper).__name__ for wrapper in wrappers])


def check_agent_legend(agent: object, offered: Legend | None) -> None:
    """Refuse a legend other than the agent's own.

    That is the one in its `made_for`. Without that member, it is the first one that the agent was offered, if its class
    takes an env. An agent that is made from no env, such as a script, may play any world.
    """
    expected = None
    if hasattr(agent, "made_for"):
        expected = agent.made_for.legend if isinstance(agent.made_for, Interface) else None
    elif id(agent) in _FIRST_LEGENDS:
        expected = _FIRST_LEGENDS[id(agent)]
    elif offered is not None and _takes_an_env(type(agent).__init__):
        with suppress(TypeError):  # A class with __slots__ may allow no weak reference.
            weakref.finalize(agent, _FIRST_LEGENDS.pop, id(agent), None)
            _FIRST_LEGENDS[id(agent)] = offered
    check_legend(type(agent).__name__, expected, offered)


def check_legend(agent_name: str, expected: Legend | None, offered: Legend | None) -> None:
    """Refuse an env with another legend than the agent was made for, even one with as many features."""
    if expected is None or expected is offered or expected == offered:
        return
    if offered is None:
        difference = "this env is not one of berry-gym's worlds"
    else:
        name = next(f.name for f in fields(Legend) if getattr(expected, f.name) != getattr(offered, f.name))
        difference = f"it expects {name}={getattr(expected, name)!r}, and this env has {getattr(offered, name)!r}"
    raise ValueError(
        f"This {agent_name} was made for other observations or actions: {difference}. Is this the wrong world? "
        "Make an agent for this env, or give both envs the same observation=, movement=, marks= and pad_to=."
    )


def _refuse_changing_wrappers(adapted: AdaptedEnv, extra_features: bool) -> None:
    """Refuse the changes that can be seen before play. A wrapper with a legend is trusted, with all inside it."""
    layers = list(takewhile(lambda layer: not has_own(layer, "legend"), adapted.layers()))
    refuse_changed_actions(layers)
    _refuse_changed_observations(layers)
    observations: Any
    actions: Any
    observations, actions = adapted.spaces
    if legend := adapted.legend:
        shape: Any = observations.shape or ()
        extra = shape[0] - len(legend.features) if len(shape) == 1 else -1
        fits = (extra >= 0 if extra_features else extra == 0) and actions.n == len(legend.actions)
    else:
        has_keys = isinstance(observations, gym.spaces.Dict) and {"image", "direction"} <= set(observations)
        fits = has_keys and actions.n == _MINIGRID_ACTIONS
    cannot_be_tested = adapted.is_subproc and any(adapted.env.env_is_wrapped(gym.ActionWrapper))
    if (cannot_be_tested or not fits) and adapted.wrapper_names:
        raise changed_by(adapted.wrapper_names)


def _refuse_changed_observations(layers: list[AnyEnv]) -> None:
    """Refuse observation wrappers that together change a sample. Those that cannot be tried out are checked in play."""
    kinds = gym.ObservationWrapper | gym.vector.VectorObservationWrapper
    wrappers: list[AnyEnv] = [layer for layer in layers if isinstance(layer, kinds)]
    # MiniGrid's wrappers read the env and ignore their argument, so they are judged by name.
    minigrids = [type(wrapper).__name__ for wrapper in wrappers if type(wrapper).__module__ == "minigrid.wrappers"]
    changing = [name for name in minigrids if name not in _KEEP_MINIGRIDS_VIEW]
    if wrappers and not minigrids:
        with suppress(Exception), global_generators_restored():
            space = deepcopy(adapt(wrappers[-1].env).spaces[0])
            space.seed(0)
            sample = space.sample()
            given = _passed_through(map(_copy_of, reversed(wrappers)), "observation", deepcopy(sample))
            changing = [] if is_unchanged(given, sample) else [type(wrapper).__name__ for wrapper in wrappers]
    if changing:
        raise changed_by(changing)


def _passed_through(wrappers: Iterable[AnyEnv], method: str, value: Any) -> Any:
    """One action or observation after each wrapper's method. A vector wrapper is given it for each copy."""
    for wrapper in wrappers:
        if isinstance(wrapper, gym.Wrapper):
            value = getattr(wrapper, method)(value)
        else:
            value = getattr(wrapper, f"{method}s")(np.array([value] * wrapper.num_envs))[0]
    return value


def _copy_of(wrapper: AnyEnv) -> AnyEnv:
    """A copy of a wrapper and its state, around the same env."""
    return deepcopy(wrapper, {id(wrapper.env): wrapper.env})


@lru_cache(maxsize=256)
def _takes_an_env(constructor: Callable[..., None]) -> bool:
    return list(inspect.signature(constructor).parameters)[1:2] == ["env"]
