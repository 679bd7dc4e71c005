"""`diagnose`, and the check that a world has something to diagnose."""

from __future__ import annotations

import random
import sys
from collections.abc import Callable

import numpy as np

from berry_gym.agents import optional
from berry_gym.agents.envs import AnyEnv, adapt
from berry_gym.agents.policies import agent_and_env
from berry_gym.diagnosis.causes import UseTruth, use_truths
from berry_gym.diagnosis.pairs import paired_cases
from berry_gym.diagnosis.playing import one_env_of, play_all
from berry_gym.diagnosis.report import Diagnosis
from berry_gym.diagnosis.verdicts import judge, measure
from berry_gym.engine.compiler import stream
from berry_gym.envs.catalogue import make_world
from berry_gym.language.network import NoExactAnswer
from berry_gym.language.transition_model import TransitionModel
from berry_gym.language.world import World
from berry_gym.play import Policy, after_each
from berry_gym.randomness import global_generators_restored
from berry_gym.truth.contexts import phases, support_at, transition_model_of, use_name
from berry_gym.validation import whole

PAIRS = 600
"""Enough to find an effect of 0.2, and to clear a policy that tosses a coin."""


def diagnose(
    policy: Policy,
    env: AnyEnv,
    pairs: int = PAIRS,
    seed: int = 0,
    *,
    tick: int | None = None,
    between: Callable[[], object] | None = None,
) -> Diagnosis:
    """Find which visible variables move a frozen policy's choice, and set them beside the true causes.

    The policy is put before one object at a time, and has 10 ticks to use it. Each such scene has a twin for each
    variable, in which that variable alone is changed. The policy, the env and the global random generators are left as
    they were.

    Args:
        policy: An SB3 model, with its `VecNormalize`, frame stack or LSTM; an agent; or a function of the observation.
        env: One of our envs, with its wrappers; a vector env of them; or a world, its id or its short name.
        pairs: The pairs of scenes for each kind of object and each variable.
        seed: Draws the scenes, and seeds a policy that samples from the global generators.
        tick: The tick whose rules hold. By default, the rules at the end of an episode.
        between: Called after each scene, to reset a function's memory. An agent gets `end_episode` anyway.

    Returns:
        The diagnosis. It prints in sentences, and has a `table`, `plot` and `to_latex`.

    Raises:
        TypeError: If `policy` is no policy, or `env` no env.
        ValueError: If the policy does not fit the env, the world has nothing to diagnose, or a wrapper changes what a
            use is worth.
    """
    pairs = whole("pairs", pairs, 1, 10**6)
    seed = whole("seed", seed, 0)
    if isinstance(env, str | World):
        env = make_world(env)
    dynamics, truths = check_diagnosable(env, tick)
    tick = phases(dynamics.world, tick)[-1]
    with global_generators_restored():
        agent, env = agent_and_env(policy, env)
        env = one_env_of(env)
        optional.check_agent(agent, env)
        paired = [paired_cases(each, support_at(dynamics, tick), env.unwrapped.legend, pairs, seed) for each in truths]
        cases = [case for each in paired for case in each.cases]
        _seed_global_generators(stream("policy", seed) % 2**32)
        is_used = play_all(env, dynamics, cases, agent, between and after_each(agent, between), tick, seed)
    choices = np.split(is_used, np.cumsum([len(each.cases) for each in paired])[:-1])
    measured = [
        each
        for truth, its_cases, its_choices in zip(truths, paired, choices, strict=True)
        for each in measure(use_name(dynamics, truth.act).removeprefix("use_"), truth, its_cases, its_choices)
    ]
    flags = optional.flags(agent, env)
    return Diagnosis(
        judge(measured),
        world=dynamics.world.name,
        pairs=pairs,
        seed=seed,
        tick=tick,
        labels=[label for label in optional.labels_of(flags) if label in ("privileged", "scripted navigation")],
    )


def check_diagnosable(env: AnyEnv, tick: int | None = None) -> tuple[TransitionModel, list[UseTruth]]:
    """Refuse an env with nothing to diagnose. Returns its rules, and the truth of each use."""
    adapted = adapt(env)
    adapted.spaces  # noqa: B018  It refuses what is no env.
    core = adapt(adapted.first_copy).unwrapped
    if adapted.world is None:
        raise NoExactAnswer(
            f"A diagnosis needs the true causes, which only berry-gym's worlds have, and not {type(core).__name__}."
        )
    simulation = core.truth.simulation
    world, legend = core.truth.world, simulation.legend
    if legend.observation in ("polar", "blind"):
        raise NoExactAnswer(
            f"{world.name} has nothing to diagnose with observation={legend.observation!r}, which shows no context. "
            "Use 'objects', 'grid', 'pixels' or 'text'."
        )
    dynamics = transition_model_of(world, simulation.bodies > 1)
    truths = use_truths(dynamics, legend, tuple(phases(world, tick)))
    if not truths:
        raise NoExactAnswer(
            f"{world.name} has nothing to diagnose: no object that can be used has a visible variable that varies. "
            "Add a landmark, a mark, an item or a flag, or make the env with marks=1."
        )
    return dynamics, truths


def _seed_global_generators(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.random.default_generator.manual_seed(seed)
