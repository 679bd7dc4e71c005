"""Runs our callbacks inside SB3's `learn`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from baselines.sb3.model import TrainedModel, env_inside
from berry_gym import Transition
from berry_gym.callbacks import Relay
from berry_gym.validation import require

_LAST_RELAY: WeakKeyDictionary[Any, Relay] = WeakKeyDictionary()
"""Of each model, whose next `learn` may go on in the middle of an episode."""


def sb3_callback(callbacks: Iterable[Any]) -> Any:
    """Our callbacks as one SB3 callback, for `model.learn(callback=...)`. Each copy of the env counts as a body."""
    relay = Relay(callbacks)

    class Callbacks(require("stable_baselines3.common.callbacks", "sb3").BaseCallback):  # type: ignore[misc]
        def _on_training_start(self) -> None:
            model = self.model
            env = env_inside(self.training_env)
            steps = self.locals["total_timesteps"] - model.num_timesteps
            relay.take_over(_LAST_RELAY.get(model, relay))
            relay.start(env, TrainedModel(model, False), seed=model.seed, steps=steps, done=model.num_timesteps)
            self._stop_guarding = _guard(model, self._end)

        def _on_step(self) -> bool:
            step = self.locals
            normalizer = self.model.get_vec_normalize_env()
            rewards = step["rewards"] if normalizer is None else normalizer.get_original_reward()
            for body, (done, info) in enumerate(zip(step["dones"], step["infos"], strict=True)):
                truncated = bool(done and info.get("TimeLimit.truncated"))
                transition = Transition(
                    _pick(self.model._last_obs, body),
                    np.asarray(step["actions"][body]).tolist(),
                    float(rewards[body]),
                    info["terminal_observation"] if done else _pick(step["new_obs"], body),
                    bool(done) and not truncated,
                    truncated,
                    body,
                )
                relay.step(transition, info)
            return not relay.stopped

        def _on_training_end(self) -> None:
            self._end(None)

        def _end(self, error: BaseException | None) -> None:
            self._stop_guarding()
            _LAST_RELAY[self.model] = Relay(())  # Ours holds the model, and would keep it alive.
            _LAST_RELAY[self.model].take_over(relay)
            relay.end(error)

    return Callbacks()


def _guard(model: Any, on_error: Callable[[BaseException], None]) -> Callable[[], None]:
    """SB3 tells no callback of Ctrl-C or an error, so for now the model has a subclass that does. Returns the undoing.

    Methods set on the model itself would be pickled by its `save`.
    """
    own = type(model)
    if hasattr(own, "_on_error"):  # Another of our callbacks is in the same list.
        own._on_error.append(on_error)
        return lambda: None

    def guarded(method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **keywords: Any) -> Any:
            try:
                return method(*arguments, **keywords)
            except BaseException as error:
                while listeners:
                    listeners.pop()(error)
                raise

        return call

    listeners = [on_error]
    methods = {name: guarded(getattr(own, name)) for name in ("collect_rollouts", "train")}
    model.__class__ = type(own.__name__, (own,), {**methods, "_on_error": listeners})
    return lambda: setattr(model, "__class__", own)


def _pick(observations: Any, body: int) -> Any:
    if isinstance(observations, dict):
        return {key: part[body] for key, part in observations.items()}
    return observations[body]
