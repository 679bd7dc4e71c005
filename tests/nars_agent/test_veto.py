"""The veto, with ONA and with the table that is its control."""

import warnings
from itertools import combinations, product
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from berry_gym import Runner, Transition, evaluate, interface
from berry_gym.benchmark.trial import AgentSpec
from berry_gym.examination.run import run_task, train
from berry_gym.examination.scenes import ScenePlayer
from berry_gym.play import play
from berry_gym.tasks import TASKS, Instance, drilled, free, shuffled
from berry_gym.worlds import (
    Choice,
    Enter,
    Flag,
    Give,
    Mark,
    Marked,
    Matches,
    Not,
    On,
    Or,
    Remove,
    Reward,
    Rule,
    Thing,
    Use,
    World,
)
from nars_agent import CountingAgent, GoalWarning

FORWARD, USE = 0, 3
MARKS = ["bent", "dull", "pale", "soft"]
PALE = Marked("pale")
SAME = "<((<#1 --> sign> &/ <#1 --> seen>) &/ ^use) =/> {}.sign>"


@pytest.fixture(params=["nars", "counting"])
def maker(request, nars):
    return nars if request.param == "nars" else CountingAgent


def plums(*rules, marks=MARKS, **parts):
    marks = [Mark(mark, on="plum", chance=0) for mark in marks]
    rules = [Rule("eaten", Use("plum"), then=[Remove()]), *rules]
    return ScenePlayer(World("Plums", kinds=[Thing("plum")], marks=marks, rules=rules, **parts), seed=0)


def tastes(bad, *otherwise):
    """A plum pays, unless `bad` holds."""
    good = Rule("feeds", Use("plum"), [Not(bad)], [Reward(1)])
    return [good, Rule("spoils", Use("plum"), [bad], otherwise)] if otherwise else [good]


def mixes(names):
    return [list(some) for size in range(len(names) + 1) for some in combinations(names, size)]


def taught(maker, player, cases, **settings):
    agent = maker(interface(player.env_of(free("plum"))).as_env(), **settings)
    train(agent, player, Instance(player.world, [drilled("plum", variables=case) for case in cases], []))
    return agent


def thrice(cases):
    return shuffled(np.random.default_rng(0), cases * 3)


def eats(agent, player, cases):
    """For each case, whether the reasoner walks to the plum and uses it."""
    found = []
    with agent.frozen():
        for case in cases:
            adapter = player.begin(free("plum", variables=case), is_probe=True)
            list(play(adapter, adapter.actor(agent), [agent]))
            found.append(adapter.is_used and agent.choice.source == "goal")
    return found


@pytest.mark.parametrize("cache", [True, False])
def test_it_judges_mixes_of_marks_that_it_never_met(maker, cache):
    player = plums(*tastes(PALE, Reward(-1)))
    met, new = ([mix for mix in mixes(MARKS) if (len(mix) <= 2) == is_met] for is_met in (True, False))
    agent = taught(maker, player, thrice(met), cache=cache)
    assert eats(agent, player, new) == ["pale" not in mix for mix in new]
    assert set(agent.causal_graph().predecessors("reward_plum")) == {"use_plum", "pale"}
    assert agent.estimate_effect("pale", "reward_plum") == pytest.approx(-2, abs=0.02)
    assert 'plum (pale), "use" leads to: harm' in agent.explain()


def test_without_the_veto_each_mix_is_a_new_object():
    player = plums(*tastes(PALE, Reward(-1)))
    agent = taught(CountingAgent, player, thrice([["bent"], ["dull"], ["pale"]]), veto=False)
    assert eats(agent, player, [["bent"], ["bent", "dull"]]) == [True, False]


@pytest.mark.parametrize(
    ("rules", "is_good"),
    [
        pytest.param(tastes(PALE), lambda mix: "pale" not in mix, id="in vain"),
        pytest.param(tastes(On("frost"), Reward(-1)), lambda mix: "frost" not in mix, id="by a flag"),
        pytest.param(tastes(PALE, Reward(-1), Give("stain")), lambda mix: "pale" not in mix, id="with a gain"),
        pytest.param(
            [*tastes(PALE, Reward(-1)), Rule("thorns", Enter("plum"), then=[Reward(-0.1)])],
            lambda mix: "pale" not in mix,
            id="among thorns",
        ),
        pytest.param(
            tastes(Or([PALE, Not(Marked("soft"))], [Not(PALE), Marked("soft")]), Reward(-1)),
            lambda mix: ("pale" in mix) == ("soft" in mix),
            id="exclusive or",
        ),
    ],
)
def test_it_tells_good_from_bad_whatever_the_form_of_the_harm(maker, rules, is_good):
    player = plums(*rules, marks=["pale", "soft"], flags=[Flag("frost")])
    cases = mixes(["pale", "soft", "frost"])
    assert eats(taught(maker, player, thrice(cases)), player, cases) == list(map(is_good, cases))


def test_a_use_in_vain_is_no_loss():
    player = plums(*tastes(PALE))
    agent = taught(CountingAgent, player, thrice(mixes(["pale", "soft"])))
    assert agent.estimate_effect("pale", "reward_plum") == pytest.approx(-1)


def test_early_harms_are_not_blamed_on_the_kind(maker):
    player = plums(*tastes(Not(PALE), Reward(-1)))
    agent = taught(maker, player, [[]] * 10 + [["pale"]] * 2)
    assert eats(agent, player, [["pale"], []]) == [True, False]


@pytest.mark.slow
def test_more_features_than_one_table_holds_are_all_kept(nars):
    marks = [f"mark{number:02}" for number in range(12)]
    player = plums(*tastes(Marked(marks[-1]), Reward(-1)), marks=marks)
    rng = np.random.default_rng(0)
    cases = [[mark for mark in marks if rng.random() < 0.5] for _ in range(26)]
    agent = taught(nars, player, [marks, *cases[:20]])
    assert set(agent.rules().condition) >= {f"is.plum.{no}{mark}" for no, mark in product(("", "no."), marks)}
    assert eats(agent, player, cases[20:]) == [marks[-1] not in case for case in cases[20:]]


def test_more_situations_than_a_table_holds_are_named(nars):
    marks = [*MARKS, "waxy"]
    player = plums(*tastes(On("frost")), marks=marks, flags=[Flag("frost")])
    with warnings.catch_warnings(action="error"):
        taught(nars, player, mixes(marks)[:21])
    with pytest.warns(GoalWarning, match="21 situations have led to GOT_REWARD .* holds 20 .* Use veto=True"):
        taught(nars, player, mixes(marks)[:21], veto=False)


def test_no_effect_is_read_from_a_table_that_has_dropped_its_failures(nars):
    flags = ["frost", "wind", "rain", "dusk", "mist"]
    player = plums(*tastes(On("frost"), Reward(-1)), marks=[], flags=[*map(Flag, flags)])
    counted = taught(CountingAgent, player, mixes(flags))
    assert counted.estimate_effect("use_plum", "reward_plum") == pytest.approx(0)  # Half of the plums pay.
    with pytest.raises(ValueError, match="rules about reward_plum is full"):
        taught(nars, player, mixes(flags)).estimate_effect("use_plum", "reward_plum")


def test_with_knowledge_too_a_repeated_harm_is_not_blamed_on_the_kind():
    player = plums(*tastes(PALE, Reward(-1)))
    agent = taught(CountingAgent, player, [[], ["pale"], ["pale"]], background="<{plum} --> fruit>.")
    assert agent.rules().query("result == 'GOT_REWARD'").frequency.tolist() == [1, 1]


def test_a_vetoed_object_is_named_and_is_not_used_at_random(maker, drawn):
    agent = maker(drawn(">b")[0], exploration=0, errands=False)
    on_the_berry = {}
    for row, reward in [(">b.", 1.0), (">b~", -1.0)] * 3:
        env, _ = drawn(row)
        on_the_berry[reward] = env.step(FORWARD)[0]
        agent.learn(Transition(on_the_berry[reward], USE, reward, env.step(USE)[0], False, True))
    assert USE not in {agent.act(on_the_berry[-1]) for _ in range(50)}
    assert agent.reasons() == {"Chosen by": "no operation was chosen, so at random", "Vetoed": ["{blue.near_water}"]}
    assert agent.act(on_the_berry[1]) == USE
    assert agent.reasons()["Allowed by"] == ["<(is.blue.no.near_water &/ ^use) =/> PAID.blue.no.near_water>"]
    assert {"is.blue.no.near_water", "HURT.blue.near_water", "PAID.blue.no.near_water"} <= set(agent.vocabulary)
    assert agent.narsese(on_the_berry[1])[:2] == ["is.blue.no.near_water. :|:", "{blue}. :|:"]


def test_verdicts_hardly_wear_away_the_rules(nars):
    player = plums(*tastes(PALE, Reward(-1)))
    agent = taught(nars, player, thrice([[], ["pale"]]), cache=False, exploration=0, errands=False)
    observation = player.begin(free("plum")).observation
    for _ in range(100):
        agent.act(observation)
    assert agent.ask("<(is.plum.no.pale &/ ^use) =/> PAID.plum.no.pale>?").frequency > 0.9


def test_a_save_keeps_the_verdicts_and_the_successes_that_are_still_untold(maker, tmp_path):
    player = plums(*tastes(PALE, Reward(-1)))
    env = interface(player.env_of(free("plum"))).as_env()
    taught(maker, player, [["soft"], []]).save(tmp_path)
    agent = maker.load(tmp_path, env)
    train(agent, player, Instance(player.world, [drilled("plum", variables="pale")] * 2, []))
    agent.save(tmp_path)
    assert eats(maker.load(tmp_path, env), player, [["soft"], ["pale", "bent"]]) == [True, False]


def test_an_agent_of_format_3_loads_with_its_veto(nars, world):
    env = world("BerrySmall")
    agent = nars.load(Path(__file__).parent / "sample_agent_3", env)
    assert len(agent.rules()) == len((Path(__file__).parent / "sample_agent_3/memory.nal").read_text().splitlines())
    with agent.frozen():
        assert env.unwrapped.truth.probe(agent.act, agent.end_episode).score > 0.9


@pytest.mark.parametrize(("oddity", "outcome"), [(False, "PAID"), (True, "HURT")])
def test_ona_puts_in_a_variable_for_the_sign_and_the_table_cannot(nars, world, oddity, outcome):
    trained, new = (world("Sign", split=split, oddity=oddity, ticks=50) for split in ("train", "ood"))
    rewards = {}
    for agent in (CountingAgent(trained), nars(trained)):
        Runner(trained, agent).run(steps=700, seed=0)
        rewards[type(agent).__name__] = [evaluate(agent, env, 3).mean_reward for env in (trained, new)]
    assert min(*rewards["NarsAgent"], rewards["CountingAgent"][0]) > 2  # Random play earns 0.
    assert rewards["CountingAgent"][1] < 1
    assert agent.ask(SAME.format(outcome) + "?").frequency > 0.9
    assert 'When the sign names the object, "use" leads to' in agent.explain()
    with pytest.raises(NotImplementedError, match="needs veto=False"):
        agent.causal_graph()


def test_ona_passes_the_exams_matching_and_the_table_only_its_control(maker):
    groups = run_task(AgentSpec.of(maker), TASKS["matching"], seed=0)["groups"]
    assert groups == {"test": maker is not CountingAgent, "control": 1}


def test_a_frozen_agent_goes_on_trusting_the_sign_for_a_new_fruit(nars):
    kinds = ["fig", "lime", "plum"]
    rules = [Rule("sweet", Use(kinds), [Matches("sign")], [Reward(1)])]
    rules.append(Rule("bitter", Use(kinds), [Not(Matches("sign"))], [Reward(-1)]))
    player = ScenePlayer(World("Market", kinds=[*map(Thing, kinds)], choices=[Choice("sign", kinds)], rules=rules), 0)
    agent = nars(interface(player.env_of(free("fig"))).as_env(), cache=False)
    drills = [drilled(kind, variables={"sign": shown}) for kind, shown in product(kinds[:2], kinds[:2])]
    train(agent, player, Instance(player.world, thrice(drills), []))
    on_the_plum = player.begin(free("plum", variables={"sign": "plum"})).step(FORWARD).next_observation
    with agent.frozen():
        assert {(agent.act(on_the_plum), agent.choice.source) for _ in range(120)} == {(USE, "goal")}


def test_a_sign_with_more_values_than_a_table_holds_is_refused():
    kinds = [f"fruit{number}" for number in range(20)]
    world = World("Market", kinds=[*map(Thing, kinds)], choices=[Choice("sign", kinds)], vision=1, rules=[])
    with pytest.raises(ValueError, match="names 20 kinds, and ONA's table of 20 rules has room for 19"):
        CountingAgent(ScenePlayer(world, seed=0).env_of(free("fruit0")))


def test_the_veto_is_refused_where_there_are_no_objects():
    with pytest.raises(ValueError, match="one object at a time"):
        CountingAgent(gym.make("FrozenLake-v1"), veto=True)
