"""Our callbacks inside an SB3 model's own `learn`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np

from baselines.sb3.model import TrainedModel
from baselines.sb3.vec_wrappers import env_inside, row_of
from berry_gym import Transition
from berry_gym.callbacks import Relay
from berry_gym.types import Json, Observation
from berry_gym.validation import require

if TYPE_CHECKING:
    from stable_baselines3.common.base_class import BaseAlgorithm
    from stable_baselines3.common.callbacks import BaseCallback

_LAST_RELAY: WeakKeyDictionary[BaseAlgorithm, tuple[Relay, Observation]] = WeakKeyDictionary()
"""Each model's last relay and observation. The model's next `learn` may continue an unfinished episode."""


def sb3_callback(callbacks: Iterable[object]) -> BaseCallback:
    """Run our callbacks, such as the trackers, inside SB3's `learn`.

    Each copy of a vector env counts as a body with its own episodes. Their seeds are unknown, so no GIF is logged.
    After `reset_num_timesteps=False`, steps and episodes keep counting. `on_run_end` is also called on Ctrl-C and on
    an error.

    Args:
        callbacks: A list of callbacks, as for `Runner.run`.

    Returns:
        One SB3 callback, for `model.learn(callback=...)`. It refuses ARS, which shows its callbacks no steps.
    """
    relay = Relay(callbacks)

    class RelayCallback(require("stable_baselines3.common.callbacks", "sb3").BaseCallback):  # type: ignore[misc]
        def _on_training_start(self) -> None:
            model = self.model
            if not hasattr(model, "collect_rollouts"):
                raise TypeError(f"{type(model).__name__} shows its callbacks no steps, so ours cannot follow it.")
            steps = self.locals["total_timesteps"] - model.num_timesteps
            earlier, last_observation = _LAST_RELAY.get(model, (relay, None))
            relay.take_over(earlier, was_reset=model._last_obs is not last_observation)
            env = env_inside(self.training_env)
            relay.start(env, TrainedModel(model), seed=model.seed, steps=steps, done=model.num_timesteps)
            _ErrorWatch.of(model).listeners.append(self._end)
            self._is_running = True

        def _on_step(self) -> bool:
            for transition, info in zip(_transitions(self.model, self.locals), self.locals["infos"], strict=True):
                relay.step(transition, info)
            return not relay.stopped

        def _on_training_end(self) -> None:
            if self._is_running:  # In `compare`, the step budget has already ended the run.
                self._end(None)

        def _end(self, error: BaseException | None) -> None:
            self._is_running = False
            _ErrorWatch.remove(self.model)
            kept = Relay(())  # `relay` refers to the model, so storing it would keep the model alive.
            kept.take_over(relay)
            _LAST_RELAY[self.model] = kept, self.model._last_obs
            relay.end(error)

    return RelayCallback()


class _ErrorWatch:
    """Reports Ctrl-C or an error in a model's `learn` to its listeners. SB3 reports neither to its callbacks.

    A wrapper around the env would miss errors in a gradient step. The watch therefore wraps the model's
    `collect_rollouts` and `train` until it is removed. It also keeps itself out of `model.save`.
    """

    KEY = "_berry_gym_error_watch"

    def __init__(self, model: BaseAlgorithm) -> None:
        self.listeners: list[Callable[[BaseException], None]] = []
        not_saved = model._excluded_save_params
        self._added: Json = {
            self.KEY: self,
            "collect_rollouts": partial(self._call, model.collect_rollouts),
            "train": partial(self._call, model.train),
            "_excluded_save_params": lambda: [*not_saved(), *self._added],
        }
        self._replaced = {name: value for name, value in vars(model).items() if name in self._added}
        vars(model).update(self._added)

    @classmethod
    def of(cls, model: BaseAlgorithm) -> _ErrorWatch:
        """The model's watch, which several of our callbacks in one list share."""
        return getattr(model, cls.KEY, None) or cls(model)

    @classmethod
    def remove(cls, model: BaseAlgorithm) -> None:
        if watch := getattr(model, cls.KEY, None):
            for name in watch._added:
                delattr(model, name)
            vars(model).update(watch._replaced)

    def _call(self, method: Callable[..., object], *arguments: object, **keywords: object) -> object:
        try:
            return method(*arguments, **keywords)
        except BaseException as error:
            while self.listeners:
                self.listeners.pop()(error)
            raise


def _transitions(model: BaseAlgorithm, step: Json) -> Iterator[Transition]:
    """Each copy's transition, with unscaled rewards. `step` has the local variables of SB3's `collect_rollouts`."""
    normalizer = model.get_vec_normalize_env()
    rewards = step["rewards"] if normalizer is None else normalizer.get_original_reward()
    for body, (done, info) in enumerate(zip(step["dones"], step["infos"], strict=True)):
        truncated = bool(done and info.get("TimeLimit.truncated"))
        yield Transition(
            observation=row_of(model._last_obs, body),
            action=np.asarray(step["actions"][body]).tolist(),
            reward=float(rewards[body]),
            next_observation=info["terminal_observation"] if done else row_of(step["new_obs"], body),
            terminated=bool(done) and not truncated,
            truncated=truncated,
            body=body,
        )
