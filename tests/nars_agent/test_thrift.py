import json
from pathlib import Path

import gymnasium as gym
import pytest

from berry_gym import Runner, Transition, evaluate
from nars_agent import Goal, NarsAgent
from nars_agent.cache import CIRCLE_STEPS, HABIT, Thrift, Trail
from nars_agent.dialogue import Decision, Question, Report

HERE = Path(__file__).parent
EAT = Decision("^use", "<({red} &/ ^use) =/> G>", 1.0, 0.9, 0.8)
RED = Question(("{red}", "[ahead]"), ("G",))
BLUE = Question(("{blue}", "[ahead]"), ("G",))
FED = Report(("({red} &/ [reached])",), "^use", ("G",))
HARMED = FED._replace(after=(), denied=("G",))


def hear(thrift, report, times=1, is_due=False, loss=0):
    return [thrift.times_to_tell(report, True, is_due, loss) for _ in range(times)]


@pytest.fixture
def thrift():
    """It has heard 100 reports, and then an answer about each of two objects."""
    thrift = Thrift(among_states=False)
    hear(thrift, FED, 100)
    thrift.keep(RED, EAT)
    thrift.keep(BLUE, None)
    return thrift


def standing(thrift):
    return [thrift.stands(question, Trail()) for question in (RED, BLUE)]


def test_an_answer_lapses_when_the_reports_have_grown_by_half(thrift):
    hear(thrift, FED, 50)
    assert standing(thrift) == [True, True]
    hear(thrift, FED)
    assert standing(thrift) == [False, False]


def test_bad_news_ends_the_answers_about_its_object_alone(thrift):
    hear(thrift, HARMED)
    assert standing(thrift) == [False, True]


def test_a_new_way_to_something_ends_every_answer(thrift):
    hear(thrift, Report(("({key} &/ [reached])",), "^use", ("has.key",)))
    assert standing(thrift) == [False, False]


def test_a_body_that_goes_in_circles_gets_no_earlier_operation(thrift):
    circling, wandering = Trail(), Trail()
    for step in range(CIRCLE_STEPS):
        circling.add(step % 3)
        wandering.add(step % 5)
    assert not thrift.stands(RED, circling)
    assert thrift.stands(RED, wandering)


def test_a_report_is_told_ever_more_rarely_until_it_is_contradicted():
    thrift = Thrift(among_states=False)
    told = hear(thrift, FED, 1000)
    assert told[:HABIT] == [1] * HABIT
    assert HABIT < sum(told) < 50
    hear(thrift, HARMED)
    assert hear(thrift, FED, HABIT) == [1] * HABIT


def test_a_report_that_is_due_is_always_told():
    assert hear(Thrift(among_states=False), HARMED, 100, is_due=True) == [1] * 100


@pytest.mark.parametrize(("loss", "times"), [(1, 1), (10, 1), (20, 2), (1000, 4), (float("inf"), 4)])
def test_a_loss_is_told_once_for_each_usual_gain(loss, times):
    thrift = Thrift(among_states=False)
    thrift.note_reward(10)
    assert hear(thrift, HARMED, loss=loss) == [times]


@pytest.mark.parametrize("thrifty", [True, False])
def test_the_stats_count_the_questions_that_reach_ona(world, tmp_path, thrifty):
    env = world("DrunkDwarf")
    with NarsAgent(env, thrift=thrifty, transcript=tmp_path / "run.nal") as agent:
        stats = Runner(env, agent).run(steps=500 if thrifty else 60).stats
        questions = agent._learner.counts["questions"]
    goals = [line for line in (tmp_path / "run.nal").read_text().splitlines() if line.endswith("! :|:")]
    assert round(stats["asked_share"] * questions) == len([goal for goal in goals if "clear.goals" not in goal])
    assert (stats["asked_share"] < 0.6, stats["reused_share"] > 0.2) == (thrifty, thrifty)
    assert stats["ona_share"] + stats["errand_share"] + stats["random_share"] == pytest.approx(1)


def test_an_errands_last_action_is_scripted_and_not_random(nars, drawn):
    env, _ = drawn(">r")
    on_the_berry = env.step(0)[0]
    agent = nars(env, exploration=0)
    assert agent.act(on_the_berry) == 3
    assert (agent.choice.source, agent.choice.scripted) == ("errand", True)
    assert (agent.stats()["random_share"], agent.stats()["scripted_share"]) == (0, 1)


def test_it_soon_leaves_a_long_trusted_berry_that_turns_poisonous(nars, drawn):
    env, _ = drawn(">b~")
    on_the_berry, eaten = env.step(0)[0], env.step(3)[0]
    agent = nars(env, exploration=0, errands=False)
    for _ in range(1000):
        agent.learn(Transition(on_the_berry, 3, 1.0, eaten, False, True))
    bites = 0
    while agent.act(on_the_berry) == 3 and agent.choice.source == "goal":
        agent.learn(Transition(on_the_berry, 3, -2.0, eaten, False, True))
        bites += 1
    assert 5 < bites < 30


def test_questions_do_not_wear_away_a_rule_that_keeps_its_word(nars, drawn):
    env, ahead = drawn(">.r")
    facing, reached, eaten = (env.step(action)[0] for action in (0, 0, 3))
    agent = nars(env, exploration=0, errands=False)
    walk = Transition(ahead, 0, 0.0, facing, False, False)
    for _ in range(5):
        agent.learn(walk)
        agent.learn(Transition(facing, 0, 0.0, reached, False, False))
        agent.learn(Transition(reached, 3, 1.0, eaten, False, True))
    for _ in range(300):  # The same step again and again is a circle, so the questions reach ONA.
        assert agent.act(ahead) == 0
        agent.learn(walk)
    assert agent.stats()["asked_share"] > 0.9
    assert agent.ask("<([ahead] &/ ^move_forwards) =/> [facing]>?").frequency > 0.9


@pytest.mark.parametrize("thrift", [True, False])
def test_the_rule_that_led_to_a_death_is_denied(nars, thrift):
    env = gym.make("FrozenLake-v1", is_slippery=False)
    step = "<([state_4] &/ ^action2) =/> [state_14]>"
    background = [f"{step}. {{1 0.5}}", "<([state_14] &/ ^action2) =/> GOT_REWARD>."]
    agent = nars(env, background=background, exploration=0, thrift=thrift)
    for _ in range(3):
        assert (agent.act(4), agent.choice.rule) == (2, step)
        agent.learn(Transition(4, 2, 0.0, 5, True, False))
    agent.act(4)
    assert agent.choice.source == "random"


def test_a_walking_rule_that_led_into_lava_is_denied(nars):
    env = gym.make("minigrid:MiniGrid-LavaGapS5-v0")
    walk = "<([ahead] &/ ^move_forwards) =/> [reached]>"
    agent = nars(env, background=[f"{walk}.", "<({goal} &/ [reached]) =/> GOT_REWARD>."], exploration=0, errands=False)
    episode = Runner(env, agent).run(1, seed=0).episodes.iloc[0]  # This map has lava right in front.
    assert (episode.ending, episode.reward, episode.steps) == ("terminated", 0, 1)
    assert agent.ask(f"{walk}?").frequency < 0.97


def test_it_finds_the_end_of_the_cliff_and_goes_there_again(nars):
    env = gym.make("CliffWalking-v1")
    agent = nars(env, goals=Goal("HOME", lambda before, action, reward, after: after == 47), seed=1)
    assert Runner(env, agent).run(steps=8000).stats["achieved_HOME"] > 50


def test_thrift_is_the_default_where_questions_come_again(nars, world):
    env = world("DrunkDwarf", observation="grid")
    thrifty = {preset: nars(env, preset=preset).settings["thrift"] for preset in ("default", "narca", "manual")}
    assert thrifty == {"default": True, "narca": True, "manual": False}


def test_an_agent_of_format_1_loads_without_thrift(nars, world):
    assert nars.load(HERE / "sample_agent", world("BerrySmall")).settings["thrift"] is False


def test_an_agent_of_format_2_loads_whole(nars, world):
    folder, env = HERE / "sample_agent_2", world("BerrySmall")
    assert json.loads((folder / "agent.json").read_text())["format"] == 2
    agent = nars.load(folder, env)
    assert (agent.settings["thrift"], agent.settings["preset"]) == (True, "narca")
    assert list(agent.rules().query("given").rule) == ["<(<{berry} --> [reached]> &/ ^use) =/> GOT_REWARD>"]
    assert agent._objects.setbacks["{blue.near_water}"] >= 2
    assert evaluate(agent, env, 1).mean_reward >= 15
