from contextlib import contextmanager

import gymnasium as gym
import pytest


class Spy:
    """An agent that always takes one action, and keeps all that it is told."""

    def __init__(self, env=None, *, seed=0, action=1):
        self.action, self.settings = action, {"action": action}
        self.learned, self.asked, self.begun, self.episodes, self.is_frozen = [], 0, [], 0, False

    def begin(self, total_steps):
        self.begun.append(total_steps)

    def act(self, observation, body=0):
        self.asked += 1
        return self.action

    def learn(self, transition):
        if not self.is_frozen:
            self.learned.append(transition)

    def end_episode(self):
        self.episodes += 1

    @contextmanager
    def frozen(self):
        self.is_frozen = True
        yield
        self.is_frozen = False

    def stats(self):
        return {"learned": len(self.learned)}

    def save(self, folder):
        (folder / "learned.txt").write_text(str(len(self.learned)))


class Corridor(gym.Env):
    """Action 1 walks on, and arriving pays 1."""

    observation_space, action_space = gym.spaces.Discrete(10), gym.spaces.Discrete(2)

    def __init__(self, length=3):
        self.length, self.seeds = length, []

    def reset(self, *, seed=None, options=None):
        self.seeds.append(seed)
        self.place = 0
        return 0, {}

    def step(self, action):
        self.place += action
        arrived = self.place == self.length
        return self.place, float(arrived), arrived, False, {"is_success": arrived}


@pytest.fixture
def spy():
    return Spy


@pytest.fixture
def corridor():
    return Corridor
