"""The one place that asks which optional members an agent has, and the check that an agent fits its env."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, SupportsIndex

import numpy as np
from gymnasium.spaces import Box

from berry_gym.agents.envs import AdaptedEnv, AnyEnv, adapt, has_own, inner_of, wrappers_of
from berry_gym.agents.protocol import (
    Agent,
    DecodedInterface,
    Interface,
    Transition,
    check_agent_legend,
    decodes,
    interface,
    refuse_changed_actions,
)
from berry_gym.agents.registry import name_of
from berry_gym.storage import plain
from berry_gym.types import Json

if TYPE_CHECKING:
    import networkx as nx

Method = Literal[
    "begin",
    "end_episode",
    "end_run",
    "close",
    "frozen",
    "save",
    "stats",
    "explain",
    "causal_graph",
    "analyse_effect",
    "what_if",
    "reasons",
    "train_on",
    "for_env",
    "keep_memory",
]


class Label(NamedTuple):
    """The `text` that is shown beside an agent's score if an entry of its description has this `value`."""

    value: bool
    text: str


LABELS = {
    "privileged": Label(True, "privileged"),
    "pretrained": Label(True, "pretrained"),
    "scripted_navigation": Label(True, "scripted navigation"),
    "scripted_inference": Label(True, "scripted inference"),
    "frozen": Label(False, "not frozen"),
}


def refuse_unmade(agent: object) -> None:
    """Refuse a name, a class or a file in place of an agent."""
    if isinstance(agent, os.PathLike) or (isinstance(agent, str) and agent.endswith(".zip")):
        raise TypeError(f"{agent} names a file. Load the model with its class first, as in PPO.load({str(agent)!r}).")
    if isinstance(agent, str) and agent == "forager":
        raise TypeError("The forager plays only in collect. Here, pass an agent such as make_agent('oracle', env).")
    if isinstance(agent, str | type):
        raise TypeError(f"{agent!r} is not an agent yet. Make one with make_agent({agent!r}, env).")


def check_agent(agent: object, env: AnyEnv) -> None:
    """Raise if `agent` is not an agent, or does not fit `env`."""
    offered = interface(env)
    adapted = adapt(env)
    refuse_unmade(agent)
    if not (hasattr(agent, "act") and hasattr(agent, "learn")):
        hint = " Wrap an SB3 model with baselines.from_sb3." if hasattr(agent, "predict") else ""
        raise TypeError(f"An agent has act() and learn(), and this {type(agent).__name__} does not.{hint}")
    view = getattr(agent, "view", None) if is_privileged(agent) else None
    if view is not None and adapted.is_batch:
        raise ValueError("A privileged agent reads one env, and cannot play a batch.")
    if view is not None and view is not getattr(env.unwrapped, "view", None):
        raise ValueError("A privileged agent reads the one env that it was made with. Make one for each env.")
    if view is not None:
        refuse_changed_actions(adapted.layers())
    check_agent_legend(agent, offered.legend)
    if decodes(agent):
        interface(env, decodes=True, decodes_minigrid=True)
    if getattr(agent, "normalises", False) and any(getattr(layer, "norm_obs", False) for layer in adapted.layers()):
        raise ValueError(
            "This agent normalises observations as in its training, and VecNormalize would do so a second time. "
            "Give it the env without VecNormalize, such as model.get_env().venv."
        )
    expected = getattr(agent, "made_for", None)
    if isinstance(expected, Interface) and not _has_the_spaces(offered, expected):
        raise ValueError(
            f"This {type(agent).__name__} was made for other observations or actions: it expects "
            f"{expected.observation_space} and {expected.action_space}, and this env has "
            f"{offered.observation_space} and {offered.action_space}{adapted.wrapped_by}. "
            "Give both envs the same wrappers, and check that they are the same world."
        )


def has(agent: object, name: Method) -> bool:
    return hasattr(agent, name)


def method(agent: object, name: Method) -> Callable[..., Any]:
    """The agent's method of that name, or one that does nothing and returns None."""
    return getattr(agent, name, lambda *_: None)


@contextmanager
def frozen(agent: Any) -> Iterator[list[Agent]]:
    """Freeze an agent. Yields the learners for `play`: `[agent]` if it has a `frozen()`, or else an empty list."""
    if has(agent, "frozen"):
        context = agent.frozen() if callable(agent.frozen) else agent.frozen
        if not hasattr(context, "__enter__"):
            raise TypeError(
                f"{type(agent).__name__}.frozen gives {context!r}, and agents are scored in `with agent.frozen():`. "
                "Make it a method under @contextlib.contextmanager, or rename it."
            )
        with context:
            yield [agent]
    else:
        yield []


@contextmanager
def frozen_wrappers(env: AnyEnv, max_steps: int | None = None) -> Iterator[None]:
    """Freeze the wrappers that learn: the normalisers, and wrappers with a `frozen()`, such as the causal ones.

    If the env has the option `pay_at_end`, it is turned on meanwhile. `max_steps` is the caller's limit on an episode.
    """
    adapted = adapt(env)
    with ExitStack() as stack:
        _delay_rewards(adapted, max_steps, stack)
        for layer in adapted.local_layers():
            if inner_of(layer) is not None and has_own(layer, "frozen"):
                stack.enter_context(frozen(layer))
            switch = "training" if has_own(layer, "ret_rms") else "update_running_mean"  # SB3's, or Gymnasium's.
            if has_own(layer, switch) and getattr(layer, switch):
                stack.callback(setattr, layer, switch, True)
                setattr(layer, switch, False)
        if adapted.is_remote and _has_a_remote_normaliser(adapted):
            stack.callback(adapted.call_copies, "set_wrapper_attr", "update_running_mean", True)
            adapted.call_copies("set_wrapper_attr", "update_running_mean", False)
        yield


def act_many(agent: Any) -> Callable[..., Sequence[SupportsIndex]]:
    """A function from several bodies' observations and numbers to their actions."""
    if _has_matching_batch_method(agent, "act_many", "act"):
        return lambda observations, bodies, **masks: agent.act_many(np.asarray(observations), bodies, **masks)
    return lambda observations, bodies: list(map(agent.act, observations, bodies.tolist()))


def learn_many(agent: Any) -> Callable[[Transition], None]:
    """A function that gives the agent a `Transition` whose fields have an entry for each body."""
    if _has_matching_batch_method(agent, "learn_many", "learn"):
        return lambda many: agent.learn_many(Transition._make(map(np.asarray, many)))

    def one_by_one(many: Transition) -> None:
        for transition in each_of(many):
            agent.learn(transition)

    return one_by_one


def each_of(many: Transition) -> Iterator[Transition]:
    """The transition of each body, with Python's numbers for NumPy's."""
    columns = (_as_list(column) for column in many)
    return map(Transition, *columns)


def stats(agent: object) -> Json:
    return plain(method(agent, "stats")() or {})


def causal_graph(agent: object) -> nx.DiGraph | None:
    """The graph that the agent has learned. None if it has none, or none with its present settings."""
    try:
        return method(agent, "causal_graph")()
    except NotImplementedError:
        return None


def is_privileged(agent: object) -> bool:
    return bool(getattr(agent, "privileged", False))


def cannot_plan(agent: object) -> str | None:
    """Why an oracle's score is not the best possible here, or None."""
    return getattr(agent, "cannot_plan", None)


def description(agent: object, env: AnyEnv = None) -> Json:
    """The agent's name, settings and flags, for a run's record. The wrappers of `env` can add flags."""
    return {
        "name": name_of(type(agent)),
        "settings": plain(getattr(agent, "settings", {})),
        **flags(agent, env),
        "prior_knowledge": str(getattr(agent, "prior_knowledge", "not stated")),
    }


def flags(agent: object, env: AnyEnv = None) -> Json:
    """The value of each entry of `LABELS`. An agent with no `frozen()` may explore while it is scored."""
    parts = (agent, *wrappers_of(env))
    return {
        "privileged": is_privileged(agent),
        "pretrained": bool(getattr(agent, "pretrained", False)),
        "scripted_navigation": any(getattr(each, "scripted_navigation", False) for each in parts),
        "scripted_inference": any(getattr(each, "scripted_inference", False) for each in parts),
        "frozen": has(agent, "frozen"),
    }


def labels_of(flags: Json) -> list[str]:
    """The labels that go beside the score of an agent with these flags."""
    return [label.text for name, label in LABELS.items() if flags[name] == label.value]


def _delay_rewards(adapted: AdaptedEnv, max_steps: int | None, stack: ExitStack) -> None:
    """Turn on `pay_at_end` until `stack` closes.

    In an env such as MetaLamps, the reward for one answer reveals later answers. The env itself must delay it, since a
    wrapper could pass it on to the agent.
    """
    if adapted.is_remote:
        if not all(adapted.call_copies("has_wrapper_attr", "pay_at_end")):
            return
        lengths = adapted.read_copies("max_steps")
        if not all(adapted.read_copies("pay_at_end")):
            stack.callback(adapted.call_copies, "set_wrapper_attr", "pay_at_end", False)
            adapted.call_copies("set_wrapper_attr", "pay_at_end", True)
    else:
        cores = [core for core in adapted.unwrapped_copies if has_own(core, "pay_at_end")]
        lengths = [core.max_steps for core in cores]
        for core in cores:
            stack.callback(setattr, core, "pay_at_end", core.pay_at_end)
            core.pay_at_end = True
    if lengths and (limit := min(adapted.step_limit, max_steps or math.inf)) < min(lengths):
        raise ValueError(
            f"While an agent is scored, this env pays in the last of its {min(lengths)} steps, and episodes here are "
            f"cut after {limit}. Take the limit off. For shorter episodes, make the env with fewer questions=."
        )


def _has_a_remote_normaliser(adapted: AdaptedEnv) -> bool:
    """Whether copies in other processes have a normaliser that learns. Only the outermost can be reached to stop it."""

    def has_attribute(name: str) -> bool:
        return any(adapted.call_copies("has_wrapper_attr", name))

    is_learning = has_attribute("update_running_mean") and any(adapted.read_copies("update_running_mean"))
    has_two = is_learning and has_attribute("obs_rms") and has_attribute("return_rms")
    needs_freezing = has_attribute("frozen") and not (
        has_attribute("is_fixed") and all(adapted.read_copies("is_fixed"))
    )
    if has_two or needs_freezing:
        raise ValueError(
            f"These copies are in other processes{adapted.wrapped_by}, which would go on learning while the agent is "
            "scored. Keep them in this process: SyncVectorEnv or DummyVecEnv."
        )
    return is_learning


def _has_matching_batch_method(agent: object, many: str, one: str) -> bool:
    """Whether to call `many`. Not if a subclass overrides `one`, which an inherited `many` would ignore."""
    owners = [getattr(agent, "__dict__", {}), *map(vars, type(agent).__mro__)]

    def depth(name: str) -> float:
        return next((depth for depth, members in enumerate(owners) if name in members), math.inf)

    return hasattr(agent, many) and depth(many) <= depth(one)


def _as_list(column: Any) -> Sequence[object]:
    """An array of numbers as a list. Rows of observations stay arrays."""
    return column.tolist() if getattr(column, "ndim", 0) == 1 else column


def _has_the_spaces(offered: Interface, expected: Interface) -> bool:
    """Whether an env has the spaces that an agent was made for.

    For another library's env only the shape counts, since its levels may differ in bounds and mission texts. In our
    worlds the bounds count too, since only a wrapper changes them.
    """
    if offered.action_space != expected.action_space:
        return False
    if expected.observation_space is None:  # The agent checks for itself.
        return True
    if expected.legend is None or isinstance(expected, DecodedInterface):  # Decoded values are checked in play.
        return offered.observation_space.shape == expected.observation_space.shape
    one, other = offered.observation_space, expected.observation_space
    if isinstance(one, Box) and isinstance(other, Box) and one.dtype.kind == other.dtype.kind == "f":
        # Another precision, or an axis of length 1, changes no value.
        return all(np.array_equal(a.squeeze(), b.squeeze()) for a, b in ((one.low, other.low), (one.high, other.high)))
    return one == other
