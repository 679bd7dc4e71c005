import hashlib

import numpy as np


def digest(*arrays):
    """Of numbers, to six decimals."""
    rounded = (np.round(np.asarray(array, float), 6) + 0.0 for array in arrays)
    return hashlib.sha256(b"".join(array.tobytes() for array in rounded)).hexdigest()[:16]


def text_digest(text):
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def table_digest(table):
    return text_digest(table.round(6).to_csv(index=False))


class Steps:
    """A callback that keeps the actions and rewards."""

    def __init__(self):
        self.rows = []

    def on_step(self, step):
        self.rows.append((step.transition.action, step.transition.reward))


class Witness:
    """An agent that walks and uses at random, and keeps all that it is shown."""

    def __init__(self, env=None, *, seed=0):
        self.rng = np.random.default_rng(seed)
        self.shown = []

    def act(self, observation, body=0):
        self.shown.append(np.array(observation))
        return int(self.rng.choice([0, 0, 3]))

    def learn(self, step):
        self.shown += [np.array(step.next_observation), [step.action, step.reward, step.terminated, step.truncated]]
