"""Heuristics that go to the closest thing and use it, whatever came of that before."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

from baselines import storage
from baselines.batches import as_batch, body_numbers, check_bodies
from baselines.compiled.player import GREEDY
from baselines.compiled.shortest import chase
from baselines.compiled.sight import NONE, sees_objects
from baselines.players import ObjectPlayer, freeze, make_learner, progress
from berry_gym import Transition, View, interface
from berry_gym.bounds import number


class GreedyAgent:
    """Goes to the closest berry and eats it. It sees the whole map, or with `fair=True` only the observation."""

    def __init__(self, env: Any, *, seed: int = 0, fair: bool = False) -> None:
        # The same seed for all: a fair one that sees nothing wanders, and does so the same way in every run.
        self._set_up(env, 0, fair, 0.0)
        self.settings: dict[str, Any] = {"fair": fair}

    def _set_up(self, env: Any, seed: int, fair: bool, epsilon: float) -> None:
        if not isinstance(fair, bool):
            raise ValueError(f"fair must be true or false, not {fair!r}.")
        self.made_for = interface(env, decodes=fair)
        legend = self.made_for.legend
        view = None if fair else getattr(getattr(env, "unwrapped", env), "view", None)
        if legend is None or (not fair and not isinstance(view, View)):
            raise TypeError("greedy plays berry-gym's worlds only. For another env, try q or random.")
        if fair and not sees_objects(legend):
            raise ValueError(
                f"A fair greedy cannot steer by the {legend.observation!r} observation with {legend.movement!r} moves. "
                "Use observation='objects' or 'grid', or 'polar' with movement='compass'."
            )
        self.privileged, self._senses = not fair, storage.senses_of(env)
        if not fair:
            self.view = view
        self.prior_knowledge = "how to walk to an object" if fair else "the whole map"
        learner = make_learner(seed, GREEDY, {"epsilon": epsilon, "discount": 0.95})
        self._player = _MapPlayer(view, learner) if isinstance(view, View) else ObjectPlayer(legend, learner)

    def act(self, observation: Any, body: int = 0) -> int:
        return int(self._player.act_many((observation,), (body,))[0])

    def act_many(self, observations: Any, bodies: Any) -> np.ndarray:
        return self._player.act_many(observations, bodies)

    def learn(self, transition: Transition) -> None:
        self.learn_many(as_batch(transition))

    def learn_many(self, transitions: Transition) -> None:
        """It learns nothing, but a fair one notes when a body's episode ends."""
        self._player.learn_many(transitions)

    def end_episode(self) -> None:
        self._player.end_episode()

    def frozen(self) -> Any:
        return self._player.frozen()

    def explain(self) -> str:
        where = "on the whole map" if self.privileged else "that it sees"
        return f"It has learned nothing. It goes to the closest thing {where}, and uses it."

    def save(self, folder: storage.Folder) -> None:
        record = {"settings": self.settings, "senses": self._senses}
        storage.write(folder, "agent", type(self), record, progress(self._player.learner))

    @classmethod
    def load(cls, folder: storage.Folder, env: Any) -> Self:
        record, arrays = storage.read(folder, "agent", cls, env)
        agent = cls(env, **record["settings"])
        storage.fill(progress(agent._player.learner), arrays)
        return agent


class GreedyExploreAgent(GreedyAgent):
    """As `greedy`, but a share `epsilon` of its actions are random moves."""

    def __init__(self, env: Any, *, seed: int = 0, fair: bool = False, epsilon: float = 0.1) -> None:
        self.settings = {"fair": fair, "epsilon": number("epsilon", epsilon, 0, 1)}
        self._set_up(env, seed, fair, epsilon)


class _MapPlayer:
    def __init__(self, view: View, learner: np.ndarray) -> None:
        legend, self._view, self.learner = view.legend, view, learner
        self._is_thing = np.array([False, *(kind in legend.things for kind in legend.kinds)])
        self._compass, self._scratch = int(legend.movement == "compass"), np.zeros((2, 0), np.int64)

    def act_many(self, observations: Any, bodies: Any) -> np.ndarray:
        (grid, poses), bodies = self._view.arrays(), body_numbers(bodies)
        check_bodies(bodies, len(poses))
        if self._scratch.shape[1] < grid.size:
            self._scratch = np.full((2, grid.size), NONE)
        actions = np.empty(len(bodies), np.int64)
        chase(self.learner, grid, poses[bodies], self._is_thing, self._compass, self._scratch, actions)
        return actions

    def learn_many(self, transitions: Transition) -> None:
        """The map says all."""

    def end_episode(self) -> None:
        """The map says all."""

    @contextmanager
    def frozen(self) -> Iterator[None]:
        with freeze(self.learner):
            yield
