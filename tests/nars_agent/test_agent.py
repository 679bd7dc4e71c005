import json
import math
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import pytest
from typer.testing import CliRunner

import berry_gym
from berry_gym import Runner, Transition, evaluate, make_agent
from nars_agent import Goal, Labels, Lesson, NarsAgent, Percept
from nars_agent.ona import find_binary

SAMPLE = Path(__file__).parent / "sample_agent"


def actions(agent, env, steps, seed=0):
    taken = []

    class Listen:
        def on_step(self, step):
            taken.append(step.transition.action)

    Runner(env, agent).run(steps=steps, seed=seed, callbacks=[Listen()])
    return taken


@pytest.fixture(scope="module")
def trained():
    return []


@pytest.fixture
def forager(trained, shared_ona, world, tmp_path_factory):
    """A closed agent that has learned BerrySmall, its run folder, and its frozen result. It is trained once."""
    if not trained:
        env, folder = world("BerrySmall"), tmp_path_factory.mktemp("forager") / "run"
        with make_agent("nars", env, seed=1) as agent:
            Runner(env, agent).run(steps=1600, seed=1, out=folder)
            trained += [agent, folder, evaluate(agent, env, 2)]
    return trained


def test_it_learns_to_forage_and_ona_makes_the_decisions(forager):
    assert forager[2].mean_reward >= 18  # random earns about 1, and the oracle 34
    assert forager[2].stats["ona_share"] > 0.8
    assert forager[2].stats["errand_share"] == 0


def test_it_learns_that_blue_is_poison_near_water(nars, forager, world):
    env = world("BerrySmall")
    env.reset(seed=0)
    with nars.load(forager[1] / "agent", env) as agent, agent.frozen():
        assert env.unwrapped.truth.probe(agent.act, agent.end_episode).score >= 0.8


def test_its_rules_outlive_it_and_read_as_causes(forager, world):
    agent = forager[0]
    rules = agent.rules().set_index("rule")
    assert rules.frequency["<(is.blue.near_water &/ ^use) =/> HURT.blue.near_water>"] > 0.9
    assert 'blue and it is reached, "use" leads to: GOT_REWARD.' in agent.explain()
    assert set(agent.causal_graph().edges) == set(world("BerrySmall").unwrapped.truth.graph().edges)
    assert agent.estimate_effect("use_blue", "reward_blue", 1, given={"near_water": 1}) < -0.9
    assert agent.estimate_effect("use_blue", "reward_blue", 1, given={"near_water": 0}) > 0.9
    assert agent.estimate_effect("near_water", "reward_blue", 1) < -1.8
    assert agent.estimate_effect("use_rock", "reward_rock", 1) == 0
    assert math.isnan(agent.estimate_effect("use_yellow", "reward_yellow", 1, given={"near_rock": 0}))
    with pytest.raises(ValueError, match="Did you mean 'use_blue'"):
        agent.estimate_effect("use_blu", "reward_blue", 1)


def test_the_explain_command_lists_rules_and_links(shared_ona, forager):
    from berry_gym.cli import app

    printed = CliRunner().invoke(app, ["explain", str(forager[1])]).output
    assert re.search(r'\{0\.9\d 0\.\d\d\} When the object is blue \(near water\), "use" leads to: harm', printed)
    assert re.search(r"near_water -> reward_blue +yes +yes", printed)


@pytest.mark.slow
def test_a_saved_agent_keeps_its_score_in_a_new_process(forager):
    script = (
        "import sys, gymnasium, berry_gym, nars_agent; env = gymnasium.make('BerryGym/BerrySmall-v0');"
        "print(berry_gym.evaluate(nars_agent.NarsAgent.load(sys.argv[1], env), env, 2).mean_reward)"
    )
    command, changed = [sys.executable, "-c", script, forager[1] / "agent"], os.environ | {"PYTHONHASHSEED": "7"}
    assert float(subprocess.check_output(command, env=changed)) >= 0.9 * forager[2].mean_reward


def test_with_shuffled_operations_it_falls_to_the_level_of_random_play(nars, world):
    env, steps = world("DrunkDwarf", level=1), {}
    for shuffled in (False, True):
        result = Runner(env, nars(env, shuffle_operations=shuffled)).run(steps=700)
        steps[shuffled] = result.episodes.is_success.sum()
    assert steps[False] >= 15
    assert steps[True] <= 3


def test_one_seed_gives_one_run_whatever_happens_beside_it(nars, world):
    env = world("BerrySmall")
    with nars(env, seed=0) as agent:
        alone = actions(agent, env, 120) + actions(agent, env, 120, seed=1), agent.rules()
    with nars(env, seed=0) as agent, nars(env, seed=1) as other:
        first = actions(agent, env, 120)
        assert actions(other, env, 120) != first
        evaluate(agent, env, 1, max_steps=60)
        assert first + actions(agent, env, 120, seed=1) == alone[0]
        assert agent.rules().equals(alone[1])


def test_one_agent_drives_two_bodies(nars):
    env = berry_gym.parallel_env("BerryGym/BerrySmall-v0", agents=2)
    result = Runner(env, agent := nars(env)).run(3)
    assert result.episodes.reward.iloc[-1] >= 6
    assert agent.stats()["ona_share"] > 0.4


def test_it_learns_a_recipe_from_one_demonstration_and_reads_it_as_causes(nars, world):
    env = world("ToolCrafting", map=">wsbmb")
    agent = nars(env)
    Runner(env, agent).run(8, teacher=[0, 3, 0, 3, 0, 3, 0, 3, 0, 3])
    assert agent.stats() == {"achieved_GOT_REWARD": 16}
    result = evaluate(agent, env, 1)
    assert (result.success_rate, result.steps, result.stats["ona_share"]) == (1, 10, 1)
    graph = agent.causal_graph()
    assert set(graph.predecessors("holds_hammer")) == {"use_bench", "holds_wood", "holds_stone"}
    assert agent.estimate_effect("use_bench", "holds_sword", given={"holds_metal": 1}) > 0.9
    assert agent.estimate_effect("use_bench", "holds_sword", given={"holds_metal": 0}) == 0


def test_it_climbs_a_curriculum(nars, world):
    levels, ends = [world("DrunkDwarf", level=level) for level in (0, 1)], []

    class Listen:
        def on_level_end(self, level):
            ends.append(level.success_rate)

    Runner(levels, nars(levels[0], goals="GOT_KEY+DOOR_OPENED+COMPLETE")).run(12, callbacks=[Listen()])
    assert len(ends) == 2
    assert ends[1] >= 0.8


def test_it_learns_minigrid(nars):
    env = gym.make("minigrid:MiniGrid-Empty-6x6-v0")
    Runner(env, agent := nars(env)).run(steps=400)
    assert evaluate(agent, env, 3).mean_reward > 0.85


def test_it_learns_a_lake_from_a_teacher_and_shuns_a_hole(nars):
    env = gym.make("FrozenLake-v1", is_slippery=False)
    Runner(env, agent := nars(env)).run(10, teacher=[1, 1, 2, 1, 2, 2])
    assert evaluate(agent, env, 1).episodes[["reward", "steps"]].values.tolist() == [[1, 6]]
    for _ in range(30):
        agent.learn(Transition(4, 1, 0.0, 5, True, False))
    with agent.frozen():
        agent.act(4)
        assert agent.choice.source == "random"


def test_think_ticks_are_cycles_that_ona_needs(nars, world):
    env = world("BerrySmall")
    shares = [evaluate(nars.load(SAMPLE, env, think_ticks=n), env, 1, max_steps=60).stats["ona_share"] for n in (0, 64)]
    assert shares[0] + 0.2 < shares[1]


def test_a_perceptions_terms_may_be_spelt_in_any_way_that_narsese_allows(nars):
    class Terse(Labels):
        def percepts(self, scene):
            return [Percept(("<{it}-->[ready]>",))]

        def lessons(self, before, action, after):
            return [Lesson(self.percepts(before)[0].beliefs, after=(), exact=True)]

    agent = nars(gym.make("FrozenLake-v1"), perception=Terse(str), exploration=0, cache=False)
    agent.learn(Transition(0, 2, 1.0, 0, False, False))
    assert agent.act(0) == 2
    rule = agent.choice.rule
    agent.learn(Transition(0, 2, 0.0, 0, False, False))
    assert agent.ask(f"{rule}?").frequency < 0.6


@pytest.mark.slow
def test_a_transcript_replays_in_a_bare_shell_and_traces_each_action(world, tmp_path):
    env = world("DrunkDwarf")
    with NarsAgent(env, transcript=tmp_path / "run.nal") as agent:
        actions(agent, env, 150)
    with (tmp_path / "run.nal").open() as lines:
        printed = subprocess.check_output([find_binary(), "shell"], stdin=lines, text=True)
    asked, reused, scripted = set(), 0, 0
    notes = re.findall(r"(?s)(.*?)Comment:  action \d+, body 0, ([^\n]*)", printed)
    for said, note in notes:
        asked.update(re.findall(r"implication: (.*?)\. Stamp.*\n(\S+) executed", said))
        scripted += note.endswith("at the end of an exploration subgoal")
        if by_ona := re.fullmatch(r"(\S+): .*, by (.*) \{[\d. ]+\}", note):
            operation, rule = by_ona.groups()
            if "as answered earlier" in note:
                assert (rule, operation) in asked
                reused += 1
            else:
                assert re.search(rf"implication: {re.escape(rule)}.*\n{re.escape(operation)} executed", said)
    drawn = sum(note.endswith("at random") for _, note in notes)
    counts = [round(150 * agent.stats()[f"{name}_share"]) for name in ("reused", "scripted", "random")]
    assert counts == [reused, scripted, drawn]
    assert len(notes) == 150
    assert reused > 0 and scripted > 0 and 150 - reused - scripted - drawn > 20


def test_a_loaded_agent_asks_for_the_code_that_was_not_saved(nars, tmp_path):
    env, own = (
        gym.make("CliffWalking-v1"),
        {"goals": Goal("HOME", lambda *step: step[3] == 47), "perception": Labels(int)},
    )
    agent = nars(env, **own)
    agent.learn(Transition(35, 2, -1.0, 47, True, False))
    agent.save(tmp_path)
    bare = nars.load(tmp_path, env)
    assert "leads to: HOME" in bare.explain()
    with pytest.raises(ValueError, match=r"load\(folder, env, perception=\.\.\.\)"):
        bare.act(35)
    assert nars.load(tmp_path, env, exploration=0, **own).act(35) == 2


def test_a_newer_damaged_or_foreign_save_is_refused(nars, world, tmp_path):
    env, folder = world("BerrySmall"), shutil.copytree(SAMPLE, tmp_path / "agent")
    with pytest.raises(ValueError, match="learned with the actions"):
        nars.load(folder, world("BerrySmall", movement="compass"))
    with pytest.raises(FileNotFoundError, match="In a run folder it is"):
        nars.load(tmp_path, env)
    record = json.loads((folder / "agent.json").read_text())
    for name, text, cause in [
        ("memory.nal", "", "holds 0 rules"),
        ("memory.nal", "quit", "line 1, stops where"),
        ("agent.json", json.dumps(record | {"format": 99}), "has format 99"),
        ("agent.json", "{", "is damaged"),
    ]:
        (folder / name).write_text(text)
        with pytest.raises(ValueError, match=cause):
            nars.load(folder, env)
