"""A task's probe is refused if no agent could answer it."""

import pytest

from berry_gym import Change
from berry_gym.examination.scenes import ScenePlayer
from berry_gym.play import Script, play
from berry_gym.tasks import Instance, Probe, drilled, free, watched
from berry_gym.worlds import BERRY_SMALL, Enter, Remove, Replace, Reward, Rule, Succeed, Thing, Use, World

WORLD = World(
    "Larder",
    kinds=[Thing(name) for name in ("plum", "egg", "bubble", "lever", "bed")],
    rules=[
        Rule("eat", Use("plum"), then=[Reward(1), Remove()]),
        Rule("crack", Use("egg"), then=[Replace("plum")]),
        Rule("pop", Enter("bubble"), then=[Remove()]),
        Rule("pull", Use("lever"), then=[Reward(1)]),
    ],
)
USE, GO_BACK_AND_USE = [3] * 4, [1, 1, 0, 3]


def can_be_used(scene):
    for actions in (USE, GO_BACK_AND_USE, [0, 3, 3, 3]):
        adapter = ScenePlayer(WORLD, 0).begin(scene, is_probe=True)
        for _ in play(adapter, adapter.actor(Script(actions))):
            pass
        if adapter.is_used:
            return True
    return False


@pytest.mark.parametrize(
    ("scene", "cause"),
    [
        (watched("plum"), "use up the plum by rule 'eat'.*uses=False"),
        (drilled("plum"), "use up the plum"),
        (watched("egg"), "use up the egg by rule 'crack'"),
        (watched("bubble", uses=False), "use up the bubble by rule 'pop'"),
        (watched("plum", "lever", "lever", uses=False), "too far from the plum"),
        (watched("plum", "lever", uses=False, at=[5, 12]), "too far from the plum"),
    ],
)
def test_a_probe_that_no_agent_can_answer_is_refused(scene, cause):
    assert not can_be_used(scene)
    with pytest.raises(ValueError, match=f"probe 1 of Larder: .*{cause}"):
        Instance(WORLD, [], [Probe(free("plum"), True), Probe(scene, True)])


@pytest.mark.parametrize(
    "scene",
    [
        free("plum"),
        watched("lever"),
        watched("plum", uses=False),
        watched("plum", "lever", uses=[False, True]),
        watched("plum", "plum", uses=[True, False]),
    ],
)
def test_a_probe_whose_object_is_left_is_accepted(scene):
    assert can_be_used(Instance(WORLD, [], [Probe(scene, True)]).probes[0].scene)


def test_a_probe_in_which_the_teacher_ends_the_episode_is_refused():
    world = WORLD.extend("Bedroom", rules=[Rule("sleep", Use("bed"), then=[Succeed()])])
    with pytest.raises(ValueError, match="end the episode by rule 'sleep'"):
        Instance(world, [], [Probe(watched("lever", "bed"), True)])


def test_parts_of_the_wrong_type_are_named_and_a_lone_variable_is_one_name():
    with pytest.raises(TypeError, match="the name of each object"):
        watched(["plum", "egg"])
    for probe in (free("plum"), Probe(free("plum"), "no")):
        with pytest.raises(TypeError, match="Probe 0 of Larder must be"):
            Instance(WORLD, [], [probe])
    assert free("plum", variables="lit").change.variables == {"lit": 1}


def test_a_scene_with_too_few_decisions_is_refused():
    with pytest.raises(ValueError, match="uses needs one entry for each of the scene's 3 objects"):
        watched("plum", "egg", "lever", uses=[True, False])
    with pytest.raises(ValueError, match="at needs one entry"):
        drilled("plum", "egg", at=[5])


def test_a_scene_refuses_what_it_would_pass_over():
    with pytest.raises(ValueError, match="Put them into the Change"):
        free("blue", variables="spotted", change=Change(constants={"harm": -5}))
    with pytest.raises(ValueError, match="cannot set near_water"):
        ScenePlayer(BERRY_SMALL, seed=0).begin(free("blue", variables="near_water"))
