"""The Agent protocol: all that the Runner, the scorecard and the study ask of an agent."""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

from gymnasium import spaces

from berry_gym.engine.legend import Legend


class Transition(NamedTuple):
    """One step of one body. It has no `info`, which would tell a learner the rules."""

    observation: Any
    action: int
    reward: float
    next_observation: Any
    terminated: bool
    truncated: bool
    body: int = 0


class Agent(Protocol):
    """An agent is made as `Class(env, *, seed, **settings)`, and keeps no reference to the env.

    These are used where an agent has them:

    - `begin(total_steps)` before a run, `end_episode()` after each episode, `end_run()` after the run, and `close()`
    - `frozen()`: a context manager inside which it neither learns nor explores, and which leaves learning as it was
    - `save(dir)` and the class method `load(dir, env)`
    - `act_many(observations, bodies)` and `learn_many(transitions)`, the second with arrays in a `Transition`
    - `causal_graph()` and `estimate_effect(treatment, outcome, treatment_value, given=None)`
    - `explain()`: what it has learned, as text
    - `stats()`: figures about the run so far, by name, such as the share of actions that ONA chose
    - `settings` and `versions`: mappings for the run's record, of JSON values
    - `prior_knowledge`: a phrase for the scorecard; `privileged`: true if it reads the world's state or rules
    """

    def act(self, observation: Any, body: int = 0) -> int: ...

    def learn(self, transition: Transition) -> None:
        """Hear the result of a step. In a demonstration, `act` was not asked and the action is a teacher's."""


class Interface(NamedTuple):
    """All that a learner may take from an env."""

    observation_space: spaces.Space[Any]
    action_space: spaces.Discrete[Any]
    legend: Legend | None
    """None for an env that is not one of ours."""


def interface(env: Any) -> Interface:
    """The spaces and legend of a Gymnasium env, or of one body in a PettingZoo env."""
    observations, actions = env.observation_space, env.action_space
    if hasattr(env, "possible_agents"):
        observations, actions = observations(env.possible_agents[0]), actions(env.possible_agents[0])
    if not isinstance(actions, spaces.Discrete):
        raise TypeError(f"Agents here need a Discrete action space, and this env has {actions}.")
    try:
        legend = env.get_wrapper_attr("legend")
    except AttributeError:
        legend = getattr(env, "legend", None) or getattr(getattr(env, "unwrapped", env), "legend", None)
    return Interface(observations, actions, legend)
