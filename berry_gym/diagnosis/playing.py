"""Plays a diagnosis's cases: in batches if the agent has `act_many` and the env no wrappers, else one at a time."""

from __future__ import annotations

import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from copy import deepcopy
from dataclasses import replace

import gymnasium as gym
import numpy as np

from berry_gym.adapters import checked_actions
from berry_gym.agents import optional
from berry_gym.agents.envs import AnyEnv, adapt, wrappers_of
from berry_gym.agents.protocol import Agent, Transition
from berry_gym.engine.scenario import start_scenario
from berry_gym.engine.simulation import Simulation
from berry_gym.language.transition_model import Act, Facts, TransitionModel
from berry_gym.play import Action, EnvAdapter, play
from berry_gym.truth.labels import TICKS
from berry_gym.truth.probes import has_used, play_cases
from berry_gym.truth.scenarios import ProbeCase, prepare
from berry_gym.types import Observation

BATCH = 512
"""The most cases that are played at once."""


def one_env_of(env: AnyEnv) -> AnyEnv:
    """The env or, of a vector env, its first copy. Refuses wrappers that a scenario cannot be played through."""
    adapted = adapt(env)
    first = adapted.first_copy
    playable = adapt(first).wrapper_names if isinstance(first, gym.Env) else []
    if others := [name for name in adapted.wrapper_names if name not in playable]:
        raise ValueError(
            f"A diagnosis starts each episode from a scenario, which it cannot do through {', '.join(others)}. "
            "Give one Gymnasium env, under wrappers that do the same."
        )
    return first


def play_all(
    env: AnyEnv,
    dynamics: TransitionModel,
    cases: Sequence[ProbeCase],
    agent: Agent,
    between: Callable[[], object] | None,
    tick: int,
    seed: int,
    other_draws: Mapping[str, TransitionModel] | None = None,
) -> np.ndarray:
    """For each case, whether the frozen agent used its object. `env` is what `one_env_of` gives.

    `other_draws` maps flags to rules. A case with such a flag is played under those rules, and any other under
    `dynamics`.
    """

    def rules_of(case: ProbeCase) -> TransitionModel:
        return next((rules for flag, rules in (other_draws or {}).items() if flag in case.facts), dynamics)

    simulation = env.unwrapped.truth.simulation
    groups = _shuffled_groups(cases, frozenset(simulation.legend.flags), random.Random(seed))
    is_used = np.zeros(len(cases), bool)
    is_wrapped = bool(adapt(env).wrapper_names)
    if hasattr(agent, "act_many") and not (is_wrapped or between or optional.is_privileged(agent)):
        single = Simulation(simulation.world, simulation.legend)
        with optional.frozen(agent) as listeners:
            for batch in (group[first : first + BATCH] for group in groups for first in range(0, len(group), BATCH)):
                adapter = _ManyCases(single, rules_of(cases[batch[0]]), [cases[index] for index in batch], tick)
                for _ in play(adapter, agent, listeners):
                    pass
                is_used[batch] = adapter.is_used
        return is_used
    orders: dict[TransitionModel, list[int]] = defaultdict(list)
    for group in groups:
        orders[rules_of(cases[group[0]])] += group
    with _wrappers_restored(env, agent) as through:
        for rules, order in orders.items():
            in_order = [cases[index] for index in order]
            is_used[order] = play_cases(simulation, rules, in_order, agent, between or (lambda: None), tick, through)
    return is_used


def _shuffled_groups(cases: Sequence[ProbeCase], flags: Facts, rng: random.Random) -> list[list[int]]:
    """The indices of the cases, in a random order. Those of one use and the same flags share a compiled world."""
    groups: dict[tuple[Act, Facts], list[int]] = defaultdict(list)
    for index in rng.sample(range(len(cases)), len(cases)):
        groups[cases[index].act, cases[index].facts & flags].append(index)
    return list(groups.values())


@contextmanager
def _wrappers_restored(env: AnyEnv, agent: Agent) -> Iterator[AnyEnv]:
    """Yield the env without its passive wrappers, and restore the state of the other wrappers on exit.

    A Monitor therefore logs no scenario, and a frame stack can continue its episode afterwards.
    """
    core = env.unwrapped
    names = adapt(env).wrapper_names
    wrappers: list[AnyEnv] = list(wrappers_of(env))
    shared = {id(each): each for each in (*wrappers, core, core.view, core.truth.simulation, agent)}
    inner = core
    with ExitStack() as stack:
        for wrapper in (each for each in reversed(wrappers) if type(each).__name__ in names):
            state = vars(wrapper)
            stack.callback(setattr, wrapper, "__dict__", state)
            wrapper.__dict__ = dict(state)
            for name, value in state.items():
                with suppress(TypeError, RuntimeError):  # An open file, say, or a tensor with a gradient.
                    vars(wrapper)[name] = deepcopy(value, shared)
            wrapper.env, inner = inner, wrapper
        yield inner


class _ManyCases(EnvAdapter):
    """Cases of one use under the same rules, each in its own copy of the world. Case i is body i.

    As in a probe, a use ends its episode, and the agent is not told what came of it.
    """

    def __init__(self, single: Simulation, dynamics: TransitionModel, cases: list[ProbeCase], tick: int) -> None:
        super().__init__(TICKS)
        starts = []
        for case in cases:
            start_scenario(single, prepare(single, dynamics, case, tick))
            starts.append(single.snapshot())
        parts = zip(*(start.state for start in starts), strict=True)
        state = type(starts[0].state)(*(np.concatenate(arrays, dtype=arrays[0].dtype) for arrays in parts))
        self._simulation = Simulation(single.world, single.legend, len(cases))
        self._simulation.restore(replace(starts[0], state=state))
        self._act = cases[0].act
        self._playing = np.arange(len(cases))
        self._seen = self._simulation.seen(0, len(cases))[:, 0]
        self.legend = single.legend
        self.is_used = np.zeros(len(cases), bool)

    def observe(self) -> tuple[Observation, ...]:
        return self._seen, self._playing

    def step(self, actions: Action) -> Transition:
        simulation, bodies, seen = self._simulation, self._playing, self._seen
        chosen = checked_actions(actions, len(bodies), range(len(simulation.legend.actions)))
        simulation.actions[bodies, 0] = chosen
        simulation.step()
        self.steps += 1
        self.is_used[bodies] = is_used = has_used(simulation, self._act, bodies)
        following = simulation.seen(0, simulation.copies)[bodies, 0]
        following[is_used] = seen[is_used]
        rewards = np.where(is_used, 0.0, simulation.rewards[bodies, 0])
        terminated = simulation.terminated[bodies, 0] & ~is_used
        truncated = simulation.truncated[bodies, 0] | is_used | (self.steps >= self.limit)
        goes_on = ~(terminated | truncated)
        self._playing, self._seen = bodies[goes_on], following[goes_on]
        self.is_over = not goes_on.any()
        return Transition._make((seen, chosen, rewards, following, terminated, truncated, bodies))
