import gymnasium as gym
import numpy as np
import pytest

from berry_gym import Runner, Transition, make_agent


@pytest.fixture(scope="session")
def make():
    return lambda world, **arguments: gym.make(f"BerryGym/{world}-v0", **arguments)


@pytest.fixture(scope="session")
def train():
    def trained(name, env, steps=2000, seed=0, **settings):
        agent = make_agent(name, env[0] if isinstance(env, list) else env, seed=seed, **settings)
        Runner(env, agent).run(steps=steps, seed=seed, progress=False)
        return agent

    return trained


@pytest.fixture(scope="session")
def probe():
    def probed(agent, env):
        with agent.frozen():
            return env.unwrapped.truth.probe(agent.act, agent.end_episode)

    return probed


@pytest.fixture(scope="session")
def actions_of():
    def played(agent, env, steps=150, seed=7, between=lambda step: None):
        observation, actions = env.reset(seed=seed)[0], []
        for step in range(steps):
            between(step)
            actions.append(agent.act(observation))
            following, reward, terminated, truncated, _ = env.step(actions[-1])
            agent.learn(Transition(observation, actions[-1], reward, following, terminated, truncated))
            observation = env.reset()[0] if terminated or truncated else following
        return actions

    return played


@pytest.fixture(scope="session")
def bite():
    """A made-up transition: using a kind that is underfoot, with these features on."""

    def bitten(legend, kind, reward, *on, body=0):
        before, after = np.zeros((2, len(legend.features)), np.float32)
        for name in ("heading_north", f"{kind}_seen", f"{kind}_here", *(f"{kind}_{context}" for context in on)):
            before[legend.features.index(name)] = 1
        return Transition(before, legend.actions.index("use"), reward, after, False, False, body)

    return bitten
