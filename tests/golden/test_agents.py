"""A few hundred seeded steps of each agent."""

from contextlib import closing, nullcontext
from itertools import product

import gymnasium as gym
import pytest

import berry_gym
from berry_gym import Runner, evaluate, make_agent
from tests.golden.digests import Steps, digest, text_digest

SEED = 7


def world(name, **arguments):
    return gym.make(f"BerryGym/{name}-v0", **{"ticks": 150} | arguments)


def played(agent, env, steps):
    callback = Steps()
    result = Runner(env, agent).run(steps=steps, seed=SEED, callbacks=[callback], progress=False)
    return {"training": digest(callback.rows), "rewards": result.episodes.reward.tolist()}


def effect(agent, edge):
    try:
        return agent.estimate_effect(*edge)
    except ValueError as error:
        if "is full" not in str(error):
            raise
        return "refused"  # ONA's table of rules has overflowed.


def whole_run(spec, env, steps):
    """The training, a frozen episode, and what the agent has come to believe."""
    agent = make_agent(spec, env, seed=SEED)
    with closing(agent) if hasattr(agent, "close") else nullcontext():
        found = played(agent, env, steps)
        found["frozen"] = evaluate(agent, env, 1, seed=SEED).mean_reward
        if hasattr(agent, "causal_graph"):
            edges = sorted(agent.causal_graph().edges)
            rewards = [edge for edge in edges if edge[1].startswith("reward_") and edge[1] != "reward_on_ticks"]
            found["graph"] = [" -> ".join(edge) for edge in edges]
            found["effects"] = {" -> ".join(edge): effect(agent, edge) for edge in rewards}
    return found


def slow(*arguments):
    """Each NARS run starts two processes of 1 GB."""
    return pytest.param(*arguments, marks=pytest.mark.slow)


WORLDS = ["CrystalSmall", "OrangeBoostSmall", "DrunkDwarf", "Switches"]
LEARNERS = ["q", "dyna-q", "regression", "causal-q", "causal-planner", "counting"]


@pytest.mark.parametrize(
    ("spec", "name"),
    [
        *product(LEARNERS, WORLDS),
        ("nars", "CrystalSmall"),
        ("nars", "DrunkDwarf"),
        slow("nars", "OrangeBoostSmall"),
        slow("nars", "Switches"),
    ],
)
def test_learner(spec, name, golden):
    golden(whole_run(spec, world(name), 600))


@pytest.mark.parametrize(
    ("spec", "name"),
    [
        ("random", "BerrySmall"),
        ("greedy", "BerrySmall"),
        ("greedy:fair=true", "BerrySmall"),
        ("greedy-explore", "BerrySmall"),
        ("oracle", "CrystalSmall"),
        ("oracle", "OrangeBoostSmall"),
        ("oracle", "ToolCrafting"),
        ("oracle", "Switches"),  # Here it plans by rollouts, and in the worlds above by tours.
        ("oracle:ignore=toxic", "BerrySmall"),
        ("forest", "BerrySmall"),
        ("q:preset=source", "BerrySmall"),
        ("causal-q", "Confounded"),
        ("causal-q", "ToolCrafting"),
        ("causal-planner", "SlowPoison"),
        ("causal-planner", "Blicket"),
        ("causal-planner", "HiddenCause"),
        slow("nars", "Confounded"),
        ("nars:cache=false", "BerrySmall"),
    ],
)
def test_agent(spec, name, golden):
    golden(whole_run(spec, world(name), 300))


@pytest.mark.parametrize("name", [slow("CrystalSmall"), "DrunkDwarf"])
@pytest.mark.parametrize("preset", ["default", "narca", slow("manual"), "compact"])
def test_narsese(preset, name, golden):
    env = world(name, observation="grid" if preset in ("manual", "compact") else "objects")
    with make_agent(f"nars:preset={preset}", env, seed=SEED) as agent:
        observations = [env.reset(seed=SEED)[0], *(env.step(action)[0] for action in [0, 0, 1, 0, 3, 2, 0] * 3)]
        sentences = [str(agent.narsese(observation)) for observation in observations]
        golden({"sentences": text_digest("\n".join(sentences))} | played(agent, env, 60))


@pytest.mark.parametrize("spec", ["q", "causal-q", "counting"])
@pytest.mark.parametrize("sort", ["batch", "population"])
def test_many_bodies(sort, spec, golden):
    if sort == "batch":
        env = gym.make_vec("BerryGym/BerrySmall-v0", 3, ticks=100)
    else:
        env = berry_gym.parallel_env("BerrySmall", agents=3, ticks=100)
    golden(played(make_agent(spec, env, seed=SEED), env, 600))


@pytest.mark.parametrize(
    "spec",
    ["dqn:learning_starts=100", "causal-dqn:learning_starts=100", "ppo:n_steps=128", "recurrent-ppo:n_steps=128"],
)
def test_network(spec, golden):
    """Floats differ between processors, so the weights are held by a tolerance."""
    env = world("BerrySmall")
    agent = make_agent(spec, env, seed=SEED)
    before = [weights.detach().clone() for weights in agent.model.policy.parameters()]
    played(agent, env, 200)
    after = [weights.detach() for weights in agent.model.policy.parameters()]
    changes = [float((new - old).norm()) for old, new in zip(before, after, strict=True)]
    assert any(changes)
    golden({"norms": [float(weights.norm()) for weights in after], "changes": changes}, tolerance=0.02)
