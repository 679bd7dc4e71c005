"""The members, parameters and flags of the release. Any may gain company; none may go, move or become required.

In `interface.txt`, each of `reach.public_objects` has a line for each of these:

    name                  an attribute
    name(a, b=..., *, c)  a function, class or method, with its parameters
    name[key]             a key or a column; `[key]` is one of the object itself
    = a, b                the first fields of a tuple
"""

import inspect
import json
import re
from inspect import Parameter
from pkgutil import resolve_name

import gymnasium as gym
import pytest

import berry_gym
from tests.release import reach
from tests.release.reach import PINS, pinned

MISSED_LINKS = {"BerryGym/DrunkDwarf-v0": ["holds_key -> use_coffin_bed", "use_door -> use_coffin_bed"]}
"""A corrected wrong result: the release's graph had no path to the bed."""


def sections(name):
    parts = [part.splitlines() for part in (PINS / name).read_text(encoding="utf-8").split("\n\n")]
    return {heading: [line.strip() for line in lines] for heading, *lines in parts}


INTERFACE, COMMANDS = sections("interface.txt"), sections("commands.txt")
SETTINGS, WORLDS = pinned("settings.json"), pinned("worlds.json")
POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
GATHERING = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def signature(text):
    return inspect.signature(eval(f"lambda {text}: None"))


def broken_calls(released, today, may_hand_on=False):
    """Why a call that fitted `released` may not fit `today`. With `may_hand_on`, `**settings` takes any keyword."""
    old, new = released.parameters, today.parameters
    kinds = {one.kind for one in new.values()}
    places = [one for one in new.values() if one.kind in POSITIONAL]
    met = set()
    for place, one in enumerate(old.values()):
        now = places[place] if one.kind in POSITIONAL and place < len(places) else new.get(one.name)
        if one.kind in GATHERING:
            if one.kind not in kinds:
                yield f"{one} is gone"
        elif now is None:
            if not (may_hand_on and one.kind is Parameter.KEYWORD_ONLY and Parameter.VAR_KEYWORD in kinds):
                yield f"{one.name} is gone"
        elif one.kind is not Parameter.POSITIONAL_ONLY and now.name != one.name:
            yield f"{now.name} has the place of {one.name}"
        elif now.kind not in (one.kind, Parameter.POSITIONAL_OR_KEYWORD):
            yield f"{one.name} is {now.kind.description}"
        elif one.default is one.empty:
            met.add(now.name)
    for one in new.values():
        if one.default is one.empty and one.kind not in GATHERING and one.name not in met:
            yield f"{one.name} is required"


def broken(thing, line):
    if line.startswith("= "):
        fields = tuple(line[2:].split(", "))
        return [] if getattr(thing, "_fields", ())[: len(fields)] == fields else ["the fields differ"]
    name, parameters, key = re.fullmatch(r"(\w*)(?:\((.*)\))?(?:\[(\w+)\])?", line).groups()
    if name and not hasattr(thing, name):
        return ["it is gone"]
    member = getattr(thing, name) if name else thing
    if key:
        return [] if key in (member if parameters is None else member()) else ["it is gone"]
    if parameters is None:
        return []
    # An agent's settings are also passed to it, below, which holds wherever they are declared.
    is_agent = any(member is resolve_name(path) for path in reach.AGENTS.values())
    return list(broken_calls(signature(parameters), inspect.signature(member), may_hand_on=is_agent))


@pytest.fixture(scope="module")
def objects(tmp_path_factory):
    with reach.public_objects(tmp_path_factory.mktemp("objects"), SETTINGS) as found:
        yield found


@pytest.mark.parametrize("name", INTERFACE)
def test_an_object_keeps_its_members_and_their_parameters(objects, name):
    assert [f"{line}: {why}" for line in INTERFACE[name] for why in broken(objects[name], line)] == []


@pytest.mark.parametrize("name", reach.AGENTS)
def test_an_agent_takes_each_of_its_settings_and_records_it(objects, name):
    agent = objects[f"agent {name}"]
    recorded = json.loads(json.dumps(getattr(agent, "settings", {})))
    wanted = {key: value for key, value in SETTINGS[name].items() if key != "transcript"}
    assert isinstance(agent, resolve_name(reach.AGENTS[name]))
    assert wanted.items() <= recorded.items()


def test_a_transition_has_its_seven_fields_and_no_more():
    fields = ("observation", "action", "reward", "next_observation", "terminated", "truncated", "body")
    assert berry_gym.Transition._fields == fields


@pytest.mark.parametrize("env_id", WORLDS)
def test_a_world_keeps_its_arguments_and_the_names_on_its_page(env_id):
    released = WORLDS[env_id]
    env = gym.make(env_id, **released["arguments"]).unwrapped
    assert [rule.name for rule in env.view.world.rules] == released["rules"]
    assert list(env.legend.features) == released["features"]
    assert sorted(map(" -> ".join, env.truth.graph().edges)) == sorted(released["graph"] + MISSED_LINKS.get(env_id, []))


FACES = {
    "make": gym.make,
    "make_vec": lambda env_id, **given: gym.make_vec(env_id, 2, autoreset_mode="SameStep", threads=1, **given),
    "make_sb3_vec": lambda env_id, **given: berry_gym.make_sb3_vec(env_id, 2, **given),
    "parallel_env": berry_gym.parallel_env,
    "aec_env": berry_gym.aec_env,
}


@pytest.mark.parametrize("face", FACES)
def test_each_face_takes_the_arguments_that_all_worlds_share(face):
    shared = {"observation": "grid", "movement": "compass", "marks": 1, "map": "@.r\n@.b", "render_mode": "rgb_array"}
    env = FACES[face]("BerryGym/BerrySmall-v0", **shared, pad_to=["ToolCrafting"]).unwrapped
    assert (env.legend.observation, env.legend.movement) == ("grid", "compass")
    assert len(env.legend.marks) == 1
    assert "sword" in env.legend.items


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_keeps_its_arguments_and_flags_and_requires_no_more(name):
    released, today = COMMANDS[name], reach.command_line()[name]
    assert {re.sub(r"[][]", "", word) for word in released} <= {re.sub(r"[][]", "", word) for word in today}
    assert [word for word in today if not word.startswith("[") and word not in released] == []
    assert today.count("ARGUMENT") <= released.count("ARGUMENT")


@pytest.mark.parametrize(
    ("today", "fits"),
    [
        ("a, b=1, *, c=1", True),
        ("a=1, b=1, c=1, d=1, *, e=1", True),
        ("a, b=1, **settings", True),
        ("a, b=1", False),
        ("a, x=1, *, c=1", False),
        ("b, a=1, *, c=1", False),
        ("a, x=1, b=1, *, c=1", False),
        ("a, b, *, c=1", False),
        ("a, b=1, *, c", False),
        ("a, b=1, *, c=1, d", False),
        ("a, *, b=1, c=1", False),
        ("a, /, b=1, *, c=1", False),
        ("a, **settings", False),
    ],
)
def test_parameters_fit_only_if_every_released_call_does(today, fits):
    assert fits != any(broken_calls(signature("a, b=1, *, c=1"), signature(today), may_hand_on=True))
