"""`Shift`: train in one world and test in another. Also the shipped shifts, and the score by choice in each world."""

from __future__ import annotations

import random
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import lru_cache

import numpy as np

from berry_gym.agents.envs import AnyEnv, adapt
from berry_gym.agents.protocol import Agent
from berry_gym.benchmark.abilities import NEVER
from berry_gym.benchmark.trial import find_named
from berry_gym.diagnosis.playing import play_all
from berry_gym.engine.compiler import stream
from berry_gym.engine.legend import Legend
from berry_gym.engine.simulation import Simulation
from berry_gym.engine.view import View
from berry_gym.envs.arguments import build_world
from berry_gym.envs.catalogue import stored_world
from berry_gym.envs.ids import SHIPPED
from berry_gym.language.network import NoExactAnswer
from berry_gym.language.transition_model import Act, Facts, TransitionModel
from berry_gym.language.world import World
from berry_gym.truth.contexts import phases, support_at, transition_model_of
from berry_gym.truth.scenarios import LayoutSampler, ProbeCase, probe_cases
from berry_gym.types import Env, Json

WorldLike = str | World | Env

SCENES = 100
"""The number of good objects, and also of bad ones, in a score by choice."""
OBJECTS_COUNTED = 3000
"""Enough objects to estimate each context's frequency to within about 0.01."""
_MAX_TICKS = 40_000
_LOOKS_AN_EPISODE = 10


@dataclass(frozen=True)
class Shift:
    """A distribution shift for `compare`: agents train in one world, and are then scored frozen in it and in another.

    On the command line, give it as `--shift module:NAME`. Where no choice can be scored, as in another library's env,
    the gap is by reward. A privileged agent with a `view` can play only its own env, so it is trained again for the
    test.

    Args:
        name: What the tables call it.
        train: The world to train in: a name, a Gymnasium id, a `World`, or an env without wrappers.
        test: The world to test in. It must have the same observations and actions.
        train_arguments: World arguments for `train`, unless that is an env already.
        test_arguments: The same for `test`.
        caution: A sentence on how to read its gap, which is shown with it.

    Raises:
        TypeError: If `name` is no text, or an env comes with arguments.
    """

    name: str
    train: WorldLike
    test: WorldLike
    _: KW_ONLY
    train_arguments: Mapping[str, object] = field(default_factory=dict)
    test_arguments: Mapping[str, object] = field(default_factory=dict)
    caution: str = ""

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name):
            raise TypeError(f"A shift is made as Shift(name, train, test), and {self.name!r} is no name.")
        for world, arguments in ((self.train, self.train_arguments), (self.test, self.test_arguments)):
            if arguments and not isinstance(world, str | World):
                raise TypeError(f"An env of the shift {self.name} is made already. Give its arguments to gym.make.")


def _confounder(name: str, train: float, test: float, caution: str = "") -> Shift:
    """From one agreement of spots and water to another, each for the whole episode."""
    here, there = ({"agreement": agreement, "confounded_until": NEVER} for agreement in (train, test))
    return Shift(name, "Confounded", "Confounded", train_arguments=here, test_arguments=there, caution=caution)


def _held_out(name: str, world: str, split: str) -> Shift:
    """From the draws of the split "train" to those of another."""
    return Shift(name, world, world, train_arguments={"split": "train"}, test_arguments={"split": split})


_ONLY_BIAS = (
    "Spots and water always agree in the train world, so the cause is not identifiable there. "
    "The gap shows only a model's inductive bias."
)
_FOUR_TIMES_THE_AREA = {"width": 24, "height": 24, "water_count": 12, "rock_count": 12}
_SAME_DENSITY = {"red_rate": 0.8, "blue_rate": 0.6, "yellow_rate": 0.6}
SHIFTS = {
    shift.name: shift
    for shift in (
        _confounder("confounder-broken", train=0.9, test=0.5),
        _confounder("confounder-reversed", train=0.9, test=0.0),
        _confounder("confounder-perfect", train=1.0, test=0.0, caution=_ONLY_BIAS),
        Shift("larger-map", "BerrySmall", "BerrySmall", test_arguments=_FOUR_TIMES_THE_AREA | _SAME_DENSITY),
        _held_out("meta-berry-test", "MetaBerry", "test"),
        _held_out("meta-berry-ood", "MetaBerry", "ood"),
        _held_out("meta-lamps-test", "MetaLamps", "test"),
        _held_out("meta-lamps-ood", "MetaLamps", "ood"),
        _held_out("meta-blickets-test", "MetaBlickets", "test"),
        _held_out("meta-blickets-ood", "MetaBlickets", "ood"),
    )
}


def shift_of(given: str | Shift) -> Shift:
    """The shift itself, a shipped one by its name, or a user's as `module:NAME`."""
    if isinstance(given, Shift):
        return given
    if not isinstance(given, str):
        raise TypeError(f"A shift is a name or a berry_gym.Shift(name, train, test), not {given!r}.")
    return find_named(given, Shift, SHIFTS)


def world_names(shift: Json) -> list[str]:
    """The train and the test world of a stored shift, each as in "Confounded(agreement=0.9)".

    A world that was given as an env or a `World` has no stored arguments. So each name also has the settings in which
    its world differs from the other one, or from the shipped world of that name.
    """
    train, test = sides = shift, shift["test"]
    names = []
    for side, other in zip(sides, (test, train), strict=True):
        env = side["phases"][-1]
        own = _settings_of(env)
        shipped = build_world(env["name"]).constants if env["name"] in SHIPPED else {}
        others = (_settings_of(other["phases"][-1]), shipped)
        differing = {
            name: value for name, value in own.items() if any(each.get(name, value) != value for each in others)
        }
        arguments = ", ".join(f"{name}={value!r}" for name, value in (differing | side["arguments"]).items())
        names.append(f"{env['name']}({arguments})" if arguments else env["name"])
    return names


def _settings_of(env: Json) -> Json:
    if "world" in env:
        return stored_world(env["world"]).constants
    return env.get("arguments", {}) | {"max_episode_steps": env.get("max_episode_steps")}


def choice_accuracy(agent: Agent, env: AnyEnv, seed: int) -> float | None:
    """The frozen agent's balanced accuracy on a probe whose contexts are as frequent as in this env's world.

    The usual probe covers all contexts equally, so it would score a policy alike in both worlds of a confounder shift.

    Returns:
        None for an env that has no probe, or whose rules are drawn for each episode.

    Raises:
        NoExactAnswer: If the world does not show both good and bad objects, or a wrapper changes what they are worth.
    """
    world = adapt(env).world
    if world is None or world.has_goal or world.choices:
        return None
    dynamics = transition_model_of(world, False)
    tick = phases(world, None)[-1]
    cases = _typical_cases(dynamics, env.unwrapped.legend, tick, seed)
    is_used = play_all(env, dynamics, cases, agent, None, tick, seed)
    return float(np.mean(is_used == [case.label.is_good for case in cases]))


@lru_cache(maxsize=8)
def _typical_cases(dynamics: TransitionModel, legend: Legend, tick: int, seed: int) -> list[ProbeCase]:
    """`SCENES` good cases and as many bad ones, each in the context of an object that the world has produced."""
    scored = [case for case in probe_cases(dynamics, legend, tick) if case.scored]
    by_context = {(case.act, case.facts.intersection(case.relevant)): case for case in scored}
    relevant = {case.act: case.relevant for case in scored}
    names = {act: list(dict.fromkeys([*its_own, *legend.variables])) for act, its_own in relevant.items()}
    rng = random.Random(stream("typical cases", seed))
    met: dict[bool, list[tuple[Act, list[str]]]] = defaultdict(list)
    for act, facts in _objects_met(dynamics.world, legend, list(relevant), rng):
        if case := by_context.get((act, facts.intersection(relevant[act]))):
            met[bool(case.label.is_good)].append((act, sorted(facts.intersection(names[act]))))
    if len(met) < 2:
        raise NoExactAnswer(f"{dynamics.world.name} does not show both good and bad objects, so it scores no choice.")
    samplers = {act: LayoutSampler(support_at(dynamics, tick), legend, act, names[act]) for act in names}
    first = rng.getrandbits(48)
    cases = []
    for is_good in (True, False):
        in_order = sorted(met[is_good])  # Evenly spaced in this order, contexts have their shares with little noise.
        for repeat in range(SCENES):
            act, context = in_order[int((repeat + 0.5) * len(in_order) / SCENES)]
            ((facts, layout),) = samplers[act].sample(frozenset(context), range(first + repeat, first + repeat + 1))
            case = by_context[act, facts.intersection(relevant[act])]
            cases.append(case._replace(facts=facts, layout=layout, repeat=repeat))
    return cases


def _objects_met(world: World, legend: Legend, acts: list[Act], rng: random.Random) -> Iterator[tuple[Act, Facts]]:
    """For the objects on the map at intervals of random play: each of these acts, and the variables that hold."""
    simulation = Simulation(world, legend)
    simulation.seed(rng.getrandbits(48))
    simulation.reset()
    view = View(simulation)
    interval = max(1, int(world.ticks) // _LOOKS_AN_EPISODE)
    counted = 0
    for tick in range(_MAX_TICKS):
        if tick % interval == 0:
            shared = view.body().facts | view.flags
            found = [(act, thing) for thing in view.objects() for act in acts if act.kind == thing.kind]
            yield from ((act, view.contexts(thing) | shared) for act, thing in found)
            counted += len(found)
            if counted >= OBJECTS_COUNTED:
                return
        simulation.actions[0, 0] = rng.randrange(len(legend.actions))
        simulation.step()
        if not simulation.alive[0, 0]:
            simulation.reset()
