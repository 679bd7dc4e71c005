"""MetaLamps and MetaBlickets, as a Gymnasium env and as a native batch."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, SupportsIndex

import gymnasium as gym
import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike

from berry_gym.envs import vector_api
from berry_gym.envs.arguments import UnknownArgumentError
from berry_gym.envs.simulation_env import Info, check_options
from berry_gym.language.world import WorldError
from berry_gym.meta import families
from berry_gym.meta.episodes import MAX_TRIALS, DrawView, Episodes
from berry_gym.meta.references import References
from berry_gym.types import Json, Space
from berry_gym.validation import unknown, whole

METADATA: Json = {"render_modes": ["rgb_array", "ansi"], "render_fps": 2}
MAX_QUESTIONS = 100
MAX_COPIES = 2**20


class _Task(NamedTuple):
    """A family, and its defaults. `size` and `trials` are also the limits, as exact references grow fast."""

    family: Callable[[int], families.Family]
    size_argument: str
    size: int
    trials: int
    watched: int


_TASKS = {
    "MetaLamps": _Task(families.lamps, "lamps", size=len(families.LAMPS), trials=4, watched=1),
    "MetaBlickets": _Task(families.blickets, "blocks", size=len(families.BLOCKS), trials=MAX_TRIALS, watched=0),
}


class MetaEnvMixin:
    """What one env and the batch share. Its public members are what users find on `env.unwrapped`.

    Attributes:
        task: "MetaLamps" or "MetaBlickets".
        arguments: The arguments of `gym.make` that make this env again, with their defaults.
        max_steps: The length of every episode.
        pay_at_end: Whether all answers are paid in an episode's last step. Scoring turns it on while it lasts.
        references: The exact scores of ideal observers on this split, by name.
        view: This episode's draw and trials. In a batch, the first copy's.
    """

    def _set_up(self, task: str, copies: int, render_mode: str | None, given: Json) -> None:
        if render_mode is not None and render_mode not in METADATA["render_modes"]:
            raise WorldError(unknown("render_mode", render_mode, METADATA["render_modes"]))
        self.render_mode = render_mode
        self.task = task
        self.arguments = arguments = _checked_arguments(task, given)
        family = _TASKS[task].family(arguments[_TASKS[task].size_argument])
        design = {name: arguments[name] for name in ("split", "trials", "watched")}
        self._episodes = Episodes(family, copies, arguments["questions"], arguments["history"], **design)
        self._actions = len(family.action_features)
        self.max_steps = arguments["trials"] + arguments["questions"]
        self.pay_at_end = arguments["pay_at_end"]
        self.references = References(family, **design)
        self.view = DrawView(self._episodes, 0)

    def _spaces(self) -> tuple[Space, Space]:
        observations = gym.spaces.Box(-1, 1, self._episodes.observations.shape[1:], np.float32)
        return observations, gym.spaces.Discrete(self._actions)

    def _action_number(self, action: SupportsIndex) -> int:
        try:
            number = operator.index(action)
        except TypeError:
            number = -1
        if not 0 <= number < self._actions:
            raise ValueError(f"{action!r} is not an action here. An action is a whole number below {self._actions}.")
        return number

    def _render(self, view: DrawView) -> np.ndarray | str | None:
        from berry_gym.meta import pictures

        if self.render_mode is None:
            return None
        return pictures.text(view) if self.render_mode == "ansi" else pictures.picture(view, self.arguments["trials"])


class MetaEnv(MetaEnvMixin, gym.Env[np.ndarray, int]):
    """An episode draws a world, allows a few trials on it, and asks questions: the env that `gym.make` returns.

    In a trial of MetaLamps, action 0 only watches, and action 1 + i forces lamp i on. A lamp's coin and the hidden
    cause are each on in a quarter of the trials. In a trial of MetaBlickets, bit i of the action places block i.
    In a question, an odd action says yes. Draws and questions are sampled uniformly, and a question may come again.
    The mean return is the score: 0 for a constant answer, and 1 for the truth.

    An observation is a vector of three parts. Whatever has not happened yet is 0.

    1. A one-hot of the next trial's number.
    2. A one-hot for each lamp or block in the question.
    3. Each trial's action and outcome. A forced lamp is 1, and the others are 0. Placed blocks and lit outputs are 1,
       and the others are -1.

    `view.choices` names the episode's draw, and `view.world` is that draw as a world in the rule language.

    Args:
        task: "MetaLamps" or "MetaBlickets". The id gives it.
        render_mode: "rgb_array" or "ansi".
        split: "train" (the default), "test", "ood" or "all".
        lamps, blocks: The size of MetaLamps, 2 to 4, or of MetaBlickets, 2 to 5. The default is the largest.
        trials: From 1 to the default, which is 4 in MetaLamps and 5 in MetaBlickets.
        watched: How many of the first trials are only watched, whatever the action. The default is 1 in MetaLamps,
            and 0 in MetaBlickets.
        questions: From 1 to 100. The default is 8. More give a learner more signal, and leave the mean score as it is.
        history: Whether an observation has all trials so far (the default), or only the last.
        pay_at_end: Whether all answers are paid in the last step. By default each is paid at once, which tells the
            agent whether it was right. No observation, `info` or picture tells that.

    Raises:
        WorldError: If an argument is unknown or out of range, or the split is empty at this size.
    """

    metadata = METADATA

    def __init__(self, task: str, render_mode: str | None = None, **arguments: Any) -> None:
        self._set_up(task, 1, render_mode, arguments)
        self.observation_space, self.action_space = self._spaces()
        self._is_playing = False

    def reset(self, *, seed: int | None = None, options: Json | None = None) -> tuple[np.ndarray, Info]:
        check_options(options)
        episodes = self._episodes
        if seed is not None:
            seed = whole("A seed", seed, 0)
            super().reset(seed=seed)
            episodes.seed(seed, 0)
        elif not episodes.has_started:
            episodes.seed(int(self.np_random.integers(2**63)), 0)
        episodes.reset(np.ones(1, bool))
        self._is_playing = True
        return episodes.observations[0].copy(), {}

    def step(self, action: SupportsIndex) -> tuple[np.ndarray, float, bool, bool, Info]:
        episodes = self._episodes
        episodes.actions[0] = self._action_number(action)
        if not self._is_playing:
            raise ResetNeeded("No episode is under way. Call reset() before step().")
        episodes.step(self.pay_at_end)
        has_ended = episodes.copies["has_ended"].item()
        self._is_playing = not has_ended
        return episodes.observations[0].copy(), episodes.copies["reward"].item(), has_ended, False, {}

    def render(self) -> Any:
        return self._render(self.view)


class MetaBatch(MetaEnvMixin, VectorEnv):
    """Many copies of a `MetaEnv`, stepped together: the env that `gym.make_vec` returns.

    After `reset(seed=s)`, copy i plays the episodes that a single env plays after `reset(seed=s + i)`.

    Args:
        num_envs: The number of copies.
        task: "MetaLamps" or "MetaBlickets". The id gives it.
        autoreset_mode: When a finished copy resets: "NextStep", "SameStep" or "Disabled".
        render_mode: "rgb_array" or "ansi".
        **arguments: The arguments of `gym.make`.
    """

    def __init__(
        self,
        num_envs: int,
        task: str,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        render_mode: str | None = None,
        **arguments: Any,
    ) -> None:
        self.autoreset_mode = vector_api.checked_autoreset_mode(autoreset_mode)
        self.num_envs = whole("num_envs", num_envs, 1, MAX_COPIES, error=WorldError)
        self._set_up(task, self.num_envs, render_mode, arguments)
        self.metadata = METADATA | {"autoreset_mode": self.autoreset_mode}
        self.single_observation_space, self.single_action_space = self._spaces()
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    @cached_property
    def views(self) -> tuple[DrawView, ...]:
        """A `view` of each copy."""
        return tuple(DrawView(self._episodes, copy) for copy in range(self.num_envs))

    def reset(self, *, seed: vector_api.Seeds = None, options: Json | None = None) -> tuple[np.ndarray, Info]:
        check_options(options, "reset_mask")
        episodes = self._episodes
        mask = (options or {}).get("reset_mask")
        if mask is not None and not episodes.has_started:
            raise ResetNeeded("Call reset() before a masked reset.")
        chosen = vector_api.copies_to_reset(mask, self.num_envs)
        seeds = vector_api.seed_of_each(seed, self.num_envs)
        super().reset(seed=seeds[0])  # It seeds `np_random`, from which wrappers draw.
        vector_api.seed_copies(episodes.seed, seeds, chosen, episodes.has_started)
        episodes.reset(chosen)
        return episodes.observations.copy(), {}

    def step(self, actions: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, Info]:
        episodes = self._episodes
        actions = vector_api.checked_actions(actions, self.num_envs, self._actions, self._action_number)
        if not episodes.has_started:
            raise ResetNeeded("Call reset() before step().")
        if self.autoreset_mode is AutoresetMode.DISABLED and not episodes.copies["is_playing"].all():
            raise ResetNeeded(vector_api.NEEDS_MASKED_RESET)
        episodes.actions[:] = actions
        episodes.step(self.pay_at_end)
        rewards = episodes.copies["reward"].copy()
        has_ended = episodes.copies["has_ended"].copy()
        info: Info = {}
        if self.autoreset_mode is AutoresetMode.SAME_STEP and has_ended.any():
            info = vector_api.final_infos(episodes.observations, has_ended, {})
            episodes.reset(has_ended)
        return episodes.observations.copy(), rewards, has_ended, np.zeros(self.num_envs, bool), info

    def render(self) -> tuple[Any, ...] | None:
        return tuple(map(self._render, self.views)) if self.render_mode else None


def _checked_arguments(name: str, given: Json) -> Json:
    """All arguments of a task, with the defaults of those that are not given."""
    if name not in _TASKS:
        raise WorldError(unknown("task", name, _TASKS))
    task = _TASKS[name]
    arguments: Json = {"split": "train", task.size_argument: task.size, "trials": task.trials, "watched": task.watched}
    arguments |= {"questions": 8, "history": True, "pay_at_end": False}
    for argument in given:
        if argument not in arguments:
            advice = unknown(f"argument of {name}", argument, arguments)
            raise UnknownArgumentError(f"Got an unexpected keyword argument {argument!r}. {advice}")
    arguments |= given
    ranges = {task.size_argument: (2, task.size), "trials": (1, task.trials), "questions": (1, MAX_QUESTIONS)}
    for argument, (least, most) in ranges.items():
        arguments[argument] = whole(argument, arguments[argument], least, most, error=WorldError)
    arguments["watched"] = whole("watched", arguments["watched"], 0, arguments["trials"], error=WorldError)
    for argument in ("history", "pay_at_end"):
        if not isinstance(arguments[argument], bool):
            raise WorldError(f"{argument} must be True or False, not {arguments[argument]!r}.")
    return arguments
