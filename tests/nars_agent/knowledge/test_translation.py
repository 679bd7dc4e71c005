"""Knowledge at work, in both presets that speak of one object at a time."""

import re
import runpy
import warnings
from functools import cache
from pathlib import Path

import gymnasium as gym
import pytest

from berry_gym import Runner, evaluate
from nars_agent import CountingAgent, GoalWarning, KnowledgeWarning, NarseseError

WALKING = "<(<$obj --> [ahead]> &/ ^move_forwards) =/> <$obj --> [reached]>>."
NO = " {0.0 0.99}"
FORWARD, USE = 0, 3

pytestmark = pytest.mark.parametrize("preset", ["default", "narca"])


def eat(name):
    return f"<(({name} &/ [reached]) &/ ^use) =/> GOT_REWARD>."


@pytest.fixture
def told(nars, preset):
    def make(env, *background, **settings):
        with warnings.catch_warnings(action="error"):
            return nars(env, preset=preset, background=list(background), **settings)

    return make


@pytest.fixture(scope="module")
def crystal(world):
    return cache(lambda *rows: world("CrystalSmall", map="\n".join(rows), red_rate=0, blue_rate=0, yellow_rate=0))


@pytest.fixture(scope="module")
def orchard():
    example = runpy.run_path(str(Path(__file__).parents[3] / "examples" / "orchard.py"))
    yield example
    del gym.registry[example["FAMILIAR"]], gym.registry[example["STRANGE"]]


def goes_and_eats(agent, env):
    """Whether ONA, frozen, walks onto the object in front and uses it. If not, it must take no step toward it."""
    observation, _ = env.reset(seed=0)
    with agent.frozen():
        agent.act(observation)
        walks = agent.choice.source == "goal"
        agent.act(env.step(FORWARD)[0])
        uses = (agent.choice.source, agent.choice.action) == ("goal", USE)
    assert walks == uses
    return uses


@pytest.mark.parametrize(
    "knowledge",
    [
        [eat("{red}")],
        [eat("red")],
        ["<(<{red} --> [reached]> &/ ^use) =/> GOT_REWARD>."],
        ["<{red} --> fruit>.", eat("fruit")],
        ["<red --> fruit>.", "<fruit --> food>.", eat("{food}")],
        ["<{red yellow} --> [sweet]>.", eat("[sweet]")],
        ["<{red} --> fruit>.", "<(<fruit --> [reached]> &/ ^use) =/> GOT_REWARD>."],
        ["<{red} --> fruit>.", "<((<$x --> fruit> &/ <$x --> [reached]>) &/ ^use) =/> GOT_REWARD>."],
        ["<{red} --> fruit>.", "<<$x --> fruit> ==> <(<$x --> [reached]> &/ ^use) =/> GOT_REWARD>>."],
        ["<{red} --> fruit>.", "<<$x --> fruit> ==> <$x --> food>>.", eat("food")],
        ["<(<{red} --> [reached]> &/ <{SELF} --> ^use>) =/> GOT_REWARD>."],
        ["<(<{red} --> [reached]> &/ <({SELF} * {red}) --> ^use>) =/> GOT_REWARD>."],
        ["<{red} <-> {yellow}>.", eat("{yellow}")],
        ["<{yellow} <-> {red}>.", eat("{yellow}")],
        ["<([reached] &/ ^use) =/> GOT_REWARD>.", eat("{blue}") + NO],
        ["<{red blue} --> fruit>.", eat("fruit"), eat("{blue}") + NO],
        ["<{red} <-> {blue}>.", eat("{red}"), eat("{blue}") + NO],
        ["<{red blue} --> berry>.", "<berry --> food>.", "<{blue} --> food>. {0 0.9}", eat("food")],
    ],
)
def test_each_way_to_say_that_red_is_food_and_blue_is_not(told, crystal, knowledge):
    agent = told(crystal(">r"), WALKING, *knowledge)
    assert goes_and_eats(agent, crystal(">r"))
    assert not goes_and_eats(agent, crystal(">b"))


@pytest.mark.parametrize(
    "exceptions",
    [
        [eat("{blue.near_water}") + NO, eat("{blue.near_crystal.near_water}")],
        [eat("{blue.near_water}") + NO, eat("{blue.near_water.near_crystal}")],
        [eat("({blue} &/ [near_water])") + NO, eat("({blue} &/ near_crystal)")],
        [
            "<((<{blue} --> [near_water]> &/ <{blue} --> [reached]>) &/ ^use) =/> GOT_REWARD>." + NO,
            "<((<{it} --> [near_crystal]> &/ <{blue} --> [reached]>) &/ ^use) =/> GOT_REWARD>.",
        ],
        [eat("{it.near_water}") + NO, eat("{blue.near_crystal}")],
        ["<(<{$x.near_water} --> [reached]> &/ ^use) =/> GOT_REWARD>." + NO, eat("{$x.near_crystal}")],
        ["<{blue.near_water} --> poison>.", eat("poison") + NO, eat("{blue.near_crystal}")],
    ],
)
def test_an_exception_and_its_exception_hold_whatever_else_is_near(told, crystal, exceptions):
    agent = told(crystal(">b"), WALKING, eat("{blue}"), *exceptions)
    eaten = {
        ("...", ">b.", "..."): True,
        (".R.", ">b.", "..."): True,
        ("...", ">b~", "..."): False,
        (".R.", ">b~", "..."): False,
        ("...", ">b~", ".C."): True,
        (".R.", ">b~", ".C."): True,
    }
    assert {rows: goes_and_eats(agent, crystal(*rows)) for rows in eaten} == eaten


def test_a_long_word_is_taken_and_shown_in_full(told, crystal):
    word, env = "{blue.near_crystal.near_rock.near_water}", crystal(".R.", ">b~", ".C.")
    agent = told(env, WALKING, eat("{blue.near_water.near_rock.near_crystal}"), exploration=0, errands=False)
    env.reset(seed=0)
    assert agent.act(env.step(FORWARD)[0]) == USE
    assert word in agent.choice.rule
    assert word in agent.choice.beliefs
    assert word in agent.vocabulary
    assert word in " ".join(agent.rules().rule)
    assert agent.ask(eat(word).replace(">.", ">?")).frequency > 0.9
    assert agent.ask(f"<(?what &/ ^use) =/> {word}>?") is None


def test_recipes_hold_with_a_feather_in_hand_and_chain(told, world):
    env = world("ToolCrafting", map=">fwsb.m")
    take = [f"<(({{{item}}} &/ [reached]) &/ ^use) =/> has.{item}>." for item in ("wood", "stone")]
    agent = told(env, WALKING, *take, eat("(has.wood.stone &/ {bench})"))
    env.reset(seed=0)
    env.step(FORWARD)
    observation = env.step(USE)[0]
    assert env.unwrapped.legend.decode(observation).holds("feather")
    with agent.frozen():
        for _ in range(6):
            observation, reward, *_ = env.step(agent.act(observation))
            assert agent.choice.source == "goal"
    assert reward == 1


def test_recipes_alone_lead_to_the_goal_of_a_sword(told, world):
    env = world("ToolCrafting", map=">wsbmb")
    take = [f"<(({{{item}}} &/ [reached]) &/ ^use) =/> has.{item}>." for item in ("wood", "stone", "metal")]
    craft = [
        eat("(has.wood.stone &/ {bench})").replace("GOT_REWARD", "has.hammer"),
        eat("(has.hammer.metal &/ {bench})").replace("GOT_REWARD", "has.sword"),
    ]
    result = evaluate(told(env, WALKING, *take, *craft, goals="GOT_SWORD"), env, 1, max_steps=10)
    assert (result.success_rate, result.stats["ona_share"]) == (1, 1)


def test_the_walking_rule_works_with_compass_moves(told, drawn):
    env, _ = drawn("r", ".", "^", movement="compass")
    agent = told(env, WALKING.replace("move_forwards", "move_north"), eat("{red}"))
    assert evaluate(agent, env, 1, max_steps=3).mean_reward == 1


def test_with_compass_moves_the_walking_rule_still_applies_after_the_first_step(told, drawn):
    env, _ = drawn("r", ".", ".", ".", "^", movement="compass")
    result = evaluate(told(env, WALKING.replace("move_forwards", "move_north"), eat("{red}")), env, 1, max_steps=5)
    assert (result.mean_reward, result.stats["random_share"]) == (1, 0)


@pytest.mark.parametrize("place", ["[reached]", "[facing]"])
def test_either_word_means_the_cell_in_front_in_minigrid(told, place):
    env = gym.make("minigrid:MiniGrid-DoorKey-5x5-v0")
    agent = told(env, f"<(({{key}} &/ {place}) &/ ^pickup) =/> GOT_REWARD>.", exploration=0, errands=False)
    observation, _ = env.reset(seed=0)
    observation["image"][3, 5] = (5, 4, 0)  # A yellow key, in the cell in front.
    agent.act(observation)
    assert (agent.choice.source, agent.choice.operation) == ("goal", "^pickup")


def test_of_two_rules_that_contradict_each_other_the_more_confident_holds(told, crystal):
    agent = told(crystal(">b~"), WALKING, eat("{blue}"), eat("{blue.near_water}") + NO)
    with pytest.warns(KnowledgeWarning, match="contradicts an earlier rule"):
        agent.tell(eat("{blue.near_water}"))
    assert not goes_and_eats(agent, crystal(">b~"))


def test_a_rule_told_before_its_facts_is_listed_once_and_works(nars, crystal, preset):
    with pytest.warns(KnowledgeWarning, match="never says"):
        agent = nars(crystal(">r"), preset=preset, background=[WALKING, eat("fruit")])
    agent.tell("<{red} --> fruit>.")
    assert agent.rules().rule.str.contains("fruit").sum() == 1
    assert goes_and_eats(agent, crystal(">r"))


def test_an_exception_may_rest_on_what_the_agent_has(told, world):
    env = world("ToolCrafting", map=">fb.wsm")
    agent = told(env, WALKING, eat("{bench}"), eat("(has.feather &/ {bench})") + NO)
    for take_the_feather in (False, True):
        env.reset(seed=0)
        observation = env.step(FORWARD)[0]
        if take_the_feather:
            observation = env.step(USE)[0]
        with agent.frozen():
            agent.act(observation)
            assert (agent.choice.source == "goal") != take_the_feather


@pytest.mark.slow
def test_told_the_true_rule_it_eats_less_poison(told, world):
    rule = [eat("{blue}"), eat("{blue.near_water}") + NO, eat("{blue.near_crystal.near_water}")]
    bites = []

    class Count:
        def on_step(self, step):
            bites[-1] += "toxic" in step.info["events"]

    for knowledge in (rule, []):
        bites.append(0)
        env = world("CrystalSmall")
        Runner(env, told(env, *knowledge)).run(steps=500, callbacks=[Count()])
    assert bites[0] < bites[1] - 1


def test_two_bad_bites_end_a_rule_for_that_situation_alone(told, crystal):
    wet = crystal(">b~")
    agent = told(wet, WALKING, eat("{blue}"), exploration=0, errands=False)
    assert list(Runner(wet, agent).run(2, max_steps=2).episodes.reward) == [-2, -2]
    assert not goes_and_eats(agent, wet)
    assert goes_and_eats(agent, crystal(">b"))


def test_a_true_given_rule_gains_from_a_bite_that_another_rule_chose(told, crystal):
    env = crystal(">r")
    agent = told(
        env, WALKING, "<{red} --> fruit>.", eat("{red}"), eat("fruit") + " {1 0.5}", exploration=0, errands=False
    )
    Runner(env, agent).run(5, max_steps=2)
    assert "fruit" not in agent.choice.rule
    assert agent.ask(eat("fruit").replace(">.", ">?")).confidence > 0.6


def test_given_rules_outlast_a_full_table_and_a_save(told, nars, world, tmp_path):
    env = world("BerrySmall", marks=4, blue_rate=0)
    agent = told(env, eat("{blue.near_water}") + NO, veto=False)
    (exception,) = agent.rules().rule
    with pytest.warns(GoalWarning, match="dropped the weakest"):
        Runner(env, agent).run(steps=700)
    assert exception not in [str(rule.term) for rule in agent._learner.reasoner.rules()]
    agent.save(tmp_path)
    for one in (agent, nars.load(tmp_path, env)):
        assert one.rules().query("given")[["rule", "frequency"]].values.tolist() == [[exception, 0]]
        assert one.ask(f"{exception}?").confidence == 0.99
        given, learned = one.explain().split("The rest was learned.")
        assert "blue (near water)" in given
        assert "the object is red" in learned


@pytest.mark.parametrize("when", ["at the start", "after training", "as a likeness", "never"])
def test_it_eats_a_kind_that_it_never_met_because_of_facts(told, orchard, when):
    familiar, strange = gym.make(orchard["FAMILIAR"]), gym.make(orchard["STRANGE"])
    agent = told(familiar, *(orchard["FACTS"] if when == "at the start" else []))
    Runner(familiar, agent).run(steps=400)
    agent.tell({"after training": orchard["FACTS"], "as a likeness": "<{plum} <-> {apple}>."}.get(when, []))
    reward = evaluate(agent, strange, 5).mean_reward
    assert abs(reward) < 1 if when == "never" else reward > 2  # of 3


def test_it_stops_eating_a_fruit_that_proves_bad(told, orchard):
    familiar, strange = gym.make(orchard["FAMILIAR"]), gym.make(orchard["STRANGE"])
    agent = told(familiar, "<{apple pear} --> fruit>.", "<{flint} --> fruit>.", "<{plum} --> fruit>.")
    Runner(familiar, agent).run(steps=400)
    assert evaluate(agent, strange, 5).mean_reward < 1
    Runner(strange, agent).run(3)
    assert evaluate(agent, strange, 5).mean_reward > 2
    assert evaluate(agent, familiar, 5).mean_reward > 4  # of 6


def test_it_is_told_in_mid_run_even_when_frozen_and_saves_it(told, nars, crystal, tmp_path):
    env = crystal(">r")
    agent = told(env, WALKING, "<{yellow} --> fruit>.", eat("fruit"))
    with agent.frozen():
        assert not goes_and_eats(agent, env)
        agent.tell("<{red} --> fruit>.")
        assert goes_and_eats(agent, env)
    agent.save(tmp_path)
    assert goes_and_eats(nars.load(tmp_path, env), env)


def test_a_refused_sentence_leaves_the_knowledge_as_it_was(told, crystal):
    agent = told(crystal(">r"), WALKING)
    with pytest.raises(NarseseError, match="name longer"):
        agent.tell([eat("{red}"), eat("x" * 40)])
    assert agent.settings["background"] == [WALKING]
    assert not goes_and_eats(agent, crystal(">r"))


def test_ona_answers_questions_and_derives_what_it_was_not_told(told, crystal):
    agent = told(crystal(">r"), "<{red} --> fruit>.")
    assert agent.ask("<{red} --> fruit>?") == ("<{red} --> fruit>", 1, 0.9)
    assert agent.ask("<{red} --> food>?") is None
    agent.tell("<fruit --> food>.")
    assert agent.ask("<{red} --> food>?") == ("<{red} --> food>", 1, 0.81)
    assert agent.ask("<red --> food>?").term == "<{red} --> food>"
    agent.tell(eat("{red}"))
    assert "{red}" in agent.ask("<(<?x --> [reached]> &/ ^use) =/> GOT_REWARD>?").term
    with pytest.raises(NarseseError, match='A question ends in "\\?"'):
        agent.ask("<{red} --> food>.")


def test_asking_changes_no_later_action(told, world):
    env, rules = world("BerrySmall"), []

    class Ask:
        def on_step(self, step):
            agent.ask("<{red} --> fruit>?")
            agent.ask("<?condition =/> GOT_REWARD>?")

    for callbacks in ([], [Ask()]):
        agent = told(env, "<{red} --> fruit>.")
        Runner(env, agent).run(steps=150, callbacks=callbacks)
        rules.append(agent.rules())
    assert rules[0].equals(rules[1])
    assert agent.ask("<?condition =/> GOT_REWARD>?").term in set(agent.rules().rule)


@pytest.mark.parametrize(
    ("sentences", "cause"),
    [
        (["<{bleu} --> fruit>."], r"background\[0\] has no bearing .* Did you mean \{blue\}"),
        ([eat("fruit")], r"background\[0\] has .*fruit.*, which the agent never says"),
        ([eat("{blue.near_watter}")], r"nearest that it does is \{blue.near_water\}"),
        (["<{red} <-> {bleu}>."], r"no bearing .* Did you mean \{blue\}"),
        (["<{red} --> [reached]>."], "no bearing"),
        ([eat("{red}").replace("GOT_REWARD", "got_reward")], "nearest that it does is GOT_REWARD"),
        ([eat("{near_water.blue}")], r"nearest that it does is \{blue.near_water\}"),
        (["<{red} --> fruit>.", eat("fruits")], r"nearest that it does is \{?fruit"),
        ([eat("{red}").replace("GOT_REWARD", "GOT_REWRAD")], "nearest that it does is GOT_REWARD"),
        ([f"<(([place{i}] &/ {{red}}) &/ ^use) =/> GOT_REWARD>." for i in range(21)], r"\[20\] is one rule too many"),
    ],
)
def test_a_sentence_that_cannot_be_honoured_is_named(crystal, preset, sentences, cause):
    with pytest.warns(KnowledgeWarning) as caught:
        CountingAgent(crystal(">r"), preset=preset, background=sentences)
    assert re.search(cause, "\n".join(str(warning.message) for warning in caught))
    assert all(warning.filename == __file__ for warning in caught)


@pytest.mark.parametrize(
    ("sentences", "cause"),
    [
        ([eat("{blue.plain.near_water}")], "words that exclude each other"),
        ([eat("({red} &/ {blue})")], "two objects or places at once"),
        (["<^use =/> GOT_REWARD>."], "needs a condition first"),
        (["<(^use &/ <{red} --> [reached]>) =/> GOT_REWARD>."], "needs a condition first"),
        ([eat("{red}").replace("GOT_REWARD", "(! GOT_REWARD)")], "has a negation"),
        (["<{red} =/> GOT_REWARD>."], "no operation, and no place"),
        (["<(<{red} --> [reached]> &/ <({SELF} * fork) --> ^use>) =/> GOT_REWARD>."], "the argument fork"),
        (["<(<{red} --> [reached]> &/ <({SELF} * {blue}) --> ^use>) =/> GOT_REWARD>."], "the argument blue"),
    ],
)
def test_a_rule_that_can_never_apply_is_refused(crystal, preset, sentences, cause):
    agent = CountingAgent(crystal(">r"), preset=preset)
    with pytest.raises(NarseseError, match=cause):
        agent.tell([eat("{red}"), *sentences])
    assert (agent.settings["background"], len(agent.rules())) == ([], 0)
    with pytest.raises(NarseseError, match=cause):
        CountingAgent(crystal(">r"), preset=preset, background=sentences)


def test_a_saved_agent_opens_with_a_rule_that_can_never_apply(crystal, preset, tmp_path):
    agent = CountingAgent(crystal(">r"), preset=preset)
    agent.settings["background"] = ["<{red} =/> GOT_REWARD>."]
    agent.save(tmp_path)
    with pytest.warns(KnowledgeWarning) as caught:
        loaded = CountingAgent.load(tmp_path, crystal(">r"))
    assert "no operation" in str(caught[0].message)
    loaded.tell(eat("{red}"))
    assert loaded.settings["background"][0] == "<{red} =/> GOT_REWARD>."


def test_each_idle_sentence_that_is_told_gets_a_warning_that_quotes_it(crystal, preset):
    agent = CountingAgent(crystal(">r"), preset=preset)
    for sentence in ("<cat --> animal>", "<dog --> animal>"):
        with pytest.warns(KnowledgeWarning) as caught:
            agent.tell(f"{sentence}.")
        (warning,) = caught
        assert str(warning.message).startswith(f"The sentence {sentence} has no bearing")
