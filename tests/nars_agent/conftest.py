import io

import gymnasium as gym
import pytest

import berry_gym  # noqa: F401
from nars_agent import NarsAgent


@pytest.fixture
def nars(shared_ona):
    return NarsAgent


@pytest.fixture
def sent_lines(monkeypatch):
    """Records what an agent's ONA is sent from now on. A real `transcript=` would start a process of its own."""

    def record(agent):
        transcript = io.StringIO()
        monkeypatch.setattr(agent._learner.reasoner.ona, "_transcript", transcript)
        return transcript

    return record


@pytest.fixture(scope="session")
def world():
    return lambda name, **arguments: gym.make(f"BerryGym/{name}-v0", **arguments)


@pytest.fixture(scope="session")
def drawn(world):
    """A berry world that holds what is drawn and no more, and its first observation."""

    def make(*rows, **arguments):
        env = world("BerrySmall", map="\n".join(rows), red_rate=0, blue_rate=0, yellow_rate=0, **arguments)
        return env, env.reset(seed=0)[0]

    return make
