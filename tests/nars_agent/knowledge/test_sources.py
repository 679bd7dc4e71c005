import warnings

import gymnasium as gym
import pytest

from berry_gym import Runner, evaluate
from nars_agent import (
    COMPLETE,
    DOOR_OPENED,
    GOT_KEY,
    CountingAgent,
    KnowledgeWarning,
    Labels,
    NarseseError,
    Percept,
    goals,
)
from nars_agent.knowledge import sources

MANUAL = {
    "goals": [GOT_KEY, DOOR_OPENED, COMPLETE],
    "background": "<(<$obj --> [ahead]> &/ ^move_forwards) =/> <$obj --> [reached]>>.",
}
CORRIDOR = "########\n#>.k.DB#\n########"
CLEAN = "<(a &/ ^use) =/> b>.\n<b =/> c>. {0.8 0.5}\n"


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.strip().encode(),
        ("// für später\n\n  " + CLEAN.replace("\n", " \t// why\n\n")).encode("cp1252"),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, data):
    (tmp_path / "k.nal").write_bytes(data)
    for source in (tmp_path / "k.nal", str(tmp_path / "k.nal"), CLEAN, CLEAN.splitlines()):
        read = [str(line.sentence) for line in sources.read(source, "background", ["^use"])]
        assert read == ["<(a &/ ^use) =/> b>.", "<b =/> c>. {0.800000 0.500000}"]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"background": ["a.", "b.", "<a --> b"]}, r"background\[2\] stops where"),
        ({"background": "a.\n*volume=100"}, "line 2, is a shell command"),
        ({"background": "<([facing] &/ ^use) ==> GOT_REWARD>."}, 'acts only on "=/>"'),
        ({"background": "G! :|:"}, "goals go in goals="),
        ({"background": "<(a &/ ^move_forward) =/> b>."}, r"Did you mean '\^move_forwards'"),
        ({"background": "<<({key} * 2) --> delta_forward> =/> GOT_REWARD>."}, "Use preset='manual'"),
        ({"background": "<(Lwall1 &| Awall3) =/> GOT_REWARD>."}, "Use preset='compact'"),
        ({"background": "<<{key} --> [closer]> =/> GOT_REWARD>."}, "Use preset='narca'"),
        ({"background": "<<{key} --> [gone]> =/> GOT_REWARD>.", "preset": "narca"}, "Use preset='manual'"),
        ({"background": f"<({{{'x' * 40}}} &/ ^use) =/> GOT_REWARD>."}, "background has a name longer than the 31"),
        ({"background": "<<{key} --> [new]> =/> GOT_REWARD>.", "preset": "compact"}, "Use preset='manual'"),
    ],
)
def test_knowledge_that_cannot_work_is_refused_by_its_place(nars, world, settings, cause):
    with pytest.raises(NarseseError, match=cause):
        nars(world("DrunkDwarf", observation="grid"), **settings)


def test_a_file_of_any_name_is_read_as_a_file(tmp_path):
    (tmp_path / "k.txt").write_text(CLEAN)
    assert len(sources.read(str(tmp_path / "k.txt"), "background", ["^use"])) == 2


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"background": "<(({key.yellow} && [facing]) &/ ^pickup) =/> GOT_REWARD>."}, "Join its events"),
        ({"background": "<({key.bleu} &/ ^pickup) =/> GOT_REWARD>."}, "never says"),
        ({"goals": GOT_KEY}, "walking into it does nothing here"),
        ({"background": "<([a] &/ ^pickup) =/> GOT_REWRAD>.", "perception": Labels(len)}, "does is GOT_REWARD"),
    ],
)
def test_knowledge_that_would_do_nothing_is_warned_of(settings, cause):
    with pytest.warns(KnowledgeWarning, match=cause):
        CountingAgent(gym.make("minigrid:MiniGrid-DoorKey-5x5-v0"), **settings)


def test_a_condition_that_other_knowledge_meets_is_not_warned_of(nars, world):
    with warnings.catch_warnings(action="error"):
        agent = nars(world("DrunkDwarf"), background=["<{key} --> tool>.", "<<$1 --> tool> =/> GOT_REWARD>."])
    assert list(agent.rules().rule) == ["<<$1 --> tool> =/> GOT_REWARD>"]


def test_a_false_rule_is_one_rule_with_experience_and_traps_no_perception(nars):
    env, rule = gym.make("FrozenLake-v1", is_slippery=False), "<([state_0] &/ ^action0) =/> GOT_REWARD>"
    agent = nars(env, background=f"{rule}.", exploration=0)
    Runner(env, agent).run(steps=40)
    assert 20 < agent.stats()["ona_share"] * 40 < 35
    assert agent.stats()["achieved_GOT_REWARD"] == 0
    (frequency,) = agent.rules().query("rule == @rule").frequency
    assert frequency < 0.52


def test_beliefs_without_their_comma_are_refused(nars):
    class Careless(Labels):
        def percepts(self, scene):
            return [Percept("[wall]")]

    with pytest.raises(TypeError, match="with the comma"):
        nars(gym.make("FrozenLake-v1"), perception=Careless(str), exploration=0).act(0)


def test_a_missing_file_is_named(nars, world):
    with pytest.raises(FileNotFoundError, match=r"nowhere\.nal cannot be read"):
        nars(world("DrunkDwarf"), background="nowhere.nal")


@pytest.mark.parametrize(("preset", "nearest"), [("default", "[reached]"), ("manual", "<{key} --> [reached]>")])
def test_a_term_that_nothing_produces_gets_a_warning_with_the_nearest(world, preset, nearest):
    with pytest.warns(KnowledgeWarning) as caught:
        CountingAgent(
            world("DrunkDwarf", observation="grid"), preset=preset, background="<key_reached =/> GOT_REWARD>."
        )
    assert [str(warning.message) for warning in caught] == [
        f"background has key_reached, which the agent never says. The nearest that it does is {nearest}."
    ]


@pytest.mark.parametrize("preset", ["default", "narca", "manual"])
def test_the_manuals_knowledge_as_printed_wins_a_corridor_with_no_learning(nars, world, preset):
    env = world("DrunkDwarf", map=CORRIDOR, observation="grid")
    with warnings.catch_warnings(action="error"):
        agent = nars(env, preset=preset, **MANUAL)
    result = evaluate(agent, env, 1)
    assert (result.mean_reward, result.steps, result.stats["ona_share"]) == (3, 6, 1)


def test_knowledge_is_translated_for_the_default(nars, world):
    assert set(nars(world("DrunkDwarf"), **MANUAL).rules().rule) == {
        "<([ahead] &/ ^move_forwards) =/> [reached]>",
        "<([facing] &/ ^move_forwards) =/> [reached]>",
        "<({key} &/ [reached]) =/> GOT_KEY>",
        "<((GOT_KEY &/ {door}) &/ [reached]) =/> DOOR_OPENED>",
        "<((DOOR_OPENED &/ {coffin_bed}) &/ [reached]) =/> COMPLETE>",
    }


def test_wrong_knowledge_is_acted_on_and_then_unlearned(nars, drawn):
    env, _ = drawn(">b~")
    belief = "<(<{blue} --> [reached]> &/ ^use) =/> GOT_REWARD>. {1 0.5}"
    agent = nars(env, background=[MANUAL["background"], belief], exploration=0, errands=False)
    rewards = Runner(env, agent).run(12, max_steps=2).episodes.reward
    assert list(rewards[:2]) == [-2, -2]
    assert agent.rules().set_index("rule").frequency["<(({blue} &/ [reached]) &/ ^use) =/> GOT_REWARD>"] < 0.6


@pytest.mark.parametrize(
    ("name", "drawing", "actions", "expected"),
    [
        ("DrunkDwarf", "######\n#>kDB#\n######", [0, 0, 0, 0], "GOT_KEY DOOR_OPENED COMPLETE"),
        ("ToolCrafting", ">wsmb", [0, 3, 0, 3, 0, 3, 0, 3, 3], "GOT_HAMMER GOT_SWORD"),
        ("BerrySmall", ">rb...b~", [0, 3, 0, 3, 0, 0, 0, 0, 3], "ATE_RED ATE_BLUE"),
    ],
)
def test_shipped_goals_hold_in_the_step_that_achieves_them(world, name, drawing, actions, expected):
    rates = {"red_rate": 0, "blue_rate": 0, "yellow_rate": 0} if name == "BerrySmall" else {}
    env = world(name, map=drawing, **rates)
    decode, achieved = env.unwrapped.legend.decode, []
    before = decode(env.reset(seed=0)[0])
    for action in actions:
        observation, reward, *_ = env.step(action)
        after = decode(observation)
        achieved += [name for name in expected.split() if goals.SHIPPED[name].achieved(before, action, reward, after)]
        before = after
    assert achieved == expected.split()
