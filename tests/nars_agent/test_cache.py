import gymnasium as gym
import pytest

from berry_gym import Runner, Transition
from nars_agent import CountingAgent, Goal
from nars_agent.cache import ALWAYS_TOLD, LOOP_STEPS, AnswerCache, RecentStates
from nars_agent.narsese import parse_term
from nars_agent.reasoner import Decision, Question, Report
from nars_agent.reports import History


def terms(*texts):
    return tuple(map(parse_term, texts))


USE = parse_term("^use")
EAT = Decision(USE, parse_term("<({red} &/ ^use) =/> G>"), 1.0, 0.9, 0.8)
RED = Question(terms("{red}", "[ahead]"), terms("G"))
BLUE = Question(terms("{blue}", "[ahead]"), terms("G"))
FED = Report(terms("({red} &/ [reached])"), USE, terms("G"))
HARMED = FED._replace(after=(), denied=terms("G"))


def add(cache, report, times=1, must_tell=False):
    return [cache.add_report(report, True, must_tell) for _ in range(times)]


@pytest.fixture
def cache():
    """It has counted 100 reports, and then an answer about each of two objects."""
    cache = AnswerCache(among_states=False)
    add(cache, FED, 100)
    cache.put(RED, EAT)
    cache.put(BLUE, None)
    return cache


def valid(cache):
    return [cache.is_valid(question, RecentStates()) for question in (RED, BLUE)]


def test_an_answer_expires_when_the_reports_have_grown_by_half(cache):
    add(cache, FED, 50)
    assert valid(cache) == [True, True]
    add(cache, FED)
    assert valid(cache) == [False, False]


def test_a_denial_drops_the_answers_about_its_object_alone(cache):
    add(cache, HARMED)
    assert valid(cache) == [False, True]


def test_a_new_way_to_something_drops_every_answer(cache):
    add(cache, Report(terms("({key} &/ [reached])"), USE, terms("has.key")))
    assert valid(cache) == [False, False]


def test_a_body_in_a_loop_gets_no_cached_operation(cache):
    looping, wandering = RecentStates(), RecentStates()
    for step in range(LOOP_STEPS):
        looping.add(step % 3)
        wandering.add(step % 5)
    assert not cache.is_valid(RED, looping)
    assert cache.is_valid(RED, wandering)


def test_a_report_is_told_ever_more_rarely_until_it_is_contradicted():
    cache = AnswerCache(among_states=False)
    told = add(cache, FED, 1000)
    assert told[:ALWAYS_TOLD] == [1] * ALWAYS_TOLD
    assert ALWAYS_TOLD < sum(told) < 50
    add(cache, HARMED)
    assert add(cache, FED, ALWAYS_TOLD) == [1] * ALWAYS_TOLD


def test_a_report_that_must_be_told_is_always_told():
    assert add(AnswerCache(among_states=False), HARMED, 100, must_tell=True) == [1] * 100


@pytest.mark.parametrize(("loss", "times"), [(1, 1), (10, 1), (20, 2), (1000, 4), (float("inf"), 4)])
def test_a_loss_is_told_once_for_each_mean_gain(loss, times):
    history = History()
    history.add([FED], 10)
    assert history.denials(loss) == times


@pytest.mark.parametrize("cached", [True, False])
def test_a_large_loss_counts_more_with_and_without_the_cache(cached):
    agent = CountingAgent(gym.make("FrozenLake-v1"), cache=cached)
    for reward in (1.0, -3.0):
        agent.learn(Transition(0, 2, reward, 0, False, False))
    assert agent.ask("<([state_0] &/ ^action2) =/> GOT_REWARD>?").frequency == 0.25


@pytest.mark.parametrize("cached", [True, False])
def test_a_death_denies_what_the_step_gave_before_with_and_without_the_cache(cached):
    agent = CountingAgent(gym.make("FrozenLake-v1"), cache=cached)
    agent.learn(Transition(4, 2, 0.0, 8, False, False))
    agent.learn(Transition(4, 2, 0.0, 5, True, False))
    assert agent.ask("<([state_4] &/ ^action2) =/> [state_8]>?").frequency == 0.5


def test_the_cache_changes_no_other_setting():
    cached, uncached = (CountingAgent(gym.make("FrozenLake-v1"), cache=cache).settings for cache in (True, False))
    assert uncached == cached | {"cache": False}


@pytest.mark.parametrize("cached", [True, False])
def test_the_stats_count_the_questions_that_reach_ona(nars, world, sent_lines, cached):
    env = world("DrunkDwarf")
    agent = nars(env, cache=cached)
    transcript = sent_lines(agent)
    stats = Runner(env, agent).run(steps=500 if cached else 60).stats
    questions = agent._learner.counts["questions"]
    goals = [line for line in transcript.getvalue().splitlines() if line.endswith("! :|:")]
    assert round(stats["asked_share"] * questions) == len([goal for goal in goals if "clear.goals" not in goal])
    assert (stats["asked_share"] < 0.6, stats["reused_share"] > 0.2) == (cached, cached)
    assert stats["ona_share"] + stats["errand_share"] + stats["random_share"] == pytest.approx(1)


def test_a_subgoals_last_action_is_scripted_and_not_random(nars, drawn):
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


def test_questions_do_not_wear_away_a_rule_that_predicts_well(nars, drawn):
    env, ahead = drawn(">.r")
    facing, reached, eaten = (env.step(action)[0] for action in (0, 0, 3))
    agent = nars(env, exploration=0, errands=False)
    walk = Transition(ahead, 0, 0.0, facing, False, False)
    for _ in range(5):
        agent.learn(walk)
        agent.learn(Transition(facing, 0, 0.0, reached, False, False))
        agent.learn(Transition(reached, 3, 1.0, eaten, False, True))
    for _ in range(300):  # The same step again and again is a loop, so the questions reach ONA.
        assert agent.act(ahead) == 0
        agent.learn(walk)
    assert agent.stats()["asked_share"] > 0.9
    assert agent.ask("<([ahead] &/ ^move_forwards) =/> [facing]>?").frequency > 0.9


@pytest.mark.parametrize("cache", [True, False])
def test_the_rule_that_led_to_a_death_is_denied(nars, cache):
    env = gym.make("FrozenLake-v1", is_slippery=False)
    step = "<([state_4] &/ ^action2) =/> [state_14]>"
    background = [f"{step}. {{1 0.5}}", "<([state_14] &/ ^action2) =/> GOT_REWARD>."]
    agent = nars(env, background=background, exploration=0, cache=cache)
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


@pytest.mark.parametrize("cached", [True, False])
def test_among_states_the_least_tried_action_is_explored(nars, cached):
    agent = nars(gym.make("FrozenLake-v1"), exploration=0, cache=cached)
    actions = [agent.act(0) for _ in range(12)]
    assert [sorted(actions[start : start + 4]) for start in (0, 4, 8)] == [[0, 1, 2, 3]] * 3


@pytest.mark.slow
def test_it_finds_the_end_of_the_cliff_and_goes_there_again(nars):
    env = gym.make("CliffWalking-v1")
    agent = nars(env, goals=Goal("HOME", lambda before, action, reward, after: after == 47), seed=1)
    assert Runner(env, agent).run(steps=8000).stats["achieved_HOME"] > 50


def test_the_cache_is_the_default_where_questions_come_again(world):
    env = world("DrunkDwarf", observation="grid")
    cached = {preset: CountingAgent(env, preset=preset).settings["cache"] for preset in ("default", "narca", "manual")}
    assert cached == {"default": True, "narca": True, "manual": True}
