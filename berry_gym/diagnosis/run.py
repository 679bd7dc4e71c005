"""`diagnose`, and the check that a world has something to diagnose."""

from __future__ import annotations

import random
import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from berry_gym.agents import optional
from berry_gym.agents.envs import AnyEnv, adapt
from berry_gym.agents.policies import agent_and_env
from berry_gym.diagnosis.causes import UseTruth, use_truths
from berry_gym.diagnosis.choices import OtherValue, draw_of, other_values
from berry_gym.diagnosis.pairs import paired_cases
from berry_gym.diagnosis.playing import one_env_of, play_all
from berry_gym.diagnosis.report import Diagnosis
from berry_gym.diagnosis.verdicts import Measured, judge, measure
from berry_gym.engine.compiler import stream
from berry_gym.envs.catalogue import make_world
from berry_gym.language.choices import Draw
from berry_gym.language.network import NoExactAnswer
from berry_gym.language.transition_model import TransitionModel
from berry_gym.language.world import World
from berry_gym.play import Policy, after_each
from berry_gym.randomness import global_generators_restored
from berry_gym.truth.contexts import phases, support_at, transition_model_of, use_name
from berry_gym.validation import whole

PAIRS = 600
"""Enough to find an effect of 0.2, and to rule one out in a policy that tosses a coin."""


class _Use(NamedTuple):
    truth: UseTruth
    others: list[OtherValue]


def diagnose(
    policy: Policy,
    env: AnyEnv,
    pairs: int = PAIRS,
    seed: int = 0,
    *,
    tick: int | None = None,
    draw: Draw | None = None,
    between: Callable[[], object] | None = None,
) -> Diagnosis:
    """Find which visible variables move a frozen policy's choice, and set them beside the true causes.

    A scene puts the policy near one object, and gives it 10 ticks to use that object. Each scene has a twin for each
    variable, in which that variable alone is changed. The policy, its normaliser, the env and the global random
    generators are left as they were.

    A variable counts as a cause if it changes what a use pays or does: directly, through another visible variable,
    through a later reward, or only earlier in an episode. If a policy ignores a cause of a later reward, the verdict is
    "unclear", since the best choice then depends on a plan.

    Args:
        policy: An SB3 model, with its `VecNormalize`, frame stack or LSTM; an agent; or a function of the observation.
        env: One of our envs, with its wrappers; a vector env or a PettingZoo env; or a world, its id or its short name.
        pairs: The pairs of scenes for each kind of object and each variable.
        seed: Draws the scenes, and seeds a policy that samples from the global generators.
        tick: For rules that start or stop in mid-episode, the tick whose rules hold. By default, the episode's end.
        draw: In a world with choices, the value of each. By default, those of the env's last reset, in its first copy.
            An env that was never reset has those of `reset(seed=seed)`. A visible choice gets a row for each other
            value that it has in the env's split, such as "sign=date".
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
    dynamics, tick, uses = check_diagnosable(env, tick, draw, seed)
    support = support_at(dynamics, tick)
    with global_generators_restored():
        agent, env = agent_and_env(policy, env)
        env = one_env_of(env)
        optional.check_agent(agent, env)
        paired = [paired_cases(truth, others, support, env.unwrapped.legend, pairs, seed) for truth, others in uses]
        cases = [case for each in paired for case in each.cases]
        other_draws = {other.flag: other.dynamics for other in uses[0].others}
        _seed_global_generators(stream("policy", seed) % 2**32)
        is_used = play_all(env, dynamics, cases, agent, between and after_each(agent, between), tick, seed, other_draws)
    measured: list[Measured] = []
    for (truth, _), each in zip(uses, paired, strict=True):
        own, is_used = np.split(is_used, [len(each.cases)])
        measured += measure(use_name(dynamics, truth.act).removeprefix("use_"), truth, each, own)
    labels = optional.labels_of(optional.flags(agent, env))
    return Diagnosis(
        judge(measured),
        world=dynamics.world.name,
        pairs=pairs,
        seed=seed,
        tick=tick,
        draw=dict(dynamics.world.chosen),
        labels=[label for label in labels if label in ("privileged", "scripted navigation")],
    )


def check_diagnosable(
    env: AnyEnv, tick: int | None = None, draw: Draw | None = None, seed: int = 0
) -> tuple[TransitionModel, int, list[_Use]]:
    """Refuse an env with nothing to diagnose. Returns the rules, their tick, and the uses to diagnose."""
    adapted = adapt(env)
    adapted.spaces  # noqa: B018  It refuses what is no env.
    core = adapt(adapted.first_copy).unwrapped
    if adapted.world is None or not hasattr(core, "truth"):
        raise NoExactAnswer(
            f"A diagnosis needs the true causes of one of berry-gym's grid worlds, and not {type(core).__name__}."
        )
    simulation = core.truth.simulation
    legend = simulation.legend
    truth = core.truth.given(draw_of(simulation, seed) if draw is None else draw)
    world = truth.world
    if legend.observation in ("polar", "blind"):
        raise NoExactAnswer(
            f"{world.name} has nothing to diagnose with observation={legend.observation!r}, which shows no context. "
            "Use 'objects', 'grid', 'pixels' or 'text'."
        )
    dynamics = transition_model_of(world, simulation.bodies > 1)
    ticks = tuple(phases(world, tick))
    truths = use_truths(dynamics, legend, ticks)
    uses = [_Use(each, list(other_values(truth, each.act, dynamics, ticks[-1]))) for each in truths]
    if not (uses := [use for use in uses if use.truth.roles or use.others]):
        raise NoExactAnswer(
            f"{world.name} has nothing to diagnose: no object that can be used has a visible variable that varies. "
            "Add a landmark, a mark, an item or a flag, or make the env with marks=1."
        )
    return dynamics, ticks[-1], uses


def _seed_global_generators(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.random.default_generator.manual_seed(seed)
